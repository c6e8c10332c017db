//! Keeps the graph in step with the catalog.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{Graph, Links};
use super::nesting::Nesting;
use crate::cq::{Fact, Footprint, WRITERS_MAX};
use crate::engine::catalog::Catalog;
use crate::engine::job::Job;
use crate::engine::key::JobKey;

/// Any number of CQs may share a target, and a CREATE must stay quick.
const WRITERS_COMPARED: usize = 8;

#[derive(Default)]
pub struct Dependencies {
    pub graph: Graph,
    pub nesting: Nesting,
    /// For each CQ that shares a target with another query, one CQ that has such a query.
    rivals: BTreeMap<JobKey, JobKey>,
    /// The CQs that wait for a writer that has stopped.
    pub(super) stranded: BTreeSet<JobKey>,
}

impl Dependencies {
    pub fn links(&self, key: JobKey) -> &Links {
        self.graph.links(key)
    }

    /// Whether some of its source is not another CQ's rows.
    pub fn reads_raw_points(&self, key: JobKey, job: &Job) -> bool {
        let upstream = &self.links(key).upstream;
        let is_bottom = |other| self.links(other).upstream.is_empty() && upstream.contains(&other);
        // A wildcard may match both the rows of a CQ and the points that it reads.
        let is_raw = |source| {
            self.graph.writers(source).all(|writer| writer == key)
                || self.graph.readers(source).any(is_bottom)
        };
        upstream.is_empty() || job.footprint().sources.chunks(1).any(is_raw)
    }

    pub fn rival(&self, key: JobKey) -> Option<JobKey> {
        self.rivals.get(&key).copied()
    }

    pub fn insert(&mut self, catalog: &Catalog, key: JobKey, footprint: &Footprint) {
        let Some(job) = catalog.get(key) else {
            return;
        };
        self.find_rivals(catalog, key, footprint);
        self.nesting.forget_stock(job.id());
        self.nesting.insert(&self.graph, key, footprint);
        self.graph.insert(key, footprint);
        self.steer(key, job);
        if !job.timeline().stopped_writers().is_empty() {
            self.stranded.insert(key);
        }
    }

    /// Takes the ConfigNode's CQs, by id and statement.
    pub fn note_stock(&mut self, catalog: &mut Catalog, mut cqs: Vec<(String, String)>) {
        cqs.retain(|(id, _)| !catalog.has(id));
        self.nesting.set_stock(&self.graph, cqs);
        self.update(catalog);
    }

    pub fn steer(&mut self, key: JobKey, job: &Job) {
        let steering = &job.record.steering;
        self.graph.steer(key, &steering.after, steering.no_inferred);
    }

    pub fn remove(&mut self, catalog: &Catalog, key: JobKey, footprint: &Footprint) {
        self.graph.remove(key, footprint);
        self.nesting.remove(key, &self.graph, footprint);
        let had_it = self
            .rivals
            .extract_if(.., |one, other| *one == key || *other == key);
        for (other, _) in Vec::from_iter(had_it)
            .into_iter()
            .filter(|(one, _)| *one != key)
        {
            catalog
                .get(other)
                .inspect(|job| self.find_rivals(catalog, other, &job.footprint()));
        }
    }

    fn find_rivals(&mut self, catalog: &Catalog, key: JobKey, footprint: &Footprint) {
        let query = |key| catalog.get(key).map(|job| job.cq.definition());
        let others = self
            .graph
            .writers(&footprint.targets)
            .filter(|other| *other != key);
        for other in others.take(WRITERS_COMPARED) {
            if query(key)
                .zip(query(other))
                .is_some_and(|(a, b)| !a.has_query_of(b))
            {
                self.rivals.insert(key, other);
                self.rivals.entry(other).or_insert(key);
            }
        }
    }

    /// Works the links out anew if need be. Each CQ then remembers the writers of its source.
    pub fn update(&mut self, catalog: &mut Catalog) {
        self.nesting.update(&self.graph, catalog);
        for key in self.graph.update(&catalog.keys) {
            catalog.to_review.insert(key);
            let upstream = self.links(key).upstream.iter().take(WRITERS_MAX);
            let ids = upstream
                .filter_map(|other| catalog.get(*other))
                .map(Job::id);
            if catalog
                .get(key)
                .is_some_and(|job| !ids.clone().eq(job.timeline().writers()))
            {
                let writers = Fact::Writers(ids.map(str::to_owned).collect());
                catalog
                    .get_mut(key)
                    .into_iter()
                    .for_each(|job| job.apply(writers.clone()));
                catalog.unsaved.insert(key);
            }
        }
    }

    /// The CQs that one depends on directly.
    pub fn upstream<'a>(
        &'a self,
        catalog: &'a Catalog,
        key: JobKey,
    ) -> impl Iterator<Item = (JobKey, &'a Job)> {
        let named = catalog
            .get(key)
            .into_iter()
            .flat_map(|job| &job.record.steering.after);
        let named = named.filter_map(|id| catalog.keys.get(id));
        (named.chain(&self.links(key).upstream))
            .filter_map(|other| Some((*other, catalog.get(*other)?)))
    }

    /// Those that it depends on, directly or not.
    pub fn ancestors<'a>(&'a self, catalog: &'a Catalog, key: JobKey) -> Vec<(JobKey, &'a Job)> {
        let (mut found, mut seen) = (Vec::from_iter(self.upstream(catalog, key)), BTreeSet::new());
        found.retain(|(key, _)| seen.insert(*key));
        let mut next = 0;
        while let Some(&(key, _)) = found.get(next) {
            found.extend(
                self.upstream(catalog, key)
                    .filter(|(other, _)| seen.insert(*other)),
            );
            next += 1;
        }
        found
    }
}
