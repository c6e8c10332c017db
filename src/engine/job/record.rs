//! What the store keeps of a CQ besides its definition, and the changes that requests make to it.

use tracing::info;

use super::{Job, Replacement};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    ALL_TIME, Backfill, BackfillState, Cq, Entry, PeriodState, Progress, Reason, State, Steering,
    TimeRange, Token, overlap,
};

#[derive(Clone, Debug)]
pub struct Record {
    pub state: State,
    pub steering: Steering,
    pub progress: Progress,
}

/// It is applied twice: to a copy for the store, and then to the CQ, which has run on meanwhile.
#[derive(Clone, Debug)]
pub enum Change {
    State(State),
    Resume {
        user_id: Option<i64>,
        /// The run to go on with, and the first that isn't due.
        from: Option<(Index, Index)>,
    },
    /// With the backfill that a new `since` asks for.
    Options(Box<Steering>, Option<Backfill>),
    Replace(Box<Replacement>),
    Acknowledge(TimeRange),
    /// With the backfills that it replaces.
    StartBackfill(Backfill, Vec<TimeRange>),
    InterruptBackfill(TimeRange),
    CancelBackfills,
    /// Only has the CQ written as it is.
    Nothing,
}

impl Change {
    /// The statement that it brings.
    pub fn cq(&self) -> Option<&Cq> {
        match self {
            Self::Replace(new) => Some(&new.cq),
            _ => None,
        }
    }

    pub fn log(&self, job: &Job) {
        let cq = job.id();
        match self {
            Self::State(state) => info!(?cq, ?state, "has a new state"),
            Self::Resume { from, .. } => {
                info!(?cq, index = from.map(|(next, _)| next.0), "resumed")
            }
            Self::Options(new, _) => {
                let Steering {
                    after,
                    no_inferred,
                    refresh_ms,
                    delay_ms,
                    since,
                    recheck,
                    ..
                } = &**new;
                let since = since.map(|time| time.0);
                info!(
                    ?cq,
                    ?after,
                    no_inferred,
                    refresh_ms,
                    delay_ms,
                    since,
                    ?recheck,
                    "set"
                )
            }
            Self::Replace(new) => {
                let (user, new_schedule) = (&new.cq.definition().user, new.moved.is_some());
                info!(
                    ?cq,
                    ?user,
                    new_query = new.has_new_query,
                    new_schedule,
                    "replaced"
                )
            }
            Self::Acknowledge(_) => info!(?cq, "its gaps were acknowledged"),
            Self::StartBackfill(one, _) => {
                info!(?cq, periods = %job.describe(&one.range()), force = one.force, "backfilling")
            }
            Self::InterruptBackfill(_) => info!(?cq, "a backfill was interrupted"),
            Self::CancelBackfills => info!(?cq, "its backfills were cancelled"),
            Self::Nothing => {}
        }
    }
}

impl Record {
    pub fn into_entry(self, cq: &Cq, token: Token) -> Entry {
        Entry {
            definition: cq.definition().clone(),
            token,
            state: self.state,
            progress: self.progress,
            steering: self.steering,
        }
    }

    pub fn covered_until(&self, cq: &Cq) -> Timestamp {
        let end = cq.schedule().end_before(self.progress.next);
        end.unwrap_or(ALL_TIME.start).max(cq.first_period())
    }

    /// Periods that can't run again become a gap instead.
    pub(super) fn mark(&mut self, cq: &Cq, periods: TimeRange, reason: Reason) {
        let (ledger, closed) = (&mut self.progress.ledger, cq.closed());
        if let Some(lost) = overlap(&periods, &closed).filter(|_| reason != Reason::LateCall) {
            ledger.record(&lost, PeriodState::Skipped);
        }
        ledger.mark(&(periods.start.max(closed.end)..periods.end), reason);
    }

    /// It takes the place of one with the same range, and of those that have finished.
    pub(super) fn add_backfill(&mut self, new: &Backfill) {
        let backfills = &mut self.progress.ledger.backfills;
        backfills.retain(|old| old.range() != new.range() && !old.is_finished());
        backfills.push(new.clone());
    }

    pub fn backfill(&self, range: &TimeRange) -> Option<&Backfill> {
        let mut backfills = self.progress.ledger.backfills.iter();
        backfills.find(|one| one.range() == *range)
    }

