//! `recheck`: verifies and repairs a CQ's recent periods without being asked.

use std::time::Duration;

use super::agenda::SOON;
use super::checker::{Checks, Purpose};
use super::findings::{Context, Findings, Scope};
use crate::calendar::Timestamp;
use crate::cq::{Cause, Ranges, TimeRange};
use crate::engine::checks::{CheckError, Compare, Operation};
use crate::engine::clock::Now;
use crate::engine::job::{Job, Segment};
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
        while let Some(key) = self.rechecks.pop(now.uptime) {
            let job = context.catalog.get(key);
            let Some(job) = job.filter(|job| job.record.steering.recheck.is_some()) else {
                continue;
            };
            let (number, at) = self.passes.get(&key).copied().unwrap_or_default();
            let all = |segment: &Segment| Some(segment.clone());
            if let Some(rest) = pass(job, number, at, now)
                && let Some((compare, scope)) =
                    self.first_comparison(context, (key, job), &rest, all, now)
            {
                self.rechecks.begin();
                let operation = Operation::Compare(Box::new(compare));
                return self.start(key, Purpose::Recheck, operation, Some(scope), now);
            }
            self.passes
                .insert(key, ((number + 1) % DIVISORS.len(), None));
            self.rechecks.want(key, now.uptime + PASS_PAUSE);
        }
    }

    /// Of those periods that are at rest, and that `narrow` leaves of a segment.
    pub(super) fn first_comparison(
        &self,
        context: &Context<'_>,
        (key, job): (JobKey, &Job),
        periods: &TimeRange,
        narrow: impl Fn(&Segment) -> Option<Segment>,
        now: Now,
    ) -> Option<(Compare, Scope)> {
        let (catalog, dependencies) = (&*context.catalog, context.dependencies);
        let mut rest = Ranges::default();
        rest.set(periods, ());
        (job.timeline().owing()).for_each(|(periods, _)| rest.clear(&periods));
        loop {
            let (first, ()) = rest.iter().next()?;
            let segment = job.segment(&first, false, now)?;
            let comparison = narrow(&segment)
                .and_then(|part| self.comparison((catalog, dependencies), (key, job), &part, now));
            let end = match comparison {
                None => segment.periods.end,
                Some((_, scope))
                    if dependencies
                        .blocker(catalog, key, &scope.check.periods)
                        .is_some() =>
                {
                    scope.check.periods.end
                }
                found => return found,
            };
            rest.clear(&(first.start..end));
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
        if let Some(findings) = findings.filter(|_| horizon_start(job, now).is_some()) {
            self.passes.entry(key).or_default().1 = Some(findings.scope.check.periods.end);
            findings.enter_unasked(context, key, Some(Cause::Recheck), now);
        }
    }
}

/// Whether its rows are compared without being asked for.
pub(super) fn may_check(job: &Job) -> bool {
    job.record.state.runs() && job.standing().denial.is_none() && job.flaw.is_none()
}

/// How far back its `recheck` reaches, if that can work.
pub(super) fn horizon_start(job: &Job, now: Now) -> Option<Timestamp> {
    let horizon = job.record.steering.recheck.filter(|_| may_check(job))?;
    let schedule = job.cq.schedule();
    (schedule
        .zone()
        .apply(now.wall, horizon, -1, schedule.precision()))
    .ok()
}

/// What is left of a pass that has come as far as `at`. It covers the periods that reach into the horizon.
fn pass(job: &Job, number: usize, at: Option<Timestamp>, now: Now) -> Option<TimeRange> {
    let (oldest, end) = (horizon_start(job, now)?, job.settled().end);
    let length = Some(end.0.saturating_sub(oldest.0)).filter(|length| *length > 0)?;
    let start = Timestamp(end.0 - (length / DIVISORS[number]).max(1));
    Some(at.unwrap_or_else(|| job.cq.period_of(start).start)..end)
}
