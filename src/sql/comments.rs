//! Comments and odd spaces, which IoTDB's SQL doesn't have.
//!
//! In a query, `--` and `/*` can also be arithmetic: `s--1` subtracts -1, and `root.a.*/*` divides
//! by every series. They are left alone where they stand as arithmetic does.

use std::borrow::Cow;
use std::ops::Range;

use super::ReadError;
use super::characters::is_odd_space;
use super::lexer::{Kind, Lexeme, Lexer};
use super::tokens::Tokens;

/// How much of a line is read to tell an operand from prose.
const LOOKAHEAD_BYTES: usize = 200;

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

/// The length of the comment that `text` begins with, if it is closed.
fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("--") {
        return Some(text.find(['\n', '\r']).unwrap_or(text.len()));
    }
    Some(text.strip_prefix("/*")?.find("*/")? + "/**/".len())
}

/// Passes white space and comments, outside a query.
pub(super) fn skip_blank(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c == BYTE_ORDER_MARK);
        match comment_length(text) {
            Some(length) => text = &text[length..],
            None => return text,
        }
    }
}

/// Puts spaces for the comments and odd spaces of one or more statements. Every byte and line
/// keeps its place.
pub(super) fn blank(text: &str) -> Result<Cow<'_, str>, ReadError> {
    let mut blanked = Cow::Borrowed(text);
    for comment in find(text)? {
        let spaces = String::from_iter(text[comment.clone()].bytes().map(|byte| match byte {
            b'\n' | b'\r' => char::from(byte),
            _ => ' ',
        }));
        blanked.to_mut().replace_range(comment, &spaces);
    }
    Ok(blanked)
}

fn find(text: &str) -> Result<Vec<Range<usize>>, ReadError> {
    let mut comments = Vec::new();
    let mut lexer = Lexer::new(text, 0..text.len());
    let (mut previous, mut in_query) = (None::<Lexeme<'_>>, false);
    let mut in_table = false;
    let last_close = text.rfind("*/");
    // The reader reports what the lexer can't take.
    while let Some(mut next) = lexer.peek_any().ok().filter(|next| next.kind != Kind::End) {
        let rest = lexer.rest();
        let operator_after = previous.filter(|_| in_query);
        let length = if rest.starts_with(BYTE_ORDER_MARK) && !in_query {
            Some(next.text.len())
        } else if let Some(space) = rest.chars().next().filter(|c| is_odd_space(*c)) {
            Some(space.len_utf8())
        } else if rest.starts_with("--") {
            let is_signs = |previous| are_minus_signs(text, previous, next.start);
            match operator_after.map_or(Ok(false), is_signs)? {
                true => None,
                false => comment_length(rest),
            }
        } else if rest.starts_with("/*") && last_close.is_some_and(|at| at > next.start) {
            let divides = |previous| divides_by_wildcard(previous, next.start, rest);
            (!operator_after.is_some_and(divides))
                .then(|| comment_length(rest))
                .flatten()
        } else {
            None
        };
        if let Some(length) = length {
            comments.push(next.start..next.start + length);
            lexer.skip(length);
            continue;
        }
        // To IoTDB, the ideographic space is a letter.
        if let Some(space) = next
            .text
            .find(is_odd_space)
            .filter(|_| next.kind == Kind::Word)
        {
            next.text = &next.text[..space];
        }
        // In the table model they are always comments.
        in_table = (next.is("INSERT") && previous.is_some_and(|one| one.is("BEGIN")))
            || (in_table && !next.is(";"));
        in_query = (next.is("SELECT") && !in_table) || (in_query && !next.is(";"));
        lexer.skip(next.text.len());
        previous = Some(next);
    }
    Ok(comments)
}

/// Whether the `--` at `start` is written as in `a--b` or `a --1`.
fn are_minus_signs(text: &str, previous: Lexeme<'_>, start: usize) -> Result<bool, ReadError> {
    let after = &text[start + "--".len()..];
    let after = &after[..after.floor_char_boundary(LOOKAHEAD_BYTES)];
    let line = after.split(['\n', '\r']).next().unwrap_or_default();
    let tokens = Tokens::new(line);
    let first = tokens.peek(0);
    let is_prose = first.kind == Kind::Word
        && match tokens.peek(1).kind {
            Kind::Word | Kind::Text => !tokens.follows_operand(1),
            // An apostrophe stops the lexer.
            Kind::End => !line[first.end()..].trim().is_empty(),
            _ => false,
        };
    let begins_line = text[previous.end()..start].contains(['\n', '\r']);
    if is_prose || begins_line || !(tokens.begins_operand(0) || first.is_any(&["+", "*"])) {
        return Ok(false);
    }
    let is_number = first.is(".") || first.is_integer();
    if first.start == 0 {
        let ends_item = previous.is_any(&[",", "END", "SELECT"]);
        return Ok(is_number || (previous.end() == start && !ends_item));
    }
    // Either reading would give rows, and only one of them the right ones.
    if is_number && !previous.is_any(&[",", "END", "SELECT"]) {
        let problem = "this -- could begin a comment or be two minus signs: write /* */ or - -";
        return Err(ReadError::at(text, start, problem));
    }
    Ok(false)
}

/// Whether the `/*` that begins `rest` is a division, because its `*/` belongs to something else.
fn divides_by_wildcard(previous: Lexeme<'_>, start: usize, rest: &str) -> bool {
    let inside = &rest["/*".len()..];
    let next_open = inside.find("/*").unwrap_or(inside.len());
    let searched = &inside[..(next_open + 1).min(inside.len())];
    match searched.find("*/") {
        // In `*/*, */*` the slash of the second division seems to close the first.
        Some(close) => close + 1 == next_open && previous.is("*") && previous.end() == start,
        None => true,
    }
}

/// A statement without comments, with no blank lines and no runs of spaces but indents, and with
/// no arithmetic that looks like a comment. The lexemes within `left_out` are left out.
pub(super) fn tidy(sql: &str, left_out: &[Range<usize>]) -> String {
    let mut lexer = Lexer::new(sql, 0..sql.len());
    let (mut tidy, mut gap_start) = (String::new(), 0);
    while let Some(next) = lexer.take().ok().filter(|next| next.kind != Kind::End) {
        let gap = &sql[gap_start..next.start];
        gap_start = next.end();
        if left_out.iter().any(|range| range.contains(&next.start)) {
            continue;
        }
        let opens_comment =
            (tidy.ends_with('-') && next.is("-")) || (tidy.ends_with('/') && next.is("*"));
        let follows_cut = left_out.iter().any(|range| range.end == next.start);
        match gap.rfind(['\n', '\r']) {
            _ if tidy.is_empty() => {}
            Some(line_end) => tidy.extend(["\n", &gap[line_end + 1..]]),
            None if !gap.is_empty() || opens_comment || follows_cut => tidy.push(' '),
            None => {}
        }
        // A date can end inside a lexeme, as in `2024-01-01WITH`.
        let cuts = left_out.iter().map(|range| range.start);
        let end = (cuts.filter(|cut| *cut > next.start)).fold(next.end(), usize::min);
        tidy.push_str(&sql[next.start..end]);
    }
    tidy
}

/// The same, on one line.
pub(super) fn one_line(sql: &str) -> String {
    let tidy = tidy(sql, &[]);
    let mut lexer = Lexer::new(&tidy, 0..tidy.len());
    let (mut line, mut gap_start) = (String::new(), 0);
    while let Some(next) = lexer.take().ok().filter(|next| next.kind != Kind::End) {
        line.extend([if next.start > gap_start { " " } else { "" }, next.text]);
        gap_start = next.end();
    }
    line
}
