//! What a CQ's new rows mean for the CQs that read them.

use std::collections::BTreeSet;

use super::links::Dependencies;
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Asked, Backfill, Cause, Fact, Origin, Pattern, PeriodState, Query, Ranges, Reason,
    Reasons, Run, RunKind, Shape, TimeRange, overlap,
};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::job::{Job, Wrote};
use crate::engine::key::JobKey;
use crate::sql::{self, Side};

/// Rows that have been written, or are about to be.
pub struct Invalidation<'a> {
    pub rows: &'a TimeRange,
    /// A live run loads no history from before a reader's creation.
    pub is_live: bool,
    pub reasons: Reasons,
    pub origin: Option<&'a Origin>,
    /// If there are any, no other series has changed.
    pub series: &'a [Pattern],
}

impl Dependencies {
    pub fn follow(&self, catalog: &mut Catalog, key: JobKey, wrote: &Wrote) {
        self.note_partial(catalog, key, wrote);
        let upstream = Reasons::from(Reason::Upstream);
        let invalidation = Invalidation {
            rows: &wrote.rows,
            is_live: matches!(wrote.kind, RunKind::Scheduled | RunKind::Refresh),
            reasons: if wrote.is_correction {
                upstream.with(Reason::Correction)
            } else {
                upstream
            },
            origin: wrote.origin.as_ref(),
            series: &[],
        };
        self.invalidate(catalog, key, &invalidation);
    }

    /// Readers learn of skipped windows by running again: they don't wait for one that ends after
    /// their own, and a call without an answer may have changed its older rows.
    pub fn follow_skip(&self, catalog: &mut Catalog, key: JobKey, skip: Run) {
        self.follow_live(catalog, key, &(skip.start..skip.end));
        catalog.record(key, skip);
        catalog.changed(key);
    }

    /// The same for calls without an answer, which may never be repeated.
    pub fn follow_unanswered(&self, catalog: &mut Catalog, key: JobKey) {
        if let Some(rows) = catalog.get_mut(key).and_then(Job::take_unreported) {
            self.follow_live(catalog, key, &rows);
        }
    }

    /// An earlier term may have sent the window that is due, and a CQ that ends never repeats it.
    pub fn follow_halt(&self, catalog: &mut Catalog, key: JobKey, now: Now) {
        self.follow_unanswered(catalog, key);
        let pending = catalog.get(key).and_then(Job::pending);
        if let Some(due) = pending.filter(|one| one.execution <= now.wall) {
            self.follow_live(catalog, key, &(due.start..due.end));
        }
    }

    /// Owed periods that are closed never run again, and a call without an answer may have written them.
    pub fn follow_closing(&self, catalog: &mut Catalog, key: JobKey) -> Option<()> {
        let job = catalog.get(key)?;
        let closed = ALL_TIME.start..job.closed_until();
        for (periods, _) in Vec::from_iter(job.timeline().owed().within(&closed)) {
            self.follow_live(catalog, key, &periods);
        }
        Some(())
    }

    /// Nobody knows how far an earlier term got with a backfill. Its readers get a gap rather than
    /// a run, since it may be cancelled to spare periods that were purged.
    pub fn follow_cancel(&self, catalog: &mut Catalog, key: JobKey) -> Option<()> {
        let job = catalog.get_mut(key)?;
        std::mem::take(&mut job.has_inherited_backfills).then_some(())?;
        let backfills = job.timeline().backfills().iter();
        let rests = Vec::from_iter(
            backfills
                .filter(|one| !one.is_finished())
                .map(Backfill::rest),
        );
        for &reader in &self.links(key).dependants {
            let job = catalog.get_mut(reader)?;
            for periods in Vec::from_iter(rests.iter().filter_map(|one| job.finished_periods(one)))
            {
                let open = periods.start.max(job.closed_until())..periods.end;
                let states = job.timeline().states().within(&open);
                for (periods, _) in Vec::from_iter(states.filter(|(_, state)| state.has_rows())) {
                    job.apply(Fact::Became(periods, PeriodState::Partial));
                }
            }
            catalog.changed(reader);
        }
        Some(())
    }

