//! CQ ids, with and without back quotes.

use super::ReadError;
use super::lexer::{Kind, Lexer, is_id_char};

/// Keywords that no release takes as an identifier.
const RESERVED: &str = "ROOT TIME TIMESTAMP";

/// Keywords that some releases don't.
const SOMETIMES_RESERVED: &str = "AI_DEVICES AINODE EXISTS EXTEND IF LOADED PATH PERMITTED \
    RECONSTRUCT REGION STORAGE_PROPERTIES TYPE VERBOSE";

/// The id as SQL must spell it, as in `DROP CQ`: bare where that is safe, else in back quotes.
pub fn quote_id(id: &str) -> String {
    if may_be_bare(id) && !is_among(id, SOMETIMES_RESERVED) {
        id.to_owned()
    } else {
        format!("`{}`", id.replace('`', "``"))
    }
}

pub(super) fn may_be_bare(id: &str) -> bool {
    !id.is_empty() && id.chars().all(is_id_char) && !is_among(id, RESERVED) && !is_java_number(id)
}

fn is_among(id: &str, words: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(id))
}

/// `12`, `1e3` and, with Java's suffixes, `1d`, `2f` and `3L`.
pub(super) fn is_java_number(id: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let float = id.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(id);
    float.splitn(2, ['e', 'E']).all(is_digits) || id.strip_suffix(['l', 'L']).is_some_and(is_digits)
}

/// Reads an id, and tells whether it was in back quotes.
pub(super) fn read(lexer: &mut Lexer<'_>) -> Result<(String, bool), ReadError> {
    let id = lexer.peek()?;
    if !matches!(id.kind, Kind::Word | Kind::QuotedName) {
        return Err(lexer.expected("the CQ's id"));
    }
    lexer.take()?;
    if id.kind == Kind::QuotedName {
        return Ok((id.text[1..id.text.len() - 1].replace("``", "`"), true));
    }
    let next = lexer.peek()?;
    let runs_on =
        next.kind == Kind::Symbol && next.start == id.end() && !next.is_any(&[",", ")", ";"]);
    if runs_on || !id.text.chars().all(is_id_char) {
        let problem = "an id with other characters than letters, digits and _ needs back quotes";
        return Err(lexer.error_at(id.start, problem));
    }
    Ok((id.text.to_owned(), false))
}
