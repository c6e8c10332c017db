//! A file of CREATE statements.

use super::error::line_and_indent;
use super::lexer::{Kind, Lexer};
use super::{Error, ReadError, Statement, comments};

/// A statement, and where in its file it begins.
#[derive(Clone, Debug)]
pub struct Placed {
    pub statement: Statement,
    line: usize,
    column: usize,
}

impl Placed {
    /// An error of this statement, with its place in the file.
    pub fn locate(&self, error: Error) -> ReadError {
        match error {
            Error::Unreadable(error) => locate(error, self.line, self.column),
            other => self.error(other.to_string()),
        }
    }

    pub fn error(&self, problem: String) -> ReadError {
        let (line, column) = (self.line, self.column);
        ReadError {
            line,
            column,
            problem,
        }
    }
}

fn locate(error: ReadError, line: usize, column: usize) -> ReadError {
    ReadError {
        column: error.column + if error.line == 1 { column - 1 } else { 0 },
        line: error.line + line - 1,
        ..error
    }
}

/// Reads statements that end in `;`, which the last may lack.
pub fn read_statements(text: &str) -> Result<Vec<Placed>, ReadError> {
    let blanked = comments::blank(text)?;
    let mut lexer = Lexer::new(&blanked, 0..blanked.len());
    let mut take = || lexer.take().map_err(|error| error.moved(&blanked, text, 0));
    let (mut statements, mut counted, mut line, mut column) = (Vec::new(), 0, 1, 1);
    loop {
        let first = take()?;
        let mut last = first;
        match first.kind {
            Kind::End => return Ok(statements),
            _ if first.is(";") => continue,
            _ => {}
        }
        while !last.is(";") {
            match take()? {
                end if end.kind == Kind::End => break,
                next => last = next,
            }
        }
        let (lines, indent) = line_and_indent(&text[counted..], first.start - counted);
        column = indent + if lines == 1 { column } else { 1 };
        (line, counted) = (line + lines - 1, first.start);
        // What seemed a comment at the end of the last statement may be its arithmetic.
        let whole = Statement::read(&text[first.start..last.end()])
            .or_else(|error| Statement::read(&text[first.start..]).map_err(|_| error));
        statements.push(Placed {
            statement: whole.map_err(|error| locate(error, line, column))?,
            line,
            column,
        });
    }
}
