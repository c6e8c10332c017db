//! The values that schedules are made of.

use std::fmt;
use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// A cluster's `timestamp_precision`: the length of one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Milliseconds.
    Ms,
    /// Microseconds.
    Us,
    /// Nanoseconds.
    Ns,
}

impl Precision {
    /// How many ticks make a second.
    pub const fn ticks_per_second(self) -> i64 {
        match self {
            Self::Ms => 1_000,
            Self::Us => 1_000_000,
            Self::Ns => 1_000_000_000,
        }
    }

    pub(crate) const fn nanos_per_tick(self) -> i64 {
        1_000_000_000 / self.ticks_per_second()
    }

    pub(crate) const fn ticks_per_day(self) -> i64 {
        86_400 * self.ticks_per_second()
    }

    /// The tick in which `time` falls, or the nearest one that an `i64` holds.
    pub fn timestamp(self, time: SystemTime) -> Timestamp {
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos() as i128,
            Err(before) => -(before.duration().as_nanos() as i128),
        };
        let ticks = nanos.div_euclid(self.nanos_per_tick().into());
        Timestamp(ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ms => "ms",
            Self::Us => "us",
            Self::Ns => "ns",
        })
    }
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Ms, Self::Us, Self::Ns]
            .into_iter()
            .find(|precision| text.eq_ignore_ascii_case(&precision.to_string()))
            .ok_or_else(|| format!("precision {text:?} is not ms, us or ns"))
    }
}

/// An instant, in ticks since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

/// The number of an occurrence, counted from the schedule's anchor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Index(pub u64);

/// A duration: calendar months, then calendar days, then elapsed ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    /// Calendar months; a year is twelve.
    pub months: i64,
    /// Calendar days, which keep the local time of day; a week is seven.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub days: i64,
    /// Hours of the local clock, of which a calendar day always has 24.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub hours: i64,
    /// Elapsed time, added last.
    pub ticks: i64,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

impl Span {
    /// No time at all.
    pub const ZERO: Self = Self::new(0, 0, 0);

    /// So many calendar months, calendar days and elapsed ticks.
    pub const fn new(months: i64, days: i64, ticks: i64) -> Self {
        Self {
            months,
            days,
            hours: 0,
            ticks,
        }
    }

    pub(crate) const fn fixed(ticks: i64) -> Self {
        Self::new(0, 0, ticks)
    }

    /// Whether its length depends on where in the calendar it lies.
    pub const fn is_calendar(self) -> bool {
        self.months != 0 || self.has_days()
    }

    /// Whether it has days, or hours of the clock. No DataNode knows either.
    pub(crate) const fn has_days(self) -> bool {
        self.days != 0 || self.hours != 0
    }

    pub(crate) const fn is_whole_weeks(self) -> bool {
        self.months == 0 && self.ticks == 0 && self.days != 0 && self.days % 7 == 0
    }

    /// Whether none of its parts exceeds that of `other`.
    pub(crate) const fn is_within(self, other: Self) -> bool {
        self.months <= other.months
            && self.days <= other.days
            && self.hours <= other.hours
            && self.ticks <= other.ticks
    }

    pub(crate) const fn has_negative_part(self) -> bool {
        !Self::ZERO.is_within(self)
    }

    pub(crate) fn is_positive(self) -> bool {
        !self.has_negative_part() && self != Self::ZERO
    }
}
