//! Takes a lane's work through the planner's steps.

use std::time::Duration;

use super::Job;
use super::ending::Progressed;
use super::lane::{Attempt, Flight, Phase, Task};
use super::revising::{Passage, Revise};
use crate::calendar::{Index, Timestamp};
use crate::cq::{Call, Fact, Model, Query, Rows, RunKind, TimeRange};
use crate::engine::Settings;
use crate::engine::clock::Now;
use crate::engine::key::Ticket;
use crate::sql;
use crate::wire::TExecuteCQ;

/// For a call that isn't a live one, whose rows stay in doubt for as long as it may run.
const SIDE_TIMEOUT_MAX: Duration = Duration::from_secs(3_600);

/// What the DataNodes offer a step.
#[derive(Clone, Copy)]
pub struct Room {
    /// How many calls it may make at once.
    pub slots: usize,
    /// Whether they count months in the zone of the call.
    pub counts_months: bool,
}

/// What a step needs done.
pub enum Order {
    Call(TExecuteCQ),
    /// For different periods, so they may run at once.
    Calls(Vec<TExecuteCQ>),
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
        (ticket, room, settings): (Ticket, Room, Settings),
        now: Now,
    ) -> (Progressed, Option<Order>) {
        let (mut progressed, min_timeout) = (Progressed::default(), settings.min_timeout);
        let begun = new.map(|new| *new).or(self.lane_mut(kind).attempt.take());
        let Some(mut attempt) = begun.or_else(|| self.begin(kind, self.record.progress.next, now))
        else {
            self.rest_refresh(now.wall, now);
            return (progressed, None);
        };
        self.spare_earlier_rows(&mut attempt);
        let definition = self.cq_for(attempt.query).definition();
        attempt.work.may_count_months = room.counts_months
            && definition
                .grouping
                .as_ref()
                .is_some_and(|one| one.step.months > 0)
            && definition.model() == Model::Tree
            && !sql::may_use_zone(&definition.query_body);
        if let Some(end) = self.leave_out(&attempt) {
            progressed.ended = self.advance(kind, attempt, end, now);
            return (progressed, None);
        }
        let reach = self.reach_of(&attempt, now);
        let (mut step, passage, until) = self.plan(&mut attempt, reach, &mut progressed, now);
        let (Some(mut call), Some(passage)) = (step.call, passage) else {
            progressed.ended = self.advance(kind, attempt, step.end, now);
            return (progressed, None);
        };
        let parts = self.parts(&attempt, (step.start, until), room.slots, now);
        if let Some((calls, end)) = &parts
            && let Some(last) = calls.last()
        {
            (step.end, call.end, call.rows.end) = (*end, last.end, last.rows.end);
        }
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
            has_parts: parts.is_some(),
            span_ticks: call.end.0.saturating_sub(call.start.0),
            until,
            may_be_undone: false,
            replicas: self.replicas,
            unsure: self.unsure(&attempt.task, call.end, settings.grace, now),
            deadline: now.uptime.saturating_add(timeout),
        };
        let order = match passage {
            _ if let Some((calls, _)) = parts => {
                let requests = calls
                    .into_iter()
                    .map(|call| self.request(&attempt, call, timeout));
                Order::Calls(requests.collect())
            }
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
        self.execute_cq(
            call.restricted_to(&attempt.only),
            attempt.work.zone().wire_id(),
            timeout,
        )
    }

    pub fn execute_cq(&self, call: Call, zone: &str, timeout: Duration) -> TExecuteCQ {
        let definition = self.cq.definition();
        TExecuteCQ {
            query_body: call.query_body,
            start_time: call.start.0,
            end_time: call.end.0,
            timeout: i64::try_from(timeout.as_millis()).unwrap_or(i64::MAX),
            zone_id: call.offset.unwrap_or_else(|| zone.to_owned()),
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
}
