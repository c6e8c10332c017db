//! What deciding a request needs, and what it gives.

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use crate::cq::{LogEntry, LoggedClosing, Renaming, State, TimeRange};
use crate::engine::catalog::Catalog;
use crate::engine::cluster::ClusterState;
use crate::engine::dependencies::Dependencies;
use crate::engine::durability::Flushes;
use crate::engine::job::{Change, Job, NewJobs};
use crate::engine::key::JobKey;
use crate::engine::reports::Reports;
use crate::engine::revisions::{Checks, Revisions, Verification};
use crate::engine::{Refusal, Reply};

pub(super) const STEADY: &[State] = &[State::Active, State::Paused];

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Calls at a time on each DataNode; at least 1.
    pub concurrency: usize,
    pub min_timeout: Duration,
    pub min_every: Duration,
    /// A point that arrives within this of its window's end is in the row after the second pass.
    pub grace: Duration,
    /// How far back it looks for late data. With 0, it doesn't.
    pub watch_months: u8,
}

impl Settings {
    pub const GRACE: Duration = Duration::from_secs(30);
}

/// Who watches which backfill of a CQ.
pub type Watchers = BTreeMap<JobKey, Vec<(TimeRange, Uuid)>>;

pub struct Requests<'a> {
    pub settings: Settings,
    pub catalog: &'a Catalog,
    pub dependencies: &'a Dependencies,
    pub cluster: &'a ClusterState,
    pub checks: &'a Checks,
    pub revisions: &'a mut Revisions,
    pub flushes: &'a mut Flushes,
    pub watchers: &'a mut Watchers,
}

pub enum Decision {
    Reply(Reply),
    Insert(NewJobs),
    /// Without a reply of its own, it is answered with the CQ's status.
    Change(JobKey, Change, Option<Reply>),
    /// With whether its readers are to wait for what it has not written.
    Remove(String, bool),
    Rename(JobKey, Box<Renaming>),
    Verify(Box<Verification>),
    NoteStock(Vec<(String, String)>),
    NoteStop(i32),
    /// It is logged, and then carried out.
    Log(JobKey, Box<LogEntry>, Option<Change>),
    NoteClosings(Vec<LoggedClosing>),
    DueClosings(Vec<(String, String)>, Reply),
}

impl Requests<'_> {
    pub(super) fn reports(&self) -> Reports<'_> {
        Reports {
            catalog: self.catalog,
            dependencies: self.dependencies,
            cluster: self.cluster,
            checks: self.checks,
        }
    }
}

pub(super) fn reply(value: impl Into<Reply>) -> Decision {
    Decision::Reply(value.into())
}

pub(super) fn require_state<'a>(
    found: (JobKey, &'a Job),
    allowed: &[State],
) -> Result<(JobKey, &'a Job), Refusal> {
    match found.1.record.state {
        state if allowed.contains(&state) => Ok(found),
        state => Err(Refusal::WrongState(found.1.id().to_owned(), state)),
    }
}
