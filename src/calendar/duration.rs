//! Durations as text: `1mo6h`.

use std::fmt;
use std::time::Duration;

use super::{Error, Precision, Span, excerpt};

const SECOND_NANOS: i128 = 1_000_000_000;
const DAY_NANOS: i128 = 86_400 * SECOND_NANOS;

/// The units that are printed, longest first.
const FIXED_UNITS: [(&str, i128); 7] = [
    ("d", DAY_NANOS),
    ("h", 3_600 * SECOND_NANOS),
    ("m", 60 * SECOND_NANOS),
    ("s", SECOND_NANOS),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Years(i128),
    Months(i128),
    Days(i128),
    Hours(i128),
    Nanos(i128),
}

impl Part {
    fn read(digits: &str, unit: &str) -> Option<Self> {
        if digits.is_empty() {
            return None;
        }
        // Anything past 64 bits is too long in every unit, so its exact value doesn't matter.
        let count = i128::from(digits.parse().unwrap_or(u64::MAX));
        Some(match unit.to_ascii_lowercase().as_str() {
            "y" | "year" => Self::Years(count),
            "mo" | "month" => Self::Months(count),
            "week" => Self::Days(count * 7),
            "day" => Self::Days(count),
            "hour" => Self::Hours(count),
            "w" => Self::Nanos(count * 7 * DAY_NANOS),
            unit => Self::Nanos(count * FIXED_UNITS.iter().find(|(name, _)| *name == unit)?.1),
        })
    }
}

/// A well-formed duration, whose value still depends on the precision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SpanLiteral {
    text: String,
    parts: Vec<Part>,
}

impl SpanLiteral {
    pub(crate) fn read(text: &str) -> Result<Self, Error> {
        let misspelt = || {
            Error::Duration(format!(
                "{} is not a duration: write whole numbers, each followed by y, year, mo, month, \
                 week, day, hour, w, d, h, m, s, ms, us or ns, such as 1mo6h",
                excerpt(text)
            ))
        };
        let mut parts = Vec::new();
        let mut rest = text;
        while parts.is_empty() || !rest.is_empty() {
            let (digits, after) = split_while(rest, |c| c.is_ascii_digit());
            let (unit, after) = split_while(after, |c| !c.is_ascii_digit());
            parts.push(Part::read(digits, unit).ok_or_else(misspelt)?);
            rest = after;
        }
        let text = text.to_owned();
        Ok(Self { text, parts })
    }

    pub(crate) fn has_months(&self) -> bool {
        let counts = |part: &Part| matches!(part, Part::Years(1..) | Part::Months(1..));
        self.parts.iter().any(counts)
    }

