//! Sums up a CQ's sources and targets, to tell where they have changed.
//!
//! If rows are found right after a summary was read, they stay right while it stays the same.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::dialect::dialect;
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Model, Pattern, TableName, TimeRange, Value, overlap};
use crate::iotdb::Privilege;
use crate::sql::{self, Side};

/// Whole time partitions of IoTDB's default, whose sums a DataNode takes from its files' statistics.
pub const SLICE_DAYS: i64 = 28;
/// For so long, one reading serves all the CQs that are watched.
const SHARED_FOR: Duration = Duration::from_secs(60);
/// The last bits of a sum depend on its order, which a flush or a compaction changes.
const UNSURE_BITS: u32 = 6;
/// Of the sources, and as many of the targets.
const GROUPS: u64 = 1_024;
const QUERIES_AT_ONCE: usize = 2;

/// A count or a sum of one series, with the start and the digest of each slice that has points.
pub(super) type Sums = Vec<(Pattern, Vec<(Timestamp, u64)>)>;
type Readings = BTreeMap<(Pattern, Timestamp, Timestamp), (Instant, Arc<Sums>)>;
/// By the number of their slice.
pub type Summaries = BTreeMap<i64, Summary>;

/// One slice of time. Its series fall into groups, so its size doesn't grow with the fleet.
#[derive(Clone, Debug)]
pub struct Summary {
    pub times: TimeRange,
    groups: Box<[(u16, Digest)]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Digest {
    names: u64,
    values: u64,
}

#[derive(Debug)]
pub struct Summarize {
    /// All that its periods have, with the current one last.
    pub query_bodies: Vec<String>,
    pub times: TimeRange,
    pub slice_ticks: i64,
    /// The whole slices that other CQs ask for too. Without them, all is read anew.
    pub shared: Option<TimeRange>,
    pub viewer: Option<String>,
    pub known: Summaries,
}

#[derive(Debug, Default)]
pub struct Summarized {
    pub summaries: Summaries,
    /// The times that had no summary.
    pub unseen: Vec<TimeRange>,
    /// The times that have changed, each with its devices. Without any, it may be all.
    pub changed: Vec<(TimeRange, Vec<Pattern>)>,
}

#[derive(Clone, Default)]
pub struct SharedSums(Arc<Mutex<Readings>>);

impl SharedSums {
    fn fresh(&self) -> MutexGuard<'_, Readings> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, (at, _)| at.elapsed() < SHARED_FOR);
        all
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn group_of(side: Side, series: &Pattern) -> u16 {
    (hash(series.split_last().0) % GROUPS + GROUPS * side as u64) as u16
}

/// `None` for the count or the sum of no points.
pub(super) fn digest(value: &Value) -> Option<u64> {
    match value {
        Value::Null | Value::Int(0) => None,
        Value::Int(count) => Some(hash(count)),
        sum => Some(match sum.number()? + 0.0 {
            // It hides any change of the other points, so it never counts as the same.
            sum if !sum.is_finite() => fastrand::u64(..),
            // Whole numbers add up exactly.
            sum if sum.fract() == 0.0 => hash(sum.to_bits()),
            sum => hash((sum.to_bits() + (1 << (UNSURE_BITS - 1))) >> UNSURE_BITS),
        }),
    }
}

type Groups<'a> = BTreeMap<u16, (Digest, Vec<(Side, &'a Pattern)>)>;

impl Summarize {
    fn slices(&self) -> impl Iterator<Item = (i64, TimeRange)> {
        let (ticks, times) = (self.slice_ticks, &self.times);
        (times.start.0 / ticks..=times.end.0 / ticks).filter_map(move |number| {
            let whole = Timestamp(number * ticks)..Timestamp((number + 1) * ticks);
            Some((number, overlap(&whole, times)?))
        })
    }

    /// The times of each query, and those of its results that count.
    fn queries(&self) -> Vec<(TimeRange, TimeRange)> {
        let slices = self.slices().map(|(_, times)| times);
        let (whole, cut): (Vec<_>, Vec<_>) =
            slices.partition(|one| one.end.0 - one.start.0 == self.slice_ticks);
        let whole = whole.first().zip(whole.last());
        let whole = whole.map(|(first, last)| first.start..last.end).map(|own| {
            let holds = |all: &TimeRange| all.start <= own.start && own.end <= all.end;
            (
                self.shared.clone().filter(holds).unwrap_or(own.clone()),
                own,
            )
        });
        let cut = cut.into_iter().map(|one| (one.clone(), one));
        cut.chain(whole).collect()
    }

