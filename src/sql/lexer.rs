//! IoTDB's lexical rules, as far as the reader needs them.

use std::ops::Range;

use super::ReadError;
use super::characters::problem_with;
use crate::calendar::{SpanLiteral, excerpt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword, name, number or duration.
    Word,
    /// A name in back quotes.
    QuotedName,
    Text,
    /// Any other character.
    Symbol,
    /// The end of the input.
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lexeme<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Lexeme<'_> {
    /// Whether it is this keyword, in any case, or this symbol.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn is_integer(&self) -> bool {
        self.kind == Kind::Word && self.text.bytes().all(|byte| byte.is_ascii_digit())
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// A position in a statement. Copy it to look ahead.
#[derive(Clone, Copy)]
pub(super) struct Lexer<'a> {
    source: &'a str,
    /// The end of what has been taken.
    offset: usize,
}

impl<'a> Lexer<'a> {
    /// Reads `source[within]`, with positions that count from the start of `source`.
    pub fn new(source: &'a str, within: Range<usize>) -> Self {
        Self {
            source: &source[..within.end],
            offset: within.start,
        }
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    /// What is left, without leading white space.
    pub fn rest(&self) -> &'a str {
        self.source[self.offset..].trim_start_matches([' ', '\t', '\r', '\n', '\x0b'])
    }

    /// Takes so many bytes of [`Self::rest`].
    pub fn skip(&mut self, bytes: usize) {
        self.offset = self.source.len() - self.rest().len() + bytes;
    }

    pub fn peek(&self) -> Result<Lexeme<'a>, ReadError> {
        let next = self.peek_any()?;
        match next.text.chars().next() {
            Some(odd) if next.kind == Kind::Symbol && !odd.is_ascii_graphic() => {
                Err(self.error_at(next.start, problem_with(odd)))
            }
            _ => Ok(next),
        }
    }

    /// The same, but a character that IoTDB doesn't know is a symbol too.
    pub fn peek_any(&self) -> Result<Lexeme<'a>, ReadError> {
        let rest = self.rest();
        let start = self.source.len() - rest.len();
        let (kind, length) = match rest.chars().next() {
            None => (Kind::End, 0),
            Some(quote @ ('`' | '\'' | '"')) => {
                let unclosed = || self.error_at(start, format!("this {quote} is never closed"));
                let length = quoted_length(rest, quote).ok_or_else(unclosed)?;
                let is_name = quote == '`';
                (
                    if is_name {
                        Kind::QuotedName
                    } else {
                        Kind::Text
                    },
                    length,
                )
            }
            Some(first) if is_word_char(first) => {
                let length = rest.find(|c| !is_word_char(c));
                (Kind::Word, length.unwrap_or(rest.len()))
            }
            Some(other) => (Kind::Symbol, other.len_utf8()),
        };
        let text = &rest[..length];
        Ok(Lexeme { kind, text, start })
    }

    pub fn take(&mut self) -> Result<Lexeme<'a>, ReadError> {
        let lexeme = self.peek()?;
        self.offset = lexeme.end();
        Ok(lexeme)
    }

    /// Takes the keyword or symbol if it comes next.
    pub fn accept(&mut self, word: &str) -> Result<bool, ReadError> {
        let next = self.peek()?;
        if next.is(word) {
            self.offset = next.end();
        }
        Ok(next.is(word))
    }

    /// Takes the words if all of them come next.
    pub fn accept_all(&mut self, words: &[&str]) -> Result<bool, ReadError> {
        let mut ahead = *self;
        for word in words {
            if !ahead.accept(word)? {
                return Ok(false);
            }
        }
        *self = ahead;
        Ok(true)
    }

    pub fn expect(&mut self, word: &str) -> Result<(), ReadError> {
        if self.accept(word)? {
            Ok(())
        } else {
            Err(self.expected(word))
        }
    }

    pub fn duration(&mut self) -> Result<SpanLiteral, ReadError> {
        let first = self.peek()?;
        if first.kind == Kind::End {
            return Err(self.expected("a duration"));
        }
        // A sign or a fraction is taken along, so that the message shows the whole mistake.
        let rest = self.rest();
        let tail = rest[first.text.len()..].find(|c| !is_word_char(c) && c != '.');
        let length = tail.map_or(rest.len(), |tail| first.text.len() + tail);
        let literal = SpanLiteral::read(&rest[..length]);
        self.skip(length);
        literal.map_err(|error| self.error_at(first.start, error.to_string()))
    }

    /// An error at the next lexeme.
    pub fn expected(&self, what: &str) -> ReadError {
        self.peek().map_or_else(
            |error| error,
            |next| {
                let found = match next.kind {
                    Kind::End => "the end".to_owned(),
                    _ if self.rest().starts_with("/*") => {
                        "a comment that is never closed".to_owned()
                    }
                    _ if self.rest().starts_with("//") || next.text.starts_with('#') => {
                        format!("{} (a comment begins with --)", excerpt(next.text))
                    }
                    _ => excerpt(next.text),
                };
                self.error_at(next.start, format!("expected {what}, found {found}"))
            },
        )
    }

    pub fn error_at(&self, offset: usize, problem: impl Into<String>) -> ReadError {
        ReadError::at(self.source, offset, problem)
    }
}

/// The characters that an id may have without back quotes.
pub(super) fn is_id_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '\u{2E80}'..='\u{9FFF}')
}

pub(super) fn is_word_char(c: char) -> bool {
    is_id_char(c) || ":@#${}".contains(c)
}

/// The length up to the closing quote. A doubled quote stands for itself; `\` is nothing special.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut length = 0;
    while text[length..].starts_with(quote) {
        length += text[length + 1..].find(quote)? + 2;
    }
    Some(length)
}
