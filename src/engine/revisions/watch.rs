//! Watches final periods for late data. It compares only where a summary has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::warn;

use super::agenda::{Agenda, SOON};
use super::checker::{Checks, Purpose};
use super::findings::{Context, Findings, Scope};
use super::recheck::{horizon_start, may_check};
use crate::calendar::{Span, Timestamp, Zone};
use crate::cq::{ALL_TIME, Cause, Shape, TimeRange, overlap};
use crate::engine::checks::{CheckError, Compare, Operation};
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::key::JobKey;

const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// Between two readings of a CQ's summaries.
const PAUSE: Duration = Duration::from_secs(60);
/// The watch keeps one query running for at most a fiftieth of the time.
const SHARE: u32 = 50;
/// It may spend the share of this much time at once.
const CREDIT: Duration = Duration::from_secs(300);
/// After a quicker step, the same CQ has the next turn too.
const SHORT_STEP: Duration = Duration::from_millis(500);

/// The next reading of a CQ's summaries.
#[derive(Clone, Copy)]
struct Reading {
    /// An uptime.
    due: Duration,
    /// A comparison comes between two readings.
    has_compared: bool,
}

#[derive(Default)]
pub(super) struct Watch {
    pub months: u8,
    agenda: Agenda,
    /// The uptime until which its share is used up.
    spent_until: Duration,
    readings: BTreeMap<JobKey, Reading>,
    /// The CQs whose last try has failed.
    failing: BTreeSet<JobKey>,
}

impl Watch {
    pub fn new(months: u8) -> Self {
        Self {
            months,
            ..Self::default()
        }
    }

    pub fn forget(&mut self, key: JobKey) {
        self.readings.remove(&key);
        self.failing.remove(&key);
    }

    /// The periods of a CQ that are watched now, and whole slices that are the same for all CQs.
    fn times(
        &self,
        context: &Context<'_>,
        key: JobKey,
        now: Now,
    ) -> Option<(TimeRange, TimeRange)> {
        let job = context.catalog.get(key).filter(|job| may_check(job))?;
        let ran = job.timeline().states().hull()?.start..ALL_TIME.end;
        (*job.cq.shape() != Shape::Total && feeds_calendar(context, key)).then_some(())?;
        let (months, ticks) = (Span::new(self.months.into(), 0, 0), job.slice_ticks());
        let oldest = Zone::utc()
            .apply(now.wall, months, -1, job.cq.precision())
            .ok()?;
        let own = job.cq.period_of(oldest).start..job.timeline().final_until();
        let shared =
            Timestamp((oldest.0 / ticks - 2).max(0) * ticks)..Timestamp(now.wall.0 / ticks * ticks);
        Some((overlap(&own, &ran)?, shared))
    }
}

/// A late point spoils a calendar CQ's row also through the fixed CQs below it.
fn feeds_calendar(context: &Context<'_>, key: JobKey) -> bool {
    let (mut open, mut seen) = (vec![key], BTreeSet::new());
    while let Some(key) = open.pop() {
        if (context.catalog.get(key)).is_some_and(|job| job.cq.definition().is_calendar()) {
            return true;
        }
        let readers = context.dependencies.links(key).dependants.iter();
        open.extend(readers.filter(|reader| seen.insert(**reader)));
    }
    false
}

impl Checks {
    /// How long the CQ has waited that is next to be looked at.
    pub fn watch_lag(&self, now: Now) -> Duration {
        self.watch.agenda.wait(now.uptime)
    }

    pub fn want_watch(&mut self, key: JobKey, now: Now) {
        if self.has_login && self.watch.months > 0 {
            self.watch.agenda.want(key, now.uptime + FIRST_PAUSE);
        }
    }

    pub(super) fn start_watch(&mut self, context: &Context<'_>, now: Now) {
        while let Some(key) = self.watch.agenda.pop(now.uptime) {
            let Some(job) = context.catalog.get(key) else {
                continue;
            };
            let Some((periods, shared)) = self.watch.times(context, key, now) else {
                self.watch.agenda.want(key, now.uptime + PAUSE);
                continue;
            };
            let next = |due, has_compared| Reading { due, has_compared };
            let reading = self.watch.readings.get(&key).copied();
            let Reading { due, has_compared } = reading.unwrap_or(next(SOON, true));
            let is_due = due <= now.uptime;
            let comparison = (!is_due || !has_compared)
                .then(|| self.next_suspect(context, (key, job), &periods, now))
                .flatten();
            let (operation, scope, reading) = match comparison {
                Some((compare, scope)) => (
                    Operation::Compare(Box::new(compare)),
                    Some(scope),
                    next(due, true),
                ),
                None if is_due && let Some(mut summarize) = job.summarize(&periods, now) => {
                    summarize.shared = Some(shared);
                    (
                        Operation::Summarize(Box::new(summarize)),
                        None,
                        next(now.uptime + PAUSE, false),
                    )
                }
                None => {
                    self.watch
                        .agenda
                        .want(key, if is_due { now.uptime + PAUSE } else { due });
                    continue;
                }
            };
            self.watch.readings.insert(key, reading);
            self.watch.agenda.begin();
            return self.start(key, Purpose::Watch, operation, scope, now);
        }
    }

    fn next_suspect(
        &self,
        context: &Context<'_>,
        (key, job): (JobKey, &Job),
        watched: &TimeRange,
        now: Now,
    ) -> Option<(Compare, Scope)> {
        job.suspect_periods().iter().find_map(|periods| {
            let narrow = |segment: &_| job.first_suspect(segment);
            self.first_comparison(
                context,
                (key, job),
                &overlap(periods, watched)?,
                narrow,
                now,
            )
        })
    }

    pub(super) fn end_watch(
        &mut self,
        context: &mut Context<'_>,
        (key, took): (JobKey, Duration),
        result: Result<Option<Findings>, CheckError>,
        now: Now,
    ) -> Option<()> {
        let watch = &mut self.watch;
        watch.spent_until = watch.spent_until.max(now.uptime) + took * SHARE;
        watch.agenda.end(
            watch.spent_until.saturating_sub(now.uptime + CREDIT),
            now.uptime,
        );
        let job = context.catalog.get(key)?;
        let findings = match result {
            Ok(findings) => findings,
            Err(cause) => {
                if watch.failing.insert(key) {
                    warn!(cq = ?job.id(), cause = ?cause.to_string(), "can't watch it for late data");
                }
                watch.agenda.want(key, now.uptime + PAUSE);
                return None;
            }
        };
        // What a reading has shown is compared before other CQs are read.
        watch.agenda.want(
            key,
            if findings.is_none() || took < SHORT_STEP {
                SOON
            } else {
                now.uptime
            },
        );
        let findings = findings?;
        watch.failing.remove(&key);
        let periods = &findings.scope.check.periods;
        // An adjustment changes no row.
        let may_revise = periods.start < job.closed_until()
            || horizon_start(job, now).is_some_and(|start| start < periods.end);
        if !may_revise && findings.found.differences().any(Findings::is_finding) {
            warn!(cq = ?job.id(), periods = %job.describe(periods), note = ?findings.describe("the watch", |_| true), "its rows are no longer right");
        }
        findings.enter_unasked(context, key, may_revise.then_some(Cause::Recheck), now)
    }
}
