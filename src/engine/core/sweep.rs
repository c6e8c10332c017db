//! Deletes the rows that a query no longer gives, once their periods have run again.
//!
//! The periods are stored as to do before a row is deleted, and run once more after it. So no crash
//! and no point that arrives meanwhile can leave a right row missing, or a dependant unaware.

use std::time::Duration;

use tracing::{info, warn};

use super::Core;
use super::agenda::URGENT;
use super::checks::{AfterSaving, Judged, Purpose, keep, name_series};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, Run, RunKind, RunResult, Shape, TimeRange, overlap};
use crate::engine::checks::{CheckError, DELETE_LIMIT, Deletion, Errand};
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::queues::JobKey;

const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// What was found longer ago than this is looked at again before it is deleted.
const FINDING_AGE_MAX: Duration = Duration::from_secs(10);

impl Core {
    /// These periods may have rows from an earlier run.
    pub(super) fn expect_sweep(&mut self, key: JobKey, periods: &[TimeRange]) {
        let has_rows_to_lose = |job: &&mut Box<Job>| *job.cq.shape() != Shape::Total;
        if let Some(job) =
            (self.jobs.get_mut(&key).filter(has_rows_to_lose)).filter(|_| self.checks.has_login)
        {
            (periods.iter()).for_each(|one| job.record.progress.ledger.expect_sweep(one));
        }
    }

    /// Call it whenever a job's ledger has changed. A CQ that runs often takes turns with others.
    pub(super) fn want_sweep(&mut self, key: JobKey, now: Now) {
        if let Some(job) = self.jobs.get(&key).filter(|_| self.checks.has_login)
            && let Some(unswept) = job.record.progress.ledger.to_sweep.hull()
        {
            let at = match job.notes().sweeps_rest_until {
                until if until > now.uptime => until,
                _ if job.notes().repaired_until > Some(unswept.start) => URGENT,
                _ if job.is_rare() && job.record.steering.refresh_ms.is_none() => URGENT,
                _ => now.uptime + Duration::from_nanos(1),
            };
            self.checks.sweeps.want(key, at);
        }
    }

    /// Somebody waits for these jobs.
    pub(super) fn hurry_sweeps(&mut self, keys: &[JobKey]) {
        for &key in keys {
            if self.will_sweep(&self.jobs[&key], crate::cq::ALL_TIME.end) {
                self.checks.sweeps.want(key, URGENT);
            }
        }
    }

    /// Whether a sweep of periods before `end` is coming soon.
    pub(super) fn will_sweep(&self, job: &Job, end: Timestamp) -> bool {
        let notes = job.notes();
        self.checks.has_login
            && self.checks.error.is_none()
            && self.check_outage().is_none()
            && may_sweep(job)
            && !notes.is_sweep_stuck
            && job
                .to_sweep()
                .iter()
                .any(|(periods, ())| periods.start < end)
    }

    pub(super) fn start_sweep(&mut self, now: Now) {
        while let Some((key, due)) = self.checks.sweeps.pop(now.uptime) {
            while let Some(job) = self
                .jobs
                .get(&key)
                .filter(|job| may_sweep(job) && !job.notes().is_deleting)
                && let Some(periods) = job.to_sweep().hull()
                && let Some(stretch) = job.stretch(&periods, false, now)
            {
                let comparison =
                    (stretch.unchecked.is_none()).then(|| self.comparison(job, &stretch));
                let Some((compare, scope)) = comparison.flatten() else {
                    self.swept(key, [stretch.periods]);
                    continue;
                };
                if self.blocker(key, job, &scope.periods).is_some() {
                    self.put_off_sweep(key, now);
                } else {
                    self.checks.sweeps.begin();
                    self.start_check(
                        key,
                        Purpose::Sweep(due == URGENT),
                        Errand::Compare(compare),
                        Some(scope),
                        now,
                    );
                }
                break;
            }
        }
    }

    fn swept(&mut self, key: JobKey, periods: impl IntoIterator<Item = TimeRange>) {
        if let Some(job) = self.jobs.get_mut(&key) {
            (periods.into_iter()).for_each(|one| job.record.progress.ledger.to_sweep.clear(&one));
            self.writer.unsaved.insert(key);
        }
    }

    fn put_off_sweep(&mut self, key: JobKey, now: Now) {
        if let Some(job) = self.jobs.get_mut(&key) {
            let notes = job.notes_mut();
            (notes.is_sweep_stuck, notes.sweeps_rest_until) = (true, now.uptime + RETRY_PAUSE);
            self.checks.sweeps.forget(key);
            self.want_sweep(key, now);
        }
    }

    pub(super) fn end_sweep(
        &mut self,
        key: JobKey,
        is_urgent: bool,
        result: Result<Option<Judged>, CheckError>,
        now: Now,
    ) {
        let Some(job) = self.jobs.get(&key) else {
            return;
        };
        let judged = match result {
            Ok(Some(judged))
                if may_sweep(job) && self.blocker(key, job, &judged.scope.periods).is_none() =>
            {
                Some(judged)
            }
            Ok(None) => None,
            _ => return self.put_off_sweep(key, now),
        };
        if is_urgent {
            self.checks.sweeps.want(key, URGENT);
        }
        self.want_sweep(key, now);
        judged.and_then(|judged| self.delete_extra(key, judged, now));
    }

