//! How far a CQ's periods are final and right, all the way down, and what keeps the next from it.

use std::collections::BTreeMap;

use super::links::Dependencies;
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Owed, PeriodState, Rows, Shape, TimeRange, overlap};
use crate::engine::catalog::Catalog;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::engine::{Obstacle, Outlook};

/// Why some periods are not final. The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Why {
    Gap,
    StoppedBackfill,
    /// A CQ that wrote its source has stopped.
    Stranded,
    Open,
    Owed,
    SecondPass,
    Unflushed,
}

impl Dependencies {
    /// For a CQ and each that it depends on, the time from which that one's rows can still change
    /// its own. A reader goes on from billed figures.
    pub(super) fn open_from(&self, catalog: &Catalog, key: JobKey) -> BTreeMap<JobKey, Timestamp> {
        let (mut all, mut open) = (BTreeMap::new(), vec![(key, ALL_TIME.start)]);
        while let Some((key, above)) = open.pop() {
            let from = above.max(catalog.jobs[&key].closed_until());
            if all.get(&key).is_none_or(|known| from < *known) {
                all.insert(key, from);
                open.extend(self.upstream(catalog, key).map(|(other, _)| (other, from)));
            }
        }
        all
    }

    fn unfinal<'a>(
        &self,
        catalog: &'a Catalog,
        key: JobKey,
    ) -> Vec<(Why, TimeRange, JobKey, &'a Job)> {
        let (job, mut all) = (&*catalog.jobs[&key], Vec::new());
        let open = job.timeline().final_until().max(job.closed_until())..ALL_TIME.end;
        all.push((Why::Open, open, key, job));
        for (other, from) in self.open_from(catalog, key) {
            let one = &*catalog.jobs[&other];
            let from = if other == key {
                from
            } else {
                from.max(job.known_from())
            };
            let read =
                |(why, periods)| Some((why, overlap(&periods, &(from..ALL_TIME.end))?, other, one));
            all.extend(unfinal(one).filter_map(read));
        }
        all
    }

    /// The end of its periods that are closed, or final and right. `None` if it has none.
    pub fn final_to(&self, catalog: &Catalog, key: JobKey) -> Option<Timestamp> {
        let job = catalog
            .get(key)
            .filter(|job| *job.cq.shape() != Shape::Total)?;
        let first = self
            .unfinal(catalog, key)
            .into_iter()
            .map(|one| one.1.start)
            .min();
        let end = first
            .filter(|time| *time > ALL_TIME.start)
            .map(|time| job.ended_by(time));
        let closed = Some(job.closed_until()).filter(|time| *time > ALL_TIME.start);
        end.filter(|end| !has_never_run(job, *end)).max(closed)
    }

    /// The worst of what keeps its periods before `end` from being final and right.
    pub fn obstacle(&self, catalog: &Catalog, key: JobKey, end: Timestamp) -> Option<Obstacle> {
        let job = catalog.get(key).filter(|job| end > job.closed_until())?;
        let found = self
            .unfinal(catalog, key)
            .into_iter()
            .filter(|one| one.1.start < end);
        let each = found.map(|(why, periods, _, one)| {
            explain(why, &(periods.start..periods.end.min(end)), one)
        });
        let waits = job.pending().filter(|window| window.start < end);
        let halted = (waits.iter().flat_map(|_| self.ancestors(catalog, key)))
            .filter(|(_, one)| one.covered_until() < end && is_halted(one));
        let halted = halted.map(|(_, one)| explain(Why::Open, &(one.covered_until()..end), one));
        let never_run =
            (end <= job.timeline().final_until() && has_never_run(job, end)).then(|| Obstacle {
                outlook: Outlook::Never,
                cause: format!(
                    "CQ {} has never run {}; backfill it",
                    job.id(),
                    job.describe(&last_before(job, end))
                ),
            });
        each.chain(halted)
            .chain(never_run)
            .min_by_key(|one| one.outlook)
    }

    /// Those of these CQs whose rows before `end` wait for a flush.
    pub fn unflushed(&self, catalog: &Catalog, key: JobKey, end: Timestamp) -> Vec<JobKey> {
        let all = self.open_from(catalog, key).into_keys();
        let is_unflushed = |key: &JobKey| {
            catalog.jobs[key]
                .timeline()
                .ranges(PeriodState::Written)
                .any(|one| one.start < end)
        };
        all.filter(is_unflushed).collect()
    }
}