    fn follow_live(&self, catalog: &mut Catalog, key: JobKey, rows: &TimeRange) {
        let invalidation = Invalidation {
            rows,
            is_live: true,
            reasons: Reason::Upstream.into(),
            origin: None,
            series: &[],
        };
        self.invalidate(catalog, key, &invalidation);
    }

    /// The readers' periods that hold these rows become owed.
    pub fn invalidate(&self, catalog: &mut Catalog, key: JobKey, new: &Invalidation<'_>) {
        self.mark(catalog, &self.links(key).dependants, new);
        self.invalidate_former(catalog, key, new);
    }

    /// Former readers don't wait for a revision, so they are told again once it has written.
    pub fn invalidate_former(&self, catalog: &mut Catalog, key: JobKey, new: &Invalidation<'_>) {
        let former = Vec::from_iter(self.former_readers(catalog, key, new.rows));
        self.mark(catalog, &former, new);
    }

    fn mark(&self, catalog: &mut Catalog, readers: &[JobKey], new: &Invalidation<'_>) {
        for &reader in readers {
            let Some(job) = catalog.get(reader) else {
                continue;
            };
            let start = if new.is_live {
                new.rows.start.max(job.known_from())
            } else {
                new.rows.start
            };
            let Some(periods) = job.finished_periods(&(start..new.rows.end)) else {
                continue;
            };
            let mut stale = Ranges::default();
            stale.set(&periods, ());
            for (partial, ()) in self.partly_loaded(catalog, reader, &periods).iter() {
                stale.clear(&partial);
            }
            if let Some(job) = catalog.get_mut(reader).filter(|_| !stale.is_empty()) {
                let read = Vec::from_iter(new.series.iter().map(|one| (Side::Source, one)));
                let devices =
                    sql::devices_of(&job.cq.definition().query_body, &read).unwrap_or_default();
                for (periods, ()) in stale.iter() {
                    job.mark_devices(periods, new.reasons, &devices);
                }
                if let Some(origin) = new.origin.cloned() {
                    job.apply(Fact::Asked(Asked {
                        periods,
                        cause: Cause::Upstream,
                        origin,
                        only: Vec::new(),
                    }));
                }
                catalog.changed(reader);
            }
        }
    }

    /// The other readers of the targets that only an earlier query of these rows has, as after a split.
    fn former_readers(&self, catalog: &Catalog, key: JobKey, rows: &TimeRange) -> BTreeSet<JobKey> {
        let (Some(job), mut readers) = (catalog.get(key), BTreeSet::new()) else {
            return BTreeSet::new();
        };
        let numbers = job.timeline().earlier_queries().within(rows);
        for number in BTreeSet::from_iter(numbers.filter_map(|(_, number)| number)) {
            let old = sql::footprint(&job.cq_for(Query::Earlier(number)).definition().query_body);
            readers.extend(
                self.graph
                    .readers(&old.targets_outside(&job.footprint().targets)),
            );
        }
        let links = self.links(key);
        readers.retain(|reader| {
            let infers = catalog
                .get(*reader)
                .is_some_and(|one| !one.record.steering.no_inferred);
            let linked = [&links.dependants, &links.upstream, &links.cycle];
            infers && *reader != key && !linked.iter().any(|keys| keys.contains(reader))
        });
        readers
    }

    /// Those of `periods` that a CQ has never run, and that hold time which a CQ that it reads has
    /// never run either. They would get a part of their figure, maybe over a whole one.
    fn partly_loaded(&self, catalog: &Catalog, key: JobKey, periods: &TimeRange) -> Ranges<()> {
        let (job, mut partial) = (&catalog.jobs[&key], Ranges::default());
        let never_run = job.unknown_past(periods.start);
        for (_, other) in self
            .upstream(catalog, key)
            .take_while(|_| !never_run.is_empty())
        {
            for holders in holding(job, other, &other.unknown_past(periods.start), periods) {
                (never_run.within(&holders)).for_each(|(one, ())| partial.set(&one, ()));
            }
        }
        partial
    }

