//! The schedules that a CQ had before it was replaced. Their rows keep their periods.
//!
//! A CQ is then a series of pieces, each with today's query and its own schedule. A piece's first
//! period is cut where the piece before ends, so that no time is in two rows or in none.

use serde::{Deserialize, Serialize};

use super::{ALL_TIME, Cq, Definition, Shape, TimeRange};
use crate::calendar::{Index, Span, Timestamp};

/// The most earlier schedules that a CQ keeps. Older periods can't run again.
const EARLIER_MAX: usize = 16;
/// Two schedules that lay the same periods in so many windows are taken to do so always.
const WINDOWS_COMPARED: u64 = 48;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Earlier {
    /// The end of its last period.
    pub until: Timestamp,
    /// `None` if its periods can't run again, which only the first may say.
    pub schedule: Option<Timing>,
}

/// All of a statement that decides its periods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Timing {
    pub zone: String,
    pub every: Span,
    pub start_offset: Span,
    pub end_offset: Span,
    pub boundary: Timestamp,
    pub boundary_explicit: bool,
    /// The interval and the step.
    pub group_by: Option<[Span; 2]>,
}

impl Definition {
    pub fn push_earlier(&mut self, earlier: Earlier) {
        if earlier.schedule.is_none() {
            self.earlier.clear();
        } else if (self.earlier.last()).is_some_and(|last| last.until >= earlier.until) {
            return;
        }
        self.earlier.push(earlier);
        let excess = self.earlier.len().saturating_sub(EARLIER_MAX);
        self.earlier.drain(..excess);
        if excess > 0 {
            self.earlier[0].schedule = None;
        }
    }
}

impl Cq {
    pub fn timing(&self) -> Timing {
        let definition = self.definition();
        Timing {
            zone: definition.zone.clone(),
            every: definition.every,
            start_offset: definition.start_offset,
            end_offset: definition.end_offset,
            boundary: definition.boundary,
            boundary_explicit: definition.boundary_explicit,
            group_by: match *self.shape() {
                Shape::Buckets { interval, step, .. } => Some([interval, step]),
                _ => None,
            },
        }
    }

    /// Whether both have the same windows, by the same numbers, and the same periods in them.
    pub fn has_schedule_of(&self, other: &Self) -> bool {
        let key = |cq: &Self| {
            let mut timing = cq.timing();
            if !cq.definition().has_calendar_periods() {
                (timing.zone, timing.boundary_explicit) = (String::new(), false);
            }
            timing
        };
        key(self) == key(other)
    }

    /// Whether both have laid the same buckets up to `time`, in whatever windows.
    pub fn has_buckets_of(&self, other: &Self, time: Timestamp) -> bool {
        let (ours, theirs) = (self.timing(), other.timing());
        let has_same_zone = ours.zone == theirs.zone
            || !(self.definition().has_calendar_periods()
                || other.definition().has_calendar_periods());
        let agree = |time: Timestamp| {
            let instant = time..Timestamp(time.0.saturating_add(1));
            self.own_periods_holding(&instant) == other.own_periods_holding(&instant)
        };
        let agree_in_windows_of = |cq: &Self| {
            let schedule = (cq.schedule().reaching_back_to(time)).with_earlier(WINDOWS_COMPARED);
            let last = schedule.last_ending_by(time).map_or(0, |index| index.0);
            (last.saturating_sub(WINDOWS_COMPARED)..=last)
                .flat_map(|index| schedule.occurrence(Index(index)))
                .all(|window| agree(window.start) && agree(Timestamp(window.end.0 - 1)))
        };
        ours.group_by.is_some()
            && ours.group_by == theirs.group_by
            && has_same_zone
            && agree_in_windows_of(self)
            && agree_in_windows_of(other)
    }

    /// Whether a row takes its value from rows that an earlier window wrote too.
    pub fn looks_back(&self) -> bool {
        let Definition {
            every,
            start_offset,
            end_offset,
            ..
        } = *self.definition();
        let overlaps = !every.covers(1, [start_offset, end_offset], self.precision());
        overlaps && (self.needs_neighbours() || *self.shape() == Shape::Window)
    }

    /// Adds its earlier schedules, oldest first, each with its end. `None` is one that can't run.
    pub fn with_earlier(mut self, earlier: impl Iterator<Item = (Option<Cq>, Timestamp)>) -> Self {
        let mut pieces = Vec::new();
        for (piece, until) in earlier {
            let bounds = self.bounds.start..until.max(self.bounds.start);
            self.bounds.start = bounds.end;
            match piece {
                Some(piece) => pieces.push(Self { bounds, ..piece }),
                None => pieces.clear(),
            }
        }
        self.earlier = pieces.into();
        self
    }

    /// The start of the first period by today's schedule.
    pub fn first_period(&self) -> Timestamp {
        self.bounds.start
    }

    /// The periods that can't run again, since they were laid in a way that no longer can be.
    pub fn unrunnable(&self) -> TimeRange {
        ALL_TIME.start..self.earlier.first().unwrap_or(self).bounds.start
    }

    /// The periods before this time were laid by an earlier schedule.
    pub fn schedule_start(&self) -> Timestamp {
        self.bounds.start
    }

    /// Oldest first. The last is the CQ itself.
    pub(super) fn pieces(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.earlier.iter().chain([self])
    }

    /// The earlier schedule that has the period at `time`, if one has.
    pub(super) fn earlier_at(&self, time: Timestamp) -> Option<&Self> {
        (self.earlier.iter()).find(|piece| piece.bounds.contains(&time))
    }

    /// `until`, or if that is past this piece, the end of the window in which the piece ends.
    pub(super) fn own_until(&self, until: Timestamp) -> Option<Timestamp> {
        if until < self.bounds.end || self.bounds.end == ALL_TIME.end {
            return Some(until);
        }
        let last = Timestamp(self.bounds.end.0 - 1);
        let schedule = self.schedule().reaching_back_to(last);
        Some(
            (schedule
                .occurrence(schedule.first_ending_after(last)?)
                .ok()?)
            .end,
        )
    }
}
