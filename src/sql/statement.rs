//! The statement reader. It is not a SQL parser: it reads the clauses around the query body.

use std::ops::Range;

use super::body::Body;
use super::boundary::Boundary;
use super::lexer::{Kind, Lexer};
use super::options::Clause;
use super::query::Query;
use super::select::edited;
use super::table::{Binding, TableQuery};
use super::{Options, ReadError, comments, id};
use crate::calendar::SpanLiteral;
use crate::cq::{Model, Policy};

/// The longest statement that is read.
pub const STATEMENT_BYTES_MAX: usize = 256 * 1024;

/// A CREATE CQ statement that is well formed, and perhaps not valid.
#[derive(Clone, Debug)]
pub struct Statement {
    sql: String,
    /// `sql` with spaces for its comments, so that positions are the same in both.
    pub(super) blanked: String,
    id: String,
    pub(super) id_is_quoted: bool,
    pub(super) id_at: Range<usize>,
    if_exists: IfExists,
    is_explained: bool,
    pub(super) resample: Resample,
    pub(super) policy: Policy,
    options: Options,
    /// The clauses that a DataNode doesn't know.
    pub(super) extensions_at: Vec<Range<usize>>,
    /// RESAMPLE and TIMEOUT POLICY.
    pub(super) schedule_at: Range<usize>,
    /// The bytes between BEGIN and END, without white space around them.
    pub(super) body_at: Range<usize>,
    /// Where the final END is.
    pub(super) end_at: usize,
    pub(super) body: Body,
    /// Only for the table model, once its tables have been seen.
    pub(super) binding: Option<Box<Binding>>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Resample {
    pub every: Option<SpanLiteral>,
    pub boundary: Option<Boundary>,
    pub start_offset: Option<SpanLiteral>,
    pub end_offset: Option<SpanLiteral>,
}

/// What a CREATE does if its id is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IfExists {
    #[default]
    Refuse,
    /// IF NOT EXISTS.
    Keep,
    /// OR REPLACE.
    Replace,
}

impl Statement {
    /// Reads a whole statement as a person wrote it, with comments.
    pub fn read(text: &str) -> Result<Self, ReadError> {
        Self::read_typed(text, false)
    }

    /// Reads a statement that a DataNode has accepted, or that is stored. It has no comments, so
    /// `--` and `/*` are always arithmetic.
    pub fn read_stock(sql: &str) -> Result<Self, ReadError> {
        check_length(sql)?;
        Self::read_blanked(sql, sql, false)
    }

    /// Reads `EXPLAIN` and the statement after it.
    pub(super) fn read_explained(text: &str) -> Result<Self, ReadError> {
        Self::read_typed(text, true)
    }

    fn read_typed(text: &str, is_explained: bool) -> Result<Self, ReadError> {
        check_length(text)?;
        let read = comments::blank(text).and_then(|blanked| {
            let read = Self::read_blanked(text, &blanked, is_explained);
            read.map_err(|error| error.moved(&blanked, text, 0))
        });
        if (read.as_ref()).is_ok_and(|read| !read.has_comments() || read.has_known_query()) {
            return read;
        }
        // What seemed to be a comment was arithmetic, if the statement is whole only with it.
        let stock = Self::read_blanked(text, text, is_explained).ok();
        let stock = stock.filter(|stock| !stock.is_extended() && stock.has_known_query());
        stock.map_or(read, Ok)
    }

    fn read_blanked(text: &str, sql: &str, is_explained: bool) -> Result<Self, ReadError> {
        let mut lexer = Lexer::new(sql, 0..sql.len());
        let (mut if_exists, mut extensions_at) = (IfExists::Refuse, Vec::new());
        lexer.accept("DEBUG")?;
        if is_explained {
            lexer.expect("EXPLAIN")?;
            extensions_at.push(0..lexer.offset());
        }
        lexer.expect("CREATE")?;
        let start = lexer.offset();
        if lexer.accept("OR")? {
            lexer.expect("REPLACE")?;
            if_exists = IfExists::Replace;
            extensions_at.push(start..lexer.offset());
        }
        expect_cq(&mut lexer)?;
        let start = lexer.peek()?.start;
        if lexer.accept_all(&["IF", "NOT"])? {
            lexer.expect("EXISTS")?;
            if if_exists == IfExists::Replace {
                return Err(lexer.error_at(start, "write OR REPLACE or IF NOT EXISTS, not both"));
            }
            if_exists = IfExists::Keep;
            extensions_at.push(start..lexer.offset());
        }
        let id_start = lexer.peek()?.start;
        let (id, id_is_quoted) = id::read(&mut lexer)?;
        let id_end = lexer.offset();
        let resample = Resample::read(&mut lexer)?;
        let policy = read_policy(&mut lexer)?;
        let schedule_at = id_end..lexer.offset();
        let mut options = Options::default();
        if lexer.accept("WITH")? {
            options = Options::read(&mut lexer, Clause::With)?;
            extensions_at.push(schedule_at.end..lexer.offset());
        }
        if lexer.peek()?.is("FOR") {
            let problem = "FOR is from IoTDB 0.13: write RANGE in its place, after any BOUNDARY";
            return Err(lexer.error_at(lexer.peek()?.start, problem));
        }
        if !lexer.accept("BEGIN")? {
            let order = "RESAMPLE, EVERY, BOUNDARY, RANGE, TIMEOUT POLICY, WITH";
            return Err(lexer.expected(&format!("BEGIN (after any of {order}, in that order)")));
        }
        let (body_at, end_at) = find_body(lexer)?;
        Ok(Self {
            body: Body::read(sql, body_at.clone())?,
            sql: text.to_owned(),
            blanked: sql.to_owned(),
            id,
            id_is_quoted,
            id_at: id_start..id_end,
            if_exists,
            is_explained,
            resample,
            policy,
            options,
            extensions_at,
            schedule_at,
            body_at,
            end_at,
            binding: None,
        })
    }

