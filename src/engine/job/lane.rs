//! A job has a lane for each kind of run, with its work under way and its retries.
//!
//! The live lane never waits for another. The others take turns, while the live one is idle.

use std::sync::Arc;
use std::time::Duration;

use super::Job;
use crate::calendar::Timestamp;
use crate::cq::{Reason, RunKind, TimeRange, Work, overlap};
use crate::engine::clock::Now;
use crate::engine::nodes::Ticket;

const KINDS: [RunKind; 4] = [
    RunKind::Scheduled,
    RunKind::Backfill,
    RunKind::Rerun,
    RunKind::Refresh,
];

/// Why some work is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    Scheduled,
    /// The backfill of this range.
    Backfill(TimeRange),
    /// With the end of the periods that are to do for this reason.
    Rerun(Reason, Timestamp),
    Refresh,
}

#[derive(Default)]
pub struct Lane {
    pub attempt: Option<Attempt>,
    /// Since the last call that succeeded.
    pub failures: u32,
    pub error: Option<String>,
    /// The uptime until which it backs off, or rests between refreshes.
    pub rests_until: Duration,
    /// Ends a refresh's rest too, since uptime stands still while the host is suspended.
    pub rests_until_wall: Option<Timestamp>,
}

/// The work on one window. A retry goes on at the call that failed.
pub struct Attempt {
    pub task: Task,
    pub work: Work,
    /// The periods that it began with.
    pub periods: TimeRange,
    pub flight: Option<Flight>,
    /// Where its last call succeeded.
    pub node: Option<Arc<str>>,
    pub took: Duration,
    /// Its periods were marked as to do again meanwhile.
    pub is_stale: bool,
}

pub struct Flight {
    pub ticket: Ticket,
    pub periods: TimeRange,
    pub rows: TimeRange,
    pub is_partial: bool,
    /// An earlier call may still write its rows, so its periods must run once more after that.
    pub may_be_undone: bool,
    /// The uptime by which a DataNode has given the query up.
    pub deadline: Duration,
}

impl Attempt {
    pub fn new(task: Task, work: Work) -> Self {
        Self {
            task,
            periods: work.periods.start.max(work.window.start)..work.periods.end,
            work,
            flight: None,
            node: None,
            took: Duration::ZERO,
            is_stale: false,
        }
    }
}

impl Job {
    pub(super) fn lane(&self, kind: RunKind) -> Option<&Lane> {
        self.lanes[kind as usize].as_deref()
    }

    pub(super) fn lane_mut(&mut self, kind: RunKind) -> &mut Lane {
        self.lanes[kind as usize].get_or_insert_default()
    }

    pub(super) fn attempt(&self, kind: RunKind) -> Option<&Attempt> {
        self.lane(kind)?.attempt.as_ref()
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (RunKind, &Attempt)> {
        (KINDS.into_iter()).filter_map(|kind| Some((kind, self.attempt(kind)?)))
    }

    pub(super) fn flight(&self, kind: RunKind) -> Option<&Flight> {
        self.attempt(kind)?.flight.as_ref()
    }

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
        Some(flight.ticket)
    }

    fn is_wanted(&self, kind: RunKind, now: Now) -> bool {
        let Some(attempt) = self.attempt(kind) else {
            return true;
        };
        let (record, work) = (&self.record, &attempt.work);
        match &attempt.task {
            Task::Scheduled => {
                work.window.index == record.progress.next && work.window.execution <= now.wall
            }
            Task::Backfill(range) => (record.backfill(range))
                .is_some_and(|one| one.is_running() && one.at == work.settles.start),
            Task::Rerun(..) => record
                .progress
                .ledger
                .to_do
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
        if kind != RunKind::Scheduled || flight.is_partial {
            self.expect_late_call(&flight.rows, flight.deadline);
        }
    }

    pub fn expect_late_call(&mut self, rows: &TimeRange, deadline: Duration) {
        let unanswered = &mut self.notes_mut().unanswered;
        *unanswered = Some(match unanswered.take() {
            Some((old, until)) => (
                old.start.min(rows.start)..old.end.max(rows.end),
                until.max(deadline),
            ),
            None => (rows.clone(), deadline),
        });
    }

    pub(super) fn late_call_may_write(&mut self, times: &TimeRange, now: Now) -> bool {
        if let Some(notes) = &mut self.notes {
            notes.unanswered.take_if(|(_, until)| *until <= now.uptime);
        }
        let flying = (self.attempts()).filter_map(|(_, one)| Some(&one.flight.as_ref()?.rows));
        let mut rows = flying.chain(self.notes().unanswered.iter().map(|(rows, _)| rows));
        rows.any(|rows| overlap(rows, times).is_some())
    }
}
