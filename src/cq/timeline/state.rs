//! What a timeline holds. The stores keep it as JSON, so its keys are a file format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::reasons::{Reason, Reasons};
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, BACKFILLS_MAX, Backfill, Cause, Origin, Ranges, TimeRange, is_default, overlap,
};

/// The most CQs that a timeline names as the writers of its source, or as stopped ones.
pub const WRITERS_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeriodState {
    /// A DataNode has taken its rows, and could still lose them in a crash.
    Written,
    /// Its rows have been flushed.
    Done,
    /// A backfill gave up on it.
    Failed,
    /// Its rows differ from what its query gives.
    Wrong,
    /// The same, and a revision has logged that change without making it.
    Held,
    /// A TTL removed points that it needed.
    Expired,
    Skipped,
    /// Its row holds only a part, because a CQ that it reads has not run the rest.
    Partial,
    /// DISCARD skipped it in a fixed CQ, which is ordinary on stock IoTDB.
    Discarded,
    /// Its row is missing or not what its query gives, and somebody has accepted that.
    Acknowledged,
}

impl PeriodState {
    pub fn has_rows(self) -> bool {
        matches!(self, Self::Written | Self::Done)
    }

    /// Whether it lacks a right row, and nobody has accepted that.
    pub fn is_gap(self) -> bool {
        !self.has_rows() && !matches!(self, Self::Discarded | Self::Acknowledged)
    }

    /// Whether some row may be there, right or not.
    pub fn has_run(self) -> bool {
        !matches!(self, Self::Failed | Self::Skipped | Self::Discarded)
    }
}

/// The query that is in force for a period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    Current,
    /// By its number.
    Earlier(u32),
    Unknown,
}

/// Why a stored row may be better than what the source gives now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// An undo has put it back, or it may have been revised after the backup that was restored.
    /// Unlike the others, this one yields to any backfill.
    Chosen,
    /// A DataNode may have crashed before the period's last points were on its disk.
    LostPoints,
    /// Both, since one may end before the other.
    ChosenAndLostPoints,
    /// The catalog was restored from before the row.
    Restored,
}

impl Doubt {
    pub(super) fn with(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Chosen, Self::LostPoints) => Self::ChosenAndLostPoints,
            (_, graver) => graver,
        }
    }

    pub(super) fn without(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::ChosenAndLostPoints, Self::Chosen) => Some(Self::LostPoints),
            (Self::ChosenAndLostPoints, Self::LostPoints) => Some(Self::Chosen),
            _ => Some(self).filter(|_| self != other),
        }
    }

    fn has(self, other: Self) -> bool {
        self.without(other) != Some(self)
    }
}

/// What TTLs have done to the source of one query.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cut {
    /// The TTL when it was last looked at.
    pub ttl_ms: Option<i64>,
    /// A TTL that has since been raised may have removed the points before this.
    pub before: Option<Timestamp>,
}

/// On whose behalf some periods are owed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asked {
    pub periods: TimeRange,
    pub cause: Cause,
    pub origin: Origin,
    /// If there are any, only these devices were asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only: Vec<String>,
}

/// Owed periods in which the rows of all other devices are right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Narrowed {
    pub periods: Ranges<()>,
    pub devices: BTreeSet<String>,
}

/// Closed periods whose billed values differ from the right ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Adjusted {
    pub periods: TimeRange,
    /// 0 if they could not be compared.
    pub values: u64,
}

/// A CQ that this one read from, and that was dropped, damaged or given another target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoppedWriter {
    pub id: String,
    /// The periods that it had yet to write, up to the end of time.
    pub owed: Ranges<PeriodState>,
    /// What must be written again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub targets: Vec<String>,
    /// The devices that it read. If they aren't known, only a CQ of that id can take its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<String>,
}