    fn has_known_query(&self) -> bool {
        self.model() == Model::Table || Query::read(self.query_body()).is_some()
    }

    fn has_comments(&self) -> bool {
        self.sql != self.blanked
    }

    /// Whether it has comments, odd spaces, OR REPLACE, IF NOT EXISTS or WITH, which no DataNode knows.
    pub fn is_extended(&self) -> bool {
        self.has_comments() || self.has_extensions()
    }

    /// The same, apart from comments.
    pub fn has_extensions(&self) -> bool {
        !self.extensions_at.is_empty()
    }

    /// The statement exactly as typed, comments and all.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    pub fn if_exists(&self) -> IfExists {
        self.if_exists
    }

    pub fn is_explained(&self) -> bool {
        self.is_explained
    }

    /// Those of WITH.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The id, without back quotes.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The user's own text between BEGIN and END, with spaces for its comments.
    pub fn query_body(&self) -> &str {
        &self.blanked[self.body_at.clone()]
    }

    pub fn model(&self) -> Model {
        Model::of(self.query_body())
    }

    /// The same with `database` in front of each table that has none.
    pub fn in_database(self, database: &str) -> Result<Self, ReadError> {
        let Ok(query) = TableQuery::read(self.query_body()) else {
            return Ok(self);
        };
        let moved = |offset| offset + self.body_at.start;
        let edits = query.qualified(database).into_iter();
        let edits = edits.map(|(at, text)| (moved(at.start)..moved(at.end), text));
        Self::read_typed(&edited(&self.sql, edits.collect()), self.is_explained)
    }

    pub fn bind(&mut self, binding: Binding) {
        self.binding = Some(Box::new(binding));
    }

    /// Whether it has months in EVERY, RANGE or GROUP BY time, or calendar days anywhere.
    pub fn is_calendar(&self) -> bool {
        let mut durations = self.resample.durations().chain(self.body.durations());
        durations.any(SpanLiteral::has_months) || self.has_days()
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

pub(super) fn check_length(text: &str) -> Result<(), ReadError> {
    if text.len() <= STATEMENT_BYTES_MAX {
        return Ok(());
    }
    let limit = STATEMENT_BYTES_MAX / 1024;
    let problem = format!("the statement is longer than the limit of {limit} KiB");
    Err(ReadError::at(text, 0, problem))
}

pub(super) fn expect_cq(lexer: &mut Lexer<'_>) -> Result<(), ReadError> {
    if lexer.accept("CONTINUOUS")? {
        lexer.expect("QUERY")
    } else if lexer.accept("CQ")? {
        Ok(())
    } else {
        Err(lexer.expected("CQ or CONTINUOUS QUERY"))
    }
}

pub(super) fn expect_end(mut lexer: Lexer<'_>) -> Result<(), ReadError> {
    lexer.accept(";")?;
    match lexer.peek()?.kind {
        Kind::End => Ok(()),
        _ => Err(lexer.expected("nothing after the statement")),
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
    if !lexer.accept("INSERT")? {
        lexer.expect("SELECT")?;
    }
    let (mut before_last, mut last) = (select, select);
    loop {
        let next = lexer.peek()?;
        if next.kind == Kind::End || next.is(";") {
            break;
        }
        if last.is("END") && next.is("CREATE") {
            return Err(lexer.expected("; before the next statement"));
        }
        (before_last, last) = (last, lexer.take()?);
    }
    // `root.a.end` is a path, while `> 1. END` is a number and the keyword.
    let ends_path = before_last.is(".") && before_last.end() == last.start;
    if !last.is("END") || ends_path {
        return Err(lexer.expected("END"));
    }
    expect_end(lexer)?;
    Ok((select.start..before_last.end(), last.start))
}
