//! What CREATE OR REPLACE changes in a job.

use std::time::Duration;

use super::{Effective, Job, Record};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    ALL_TIME, Backfill, BackfillState, Cq, Cut, Entry, Fact, PeriodState, Query, Reason, RunKind,
    State, Steering, TimeRange, overlap,
};
use crate::engine::clock::Now;
use crate::sql::Flaw;

#[derive(Clone, Debug)]
pub struct Replacement {
    pub cq: Cq,
    pub flaw: Option<Flaw>,
    pub steering: Steering,
    pub has_new_query: bool,
    pub past: Past,
    /// Only if it changes which periods have the current query.
    pub effective: Option<Effective>,
    /// The end of the windows that the old statement has run.
    pub covered_until: Timestamp,
    /// It reads nothing that the old query read, so no TTL of that one has cut its source.
    pub has_new_source: bool,
    /// Only with another schedule.
    pub moved: Option<Move>,
    pub backfill: Option<Backfill>,
    /// The periods that a stopped CQ has left unwritten in the targets that this one takes over.
    pub inherited: Vec<TimeRange>,
}

/// What becomes of the periods that have run.
#[derive(Clone, Debug)]
pub enum Past {
    /// They go on with the new statement.
    Same,
    /// They, and any from this time on, keep the old query, under this number.
    KeepsQuery(Timestamp, u32),
    /// The old query wrote nothing, so they are still to do.
    Owed,
    /// Their rows are in series that it no longer writes.
    Elsewhere,
    /// No old query can give these their rows again: they had other periods, or share one row.
    Current(TimeRange),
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
        self.follow_options(&new.steering);
        self.steering = new.steering.clone();
        self.restart_backfills(new);
        let timeline = &mut self.progress.timeline;
        match &new.past {
            Past::Same => {}
            Past::KeepsQuery(start, number) => {
                let end = timeline
                    .written_until()
                    .map_or(new.covered_until, |end| end.max(new.covered_until));
                let start = timeline.start().map_or(*start, |first| first.min(*start));
                let periods = match &new.effective {
                    Some(effective) => ALL_TIME.start..end.max(effective.from),
                    // A call with FILL also writes rows before the periods that it is made for.
                    None if start > ALL_TIME.start && start < end => {
                        new.cq.with_neighbours(start..end)
                    }
                    None => start..end,
                };
                timeline.apply(Fact::QueryReplaced(periods, *number));
            }
            Past::Owed => {
                let ran = timeline
                    .states()
                    .iter()
                    .filter(|(_, state)| state.has_rows());
                for (periods, _) in Vec::from_iter(ran) {
                    timeline.apply(Fact::Owed(periods, Reason::Repair.into()));
                }
                timeline.apply(Fact::QueryApplied(ALL_TIME));
            }
            Past::Elsewhere => timeline.apply(Fact::Retargeted),
            Past::Current(periods) => timeline.apply(Fact::QueryApplied(periods.clone())),
        }
        match &new.effective {
            Some(effective) => self.take_effect(&new.cq, effective),
            None if new.steering.effective.is_none() => self.take_effect_at_once(new.covered_until),
            None => {}
        }
        let timeline = &mut self.progress.timeline;
        let kept = new.steering.earlier_queries.iter().map(|one| one.number);
        timeline.apply(Fact::QueriesKept(kept.collect()));
        timeline.apply(Fact::Examined(None));
        timeline.apply(Fact::Writers(Vec::new()));
        if new.has_new_source {
            timeline.apply(Fact::Cut(Query::Current, Cut::default()));
        }
        let unrunnable = new.cq.unrunnable();
        let lost = Vec::from_iter(timeline.owed().within(&unrunnable));
        timeline.apply(Fact::Settled(unrunnable));
        for (periods, reasons) in lost {
            self.mark(&new.cq, periods, reasons);
        }
        if let Some(Move { next, owed }) = &new.moved {
            self.progress.next = *next;
            self.progress.timeline.apply(Fact::Reached(None));
            for owed in owed.iter().cloned() {
                let timeline = &mut self.progress.timeline;
                let owed = owed.start.max(timeline.final_rows_until().min(owed.end))..owed.end;
                timeline.apply(Fact::QueryApplied(
                    new.covered_until.max(owed.start)..owed.end,
                ));
                self.mark(&new.cq, owed, Reason::Replace.into());
            }
        }
        for periods in new.inherited.iter().cloned() {
            let timeline = &mut self.progress.timeline;
            let has_old_query = timeline.earlier_queries().within(&periods).next().is_some();
            // Only a backfill gives periods the query that writes those targets.
            match new.cq.definition().is_calendar() || has_old_query {
                true => timeline.apply(Fact::Became(periods, PeriodState::Skipped)),
                false => self.mark(&new.cq, periods, Reason::Resume.into()),
            }
        }
        (new.backfill.iter()).for_each(|backfill| self.add_backfill(backfill));
    }

    fn restart_backfills(&mut self, new: &Replacement) {
        let (timeline, unrunnable) = (&mut self.progress.timeline, new.cq.unrunnable());
        let unfinished = timeline.backfills().iter().filter(|one| !one.is_finished());
        for mut backfill in Vec::from_iter(unfinished.cloned()) {
            if overlap(&backfill.range(), &unrunnable).is_some() {
                backfill.state = BackfillState::GaveUp("the CQ got other periods".to_owned());
            } else if new.has_new_query && backfill.revision.undoes.is_none() {
                // It would leave its first periods to the old query.
                (backfill.at, backfill.done) = (new.cq.with_neighbours(backfill.range()).start, 0);
            }
            timeline.apply(Fact::Backfill(backfill));
        }
    }
}

