//! What a `verify` or a recheck has found, and what the timeline learns from it.

use std::time::Duration;

use tracing::info;

use super::judge::{Judge, Judged, cover, name_series, periods_of};
use super::reviser::Revisions;
use crate::calendar::Timestamp;
use crate::cq::{
    Adjusted, Asked, Cause, Check, Fact, Origin, Pattern, Query, Ranges, Reason, Run, RunKind,
    RunResult, Shape, TimeRange, Verdict, overlap,
};
use crate::engine::catalog::Catalog;
use crate::engine::checks::{Comparison, Difference};
use crate::engine::clock::Now;
use crate::engine::cluster::ClusterState;
use crate::engine::dependencies::Dependencies;
use crate::engine::durability::Writer;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::sql::{self, Side};

/// A comparison ends with the row time at which it has found so many differences.
const DIFFERENCES_MAX: usize = 10_000;

/// The parts of the engine that a finding concerns.
pub struct Context<'a> {
    pub catalog: &'a mut Catalog,
    pub dependencies: &'a Dependencies,
    pub cluster: &'a ClusterState,
    pub revisions: &'a mut Revisions,
    pub writer: &'a mut Writer,
}

/// A comparison's part of the timeline.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub check: Check,
    /// If there are any, only these devices are compared.
    pub only: Vec<String>,
    /// The same, where all the others are known to be right.
    pub suspects: Vec<Pattern>,
    pub began: Duration,
    pub query: Query,
    pub ran_from: Timestamp,
    /// The periods that no run has written since the comparison began.
    pub untouched: Ranges<()>,
}

/// A comparison, with a verdict for each difference.
pub(super) struct Findings {
    pub scope: Scope,
    pub found: Comparison,
    pub judged: Judged,
    /// A difference is left out, because a run wrote its period during the comparison.
    pub was_overtaken: bool,
}

pub(super) fn findings(
    context: &Context<'_>,
    key: JobKey,
    mut scope: Scope,
    mut found: Comparison,
    now: Now,
) -> Option<Findings> {
    let (catalog, dependencies) = (&*context.catalog, context.dependencies);
    let cq = catalog.get(key)?.cq_for(scope.query);
    let judge = Judge {
        catalog,
        dependencies,
        key,
        query: scope.query,
        is_forced: false,
        is_backfill: false,
        cause: Cause::Repair,
        is_endless: false,
    };
    let judged = judge.judge(&mut found, now);
    let (periods, is_total) = (&mut scope.check.periods, *cq.shape() == Shape::Total);
    let mut times = Vec::from_iter(
        found
            .differences()
            .filter(|one| one.verdict != Verdict::Keep)
            .map(|one| one.time),
    );
    if times.len() > DIFFERENCES_MAX && !is_total {
        let last = *times.select_nth_unstable(DIFFERENCES_MAX).1;
        periods.end = cq.period_of(last).end.min(periods.end);
    }
    let period = |one: &Difference| if is_total { periods.start } else { one.time };
    found.retain(|_, one| (judged.intact_from..periods.end).contains(&period(one)));
    let was_overtaken = found
        .differences()
        .any(|one| !scope.untouched.contains(period(one)));
    found.retain(|_, one| scope.untouched.contains(period(one)));
    Some(Findings {
        scope,
        found,
        judged,
        was_overtaken,
    })
}

impl Findings {
    pub fn is_finding(one: &Difference) -> bool {
        matches!(one.verdict, Verdict::Change | Verdict::Hold)
    }

    /// The closed periods whose adjustments the log or the timeline has yet to learn of.
    pub fn unlogged(&self, job: &Job) -> Option<TimeRange> {
        let checked = &self.scope.check.periods;
        let mut counted = job
            .timeline()
            .adjusted()
            .iter()
            .filter(|one| overlap(&one.periods, checked).is_some());
        let known = counted.try_fold(0, |sum, one| (one.values > 0).then_some(sum + one.values));
        let is_inside = |one: &Adjusted| {
            overlap(&one.periods, checked).is_none_or(|shared| shared == one.periods)
        };
        let standing = self
            .found
            .adjusted_times()
            .into_iter()
            .filter(|time| checked.contains(time));
        let is_miscounted = job.timeline().adjusted().iter().all(is_inside)
            && known != Some(standing.count() as u64);
        let is_unlogged = is_miscounted || !self.found.new_adjustments(checked).is_empty();
        (checked.start < job.closed_until() && is_unlogged).then(|| checked.clone())
    }

