//! Paths and their levels.

use super::ReadError;
use super::id::is_java_number;
use super::lexer::{Kind, Lexeme, Lexer, is_id_char};
use super::tokens::Tokens;
use crate::cq::{ANY_LEVELS, Pattern, TableName, Tags, is_wildcard};

/// What a query says beyond these limits is widened to `**`.
pub(super) const PATH_BYTES_MAX: usize = 1_024;
const LEVELS_MAX: usize = 32;

/// Reads a series of either model as the shim prints it.
pub fn pattern(text: &str) -> Result<Pattern, ReadError> {
    let series = Pattern::of(&[text]);
    let is_of_table = TableName::of(text).is_some()
        && (series.levels().nth(2)).is_some_and(|tags| tags == "*" || Tags::read(tags).is_some());
    tree_pattern(text).or_else(|error| is_of_table.then_some(series).ok_or(error))
}

/// Reads a full path as IoTDB prints it, such as the `root.db.**` of a grant. It is never widened.
pub(super) fn tree_pattern(text: &str) -> Result<Pattern, ReadError> {
    let mut lexer = Lexer::new(text, 0..text.len());
    lexer.expect("root")?;
    let mut levels = vec!["root".to_owned()];
    while lexer.peek()?.kind != Kind::End {
        lexer.expect(".")?;
        if lexer.peek()?.kind == Kind::QuotedName {
            levels.push(level_of(lexer.take()?));
            continue;
        }
        let rest = lexer.rest();
        let length = (rest.find(|c| !is_id_char(c) && c != '*')).unwrap_or(rest.len());
        levels.push(match &rest[..length] {
            "" => return Err(lexer.expected("a name or a wildcard")),
            wildcard if wildcard.contains('*') => wildcard.to_owned(),
            name => spell(name),
        });
        lexer.skip(length);
    }
    Ok(Pattern::of(&levels))
}

/// A name as IoTDB prints it. A back quote in it is already doubled.
pub(super) fn spell(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_id_char) && !is_java_number(name) {
        name.to_owned()
    } else {
        format!("`{name}`")
    }
}

/// The text of a name, without the back quotes around it.
pub(super) fn unquoted(name: &str) -> &str {
    (name.strip_prefix('`').and_then(|n| n.strip_suffix('`'))).unwrap_or(name)
}

fn level_of(name: Lexeme<'_>) -> String {
    spell(unquoted(name.text))
}

/// Cuts levels short if they are beyond the limits, and tells whether it did.
pub(super) fn shorten<'a, T: AsRef<str> + From<&'a str>>(levels: &mut Vec<T>) -> bool {
    let mut bytes = 0;
    let fitting = levels.iter().take(LEVELS_MAX).take_while(|level| {
        bytes += level.as_ref().len() + 1;
        bytes <= PATH_BYTES_MAX
    });
    let (kept, all) = (fitting.count(), levels.len());
    if kept < all {
        levels.truncate(kept);
        levels.push(ANY_LEVELS.into());
    }
    kept < all
}

/// A path in a query: a prefix, a full path, or one that is relative to the prefixes.
#[derive(Clone, Debug)]
pub(super) struct Path {
    pub levels: Vec<String>,
    /// Whether the query is sure to read all that it matches.
    pub is_exact: bool,
    /// Whether a DataNode may take it, and what comes after it, for something else.
    pub is_ambiguous: bool,
}

impl Path {
    pub fn has_wildcard(&self) -> bool {
        self.levels.iter().any(|level| is_wildcard(level))
    }

    /// This prefix with a relative path after it.
    pub fn join(&self, path: &Self) -> Pattern {
        let mut levels = Vec::from_iter(self.levels.iter().chain(&path.levels).map(String::as_str));
        shorten(&mut levels);
        Pattern::of(&levels)
    }

    pub fn read(tokens: &mut Tokens<'_>) -> Option<Self> {
        let mut path = Self {
            levels: Vec::new(),
            is_exact: true,
            is_ambiguous: false,
        };
        while path.levels.is_empty() || tokens.accept(".") {
            let level = path.read_level(tokens)?;
            path.levels.push(level);
        }
        path.is_exact &= !shorten(&mut path.levels);
        Some(path)
    }

    /// IoTDB allows spaces within a level, so `s *` is the wildcard `s*` unless a factor follows.
    fn read_level(&mut self, tokens: &mut Tokens<'_>) -> Option<String> {
        if let Some(name) = tokens.take_if(|next| next.kind == Kind::QuotedName) {
            return Some(level_of(name));
        }
        let head = &ANY_LEVELS[..stars(tokens)];
        if !head.is_empty() {
            self.take_stars(tokens);
            if tokens.peek(0).kind != Kind::Word || tokens.follows_operand(0) {
                return Some(head.to_owned());
            }
        }
        let name = tokens.take_if(|next| next.kind == Kind::Word)?.text;
        let tail = match stars(tokens) {
            1 if tokens.begins_operand(1) => "",
            count => &ANY_LEVELS[..count],
        };
        if !tail.is_empty() {
            self.take_stars(tokens);
            // In `s * -1`, the wildcard includes the other reading.
            self.is_exact &= !tokens.peek(0).is_any(&["+", "-"]);
            self.is_ambiguous |=
                tokens.peek(0).is("*") || (tokens.peek(0).is(".") && tokens.peek(1).is_integer());
        }
        if head.is_empty() && tail.is_empty() {
            return Some(spell(name));
        }
        (name.chars().all(is_id_char)).then(|| [head, name, tail].concat())
    }

    fn take_stars(&mut self, tokens: &mut Tokens<'_>) {
        for _ in 0..stars(tokens) {
            tokens.take();
        }
        // Of two keywords in a row, either may be the name.
        self.is_ambiguous |= tokens.follows_operand(0)
            && !tokens.peek(0).is_any(&["NOT", "IS"])
            && (tokens.follows_operand(1) || tokens.peek(1).is("*"));
    }
}

/// 1 if `*` comes next, 2 if `**` does, else 0.
fn stars(tokens: &Tokens<'_>) -> usize {
    let (first, second) = (tokens.peek(0), tokens.peek(1));
    match (first.is("*"), second.is("*") && second.start == first.end()) {
        (false, _) => 0,
        (true, false) => 1,
        (true, true) => 2,
    }
}
