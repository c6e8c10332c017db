//! Routes calls and revisions, and what comes of them.

use tracing::info;

use super::{Action, Core, WorkId};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, RunKind};
use crate::engine::clock::Now;
use crate::engine::durability::AfterSaving;
use crate::engine::job::{Order, Progressed, RevisionEnd};
use crate::engine::key::{JobKey, Ticket};
use crate::engine::revisions::Next;
use crate::engine::scheduler::Step;
use crate::iotdb::{DataNodes, Outcome, Replicas};

/// Steps that need no call could otherwise keep one poll going for ever.
const STEPS_PER_POLL_MAX: usize = 1_000;
/// A DataNode that crashes loses the points of up to about 20 s.
const LOST_POINTS_S: i64 = 60;
/// A replica can lose all that it had not flushed, which IoTDB does about every ten minutes.
const REPLICA_LOST_POINTS_S: i64 = 720;

impl Core {
    pub(super) fn start_runs(&mut self, now: Now) {
        for (ticket, outcome) in self.scheduler.give_up_hung_calls(now) {
            self.answered(ticket, outcome, now);
        }
        self.dependencies.update(&mut self.catalog);
        // A TTL that was set a moment ago would spoil rows that take long to come again.
        if self.scheduler.is_rare_job_due(&self.catalog, now) {
            self.cluster.expire(now);
        }
        let may_call = self.stopping_since.is_none() && self.cluster.is_fresh(now);
        self.has_more = (0..STEPS_PER_POLL_MAX).all(|_| {
            let step = self
                .scheduler
                .step(&mut self.catalog, &self.dependencies, may_call, now);
            step.map(|step| self.take_step(step, now)).is_some()
        });
    }

    fn take_step(
        &mut self,
        Step {
            key,
            progressed,
            order,
        }: Step,
        now: Now,
    ) {
        if progressed.expired.is_some() || progressed.ended.is_some() {
            self.progressed(key, progressed, now);
        }
        match order {
            Some((ticket, node, Order::Call(request))) => {
                self.actions.push(Action::Send(ticket, node, request))
            }
            Some((ticket, node, Order::Calls(calls))) => {
                let mut nodes = vec![node];
                nodes.extend(
                    self.scheduler
                        .nodes
                        .share(ticket, calls.len() - 1, now.uptime),
                );
                self.actions.push(Action::SendAll(ticket, nodes, calls));
            }
            Some((ticket, node, Order::Revise(step))) => {
                let next = self.revisions.begin(
                    &mut self.catalog,
                    (&self.dependencies, &self.cluster),
                    (key, ticket, node),
                    *step,
                    now,
                );
                self.revise(ticket, Some(next), now);
            }
            None => {}
        }
    }

    pub(super) fn answered(&mut self, ticket: Ticket, outcome: Outcome, now: Now) {
        if let Some((key, progressed)) =
            self.scheduler
                .end_call(&mut self.catalog, ticket, outcome, now)
        {
            self.progressed(key, progressed, now);
            self.flushes.distrust_call(&mut self.catalog, key, ticket);
        }
    }

    pub(super) fn revise(&mut self, ticket: Ticket, next: Option<Next>, now: Now) {
        match next.filter(|_| self.scheduler.nodes.is_flying(ticket)) {
            Some(Next::Do(operation)) => self
                .actions
                .push(Action::Do(WorkId::Run(ticket), Box::new(operation))),
            Some(Next::Save) => self.writer.after_saving(AfterSaving::Amend(ticket)),
            Some(Next::End(end)) => {
                if let Some((key, progressed)) =
                    self.scheduler
                        .end_revision(&mut self.catalog, ticket, end, now)
                {
                    self.progressed(key, progressed, now);
                }
            }
            None => {}
        }
    }

