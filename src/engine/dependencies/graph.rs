//! Which CQs read what others write.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use crate::cq::{Footprint, Pattern};
use crate::engine::key::JobKey;

/// Patterns in the order of their text, so that a search meets only those that could overlap.
#[derive(Default)]
struct Patterns {
    literal: BTreeSet<(Pattern, JobKey)>,
    /// By their literal prefix.
    wild: BTreeMap<Box<str>, Vec<(Pattern, JobKey)>>,
}

impl Patterns {
    fn insert(&mut self, pattern: &Pattern, key: JobKey) {
        if pattern.is_literal() {
            self.literal.insert((pattern.clone(), key));
        } else {
            let alike = self.wild.entry(pattern.literal_prefix().into());
            let alike = alike.or_insert_with(|| Vec::with_capacity(1));
            alike.push((pattern.clone(), key));
        }
    }

    fn remove(&mut self, pattern: &Pattern, key: JobKey) {
        if pattern.is_literal() {
            self.literal.remove(&(pattern.clone(), key));
        } else if let Some(alike) = self.wild.get_mut(pattern.literal_prefix()) {
            alike.retain(|(_, other)| *other != key);
            if alike.is_empty() {
                self.wild.remove(pattern.literal_prefix());
            }
        }
    }

    fn overlapping<'a>(&'a self, pattern: &'a Pattern) -> impl Iterator<Item = JobKey> {
        let prefix = pattern.literal_prefix();
        let above = prefix
            .match_indices('.')
            .filter_map(|(end, _)| self.wild.get(&prefix[..end]));
        let below = self.wild.range::<str, _>((Included(prefix), Unbounded));
        let below = below.take_while(move |(other, _)| other.starts_with(prefix));
        let literal = self.literal.range((Pattern::of(&[prefix]), JobKey(0))..);
        let literal = literal.take_while(move |(other, _)| other.as_str().starts_with(prefix));
        let wild = above.chain(below.map(|(_, alike)| alike)).flatten();
        (wild.chain(literal)).filter_map(|(other, key)| other.overlaps(pattern).then_some(*key))
    }
}

/// One CQ's place among the others.
#[derive(Default)]
pub struct Links {
    /// The CQs that write what it reads.
    pub upstream: Vec<JobKey>,
    /// Those that are left out of `upstream`, since they also depend on it.
    pub cycle: Vec<JobKey>,
    /// The CQs that read what it writes, or that name it.
    pub dependants: Vec<JobKey>,
}

static NO_LINKS: Links = Links {
    upstream: Vec::new(),
    cycle: Vec::new(),
    dependants: Vec::new(),
};

#[derive(Default)]
pub struct Graph {
    sources: Patterns,
    targets: Patterns,
    /// A reader, and a writer of what it reads.
    matches: BTreeSet<(JobKey, JobKey)>,
    /// The CQs that name others or ignore their matches, with the ids and whether they ignore.
    steered: BTreeMap<JobKey, (Vec<String>, bool)>,
    links: BTreeMap<JobKey, Links>,
    /// The CQs that have got a link since the last update.
    relinked: BTreeSet<JobKey>,
    is_stale: bool,
}

impl Graph {
    pub fn insert(&mut self, key: JobKey, footprint: &Footprint) {
        let writers = BTreeSet::from_iter(self.writers(&footprint.sources));
        let readers = BTreeSet::from_iter(self.readers(&footprint.targets));
        // A CQ at the top or the bottom closes no cycle, so the other links stay as they are.
        self.is_stale |= !self.steered.is_empty() || (!writers.is_empty() && !readers.is_empty());
        let edges = writers.into_iter().map(|writer| (key, writer));
        for (reader, writer) in edges.chain(readers.into_iter().map(|reader| (reader, key))) {
            self.matches.insert((reader, writer));
            self.links.entry(reader).or_default().upstream.push(writer);
            self.links
                .entry(writer)
                .or_default()
                .dependants
                .push(reader);
            self.relinked.insert(reader);
        }
        // Only now, so that it doesn't depend on itself.
        (footprint.sources.iter()).for_each(|source| self.sources.insert(source, key));
        (footprint.targets.iter()).for_each(|target| self.targets.insert(target, key));
    }

