//! Takes jobs from their alarms through the queues to the DataNodes.

mod clock_steps;
mod nodes;
mod queues;

use std::collections::BTreeSet;
use std::time::Duration;

use self::clock_steps::ClockSteps;
pub use self::clock_steps::notice_fast_past;
pub use self::nodes::Nodes;
use self::queues::Queues;
use super::Settings;
use super::catalog::Catalog;
use super::clock::Now;
use super::dependencies::Dependencies;
use super::job::{Ending, Job, Next, Order, Progressed, RevisionEnd, Room, WRITE_LIMIT};
use super::key::{Class, JobKey, Ticket};
use crate::calendar::{Precision, Timestamp};
use crate::cq::RunKind;
use crate::iotdb::Outcome;
use crate::wire::Endpoint;

/// How long after a call's timeout its reply may still come.
const REPLY_SLACK: Duration = Duration::from_secs(10);
/// A revision computes its rows, reads the stored ones, and writes.
const QUERIES_PER_REVISION: u32 = 3;

pub struct Scheduler {
    settings: Settings,
    rng: fastrand::Rng,
    wall_alarms: BTreeSet<(Timestamp, JobKey)>,
    uptime_alarms: BTreeSet<(Duration, JobKey)>,
    queues: Queues,
    pub nodes: Nodes,
    clock_steps: ClockSteps,
    /// The calls that were given up since the last poll.
    pub abandoned: Vec<Ticket>,
}

/// What one job has done in its turn.
pub struct Step {
    pub key: JobKey,
    pub progressed: Progressed,
    pub order: Option<(Ticket, Endpoint, Order)>,
}

impl Scheduler {
    pub fn new(settings: Settings, seed: u64, now: Now) -> Self {
        Self {
            settings,
            rng: fastrand::Rng::with_seed(seed),
            wall_alarms: BTreeSet::new(),
            uptime_alarms: BTreeSet::new(),
            queues: Queues::default(),
            nodes: Nodes::new(settings.concurrency),
            clock_steps: ClockSteps::new(now),
            abandoned: Vec::new(),
        }
    }

    pub fn has_queued_jobs(&self) -> bool {
        !self.queues.is_empty()
    }

    pub fn until_alarm(&self, precision: Precision, now: Now) -> Option<Duration> {
        let until_wall = self.wall_alarms.first().map(|(at, _)| {
            let ticks = at.0.saturating_sub(now.wall.0).max(0);
            Duration::from_nanos(
                ticks
                    .saturating_mul(precision.nanos_per_tick())
                    .unsigned_abs(),
            )
        });
        let until_uptime =
            (self.uptime_alarms.first()).map(|(at, _)| at.saturating_sub(now.uptime));
        until_wall.into_iter().chain(until_uptime).min()
    }

    pub fn is_rare_job_due(&self, catalog: &Catalog, now: Now) -> bool {
        let rung = self
            .wall_alarms
            .iter()
            .take_while(|(at, _)| *at <= now.wall);
        (rung.filter_map(|(_, key)| catalog.get(*key))).any(Job::is_rare)
    }

    /// Returns whether the wall clock has stepped.
    pub fn notice_clock_step(&mut self, catalog: &mut Catalog, now: Now) -> bool {
        let Some(step) = self.clock_steps.notice(catalog, now) else {
            return false;
        };
        for key in catalog.all_keys().into_iter().filter(|_| step < 0) {
            self.prune(catalog, key, now);
            catalog.to_review.insert(key);
        }
        true
    }

    /// The calls that are past hope, with the cause.
    pub fn give_up_hung_calls(&mut self, now: Now) -> Vec<(Ticket, Outcome)> {
        let hung = self
            .nodes
            .expire_calls(self.settings.min_timeout, now.uptime);
        self.abandoned
            .extend(hung.iter().map(|(ticket, _)| *ticket));
        hung
    }

    /// Gives the next job in the queues its turn. `None` if no job can have one.
    pub fn step(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        may_call: bool,
        now: Now,
    ) -> Option<Step> {
        while let Some(key) =
            (self.rung_alarm(now)).or_else(|| next_to_review(catalog, dependencies))
        {
            self.review(catalog, dependencies, key, now);
        }
        let has_room = |class| may_call && self.nodes.pick(class, None, now.uptime).is_some();
        let (class, key) = self.queues.pop(has_room)?;
        let dispatched = self.dispatch(catalog, dependencies, (key, class), now);
        Some(dispatched.unwrap_or(Step {
            key,
            progressed: Progressed::default(),
            order: None,
        }))
    }

    fn rung_alarm(&self, now: Now) -> Option<JobKey> {
        let wall = self.wall_alarms.first().filter(|(at, _)| *at <= now.wall);
        let uptime = self
            .uptime_alarms
            .first()
            .filter(|(at, _)| *at <= now.uptime);
        wall.map(|(_, key)| *key).or(uptime.map(|(_, key)| *key))
    }

    /// Returns whether it had one, and so isn't queued.
    pub fn clear_alarm(&mut self, key: JobKey, job: &mut Job) -> bool {
        let alarm = job.alarm.take().inspect(|alarm| {
            alarm.wall.map(|at| self.wall_alarms.remove(&(at, key)));
            alarm.uptime.map(|at| self.uptime_alarms.remove(&(at, key)));
        });
        alarm.is_some()
    }

