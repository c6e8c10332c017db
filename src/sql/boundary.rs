//! The value of BOUNDARY.

use std::ops::Range;

use super::ReadError;
use super::lexer::Lexer;
use crate::calendar::{self, DateTimeLiteral, Precision, SpanLiteral, Timestamp, Zone};

#[derive(Clone, Debug)]
pub(super) struct Boundary {
    /// Its bytes in the statement.
    pub at: Range<usize>,
    origin: Origin,
    /// Durations with their signs, 1 or -1, in the order in which they apply.
    terms: Vec<(i64, SpanLiteral)>,
}

#[derive(Clone, Debug)]
enum Origin {
    Ticks(Timestamp),
    DateTime(Box<DateTimeLiteral>),
    Now,
}

impl Boundary {
    pub fn read(lexer: &mut Lexer<'_>) -> Result<Self, ReadError> {
        let start = lexer.peek()?.start;
        let origin = if let Some(literal) = DateTimeLiteral::scan(lexer.rest()) {
            lexer.skip(literal.text().len());
            refuse_tail(lexer)?;
            Origin::DateTime(Box::new(literal))
        } else if lexer.accept("NOW")? {
            lexer.expect("(")?;
            lexer.expect(")")?;
            Origin::Now
        } else {
            let ticks = read_integer(lexer)?;
            if lexer.peek()?.is_any(&["-", "/", ".", "+"]) {
                let problem = "write a whole date, such as 2024-01-31; a timestamp stands alone";
                return Err(lexer.error_at(lexer.peek()?.start, problem));
            }
            Origin::Ticks(ticks)
        };
        let mut terms = Vec::new();
        while !matches!(origin, Origin::Ticks(_))
            && let Some(sign) = read_sign(lexer)?
        {
            terms.push((sign, lexer.duration()?));
        }
        let at = start..lexer.offset();
        Ok(Self { at, origin, terms })
    }

    /// Whether it is a date-time without an offset.
    pub fn is_local(&self) -> bool {
        matches!(&self.origin, Origin::DateTime(literal) if !literal.has_offset())
    }

    pub fn is_now(&self) -> bool {
        matches!(self.origin, Origin::Now)
    }

    /// `None` if it depends on the time of creation.
    pub fn value(&self, zone: &Zone, precision: Precision) -> Option<Timestamp> {
        let value_of = |literal: &SpanLiteral| literal.value(false, precision);
        (self.resolve(Timestamp(0), zone, precision, value_of).ok()).filter(|_| !self.is_now())
    }

    /// The local time that it names, as if in UTC.
    pub fn local_time(&self, precision: Precision) -> Option<Timestamp> {
        self.is_local()
            .then(|| self.value(&Zone::utc(), precision))?
    }

    /// Whether it is a date alone, and shorter than `2024-01-01`.
    pub fn is_short_date(&self) -> bool {
        matches!(&self.origin, Origin::DateTime(literal) if literal.text().len() < 10)
    }

    pub fn durations(&self) -> impl Iterator<Item = &SpanLiteral> {
        self.terms.iter().map(|(_, duration)| duration)
    }

    pub fn resolve(
        &self,
        now: Timestamp,
        zone: &Zone,
        precision: Precision,
        value_of: impl Fn(&SpanLiteral) -> Result<calendar::Span, calendar::Error>,
    ) -> Result<Timestamp, calendar::Error> {
        let origin = match &self.origin {
            Origin::Ticks(time) => *time,
            Origin::DateTime(literal) => literal.resolve(zone, precision)?,
            Origin::Now => now,
        };
        (self.terms.iter()).try_fold(origin, |time, (sign, duration)| {
            zone.apply(time, value_of(duration)?, *sign, precision)
        })
    }
}

/// Spellings of a date-time that other programs take, and of which IoTDB would read only a part.
fn refuse_tail(lexer: &Lexer<'_>) -> Result<(), ReadError> {
    let (next, mut ahead) = (lexer.peek()?, *lexer);
    let is_clock = |text: &str| {
        let digits = text.strip_prefix(['T', 't']).unwrap_or(text);
        digits.starts_with(|c: char| c.is_ascii_digit())
    };
    // A duration after the sign would have a unit.
    let is_offset = read_sign(&mut ahead)?.is_some() && {
        let after = ahead.peek()?;
        after.is_integer() || after.text.contains(':')
    };
    let problem = if next.is_any(&["Z", "UTC", "GMT"]) || is_offset {
        "write the offset as +08:00 or +00:00, directly after the seconds"
    } else if is_clock(next.text) {
        "write the time with its seconds, such as 2024-01-31T06:00:00"
    } else {
        return Ok(());
    };
    Err(lexer.error_at(next.start, problem))
}

fn read_sign(lexer: &mut Lexer<'_>) -> Result<Option<i64>, ReadError> {
    if lexer.accept("-")? {
        return Ok(Some(-1));
    }
    Ok(lexer.accept("+")?.then_some(1))
}

fn read_integer(lexer: &mut Lexer<'_>) -> Result<Timestamp, ReadError> {
    let sign = read_sign(lexer)?.unwrap_or(1);
    if !lexer.peek()?.is_integer() {
        return Err(lexer.expected("a timestamp, now() or a date-time such as 2024-01-31T00:00:00"));
    }
    let digits = lexer.take()?;
    let too_large = |_| lexer.error_at(digits.start, "this timestamp doesn't fit 64 bits");
    let ticks: i64 = digits.text.parse().map_err(too_large)?;
    Ok(Timestamp(sign * ticks))
}
