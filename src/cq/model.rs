//! What a CQ is. The stores keep these types as JSON, so their field names are a file format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Earlier, Steering, Timeline, is_default};
use crate::calendar::{
    self, Cadence, Index, Precision, Schedule, Span, TimeOfUse, Timestamp, Zone,
};

/// The most CQs in a catalog or a snapshot.
pub const CQS_MAX: usize = 250_000;

/// Everything that is settled when a CQ is created or replaced. It is never read from `sql` again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub id: String,
    /// For SHOW CQS: the statement as typed, less what a DataNode doesn't know, such as WITH.
    pub sql: String,
    /// The query that a run sends.
    pub query_body: String,
    /// The Java id of the zone in which it was created.
    pub zone: String,
    pub user: String,
    pub policy: Policy,
    pub every: Span,
    pub start_offset: Span,
    pub end_offset: Span,
    /// 0 where none was written.
    pub boundary: Timestamp,
    pub boundary_explicit: bool,
    pub grouping: Option<CalendarGrouping>,
    /// `cross_grid`: its periods may cut through its source's rows, its groups and clock changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crosses_grid: bool,
    /// `during`, `outside` and `except`: the local times whose points count. It is a part of the query.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_of_use: Option<Box<TimeOfUse>>,
    /// The schedules that it has replaced, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Vec<Earlier>,
}

impl Definition {
    /// Whether it goes by the calendar in any way, so that a stock ConfigNode can't run it.
    pub fn is_calendar(&self) -> bool {
        self.has_calendar_periods() || self.time_of_use.is_some()
    }

    /// Whether it has months or days anywhere.
    pub fn has_calendar_periods(&self) -> bool {
        let spans = [self.every, self.start_offset, self.end_offset];
        self.grouping.is_some() || spans.iter().any(|span| span.is_calendar())
    }

    /// Whether it has `hour`, `day` or `week` anywhere.
    pub fn has_days(&self) -> bool {
        let grouped = self
            .grouping
            .iter()
            .flat_map(|one| [one.interval, one.step]);
        let spans = [self.every, self.start_offset, self.end_offset];
        grouped.chain(spans).any(Span::has_days)
    }

    /// Loads the zone. It never reads `sql`, and applies none of the limits of creation.
    pub fn schedule(&self, precision: Precision) -> Result<Schedule, calendar::Error> {
        // Only the calendar tells an omitted boundary from 0; a fixed CQ has the one it came with.
        let has_boundary = self.boundary_explicit || !self.every.is_calendar();
        let cadence = Cadence {
            every: self.every,
            start_offset: self.start_offset,
            end_offset: self.end_offset,
            boundary: has_boundary.then_some(self.boundary),
        };
        Schedule::new(cadence, Zone::load(&self.zone)?, precision)
    }
}

/// A GROUP BY time clause whose interval or step has months or days.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalendarGrouping {
    pub interval: Span,
    pub step: Span,
    /// The bytes of `query_body` that a bucket's fixed interval replaces.
    pub durations_at: Range<usize>,
    /// The body needs neighbouring buckets, so the window goes as typed, in one call.
    pub one_call: bool,
}

/// What happens to occurrences that could not run in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Policy {
    Blocked,
    Discard,
}

/// Tells a CQ from an earlier or later one with the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(pub Uuid);

impl Token {
    pub fn fresh() -> Self {
        Self(Uuid::new_v4())
    }
}

/// All that runs change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    /// The first occurrence that has neither succeeded nor been skipped.
    pub next: Index,
    /// How many occurrences were skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: u64,
    #[serde(default, rename = "ledger", skip_serializing_if = "is_default")]
    pub timeline: Timeline,
}

impl Progress {
    /// Of a CQ that has just been created.
    pub fn new(next: Index) -> Self {
        Self {
            timeline: Timeline::complete(),
            ..Self::at(next)
        }
    }

    /// Of a CQ whose past is not known.
    pub fn at(next: Index) -> Self {
        Self {
            next,
            skipped: 0,
            timeline: Timeline::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    Active,
    Paused,
    /// Stored here, and perhaps not yet dropped from the ConfigNode, which runs it until then.
    Adopting,
    /// Still run here, and perhaps already created on the ConfigNode.
    HandingBack,
}

impl State {
    pub fn runs(self) -> bool {
        matches!(self, Self::Active | Self::HandingBack)
    }
}

/// A CQ in a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub definition: Definition,
    pub token: Token,
    pub state: State,
    pub progress: Progress,
    pub steering: Steering,
}
