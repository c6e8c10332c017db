//! What a snapshot holds, and how that becomes a catalog's entries.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{LogSummary, SnapshotError, legacy};
use crate::calendar::{Index, Precision, Timestamp};
use crate::cq::{
    BackfillState, Definition, Entry, Fact, Progress, State, Steering, Timeline, Token,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// The shim's own, which holds any CQ exactly, and the change log
    V3,
    /// That of cq-shim 0.2.0, which has no change log.
    #[value(skip)]
    V2,
    /// That of cq-shim 0.1.0, which has no record of the periods that have run.
    #[value(skip)]
    V1,
    /// A stock ConfigNode's, which holds fixed CQs only
    Legacy,
    /// `Legacy`, followed by the months of IoTDB's calendar pull request.
    #[value(skip)]
    CalendarTail,
}

impl Format {
    /// Whether a shim wrote it, and not a ConfigNode.
    pub fn is_own(self) -> bool {
        matches!(self, Self::V1 | Self::V2 | Self::V3)
    }

    pub fn has_log(self) -> bool {
        self == Self::V3
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V3 => "v3",
            Self::V2 => "v2",
            Self::V1 => "v1",
            Self::Legacy => "legacy",
            Self::CalendarTail => "calendar-tail",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub format: Format,
    /// Only `v2` and `v3` have it.
    pub cluster_id: Option<String>,
    /// The shim's formats state it. For the others it is inferred, and `None` if nothing tells.
    pub precision: Option<Precision>,
    /// Sorted by id.
    pub records: Vec<Record>,
    /// Only `v3` has one.
    pub log: Option<LogSummary>,
}

/// One CQ as the file has it. At least one of `last_execution` and `next` is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub definition: Definition,
    pub state: RecordState,
    /// A ConfigNode's measure of progress. Before the first run it is one EVERY before that run.
    pub last_execution: Option<Timestamp>,
    pub next: Option<Index>,
    pub skipped: u64,
    /// Only `v2` and `v3` have one.
    pub timeline: Timeline,
    pub steering: Steering,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordState {
    /// A ConfigNode lists such a CQ, whose CREATE never finished, and doesn't run it.
    Inactive,
    Catalog(State),
}

impl Snapshot {
    /// Whether it has a change log that isn't empty.
    pub fn has_pages(&self) -> bool {
        self.log.is_some_and(|log| log.pages > 0)
    }

    /// Refuses a precision that the file contradicts.
    pub fn check_precision(&self, wanted: Precision) -> Result<(), SnapshotError> {
        match self.precision {
            Some(found) if found != wanted => Err(SnapshotError::Precision { found, wanted }),
            _ => Ok(()),
        }
    }

    /// The CQs as the catalog of this cluster would hold them, with fresh tokens.
    ///
    /// Fails unless every one of them can be scheduled. An INACTIVE one comes back paused.
    pub fn restore(
        &self,
        cluster_id: &str,
        precision: Precision,
    ) -> Result<Vec<Entry>, SnapshotError> {
        self.check_precision(precision)?;
        // Two clusters that have no id may be any two.
        let is_same_cluster =
            !cluster_id.is_empty() && self.cluster_id.as_deref() == Some(cluster_id);
        let mut entries = Vec::new();
        for mut record in self.records.iter().cloned() {
            if !self.format.is_own() {
                settle_boundary(&mut record.definition);
            }
            record.steering.user_id.take_if(|_| !is_same_cluster);
            interrupt_backfills(&mut record.timeline);
            entries.push(record.into_entry(precision)?);
        }
        Ok(entries)
    }
}

impl Record {
    /// As the file has it, or else the occurrence before `next`. A calendar CQ may have none.
    pub fn last_execution_at(&self, precision: Precision) -> Option<Timestamp> {
        self.last_execution.or_else(|| {
            let next = self.next?;
            if !self.definition.every.is_calendar() {
                return legacy::fixed_execution_before(&self.definition, next);
            }
            let schedule = self.definition.schedule(precision).ok()?;
            let previous = schedule.occurrence(Index(next.0.checked_sub(1)?));
            previous.ok().map(|occurrence| occurrence.execution)
        })
    }

    fn into_entry(self, precision: Precision) -> Result<Entry, SnapshotError> {
        let id = &self.definition.id;
        if !has_sound_grouping(&self.definition) {
            return Err(SnapshotError::entry(id, "its GROUP BY is not valid"));
        }
        let schedule = self
            .definition
            .schedule(precision)
            .map_err(|cause| SnapshotError::entry(id, cause))?;
        let next = match (self.next, self.last_execution) {
            (Some(next), _) => next,
            (None, Some(Timestamp(last))) => schedule
                .first_not_before(Timestamp(last.saturating_add(1)))
                .map_err(|cause| SnapshotError::entry(id, cause))?,
            (None, None) => return Err(SnapshotError::entry(id, "it has no progress")),
        };
        Ok(Entry {
            definition: self.definition,
            token: Token::fresh(),
            state: match self.state {
                RecordState::Inactive => State::Paused,
                RecordState::Catalog(state) => state,
            },
            progress: Progress {
                next,
                skipped: self.skipped,
                timeline: self.timeline,
            },
            steering: self.steering,
        })
    }
}

/// Whoever asked for one, or forced it, did so for the data of that day.
fn interrupt_backfills(timeline: &mut Timeline) {
    for mut backfill in timeline.backfills().to_vec() {
        backfill.force = false;
        if backfill.is_running() {
            backfill.state = BackfillState::Interrupted;
        }
        timeline.apply(Fact::Backfill(backfill));
    }
}

fn has_sound_grouping(definition: &Definition) -> bool {
    definition.grouping.as_ref().is_none_or(|grouping| {
        let durations = definition.query_body.get(grouping.durations_at.clone());
        durations.is_some() && grouping.interval.is_positive() && grouping.step.is_positive()
    })
}

/// A ConfigNode goes by a fixed CQ's boundary and by a monthly one's flag, so the two may disagree.
fn settle_boundary(definition: &mut Definition) {
    if !definition.every.is_calendar() {
        definition.boundary_explicit |= definition.boundary != Timestamp(0);
    } else if !definition.boundary_explicit {
        definition.boundary = Timestamp(0);
    }
}
