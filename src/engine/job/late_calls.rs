//! Gives up calls, and remembers that those without an answer may still write.

use std::time::Duration;

use super::Job;
use super::lane::{Flight, KINDS, Phase, Task};
use crate::calendar::Timestamp;
use crate::cq::{Reason, RunKind, Shape, TimeRange, overlap};
use crate::engine::clock::Now;
use crate::engine::key::Ticket;

impl Job {
    /// Empties the lanes whose work is no longer wanted, and returns their calls in flight.
    pub fn prune(&mut self, now: Now) -> Vec<Ticket> {
        let is_unwanted = |kind: &RunKind| !self.is_wanted(*kind, now);
        let unwanted = Vec::from_iter(KINDS.into_iter().filter(is_unwanted));
        unwanted
            .into_iter()
            .filter_map(|kind| self.empty(kind))
            .collect()
    }

    /// Empties every lane, and returns the calls in flight.
    pub fn stop(&mut self) -> Vec<Ticket> {
        KINDS
            .into_iter()
            .filter_map(|kind| self.empty(kind))
            .collect()
    }

    pub fn empty(&mut self, kind: RunKind) -> Option<Ticket> {
        let flight = self.lanes[kind as usize].take()?.attempt?.flight?;
        self.note_unanswered(kind, &flight);
        if kind == RunKind::Backfill && flight.phase == Phase::Calling {
            // It may have changed rows, and no reply will tell their readers.
            let states = self.timeline().states().within(&flight.periods);
            for (periods, _) in Vec::from_iter(states.filter(|(_, state)| state.has_rows())) {
                self.mark(periods, Reason::Revision);
            }
        }
        Some(flight.ticket)
    }

    fn is_wanted(&self, kind: RunKind, now: Now) -> bool {
        let Some(attempt) = self.attempt(kind) else {
            // Its error must not come back with other work.
            return match kind {
                RunKind::Rerun => !self.timeline().owed().is_empty(),
                RunKind::Refresh => self.record.steering.refresh_ms.is_some(),
                RunKind::Scheduled | RunKind::Backfill => true,
            };
        };
        let (record, work) = (&self.record, &attempt.work);
        match &attempt.task {
            Task::Scheduled => {
                work.window.index == record.progress.next && work.window.execution <= now.wall
            }
            Task::Backfill(range) => {
                (self.timeline().backfill(range))
                    .is_some_and(|one| one.is_running() && one.at == work.settles.start)
                    && !attempt.is_early(now)
            }
            Task::Rerun(..) => self
                .timeline()
                .owed()
                .within(&work.settles)
                .next()
                .is_some(),
            Task::Refresh => {
                record.steering.refresh_ms.is_some() && work.window.index >= record.progress.next
            }
        }
    }

    /// Closing a connection doesn't stop its query. A live call is repeated with the same figures.
    pub(super) fn note_unanswered(&mut self, kind: RunKind, flight: &Flight) {
        if flight.phase == Phase::Calling {
            self.note_unreported(&flight.rows);
        }
        let may_spoil = match flight.phase {
            Phase::Calling => kind != RunKind::Scheduled || flight.is_partial,
            Phase::Comparing => false,
            Phase::Amending => true,
        };
        if may_spoil {
            self.expect_late_call(&flight.rows, flight.deadline);
        }
    }

    /// The periods that will count as written when a call under way has answered.
    pub fn being_written(&self) -> impl Iterator<Item = TimeRange> {
        let attempts = self
            .attempts()
            .filter(|(kind, _)| *kind != RunKind::Refresh);
        let flights = attempts.filter_map(|(_, one)| one.flight.as_ref());
        (flights.filter(|one| one.phase == Phase::Calling)).map(|one| one.periods.clone())
    }

    pub(super) fn note_unreported(&mut self, new: &TimeRange) {
        let old = self.take_unreported().unwrap_or(new.clone());
        self.unreported = Some(Box::new(old.start.min(new.start)..old.end.max(new.end)));
    }

    pub fn take_unreported(&mut self) -> Option<TimeRange> {
        self.unreported.take().map(|rows| *rows)
    }

    /// Only calls with partial figures matter: refreshes, and those that cut sliding buckets.
    pub fn expect_calls_of_last_term(&mut self, min_timeout: Duration, now: Now) -> Option<()> {
        let open = self.pending()?;
        let refreshes = self.record.steering.refresh_ms.map(|_| RunKind::Refresh);
        let slides = self.cq.has_sliding_buckets().then_some(RunKind::Rerun);
        let kinds = refreshes.into_iter().chain(slides);
        let timeout = kinds
            .map(|kind| self.timeout(kind, open.timeout_ms, min_timeout))
            .max()?;
        let ticks = timeout.as_nanos() as i64 / self.cq.precision().nanos_per_tick();
        let then = self.first_after(Timestamp(now.wall.0.saturating_sub(ticks)))?;
        let start = self
            .cq
            .schedule()
            .occurrence(then)
            .ok()?
            .start
            .min(open.start);
        self.expect_late_call(&(start..now.wall.max(open.end)), now.uptime + timeout);
        Some(())
    }

    pub fn expect_late_call(&mut self, rows: &TimeRange, deadline: Duration) {
        let (old, until) = self
            .unanswered
            .take()
            .map_or((rows.clone(), deadline), |late| *late);
        let rows = old.start.min(rows.start)..old.end.max(rows.end);
        self.unanswered = Some(Box::new((rows, until.max(deadline))));
    }

    /// The rows that a call without an answer may still write, and the uptime until which it may.
    pub fn late_call(&self) -> Option<(TimeRange, Duration)> {
        self.unanswered.as_deref().cloned()
    }

    pub(super) fn late_call_may_write(&mut self, times: &TimeRange, now: Now) -> bool {
        self.unanswered.take_if(|late| late.1 <= now.uptime);
        let flying = (self.attempts()).filter_map(|(_, one)| Some(&one.flight.as_ref()?.rows));
        let mut rows = flying.chain(self.unanswered.iter().map(|late| &late.0));
        // Each window of a total writes the same row.
        rows.any(|rows| *self.cq.shape() == Shape::Total || overlap(rows, times).is_some())
    }
}