    /// Tells the timeline which periods are right and which are wrong. With `repair`, the wrong
    /// ones become owed, and so do closed ones with new adjustments.
    pub fn enter(
        &self,
        catalog: &mut Catalog,
        key: JobKey,
        repair: Option<(Cause, Origin)>,
        now: Now,
    ) -> Option<()> {
        let (job, checked) = (catalog.get_mut(key)?, &self.scope.check.periods);
        let (cq, before) = (job.cq_for(self.scope.query), job.timeline().clone());
        let is_total = *cq.shape() == Shape::Total;
        let wrong = match is_total {
            true => cover(&Vec::from_iter(
                self.found.differences().next().map(|_| checked.clone()),
            )),
            false => cover(&periods_of(cq, &self.found, Self::is_finding)),
        };
        let written = Vec::from_iter(
            self.found
                .series
                .iter()
                .map(|one| (Side::Target, &one.name)),
        );
        let devices = sql::devices_of(&cq.definition().query_body, &written)
            .filter(|_| self.scope.only.is_empty() && self.scope.query == Query::Current)
            .unwrap_or_default();
        let intact = self.judged.intact_from.max(checked.start)..checked.end;
        let mut right = Ranges::default();
        (self.scope.untouched.within(&intact)).for_each(|(periods, ())| right.set(&periods, ()));
        // A value that is kept, or left to another CQ, has not been shown to be right.
        if !self.judged.shared.is_empty()
            || !self.scope.only.is_empty()
            || !self.scope.suspects.is_empty()
        {
            right.clear(checked);
        }
        let differing = cover(&periods_of(cq, &self.found, |_| true));
        (wrong.iter().chain(differing.iter())).for_each(|(periods, ())| right.clear(&periods));
        right
            .iter()
            .for_each(|(periods, ())| job.apply(Fact::Confirmed(periods)));
        if let Some(until) = self.found.purged_until() {
            job.apply(Fact::Purged(until));
        }
        let (only, mut runs) = (&self.scope.only, Vec::new());
        for (periods, ()) in self
            .scope
            .untouched
            .within(checked)
            .filter(|_| only.is_empty())
        {
            job.acquit(&periods, &self.scope.suspects, self.scope.began);
        }
        let reason = if only.is_empty() {
            Reason::Repair
        } else {
            Reason::SomeDevices
        };
        let ask = |job: &mut Job, periods: TimeRange, (cause, origin)| {
            job.mark_devices(periods.clone(), reason.into(), &devices);
            job.apply(Fact::Asked(Asked {
                periods,
                cause,
                origin,
                only: only.clone(),
            }));
        };
        if let Some((periods, repair)) = self.unlogged(job).zip(repair.clone()) {
            ask(job, periods, repair);
        }
        for (periods, ()) in wrong.iter() {
            // Those that are owed will be right soon. A backfill may be cancelled, or be an undo.
            let mut at_rest = Ranges::default();
            at_rest.set(&periods, ());

            for owed in Vec::from_iter(
                (job.timeline().out_of_date())
                    // Its answer would take the finding back, though it may have written long ago.
                    .chain(job.being_written())
                    .filter_map(|owed| overlap(&owed, &periods)),
            ) {
                at_rest.clear(&owed);
                // Only a revision can delete.
                job.mark(owed, reason);
            }
            // A repair of some devices could not take that back.
            if only.is_empty() || repair.is_none() {
                at_rest
                    .iter()
                    .for_each(|(periods, ())| job.apply(Fact::Refuted(periods)));
            }
            let Some((cause, origin)) = repair.clone() else {
                continue;
            };
            let finder = if cause == Cause::Recheck {
                "recheck"
            } else {
                "verify"
            };
            let note = self.describe(finder, |one| is_total || periods.contains(&one.time));
            info!(cq = ?job.id(), periods = %job.describe(&periods), ?note, "out of date, and to run again");
            let run = Run::without_call(RunKind::Rerun, RunResult::Outdated, &periods, now.wall);
            runs.push(Run {
                note: Some(note.into()),
                ..run
            });
            let periods = overlap(&periods, &(self.scope.ran_from..job.settled().end))?;
            ask(job, periods, (cause, origin));
        }
        if *job.timeline() != before {
            catalog.changed(key);
        }
        runs.into_iter().for_each(|run| catalog.record(key, run));
        Some(())
    }

    /// The same for a comparison that nobody has asked for, unless its input is about to change.
    pub fn enter_unasked(
        mut self,
        context: &mut Context<'_>,
        key: JobKey,
        repair: Option<Cause>,
        now: Now,
    ) -> Option<()> {
        let job = context.catalog.get(key)?;
        let blocker = context
            .dependencies
            .blocker(context.catalog, key, &self.scope.check.periods);
        blocker.is_none().then_some(())?;
        // Two CQs would write over each other for ever.
        let shared = &self.judged.shared;
        self.found.retain(|series, _| !shared.contains(series));
        let has_findings =
            self.found.differences().any(Self::is_finding) || self.unlogged(job).is_some();
        if !has_findings {
            context
                .revisions
                .repeats
                .confirm(key, &self.scope.check.periods);
        }
        let repair = repair
            .filter(|_| has_findings)
            .map(|cause| (cause, context.revisions.new_origin(None, None)));
        self.enter(context.catalog, key, repair, now)
    }

    pub fn describe(&self, finder: &str, is_inside: impl Fn(&Difference) -> bool) -> String {
        let is_meant = |one: &Difference| Self::is_finding(one) && is_inside(one);
        let count = |is_it: fn(&Difference) -> bool| {
            self.found
                .differences()
                .filter(|one| is_meant(one) && is_it(one))
                .count()
        };
        let counts = [
            (count(|one| !one.is_missing() && !one.is_extra()), "wrong"),
            (count(Difference::is_missing), "missing"),
            (count(Difference::is_extra), "extra"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts =
            Vec::from_iter(counts.map(|(count, kind)| format!("{count} {kind}"))).join(", ");
        format!(
            "{finder} found {counts} row(s) in {}",
            name_series(&self.found, is_meant)
        )
    }
}