    fn progressed(&mut self, key: JobKey, progressed: Progressed, now: Now) {
        let Some(job) = self.catalog.get_mut(key) else {
            return;
        };
        self.checks.note_run(key, job, &progressed, now);
        if let Some(wrote) = &progressed.wrote {
            let (periods, rows) = (&wrote.periods, &wrote.rows);
            self.checks.note_write(
                key,
                &(periods.start.min(rows.start)..periods.end.max(rows.end)),
            );
            // It may have come, or got these periods, after the node went down.
            if job.replicas == Replicas::NodeDown && self.dependencies.reads_raw_points(key, job) {
                let losses = &self.cluster.losses;
                for lost in losses.times() {
                    job.doubt_replicas_points(&lost, periods);
                }
                let is_clean = self.cluster.stops.are_clean();
                job.doubt_unseen_past(
                    losses.seen_from(),
                    periods,
                    is_clean,
                    self.settings.grace,
                    now,
                );
            }
            self.flushes.expect(key, job, wrote.kind, periods, now);
            self.dependencies.follow(&mut self.catalog, key, wrote);
        }
        // An undo settles the periods of a repeat that has failed.
        if (progressed.ended.as_ref()).is_some_and(|run| run.kind == RunKind::Backfill) {
            self.scheduler.prune(&mut self.catalog, key, now);
        }
        for run in progressed.expired.into_iter().chain(progressed.ended) {
            self.catalog.record(key, run);
        }
        self.catalog.changed(key);
    }

    pub(super) fn note_nodes(&mut self, nodes: &DataNodes, now: Now) {
        self.scheduler.nodes.update(&nodes.nodes, now.uptime);
        let was_clean = self.cluster.stops.are_clean();
        let upset = self.cluster.note_nodes(nodes, now);
        let is_one_down = nodes.replicas == Replicas::NodeDown;
        self.cluster.losses.note_nodes(is_one_down, now.wall);
        if is_one_down && !upset.has_crashed && !self.cluster.stops.are_clean() {
            self.cluster.losses.note_unseen_crash(now.wall);
        }
        if upset.has_new_replicas {
            self.dependencies.update(&mut self.catalog);
            for (key, job) in &mut self.catalog.jobs {
                let is_first =
                    std::mem::replace(&mut job.replicas, nodes.replicas) == Replicas::Single;
                // Nobody saw what the DataNodes did between two terms.
                if is_first
                    && self.checks.has_login
                    && self.dependencies.reads_raw_points(*key, job)
                {
                    job.doubt_unflushed_points();
                }
            }
            self.catalog.to_review.extend(self.catalog.all_keys());
        }
        if upset.has_crashed {
            if was_clean {
                // A late report of this stop must not take back the doubts from before it.
                (self.catalog.jobs.values_mut()).for_each(|job| job.note_returned_replica());
            }
            self.doubt_last_points(now);
        }
        if upset.has_returned {
            self.catalog
                .jobs
                .values_mut()
                .for_each(|job| job.note_returned_replica());
            // Or the next outage would have them written again, maybe from the replica that is back.
            self.flushes.hurry_all(now);
        }
        if upset.may_be_full {
            self.flushes.distrust_latest(&mut self.catalog, now);
        }
        if upset.has_restarted || upset.may_be_full {
            self.flushes
                .distrust_all(&mut self.catalog, self.scheduler.nodes.next_ticket());
        }
        if upset.has_restarted || self.cluster.why_not_whole().is_some() {
            let (checks, mut context) = self.checks();
            checks.distrust(&mut context, now);
            for ticket in self.revisions.reading() {
                let end = RevisionEnd::Waits("a DataNode was down during a revision".to_owned());
                self.revise(ticket, Some(Next::End(end)), now);
                self.scheduler.abandon([ticket]);
            }
        }
    }

    pub(super) fn note_stop(&mut self, node: i32, now: Now) {
        info!(node, "a DataNode has stopped cleanly");
        if self.cluster.stops.note_report(node, now.uptime) {
            self.cluster.losses.note_clean_stop();
            for (key, job) in &mut self.catalog.jobs {
                (self.catalog.unsaved).extend(job.trust_stopped_replica().then_some(*key));
            }
        }
    }

    fn doubt_last_points(&mut self, now: Now) {
        let seconds = match self.cluster.replicas {
            Replicas::Single => LOST_POINTS_S,
            _ => REPLICA_LOST_POINTS_S,
        };
        let ticks = seconds * self.catalog.precision.ticks_per_second();
        let since = Timestamp(now.wall.0.saturating_sub(ticks));
        self.cluster.losses.note_crash(since..now.wall);
        for (key, job) in &mut self.catalog.jobs {
            let is_doubted = match job.replicas {
                // The rows that it reads from another CQ are written again.
                _ if !self.dependencies.reads_raw_points(*key, job) => false,
                Replicas::Single => job.doubt_last_points(since),
                _ => job.doubt_replicas_points(&(since..now.wall), &ALL_TIME),
            };
            self.catalog.unsaved.extend(is_doubted.then_some(*key));
        }
    }
}
