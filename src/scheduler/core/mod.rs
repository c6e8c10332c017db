//! The scheduler's decisions. It is told what happened and the time, and returns what to do.

mod journal;
mod progress;
mod reports;
mod steering;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::journal::Journal;
pub use self::journal::Totals;
use super::clock::Now;
use super::executor::Outcome;
use super::job::{Activity, Alarm, Class, Ending, Job, JobKey, Lane, Step};
use super::nodes::{Nodes, Ticket};
use super::queues::Queues;
use crate::calendar::{Index, Precision, Timestamp};
use crate::cq::{Entry, History};
use crate::store::{Advance, Record};
use crate::wire::{Endpoint, TExecuteCQ};

/// The longest sleep. Waking this often is what makes timers survive suspend and clock steps.
const TICK: Duration = Duration::from_secs(1);
/// How long after a call's timeout its reply may still come.
const REPLY_SLACK: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Calls at a time on each DataNode; at least 1.
    pub concurrency: usize,
    pub min_timeout: Duration,
}

#[derive(Debug)]
pub enum Action {
    Send {
        ticket: Ticket,
        node: Endpoint,
        request: TExecuteCQ,
    },
    /// Stop the call, whether or not it was sent yet.
    Abandon(Ticket),
    /// Write this progress and report with [`Core::saved`]. One write is under way at a time.
    Save(Vec<Advance>),
    /// The same for histories, and [`Core::recorded`]. No run waits for it.
    Record(Vec<Record>),
}

pub struct Core {
    settings: Settings,
    precision: Precision,
    rng: fastrand::Rng,
    keys: BTreeMap<String, JobKey>,
    last_key: JobKey,
    /// Boxed, since rising keys leave the tree's nodes half empty.
    jobs: BTreeMap<JobKey, Box<Job>>,
    /// How many CQs each user has, so that the check on owners needn't visit them all.
    owners: BTreeMap<String, usize>,
    /// The CQs that run after the one with this id, whether or not that exists.
    followers: BTreeMap<String, BTreeSet<JobKey>>,
    /// Followers whose wait may be over.
    stirred: BTreeSet<JobKey>,
    moved_backfills: BTreeSet<JobKey>,
    journal: Journal,
    wall_alarms: BTreeSet<(Timestamp, JobKey)>,
    uptime_alarms: BTreeSet<(Duration, JobKey)>,
    queues: Queues,
    nodes: Nodes,
    unsaved: BTreeSet<JobKey>,
    saving: Option<Vec<(JobKey, Index)>>,
    save_at: Duration,
    gathers_until: Duration,
    save_error: Option<String>,
    draining: bool,
    actions: Vec<Action>,
}

impl Core {
    pub fn new(settings: Settings, precision: Precision, seed: u64) -> Self {
        Self {
            settings,
            precision,
            rng: fastrand::Rng::with_seed(seed),
            keys: BTreeMap::new(),
            last_key: JobKey(0),
            jobs: BTreeMap::new(),
            owners: BTreeMap::new(),
            followers: BTreeMap::new(),
            stirred: BTreeSet::new(),
            moved_backfills: BTreeSet::new(),
            journal: Journal::default(),
            wall_alarms: BTreeSet::new(),
            uptime_alarms: BTreeSet::new(),
            queues: Queues::default(),
            nodes: Nodes::new(settings.concurrency),
            unsaved: BTreeSet::new(),
            saving: None,
            save_at: Duration::ZERO,
            gathers_until: Duration::ZERO,
            save_error: None,
            draining: false,
            actions: Vec::new(),
        }
    }

    /// Schedules an entry that is in the store.
    pub fn add(&mut self, entry: Entry, history: History, now: Now) {
        self.remove(&entry.definition.id);
        self.last_key.0 += 1;
        self.keys.insert(entry.definition.id.clone(), self.last_key);
        let user = entry.definition.user.clone();
        *self.owners.entry(user).or_default() += 1;
        let job = Job::new(entry, history, self.precision);
        self.jobs.insert(self.last_key, Box::new(job));
        self.share_histories();
        self.link(self.last_key);
        self.stir_followers(self.last_key);
        self.review(self.last_key, now);
    }

