//! Takes a lane's work through the planner's steps.

use std::time::Duration;

use tracing::warn;

use super::Job;
use super::ending::Progressed;
use super::lane::{Attempt, Flight, Phase, Task};
use super::revising::{Passage, Revise};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    Call, Expiry, Fact, PeriodState, Query, Rows, Run, RunKind, RunResult, TimeRange, overlap,
};
use crate::engine::Settings;
use crate::engine::clock::Now;
use crate::engine::key::Ticket;
use crate::wire::TExecuteCQ;

/// For a call that isn't a live one, whose rows stay in doubt for as long as it may run.
const SIDE_TIMEOUT_MAX: Duration = Duration::from_secs(3_600);

/// What a step needs done.
pub enum Order {
    Call(TExecuteCQ),
    Revise(Box<Revise>),
}

impl Job {
    pub fn is_forced(&self, task: &Task) -> bool {
        self.backfill_of(task).is_some_and(|one| one.force)
    }

    pub fn timeout(&self, kind: RunKind, window_ms: u64, min_timeout: Duration) -> Duration {
        let window = Duration::from_millis(window_ms);
        let pace = self.record.steering.refresh_ms.map(Duration::from_millis);
        min_timeout.max(match kind {
            RunKind::Scheduled => window,
            RunKind::Refresh => pace.unwrap_or_default().min(SIDE_TIMEOUT_MAX),
            RunKind::Backfill | RunKind::Rerun => window.min(SIDE_TIMEOUT_MAX),
        })
    }
    /// Takes the lane's next step, and returns its order if it has one, which is to go as `ticket`.
    pub fn step(
        &mut self,
        kind: RunKind,
        new: Option<Box<Attempt>>,
        (ticket, settings): (Ticket, Settings),
        now: Now,
    ) -> (Progressed, Option<Order>) {
        let (mut progressed, min_timeout) = (Progressed::default(), settings.min_timeout);
        let begun = self.lane_mut(kind).attempt.take().or(new.map(|new| *new));
        let Some(mut attempt) = begun.or_else(|| self.begin(kind, self.record.progress.next, now))
        else {
            self.rest_refresh(now.wall, now);
            return (progressed, None);
        };
        self.spare_earlier_rows(&mut attempt);
        let reach = self.reach_of(&attempt, now);
        let mut until = reach;
        // A call with FILL writes its whole window, but not over the periods of another query.
        if kind == RunKind::Rerun && self.cq_for(attempt.query).needs_neighbours() {
            let (work, (_, query_end)) = (&mut attempt.work, self.query_at(attempt.periods.start));
            (work.periods.end, until) = (work.periods.end.min(query_end), until.min(query_end));
        }
        let expiry = self.expiry(attempt.query, self.is_forced(&attempt.task), now);
        attempt.work.span_ticks_max = self.pace.span_in_window();
        let mut step = self
            .cq_for(attempt.query)
            .plan(&attempt.work, until, expiry);
        if step.expired_until > attempt.work.periods.start {
            progressed.expired = self.expire(&mut attempt, step.expired_until, expiry, now);
        }
        let passage = (step.call.as_ref())
            .map(|call| self.passage(&attempt, step.expired_until, &call.rows, now));
        if let (Some(Passage::Run(limit)), Some(call)) = (&passage, &step.call)
            && *limit < call.rows.end
        {
            let (cq, mut work) = (self.cq_for(attempt.query), attempt.work.clone());
            work.periods.end = cq.period_of(*limit).start;
            step = cq.plan(&work, until, expiry);
        }
        let (Some(call), Some(passage)) = (step.call, passage) else {
            progressed.ended = self.advance(kind, attempt, step.end, now);
            return (progressed, None);
        };
        let timeout = self.timeout(kind, attempt.work.window.timeout_ms, min_timeout);
        // Its rows stay in doubt for as long as it may run.
        let timeout = match call.is_partial && self.cq.has_sliding_buckets() {
            true => timeout.min(min_timeout.max(SIDE_TIMEOUT_MAX)),
            false => timeout,
        };
        let timeout = call.time_left.map_or(timeout, |left| left.min(timeout));
        let mut flight = Flight {
            ticket,
            phase: Phase::Calling,
            periods: step.start..step.end,
            rows: call.rows.clone(),
            is_partial: call.is_partial,
            is_merged: call.is_merged,
            span_ticks: call.end.0.saturating_sub(call.start.0),
            until,
            may_be_undone: false,
            replicas: self.replicas,
            unsure: self.unsure(&attempt.task, call.end, settings.grace, now),
            deadline: now.uptime.saturating_add(timeout),
        };
        let order = match passage {
            Passage::Run(_) => Order::Call(self.request(&attempt, call, timeout)),
            Passage::Revise(periods) if periods.is_empty() => {
                let end = attempt.work.periods.end;
                progressed.ended = self.advance(kind, attempt, end, now);
                return (progressed, None);
            }
            // The window of a new schedule can reach back over final rows, which keep their query.
            Passage::Revise(periods)
                if kind == RunKind::Scheduled && self.keeps_query(&periods) =>
            {
                progressed.ended = self.advance(kind, attempt, periods.end, now);
                return (progressed, None);
            }
            Passage::Revise(periods) => {
                (flight.phase, flight.is_merged) = (Phase::Comparing, false);
                (flight.periods, flight.rows) = (periods.clone(), periods.clone());
                Order::Revise(Box::new(self.revise(
                    &attempt,
                    (periods, &call.rows),
                    reach,
                    timeout,
                )))
            }
        };
        flight.may_be_undone =
            kind != RunKind::Refresh && self.late_call_may_write(&flight.rows, now);
        attempt.flight = Some(flight);
        self.lane_mut(kind).attempt = Some(attempt);
        (progressed, Some(order))
    }

