//! A CQ that is dropped, damaged or given another target stays a writer that has stopped.

use super::links::Dependencies;
use crate::cq::{
    ALL_TIME, Fact, Footprint, Pattern, PeriodState, Ranges, Reason, StoppedWriter, TimeRange,
    WRITERS_MAX,
};
use crate::engine::catalog::Catalog;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::sql;

/// Any number of CQs may share a target.
const WRITERS_COMPARED: usize = 8;

/// Each reader, with what it is going to miss.
pub type Stops = Vec<(JobKey, StoppedWriter)>;

impl Dependencies {
    /// What a CQ's readers would miss if it wrote only `kept` from now on. `None` is a DROP.
    pub fn stops(&self, catalog: &Catalog, key: JobKey, kept: Option<&[Pattern]>) -> Stops {
        let (dependants, Some(job)) = (&self.links(key).dependants, catalog.get(key)) else {
            return Vec::new();
        };
        if dependants.is_empty() {
            return Vec::new();
        }
        let footprint = job.footprint();
        let lost = footprint.targets_outside(kept.unwrap_or_default());
        let stops = dependants.iter().filter_map(|&reader| {
            let read = catalog.get(reader)?.footprint();
            let missed = lost.iter().filter(|one| read.reads_from(one));
            let targets = Vec::from_iter(missed.take(WRITERS_MAX).map(Pattern::to_string));
            let is_stop = kept.is_none() || !targets.is_empty();
            is_stop.then(|| {
                (
                    reader,
                    StoppedWriter {
                        id: job.id().to_owned(),
                        owed: owed(job),
                        targets,
                        devices: footprint.devices(),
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
                // Only by running a period has it waited for the writer's rows there.
                let states = job.timeline().states().iter();
                for (periods, _) in states.filter(|(_, state)| !state.has_run()) {
                    owed.set(&periods, PeriodState::Skipped);
                }
                stops.push((
                    key,
                    StoppedWriter {
                        id: id.clone(),
                        owed,
                        targets,
                        devices: Vec::new(),
                    },
                ));
            }
        }
        self.stop(catalog, stops);
        self.release(catalog);
    }

    fn stopped<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a StoppedWriter> {
        let readers = self.stranded.iter().filter_map(|key| catalog.get(*key));
        readers.flat_map(|job| job.timeline().stopped_writers())
    }

    /// A new CQ owes what a stopped one of its id or with its targets did, if others still miss that.
    pub fn take_over_stopped(&self, catalog: &Catalog, new: &mut Job) {
        if self.stranded.is_empty() {
            return;
        }
        let (past, footprint) = (ALL_TIME.start..new.covered_until(), new.footprint());
        let is_succeeded = |one: &&StoppedWriter| {
            (one.id == new.id() && is_back(one, new))
                || missed(one).any(|target| takes_over(&footprint, one, &target))
        };
        for one in Vec::from_iter(self.stopped(catalog).filter(is_succeeded)) {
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

    /// The periods that stopped CQs have left unwritten in the targets that a replacement gains.
    pub fn left_to(
        &self,
        catalog: &Catalog,
        old: &Job,
        new: &Job,
        keeps_past: bool,
    ) -> Vec<TimeRange> {
        let (before, after) = (old.footprint(), new.footprint());
        let is_gained = |one: &&StoppedWriter| {
            // A CQ that returns to its old targets counts as never having run.
            (keeps_past || one.id != new.id())
                && missed(one).any(|target| {
                    takes_over(&after, one, &target) && !takes_over(&before, one, &target)
                })
        };
        let past = ALL_TIME.start..new.covered_until();
        let owed = (self.stopped(catalog).filter(is_gained)).flat_map(|one| one.owed.within(&past));
        let owed = owed.filter_map(|(times, _)| new.finished_periods(&times));
        owed.collect()
    }

    /// Whether other CQs write all that `reader` still reads of a stopped one's targets, and know
    /// of the periods that it left unwritten.
    fn is_replaced(&self, catalog: &Catalog, stopped: &StoppedWriter, reader: &Job) -> bool {
        let knows_owed = |job: &Job| {
            let unknown = job.unknown_past(ALL_TIME.start);
            (stopped.owed.iter()).all(|(periods, _)| unknown.within(&periods).next().is_none())
        };
        let is_written = |target: Pattern| {
            let writers = self.graph.writers(std::slice::from_ref(&target));
            (writers
                .take(WRITERS_COMPARED)
                .filter_map(|key| catalog.get(key)))
            .any(|job| takes_over(&job.footprint(), stopped, &target) && knows_owed(job))
        };
        let read = reader.footprint();
        !stopped.targets.is_empty()
            && (missed(stopped).filter(|target| read.reads_from(target))).all(is_written)
    }

    /// Ends the waits for writers that are back, or whose place others have taken.
    pub fn release(&mut self, catalog: &mut Catalog) {
        for key in std::mem::take(&mut self.stranded) {
            let Some(reader) = catalog.get(key) else {
                continue;
            };
            let stopped = reader.timeline().stopped_writers();
            let back = stopped.iter().filter(|one| {
                catalog.job(&one.id).is_some_and(|job| is_back(one, job))
                    || self.is_replaced(catalog, one, reader)
            });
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

fn missed(stopped: &StoppedWriter) -> impl Iterator<Item = Pattern> {
    stopped.targets.iter().flat_map(|one| sql::pattern(one))
}

fn is_back(stopped: &StoppedWriter, job: &Job) -> bool {
    let targets = job.footprint().targets;
    missed(stopped).all(|missed| targets.iter().any(|target| target.overlaps(&missed)))
}

fn takes_over(new: &Footprint, stopped: &StoppedWriter, target: &Pattern) -> bool {
    !stopped.devices.is_empty() && new.takes_over(target, &stopped.devices)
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
    // Nobody waits for a second pass, as long as it is going to come.
    for (periods, _) in job.timeline().owed().iter() {
        owed.set(&periods, PeriodState::Skipped);
    }
    owed
}