/// The source matches nothing, or the result doesn't fit the targets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SchemaFault {
    pub cause: String,
    /// A run that has points to write fails while it lasts.
    pub fails_runs: bool,
    /// Neither the source nor the targets exist, whatever has run.
    pub has_no_rows: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeline {
    /// Says nothing of the time before the CQ's creation, unless that was backfilled.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) periods: Ranges<PeriodState>,
    /// Apart from `periods`, since a period keeps its state until it has run again.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) to_do: Ranges<Reasons>,
    /// The rows before this are written by revisions only.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) final_until: Option<Timestamp>,
    /// The number of each period's query, or `None` if that isn't known.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) by_earlier_query: Ranges<Option<u32>>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) backfills: Vec<Backfill>,
    #[serde(rename = "dropped", skip_serializing_if = "is_default")]
    pub(super) stopped: Vec<StoppedWriter>,
    /// Those of [`Cut`], for the current query.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) source_ttl_ms: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) cut_before: Option<Timestamp>,
    /// How far a call has taken sliding buckets, where that is beyond the live runs.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) reach: Option<Timestamp>,
    /// It has been kept since CREATE, so a period that it leaves out has never run.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) is_complete: bool,
    /// Format 2 has periods that may have extra rows. [`super::Fact::Loaded`] makes them owed.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) to_sweep: Ranges<()>,
    /// Boxed, since most CQs have none of it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) context: Option<Box<Context>>,
}

/// What bears on the periods from outside the CQ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Context {
    #[serde(skip_serializing_if = "is_default")]
    pub doubts: Ranges<Doubt>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub asked: Vec<Asked>,
    /// By the number of an earlier query.
    #[serde(skip_serializing_if = "is_default")]
    pub cuts: Vec<(u32, Cut)>,
    /// The CQs that write its source, since a damaged one can't say so itself.
    #[serde(skip_serializing_if = "is_default")]
    pub writers: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub fault: Option<SchemaFault>,
    /// The periods before this keep their query, even in a backfill.
    #[serde(skip_serializing_if = "is_default")]
    pub effective: Option<Timestamp>,
    /// By time.
    #[serde(skip_serializing_if = "is_default")]
    pub adjusted: Vec<Adjusted>,
    #[serde(skip_serializing_if = "is_default")]
    pub narrowed: Option<Narrowed>,
    /// The latest periods whose rows a revision has changed.
    #[serde(skip_serializing_if = "is_default")]
    pub revised: Ranges<()>,
    /// How many series its totals are made of, and when that number last fell.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub source_deleted: Option<Timestamp>,
    /// Late readings can cover up the proof of a purge, so its end is remembered.
    #[serde(skip_serializing_if = "is_default")]
    pub purged_until: Option<Timestamp>,
}

impl Timeline {
    /// Of a CQ that has just been created.
    pub fn complete() -> Self {
        Self {
            is_complete: true,
            ..Self::default()
        }
    }