    fn keeps_query(&self, periods: &TimeRange) -> bool {
        self.cq.has_separate_periods()
            && self.query_at(periods.start).0 != Query::Current
            && self.timeline().trust(periods).rows >= Rows::Provisional
    }

    /// How far a step of `attempt` computes its rows.
    fn reach_of(&self, attempt: &Attempt, now: Now) -> Timestamp {
        let (until, reach) = match &attempt.task {
            // Also in a window that has ended, whose sliding buckets the open one takes further.
            Task::Refresh => (now.wall, None),
            task => (self.until(task, now), self.timeline().reach()),
        };
        // A retry keeps its window, even if the clock or the timeline has gone back since.
        reach
            .into_iter()
            .fold(until.max(attempt.periods.end), Timestamp::max)
    }

    fn request(&mut self, attempt: &Attempt, call: Call, timeout: Duration) -> TExecuteCQ {
        if self.cq.has_sliding_buckets() && call.end > self.covered_until() {
            self.apply(Fact::Reached(self.timeline().reach().max(Some(call.end))));
        }
        self.sent_until = self.sent_until.max(call.end);
        self.execute_cq(call, attempt.work.zone().wire_id(), timeout)
    }

    pub fn execute_cq(&self, call: Call, zone: &str, timeout: Duration) -> TExecuteCQ {
        let definition = self.cq.definition();
        TExecuteCQ {
            query_body: call.query_body,
            start_time: call.start.0,
            end_time: call.end.0,
            timeout: i64::try_from(timeout.as_millis()).unwrap_or(i64::MAX),
            zone_id: zone.to_owned(),
            cq_id: definition.id.clone(),
            username: definition.user.clone(),
        }
    }

    pub(super) fn begin(&self, kind: RunKind, next: Index, now: Now) -> Option<Attempt> {
        Some(match kind {
            RunKind::Refresh => {
                let mut work = self.cq.open(next, now.wall)?;
                if self.cq.has_separate_periods() {
                    let start = self.timeline().final_rows_until();
                    work.periods.start = start.clamp(work.periods.start, work.periods.end);
                }
                Attempt::new(Task::Refresh, Query::Current, work)
            }
            _ => Attempt::new(
                Task::Scheduled,
                Query::Current,
                self.cq.scheduled(self.pending()?),
            ),
        })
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
