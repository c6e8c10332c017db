//! A job has a lane for each kind of run, with its work under way and its retries.
//!
//! The live lane never waits for another. The others take turns, while the live one is idle.

use std::sync::Arc;
use std::time::Duration;

use super::second_pass::Unsure;
use crate::calendar::Timestamp;
use crate::cq::{Pattern, Query, Reasons, Run, RunKind, RunResult, TimeRange, Work};
use crate::engine::clock::Now;
use crate::engine::key::Ticket;
use crate::iotdb::Replicas;
use crate::wire::Endpoint;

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
    /// With the end of the periods that are to do for these reasons.
    Rerun(Reasons, Timestamp),
    Refresh,
}

#[derive(Default)]
pub struct Lane {
    pub attempt: Option<Attempt>,
    /// Since the last call that succeeded.
    pub failures: u32,
    pub error: Option<String>,
    /// Where its last call failed.
    pub avoid: Option<Endpoint>,
    /// The uptime until which it backs off, or rests between refreshes.
    pub rests_until: Duration,
    /// Ends a refresh's rest too, since uptime stands still while the host is suspended.
    pub rests_until_wall: Option<Timestamp>,
}

/// The work on one window, or on several in one call. A retry goes on at the call that failed.
pub struct Attempt {
    pub task: Task,
    pub query: Query,
    /// If there are any, its step reads only these devices.
    pub only: Vec<Pattern>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Calling,
    /// A revision that has only read so far.
    Comparing,
    Amending,
}

pub struct Flight {
    pub ticket: Ticket,
    pub phase: Phase,
    pub periods: TimeRange,
    pub rows: TimeRange,
    pub is_partial: bool,
    pub is_merged: bool,
    /// It is several calls, of which some may succeed while another fails.
    pub has_parts: bool,
    /// The time that it covers.
    pub span_ticks: i64,
    /// No row was computed further than this.
    pub until: Timestamp,
    /// An earlier call may still write its rows, so its periods must run once more after that.
    pub may_be_undone: bool,
    /// How they stood when it began.
    pub replicas: Replicas,
    pub unsure: Option<Unsure>,
    /// The uptime by which a DataNode has given the query up.
    pub deadline: Duration,
}

impl Attempt {
    pub fn new(task: Task, query: Query, work: Work) -> Self {
        Self {
            task,
            query,
            only: Vec::new(),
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
            Task::Rerun(reasons, _) if reasons.wait_until_due() => self.work.window.execution,
            Task::Backfill(_) => self.work.settles.end,
            _ => return None,
        };
        Some(at).filter(|at| *at > now.wall)
    }

    pub fn run(&mut self, result: RunResult, node: Option<Arc<str>>, now: Now) -> Run {
        Run {
            node,
            attempts: 1,
            duration_ms: std::mem::take(&mut self.took).as_millis() as u64,
            ..Run::without_call(self.task.kind(), result, &self.periods, now.wall)
        }
    }

    pub fn is_early(&self, now: Now) -> bool {
        self.waits_until(now).is_some()
    }
}

impl Task {
    pub fn kind(&self) -> RunKind {
        match self {
            Self::Scheduled => RunKind::Scheduled,
            Self::Backfill(_) => RunKind::Backfill,
            Self::Rerun(..) => RunKind::Rerun,
            Self::Refresh => RunKind::Refresh,
        }
    }
}
