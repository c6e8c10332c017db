//! The statement reader. It is not a SQL parser: it reads the clauses around the query body.

use std::ops::Range;

use super::body::Body;
use super::boundary::Boundary;
use super::lexer::{Kind, Lexer};
use super::{ReadError, id};
use crate::calendar::SpanLiteral;
use crate::cq::Policy;

/// The longest statement that is read.
pub const STATEMENT_BYTES_MAX: usize = 256 * 1024;

/// A CREATE CQ statement that is well formed, and perhaps not valid.
#[derive(Clone, Debug)]
pub struct Statement {
    sql: String,
    id: String,
    pub(super) id_is_quoted: bool,
    pub(super) resample: Resample,
    pub(super) policy: Policy,
    /// The bytes between BEGIN and END, without white space around them.
    pub(super) body_at: Range<usize>,
    /// Where the final END is.
    pub(super) end_at: usize,
    pub(super) body: Body,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Resample {
    pub every: Option<SpanLiteral>,
    pub boundary: Option<Boundary>,
    pub start_offset: Option<SpanLiteral>,
    pub end_offset: Option<SpanLiteral>,
}

impl Statement {
    /// Reads a whole statement. Any other kind of statement fails within its first words.
    pub fn read(sql: &str) -> Result<Self, ReadError> {
        if sql.len() > STATEMENT_BYTES_MAX {
            let limit = STATEMENT_BYTES_MAX / 1024;
            let problem = format!("the statement is longer than the limit of {limit} KiB");
            return Err(ReadError::at(sql, 0, problem));
        }
        let mut lexer = Lexer::new(sql, 0..sql.len());
        lexer.accept("DEBUG")?;
        lexer.expect("CREATE")?;
        if lexer.accept("CONTINUOUS")? {
            lexer.expect("QUERY")?;
        } else if !lexer.accept("CQ")? {
            return Err(lexer.expected("CQ or CONTINUOUS QUERY"));
        }
        let (id, id_is_quoted) = id::read(&mut lexer)?;
        let resample = Resample::read(&mut lexer)?;
        let policy = read_policy(&mut lexer)?;
        if !lexer.accept("BEGIN")? {
            let order = "RESAMPLE, EVERY, BOUNDARY, RANGE, TIMEOUT POLICY";
            return Err(lexer.expected(&format!("BEGIN (after any of {order}, in that order)")));
        }
        let (body_at, end_at) = find_body(lexer)?;
        Ok(Self {
            body: Body::read(sql, body_at.clone())?,
            sql: sql.to_owned(),
            id,
            id_is_quoted,
            resample,
            policy,
            body_at,
            end_at,
        })
    }

    /// The statement exactly as typed.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// The id, without back quotes.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The user's own text between BEGIN and END.
    pub fn query_body(&self) -> &str {
        &self.sql[self.body_at.clone()]
    }

    /// Whether it has months in EVERY, RANGE or GROUP BY time.
    pub fn is_calendar(&self) -> bool {
        self.resample.durations().any(SpanLiteral::has_months) || self.body.has_months()
    }

    /// Whether GROUP BY gives an aggregate's rows times of their own.
    pub fn splits_window(&self) -> bool {
        self.body.splits_window
    }

    /// Whether BOUNDARY was written.
    pub fn has_boundary(&self) -> bool {
        self.resample.boundary.is_some()
    }
}

impl Resample {
    fn read(lexer: &mut Lexer<'_>) -> Result<Self, ReadError> {
        let mut clause = Self::default();
        if !lexer.accept("RESAMPLE")? {
            return Ok(clause);
        }
        if lexer.accept("EVERY")? {
            clause.every = Some(lexer.duration()?);
        }
        if lexer.accept("BOUNDARY")? {
            clause.boundary = Some(Boundary::read(lexer)?);
        }
        if lexer.accept("RANGE")? {
            clause.start_offset = Some(lexer.duration()?);
            if lexer.accept(",")? {
                clause.end_offset = Some(lexer.duration()?);
            }
        }
        Ok(clause)
    }

    /// Those of EVERY and RANGE that were written.
    pub fn durations(&self) -> impl Iterator<Item = &SpanLiteral> {
        [&self.every, &self.start_offset, &self.end_offset]
            .into_iter()
            .flatten()
    }
}

fn read_policy(lexer: &mut Lexer<'_>) -> Result<Policy, ReadError> {
    if !lexer.accept("TIMEOUT")? {
        return Ok(Policy::Blocked);
    }
    lexer.expect("POLICY")?;
    if lexer.accept("BLOCKED")? {
        Ok(Policy::Blocked)
    } else if lexer.accept("DISCARD")? {
        Ok(Policy::Discard)
    } else {
        Err(lexer.expected("BLOCKED or DISCARD"))
    }
}

/// The body, and where END is. END also closes CASE and names series, so only the last word counts.
fn find_body(mut lexer: Lexer<'_>) -> Result<(Range<usize>, usize), ReadError> {
    let select = lexer.peek()?;
    lexer.expect("SELECT")?;
    let (mut before_last, mut last) = (select, select);
    loop {
        let next = lexer.peek()?;
        if next.kind == Kind::End || next.is(";") {
            break;
        }
        (before_last, last) = (last, lexer.take()?);
    }
    // `root.a.end` is a path, while `> 1. END` is a number and the keyword.
    let ends_path = before_last.is(".") && before_last.end() == last.start;
    if !last.is("END") || ends_path {
        return Err(lexer.expected("END"));
    }
    lexer.accept(";")?;
    if lexer.peek()?.kind != Kind::End {
        return Err(lexer.expected("nothing after the statement"));
    }
    Ok((select.start..before_last.end(), last.start))
}
