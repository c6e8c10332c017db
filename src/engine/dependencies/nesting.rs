//! Finds the CQs whose periods cut through the rows that they read.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Graph;
use crate::calendar::Timestamp;
use crate::cq::{Cq, Footprint, Timing, pairs_around};
use crate::engine::catalog::Catalog;
use crate::engine::key::JobKey;
use crate::sql::Clash;

/// Any number of CQs may read or feed one, and a CREATE must stay quick.
const NEIGHBOURS_MAX: usize = 256;
/// How many pairs of schedules that nest are remembered. A large catalog has few different ones.
const KNOWN_MAX: usize = 32;

#[derive(Default)]
pub struct Nesting {
    /// By the reader.
    clashes: BTreeMap<JobKey, Clash>,
    unchecked: BTreeSet<JobKey>,
}

/// A CQ that is looked at among the others. It stands in for the one with `key`, if that is given.
struct Subject<'a> {
    cq: &'a Cq,
    footprint: &'a Footprint,
    key: Option<JobKey>,
}

impl Nesting {
    pub fn insert(&mut self, graph: &Graph, key: JobKey, footprint: &Footprint) {
        let mut neighbours = graph
            .writers(&footprint.sources)
            .chain(graph.readers(&footprint.targets));
        self.unchecked.extend(neighbours.next().map(|_| key));
    }

    /// Any clash may have been with a CQ that others read, or have led through it.
    pub fn remove(&mut self, key: JobKey, graph: &Graph, footprint: &Footprint) {
        self.clashes.remove(&key);
        if graph.readers(&footprint.targets).next().is_some() {
            self.unchecked
                .extend(std::mem::take(&mut self.clashes).into_keys());
        }
    }

    pub fn update(&mut self, graph: &Graph, catalog: &Catalog) {
        let mut known = Vec::new();
        for key in std::mem::take(&mut self.unchecked) {
            let Some(job) = catalog.get(key) else {
                continue;
            };
            let subject = Subject {
                cq: &job.cq,
                footprint: &job.footprint(),
                key: Some(key),
            };
            for (reader, pair) in subject.pairs(graph, catalog) {
                let reader = reader.unwrap_or(key);
                if !self.clashes.contains_key(&reader)
                    && let Some(clash) = clash(pair, job.covered_until(), &mut known)
                {
                    self.clashes.insert(reader, clash);
                }
            }
        }
    }

    /// How a CQ's periods cut through the rows that it reads.
    pub fn cut(&self, key: JobKey) -> Option<&Clash> {
        self.clashes.get(&key)
    }

    /// The same for a CQ that is about to be created or replaced, as a reader or as a source.
    pub fn cut_by(
        graph: &Graph,
        catalog: &Catalog,
        cq: &Cq,
        footprint: &Footprint,
        now: Timestamp,
    ) -> Option<Clash> {
        let (key, mut known) = (catalog.keys.get(cq.id()).copied(), Vec::new());
        let pairs = Subject { cq, footprint, key }.pairs(graph, catalog);
        pairs
            .into_iter()
            .find_map(|(_, pair)| clash(pair, now, &mut known))
    }
}

impl<'a> Subject<'a> {
    /// Each reader and source that it has a part in, with the reader's key unless it is itself.
    fn pairs(&self, graph: &Graph, catalog: &'a Catalog) -> Vec<(Option<JobKey>, [&'a Cq; 2])> {
        let cq = |key: Option<JobKey>| key.map_or(Some(self.cq), |key| Some(&catalog.get(key)?.cq));
        let footprint = |key: Option<JobKey>| match key.and_then(|key| catalog.get(key)) {
            Some(job) => job.footprint(),
            None => self.footprint.clone(),
        };
        let others = |keys: &mut dyn Iterator<Item = JobKey>| {
            Vec::from_iter(
                keys.map(Some)
                    .filter(|key| *key != self.key)
                    .take(NEIGHBOURS_MAX),
            )
        };
        let pairs = pairs_around(
            None,
            |key| cq(key).is_some_and(Cq::passes_periods_on),
            |key| others(&mut graph.writers(&footprint(key).sources)),
            |key| others(&mut graph.readers(&footprint(key).targets)),
        );
        let with_cqs = |(reader, source)| Some((reader, [cq(reader)?, cq(source)?]));
        pairs.into_iter().filter_map(with_cqs).collect()
    }
}

fn clash(
    [reader, source]: [&Cq; 2],
    now: Timestamp,
    known: &mut Vec<[Timing; 2]>,
) -> Option<Clash> {
    let timings = [reader, source].map(Cq::timing);
    if known.contains(&timings) {
        return None;
    }
    let found = Clash::of_periods(reader, source, now);
    let has_buckets = timings.iter().all(|timing| timing.group_by.is_some());
    if found.is_none()
        && has_buckets
        && !reader.definition().crosses_grid
        && known.len() < KNOWN_MAX
    {
        known.push(timings);
    }
    found
}
