//! A file of CREATE statements.

use super::error::line_and_indent;
use super::lexer::{Kind, Lexer};
use super::{Error, ReadError, Statement, comments};

/// A file with more mistakes than this is probably no file of statements.
const MISTAKES_MAX: usize = 100;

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

/// Reads statements that end in `;`, which the last may lack. `USE` names the database of those after it.
pub fn read_statements(text: &str) -> Result<Vec<Placed>, ReadError> {
    read_each(text).into_iter().collect()
}

/// The same, going on after a mistake as long as it can tell where statements end.
pub fn read_each(text: &str) -> Vec<Result<Placed, ReadError>> {
    let mut statements = Vec::new();
    if let Err(error) = read_into(text, &mut statements) {
        statements.push(Err(error));
    }
    statements
}

fn read_into(text: &str, statements: &mut Vec<Result<Placed, ReadError>>) -> Result<(), ReadError> {
    let blanked = comments::blank(text)?;
    let mut lexer = Lexer::new(&blanked, 0..blanked.len());
    let mut take = || {
        let next = (lexer.peek_any()).map_err(|error| error.moved(&blanked, text, 0))?;
        lexer.skip(next.text.len());
        Ok::<_, ReadError>(next)
    };
    let (mut counted, mut line, mut column, mut mistakes) = (0, 1, 1, 0);
    let mut database = None::<String>;
    while mistakes < MISTAKES_MAX {
        let first = take()?;
        let mut last = first;
        match first.kind {
            Kind::End => break,
            _ if first.is(";") => continue,
            _ => {}
        }
        // A full-width semicolon is a mistake, but it is clear where the next statement begins.
        while !last.is_any(&[";", "；"]) {
            match take()? {
                end if end.kind == Kind::End => break,
                next => last = next,
            }
        }
        let (lines, indent) = line_and_indent(&text[counted..], first.start - counted);
        column = indent + if lines == 1 { column } else { 1 };
        (line, counted) = (line + lines - 1, first.start);
        if first.is("USE") {
            let name = blanked[first.end()..last.end()]
                .trim_end_matches(';')
                .trim();
            database = Some(name.trim_matches('"').to_owned());
            continue;
        }
        // What seemed a comment at the end of the last statement may be its arithmetic.
        let whole = Statement::read(&text[first.start..last.end()])
            .or_else(|error| Statement::read(&text[first.start..]).map_err(|_| error))
            .and_then(|statement| match &database {
                Some(database) => statement.in_database(database),
                None => Ok(statement),
            });
        mistakes += usize::from(whole.is_err());
        let placed = whole.map(|statement| Placed {
            statement,
            line,
            column,
        });
        statements.push(placed.map_err(|error| locate(error, line, column)));
    }
    Ok(())
}
