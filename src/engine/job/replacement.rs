//! What CREATE OR REPLACE changes in a job.

use std::time::Duration;

use super::{Job, Record};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    ALL_TIME, Backfill, BackfillState, Cq, Entry, Reason, RunKind, State, Steering, TimeRange,
    overlap,
};
use crate::engine::clock::Now;
use crate::sql::Flaw;

#[derive(Clone, Debug)]
pub struct Replacement {
    pub cq: Cq,
    pub flaw: Option<Flaw>,
    pub steering: Steering,
    pub has_new_query: bool,
    /// The old query wrote nothing, so all its periods are still to do.
    pub had_no_rows: bool,
    /// Only with another schedule.
    pub moved: Option<Move>,
    pub backfill: Option<Backfill>,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub next: Index,
    /// The periods that no live run of either schedule is going to write.
    pub owed: Option<TimeRange>,
}

impl Replacement {
    pub fn applied_to(&self, old: &Job) -> Entry {
        let mut record = old.record.clone();
        record.replace(self);
        record.into_entry(&self.cq, old.token)
    }
}

impl Record {
    pub(super) fn replace(&mut self, new: &Replacement) {
        // It was paused for want of an owner, and has one now.
        if self.steering.pause_cause.is_some() {
            self.state = State::Active;
        }
        self.steering = new.steering.clone();
        let ledger = &mut self.progress.ledger;
        (ledger.dropped)
            .retain(|one| !new.steering.no_inferred || new.steering.after.contains(&one.id));
        let closed = new.cq.closed();
        for backfill in ledger.backfills.iter_mut().filter(|one| !one.is_finished()) {
            if overlap(&backfill.range(), &closed).is_some() {
                backfill.state = BackfillState::GaveUp("the CQ got other periods".to_owned());
            } else if new.has_new_query {
                // It would leave its first periods to the old query.
                (backfill.at, backfill.done) = (new.cq.with_neighbours(backfill.range()).start, 0);
            }
        }
        if new.had_no_rows {
            let ran = ledger.periods.iter().filter(|(_, state)| state.has_rows());
            for (periods, _) in Vec::from_iter(ran) {
                ledger.mark(&periods, Reason::Repair);
            }
        } else if new.has_new_query {
            ledger.change_query();
        }
        let to_do = Vec::from_iter(ledger.to_do.within(&closed));
        ledger.to_do.clear(&closed);
        for (periods, reason) in to_do {
            self.mark(&new.cq, periods, reason);
        }
        if let Some(Move { next, owed }) = &new.moved {
            (self.progress.next, self.progress.ledger.reach) = (*next, None);
            owed.iter()
                .for_each(|owed| self.mark(&new.cq, owed.clone(), Reason::Replace));
        }
        (new.backfill.iter()).for_each(|backfill| self.add_backfill(backfill));
    }
}

impl Job {
    pub fn take_statement(&mut self, new: &Replacement) {
        (self.cq, self.pace, self.is_slow) = (new.cq.clone(), Default::default(), None);
        if new.flaw.is_some() || self.notes.is_some() {
            let notes = self.notes_mut();
            notes.flaw.clone_from(&new.flaw);
            notes.has_no_rows = false;
            (
                notes.schema_fault,
                notes.check_error,
                notes.check_span_ticks,
            ) = (None, None, 0);
        }
    }

    /// A live call of the old statement that has no answer may still write over the new one's rows.
    pub fn expect_live_call(&mut self, min_timeout: Duration, now: Now) -> Option<()> {
        let lane = self.lane(RunKind::Scheduled)?;
        let pending = self.pending()?;
        let end = (lane.attempt.as_ref()).map_or(self.due_until(now)?, |one| one.work.window.end);
        let timeout = self.timeout(RunKind::Scheduled, pending.timeout_ms, min_timeout);
        self.expect_late_call(&(pending.start..end), now.uptime.saturating_add(timeout));
        Some(())
    }

    /// Whether it has written anything, or should have.
    pub fn may_have_rows(&self, now: Now) -> bool {
        let (progress, ledger) = (&self.record.progress, &self.record.progress.ledger);
        let is_untouched = ledger.periods.is_empty()
            && ledger.to_do.is_empty()
            && ledger.backfills.is_empty()
            && self.history.0.is_empty()
            && self.sent_until == ALL_TIME.start
            && self.record.steering.refresh_ms.is_none()
            && self.cq.definition().earlier.is_empty();
        let has_past = !ledger.is_complete && progress.next > Index(0);
        !is_untouched || has_past || self.pending().is_some_and(|one| one.execution <= now.wall)
    }

    /// The start of the first period that holds `time`. All before it have ended by then.
    pub fn period_at(&self, time: Timestamp) -> Timestamp {
        let time = time.max(self.cq.first_period());
        let open = (self.cq).periods_holding(&(time..Timestamp(time.0.saturating_add(1))));
        open.map_or(time, |open| open.start.min(time))
    }

    /// The end of the periods that may have their final rows, whatever the clock has done since.
    pub fn finished_until(&self, now: Now) -> Timestamp {
        let (progress, ledger) = (&self.record.progress, &self.record.progress.ledger);
        let covered = match progress.next {
            // BOUNDARY may be far ahead.
            Index(0) => self.covered_until().min(self.period_at(now.wall)),
            _ => self.covered_until(),
        };
        let to_do = (ledger.to_do.iter()).filter(|(_, reason)| *reason != Reason::Replace);
        let backfills = ledger.backfills.iter().map(|one| one.to);
        let ends = to_do.map(|(periods, _)| periods.end).chain(backfills);
        (ends.chain(ledger.written_until())).fold(covered, Timestamp::max)
    }

    /// The start of the last period that may have a provisional row.
    pub fn open_since(&self, now: Now) -> Timestamp {
        let ends = self.history.0.iter().map(|run| run.end);
        (self.period_at(ends.fold(now.wall.max(self.sent_until), Timestamp::max)))
            .max(self.finished_until(now))
    }
}