    pub fn backfill_mut(&mut self, range: &TimeRange) -> Option<&mut Backfill> {
        let mut backfills = self.progress.ledger.backfills.iter_mut();
        backfills.find(|one| one.range() == *range)
    }

    pub fn apply(&mut self, cq: &Cq, change: &Change) {
        let ledger = &mut self.progress.ledger;
        match change {
            Change::Nothing => {}
            Change::State(state) => {
                self.state = *state;
                self.steering.is_taking_over &= *state == State::Adopting;
            }
            Change::Replace(new) => self.replace(new),
            Change::Resume { user_id, from } => {
                self.state = State::Active;
                (self.steering.pause_cause, self.steering.user_id) = (None, *user_id);
                if let Some((next, not_due)) = *from {
                    self.go_on_from(cq, next, not_due);
                }
            }
            Change::Options(new, history) => {
                (ledger.dropped).retain(|one| !new.no_inferred || new.after.contains(&one.id));
                self.steering.take_options(new);
                history
                    .iter()
                    .for_each(|backfill| self.add_backfill(backfill));
            }
            Change::Acknowledge(range) => {
                let accept = |old: PeriodState| {
                    if old.is_gap() {
                        PeriodState::Acknowledged
                    } else {
                        old
                    }
                };
                ledger.periods.change(range, |old| old.map(accept));
                ledger.to_sweep.clear(range);
                ledger.backfills.retain(|one| {
                    !matches!(one.state, BackfillState::GaveUp(_))
                        || overlap(&(one.at..one.to), range).is_none()
                });
                ledger.dropped.retain(|_| *range != ALL_TIME);
            }
            Change::StartBackfill(backfill, replaced) => {
                ledger
                    .backfills
                    .retain(|old| !replaced.contains(&old.range()));
                ledger.backfills.push(backfill.clone());
            }
            Change::InterruptBackfill(range) => {
                if let Some(backfill) = self
                    .backfill_mut(range)
                    .filter(|one| one.is_running() && !one.is_detached)
                {
                    backfill.state = BackfillState::Interrupted;
                }
            }
            Change::CancelBackfills => {
                ledger.backfills.retain(Backfill::is_finished);
                let forget = |old: Option<_>| old.filter(|old| *old != PeriodState::Failed);
                ledger.periods.change(&ALL_TIME, forget);
            }
        }
    }

    fn go_on_from(&mut self, cq: &Cq, next: Index, not_due: Index) {
        if next >= self.progress.next {
            return self.skip_to(cq, next, PeriodState::Skipped);
        }
        // Windows that ran ahead of the clock become live ones again.
        if not_due < self.progress.next {
            self.progress.next = not_due;
            let ahead = self.covered_until(cq)..ALL_TIME.end;
            self.progress.ledger.periods.clear(&ahead);
            self.progress.ledger.to_do.clear(&ahead);
            self.progress.ledger.reach = None;
        }
        if let Ok(window) = cq.schedule().occurrence(next)
            && next < self.progress.next
        {
            let periods = cq.with_neighbours(window.start..self.covered_until(cq));
            self.mark(cq, periods, Reason::Resume);
        }
    }

    /// Passes over the windows before `next`.
    pub fn skip_to(&mut self, cq: &Cq, next: Index, gap: PeriodState) {
        let (progress, from) = (&self.progress, self.covered_until(cq));
        // Buckets that slide have begun in earlier windows, and now stay partial.
        let first = cq
            .schedule()
            .occurrence(progress.next)
            .ok()
            .filter(|_| next > progress.next);
        let begun = first.map_or(from, |window| cq.first_new_period(&window))..from;
        self.progress.skipped = progress.skipped.saturating_add(next.0 - progress.next.0);
        self.progress.next = next;
        let periods = from..self.covered_until(cq);
        let ledger = &mut self.progress.ledger;
        ledger.periods.change(&begun, |old| old.map(|_| gap));
        for (lost, _) in Vec::from_iter(ledger.to_do.within(&begun)) {
            ledger.record(&lost, gap);
        }
        // So do those that a backfill has begun.
        match cq.has_sliding_buckets() {
            true => ledger.record(&periods, gap),
            false => ledger.record_unwritten(&periods, gap),
        }
    }
}
