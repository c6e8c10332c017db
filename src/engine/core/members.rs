//! Tells each part of the CQs that come, change and go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::{error, info};

use super::Core;
use crate::cq::{Backfill, Footprint, LoggedClosing, Reason, Renaming, RunKind, TimeRange};
use crate::engine::catalog::{Broken, text_bytes};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Job, Replacement, WRITE_LIMIT};
use crate::engine::key::JobKey;
use crate::engine::scheduler::notice_fast_past;
use crate::store::Contents;

/// By id, the rows that dropped CQs' calls may still write, and until when. A new CQ of that id
/// repeats them.
pub(super) type LateCalls = BTreeMap<String, (TimeRange, Duration)>;

impl Core {
    /// A catalog that is over the limits is run all the same.
    pub(super) fn load(&mut self, mut contents: Contents, now: Now) {
        self.revisions.note_number(contents.last_revision);
        for entry in contents.entries {
            let history = contents.histories.remove(&entry.definition.id);
            match self.catalog.job_of(&entry, history.unwrap_or_default()) {
                Ok((job, footprint)) => self.add(Box::new(job), &footprint, false, now),
                Err(cause) => {
                    let (id, cause) = (entry.definition.id.clone(), cause.to_string());
                    self.catalog.broken.insert(
                        id,
                        Broken {
                            entry: Some(entry),
                            cause,
                        },
                    );
                }
            }
        }
        let damaged = contents.damaged.into_iter();
        (self.catalog.broken)
            .extend(damaged.map(|(id, cause)| (id, Broken { entry: None, cause })));
        for (id, Broken { cause, .. }) in &self.catalog.broken {
            error!(cq = ?id, ?cause, "this CQ can't run");
        }
        self.dependencies.find_stopped(&mut self.catalog);
    }

    pub(super) fn admit(&mut self, job: Box<Job>, now: Now) {
        let (cq, user) = (job.id(), &job.cq.definition().user);
        let (zone, next) = (job.cq.schedule().zone(), job.pending());
        let first_run = next.map(|window| zone.format(window.execution, self.catalog.precision));
        info!(?cq, ?user, first_run = %first_run.unwrap_or_default(), "created");
        let footprint = job.footprint();
        self.add(job, &footprint, true, now);
        self.dependencies.release(&mut self.catalog);
    }

    /// Schedules a CQ that is in the store, and allows for all that may have happened since the
    /// last term, or since its backup.
    fn add(&mut self, mut job: Box<Job>, footprint: &Footprint, is_new: bool, now: Now) {
        self.cluster
            .include_cq(job.cq.definition(), job.record.steering.user_id);
        self.revisions.note_number(job.timeline().last_revision());
        job.replicas = self.cluster.replicas;
        job.may_read_own_rows = footprint.reads(footprint);
        // Format 2 doesn't say what is final.
        if job.timeline().final_until().0 == i64::MIN {
            job.finalize(None);
        }
        // A DataNode may have crashed too. A clean stop flushes, and so leaves nothing to distrust.
        let is_unsaved = job.distrust_written();
        let begun = job
            .timeline()
            .owed()
            .iter()
            .filter(|(_, why)| why.has(Reason::Revision) || why.has(Reason::LateCall));
        let begun = begun.map(|(periods, _)| (periods, now.uptime + WRITE_LIMIT));
        for (rows, until) in Vec::from_iter(begun.chain(self.late_calls.remove(job.id()))) {
            job.expect_late_call(&rows, until);
        }
        job.expect_calls_of_last_term(self.settings.min_timeout, now);
        // With a login, a revision tells the readers before it writes.
        job.has_inherited_backfills =
            !self.checks.has_login && !job.timeline().backfills().iter().all(Backfill::is_finished);

        let key = self.catalog.add(job);
        self.catalog.unsaved.extend(is_unsaved.then_some(key));
        self.dependencies.insert(&self.catalog, key, footprint);
        self.cluster.assess(&mut self.catalog, key, now);
        notice_fast_past(&mut self.catalog, key, now);
        if let Some(job) = self.catalog.get_mut(key) {
            self.checks.want_examination(key, job, is_new, now);
            self.checks.want_watch(key, now);
            self.checks.want_recheck(key, job, now);
        }
    }

    pub(super) fn remove(&mut self, id: &str, now: Now) {
        info!(cq = ?id, "dropped");
        let Some((key, mut job)) = self.catalog.remove(id) else {
            return;
        };
        let footprint = job.footprint();
        self.scheduler.clear_alarm(key, &mut job);
        self.dependencies.remove(&self.catalog, key, &footprint);
        self.flushes.adopt_rows(key, &footprint, now);
        self.revisions.forget(key);
        self.watchers.remove(&key);
        self.late_calls.retain(|_, (_, until)| *until > now.uptime);
        self.late_calls
            .extend(job.late_call().map(|late| (id.to_owned(), late)));
    }