impl Job {
    pub fn take_statement(&mut self, new: &Replacement) {
        self.record.replace(new);
        (self.cq, self.pace, self.is_slow) = (new.cq.clone(), Default::default(), None);
        self.flaw = new.flaw.clone().map(Box::new);
        self.read_statements();
    }

    /// Neither its source nor its targets exist, whatever has run.
    pub fn has_no_rows(&self) -> bool {
        self.timeline()
            .fault()
            .is_some_and(|fault| fault.has_no_rows)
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
        let (progress, timeline) = (&self.record.progress, self.timeline());
        let is_untouched = timeline.start().is_none()
            && timeline.backfills().is_empty()
            && self.history.0.is_empty()
            && self.sent_until == ALL_TIME.start
            && self.record.steering.refresh_ms.is_none()
            && self.cq.definition().earlier.is_empty();
        let has_past = !timeline.is_complete() && progress.next > Index(0);
        !is_untouched || has_past || self.pending().is_some_and(|one| one.execution <= now.wall)
    }

    /// The end of the periods that may have their final rows, whatever the clock has done since.
    pub fn finished_until(&self, now: Now) -> Timestamp {
        let (progress, timeline) = (&self.record.progress, self.timeline());
        let covered = match progress.next {
            // BOUNDARY may be far ahead.
            Index(0) => self.covered_until().min(self.period_at(now.wall)),
            _ => self.covered_until(),
        };
        let to_do = (timeline.owed().iter()).filter(|(_, why)| !why.has(Reason::Replace));
        let backfills = timeline.backfills().iter().map(|one| one.to);
        let ends = to_do.map(|(periods, _)| periods.end).chain(backfills);
        (ends.chain(timeline.written_until())).fold(covered, Timestamp::max)
    }

    /// The start of the last period that may have a provisional row.
    pub fn open_since(&self, now: Now) -> Timestamp {
        let ends = self.history.0.iter().map(|run| run.end);
        (self.period_at(ends.fold(now.wall.max(self.sent_until), Timestamp::max)))
            .max(self.finished_until(now))
    }
}
