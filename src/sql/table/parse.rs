//! Gets a body past sqlparser, which doesn't know IoTDB's durations and times.
//!
//! The shim's own lexer decides where quotes end, as IoTDB does. So no table can hide from the
//! check of privileges in a text that the two read differently.

use std::ops::Range;

use sqlparser::ast::{Insert, Statement};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};

use crate::sql::ReadError;
use crate::sql::lexer::{Kind, Lexeme, Lexer};

/// A chain of operators is a tree of that depth. Literals and commas don't count.
const WORDS_MAX: usize = 4_000;

#[derive(Debug)]
struct Iotdb;

impl sqlparser::dialect::Dialect for Iotdb {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_ascii_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_ascii_alphanumeric() || letter == '_'
    }
}

/// The parser sees one line of ASCII, so its columns count bytes.
pub(super) fn bytes(span: Span) -> Range<usize> {
    let offset = |column: u64| (column as usize).saturating_sub(1);
    offset(span.start.column)..offset(span.end.column)
}

pub(super) fn parse(text: &str) -> Result<Insert, ReadError> {
    let unreadable = |at, cause: &str| ReadError::at(text, at, cause.to_owned());
    let masked = masked(text)?;
    let tokens = Tokenizer::new(&Iotdb, &masked).tokenize_with_location();
    let tokens = tokens.map_err(|error| unreadable(0, &error.message))?;
    let tokens = tokens.into_iter().map(|token| unmasked(token, text));
    let mut parser = Parser::new(&Iotdb).with_tokens_with_locations(tokens.collect());
    match (parser.parse_statement(), parser.peek_token()) {
        (Ok(Statement::Insert(insert)), next) if next.token == Token::EOF => Ok(insert),
        (Ok(_), next) => Err(unreadable(
            bytes(next.span).start,
            "cq-shim can't read the query from here on",
        )),
        (Err(ParserError::ParserError(cause)), _) => {
            let (cause, column) = cause
                .rsplit_once(" at Line: 1, Column: ")
                .unwrap_or((&cause, ""));
            let at = column.parse().map_or(text.len(), |n: usize| n - 1);
            let cause = format!("{cause:.300}").replacen("Expected:", "expected", 1);
            Err(unreadable(at, &cause))
        }
        (Err(_), _) => Err(unreadable(0, "the query is nested too deeply")),
    }
}

/// Why a CQ can't have this word, where its neighbours tell what it is.
fn refusal([before, word, after]: [Lexeme<'_>; 3]) -> Option<&'static str> {
    let is_comment =
        word.end() == after.start && matches!((word.text, after.text), ("-", "-") | ("/", "*"));
    Some(match word.kind {
        Kind::QuotedName => "the table model puts names in double quotes, not in back quotes",
        Kind::Symbol if is_comment => "this comment is never closed",
        Kind::Word if word.text.contains(['$', '#', '@', '{', '}']) => {
            "a name with such a sign needs double quotes, and there are no placeholders"
        }
        Kind::Word if before.is(".") => return None,
        _ if word.is_any(&["NOW", "CURRENT_TIMESTAMP", "CURRENT_TIME", "CURRENT_DATE"]) => {
            "a period must give the same rows whenever it runs, so leave the clock out: cq-shim \
             restricts each source to the window"
        }
        _ if word.is_any(&["CURRENT_USER", "CURRENT_DATABASE"]) => {
            "a CQ has no session: write the name as a text"
        }
        _ if word.is("DATE_BIN_GAPFILL") || (word.is("FILL") && after.is("METHOD")) => {
            "filled rows would depend on which periods run together: write date_bin, and fill \
             when you read the rows"
        }
        _ if word.is("ASOF") && after.is_any(&["JOIN", "INNER", "LEFT", "("]) => {
            "ASOF JOIN reaches into other periods: join on equal times, or write lookup(table) \
             and compare the times in ON"
        }
        _ => return None,
    })
}

/// Every byte keeps its place. Durations and times become numbers, and quotes hold only letters.
fn masked(text: &str) -> Result<String, ReadError> {
    let (mut lexer, mut masked) = (Lexer::new(text, 0..text.len()), String::new());
    let (mut before, mut words) = (lexer.peek()?, 0);
    while let word = lexer.take()?
        && word.kind != Kind::End
    {
        if let Some(cause) = refusal([before, word, lexer.peek()?]) {
            return Err(ReadError::at(text, word.start, cause));
        }
        masked += &" ".repeat(word.start - masked.len());
        let (length, is_number) = (word.text.len(), word.text.as_bytes()[0].is_ascii_digit());
        match word.kind {
            Kind::Text => {
                let quote = &word.text[..1];
                masked.extend([quote, &"x".repeat(length - 2), quote]);
            }
            Kind::Word if is_number && !word.is_integer() => masked += &"0".repeat(length),
            _ if word.text.is_ascii() => masked += word.text,
            _ => masked += &"_".repeat(length),
        }
        words += usize::from(!is_number && word.kind != Kind::Text && !word.is(","));
        if words > WORDS_MAX {
            let cause =
                format!("the query is longer than the limit of {WORDS_MAX} words and signs");
            return Err(ReadError::at(text, word.start, cause));
        }
        before = word;
    }
    Ok(masked)
}

/// IoTDB's names have no letter case, even in quotes.
fn unmasked(mut token: TokenWithSpan, text: &str) -> TokenWithSpan {
    let typed = text.get(bytes(token.span)).unwrap_or_default();
    let inside = |quote: &str| {
        let inside = typed.get(1..typed.len().saturating_sub(1));
        inside.unwrap_or_default().replace(&quote.repeat(2), quote)
    };
    match &mut token.token {
        Token::SingleQuotedString(value) => *value = inside("'"),
        Token::Word(word) if word.quote_style.is_some() => word.value = inside("\"").to_lowercase(),
        Token::Word(word) => word.value = typed.to_lowercase(),
        _ => {}
    }
    token
}