    /// Queues a job that isn't queued, or sets its alarm.
    fn review(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        key: JobKey,
        now: Now,
    ) {
        dependencies.follow_unanswered(catalog, key);
        let Some(job) = catalog.get_mut(key) else {
            return;
        };
        job.note_to_do(now);
        if self.clear_alarm(key, job)
            && let Some(Next::Call(_, class, _)) =
                self.call_or_wait(catalog, dependencies, key, now)
        {
            self.queues.push(class, key);
        }
    }

    /// What a job could do now. Unless that is a call, it is left waiting for its alarm.
    fn call_or_wait(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        key: JobKey,
        now: Now,
    ) -> Option<Next> {
        catalog
            .get_mut(key)?
            .plan_second_pass(self.settings.grace, now);
        let following = catalog.get(key)?.successor_if_due(now);
        // Waiting for a CQ with a delay is no miss.
        let wait = following.map(|one| {
            dependencies
                .can_run_at(catalog, key, &one)
                .0
                .saturating_sub(one.execution.0)
        });
        if let Some(skip) = wait.and_then(|wait| catalog.get_mut(key)?.skip_missed(wait, now)) {
            dependencies.follow_skip(catalog, key, skip);
        }
        let job = catalog.get(key)?;
        let next = job.next(now, |times| {
            dependencies.blocker(catalog, key, times).is_some()
        });
        if let Next::Wait(alarm) = next {
            self.wall_alarms.extend(alarm.wall.map(|at| (at, key)));
            self.uptime_alarms.extend(alarm.uptime.map(|at| (at, key)));
            catalog.get_mut(key)?.alarm = Some(alarm);
        }
        Some(next)
    }

    /// Takes a job's next step in a slot of `class`, unless it was paused or missed while queued.
    fn dispatch(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        (key, class): (JobKey, Class),
        now: Now,
    ) -> Option<Step> {
        let Next::Call(kind, _, attempt) = self.call_or_wait(catalog, dependencies, key, now)?
        else {
            return None;
        };
        catalog.to_review.insert(key);
        let job = catalog.get_mut(key)?;
        job.alarm = Some(Default::default());
        let node = self
            .nodes
            .pick(class, job.avoids(kind), now.uptime)?
            .clone();
        let ticket = self.nodes.next_ticket();
        let slots = match kind == RunKind::Backfill && self.queues.is_empty() {
            true => self.nodes.spare_slots(now.uptime),
            false => 1,
        };
        let counts_months = self.nodes.release.counts_months_in_request_zone();
        let room = Room {
            slots,
            counts_months,
        };
        let (progressed, order) = job.step(kind, attempt, (ticket, room, self.settings), now);
        let allowed = order.as_ref().map(|order| match order {
            Order::Call(request) => Duration::from_millis(request.timeout.unsigned_abs()),
            Order::Calls(all) => Duration::from_millis(all[0].timeout.unsigned_abs()),
            Order::Revise(revise) => {
                revise.timeout.saturating_mul(QUERIES_PER_REVISION) + WRITE_LIMIT
            }
        });
        match allowed {
            Some(allowed) => self
                .nodes
                .start(&node, key, class, now.uptime, allowed + REPLY_SLACK),
            None => catalog.changed(key),
        }
        Some(Step {
            key,
            progressed,
            order: order.map(|order| (ticket, node, order)),
        })
    }

    pub fn end_call(
        &mut self,
        catalog: &mut Catalog,
        ticket: Ticket,
        outcome: Outcome,
        now: Now,
    ) -> Option<(JobKey, Progressed)> {
        let (key, ending) = self.end(ticket, Some(&outcome), now)?;
        Some((
            key,
            catalog
                .get_mut(key)?
                .end_call(ticket, outcome, ending, now)?,
        ))
    }

    pub fn end_revision(
        &mut self,
        catalog: &mut Catalog,
        ticket: Ticket,
        end: RevisionEnd,
        now: Now,
    ) -> Option<(JobKey, Progressed)> {
        let (key, ending) = self.end(ticket, None, now)?;
        Some((
            key,
            catalog
                .get_mut(key)?
                .end_revision(ticket, end, ending, now)?,
        ))
    }

    fn end(
        &mut self,
        ticket: Ticket,
        outcome: Option<&Outcome>,
        now: Now,
    ) -> Option<(JobKey, Ending)> {
        let flight = self.nodes.end(ticket)?;
        outcome.inspect(|outcome| self.nodes.learn(&flight, outcome, now.uptime));
        let ending = Ending {
            node: (flight.node, flight.node_name),
            took: now.uptime.saturating_sub(flight.started),
            jitter: self.rng.f64(),
        };
        Some((flight.job, ending))
    }

    /// Gives up the calls that a change has made needless.
    pub fn prune(&mut self, catalog: &mut Catalog, key: JobKey, now: Now) {
        let tickets = (catalog.get_mut(key)).map_or_else(Vec::new, |job| job.prune(now));
        // Its other lanes have been waiting for these calls.
        catalog
            .to_review
            .extend((!tickets.is_empty()).then_some(key));
        self.abandon(tickets);
    }

    pub fn abandon(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        for ticket in tickets {
            self.nodes.end(ticket);
            self.abandoned.push(ticket);
        }
    }
}

fn next_to_review(catalog: &mut Catalog, dependencies: &Dependencies) -> Option<JobKey> {
    while let Some(key) = catalog.progressed.pop_first() {
        catalog.to_review.insert(key);
        catalog
            .to_review
            .extend(&dependencies.links(key).dependants);
    }
    catalog.to_review.pop_first()
}
