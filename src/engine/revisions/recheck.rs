//! `recheck`: verifies and repairs a CQ's recent periods without being asked.

use std::time::Duration;

use super::agenda::SOON;
use super::checker::{Checks, Purpose};
use super::findings::{Context, Findings};
use crate::calendar::Timestamp;
use crate::cq::{Cause, Ranges, TimeRange};
use crate::engine::checks::{CheckError, Errand};
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::key::JobKey;

/// Between two passes over one CQ.
const PASS_PAUSE: Duration = Duration::from_secs(10);
/// By what each pass in turn divides the horizon. Late points are mostly recent ones.
const DIVISORS: [i64; 8] = [1, 16, 4, 16, 4, 16, 4, 16];

impl Checks {
    /// Starts anew with the whole horizon.
    pub fn want_recheck(&mut self, key: JobKey, job: &Job, now: Now) {
        self.rechecks.forget(key);
        self.passes.remove(&key);
        if job.record.steering.recheck.is_some() {
            self.rechecks.want(key, now.uptime + SOON);
        }
    }

    pub(super) fn start_recheck(&mut self, context: &Context<'_>, now: Now) {
        let catalog = &*context.catalog;
        while let Some(key) = self.rechecks.pop(now.uptime) {
            let Some(job) = catalog
                .get(key)
                .filter(|job| job.record.steering.recheck.is_some())
            else {
                continue;
            };
            let (number, at) = self.passes.get(&key).copied().unwrap_or_default();
            let mut rest = Ranges::default();
            (pass(job, number, at, now).iter()).for_each(|periods| rest.set(periods, ()));
            (job.timeline().owing()).for_each(|(periods, _)| rest.clear(&periods));
            while let Some(segment) =
                { rest.iter().next() }.and_then(|(first, ())| job.segment(&first, false, now))
            {
                match self.comparison((catalog, context.dependencies), key, job, &segment) {
                    None => rest.clear(&segment.periods),
                    Some((_, scope))
                        if context
                            .dependencies
                            .blocker(catalog, key, &scope.check.periods)
                            .is_some() =>
                    {
                        rest.clear(&scope.check.periods);
                    }
                    Some((compare, scope)) => {
                        self.rechecks.begin();
                        return self.start(
                            key,
                            Purpose::Recheck,
                            Errand::Compare(Box::new(compare)),
                            Some(scope),
                            now,
                        );
                    }
                }
            }
            self.passes
                .insert(key, ((number + 1) % DIVISORS.len(), None));
            self.rechecks.want(key, now.uptime + PASS_PAUSE);
        }
    }

    pub(super) fn end_recheck(
        &mut self,
        context: &mut Context<'_>,
        key: JobKey,
        result: Result<Option<Findings>, CheckError>,
        now: Now,
    ) {
        let (Some(job), Ok(findings)) = (context.catalog.get(key), result) else {
            return self.rechecks.want(key, now.uptime + PASS_PAUSE);
        };
        self.rechecks.want(key, now.uptime);
        let Some(mut findings) = findings.filter(|_| may_recheck(job)) else {
            return;
        };
        let periods = &findings.scope.check.periods;
        self.passes.entry(key).or_default().1 = Some(periods.end);
        if context
            .dependencies
            .blocker(context.catalog, key, periods)
            .is_none()
        {
            // Two CQs would write over each other for ever.
            let shared = &findings.judged.shared;
            findings.found.retain(|series, _| !shared.contains(series));
            let has_findings = findings.found.differences().any(Findings::is_finding)
                || findings.unlogged(job).is_some();
            if !has_findings {
                context.revisions.repeats.confirm(key, periods);
            }
            let origin = has_findings.then(|| context.revisions.new_origin(None, None));
            findings.enter(
                context.catalog,
                key,
                origin.map(|origin| (Cause::Recheck, origin)),
                now,
            );
        }
    }
}

fn may_recheck(job: &Job) -> bool {
    job.record.steering.recheck.is_some()
        && job.record.state.runs()
        && job.standing().denial.is_none()
        && job.flaw.is_none()
}

/// What is left of a pass that has come as far as `at`. It covers the periods that reach into the horizon.
fn pass(job: &Job, number: usize, at: Option<Timestamp>, now: Now) -> Option<TimeRange> {
    let (horizon, schedule) = (
        job.record.steering.recheck.filter(|_| may_recheck(job))?,
        job.cq.schedule(),
    );
    let oldest = schedule
        .zone()
        .apply(now.wall, horizon, -1, schedule.precision())
        .ok()?;
    let end = job.settled().end;
    let length = Some(end.0.saturating_sub(oldest.0)).filter(|length| *length > 0)?;
    let start = Timestamp(end.0 - (length / DIVISORS[number]).max(1));
    Some(at.unwrap_or_else(|| job.cq.period_of(start).start)..end)
}