fn unfinal(job: &Job) -> impl Iterator<Item = (Why, TimeRange)> {
    let timeline = job.timeline();
    let gaps = timeline.gaps().map(|(periods, _)| (Why::Gap, periods));
    let owing = timeline.owing().map(|(periods, owed)| match owed {
        Owed::Stopped => (Why::StoppedBackfill, periods),
        _ => (Why::Owed, periods),
    });
    let passes = timeline
        .owed()
        .iter()
        .filter(|(_, why)| why.is_precaution());
    let stranded = timeline
        .stopped_writers()
        .iter()
        .flat_map(|one| one.owed.iter());
    (gaps.chain(owing))
        .chain(passes.map(|(periods, _)| (Why::SecondPass, periods)))
        .chain(stranded.map(|(periods, _)| (Why::Stranded, periods)))
        .chain(
            timeline
                .ranges(PeriodState::Written)
                .map(|periods| (Why::Unflushed, periods)),
        )
}

fn last_before(job: &Job, end: Timestamp) -> TimeRange {
    job.cq.period_of(Timestamp(end.0.saturating_sub(1))).start..end
}

/// Whether the last period before `end` has no run, and is not going to get one.
fn has_never_run(job: &Job, end: Timestamp) -> bool {
    let (timeline, last) = (job.timeline(), last_before(job, end));
    let trust = timeline.trust(&last);
    trust.rows == Rows::NeverRun
        && trust.owed.is_none()
        && timeline.states().within(&last).next().is_none()
}

fn is_halted(job: &Job) -> bool {
    !job.record.state.runs() || job.standing().denial.is_some()
}

fn explain(why: Why, periods: &TimeRange, job: &Job) -> Obstacle {
    let (id, range) = (
        job.id(),
        job.describe(&match periods.start == ALL_TIME.start {
            true => job.known_from().min(periods.end)..periods.end,
            false => periods.clone(),
        }),
    );
    let is_backfilled = job.timeline().trust(periods).owed == Some(Owed::Backfill);
    let due = job.pending().filter(|window| window.start < periods.end);
    let (outlook, cause) = match (why, due) {
        (Why::Gap, _) => (
            Outlook::Never,
            format!(
                "CQ {id} is without right rows in {range}; repair, backfill or acknowledge them"
            ),
        ),
        (Why::StoppedBackfill, _) => (
            Outlook::Never,
            format!(
                "a backfill of CQ {id} has stopped short of {range}; go on with it, or cancel it"
            ),
        ),
        (Why::Stranded, _) => (
            Outlook::Never,
            format!("a CQ that CQ {id} reads is gone, and has not written {range}"),
        ),
        (Why::Open | Why::Owed | Why::SecondPass, _) if is_halted(job) && !is_backfilled => {
            let state = job.standing().denial.as_deref().unwrap_or("it is paused");
            (
                Outlook::Never,
                format!("CQ {id} can't run {range}: {state}"),
            )
        }
        (Why::Open, Some(window)) => {
            let at = (job.cq.schedule().zone()).format(window.execution, job.cq.precision());
            (
                Outlook::Later,
                format!("CQ {id} has a run for {range} to come, due at {at}"),
            )
        }
        (Why::Open | Why::SecondPass, _) => (
            Outlook::Soon,
            format!("CQ {id} waits for the second pass over {range}, or for the CQs that it reads"),
        ),
        (Why::Owed, _) => (Outlook::Soon, format!("CQ {id} has yet to run {range}")),
        (Why::Unflushed, _) => (
            Outlook::Soon,
            format!("the rows of CQ {id} in {range} are not on disk yet"),
        ),
    };
    Obstacle { outlook, cause }
}
