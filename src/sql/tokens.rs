//! A query body as a list of lexemes, for readers that look ahead.

use super::lexer::{Kind, Lexeme, Lexer};

/// Its methods give `None` where the text is not what was asked for.
pub(super) struct Tokens<'a> {
    lexemes: Vec<Lexeme<'a>>,
    at: usize,
    /// Whether the lexer reached the end of the text.
    is_whole: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Lexer::new(text, 0..text.len());
        let next = || lexer.take().ok().filter(|lexeme| lexeme.kind != Kind::End);
        Self {
            lexemes: std::iter::from_fn(next).collect(),
            at: 0,
            is_whole: lexer.rest().is_empty(),
        }
    }

    /// For a second pass. A second list would be many times as large as the text.
    pub fn rewind(&mut self) {
        self.at = 0;
    }

    /// The lexeme that is `ahead` after the next one.
    pub fn peek(&self, ahead: usize) -> Lexeme<'a> {
        let end = Lexeme {
            kind: Kind::End,
            text: "",
            start: 0,
        };
        self.lexemes.get(self.at + ahead).copied().unwrap_or(end)
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// The end of what has been taken, in bytes.
    pub fn offset(&self) -> usize {
        let taken = &self.lexemes[..self.at.min(self.lexemes.len())];
        taken.last().map_or(0, Lexeme::end)
    }

    pub fn take(&mut self) -> Lexeme<'a> {
        let next = self.peek(0);
        self.at += 1;
        next
    }

    pub fn take_if(&mut self, wanted: impl Fn(Lexeme<'_>) -> bool) -> Option<Lexeme<'a>> {
        wanted(self.peek(0)).then(|| self.take())
    }

    pub fn accept(&mut self, word: &str) -> bool {
        self.expect(word).is_some()
    }

    pub fn accept_any(&mut self, words: &[&str]) -> bool {
        self.take_if(|next| next.is_any(words)).is_some()
    }

    pub fn expect(&mut self, word: &str) -> Option<()> {
        self.take_if(|next| next.is(word)).map(drop)
    }

    pub fn expect_end(&self) -> Option<()> {
        (self.is_whole && self.peek(0).kind == Kind::End).then_some(())
    }

    /// Passes all up to the partner of a bracket that has been taken. A time range mixes the kinds.
    pub fn close_bracket(&mut self) -> Option<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            match self.take() {
                next if next.is_any(&["(", "["]) => depth += 1,
                next if next.is_any(&[")", "]"]) => depth -= 1,
                next if next.kind == Kind::End => return None,
                _ => {}
            }
        }
        Some(())
    }

    /// Whether the word at `ahead` looks like a keyword that comes after an operand.
    pub fn follows_operand(&self, ahead: usize) -> bool {
        let (word, next) = (self.peek(ahead), self.peek(ahead + 1));
        word.is_any(&[
            "AND", "OR", "BETWEEN", "AS", "INTO", "FROM", "WHERE", "HAVING", "WHEN", "THEN",
            "ELSE", "END", "ASC", "DESC",
        ]) || (word.is_any(&["GROUP", "ORDER", "ALIGN"]) && next.is("BY"))
            || (word.is_any(&["IN", "CONTAINS", "FILL"]) && next.is("("))
            || (word.is_any(&["LIKE", "REGEXP"]) && next.kind == Kind::Text)
            || (word.is_any(&["LIMIT", "OFFSET", "SLIMIT", "SOFFSET"]) && next.is_integer())
            || (word.is("IS") && next.is_any(&["NOT", "NULL"]))
            || (word.is("NULLS") && next.is_any(&["FIRST", "LAST"]))
            || (word.is("NOT") && next.is_any(&["IN", "CONTAINS", "LIKE", "REGEXP", "BETWEEN"]))
    }

    /// Whether what is at `ahead` can only begin an operand.
    pub fn begins_operand(&self, ahead: usize) -> bool {
        match self.peek(ahead) {
            word if word.kind == Kind::Word => !self.follows_operand(ahead),
            // `.5`, unless it is the level `5*`.
            dot if dot.is(".") => {
                self.peek(ahead + 1).is_integer() && !self.peek(ahead + 2).is("*")
            }
            other => matches!(other.kind, Kind::QuotedName | Kind::Text) || other.is("("),
        }
    }
}
