//! What became of a CQ's latest windows. The stores and the HTTP API have these types as JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::TimeRange;
use crate::calendar::Timestamp;

/// A DataNode's message can quote a whole query.
const ERROR_BYTES_MAX: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    Scheduled,
    Backfill,
    /// Of periods that were owed.
    Rerun,
    /// An early run of a window that is still open.
    Refresh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunResult {
    Succeeded,
    Failed,
    Skipped,
    /// Not run, because a TTL had removed points that it needed.
    Expired,
    /// No run: its rows were found to differ from what the query gives.
    Outdated,
    /// No run: a revision has deleted rows that the query no longer gives.
    Deleted,
}

impl RunResult {
    /// Whether it tells of figures that have changed since they were final.
    pub fn is_correction(self) -> bool {
        matches!(self, Self::Outdated | Self::Deleted)
    }
}

/// All attempts at one window or at several that share a call, or one skip.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub kind: RunKind,
    pub start: Timestamp,
    pub end: Timestamp,
    /// Above 1 for a skip, and for windows that shared a call.
    pub windows: u64,
    pub result: RunResult,
    pub finished: Timestamp,
    /// The DataNode that took the last call.
    pub node: Option<Arc<str>>,
    pub attempts: u32,
    /// Of the last attempt.
    pub duration_ms: u64,
    /// Of the last attempt that failed.
    pub error: Option<Box<str>>,
    /// What a correction found or did. It has no values, since not every reader may see them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Box<str>>,
}

impl Run {
    pub fn without_call(
        kind: RunKind,
        result: RunResult,
        periods: &TimeRange,
        now: Timestamp,
    ) -> Self {
        Self {
            kind,
            start: periods.start,
            end: periods.end,
            windows: 1,
            result,
            finished: now,
            node: None,
            attempts: 0,
            duration_ms: 0,
            error: None,
            note: None,
        }
    }
}

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(pub Vec<Run>);

impl History {
    /// Adds one attempt. Returns whether it tells more than that a retry or a refresh took place.
    pub fn record(&mut self, mut run: Run, runs_max: usize) -> bool {
        for text in run.error.iter_mut().chain(&mut run.note) {
            *text = text[..text.floor_char_boundary(ERROR_BYTES_MAX)].into();
        }
        let mut is_news = run.kind != RunKind::Refresh;
        if let Some(position) = self.0.iter().rposition(|old| old.kind == run.kind) {
            let old = &mut self.0[position];
            let is_retry =
                old.result == RunResult::Failed && run.attempts > 0 && old.start == run.start;
            if is_retry {
                run.attempts = run.attempts.saturating_add(old.attempts);
                run.error = run.error.or(old.error.take());
                is_news &= run.result != RunResult::Failed;
            }
            // Refreshes would soon push out every final run, so only the latest stays.
            if is_retry || run.kind == RunKind::Refresh {
                self.0.remove(position);
            }
        }
        self.trim(runs_max.saturating_sub(1));
        self.0.reserve_exact(1);
        self.0.push(run);
        is_news
    }

    /// Forgets the oldest runs, but corrections only beyond half of them. Returns whether it did.
    pub fn trim(&mut self, runs_max: usize) -> bool {
        let excess = self.0.len().saturating_sub(runs_max);
        for _ in 0..excess {
            let is_plain = |run: &Run| !run.result.is_correction();
            let oldest = self.0.iter().take(runs_max / 2 + 1).position(is_plain);
            self.0.remove(oldest.unwrap_or(0));
        }
        self.0.shrink_to(runs_max + 1);
        excess > 0
    }

    /// The latest scheduled run, if that failed.
    pub fn last_failure(&self) -> Option<&Run> {
        let latest = self.0.iter().rfind(|run| run.kind == RunKind::Scheduled);
        latest.filter(|run| run.result == RunResult::Failed)
    }
}