    /// Whether a CQ has never run one of `periods` that may have rows to read.
    pub fn has_left_out(&self, catalog: &Catalog, key: JobKey, periods: &TimeRange) -> bool {
        let never_run = catalog.jobs[&key].unknown_past(periods.start);
        let has_row = |other: &Job, times: &TimeRange| {
            let before = Timestamp(times.start.0.saturating_sub(1))..times.start;
            (other.cq.periods_holding(&before)).is_none_or(|last| last.end < times.end)
        };
        let is_read = |times: &TimeRange| {
            self.upstream(catalog, key)
                .any(|(_, other)| has_row(other, times))
        };
        !self.partly_loaded(catalog, key, periods).is_empty()
            || (never_run.within(periods)).any(|(times, ())| is_read(&times))
    }

    /// A period's figure is off if a CQ that it reads has not run all of it, or ran on another grid.
    fn note_partial(&self, catalog: &mut Catalog, key: JobKey, wrote: &Wrote) -> Option<()> {
        let job = catalog.get(key)?;
        // In the live runs of a fixed CQ that is ordinary, as on stock IoTDB.
        let is_ordinary = !job.cq.definition().is_calendar() && wrote.kind != RunKind::Backfill;
        if is_ordinary || wrote.is_forced || wrote.kind == RunKind::Refresh {
            return None;
        }
        let partial = Vec::from_iter(self.upstream(catalog, key).flat_map(|(_, other)| {
            let mut lacking = match other.timeline().is_complete() {
                true => other.unknown_past(wrote.periods.start),
                false => Ranges::default(),
            };
            (other.timeline().ranges(PeriodState::Discarded)).for_each(|one| lacking.set(&one, ()));
            let mut partial = holding(job, other, &lacking, &wrote.periods);
            partial.extend(cutting(job, other, &wrote.periods));
            partial
        }));
        let job = catalog.get_mut(key)?;
        for one in partial {
            job.apply(Fact::Became(one.clone(), PeriodState::Partial));
            for accepted in wrote
                .acknowledged
                .iter()
                .filter_map(|old| overlap(old, &one))
            {
                job.apply(Fact::Became(accepted, PeriodState::Acknowledged));
            }
        }
        Some(())
    }

    /// Makes final what has become so in these CQs, and then in their readers.
    pub fn finalize(&self, catalog: &mut Catalog, mut keys: BTreeSet<JobKey>) {
        while !keys.is_empty() {
            for key in std::mem::take(&mut keys) {
                let read = self
                    .upstream(catalog, key)
                    .map(|(_, other)| other.timeline().final_until());
                let read_until = read.min();
                if catalog
                    .get_mut(key)
                    .is_some_and(|job| job.finalize(read_until))
                {
                    catalog.unsaved.insert(key);
                    keys.extend(&self.links(key).dependants);
                }
            }
        }
    }
}

/// Those of the `periods` of `job` that hold any of the `times` of `upstream`.
fn holding(job: &Job, upstream: &Job, times: &Ranges<()>, periods: &TimeRange) -> Vec<TimeRange> {
    let read = (times.iter()).filter(|(times, ())| upstream.cq.periods_holding(times).is_some());
    read.filter_map(|(times, ())| overlap(&job.cq.periods_holding(&times)?, periods))
        .collect()
}

/// Those of the `periods` of `job` that cut through a period of an earlier schedule of `upstream`.
/// CREATE has only checked the current one.
fn cutting(job: &Job, upstream: &Job, periods: &TimeRange) -> Vec<TimeRange> {
    let has_periods = |one: &Job| !matches!(one.cq.shape(), Shape::Points | Shape::Total);
    let (own, earlier_until) = (job.cq.definition(), upstream.cq.schedule_start());
    if !own.is_calendar() || own.crosses_grid || !has_periods(job) || !has_periods(upstream) {
        return Vec::new();
    }
    let cuts = |edge: Timestamp, period: &TimeRange| {
        let theirs = upstream.cq_for(upstream.query_at(edge).0).period_of(edge);
        let length = |one: &TimeRange| one.end.0.abs_diff(one.start.0);
        edge < earlier_until && theirs.start < edge && length(&theirs) <= length(period)
    };
    let next =
        |last: &TimeRange| Some(job.cq.period_of(last.end)).filter(|next| next.end > last.end);
    std::iter::successors(Some(job.cq.period_of(periods.start)), next)
        .take_while(|period| period.start < periods.end.min(earlier_until))
        .filter(|period| cuts(period.start, period) || cuts(period.end, period))
        .filter_map(|period| overlap(&period, periods))
        .collect()
}
