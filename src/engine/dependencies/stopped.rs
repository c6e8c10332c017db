//! A CQ that is dropped, damaged or given another target stays a writer that has stopped.

use super::links::Dependencies;
use crate::cq::{ALL_TIME, Fact, Pattern, PeriodState, Ranges, Reason, StoppedWriter, WRITERS_MAX};
use crate::engine::catalog::Catalog;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::sql;

/// Each reader, with what it is going to miss.
pub type Stops = Vec<(JobKey, StoppedWriter)>;

impl Dependencies {
    /// What a CQ's readers would miss if it wrote only `kept` from now on. `None` is a DROP.
    pub fn stops(&self, catalog: &Catalog, key: JobKey, kept: Option<&[Pattern]>) -> Stops {
        let (dependants, Some(job)) = (&self.links(key).dependants, catalog.get(key)) else {
            return Vec::new();
        };
        let mut lost = if dependants.is_empty() {
            Vec::new()
        } else {
            job.footprint().targets
        };
        lost.retain(|old| !kept.unwrap_or_default().iter().any(|new| new.overlaps(old)));
        let stops = dependants.iter().filter_map(|&reader| {
            let sources = catalog.get(reader)?.footprint().sources;
            let missed = lost
                .iter()
                .filter(|one| sources.iter().any(|source| source.overlaps(one)));
            let targets = Vec::from_iter(missed.take(WRITERS_MAX).map(Pattern::to_string));
            let is_stop = kept.is_none() || !targets.is_empty();
            is_stop.then(|| {
                (
                    reader,
                    StoppedWriter {
                        id: job.id().to_owned(),
                        owed: owed(job),
                        targets,
                    },
                )
            })
        });
        stops.collect()
    }

    pub fn stop(&mut self, catalog: &mut Catalog, stops: Stops) {
        for (reader, stopped) in stops {
            if let Some(job) = catalog.get_mut(reader) {
                job.apply(Fact::WriterStopped(stopped));
                self.stranded.insert(reader);
                catalog.changed(reader);
            }
        }
    }

    /// At the start of a term: the writers that CQs remember, and that can't run or write elsewhere.
    pub fn find_stopped(&mut self, catalog: &mut Catalog) {
        let mut stops = Stops::new();
        let known = Vec::from_iter(catalog.broken.iter().map(|(id, one)| (id, one.targets())));
        for (&key, job) in catalog
            .jobs
            .iter()
            .filter(|(_, job)| !job.record.steering.no_inferred)
        {
            let remembered = job.timeline().writers();
            if remembered.is_empty() && known.iter().all(|(_, targets)| targets.is_none()) {
                continue;
            }
            let sources = job.footprint().sources;
            let reads = |targets: &[Pattern]| {
                targets
                    .iter()
                    .any(|one| sources.iter().any(|source| source.overlaps(one)))
            };
            let broken = known.iter().filter(|(id, targets)| match targets {
                Some(targets) => reads(targets),
                None => remembered.contains(id) || remembered.len() == WRITERS_MAX,
            });
            let moved = (remembered.iter()).filter(|id| {
                catalog
                    .job(id)
                    .is_some_and(|one| !reads(&one.footprint().targets))
            });
            let moved =
                moved.map(|id| (id, sources.iter().take(1).map(Pattern::to_string).collect()));
            for (id, targets) in broken.map(|(id, _)| (*id, Vec::new())).chain(moved) {
                let mut owed = Ranges::default();
                owed.set(&(job.covered_until()..ALL_TIME.end), PeriodState::Skipped);
                stops.push((
                    key,
                    StoppedWriter {
                        id: id.clone(),
                        owed,
                        targets,
                    },
                ));
            }
        }
        self.stop(catalog, stops);
        self.release(catalog);
    }

    /// A new CQ owes what a stopped one of its id did, if others still miss that.
    pub fn take_over_stopped(&self, catalog: &Catalog, new: &mut Job) {
        let readers = self.stranded.iter().filter_map(|key| catalog.get(*key));
        let stopped = readers.flat_map(|job| job.timeline().stopped_writers());
        let past = ALL_TIME.start..new.covered_until();
        for one in Vec::from_iter(stopped.filter(|one| one.id == new.id() && is_back(one, new))) {
            new.apply(Fact::Inherited);
            for (periods, gap) in one.owed.within(&past) {
                // A stock ConfigNode holds nobody back after DROP and CREATE, so no operator is asked.
                match new.cq.definition().is_calendar() {
                    true => new.apply(Fact::Missed(periods, gap)),
                    false => new.mark(periods, Reason::Resume),
                }
            }
        }
    }

    /// Ends the waits for writers that are back.
    pub fn release(&mut self, catalog: &mut Catalog) {
        for key in std::mem::take(&mut self.stranded) {
            let stopped = catalog
                .get(key)
                .map_or(&[][..], |job| job.timeline().stopped_writers());
            let back = stopped
                .iter()
                .filter(|one| catalog.job(&one.id).is_some_and(|job| is_back(one, job)));
            let back = Vec::from_iter(back.map(|one| one.id.clone()));
            self.stranded
                .extend((back.len() < stopped.len()).then_some(key));
            for id in back {
                catalog
                    .get_mut(key)
                    .into_iter()
                    .for_each(|job| job.apply(Fact::WriterReleased(id.clone())));
                catalog.changed(key);
            }
        }
    }

    /// The CQs that `job` depends on, and that no longer write what it reads.
    pub fn gone<'a>(catalog: &'a Catalog, job: &'a Job) -> impl Iterator<Item = &'a String> {
        let named = job
            .record
            .steering
            .after
            .iter()
            .filter(|id| !catalog.keys.contains_key(*id));
        let stopped = job.timeline().stopped_writers().iter().map(|one| &one.id);
        named
            .clone()
            .chain(stopped.filter(move |id| !named.clone().any(|other| other == *id)))
    }
}

fn is_back(stopped: &StoppedWriter, job: &Job) -> bool {
    let targets = job.footprint().targets;
    let mut missed = stopped.targets.iter().flat_map(|one| sql::pattern(one));
    missed.all(|missed| targets.iter().any(|target| target.overlaps(&missed)))
}

/// What a CQ would leave unwritten if it stopped now.
fn owed(job: &Job) -> Ranges<PeriodState> {
    let (mut owed, open) = (Ranges::default(), job.covered_until()..ALL_TIME.end);
    owed.set(&open, PeriodState::Skipped);
    let written = job
        .timeline()
        .states()
        .within(&open)
        .filter(|(_, state)| state.has_rows());
    written.for_each(|(periods, _)| owed.clear(&periods));
    for (periods, trust) in job.timeline().trusts().iter() {
        if trust.needs_operator() || trust.owed.is_some() {
            owed.set(&periods, PeriodState::Skipped);
        }
    }
    owed
}
