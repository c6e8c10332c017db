//! What has become of a CQ's periods, and which must run again.
//!
//! A period is what one row covers. It is named by its row's time, which is its start, so a range
//! here stands for the periods that start inside it.

use serde::{Deserialize, Serialize};

use super::is_default;
use super::ranges::{ALL_TIME, Ranges, TimeRange};
use crate::calendar::Timestamp;

/// The most ranges of each kind in a ledger.
const RANGES_MAX: usize = 128;
/// The most unfinished backfills of one CQ.
pub const BACKFILLS_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeriodState {
    /// A DataNode has taken its rows, and could still lose them in a crash.
    Written,
    /// Its rows have been flushed.
    Done,
    Skipped,
    /// A TTL removed points that it needed.
    Expired,
    /// A backfill gave up on it.
    Failed,
    /// Its row holds only a part, because a CQ that it reads had never run the rest.
    Partial,
    /// It has no right row, and that has been accepted.
    Acknowledged,
}

impl PeriodState {
    pub fn has_rows(self) -> bool {
        matches!(self, Self::Written | Self::Done)
    }

    /// Whether it lacks a right row, and nobody has accepted that.
    pub fn is_gap(self) -> bool {
        !self.has_rows() && self != Self::Acknowledged
    }
}

/// Why periods are to do. A backfill is such a reason too, but has a name and a watcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// An earlier call, with partial figures, may have written after the final one.
    LateCall,
    /// The CQ was resumed from an earlier time, or took over from a dropped one of its id.
    Resume,
    /// A DataNode may have lost the rows.
    Crash,
    /// A CQ that it reads has written rows again.
    Upstream,
    /// Their rows differ from what the query gives now.
    Repair,
    /// They ran by a clock that was fast.
    Clock,
    /// They were owed when the CQ got another schedule.
    Replace,
}

impl Reason {
    /// Whether a row that such a period has is in doubt until it has run again.
    pub fn doubts_rows(self) -> bool {
        !matches!(self, Self::Resume | Self::Crash | Self::Replace)
    }
}

/// A run of the periods in `[from, to)`, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backfill {
    pub from: Timestamp,
    pub to: Timestamp,
    /// The periods before this have run.
    pub at: Timestamp,
    /// In windows.
    pub total: u64,
    pub done: u64,
    /// Whether it runs periods that a TTL on the source has cut into.
    pub force: bool,
    pub state: BackfillState,
    /// Whether it goes on when its last watcher leaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_detached: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackfillState {
    Running,
    Interrupted,
    GaveUp(String),
    Finished,
}

impl Backfill {
    pub fn range(&self) -> TimeRange {
        self.from..self.to
    }

    pub fn is_running(&self) -> bool {
        self.state == BackfillState::Running
    }

    pub fn is_finished(&self) -> bool {
        self.state == BackfillState::Finished
    }
}

/// A CQ that this one read from, and that was dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dropped {
    pub id: String,
    /// The periods that it had yet to write, up to the end of time.
    pub owed: Ranges<PeriodState>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ledger {
    /// Says nothing of the time before the CQ's creation, unless that was backfilled.
    #[serde(skip_serializing_if = "is_default")]
    pub periods: Ranges<PeriodState>,
    /// Apart from `periods`, since a period keeps its state until it has run again.
    #[serde(skip_serializing_if = "is_default")]
    pub to_do: Ranges<Reason>,
    /// The periods whose rows an earlier query wrote.
    #[serde(skip_serializing_if = "is_default")]
    pub by_earlier_query: Ranges<()>,
    /// The periods that have run again, and may still have rows that the query no longer gives.
    #[serde(skip_serializing_if = "is_default")]
    pub to_sweep: Ranges<()>,
    /// The TTL on the source when it was last looked at.
    #[serde(skip_serializing_if = "is_default")]
    pub source_ttl_ms: Option<i64>,
    /// A TTL that has since been raised may have removed the source's points before this.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_before: Option<Timestamp>,
    /// Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub backfills: Vec<Backfill>,
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: Vec<Dropped>,
    /// How far a call has taken sliding buckets, where that is beyond the live runs.
    #[serde(skip_serializing_if = "is_default")]
    pub reach: Option<Timestamp>,
    /// It has been kept since CREATE, so a period that it leaves out has never run.
    #[serde(skip_serializing_if = "is_default")]
    pub is_complete: bool,
}

impl Ledger {
    pub fn record(&mut self, range: &TimeRange, state: PeriodState) {
        self.periods.set(range, state);
        self.bound();
    }

    /// Records a gap where there is no row, and none that has been accepted.
    pub fn record_unwritten(&mut self, range: &TimeRange, gap: PeriodState) {
        // Cancelling a backfill forgets its failures, and must not forget an older gap with them.
        let keep = |old: Option<PeriodState>| {
            old.filter(|old| !old.is_gap() || gap == PeriodState::Failed)
        };
        self.periods.change(range, |old| keep(old).or(Some(gap)));
        self.bound();
    }

