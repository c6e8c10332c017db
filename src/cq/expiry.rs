//! How far back a CQ's TTLs let a call reach.

use std::time::Duration;

use super::{Cq, Shape};
use crate::calendar::{Index, Occurrence, Precision, Timestamp};

/// Months and clock changes have shown all their lengths within this many windows.
const WINDOWS_CHECKED: u64 = 48;

/// The shortest TTLs on what a CQ reads and on what it writes, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ttls {
    pub source_ms: Option<i64>,
    pub target_ms: Option<i64>,
}

/// A CQ's TTLs at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Expiry {
    pub ttls: Ttls,
    pub now: Timestamp,
    /// A TTL that has since been raised may have removed the source's points before this.
    pub cut_before: Option<Timestamp>,
}

impl Expiry {
    pub const NEVER: Self = Self {
        ttls: Ttls {
            source_ms: None,
            target_ms: None,
        },
        now: Timestamp(0),
        cut_before: None,
    };

    /// The earliest time whose points a TTL of this length is sure to have left.
    pub fn oldest(self, ttl_ms: i64, precision: Precision) -> Timestamp {
        let kept = ticks(ttl_ms - margin_ms(ttl_ms), precision);
        Timestamp(self.now.0.saturating_sub(kept))
    }
}

/// What is left of a TTL for a call to run in, and for clocks to differ by.
fn margin_ms(ttl_ms: i64) -> i64 {
    (ttl_ms / 100).clamp(1_000, 60_000)
}

fn ticks(ms: i64, precision: Precision) -> i64 {
    ms.saturating_mul(precision.ticks_per_second() / 1_000)
}

impl Cq {
    /// The TTL that limits it. A copy of points has no partial figure, so its source's doesn't.
    pub fn limiting_ttl_ms(&self, ttls: Ttls) -> Option<i64> {
        let source = ttls.source_ms.filter(|_| *self.shape() != Shape::Points);
        source.into_iter().chain(ttls.target_ms).min()
    }

    /// The earliest time at which a call may start.
    pub fn oldest(&self, expiry: Expiry) -> Timestamp {
        // Its row is at time 0, which no TTL keeps.
        if *self.shape() == Shape::Total && expiry.ttls.target_ms.is_some() {
            return Timestamp(i64::MAX);
        }
        let by_ttl =
            (self.limiting_ttl_ms(expiry.ttls)).map(|ms| expiry.oldest(ms, self.precision()));
        let cut = expiry.cut_before.filter(|_| *self.shape() != Shape::Points);
        by_ttl.max(cut).unwrap_or(Timestamp(i64::MIN))
    }

    /// How long a call that starts at `start` may run before its first point could expire.
    pub(super) fn time_left(&self, start: Timestamp, expiry: Expiry) -> Option<Duration> {
        let ms = self.limiting_ttl_ms(expiry.ttls)?;
        let spare = start
            .0
            .saturating_sub(expiry.oldest(ms, self.precision()).0)
            / ticks(1, self.precision());
        let left_ms = spare.max(0).saturating_add(margin_ms(ms) / 2);
        Some(Duration::from_millis(left_ms.unsigned_abs()))
    }

    /// The start of the first period that a live window adds to; the window before had the rest.
    pub fn first_new_period(&self, window: &Occurrence) -> Timestamp {
        let covered = self.schedule().end_before(window.index);
        let covered = covered.map_or(window.start, |end| end.max(window.start));
        let first =
            (self.buckets(self.schedule(), *window)).and_then(|all| all.first_past(covered));
        (first.map_or(covered, |one| one.start)).max(self.bounds.start)
    }

    /// The shortest TTL under which the windows from `next` on, run on time, lose nothing.
    pub fn ttl_needed_ms(&self, next: Index) -> i64 {
        let count = if self.definition().is_calendar() {
            WINDOWS_CHECKED
        } else {
            1
        };
        let indexes = (next.0..next.0.saturating_add(count)).map(Index);
        let windows = indexes.flat_map(|index| self.schedule().occurrence(index));
        let ages = windows.map(|one| one.execution.0.saturating_sub(self.oldest_needed(&one).0));
        let age_ms = ages.max().unwrap_or(0) / ticks(1, self.precision());
        // The margin grows with the TTL, and a run is never quite on time.
        age_ms.saturating_add(2 * margin_ms(age_ms))
    }

    fn oldest_needed(&self, window: &Occurrence) -> Timestamp {
        let first = self.first_new_period(window);
        match (self.shape(), self.buckets(self.schedule(), *window)) {
            (Shape::Window | Shape::Total, _) => window.start,
            (_, Some(buckets)) if self.needs_neighbours() => {
                buckets.last_before(first).map_or(first, |one| one.start)
            }
            _ => first,
        }
    }
}