    /// Whether it says `hour`, `day` or `week`, which no DataNode knows.
    pub(crate) fn has_days(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, Part::Days(_) | Part::Hours(_)))
    }

    pub(crate) fn is_calendar(&self) -> bool {
        self.has_months() || self.has_days()
    }

    /// Whether it says `month` or `year`, which a DataNode's lexer doesn't know.
    pub(crate) fn has_long_unit(&self) -> bool {
        let text = self.text.to_ascii_lowercase();
        text.contains("month") || text.contains("year")
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Whether it has the unit `M`, which other programs take for a month.
    pub(crate) fn has_capital_minutes(&self) -> bool {
        (self.text.split(|c: char| c.is_ascii_digit())).any(|unit| unit == "M")
    }

    /// Its value, refusing a part that is finer than a tick.
    pub(crate) fn exact(&self, precision: Precision) -> Result<Span, Error> {
        let tick = i128::from(precision.nanos_per_tick());
        let too_fine = |part: &Part| matches!(part, Part::Nanos(nanos) if nanos % tick != 0);
        if self.parts.iter().any(too_fine) {
            return Err(Error::Duration(format!(
                "duration {} has a part finer than the cluster's precision, 1{precision}",
                excerpt(&self.text)
            )));
        }
        self.truncated(precision)
    }

    /// Its value with each part cut to whole ticks, as a DataNode does.
    fn truncated(&self, precision: Precision) -> Result<Span, Error> {
        let months = self.sum(|part| match part {
            Part::Years(years) => years * 12,
            Part::Months(months) => months,
            _ => 0,
        });
        let days = self.sum(|part| match part {
            Part::Days(days) => days,
            _ => 0,
        });
        let ticks = self.sum(|part| match part {
            Part::Nanos(nanos) => nanos / i128::from(precision.nanos_per_tick()),
            _ => 0,
        });
        let hours = self.sum(|part| match part {
            Part::Hours(hours) => hours,
            _ => 0,
        });
        let span = || {
            Some(Span {
                hours: hours?,
                ..Span::new(months?, days?, ticks?)
            })
        };
        span().ok_or_else(|| self.too_long(precision))
    }

    /// Exact for a calendar CQ, truncated for a fixed one.
    pub(crate) fn value(&self, is_calendar: bool, precision: Precision) -> Result<Span, Error> {
        if is_calendar {
            self.exact(precision)
        } else {
            self.truncated(precision)
        }
    }

    /// The ticks that a stock DataNode makes of it: 30 days a month, and `year_days` a year.
    pub(crate) fn flattened(&self, year_days: i128, precision: Precision) -> Option<i64> {
        let day = i128::from(precision.ticks_per_day());
        self.sum(|part| match part {
            Part::Years(years) => years * year_days * day,
            Part::Months(months) => months * 30 * day,
            Part::Days(days) => days * day,
            Part::Hours(hours) => hours * day / 24,
            Part::Nanos(nanos) => nanos / i128::from(precision.nanos_per_tick()),
        })
    }

    fn sum(&self, value: impl Fn(Part) -> i128) -> Option<i64> {
        let mut values = self.parts.iter().map(|&part| value(part));
        values.try_fold(0_i64, |sum, value| sum.checked_add(value.try_into().ok()?))
    }

    fn too_long(&self, precision: Precision) -> Error {
        Error::Duration(format!(
            "duration {} is too long for 64 bits at {precision} precision",
            excerpt(&self.text)
        ))
    }
}

pub(super) fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// Reads the value of a flag such as `--min-timeout 5m`.
pub(crate) fn parse_fixed_duration(text: &str) -> Result<Duration, Error> {
    match Span::parse(text.trim(), Precision::Ns)? {
        span if !span.is_calendar() => Ok(Duration::from_nanos(span.ticks.unsigned_abs())),
        _ => Err(Error::Duration(format!(
            "{} has a unit of the calendar, which has no fixed length: use d or h",
            excerpt(text)
        ))),
    }
}

impl Span {
    /// Reads a duration as SQL spells it.
    ///
    /// The calendar's units are `y` or `year`, `mo` or `month`, `week`, `day` and `hour`. Those of
    /// elapsed time are `w`, `d`, `h`, `m`, `s`, `ms`, `us` and `ns`, so `1d` is always 24 hours. Case and
    /// order don't matter.
    ///
    /// ```
    /// use iotdb_cq_shim::calendar::{Precision, Span};
    ///
    /// let span = Span::parse("6h1Y", Precision::Ms)?;
    /// assert_eq!(span, Span::new(12, 0, 21_600_000));
    /// assert_eq!(span.display(Precision::Ms).to_string(), "1y6h");
    /// # Ok::<(), iotdb_cq_shim::calendar::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Duration`] if the text is misspelt, has a part finer than a tick, or overflows.
    pub fn parse(text: &str, precision: Precision) -> Result<Self, Error> {
        SpanLiteral::read(text)?.exact(precision)
    }

    /// Writes the span as SQL spells it. A negative part gets a `-`, which SQL has no room for.
    pub fn display(self, precision: Precision) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            match self.months {
                0 if self == Self::ZERO => return f.write_str("0s"),
                0 => {}
                months if months % 12 == 0 => write!(f, "{}y", months / 12)?,
                months => write!(f, "{months}mo")?,
            }
            match self.days {
                0 => {}
                days if days % 7 == 0 => write!(f, "{}week", days / 7)?,
                days => write!(f, "{days}day")?,
            }
            if self.hours != 0 {
                write!(f, "{}hour", self.hours)?;
            }
            if self.ticks < 0 {
                f.write_str("-")?;
            }
            let mut nanos = i128::from(self.ticks).abs() * i128::from(precision.nanos_per_tick());
            for (unit, length) in FIXED_UNITS {
                if nanos >= length {
                    write!(f, "{}{unit}", nanos / length)?;
                    nanos %= length;
                }
            }
            Ok(())
        })
    }
}