    /// Of two reasons the later in [`Reason`] stays, since it is the graver.
    pub fn mark(&mut self, range: &TimeRange, reason: Reason) {
        // The doubt must outlast its reason, in case a TTL keeps the periods from running.
        for (periods, old) in self.to_do.within(range) {
            if old.min(reason).doubts_rows() && !old.max(reason).doubts_rows() {
                (self.periods).change(&periods, |state| state.filter(|state| !state.has_rows()));
            }
        }
        self.to_do.change(range, |old| old.max(Some(reason)));
        self.bound();
    }

    pub fn expect_sweep(&mut self, range: &TimeRange) {
        self.to_sweep.set(range, ());
        self.bound();
    }

    /// Notes that all rows so far are those of a query that has been replaced.
    pub fn change_query(&mut self) {
        self.by_earlier_query = Ranges::default();
        let with_rows =
            |(_, state): &(_, PeriodState)| state.has_rows() || *state == PeriodState::Partial;
        for (range, _) in self.periods.iter().filter(with_rows) {
            self.by_earlier_query.set(&range, ());
        }
    }

    /// The periods in one state.
    pub fn ranges(&self, state: PeriodState) -> impl Iterator<Item = TimeRange> {
        let periods = self.periods.iter();
        periods.filter_map(move |(range, found)| (found == state).then_some(range))
    }

    /// Forgets the rows that were not flushed, and returns their periods.
    pub fn take_written(&mut self) -> Vec<TimeRange> {
        let written = Vec::from_iter(self.ranges(PeriodState::Written));
        written.iter().for_each(|range| self.periods.clear(range));
        written
    }

    /// The end of the last period that has rows.
    pub fn written_until(&self) -> Option<Timestamp> {
        let last = self.periods.iter().rfind(|(_, state)| state.has_rows());
        last.map(|(range, _)| range.end)
    }

    /// The periods that are to do, but for those that only a late call could spoil.
    pub fn out_of_date(&self) -> impl Iterator<Item = TimeRange> {
        let to_do = self.to_do.iter();
        to_do.filter_map(|(range, reason)| (reason != Reason::LateCall).then_some(range))
    }

    pub fn gaps(&self) -> impl Iterator<Item = (TimeRange, PeriodState)> {
        self.periods.iter().filter(|(_, state)| state.is_gap())
    }

    /// Stays within its size by knowing less, and always errs towards more work and more gaps.
    fn bound(&mut self) {
        self.by_earlier_query.join_closest(RANGES_MAX);
        self.to_sweep.join_closest(RANGES_MAX);
        self.to_do.join_closest(RANGES_MAX);
        while self.periods.len() > RANGES_MAX {
            let mut oldest = self.periods.iter();
            let joined = oldest.next().zip(oldest.next());
            drop(oldest);
            let Some(((first, older), (second, newer))) = joined else {
                return;
            };
            let both = first.start..second.end;
            if older.has_rows() && newer.has_rows() && first.end == second.start {
                self.periods.set(&both, PeriodState::Written);
                continue;
            } else if older == PeriodState::Written || newer == PeriodState::Written {
                self.to_do.set(&both, Reason::Crash);
            }
            match [older, newer].into_iter().find(|state| state.is_gap()) {
                Some(gap) => self.periods.set(&both, gap),
                None => {
                    self.periods.clear(&(ALL_TIME.start..first.end));
                    self.is_complete = false;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_in_doubt_does_not_count_as_done_under_a_graver_reason() {
        let period = Timestamp(0)..Timestamp(10);
        for (reasons, done) in [
            ([Reason::LateCall, Reason::Resume], 0),
            ([Reason::Replace, Reason::Upstream], 0),
            ([Reason::Resume, Reason::Upstream], 1),
            ([Reason::Resume, Reason::Crash], 1),
        ] {
            let mut ledger = Ledger::default();
            ledger.record(&period, PeriodState::Done);
            reasons.iter().for_each(|one| ledger.mark(&period, *one));
            assert_eq!(
                ledger.ranges(PeriodState::Done).count(),
                done,
                "{reasons:?}"
            );
        }
    }

    #[test]
    fn a_full_ledger_forgets_no_gap_and_no_work() {
        let mut ledger = Ledger::default();
        let period = |n: i64| Timestamp(n)..Timestamp(n + 1);
        let states = [PeriodState::Done, PeriodState::Acknowledged];
        for n in 0..1_000 {
            ledger.record(&period(n), states[n as usize % 2]);
        }
        assert_eq!(ledger.gaps().count(), 0);
        for n in 1_000..2_000 {
            ledger.record(&period(4 * n), PeriodState::Expired);
            ledger.mark(&period(-2 * n), Reason::Upstream);
        }
        assert!(ledger.periods.len() <= RANGES_MAX && ledger.to_do.len() <= RANGES_MAX);
        for n in 1_000..2_000 {
            assert!(
                ledger
                    .gaps()
                    .any(|(gap, _)| gap.contains(&Timestamp(4 * n)))
            );
            assert!(
                ledger
                    .out_of_date()
                    .any(|one| one.contains(&Timestamp(-2 * n)))
            );
        }
    }
}
