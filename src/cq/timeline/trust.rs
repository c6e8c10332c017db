//! The two questions that a timeline answers: are these rows right, and how may they be written?

use super::reasons::{Reason, Reasons};
use super::state::{PeriodState, Timeline};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, BackfillState, Ranges, TimeRange, overlap};

/// Of several periods, each part is the worst that any of them has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trust {
    pub rows: Rows,
    pub owed: Option<Owed>,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rows {
    Gap(PeriodState),
    Discarded,
    Accepted,
    NeverRun,
    /// They are from before the timeline began.
    Unknown,
    /// A run may still write them.
    Provisional,
    Final,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owed {
    /// By a backfill that was interrupted, or gave up.
    Stopped,
    Backfill,
    Rerun,
    /// The same, but not before its window is due.
    RerunWhenDue,
}

impl Trust {
    /// Whether only an operator can make the rows right.
    pub fn needs_operator(self) -> bool {
        matches!(self.rows, Rows::Gap(_)) || self.owed == Some(Owed::Stopped)
    }
}

/// What wants to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    /// A scheduled run.
    Live,
    Owed(Reasons),
    Backfill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permit {
    /// The query may overwrite whatever is there.
    Run,
    /// The periods before this time may hold final rows, so they are compared and logged first.
    Revise(Timestamp),
}

impl Timeline {
    pub fn trust(&self, periods: &TimeRange) -> Trust {
        let owed = self
            .owing()
            .filter(|(own, _)| overlap(own, periods).is_some());
        let (mut rows, mut known_until) = (Rows::Final, periods.start);
        for (own, state) in self.periods.within(periods) {
            rows = rows.min(self.rows_of(Some(state), own.end));
            known_until = if own.start == known_until {
                own.end
            } else {
                known_until
            };
        }
        if known_until < periods.end {
            rows = rows.min(self.rows_of(None, periods.end));
        }
        Trust {
            rows,
            owed: owed.map(|(_, owed)| owed).min(),
        }
    }

    /// The same for all time, range by range.
    pub fn trusts(&self) -> Ranges<Trust> {
        let mut all = Ranges::default();
        let mut set = |periods: TimeRange, state| {
            all.set(
                &periods,
                Trust {
                    rows: self.rows_of(state, periods.end),
                    owed: None,
                },
            );
        };
        set(ALL_TIME, None);
        for (periods, state) in self.periods.iter() {
            let edge = self.final_until().clamp(periods.start, periods.end);
            set(periods.start..edge, Some(state));
            set(edge..periods.end, Some(state));
        }
        for (periods, owed) in self.owing() {
            let worse = |old: Trust| Trust {
                owed: Some(old.owed.unwrap_or(owed).min(owed)),
                ..old
            };
            all.change(&periods, |old| old.map(worse));
        }
        all
    }

    /// How the first of `periods` may be written.
    pub fn permit(&self, periods: &TimeRange, why: Why) -> Permit {
        match why {
            Why::Backfill => Permit::Revise(periods.end),
            Why::Owed(reasons) if reasons.need_revision() => Permit::Revise(periods.end),
            _ if periods.start < self.final_until() => {
                Permit::Revise(self.final_until().min(periods.end))
            }
            Why::Live | Why::Owed(_) => Permit::Run,
        }
    }

    /// Whether the CQ is known to have rows there, or may have had before its timeline began.
    pub fn may_have_rows(&self, periods: &TimeRange) -> bool {
        self.periods
            .within(periods)
            .any(|(_, state)| state.has_run())
            || self.is_doubted(periods)
            || self.trust(periods).rows == Rows::Unknown
    }

    fn rows_of(&self, state: Option<PeriodState>, end: Timestamp) -> Rows {
        match state {
            None if self.is_complete => Rows::NeverRun,
            None => Rows::Unknown,
            Some(PeriodState::Done) if end <= self.final_until() => Rows::Final,
            Some(PeriodState::Written | PeriodState::Done) => Rows::Provisional,
            Some(PeriodState::Discarded) => Rows::Discarded,
            Some(PeriodState::Acknowledged) => Rows::Accepted,
            Some(gap) => Rows::Gap(gap),
        }
    }

    /// All that is owed. The ranges may overlap.
    pub fn owing(&self) -> impl Iterator<Item = (TimeRange, Owed)> {
        let backfills = self.backfills.iter().filter_map(|one| match one.state {
            _ if one.is_void() => None,
            BackfillState::Running => Some((one.rest(), Owed::Backfill)),
            BackfillState::Interrupted | BackfillState::GaveUp(_) => {
                Some((one.rest(), Owed::Stopped))
            }
            BackfillState::Finished => None,
        });
        let reruns = self
            .to_do
            .iter()
            .filter(|(_, reasons)| !reasons.is_precaution());
        let reruns = reruns.map(|(periods, reasons)| {
            // Its readers were told before it began to write, so they must wait for the end.
            let is_writing = reasons.has(Reason::Revision);
            let owed = match reasons.wait_until_due() && !is_writing {
                true => Owed::RerunWhenDue,
                false => Owed::Rerun,
            };
            (periods, owed)
        });
        backfills.chain(reruns)
    }
}
