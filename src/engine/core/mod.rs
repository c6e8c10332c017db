//! The engine's decisions. It is told what happened and the time, and returns what to do.

mod agenda;
mod backfill;
mod catalog;
mod checks;
mod clock_steps;
mod create;
mod decide;
mod dependencies;
mod examine;
mod flush;
mod journal;
mod options;
mod overview;
mod owners;
mod recheck;
mod replace;
mod reports;
mod runs;
mod survey;
mod sweep;
#[cfg(test)]
mod tests;
mod ttls;
mod verify;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::oneshot;

use self::catalog::Broken;
pub use self::checks::CheckId;
use self::checks::Checks;
use self::clock_steps::ClockSteps;
use self::flush::Flushes;
use self::journal::Journal;
pub use self::reports::show_bytes;
use self::survey::Surveys;
use self::writer::Writer;
use super::checks::{CheckError, Errand, Found};
use super::clock::Now;
use super::graph::Graph;
use super::job::Job;
use super::nodes::{Nodes, Ticket};
use super::queues::JobKey;
use super::queues::Queues;
use super::{Refusal, Reply, Request};
use crate::calendar::{Precision, Timestamp};
use crate::cq::TimeRange;
use crate::iotdb::{DataNodes, Outcome, Owner, Survey};
use crate::store::{Contents, Write};
use crate::wire::{Endpoint, TExecuteCQ};

/// The longest sleep. Waking this often is what makes timers survive suspend and clock steps.
const TICK: Duration = Duration::from_secs(1);
/// How long a clean stop waits for calls in flight. Those cut off are repeated after the restart.
const CALLS_STOP_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Calls at a time on each DataNode; at least 1.
    pub concurrency: usize,
    pub min_timeout: Duration,
    pub min_every: Duration,
}

/// Where a request's reply goes. A request whose caller has gone is not carried out.
pub type Caller = oneshot::Sender<Result<Reply, Refusal>>;

pub enum Event {
    Request(Request, Caller),
    DataNodes(DataNodes),
    Answered(Ticket, Outcome),
    Written(Result<(), String>),
    Surveyed(Result<Survey, String>),
    Flushed(Result<(), String>),
    Checked(CheckId, Box<Result<Found, CheckError>>),
    /// Start no more calls, and make everything durable.
    Stop,
}

/// Of the last three kinds, one each is under way at a time, and its event reports its end.
#[derive(Debug)]
pub enum Action {
    Send(Ticket, Endpoint, TExecuteCQ),
    /// Stop the call, whether or not it was sent yet.
    Abandon(Ticket),
    /// Work for the login.
    Check(CheckId, Box<Errand>),
    AbandonCheck(CheckId),
    Write(Write),
    Survey(Vec<Owner>),
    /// Flush the databases that hold these paths.
    Flush(Vec<String>),
}

pub struct Core {
    settings: Settings,
    precision: Precision,
    rng: fastrand::Rng,
    keys: BTreeMap<String, JobKey>,
    last_key: JobKey,
    /// Boxed, since rising keys leave the tree's nodes half empty.
    jobs: BTreeMap<JobKey, Box<Job>>,
    broken: BTreeMap<String, Broken>,
    text_bytes: usize,
    graph: Graph,
    /// The jobs that miss the rows of a dropped CQ.
    creditors: BTreeSet<JobKey>,
    /// By id, the rows that dropped CQs' calls may still write, and until when. An heir repeats them.
    late_calls: BTreeMap<String, (TimeRange, Duration)>,
    /// Jobs whose wait may be over.
    to_recheck: BTreeSet<JobKey>,
    wall_alarms: BTreeSet<(Timestamp, JobKey)>,
    uptime_alarms: BTreeSet<(Duration, JobKey)>,
    queues: Queues,
    nodes: Nodes,
    writer: Writer,
    journal: Journal,
    surveys: Surveys,
    flushes: Flushes,
    checks: Checks,
    clock_steps: ClockSteps,
    stopping_since: Option<Duration>,
    /// The last poll left calls that could be made at once.
    has_more: bool,
    actions: Vec<Action>,
}