    pub(super) fn rename(&mut self, key: JobKey, renaming: &Renaming) -> Option<()> {
        info!(cq = ?renaming.from.id, to = ?renaming.to, "renamed");
        let footprint = self.catalog.get(key)?.footprint();
        self.dependencies.remove(&self.catalog, key, &footprint);
        for other in self.catalog.rename(key, renaming)? {
            self.dependencies.steer(other, self.catalog.get(other)?);
        }
        self.dependencies.insert(&self.catalog, key, &footprint);
        self.dependencies.update(&mut self.catalog);
        self.dependencies.release(&mut self.catalog);
        Some(())
    }

    pub(super) fn note_closing(&mut self, logged: &LoggedClosing) {
        self.revisions.note_number(logged.revision);
        self.catalog.closings.add(logged);
        let targets = Vec::from_iter(logged.closing.patterns());
        let replaced = (self.catalog.jobs.iter())
            .filter(|(_, job)| !job.timeline().earlier_queries().is_empty());
        let writers = self.dependencies.graph.writers(&targets);
        for key in BTreeSet::from_iter(writers.chain(replaced.map(|(key, _)| *key))) {
            self.catalog.follow_closings(key);
            self.dependencies.follow_closing(&mut self.catalog, key);
        }
    }

    /// Stops a CQ while its removal or replacement is being written, or starts it again.
    pub(super) fn set_halted(&mut self, key: JobKey, is_halted: bool, now: Now) {
        if let Some(job) = self.catalog.get_mut(key) {
            job.is_halted = is_halted;
            self.scheduler.abandon(job.stop());
            self.catalog.to_review.insert(key);
            self.dependencies.follow_halt(&mut self.catalog, key, now);
            let (checks, mut context) = self.checks();
            checks.stop(&mut context, key, now);
        }
    }

    /// Applies a change that the store now has.
    pub(super) fn apply(&mut self, key: JobKey, change: &Change, now: Now) -> Option<()> {
        let job = self.catalog.get(key)?;
        change.log(job);
        let (old, next) = (job.record.steering.clone(), job.record.progress.next);
        if matches!(change, Change::CancelBackfills) {
            self.dependencies.follow_cancel(&mut self.catalog, key);
        }
        match change {
            Change::Replace(new) => self.replace(key, new, now)?,
            _ => self
                .catalog
                .get_mut(key)
                .map(|job| job.record.apply(&job.cq, change))?,
        }
        self.catalog.follow_options(key);
        let job = self.catalog.get_mut(key)?;
        job.cq.set_delay(job.record.steering.delay_ms);
        self.dependencies.steer(key, job);
        if job.record.steering.recheck != old.recheck || change.cq().is_some() {
            self.checks.want_recheck(key, job, now);
        }
        let has_moved = job.record.progress.next != next;
        // What a revision has found out may be for the backfill that this one replaces.
        let has_new_backfill = matches!(change, Change::StartBackfill(..) | Change::Replace(_));
        let restarted = [
            (RunKind::Scheduled, has_moved),
            (
                RunKind::Refresh,
                has_moved || job.record.steering.refresh_ms != old.refresh_ms,
            ),
            (
                RunKind::Backfill,
                has_new_backfill && job.is_revising(RunKind::Backfill),
            ),
        ];
        let restarted = restarted.into_iter().filter(|(_, restarts)| *restarts);
        self.scheduler.abandon(Vec::from_iter(
            restarted.filter_map(|(kind, _)| job.empty(kind)),
        ));
        if has_new_backfill || has_moved {
            job.forget_clearances();
        }
        let skip = job
            .skipped_since(next, now)
            .filter(|_| change.cq().is_none());
        skip.into_iter()
            .for_each(|skip| self.dependencies.follow_skip(&mut self.catalog, key, skip));
        self.cluster.assess(&mut self.catalog, key, now);
        self.scheduler.prune(&mut self.catalog, key, now);
        self.catalog.changed(key);
        self.dependencies.update(&mut self.catalog);
        Some(())
    }

    fn replace(&mut self, key: JobKey, new: &Replacement, now: Now) -> Option<()> {
        self.set_halted(key, false, now);
        let job = self.catalog.get(key)?;
        let (old, old_bytes) = (job.footprint(), text_bytes(job.cq.definition()));
        let footprint = crate::sql::footprint(&new.cq.definition().query_body);
        let stops = self
            .dependencies
            .stops(&self.catalog, key, Some(&footprint.targets));
        self.dependencies.remove(&self.catalog, key, &old);
        self.flushes.keep_targets(key, &old, now);
        self.revisions.forget(key);
        self.catalog
            .count_replacement(old_bytes, new.cq.definition());
        self.cluster
            .include_cq(new.cq.definition(), new.steering.user_id);

        let job = self.catalog.get_mut(key)?;
        job.take_statement(new);
        job.may_read_own_rows = footprint.reads(&footprint);
        self.checks.want_examination(key, job, true, now);
        self.catalog.follow_closings(key);
        self.dependencies.insert(&self.catalog, key, &footprint);
        self.dependencies.stop(&mut self.catalog, stops);
        self.dependencies.release(&mut self.catalog);
        Some(())
    }
}
