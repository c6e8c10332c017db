//! Takes jobs from their alarms through the queues to the DataNodes.

use std::time::Duration;

use super::{Action, Core};
use crate::engine::clock::Now;
use crate::engine::job::{Ending, Next, Progressed};
use crate::engine::nodes::Ticket;
use crate::engine::queues::{Class, JobKey};
use crate::iotdb::Outcome;

/// How long after a call's timeout its reply may still come.
const REPLY_SLACK: Duration = Duration::from_secs(10);
/// Steps that need no call could otherwise keep one poll going for ever.
const STEPS_PER_POLL_MAX: usize = 1_000;

impl Core {
    pub(super) fn start_runs(&mut self, now: Now) {
        for (ticket, outcome) in self.nodes.sweep(self.settings.min_timeout, now.uptime) {
            self.actions.push(Action::Abandon(ticket));
            self.answered(ticket, outcome, now);
        }
        self.to_recheck.extend(self.graph.update(&self.keys));
        // A TTL that was set a moment ago would spoil rows that take long to come again.
        let rung = self
            .wall_alarms
            .iter()
            .take_while(|(at, _)| *at <= now.wall);
        if (rung.filter_map(|(_, key)| self.jobs.get(key))).any(|job| job.is_rare()) {
            self.surveys.expire(now);
        }
        let may_call = self.stopping_since.is_none() && self.surveys.is_fresh(now);
        self.has_more = (0..STEPS_PER_POLL_MAX).all(|_| {
            while let Some(key) = self.rung_alarm(now).or_else(|| self.to_recheck.pop_first()) {
                self.review(key, now);
            }
            let has_room = |class| may_call && self.nodes.pick(class, None, now.uptime).is_some();
            let next = self.queues.pop(has_room);
            next.map(|(class, key)| self.dispatch(key, class, now))
                .is_some()
        });
    }

    fn rung_alarm(&self, now: Now) -> Option<JobKey> {
        let wall = self.wall_alarms.first().filter(|(at, _)| *at <= now.wall);
        let uptime = self
            .uptime_alarms
            .first()
            .filter(|(at, _)| *at <= now.uptime);
        wall.map(|(_, key)| *key).or(uptime.map(|(_, key)| *key))
    }

    /// Queues a job that isn't queued, or sets its alarm.
    pub(super) fn review(&mut self, key: JobKey, now: Now) {
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        job.note_to_do(now);
        let alarm = job.alarm.take();
        self.want_sweep(key, now);
        let Some(alarm) = alarm else {
            return;
        };
        alarm.wall.map(|at| self.wall_alarms.remove(&(at, key)));
        alarm.uptime.map(|at| self.uptime_alarms.remove(&(at, key)));
        if let Some(Next::Call(_, class, _)) = self.call_or_wait(key, now) {
            self.queues.push(class, key);
        }
    }

    /// What a job could do now. Unless that is a call, it is left waiting for its alarm.
    fn call_or_wait(&mut self, key: JobKey, now: Now) -> Option<Next> {
        let following = self.jobs.get(&key)?.successor_if_due(now);
        // Waiting for a CQ with a delay is no miss.
        let wait =
            following.map(|one| self.can_run_at(key, &one).0.saturating_sub(one.execution.0));
        if let Some(skip) = wait.and_then(|wait| self.jobs.get_mut(&key)?.skip_missed(wait, now)) {
            self.record(key, skip);
            self.changed(key);
        }
        let job = self.jobs.get(&key)?;
        let next = job.next(now, |times| self.blocker(key, job, times).is_some());
        if let Next::Wait(alarm) = next {
            self.wall_alarms.extend(alarm.wall.map(|at| (at, key)));
            self.uptime_alarms.extend(alarm.uptime.map(|at| (at, key)));
            self.jobs.get_mut(&key)?.alarm = Some(alarm);
        }
        Some(next)
    }

    /// Takes a job's next step in a slot of `class`, unless it was paused or missed while queued.
    fn dispatch(&mut self, key: JobKey, class: Class, now: Now) -> Option<()> {
        let Next::Call(kind, _, attempt) = self.call_or_wait(key, now)? else {
            return None;
        };
        let job = self.jobs.get_mut(&key)?;
        job.alarm = Some(Default::default());
        self.to_recheck.insert(key);
        let node = self
            .nodes
            .pick(class, job.notes().avoid.as_ref(), now.uptime)?
            .clone();
        let ticket = self.nodes.next_ticket();
        let (progressed, request) =
            job.step(kind, attempt, (ticket, self.settings.min_timeout), now);
        if request.is_none() || progressed.expired.is_some() {
            self.progressed(key, progressed, now);
        }
        let request = request?;
        let allowed = Duration::from_millis(request.timeout.unsigned_abs()) + REPLY_SLACK;
        self.nodes.start(&node, key, class, now.uptime, allowed);
        self.actions.push(Action::Send(ticket, node, request));
        Some(())
    }

    pub(super) fn answered(&mut self, ticket: Ticket, outcome: Outcome, now: Now) {
        let Some(flight) = self.nodes.end(ticket) else {
            return;
        };
        self.nodes.learn(&flight, &outcome, now.uptime);
        let ending = Ending {
            outcome,
            node: (flight.node, flight.node_name),
            took: now.uptime.saturating_sub(flight.started),
            jitter: self.rng.f64(),
        };
        let job = self.jobs.get_mut(&flight.job);
        if let Some(progressed) = job.and_then(|job| job.end_call(ticket, ending, now)) {
            self.progressed(flight.job, progressed, now);
            self.distrust_call(flight.job, ticket);
        }
    }

    fn progressed(&mut self, key: JobKey, progressed: Progressed, now: Now) {
        // Its schema may be the cause.
        if (progressed.ended.as_ref()).is_some_and(|run| run.error.is_some()) {
            self.want_examination(key, now.uptime);
        }
        for run in progressed.expired.into_iter().chain(progressed.ended) {
            self.record(key, run);
        }
        if let Some((kind, periods, rows)) = progressed.wrote {
            self.checks.note_write(
                key,
                &(periods.start.min(rows.start)..periods.end.max(rows.end)),
            );
            self.expect_sweep(key, &progressed.ran_before);
            self.expect_flush(key, kind, &periods, now);
            self.note_partial(key, kind, &periods, &progressed.acknowledged);
            self.invalidate_dependants(key, kind, &rows);
        }
        self.changed(key);
    }

    /// Gives up all of a job's calls.
    pub(super) fn stop(&mut self, key: JobKey) {
        let tickets = self.jobs.get_mut(&key).map(|job| job.stop());
        self.abandon(tickets.into_iter().flatten());
    }

    /// Gives up the calls that a change has made needless.
    pub(super) fn prune(&mut self, key: JobKey, now: Now) {
        let tickets = (self.jobs.get_mut(&key)).map_or_else(Vec::new, |job| job.prune(now));
        // Its other lanes have been waiting for these calls.
        self.to_recheck.extend((!tickets.is_empty()).then_some(key));
        self.abandon(tickets);
    }

    pub(super) fn abandon(&mut self, tickets: impl IntoIterator<Item = Ticket>) {
        for ticket in tickets {
            self.nodes.end(ticket);
            self.actions.push(Action::Abandon(ticket));
        }
    }
}
