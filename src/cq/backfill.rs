//! A run of past periods that somebody asked for.

use serde::{Deserialize, Serialize};

use super::{Origin, Tally, TimeRange, is_default};
use crate::calendar::Timestamp;

/// The most unfinished backfills of one CQ.
pub const BACKFILLS_MAX: usize = 16;

/// A run of the periods in `[from, to)`, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backfill {
    pub from: Timestamp,
    pub to: Timestamp,
    /// The periods before this have run.
    pub at: Timestamp,
    /// In windows.
    pub total: u64,
    pub done: u64,
    /// Whether it changes what a revision would keep or hold.
    pub force: bool,
    pub state: BackfillState,
    /// Whether it goes on when its last watcher leaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_detached: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: BackfillRevision,
}

/// What the change log knows of a backfill.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackfillRevision {
    /// `None` for one that `since` began.
    pub origin: Option<Origin>,
    /// It puts back the old values of this revision, and runs no query.
    pub undoes: Option<u64>,
    pub tally: Tally,
    /// If there are any, it reads only these devices, and vouches for no period.
    #[serde(skip_serializing_if = "is_default")]
    pub only: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackfillState {
    Running,
    Interrupted,
    GaveUp(String),
    Finished,
}

impl BackfillRevision {
    /// Whether both do the same to a period.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.undoes, &self.only) == (other.undoes, &other.only)
    }
}

impl Backfill {
    pub fn range(&self) -> TimeRange {
        self.from..self.to
    }

    /// The periods that it has yet to run.
    pub fn rest(&self) -> TimeRange {
        self.at..self.to
    }

    pub fn is_running(&self) -> bool {
        self.state == BackfillState::Running
    }

    /// It was for some devices, and gave up before it had done anything, as for a misspelt one.
    pub fn is_void(&self) -> bool {
        matches!(self.state, BackfillState::GaveUp(_))
            && !self.revision.only.is_empty()
            && self.at <= self.from
    }

    pub fn is_finished(&self) -> bool {
        self.state == BackfillState::Finished
    }
}