    pub fn remove(&mut self, key: JobKey, footprint: &Footprint) {
        (footprint.sources.iter()).for_each(|source| self.sources.remove(source, key));
        (footprint.targets.iter()).for_each(|target| self.targets.remove(target, key));
        self.matches.retain(|pair| pair.0 != key && pair.1 != key);
        self.steered.remove(&key);
        self.is_stale |= self.links.contains_key(&key);
    }

    pub fn steer(&mut self, key: JobKey, after: &[String], no_inferred: bool) {
        let new = (no_inferred || !after.is_empty()).then(|| (after.to_vec(), no_inferred));
        if self.steered.get(&key) != new.as_ref() {
            self.steered.remove(&key);
            self.steered.extend(new.map(|new| (key, new)));
            self.is_stale = true;
        }
    }

    pub fn links(&self, key: JobKey) -> &Links {
        self.links.get(&key).unwrap_or(&NO_LINKS)
    }

    pub fn writers<'a>(&'a self, series: &'a [Pattern]) -> impl Iterator<Item = JobKey> {
        series.iter().flat_map(|one| self.targets.overlapping(one))
    }

    pub fn readers<'a>(&'a self, series: &'a [Pattern]) -> impl Iterator<Item = JobKey> {
        series.iter().flat_map(|one| self.sources.overlapping(one))
    }

    /// The CQs that depend on this one, directly or not, the nearest first.
    pub fn followers(&self, key: JobKey) -> Vec<JobKey> {
        let (mut found, mut seen, mut next) = (vec![key], BTreeSet::from([key]), 0);
        while let Some(&key) = found.get(next) {
            let dependants = self.links(key).dependants.iter();
            found.extend(dependants.filter(|other| seen.insert(**other)));
            next += 1;
        }
        found.split_off(1)
    }

    /// Works the links out anew if need be, and returns the CQs whose wait they may change.
    pub fn update(&mut self, keys: &BTreeMap<String, JobKey>) -> Vec<JobKey> {
        let relinked = std::mem::take(&mut self.relinked);
        if !std::mem::take(&mut self.is_stale) {
            return Vec::from_iter(relinked);
        }
        let named = BTreeSet::from_iter(self.steered.iter().flat_map(|(key, (after, _))| {
            after.iter().filter_map(|id| Some((*key, *keys.get(id)?)))
        }));
        let infers = |key| self.steered.get(key).is_none_or(|(_, ignores)| !ignores);
        let inferred = Vec::from_iter(self.matches.iter().filter(|(reader, _)| infers(reader)));
        let edges = named.iter().chain(inferred.iter().copied());
        let circles = kosaraju_scc(&DiGraphMap::<_, ()>::from_edges(edges));
        let circle_of = BTreeMap::from_iter(
            (circles.iter().enumerate())
                .flat_map(|(n, keys)| keys.iter().map(move |key| (*key, n))),
        );
        let mut links = BTreeMap::<_, Links>::new();
        for &(reader, writer) in &named {
            links.entry(reader).or_default();
            links.entry(writer).or_default().dependants.push(reader);
        }
        for &(reader, writer) in inferred.into_iter().filter(|edge| !named.contains(edge)) {
            if circle_of[&reader] == circle_of[&writer] {
                links.entry(reader).or_default().cycle.push(writer);
                links.entry(writer).or_default();
            } else {
                links.entry(reader).or_default().upstream.push(writer);
                links.entry(writer).or_default().dependants.push(reader);
            }
        }
        let old = std::mem::replace(&mut self.links, links);
        old.into_keys().chain(self.links.keys().copied()).collect()
    }
}