impl Core {
    pub fn new(
        settings: Settings,
        precision: Precision,
        seed: u64,
        contents: Contents,
        has_login: bool,
        now: Now,
    ) -> Self {
        let mut core = Self {
            settings,
            precision,
            rng: fastrand::Rng::with_seed(seed),
            keys: BTreeMap::new(),
            last_key: JobKey(0),
            jobs: BTreeMap::new(),
            broken: BTreeMap::new(),
            text_bytes: 0,
            graph: Graph::default(),
            creditors: BTreeSet::new(),
            late_calls: BTreeMap::new(),
            to_recheck: BTreeSet::new(),
            wall_alarms: BTreeSet::new(),
            uptime_alarms: BTreeSet::new(),
            queues: Queues::default(),
            nodes: Nodes::new(settings.concurrency),
            writer: Writer::default(),
            journal: Journal::default(),
            surveys: Surveys::default(),
            flushes: Flushes::default(),
            checks: Checks::new(has_login),
            clock_steps: ClockSteps::new(now),
            stopping_since: None,
            has_more: false,
            actions: Vec::new(),
        };
        core.load(contents, now);
        core
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        self.notice_clock_step(now);
        match event {
            Event::Request(request, caller) => self.take_request(request, caller, now),
            Event::DataNodes(nodes) => {
                self.nodes.update(&nodes.nodes, now.uptime);
                self.notice_restarts(nodes.restarts, now);
                if !self.nodes.all_running() {
                    self.distrust_checks(now);
                }
            }
            Event::Answered(ticket, outcome) => self.answered(ticket, outcome, now),
            Event::Written(result) => self.written(result, now),
            Event::Surveyed(result) => self.surveyed(result, now),
            Event::Flushed(result) => self.flushed(result, now),
            Event::Checked(id, result) => self.checked(id, *result, now),
            Event::Stop => self.stopping_since = Some(now.uptime),
        }
    }

    /// What to do now. Call it after every event, and after [`Core::sleep`] at the latest.
    pub fn poll(&mut self, now: Now) -> Vec<Action> {
        self.notice_clock_step(now);
        let is_overdue = |since| now.uptime >= since + CALLS_STOP_LIMIT;
        if self.stopping_since.is_some_and(is_overdue) && !self.nodes.is_idle() {
            Vec::from_iter(self.jobs.keys().copied())
                .into_iter()
                .for_each(|key| self.stop(key));
        }
        self.start_runs(now);
        self.start_checks(now);
        self.start_flush(now);
        self.start_write(now);
        self.start_survey(now);
        std::mem::take(&mut self.actions)
    }

    pub fn sleep(&self, now: Now) -> Duration {
        if self.has_more || !self.to_recheck.is_empty() {
            return Duration::ZERO;
        }
        let until_wall = self.wall_alarms.first().map(|(at, _)| {
            let ticks = at.0.saturating_sub(now.wall.0).max(0);
            Duration::from_nanos(
                ticks
                    .saturating_mul(self.precision.nanos_per_tick())
                    .unsigned_abs(),
            )
        });
        let alarms = [
            self.uptime_alarms.first().map(|(at, _)| *at),
            self.writer.alarm(),
            self.flushes.alarm(),
        ];
        let until_uptime = alarms
            .into_iter()
            .flatten()
            .map(|at| at.saturating_sub(now.uptime));
        until_uptime.chain(until_wall).fold(TICK, Duration::min)
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping_since.is_some()
            && self.nodes.is_idle()
            && !self.checks.is_deleting()
            && self.flushes.is_idle()
            && self.writer.is_idle()
            && self.journal.is_written()
    }

    pub fn count(&self) -> usize {
        self.jobs.len() + self.broken.len()
    }

    /// Why progress can't be written at present.
    pub fn write_error(&self) -> Option<&String> {
        self.writer.error.as_ref()
    }

    fn has(&self, id: &str) -> bool {
        self.keys.contains_key(id) || self.broken.contains_key(id)
    }

    fn job(&self, id: &str) -> Option<&Job> {
        Some(self.jobs.get(self.keys.get(id)?)?)
    }

    fn find(&self, id: &str) -> Result<(JobKey, &Job), Refusal> {
        let key = self.keys.get(id).copied();
        key.zip(self.job(id))
            .ok_or_else(|| match self.broken.get(id) {
                Some(broken) => Refusal::Broken(id.to_owned(), broken.cause.clone()),
                None => Refusal::NoSuchCq(id.to_owned()),
            })
    }

    /// Has a job's new progress written, and it and its dependants looked at again.
    fn changed(&mut self, key: JobKey) {
        self.writer.unsaved.insert(key);
        self.to_recheck.insert(key);
        self.to_recheck.extend(&self.graph.links(key).dependants);
    }
}