    /// Whether a period that it leaves out has never run.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub fn states(&self) -> &Ranges<PeriodState> {
        &self.periods
    }

    /// The periods in one state.
    pub fn ranges(&self, state: PeriodState) -> impl Iterator<Item = TimeRange> {
        (self.periods.iter()).filter_map(move |(range, found)| (found == state).then_some(range))
    }

    pub fn gaps(&self) -> impl Iterator<Item = (TimeRange, PeriodState)> {
        self.periods.iter().filter(|(_, state)| state.is_gap())
    }

    /// The end of the last period that has rows.
    pub fn written_until(&self) -> Option<Timestamp> {
        let has_rows = |state: PeriodState| {
            state.has_rows() || matches!(state, PeriodState::Wrong | PeriodState::Held)
        };
        let last = self.periods.iter().rfind(|(_, state)| has_rows(*state));
        last.map(|(range, _)| range.end)
    }

    pub fn final_until(&self) -> Timestamp {
        self.final_until.unwrap_or(ALL_TIME.start)
    }

    /// The end of the final rows. A new schedule's first window can reach back over them.
    pub fn final_rows_until(&self) -> Timestamp {
        (self.written_until()).map_or(ALL_TIME.start, |end| end.min(self.final_until()))
    }

    /// The periods that are to run again, apart from those of backfills.
    pub fn owed(&self) -> &Ranges<Reasons> {
        &self.to_do
    }

    /// The same without those that run again as a precaution.
    pub fn out_of_date(&self) -> impl Iterator<Item = TimeRange> {
        let owed = self.to_do.iter();
        owed.filter_map(|(range, why)| (!why.is_precaution()).then_some(range))
    }

    /// The start of the first period that has run or is owed.
    pub fn start(&self) -> Option<Timestamp> {
        let hulls = self.periods.hull().into_iter().chain(self.to_do.hull());
        hulls.map(|hull| hull.start).min()
    }

    pub fn backfills(&self) -> &[Backfill] {
        &self.backfills
    }

    pub fn running_backfills(&self) -> impl Iterator<Item = &Backfill> + Clone {
        self.backfills.iter().filter(|one| one.is_running())
    }

    pub fn backfill(&self, range: &TimeRange) -> Option<&Backfill> {
        self.backfills.iter().find(|one| one.range() == *range)
    }

    /// The query of the period at `time`, and the end of the periods that have it too.
    pub fn query_at(&self, time: Timestamp) -> (Query, Timestamp) {
        match self.by_earlier_query.within(&(time..ALL_TIME.end)).next() {
            None => (Query::Current, ALL_TIME.end),
            Some((later, _)) if later.start > time => (Query::Current, later.start),
            Some((own, number)) => (number.map_or(Query::Unknown, Query::Earlier), own.end),
        }
    }

    pub fn earlier_queries(&self) -> &Ranges<Option<u32>> {
        &self.by_earlier_query
    }

    pub fn cut(&self, query: Query) -> Cut {
        let mut earlier = self.context.iter().flat_map(|context| &context.cuts);
        match query {
            Query::Earlier(number) => {
                (earlier.find(|(of, _)| *of == number)).map_or_else(Cut::default, |(_, cut)| *cut)
            }
            _ => Cut {
                ttl_ms: self.source_ttl_ms,
                before: self.cut_before,
            },
        }
    }

    pub fn is_doubted(&self, periods: &TimeRange) -> bool {
        self.doubts(periods).any(|doubt| doubt != Doubt::Chosen)
    }

    /// The first of these periods whose points a crash may have cost, and its neighbours of that kind.
    pub fn lost_points(&self, periods: &TimeRange) -> Option<TimeRange> {
        let mut doubts = self.context.as_ref()?.doubts.within(periods);
        doubts.find_map(|(periods, doubt)| doubt.has(Doubt::LostPoints).then_some(periods))
    }

    /// The end of the last periods whose source may have lost points.
    pub fn lost_points_until(&self) -> Timestamp {
        let doubts = self
            .context
            .iter()
            .flat_map(|context| context.doubts.iter());
        let mut lost = doubts.filter(|(_, doubt)| doubt.has(Doubt::LostPoints));
        lost.next_back()
            .map_or(ALL_TIME.start, |(periods, _)| periods.end)
    }

    /// Whether nothing but a backfill may change a stored value there.
    pub fn needs_backfill(&self, periods: &TimeRange) -> bool {
        self.doubts(periods).any(|doubt| doubt.has(Doubt::Chosen))
    }

    fn doubts(&self, periods: &TimeRange) -> impl Iterator<Item = Doubt> {
        let doubts = (self.context.iter()).flat_map(move |context| context.doubts.within(periods));
        doubts.map(|(_, doubt)| doubt)
    }

    pub fn revised(&self) -> Option<&Ranges<()>> {
        self.context.as_ref().map(|context| &context.revised)
    }

    pub fn sources(&self) -> Option<u64> {
        self.context.as_ref()?.sources
    }

    /// The totals before this time may hold a series that has been deleted.
    pub fn source_deleted(&self) -> Option<Timestamp> {
        self.context.as_ref()?.source_deleted
    }

    /// The rows of some series before this time are known to have outlived their points.
    pub fn purged_until(&self) -> Option<Timestamp> {
        self.context.as_ref()?.purged_until
    }

    pub fn narrowed(&self) -> Option<&Narrowed> {
        self.context.as_ref()?.narrowed.as_ref()
    }

    /// The devices for which these periods are owed, if the others have right rows throughout.
    pub fn owed_devices(&self, periods: &TimeRange) -> Option<&BTreeSet<String>> {
        let narrowed = self.narrowed()?;
        let is_covered = narrowed
            .periods
            .within(periods)
            .any(|(one, ())| one == *periods);
        let is_known =
            |(_, state): (_, PeriodState)| state.has_rows() || state == PeriodState::Wrong;
        (is_covered
            && self.periods.within(periods).all(is_known)
            && self.doubts(periods).next().is_none())
        .then_some(&narrowed.devices)
    }

    pub fn asked(&self) -> &[Asked] {
        self.context.as_ref().map_or(&[], |context| &context.asked)
    }

    /// Who has last asked for any of these periods.
    pub fn asked_for(&self, periods: &TimeRange) -> Option<&Asked> {
        (self.asked().iter()).rfind(|one| overlap(&one.periods, periods).is_some())
    }

    /// The revisions that may have begun to write some of these periods.
    pub fn unfinished_revisions(&self, periods: &TimeRange) -> Vec<u64> {
        let has_begun = |asked: &&Asked| {
            let owed = overlap(&asked.periods, periods);
            owed.is_some_and(|owed| {
                self.to_do
                    .within(&owed)
                    .any(|(_, why)| why.has(Reason::Revision))
            })
        };
        self.asked()
            .iter()
            .filter(has_begun)
            .map(|one| one.origin.revision)
            .collect()
    }

    /// The highest number of a revision that is still to run.
    pub fn last_revision(&self) -> u64 {
        let backfills = self.backfills.iter().flat_map(|one| &one.revision.origin);
        let origins = backfills.chain(self.asked().iter().map(|one| &one.origin));
        origins.map(|origin| origin.revision).max().unwrap_or(0)
    }

    pub fn writers(&self) -> &[String] {
        self.context
            .as_ref()
            .map_or(&[], |context| &context.writers)
    }

    pub fn stopped_writers(&self) -> &[StoppedWriter] {
        &self.stopped
    }

    pub fn fault(&self) -> Option<&SchemaFault> {
        self.context.as_ref()?.fault.as_ref()
    }

    /// The periods before this keep their query for good.
    pub fn effective(&self) -> Timestamp {
        (self.context.as_ref().and_then(|context| context.effective)).unwrap_or(ALL_TIME.start)
    }

    pub fn adjusted(&self) -> &[Adjusted] {
        self.context
            .as_ref()
            .map_or(&[], |context| &context.adjusted)
    }

    /// A range that could not be compared counts as one.
    pub fn adjustments(&self) -> u64 {
        self.adjusted().iter().map(|one| one.values.max(1)).sum()
    }

    pub fn reach(&self) -> Option<Timestamp> {
        self.reach
    }

    /// Whether one that was read from a file is such as [`Self::apply`] leaves.
    pub fn is_sound(&self) -> bool {
        let unfinished = self.backfills.iter().filter(|one| !one.is_finished());
        self.periods.is_in_order()
            && self.to_do.is_in_order()
            && self.by_earlier_query.is_in_order()
            && self.to_sweep.is_in_order()
            && self.narrowed().is_none_or(|one| one.periods.is_in_order())
            && self
                .context
                .iter()
                .all(|one| one.doubts.is_in_order() && one.revised.is_in_order())
            && self.stopped.iter().all(|one| one.owed.is_in_order())
            && unfinished.count() <= BACKFILLS_MAX
    }
}
