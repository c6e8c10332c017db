//! What the shim must know of a query body. Whether it is right SQL is the DataNode's business.
//!
//! Nearly every keyword is also a legal series name, so clauses are told by pairs that can't occur
//! otherwise: `GROUP BY`, `LIMIT 5`.

use std::ops::Range;

use super::dialect::dialect;
use super::lexer::{Kind, Lexeme, Lexer};
use super::select::edited;
use super::{Error, ReadError};
use crate::calendar::{Precision, Span, SpanLiteral};
use crate::cq::CalendarGrouping;

#[derive(Clone, Debug)]
pub(super) struct Body {
    pub group_by_time: Option<GroupByTime>,
    has_into: bool,
    has_time_filter: bool,
    filters: Filters,
}

#[derive(Clone, Debug)]
pub(super) struct GroupByTime {
    pub interval: SpanLiteral,
    pub step: SpanLiteral,
    /// From the interval to the step, in bytes from the body's start.
    pub durations_at: Range<usize>,
    /// Where the same durations stand again.
    pub repeats_at: Vec<Range<usize>>,
    /// Where the word GROUP is.
    pub clause_start: usize,
    has_range: bool,
    has_limit_or_offset: bool,
}

/// The clauses by which a query leaves out points, and rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filters {
    pub has_where: bool,
    pub has_having: bool,
}

pub fn filters(query_body: &str) -> Filters {
    Body::read(query_body, 0..query_body.len())
        .map_or_else(|_| Filters::default(), |body| body.filters)
}

/// Whether the zone of a call may have a part in the figures, through a date or a CAST.
pub fn may_use_zone(query_body: &str) -> bool {
    let is_date =
        |text: &[u8]| text[..4].iter().all(u8::is_ascii_digit) && b"-/.".contains(&text[4]);
    query_body.as_bytes().windows(5).any(is_date)
        || query_body.to_ascii_uppercase().contains("CAST")
}

/// Whether a query's GROUP BY time clause has months or days.
pub fn groups_by_calendar(query_body: &str) -> Result<bool, ReadError> {
    Ok(Body::read(query_body, 0..query_body.len())?.is_calendar())
}

/// The query with buckets of another length. `None` if it has none.
pub fn with_durations(query_body: &str, durations: &str) -> Option<String> {
    let clause = Body::read(query_body, 0..query_body.len())
        .ok()?
        .group_by_time?;
    let places = clause.repeats_at.into_iter().chain([clause.durations_at]);
    Some(edited(
        query_body,
        places.map(|at| (at, durations.to_owned())).collect(),
    ))
}

impl Body {
    /// Reads `source[within]`. Errors give positions in `source`.
    pub fn read(source: &str, within: Range<usize>) -> Result<Self, ReadError> {
        dialect(&source[within.clone()]).body(source, within)
    }

    pub fn of_table(group_by_time: Option<GroupByTime>, filters: Filters) -> Self {
        Self {
            group_by_time,
            has_into: true,
            has_time_filter: false,
            filters,
        }
    }

    pub fn read_tree(source: &str, within: Range<usize>) -> Result<Self, ReadError> {
        let mut body = Self {
            group_by_time: None,
            has_into: false,
            has_time_filter: false,
            filters: Filters::default(),
        };
        let mut lexer = Lexer::new(source, within.clone());
        let mut in_where = false;
        let mut previous = lexer.take()?;
        while previous.kind != Kind::End {
            let (word, next) = (lexer.take()?, lexer.peek()?);
            let in_path = previous.is(".") && previous.end() == word.start;
            if word.is("INTO") && !in_path {
                body.has_into = true;
            } else if word.is_any(&["WHERE", "HAVING"]) && !in_path {
                in_where = word.is("WHERE");
                body.filters.has_where |= in_where;
                body.filters.has_having |= !in_where;
            } else if word.is_any(&["TIME", "TIMESTAMP"]) {
                let compares = |lexeme: Lexeme<'_>| lexeme.is_any(&["<", ">", "=", "!", "BETWEEN"]);
                body.has_time_filter |= in_where && (compares(previous) || compares(next));
            } else if word.is("GROUP") && lexer.accept("BY")? {
                body.read_grouping_keys(&mut lexer, within.start, word.start)?;
            } else if let Some(clause) = &mut body.group_by_time {
                clause.has_limit_or_offset |=
                    word.is_any(&["LIMIT", "OFFSET"]) && next.is_integer();
            }
            previous = word;
        }
        Ok(body)
    }