    fn compare(&self, read: &[(Side, TimeRange, Arc<Sums>)]) -> Summarized {
        let mut slices = BTreeMap::<i64, Groups<'_>>::new();
        for (side, times, sums) in read {
            for (series, digests) in sums.iter() {
                let (name, group) = (hash(series), group_of(*side, series));
                for (start, value) in digests.iter().filter(|one| times.contains(&one.0)) {
                    let groups = slices.entry(start.0 / self.slice_ticks).or_default();
                    let (digest, members) = groups.entry(group).or_default();
                    digest.names = digest.names.wrapping_add(name);
                    digest.values = digest.values.wrapping_add(hash((name, value)));
                    members.push((*side, series));
                }
            }
        }
        let mut found = Summarized::default();
        for (number, times) in self.slices() {
            let groups = slices.remove(&number).unwrap_or_default();
            let digests = Box::from_iter(groups.iter().map(|(group, one)| (*group, one.0)));
            match self.known.get(&number).filter(|old| old.times == times) {
                None => found.unseen.push(times.clone()),
                Some(old) if old.groups == digests => {}
                Some(old) => {
                    let devices = self.devices(&old.groups, &groups).unwrap_or_default();
                    found.changed.push((times.clone(), devices));
                }
            }
            let groups = digests;
            found.summaries.insert(number, Summary { times, groups });
        }
        found
    }

    /// Those of the groups that have changed. A series that is gone is in none of them.
    fn devices(&self, old: &[(u16, Digest)], new: &Groups<'_>) -> Option<Vec<Pattern>> {
        let old_names = old.iter().map(|(group, one)| (group, one.names));
        (old_names.eq(new.iter().map(|(group, one)| (group, one.0.names)))).then_some(())?;
        let pairs = old.iter().zip(new.values());
        let changed = pairs.filter(|(old, new)| old.1 != new.0);
        let members = BTreeSet::from_iter(changed.flat_map(|(_, new)| new.1.iter().copied()));
        sql::devices_of(self.query_bodies.last()?, &Vec::from_iter(members))
    }
}

impl Checker {
    pub(super) async fn summarize(&self, asked: &Summarize) -> Result<Summarized, CheckError> {
        let mut subjects = BTreeSet::new();
        for query_body in &asked.query_bodies {
            let (footprint, model) = (sql::footprint(query_body), Model::of(query_body));
            let sources = footprint.sources.into_iter().map(|one| (Side::Source, one));
            let targets = footprint.targets.into_iter().map(|one| (Side::Target, one));
            // A view stands for the series beneath it.
            let own = sources
                .chain(targets)
                .filter(|(_, one)| model_of(one) == model);
            let own = Vec::from_iter(own);
            for user in asked
                .viewer
                .as_deref()
                .into_iter()
                .chain([self.sql()?.user()])
            {
                let (reading, series) = ((user, Privilege::ReadData), own.iter().map(|one| &one.1));
                if let Some(lack) = dialect(model).lack(self, reading, series.collect()).await? {
                    return Err(CheckError::Impossible(lack));
                }
            }
            subjects.extend(own);
        }
        if asked.shared.is_none() {
            self.shared_sums.fresh().clear();
        }
        let mut readings = Vec::new();
        for (side, subject) in &subjects {
            for (times, own) in asked.queries() {
                let sums = self.sums(subject, times, asked);
                readings.push(sums.map_ok(|sums| (*side, own, sums)));
            }
        }
        // Nobody waits for the watch.
        let at_once = if asked.shared.is_some() {
            1
        } else {
            QUERIES_AT_ONCE
        };
        let read: Vec<_> = stream::iter(readings)
            .buffer_unordered(at_once)
            .try_collect()
            .await?;
        Ok(asked.compare(&read))
    }

    async fn sums(
        &self,
        subject: &Pattern,
        times: TimeRange,
        asked: &Summarize,
    ) -> Result<Arc<Sums>, CheckError> {
        let key = (subject.clone(), times.start, times.end);
        if let Some((_, sums)) = self.shared_sums.fresh().get(&key) {
            return Ok(Arc::clone(sums));
        }
        let began = Instant::now();
        let sums = Arc::new(
            dialect(model_of(subject))
                .sums(self, subject, (&times, asked.slice_ticks))
                .await?,
        );
        if asked.shared.is_some() {
            (self.shared_sums.fresh()).insert(key, (began, Arc::clone(&sums)));
        }
        Ok(sums)
    }
}

pub(super) fn model_of(series: &Pattern) -> Model {
    TableName::of(series.as_str()).map_or(Model::Tree, |_| Model::Table)
}
