//! CQs that read what others write: when they wait, and when they run again.

use std::collections::BTreeSet;

use super::Core;
use crate::calendar::{Occurrence, Timestamp};
use crate::cq::{ALL_TIME, Dropped, PeriodState, Ranges, Reason, RunKind, TimeRange, overlap};
use crate::engine::clock::Now;
use crate::engine::job::{Blocker, Hold, Job};
use crate::engine::queues::JobKey;
use crate::engine::{Gap, Neighbours, Query, Refusal};
use crate::sql;

impl Core {
    /// A CQ that has yet to write in the `times` that `job` would read.
    pub(super) fn blocker<'a>(
        &'a self,
        key: JobKey,
        job: &'a Job,
        times: &TimeRange,
    ) -> Option<Blocker<'a>> {
        let blocker = |id: &'a str, hold: Option<Hold>| Some(Blocker { id, hold: hold? });
        let mut dropped = job.record.progress.ledger.dropped.iter();
        let dropped = dropped.find(|one| one.owed.within(times).next().is_some());
        let named = job.record.steering.after.iter().filter_map(|id| {
            let other = self.job(id);
            blocker(
                id,
                other.map_or(Some(Hold::Stopped), |one| {
                    hold(one, one.covered_until() < times.end, times)
                }),
            )
        });
        let inferred = self.graph.links(key).upstream.iter().filter_map(|other| {
            let other = self.jobs.get(other)?;
            let is_behind = other
                .pending()
                .is_some_and(|window| window.end <= times.end);
            blocker(other.id(), hold(other, is_behind, times))
        });
        let dropped = dropped.and_then(|one| blocker(&one.id, Some(Hold::Stopped)));
        dropped.into_iter().chain(named).chain(inferred).next()
    }

    /// The CQ that holds back any of the work that `job` has now.
    pub(super) fn blocker_now<'a>(
        &'a self,
        key: JobKey,
        job: &'a Job,
        now: Now,
    ) -> Option<Blocker<'a>> {
        (job.wants_to_read(now)).find_map(|times| self.blocker(key, job, &times))
    }

    /// When a window is due, or the last that it needs of the CQs below it, which may have a delay.
    pub(super) fn can_run_at(&self, key: JobKey, window: &Occurrence) -> Timestamp {
        let (mut due, mut seen, mut keys) = (window.execution, BTreeSet::new(), vec![key]);
        while let Some((key, job)) = keys.pop().and_then(|key| Some((key, self.jobs.get(&key)?))) {
            for other in self.upstream(key, job) {
                let schedule = other.cq.schedule();
                let needed = schedule.last_ending_by(window.end);
                let needed = needed.and_then(|index| schedule.occurrence(index).ok());
                due = needed.map_or(due, |needed| needed.execution.max(due));
                keys.extend(self.keys.get(other.id()).filter(|key| seen.insert(**key)));
            }
        }
        due
    }

    pub(super) fn neighbours(&self, query: &Query) -> Result<Neighbours, Refusal> {
        if query.query_body.len() > sql::STATEMENT_BYTES_MAX {
            return Err(Refusal::invalid(
                "the query is longer than a statement may be",
            ));
        }
        let (footprint, own) = (sql::footprint(&query.query_body), self.keys.get(&query.id));
        let others = |keys: BTreeSet<JobKey>| {
            self.ids(&Vec::from_iter(
                keys.into_iter().filter(|key| Some(key) != own),
            ))
        };
        Ok(Neighbours {
            reads_from: others(self.graph.writers(&footprint.sources).collect()),
            read_by: others(self.graph.readers(&footprint.targets).collect()),
        })
    }

    /// The CQs that `job` depends on, and that no longer exist.
    pub(super) fn gone<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a String> {
        let after = &job.record.steering.after;
        let dropped = job.record.progress.ledger.dropped.iter().map(|one| &one.id);
        let all = after.iter().chain(dropped.filter(|id| !after.contains(id)));
        all.filter(|id| !self.keys.contains_key(*id))
    }

    pub(super) fn invalidate_dependants(&mut self, key: JobKey, kind: RunKind, rows: &TimeRange) {
        for other in self.graph.links(key).dependants.clone() {
            let Some(job) = self.jobs.get(&other) else {
                continue;
            };
            // Only a backfill, and what follows from it, loads history from before a CQ's creation.
            let start = match kind {
                RunKind::Scheduled | RunKind::Refresh => rows.start.max(job.known_from()),
                RunKind::Backfill | RunKind::Rerun => rows.start,
            };
            let Some(periods) = job.finished_periods(&(start..rows.end)) else {
                continue;
            };
            let mut stale = Ranges::default();
            stale.set(&periods, ());
            for (partial, ()) in self.partly_loaded(other, job, &periods).iter() {
                stale.clear(&partial);
            }
            // Now, since a crash may take their state out of the ledger before they run.
            let ran_before = Vec::from_iter(
                stale
                    .iter()
                    .flat_map(|(periods, ())| job.ran_before(&periods)),
            );
            if let Some(job) = self.jobs.get_mut(&other).filter(|_| !stale.is_empty()) {
                (stale.iter()).for_each(|(periods, ())| job.mark(periods, Reason::Upstream));
                self.expect_sweep(other, &ran_before);
                self.changed(other);
            }
        }
    }

    fn upstream<'a>(&'a self, key: JobKey, job: &'a Job) -> impl Iterator<Item = &'a Job> {
        let named = (job.record.steering.after.iter()).filter_map(|id| self.job(id));
        let inferred = self.graph.links(key).upstream.iter();
        named.chain(inferred.filter_map(|other| self.jobs.get(other).map(Box::as_ref)))
    }

    /// Those of `periods` that `job` has never run, and that hold time which a CQ that it reads has
    /// never run either. They would get a part of their figure, maybe over a whole one.
    fn partly_loaded(&self, key: JobKey, job: &Job, periods: &TimeRange) -> Ranges<()> {
        let (never_run, mut partial) = (job.unknown_past(periods.start), Ranges::default());
        for holders in (self.upstream(key, job)).flat_map(|other| lacking(job, other, periods)) {
            (never_run.within(&holders)).for_each(|(one, ())| partial.set(&one, ()));
        }
        partial
    }

    /// Whether `job` has never run one of `periods` that may have rows to read.
    pub(super) fn has_left_out(&self, key: JobKey, job: &Job, periods: &TimeRange) -> bool {
        let never_run = job.unknown_past(periods.start);
        let has_row = |other: &Job, times: &TimeRange| {
            let before = Timestamp(times.start.0.saturating_sub(1))..times.start;
            (other.cq.periods_holding(&before)).is_none_or(|last| last.end < times.end)
        };
        !self.partly_loaded(key, job, periods).is_empty()
            || (never_run.within(periods))
                .any(|(times, ())| self.upstream(key, job).any(|other| has_row(other, &times)))
    }

    /// A chain that is created in the middle of a month has only a part of that month.
    pub(super) fn note_partial(
        &mut self,
        key: JobKey,
        kind: RunKind,
        periods: &TimeRange,
        acknowledged: &[TimeRange],
    ) {
        // On a stock ConfigNode that is ordinary, and whoever backfills vouches for the source.
        let is_watched = |job: &&Job| {
            job.cq.definition().is_calendar() && matches!(kind, RunKind::Scheduled | RunKind::Rerun)
        };
        let Some(job) = self.jobs.get(&key).map(Box::as_ref).filter(is_watched) else {
            return;
        };
        let upstream = self.upstream(key, job);
        let upstream = upstream.filter(|other| other.record.progress.ledger.is_complete);
        let partial = Vec::from_iter(upstream.flat_map(|other| lacking(job, other, periods)));
        if let Some(job) = self.jobs.get_mut(&key) {
            let ledger = &mut job.record.progress.ledger;
            for one in &partial {
                ledger.record(one, PeriodState::Partial);
                let accepted = acknowledged.iter().filter_map(|old| overlap(old, one));
                accepted.for_each(|one| ledger.record(&one, PeriodState::Acknowledged));
            }
        }
    }

    /// What a CQ would leave unwritten if it were dropped now, and the CQs that would miss that.
    pub(super) fn debt_of(&self, key: JobKey) -> Option<(Dropped, Vec<JobKey>)> {
        let (job, dependants) = (self.jobs.get(&key)?, &self.graph.links(key).dependants);
        let ledger = &job.record.progress.ledger;
        let mut owed = Ranges::default();
        owed.set(&(job.covered_until()..ALL_TIME.end), PeriodState::Skipped);
        for backfill in ledger.backfills.iter().filter(|one| !one.is_finished()) {
            owed.set(&(backfill.at..backfill.to), PeriodState::Skipped);
        }
        for (periods, _) in ledger.periods.iter().filter(|(_, state)| state.has_rows()) {
            owed.clear(&periods);
        }
        for periods in ledger
            .gaps()
            .map(|(periods, _)| periods)
            .chain(ledger.out_of_date())
        {
            owed.set(&periods, PeriodState::Skipped);
        }
        let id = job.id().to_owned();
        (!dependants.is_empty()).then(|| (Dropped { id, owed }, dependants.clone()))
    }

    pub(super) fn leave_debt(&mut self, dropped: &Dropped, dependants: &[JobKey]) {
        for &key in dependants {
            if let Some(job) = self.jobs.get_mut(&key) {
                job.record.progress.ledger.dropped.push(dropped.clone());
                self.creditors.insert(key);
                self.changed(key);
            }
        }
    }

    /// A new CQ owes what a dropped one of its id did, if others still miss that.
    pub(super) fn inherit_debt(&self, heir: &mut Job) {
        let past = ALL_TIME.start..heir.covered_until();
        let creditors = self.creditors.iter().filter_map(|key| self.jobs.get(key));
        let debts = creditors.flat_map(|job| &job.record.progress.ledger.dropped);
        let debts = Vec::from_iter(debts.filter(|debt| debt.id == heir.id()));
        heir.record.progress.ledger.is_complete &= debts.is_empty();
        for (periods, gap) in debts.into_iter().flat_map(|debt| debt.owed.within(&past)) {
            // A stock ConfigNode holds nobody back after DROP and CREATE, so no operator is asked.
            match heir.cq.definition().is_calendar() {
                true => heir.record.progress.ledger.record_unwritten(&periods, gap),
                false => heir.mark(periods, Reason::Resume),
            }
        }
    }

    /// Forgets the debts that have an heir.
    pub(super) fn forget_replaced_upstream(&mut self) {
        for key in std::mem::take(&mut self.creditors) {
            let Some(job) = self.jobs.get_mut(&key) else {
                continue;
            };
            let debts = &mut job.record.progress.ledger.dropped;
            let before = debts.len();
            debts.retain(|debt| !self.keys.contains_key(&debt.id));
            self.creditors.extend((!debts.is_empty()).then_some(key));
            if debts.len() < before {
                self.changed(key);
            }
        }
    }
}