    fn read_grouping_keys(
        &mut self,
        lexer: &mut Lexer<'_>,
        body_start: usize,
        clause_start: usize,
    ) -> Result<(), ReadError> {
        loop {
            let key = lexer.peek()?;
            if key.is_any(&["TIME", "("]) {
                if self.group_by_time.is_some() {
                    return Err(lexer.error_at(key.start, "GROUP BY has a second time clause"));
                }
                self.group_by_time = Some(GroupByTime::read(lexer, body_start, clause_start)?);
            } else if lexer.accept("LEVEL")? {
                while lexer.accept("=")? {}
                lexer.take()?;
            } else {
                // An integer is a further level.
                let at_key = *lexer;
                if !lexer.take()?.is_integer() {
                    if !lexer.peek()?.is("(") {
                        return Err(at_key.expected("brackets, as in GROUP BY(1mo)"));
                    }
                    // TAGS, VARIATION, CONDITION, SESSION or COUNT.
                    skip_brackets(lexer)?;
                }
            }
            if !lexer.accept(",")? {
                return Ok(());
            }
        }
    }

    pub fn is_calendar(&self) -> bool {
        self.durations().any(SpanLiteral::is_calendar)
    }

    pub fn durations(&self) -> impl Iterator<Item = &SpanLiteral> {
        (self.group_by_time.iter()).flat_map(|clause| [&clause.interval, &clause.step])
    }

    pub fn calendar_grouping(
        &self,
        precision: Precision,
    ) -> Result<Option<CalendarGrouping>, Error> {
        let Some(clause) = self.group_by_time.as_ref().filter(|_| self.is_calendar()) else {
            return Ok(None);
        };
        Ok(Some(CalendarGrouping {
            interval: clause.interval.exact(precision)?,
            step: clause.step.exact(precision)?,
            durations_at: clause.durations_at.clone(),
            one_call: false,
        }))
    }

    /// The rules for GROUP BY time. Only a calendar CQ's durations must be whole ticks.
    pub fn check_grouping(&self, is_calendar: bool, precision: Precision) -> Result<(), Error> {
        let Some(clause) = &self.group_by_time else {
            return Ok(());
        };
        if clause.interval.value(is_calendar, precision)? == Span::ZERO {
            let message = "The second parameter time interval should be a positive integer.";
            return Err(Error::stock(message));
        }
        if clause.step.value(is_calendar, precision)? == Span::ZERO {
            let message = "The third parameter time slidingStep should be a positive integer.";
            return Err(Error::stock(message));
        }
        if clause.has_range {
            let message = "CQ: Specifying time range in GROUP BY TIME clause is prohibited.";
            return Err(Error::stock(message));
        }
        if clause.has_limit_or_offset {
            return Err(Error::Paged);
        }
        Ok(())
    }

    /// The plainest of a DataNode's own checks, for when there is no DataNode to ask.
    pub fn check_like_data_node(&self) -> Result<(), Error> {
        if !self.has_into {
            return Err(Error::stock("CQ: The query body misses an INTO clause."));
        }
        if self.has_time_filter {
            let message = "CQ: Specifying time filters in the query body is prohibited.";
            return Err(Error::stock(message));
        }
        Ok(())
    }
}

impl GroupByTime {
    /// Buckets that follow each other without a gap or an overlap.
    pub fn tumbling(length: SpanLiteral, durations_at: Range<usize>) -> Self {
        Self {
            interval: length.clone(),
            step: length,
            clause_start: durations_at.start,
            durations_at,
            repeats_at: Vec::new(),
            has_range: false,
            has_limit_or_offset: false,
        }
    }

    fn read(
        lexer: &mut Lexer<'_>,
        body_start: usize,
        clause_start: usize,
    ) -> Result<Self, ReadError> {
        lexer.accept("TIME")?;
        lexer.expect("(")?;
        let has_range = lexer.peek()?.is_any(&["[", "("]);
        if has_range {
            skip_brackets(lexer)?;
            lexer.expect(",")?;
        }
        let start = lexer.peek()?.start;
        let interval = lexer.duration()?;
        let step = if lexer.accept(",")? {
            lexer.duration()?
        } else {
            interval.clone()
        };
        let durations_at = start - body_start..lexer.offset() - body_start;
        lexer.expect(")")?;
        Ok(Self {
            step,
            clause_start: clause_start - body_start,
            has_range,
            ..Self::tumbling(interval, durations_at)
        })
    }
}

/// Passes an opening bracket and all up to its partner. A time range mixes the two kinds.
fn skip_brackets(lexer: &mut Lexer<'_>) -> Result<(), ReadError> {
    let opening = lexer.take()?;
    let mut depth = 1_usize;
    while depth > 0 {
        match lexer.take()? {
            next if next.is_any(&["(", "["]) => depth += 1,
            next if next.is_any(&[")", "]"]) => depth -= 1,
            next if next.kind == Kind::End => {
                return Err(lexer.error_at(opening.start, "this bracket is never closed"));
            }
            _ => {}
        }
    }
    Ok(())
}
