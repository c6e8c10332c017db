//! `recheck`: verifies and repairs a CQ's recent periods without being asked.

use std::time::Duration;

use super::Core;
use super::checks::{Judged, Purpose};
use crate::calendar::Timestamp;
use crate::cq::TimeRange;
use crate::engine::checks::{CheckError, Errand};
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::queues::JobKey;

/// Between two passes over one CQ.
const PASS_PAUSE: Duration = Duration::from_secs(10);
/// By what each pass in turn divides the horizon. Late points are mostly recent ones.
const DIVISORS: [i64; 8] = [1, 16, 4, 16, 4, 16, 4, 16];

impl Core {
    /// Starts anew with the whole horizon.
    pub(super) fn want_recheck(&mut self, key: JobKey, now: Now) {
        self.checks.rechecks.forget(key);
        if let Some(job) = self
            .jobs
            .get_mut(&key)
            .filter(|job| job.record.steering.recheck.is_some())
        {
            job.notes_mut().recheck = (0, None);
            self.checks
                .rechecks
                .want(key, now.uptime + Duration::from_nanos(1));
        }
    }

    pub(super) fn start_recheck(&mut self, now: Now) {
        let has_other_work = !self.queues.is_empty()
            || self.nodes.has_late_calls()
            || !self.checks.under_way.is_empty();
        while !has_other_work && let Some((key, _)) = self.checks.rechecks.pop(now.uptime) {
            let Some(job) = self
                .jobs
                .get(&key)
                .filter(|job| job.record.steering.recheck.is_some())
            else {
                continue;
            };
            let mut rest = pass(job, now).filter(|_| may_recheck(job));
            while let Some(stretch) = rest.as_ref().and_then(|rest| {
                let at_rest = job.at_rest([rest.clone()]);
                let first = at_rest.iter().next()?.0;
                job.stretch(&first, false, now)
            }) {
                let comparison = (stretch.unchecked.is_none())
                    .then(|| self.comparison(job, &stretch))
                    .flatten();
                let Some((compare, scope)) = comparison else {
                    rest = rest.map(|rest| stretch.periods.end..rest.end);
                    continue;
                };
                if self.blocker(key, job, &scope.periods).is_some() {
                    rest = rest.map(|rest| scope.periods.end..rest.end);
                    continue;
                }
                self.checks.rechecks.begin();
                return self.start_check(
                    key,
                    Purpose::Recheck,
                    Errand::Compare(compare),
                    Some(scope),
                    now,
                );
            }
            self.end_pass(key, now);
        }
    }

    fn end_pass(&mut self, key: JobKey, now: Now) {
        if let Some(job) = self.jobs.get_mut(&key) {
            let (number, _) = job.notes().recheck;
            job.notes_mut().recheck = ((number + 1) % DIVISORS.len(), None);
            self.checks.rechecks.want(key, now.uptime + PASS_PAUSE);
        }
    }

    pub(super) fn end_recheck(
        &mut self,
        key: JobKey,
        result: Result<Option<Judged>, CheckError>,
        now: Now,
    ) {
        let (Some(job), Ok(judged)) = (self.jobs.get_mut(&key), result) else {
            return self.checks.rechecks.want(key, now.uptime + PASS_PAUSE);
        };
        self.checks.rechecks.want(key, now.uptime);
        let Some(mut judged) =
            judged.filter(|_| job.record.steering.recheck.is_some() && may_recheck(job))
        else {
            return;
        };
        job.notes_mut().recheck.1 = Some(judged.scope.periods.end);
        let (job, periods) = (&self.jobs[&key], &judged.scope.periods);
        if self.blocker(key, job, periods).is_none() {
            // Two CQs would write over each other for ever, and a known extra row waits for its sweep.
            let unswept = &job.record.progress.ledger.to_sweep;
            let awaits_sweep = |time| unswept.iter().any(|(periods, ())| periods.contains(&time));
            (judged.differences).retain(|one| {
                !judged.shared.contains(&one.series)
                    && (one.right.is_some() || !awaits_sweep(one.time))
            });
            self.repair_found(key, &judged, "recheck", now);
        }
    }
}

fn may_recheck(job: &Job) -> bool {
    job.record.state.runs() && job.notes().denial.is_none() && job.notes().flaw.is_none()
}

/// What is left of the pass that is under way. It covers the periods that reach into the horizon.
fn pass(job: &Job, now: Now) -> Option<TimeRange> {
    let (horizon, schedule) = (job.record.steering.recheck?, job.cq.schedule());
    let oldest = schedule
        .zone()
        .apply(now.wall, horizon, -1, schedule.precision())
        .ok()?;
    let ((number, at), end) = (job.notes().recheck, job.settled().end);
    let length = Some(end.0.saturating_sub(oldest.0)).filter(|length| *length > 0)?;
    let start = Timestamp(end.0 - (length / DIVISORS[number]).max(1));
    Some(at.unwrap_or_else(|| job.cq.period_of(start).start)..end)
}