    pub fn remove(&mut self, id: &str) {
        if let Some(key) = self.keys.remove(id) {
            self.halt(key);
            self.unlink(key);
            self.journal.forget(key);
            if let Some(job) = self.jobs.remove(&key)
                && let Some(count) = self.owners.get_mut(&job.entry.definition.user)
            {
                *count -= 1;
                if *count == 0 {
                    self.owners.remove(&job.entry.definition.user);
                }
            }
        }
    }

    /// Stops a CQ while its removal is being written, or starts it again if that failed.
    pub fn set_leaving(&mut self, id: &str, leaving: bool, now: Now) {
        if let Some((key, job)) = self.find(id) {
            job.leaving = leaving;
            self.halt(key);
            self.review(key, now);
        }
    }

    pub fn set_nodes(&mut self, nodes: &[crate::iotdb::Node], now: Now) {
        self.nodes.update(nodes, now.uptime);
    }

    pub fn answered(&mut self, ticket: Ticket, outcome: Outcome, now: Now) {
        let Some(flight) = self.nodes.end(ticket) else {
            return;
        };
        self.nodes.learn(&flight, &outcome, now.uptime);
        let Some(job) = self.jobs.get_mut(&flight.job) else {
            return;
        };
        let Activity::Calling(_, lane) = job.activity else {
            return;
        };
        job.activity = Activity::Waiting(Alarm::default());
        let error = outcome.into_error();
        if error.is_some() {
            job.avoid = Some(flight.node);
        }
        let took = now.uptime.saturating_sub(flight.started);
        self.end_call(flight.job, lane, Some(flight.node_name), took, error, now);
    }

    fn end_call(
        &mut self,
        key: JobKey,
        lane: Lane,
        node: Option<Arc<str>>,
        took: Duration,
        error: Option<String>,
        now: Now,
    ) {
        let jitter = self.rng.f64();
        let ending = Ending {
            node,
            took,
            error,
            jitter,
        };
        let job = self.jobs.get_mut(&key);
        if let Some(run) = job.and_then(|job| job.end_call(lane, ending, now)) {
            if lane == Lane::Backfill {
                self.moved_backfills.insert(key);
            }
            self.record(key, run);
            self.stir_followers(key);
        }
        self.review(key, now);
    }

