//! Asks the planner for a step, within all that limits it: TTLs, queries, devices and closed periods.

use tracing::warn;

use super::Job;
use super::ending::Progressed;
use super::lane::{Attempt, Task};
use super::revising::Passage;
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    Expiry, Fact, Pattern, PeriodState, Run, RunKind, RunResult, Step, TimeRange, overlap,
};
use crate::engine::clock::Now;

impl Job {
    /// The next step of `attempt`, how it may be written, and how far it computes its rows.
    pub(super) fn plan(
        &mut self,
        attempt: &mut Attempt,
        reach: Timestamp,
        progressed: &mut Progressed,
        now: Now,
    ) -> (Step, Option<Passage>, Timestamp) {
        let is_live = matches!(attempt.task, Task::Scheduled | Task::Refresh);
        let first = if is_live {
            attempt.work.periods.start
        } else {
            attempt.periods.start
        };
        let (query, query_end) = self.query_for(&attempt.task, first);
        if is_live {
            attempt.query = query;
        }
        // A call with FILL writes its whole window, but not over the periods of another query.
        let is_cut = is_live || self.cq_for(attempt.query).needs_neighbours();
        let whole_end = attempt.work.periods.end;
        let until = match self.cq_for(attempt.query).needs_neighbours() {
            true => reach.min(query_end),
            false => reach,
        };
        if is_cut {
            attempt.work.periods.end = whole_end.min(query_end);
        }
        attempt.only = self.only(&attempt.task, &attempt.work.settles);
        attempt.work.span_ticks_max = self.pace.span_in_window();
        let expiry = self.expiry(attempt.query, self.is_forced(&attempt.task), now);
        let mut step = (self.cq_for(attempt.query)).plan(&attempt.work, until, expiry);
        if step.expired_until > attempt.work.periods.start {
            progressed.expired = self.expire(attempt, step.expired_until, expiry, now);
        }

        let (cq, start) = (self.cq_for(attempt.query), step.expired_until);
        let mut passage =
            (step.call.as_ref()).map(|call| self.passage(attempt, start, &call.rows, now));
        match (&mut passage, &step.call) {
            (Some(Passage::Revise(periods)), _) => periods.end = periods.end.min(query_end),
            // Without the rows that it must leave alone, its first ones lack their neighbours.
            (_, Some(call)) if self.is_fenced(attempt, start, &call.rows) => {
                let cut_before = expiry.cut_before.max(Some(self.fence(start)));
                step = cq.plan(
                    &attempt.work,
                    until,
                    Expiry {
                        cut_before,
                        ..expiry
                    },
                );
                let lacking = start..step.expired_until;
                match attempt.task {
                    Task::Refresh => {}
                    Task::Rerun(reasons, _) if !reasons.is_precaution() => {
                        self.apply(Fact::Became(lacking, PeriodState::Skipped))
                    }
                    _ => self.apply(Fact::Missed(lacking, PeriodState::Skipped)),
                }
            }
            (Some(Passage::Run(limit)), Some(call)) if *limit < call.rows.end => {
                let mut work = attempt.work.clone();
                work.periods.end = cq.period_of(*limit).start;
                step = cq.plan(&work, until, expiry);
            }
            _ => {}
        }
        // The rest of a live window goes on with the next query.
        if is_live {
            attempt.work.periods.end = whole_end;
        }
        (step, passage, until)
    }

    /// The devices to which a task is restricted in these periods. There are none if it isn't.
    fn only(&self, task: &Task, periods: &TimeRange) -> Vec<Pattern> {
        let asked = self
            .timeline()
            .asked()
            .iter()
            .filter(|one| overlap(&one.periods, periods).is_some());
        let lists = match task {
            Task::Rerun(reasons, _) if reasons.may_be_restricted() => {
                Vec::from_iter(asked.map(|one| &one.only))
            }
            _ => Vec::from_iter(self.backfill_of(task).map(|one| &one.revision.only)),
        };
        let is_restricted = lists.iter().all(|list| !list.is_empty());
        let all = lists.into_iter().flatten().filter(|_| is_restricted);
        all.map(|device| Pattern::of(&[device])).collect()
    }

    /// Records the periods before `until` as expired, where that leaves them without a right row.
    fn expire(
        &mut self,
        attempt: &mut Attempt,
        mut until: Timestamp,
        expiry: Expiry,
        now: Now,
    ) -> Option<Run> {
        let (work, oldest) = (&mut attempt.work, self.cq_for(attempt.query).oldest(expiry));
        let (from, covered) = (work.periods.start, self.covered_until());
        let is_all = until >= work.periods.end && work.window.end <= oldest;
        // The periods whose rows are known to be out of date, and those that may have no row.
        let (outdated, owed) = match attempt.task.clone() {
            Task::Refresh => return None,
            task if self.undoes(&task).is_some() => return None,
            Task::Scheduled => {
                let first = self.cq.first_new_period(&work.window);
                // Years of windows may have expired, and all go at once.
                let intact = self
                    .cq
                    .schedule()
                    .first_ending_after(oldest)
                    .filter(|_| is_all);
                if let Some(next) = intact
                    .zip(self.first_after(now.wall))
                    .map(|(a, b)| a.min(b))
                {
                    self.record.progress.next =
                        Index(next.0.saturating_sub(1)).max(work.window.index);
                    until = self.pending().map_or(until, |last| last.end.max(until));
                }
                // Even a backfill has only begun the buckets that slide.
                let begun_until = match self.cq.has_sliding_buckets() {
                    true => until,
                    false => covered.min(until),
                };
                (first.max(from)..begun_until, covered.max(from)..until)
            }
            // Whoever asked for it doubts the rows that are there.
            Task::Backfill(range) => {
                let periods = from.max(range.start)..until.min(range.end);
                (periods.clone(), periods)
            }
            Task::Rerun(reasons, end) => {
                if let Some(intact) = self
                    .cq_for(attempt.query)
                    .first_intact_start(oldest)
                    .filter(|_| is_all)
                {
                    work.settles.end = work.settles.end.max(intact.min(end));
                    until = until.max(work.settles.end);
                }
                let periods = from..until.min(end);
                match reasons.doubt_rows() {
                    true => (periods.clone(), periods),
                    false => (from..from, periods),
                }
            }
        };
        // A closed row is as it was billed.
        let open = |periods: TimeRange| {
            periods.start.max(self.closed_until()).min(periods.end)..periods.end
        };
        let (outdated, owed) = (open(outdated), open(owed));
        // Or each refresh of its source would take the acknowledgement back.
        let accepted = self.timeline().ranges(PeriodState::Acknowledged);
        let accepted = Vec::from_iter(accepted.filter(|_| attempt.task.kind() == RunKind::Rerun));
        self.apply(Fact::Became(outdated.clone(), PeriodState::Expired));
        for periods in accepted {
            self.apply(Fact::Became(periods, PeriodState::Acknowledged));
        }
        self.apply(Fact::Missed(owed.clone(), PeriodState::Expired));
        let both = if outdated.is_empty() {
            owed.start
        } else {
            outdated.start
        }..owed.end.max(outdated.end);
        let lost = self
            .timeline()
            .ranges(PeriodState::Expired)
            .find_map(|one| overlap(&one, &both))?;
        warn!(cq = ?self.id(), periods = %self.describe(&lost), "not run, because a TTL has removed points");
        Some(Run::without_call(
            attempt.task.kind(),
            RunResult::Expired,
            &lost,
            now.wall,
        ))
    }
}