    fn delete_extra(&mut self, key: JobKey, judged: Judged, now: Now) -> Option<()> {
        let Judged {
            scope,
            mut differences,
            no_deleting,
            ..
        } = judged;
        let job = self.jobs.get_mut(&key)?;
        let still_due = job.to_sweep();
        let untouched = scope
            .untouched
            .within(&scope.periods)
            .map(|(periods, ())| periods);
        let swept =
            Vec::from_iter(untouched.flat_map(|periods| {
                Vec::from_iter(still_due.within(&periods).map(|(one, ())| one))
            }));
        keep(&mut differences, |one| {
            one.right.is_none() && swept.iter().any(|periods| periods.contains(&one.time))
        });
        let first = differences
            .first()
            .map(|one| (one.series.clone(), one.time));
        let obstacle = first.as_ref().and_then(|first| {
            let is_back = job.notes().last_deleted.as_ref() == Some(first);
            let cause = no_deleting.or_else(|| is_back.then(|| "they have come back after a deletion".to_owned()))?;
            Some(format!(
                "{} has rows from {} on that its query no longer gives, and they can't be deleted: {cause}",
                first.0,
                job.cq.schedule().zone().format(first.1, self.precision)
            ))
        });
        let notes = job.notes_mut();
        (notes.undeleted, notes.last_deleted, notes.is_sweep_stuck) = (obstacle, None, false);
        if notes.undeleted.is_some() {
            self.put_off_sweep(key, now);
            return None;
        }
        self.swept(key, swept);
        let notes = self.jobs.get_mut(&key)?.notes_mut();
        (notes.is_deleting, notes.last_deleted) = (true, Some(first?));
        for periods in self.repair(
            key,
            &scope,
            differences.iter().map(|one| one.time).collect(),
        ) {
            self.invalidate_dependants(key, RunKind::Rerun, &periods);
        }
        self.after_saving(AfterSaving::Delete(
            key,
            Deletion::of(&differences),
            now.uptime,
        ));
        Some(())
    }

    /// `found` is when the rows were found to be extra, unless the store has failed since.
    pub(super) fn start_deletion(
        &mut self,
        key: JobKey,
        deletions: Vec<Deletion>,
        found: Option<Duration>,
        now: Now,
    ) {
        let is_fresh = found.is_some_and(|at| now.uptime < at + FINDING_AGE_MAX);
        let is_safe = is_fresh && self.check_outage().is_none() && self.stopping_since.is_none();
        let Some(job) = self.jobs.get(&key).filter(|job| is_safe && may_sweep(job)) else {
            return self.let_run_again(key, false);
        };
        for Deletion {
            series,
            times,
            rows,
        } in &deletions
        {
            let series = Vec::from_iter(series.iter().map(Pattern::as_str));
            info!(cq = ?job.id(), times = %job.describe(times), rows, ?series, "deleting rows that its query no longer gives");
        }
        let errand = Errand::Delete(deletions.clone());
        self.start_check(key, Purpose::Delete(deletions), errand, None, now);
    }

    pub(super) fn call_off_deletions(&mut self, is_meant: impl Fn(JobKey) -> bool) {
        let is_it = |then: &mut (u64, AfterSaving)| matches!(then.1, AfterSaving::Delete(key, ..) if is_meant(key));
        for (_, then) in Vec::from_iter(self.checks.after_saving.extract_if(.., is_it)) {
            if let AfterSaving::Delete(key, ..) = then {
                self.let_run_again(key, false);
            }
        }
    }

    fn let_run_again(&mut self, key: JobKey, has_deleted: bool) {
        if let Some(job) = self.jobs.get_mut(&key) {
            let notes = job.notes_mut();
            notes.is_deleting = false;
            notes.last_deleted.take_if(|_| !has_deleted);
            self.to_recheck.insert(key);
        }
    }

    pub(super) fn end_deletion(
        &mut self,
        key: JobKey,
        deletions: &[Deletion],
        failure: Option<CheckError>,
        now: Now,
    ) {
        self.let_run_again(key, failure.is_none());
        let times = deletions.iter().map(|one| one.times.clone());
        let times = times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let Some((job, times)) = self.jobs.get_mut(&key).zip(times) else {
            return;
        };
        let last = job.cq.period_of(Timestamp(times.end.0 - 1));
        let periods = overlap(&(times.start..last.end), &job.settled()).unwrap_or(times.clone());
        let rows: u64 = deletions.iter().map(|one| one.rows).sum();
        let series = name_series(deletions.iter().flat_map(|one| &one.series));
        let verb = if failure.is_some() {
            "may have deleted"
        } else {
            "deleted"
        };
        let run = Run {
            note: Some(
                format!("{verb} {rows} row(s) of {series}, which its query no longer gives").into(),
            ),
            error: failure.as_ref().map(|cause| cause.to_string().into()),
            ..Run::without_call(RunKind::Rerun, RunResult::Deleted, &periods, now.wall)
        };
        if let Some(cause) = failure {
            warn!(cq = ?job.id(), %cause, "a deletion failed");
            job.expect_late_call(&times, now.uptime + DELETE_LIMIT);
            self.put_off_sweep(key, now);
        }
        self.record(key, run);
    }
}

fn may_sweep(job: &Job) -> bool {
    let reads_own_rows = (job.notes().flaw.as_ref()).is_some_and(|flaw| flaw.reads_own_rows);
    job.record.state.runs() && !job.is_leaving && job.notes().denial.is_none() && !reads_own_rows
}
