//! What the store keeps of a CQ besides its definition, and the changes that requests make to it.

use tracing::info;

use super::{Job, Replacement};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    ALL_TIME, Backfill, BackfillState, Cq, Entry, Fact, PeriodState, Progress, Reason, Reasons,
    State, Steering, TimeRange, Token, overlap,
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
                    close_after,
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
                    ?close_after,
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
    pub(super) fn mark(&mut self, cq: &Cq, periods: TimeRange, reasons: Reasons) {
        let (timeline, unrunnable) = (&mut self.progress.timeline, cq.unrunnable());
        if let Some(lost) = overlap(&periods, &unrunnable)
            .filter(|_| !reasons.is_precaution() || reasons.has(Reason::Replica))
        {
            timeline.apply(Fact::Became(lost, PeriodState::Skipped));
        }
        timeline.apply(Fact::Owed(
            periods.start.max(unrunnable.end)..periods.end,
            reasons,
        ));
    }

    /// It takes the place of one with the same range, and of those that have finished.
    pub fn add_backfill(&mut self, new: &Backfill) {
        let timeline = &mut self.progress.timeline;
        let finished = timeline.backfills().iter().filter(|old| old.is_finished());
        for range in Vec::from_iter(finished.map(Backfill::range).chain([new.range()])) {
            timeline.apply(Fact::BackfillRemoved(range));
        }
        timeline.apply(Fact::Backfill(new.clone()));
    }

    /// It waits for no writer that it is told to ignore. The others are found anew.
    pub(super) fn follow_options(&mut self, new: &Steering) {
        let timeline = &mut self.progress.timeline;
        let ignored = timeline.stopped_writers().iter().filter(|one| {
            let was_only_named = one.targets.is_empty() && self.steering.after.contains(&one.id);
            (new.no_inferred || was_only_named) && !new.after.contains(&one.id)
        });
        let ignored = ignored.map(|one| &one.id);
        for id in Vec::from_iter(ignored.cloned()) {
            timeline.apply(Fact::WriterReleased(id));
        }
        if new.no_inferred {
            timeline.apply(Fact::Writers(Vec::new()));
        }
    }

    pub fn apply(&mut self, cq: &Cq, change: &Change) {
        let timeline = &mut self.progress.timeline;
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
                self.follow_options(new);
                self.steering.take_options(new);
                history
                    .iter()
                    .for_each(|backfill| self.add_backfill(backfill));
            }
            Change::Acknowledge(range) => timeline.apply(Fact::Acknowledged(range.clone())),
            Change::StartBackfill(backfill, replaced) => {
                (replaced.iter())
                    .for_each(|old| timeline.apply(Fact::BackfillRemoved(old.clone())));
                timeline.apply(Fact::Backfill(backfill.clone()));
            }
            Change::InterruptBackfill(range) => {
                let watched = timeline
                    .backfill(range)
                    .filter(|one| one.is_running() && !one.is_detached);
                if let Some(backfill) = watched.cloned() {
                    timeline.apply(Fact::Backfill(Backfill {
                        state: BackfillState::Interrupted,
                        ..backfill
                    }));
                }
            }
            Change::CancelBackfills => timeline.apply(Fact::BackfillsCancelled),
        }
    }

    fn go_on_from(&mut self, cq: &Cq, next: Index, not_due: Index) {
        if next >= self.progress.next {
            return self.skip_to(cq, next, PeriodState::Skipped);
        }
        // Windows that ran ahead of the clock become live ones again.
        if not_due < self.progress.next {
            self.progress.next = not_due;
            let covered = self.covered_until(cq);
            self.progress.timeline.apply(Fact::Rewound(covered));
        }
        if let Ok(window) = cq.schedule().occurrence(next)
            && next < self.progress.next
        {
            let periods = cq.with_neighbours(window.start..self.covered_until(cq));
            self.mark(cq, periods, Reason::Resume.into());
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
        let timeline = &mut self.progress.timeline;
        timeline.apply(Fact::Abandoned(begun, gap));
        // So do those that a backfill has begun.
        timeline.apply(match cq.has_sliding_buckets() {
            true => Fact::Became(periods, gap),
            false => Fact::Missed(periods, gap),
        });
    }
}