/// Those of the `periods` of `job` that hold time of which the ledger of `upstream` says nothing.
fn lacking(job: &Job, upstream: &Job, periods: &TimeRange) -> Vec<TimeRange> {
    let unknown = upstream.unknown_past(periods.start);
    let read = (unknown.iter()).filter(|(times, ())| upstream.cq.periods_holding(times).is_some());
    read.filter_map(|(times, ())| overlap(&job.cq.periods_holding(&times)?, periods))
        .collect()
}

/// Why `upstream` has yet to write in `times`. `is_behind` says so for its live runs.
fn hold(upstream: &Job, is_behind: bool, times: &TimeRange) -> Option<Hold> {
    let ledger = &upstream.record.progress.ledger;
    let is_in_the_way = |periods: &TimeRange| overlap(periods, times).is_some();
    let is_awaited = |(periods, reason): (TimeRange, Reason)| {
        // As with a live window, nobody waits for one that ends later.
        let has_ended = || {
            let first = upstream.cq.again(&periods, upstream.covered_until());
            first.is_some_and(|work| work.window.end <= times.end)
        };
        is_in_the_way(&periods)
            && reason != Reason::LateCall
            && (!matches!(reason, Reason::Clock | Reason::Replace) || has_ended())
    };
    let unfinished = ledger.backfills.iter().filter(|one| !one.is_finished());
    let mut backfills = unfinished.filter(|one| is_in_the_way(&(one.at..one.to)));
    let gap = ledger.gaps().find(|(periods, _)| is_in_the_way(periods));
    if let Some(backfill) = backfills.next() {
        Some(if backfill.is_running() {
            Hold::Running
        } else {
            Hold::Stopped
        })
    } else if is_behind || ledger.to_do.iter().any(is_awaited) {
        Some(if upstream.record.state.runs() {
            Hold::Running
        } else {
            Hold::Stopped
        })
    } else {
        gap.map(|(TimeRange { start, end }, state)| Hold::Gap(Gap { start, end, state }))
    }
}
