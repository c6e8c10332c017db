//! The engine's decisions. It is told what happened and the time, and returns what to do.
//!
//! Each concern is a part that owns its state. The core only routes between them.

mod members;
mod runs;
#[cfg(test)]
mod tests;
mod writes;

use std::time::Duration;

use super::catalog::Catalog;
use super::checks::{CheckError, Found, Operation};
use super::clock::Now;
use super::cluster::ClusterState;
use super::dependencies::Dependencies;
use super::durability::{Flushes, Writer};
use super::key::Ticket;
use super::reports::Reports;
use super::requests::{Settings, Watchers};
use super::revisions::{CheckId, Checks, Context, Revisions};
use super::scheduler::Scheduler;
use super::{Caller, Request};
use crate::calendar::Precision;
use crate::cq::Model;
use crate::cq::{LogEntry, LoggedClosing};
use crate::iotdb::{DataNodes, Outcome, Owner, Survey};
use crate::store::{Contents, Write};
use crate::wire::{Endpoint, TExecuteCQ};

/// The longest sleep. Waking this often is what makes timers survive suspend and clock steps.
const TICK: Duration = Duration::from_secs(1);
/// How long a clean stop waits for calls in flight. Those cut off are repeated after the restart.
const CALLS_STOP_LIMIT: Duration = Duration::from_secs(3);

/// Names work that can be given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkId {
    Run(Ticket),
    Check(CheckId),
}

pub enum Event {
    Request(Request, Caller),
    DataNodes(DataNodes),
    Answered(Ticket, Outcome),
    Done(WorkId, Box<Result<Found, CheckError>>),
    Written(Result<(), String>),
    Surveyed(Result<Survey, String>),
    Flushed(Result<(), String>),
    /// The highest number of a revision in the change log, which an import raises.
    Logged(u64),
    /// Start no more calls, and make everything durable.
    Stop,
}

/// Of writes, surveys and flushes, one each is under way at a time, and its event reports its end.
#[derive(Debug)]
pub enum Action {
    Send(Ticket, Endpoint, TExecuteCQ),
    /// Calls that take several slots at once, and have one outcome.
    SendAll(Ticket, Vec<Endpoint>, Vec<TExecuteCQ>),
    /// Work for the login, or for the change log.
    Do(WorkId, Box<Operation>),
    /// Stop it, whether or not it was sent yet.
    Abandon(WorkId),
    Write(Write),
    /// It takes the turn of a write, after a flush of the databases that hold these paths.
    Log(Box<LogEntry>, Vec<String>),
    Survey(Vec<Owner>, Model),
    /// Flush the databases that hold these paths.
    Flush(Vec<String>),
}

