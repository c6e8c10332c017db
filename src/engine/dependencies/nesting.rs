//! Finds the CQs whose periods cut through the rows that they read.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Graph;
use crate::calendar::Timestamp;
use crate::cq::{Cq, Footprint, Timing, pairs_around};
use crate::engine::catalog::Catalog;
use crate::engine::key::JobKey;
use crate::sql::{self, Clash, Statement};

/// Any number of CQs may read or feed one, and a CREATE must stay quick.
const NEIGHBOURS_MAX: usize = 256;
/// How many pairs of schedules that nest are remembered. A large catalog has few different ones.
const KNOWN_MAX: usize = 32;

#[derive(Default)]
pub struct Nesting {
    /// By the reader.
    clashes: BTreeMap<JobKey, Clash>,
    unchecked: BTreeSet<JobKey>,
    /// The ConfigNode's CQs by id, with their statements.
    stock: BTreeMap<String, (String, Footprint)>,
    /// With the id of the ConfigNode's CQ. That has no health, so ours shows it on either side.
    stock_clashes: BTreeMap<JobKey, (String, Clash)>,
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
        if neighbours.next().is_some() || self.stock_around(footprint).next().is_some() {
            self.unchecked.insert(key);
        }
    }

    /// Only the neighbours of those that are new are looked at again.
    pub fn set_stock(&mut self, graph: &Graph, cqs: Vec<(String, String)>) {
        let cqs = BTreeMap::from_iter(cqs);
        let gone = (self.stock.iter()).filter(|(id, (text, _))| cqs.get(*id) != Some(text));
        for id in Vec::from_iter(gone.map(|(id, _)| id.clone())) {
            self.forget_stock(&id);
        }
        for (id, text) in cqs {
            self.stock.entry(id).or_insert_with(|| {
                let statement = Statement::read_stock(&text);
                let paths = statement
                    .map(|one| sql::footprint(one.query_body()))
                    .unwrap_or_default();
                let neighbours =
                    (graph.writers(&paths.sources)).chain(graph.readers(&paths.targets));
                self.unchecked.extend(neighbours.take(NEIGHBOURS_MAX));
                (text, paths)
            });
        }
    }

    pub fn forget_stock(&mut self, id: &str) {
        if self.stock.remove(id).is_some() {
            let had_it = self.stock_clashes.extract_if(.., |_, (with, _)| with == id);
            self.unchecked.extend(had_it.map(|(key, _)| key));
        }
    }

    /// The ids and statements of the ConfigNode's CQs that read it or feed it.
    fn stock_around<'a>(&'a self, ours: &'a Footprint) -> impl Iterator<Item = (&'a str, &'a str)> {
        let linked =
            (self.stock.iter()).filter(|(_, (_, theirs))| ours.reads(theirs) || theirs.reads(ours));
        linked.map(|(id, (text, _))| (&**id, &**text))
    }

    fn clash_with_stock(&self, ours: &Subject<'_>, now: Timestamp) -> Option<(String, Clash)> {
        // A fixed CQ may stand to the ConfigNode's as it likes.
        let around = self
            .stock_around(ours.footprint)
            .take_while(|_| ours.cq.definition().is_calendar());
        around.take(NEIGHBOURS_MAX).find_map(|(id, text)| {
            Some((
                id.to_owned(),
                Clash::with_stock(ours.cq, ours.footprint, text, now)?,
            ))
        })
    }

    /// Any clash may have been with a CQ that others read, or have led through it.
    pub fn remove(&mut self, key: JobKey, graph: &Graph, footprint: &Footprint) {
        self.clashes.remove(&key);
        self.stock_clashes.remove(&key);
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
            let with_stock = self.clash_with_stock(&subject, job.covered_until());
            self.stock_clashes
                .extend(with_stock.map(|found| (key, found)));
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
        (self.clashes.get(&key)).or_else(|| Some(&self.stock_clashes.get(&key)?.1))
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
    let has_all_times = reader.definition().time_of_use.is_none();
    if has_all_times && known.contains(&timings) {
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
