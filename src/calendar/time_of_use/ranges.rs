//! Turns a time of use into ranges of instants, by walking from one edge to the next.

use std::ops::Range;

use chrono::{Datelike, NaiveDate, NaiveTime, Timelike};

use super::TimeOfUse;
use super::spans::{DAY_MINUTES, Day, Spans};
use crate::calendar::{Precision, Timestamp, Zone};

/// The years 1 to 9999, in Unix seconds.
const YEARS: Range<i64> = -62_135_596_800..253_402_300_800;
const DAY_SECONDS: i64 = 86_400;

pub(super) struct Walk {
    time_of_use: TimeOfUse,
    /// Then only the excepted dates make edges, and the years between them need no walk.
    has_all_times: bool,
    rest: Range<Timestamp>,
    zone: Zone,
    precision: Precision,
}

impl Walk {
    pub(super) fn new(
        time_of_use: TimeOfUse,
        times: Range<Timestamp>,
        zone: Zone,
        precision: Precision,
    ) -> Self {
        Self {
            has_all_times: (time_of_use.spans.as_ref()).is_none_or(Spans::cover_all_times),
            time_of_use,
            rest: times,
            zone,
            precision,
        }
    }

    /// Whether a second is in the spans and not excepted, and a later one up to which that holds.
    fn at(&self, second: i64) -> Option<(bool, i64)> {
        if second < YEARS.start {
            return Some((false, YEARS.start));
        }
        if second >= YEARS.end {
            return None;
        }
        let local = self.zone.to_local(second)?;
        let date = local.date();
        if self.has_all_times {
            let until = self.before_next_exception(date)?;
            if until > second {
                return Some((true, until));
            }
        }
        let second_of_day = local.num_seconds_from_midnight();
        let (is_covered, until_minute) = match &self.time_of_use.spans {
            _ if self.time_of_use.except.contains(&date) => (false, DAY_MINUTES),
            Some(spans) => spans.at(day_of(date), (second_of_day / 60) as u16),
            None => (true, DAY_MINUTES),
        };
        let until = second + i64::from(until_minute) * 60 - i64::from(second_of_day);
        let until = self.end_of_offset(second..until.min(YEARS.end));
        Some((is_covered, until))
    }

    /// A second at which the next excepted date has not begun in any zone.
    fn before_next_exception(&self, today: NaiveDate) -> Option<i64> {
        // Clocks that go back can return to yesterday.
        let next = self.time_of_use.except.range(today.pred_opt()?..).next();
        Some(next.map_or(YEARS.end, |date| {
            date.and_time(NaiveTime::MIN).and_utc().timestamp() - DAY_SECONDS
        }))
    }

    /// The clock change in `seconds`, or else their end. No zone changes and returns within a day.
    fn end_of_offset(&self, seconds: Range<i64>) -> i64 {
        let offset_at = |second| (self.zone).offset_at(Timestamp(second * 1_000), Precision::Ms);
        let offset = offset_at(seconds.start);
        let (mut same, mut other) = (seconds.start, seconds.end - 1);
        if offset_at(other) == offset {
            return seconds.end;
        }
        while other - same > 1 {
            let middle = same.midpoint(other);
            if offset_at(middle) == offset {
                same = middle;
            } else {
                other = middle;
            }
        }
        other
    }
}

impl Iterator for Walk {
    type Item = Range<Timestamp>;

    fn next(&mut self) -> Option<Self::Item> {
        let ticks_per_second = self.precision.ticks_per_second();
        let mut found: Option<Self::Item> = None;
        while !self.rest.is_empty() {
            let start = self.rest.start;
            let second = start.0.div_euclid(ticks_per_second);
            let (is_covered, until) = self.at(second).unwrap_or((false, i64::MAX));
            let end = Timestamp(until.saturating_mul(ticks_per_second)).min(self.rest.end);
            self.rest.start = end;
            if is_covered != self.time_of_use.is_outside {
                found.get_or_insert(start..end).end = end;
            } else if found.is_some() {
                break;
            }
        }
        found
    }
}

fn day_of(date: NaiveDate) -> Day {
    Day {
        month: date.month0(),
        weekday: date.weekday().num_days_from_monday(),
        is_first_of_month: date.day() == 1,
    }
}