pub struct Core {
    settings: Settings,
    catalog: Catalog,
    cluster: ClusterState,
    dependencies: Dependencies,
    scheduler: Scheduler,
    revisions: Revisions,
    checks: Checks,
    writer: Writer,
    flushes: Flushes,
    watchers: Watchers,
    late_calls: members::LateCalls,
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
        (contents, closings): (Contents, &[LoggedClosing]),
        has_login: bool,
        now: Now,
    ) -> Self {
        let mut core = Self {
            settings,
            catalog: Catalog::new(precision),
            cluster: ClusterState::default(),
            dependencies: Dependencies::default(),
            scheduler: Scheduler::new(settings, seed, now),
            revisions: Revisions::new(has_login),
            checks: Checks::new(has_login, settings),
            writer: Writer::default(),
            flushes: Flushes::default(),
            watchers: Watchers::new(),
            late_calls: members::LateCalls::new(),
            stopping_since: None,
            has_more: false,
            actions: Vec::new(),
        };
        closings
            .iter()
            .for_each(|one| core.catalog.closings.add(one));
        core.load(contents, now);
        core
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        self.notice_clock_step(now);
        match event {
            Event::Request(request, caller) => self.take_request(request, caller, now),
            Event::DataNodes(nodes) => self.note_nodes(&nodes, now),
            Event::Answered(ticket, outcome) => self.answered(ticket, outcome, now),
            Event::Done(WorkId::Run(ticket), result) => {
                let next = self.revisions.resume(
                    &mut self.catalog,
                    &self.dependencies,
                    ticket,
                    *result,
                    now,
                );
                self.revise(ticket, next, now);
            }
            Event::Done(WorkId::Check(id), result) => {
                let (checks, mut context) = self.checks();
                checks.checked(&mut context, id, *result, now);
            }
            Event::Written(result) => self.written(result, now),
            Event::Surveyed(result) => {
                let has_changed = self.cluster.surveyed(result, now);
                let keys = has_changed.then(|| self.catalog.all_keys());
                for key in keys.into_iter().flatten() {
                    self.cluster.assess(&mut self.catalog, key, now);
                    self.scheduler.prune(&mut self.catalog, key, now);
                }
            }
            Event::Flushed(result) => {
                let safe = self.flushes.end(&mut self.catalog, result, now);
                self.dependencies.finalize(&mut self.catalog, safe);
            }
            Event::Logged(number) => self.revisions.note_number(number),
            Event::Stop => self.stopping_since = Some(now.uptime),
        }
    }

    /// What to do now. Call it after every event, and after [`Core::sleep`] at the latest.
    pub fn poll(&mut self, now: Now) -> Vec<Action> {
        self.notice_clock_step(now);
        let is_stopping = self.stopping_since.is_some();
        let is_overdue = |since| now.uptime >= since + CALLS_STOP_LIMIT;
        if self.stopping_since.is_some_and(is_overdue) && !self.scheduler.nodes.is_idle() {
            for job in self.catalog.jobs.values_mut() {
                self.scheduler.abandon(job.stop());
            }
        }
        self.start_runs(now);

        let has_queue = self.scheduler.has_queued_jobs();
        let is_busy = has_queue || self.scheduler.nodes.has_late_calls();
        let (checks, mut context) = self.checks();
        checks.poll(&mut context, (!is_stopping, is_busy), now);

        let is_last = is_stopping && self.scheduler.nodes.is_idle();
        let flush = self.flushes.start(&self.catalog, is_last, now);
        self.actions.extend(flush.map(Action::Flush));
        self.start_write(now);

        let needed_since = self
            .writer
            .waiting
            .iter()
            .filter_map(|one| one.survey_since);
        let survey = self.cluster.start_survey(
            needed_since,
            (!self.catalog.jobs.is_empty(), has_queue),
            now,
        );
        self.actions
            .extend(survey.map(|owners| Action::Survey(owners, self.cluster.model)));

        self.revisions
            .retain(|ticket| self.scheduler.nodes.is_flying(ticket));
        let abandoned = self.scheduler.abandoned.drain(..).map(WorkId::Run);
        self.actions.extend(abandoned.map(Action::Abandon));
        self.actions.extend(self.checks.operations.drain(..).map(
            |(id, operation)| match operation {
                Some(operation) => Action::Do(WorkId::Check(id), Box::new(operation)),
                None => Action::Abandon(WorkId::Check(id)),
            },
        ));
        std::mem::take(&mut self.actions)
    }

    pub fn sleep(&self, now: Now) -> Duration {
        let catalog = &self.catalog;
        if self.has_more || !catalog.to_review.is_empty() || !catalog.progressed.is_empty() {
            return Duration::ZERO;
        }
        let alarms = self
            .writer
            .alarm(catalog)
            .into_iter()
            .chain(self.flushes.alarm());
        let waits = alarms.map(|at| at.saturating_sub(now.uptime));
        (waits.chain(self.scheduler.until_alarm(catalog.precision, now))).fold(TICK, Duration::min)
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping_since.is_some()
            && self.scheduler.nodes.is_idle()
            && self.flushes.is_idle()
            && self.writer.is_idle(&self.catalog)
            && self.catalog.journal.is_written()
    }

    pub fn count(&self) -> usize {
        self.catalog.count()
    }

    /// Why progress can't be written at present.
    pub fn write_error(&self) -> Option<&String> {
        self.writer.error.as_ref()
    }

    fn notice_clock_step(&mut self, now: Now) {
        if self.scheduler.notice_clock_step(&mut self.catalog, now) {
            self.cluster.expire(now);
        }
    }

    fn checks(&mut self) -> (&mut Checks, Context<'_>) {
        let context = Context {
            catalog: &mut self.catalog,
            dependencies: &self.dependencies,
            cluster: &self.cluster,
            revisions: &mut self.revisions,
            writer: &mut self.writer,
        };
        (&mut self.checks, context)
    }

    fn reports(&self) -> Reports<'_> {
        Reports {
            catalog: &self.catalog,
            dependencies: &self.dependencies,
            cluster: &self.cluster,
            checks: &self.checks,
        }
    }
}