    /// Starts no more calls.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    pub fn is_drained(&self) -> bool {
        let written = self.unsaved.is_empty() || self.save_error.is_some();
        let written = written && self.saving.is_none() && self.journal.is_written();
        self.draining && self.nodes.is_idle() && written
    }

    /// What to do now. Call it after every other method, and after [`Core::sleep`] at the latest.
    pub fn poll(&mut self, now: Now) -> Vec<Action> {
        for (ticket, outcome) in self.nodes.sweep(self.settings.min_timeout, now.uptime) {
            self.actions.push(Action::Abandon(ticket));
            self.answered(ticket, outcome, now);
        }
        while let Some(key) = self.rung_alarm(now).or_else(|| self.stirred.pop_first()) {
            self.review(key, now);
        }
        while !self.draining
            && let Some((class, key)) = self
                .queues
                .pop(|class| self.nodes.pick(class, None, now.uptime).is_some())
        {
            self.dispatch(key, class, now);
        }
        self.start_save(now);
        self.start_record(now);
        std::mem::take(&mut self.actions)
    }

    pub fn sleep(&self, now: Now) -> Duration {
        let until_wall = self.wall_alarms.first().map(|(at, _)| {
            let ticks = at.0.saturating_sub(now.wall.0).max(0);
            let nanos = ticks.saturating_mul(self.precision.nanos_per_tick());
            Duration::from_nanos(nanos.unsigned_abs())
        });
        let until_uptime = self.uptime_alarms.first();
        let until_uptime = until_uptime.map(|(at, _)| at.saturating_sub(now.uptime));
        until_wall
            .into_iter()
            .chain(until_uptime)
            .chain(self.gathering_time(now))
            .fold(TICK, Duration::min)
    }

    fn find(&mut self, id: &str) -> Option<(JobKey, &mut Job)> {
        let key = *self.keys.get(id)?;
        Some((key, self.jobs.get_mut(&key)?))
    }

    fn job(&self, id: &str) -> Option<&Job> {
        Some(self.jobs.get(self.keys.get(id)?)?)
    }

    fn rung_alarm(&self, now: Now) -> Option<JobKey> {
        let wall = self.wall_alarms.first().filter(|(at, _)| *at <= now.wall);
        let uptime = self
            .uptime_alarms
            .first()
            .filter(|(at, _)| *at <= now.uptime);
        wall.map(|(_, key)| *key).or(uptime.map(|(_, key)| *key))
    }

    /// Takes a job off its alarm, its queue or its call.
    fn halt(&mut self, key: JobKey) {
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        match std::mem::replace(&mut job.activity, Activity::Waiting(Alarm::default())) {
            Activity::Waiting(alarm) => {
                alarm.wall.map(|at| self.wall_alarms.remove(&(at, key)));
                alarm.uptime.map(|at| self.uptime_alarms.remove(&(at, key)));
            }
            Activity::Queued => self.queues.remove(key),
            Activity::Calling(ticket, _) => {
                self.nodes.end(ticket);
                self.actions.push(Action::Abandon(ticket));
            }
        }
    }

    /// Queues a waiting job, or sets its alarm.
    fn review(&mut self, key: JobKey, now: Now) {
        let activity = self.jobs.get(&key).map(|job| job.activity);
        if matches!(activity, Some(Activity::Waiting(_))) {
            self.halt(key);
            if let Some((_, class, job)) = self.ready_or_wait(key, now) {
                job.activity = Activity::Queued;
                self.queues.push(class, key);
            }
        }
    }

    /// The call that a job could make now. Without one, it is left waiting for its alarm.
    fn ready_or_wait(&mut self, key: JobKey, now: Now) -> Option<(Lane, Class, &mut Job)> {
        if let Some(skip) = self.jobs.get_mut(&key)?.skip_missed(now, self.precision) {
            self.record(key, skip);
            self.stir_followers(key);
        }
        let job = self.jobs.get(&key)?;
        let step = job.next_step(now, |window| self.blocker(job, window).is_some());
        let job = self.jobs.get_mut(&key)?;
        if job.awaits_save {
            self.unsaved.insert(key);
            self.save_at = Duration::ZERO;
        }
        match step {
            Step::Call(lane, class) => Some((lane, class, job)),
            Step::Wait(alarm) => {
                self.wall_alarms.extend(alarm.wall.map(|at| (at, key)));
                self.uptime_alarms.extend(alarm.uptime.map(|at| (at, key)));
                job.activity = Activity::Waiting(alarm);
                None
            }
        }
    }

    /// Sends a job's next call in a slot of `class`, unless it was paused or missed while queued.
    fn dispatch(&mut self, key: JobKey, class: Class, now: Now) {
        let min_timeout = self.settings.min_timeout;
        let Some((lane, _, job)) = self.ready_or_wait(key, now) else {
            return;
        };
        job.activity = Activity::Waiting(Alarm::default());
        let request = match job.request(lane, min_timeout, now) {
            Ok(Some(request)) => request,
            Ok(None) => return self.review(key, now),
            Err(cause) => return self.end_call(key, lane, None, Duration::ZERO, Some(cause), now),
        };
        let avoid = job.avoid.clone();
        let Some(node) = self.nodes.pick(class, avoid.as_ref(), now.uptime).cloned() else {
            return self.review(key, now);
        };
        let allowed = Duration::from_millis(request.timeout.unsigned_abs()) + REPLY_SLACK;
        let ticket = self.nodes.start(&node, key, class, now.uptime, allowed);
        if let Some(job) = self.jobs.get_mut(&key) {
            job.activity = Activity::Calling(ticket, lane);
        }
        self.actions.push(Action::Send {
            ticket,
            node,
            request,
        });
    }
}
