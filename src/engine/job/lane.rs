//! A job has a lane for each kind of run, with its work under way and its retries.
//!
//! The live lane never waits for another. The others take turns, while the live one is idle.

use std::sync::Arc;
use std::time::Duration;

use crate::calendar::Timestamp;
use crate::cq::{Reason, RunKind, TimeRange, Work};
use crate::engine::clock::Now;
use crate::engine::nodes::Ticket;

pub const KINDS: [RunKind; 4] = [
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

/// The work on one window, or on several in one call. A retry goes on at the call that failed.
pub struct Attempt {
    pub task: Task,
    pub work: Work,
    /// The periods that it began with.
    pub periods: TimeRange,
    pub flight: Option<Flight>,
    /// Where its last call succeeded.
    pub node: Option<Arc<str>>,
    pub took: Duration,
    /// Its periods were marked as to do again meanwhile, or another run has overtaken a refresh.
    pub is_stale: bool,
}

pub struct Flight {
    pub ticket: Ticket,
    pub periods: TimeRange,
    pub rows: TimeRange,
    pub is_partial: bool,
    pub is_merged: bool,
    /// The time that it covers.
    pub span_ticks: i64,
    /// No row was computed further than this.
    pub until: Timestamp,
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

    /// When it may run, if that is yet to come. A backfill may have been chosen by a fast clock.
    pub fn waits_until(&self, now: Now) -> Option<Timestamp> {
        let at = match self.task {
            Task::Rerun(Reason::Clock | Reason::Replace, _) => self.work.window.execution,
            Task::Backfill(_) => self.work.settles.end,
            _ => return None,
        };
        Some(at).filter(|at| *at > now.wall)
    }

    pub fn is_early(&self, now: Now) -> bool {
        self.waits_until(now).is_some()
    }
}
