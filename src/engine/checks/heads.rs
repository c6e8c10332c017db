//! Where a source's points begin, and where a target's rows begin and end.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::Compare;
use super::dialect::{Statistic, dialect_of};
use super::stored::{Selection, by_series, series_of};
use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Cq, LogEntry, Pattern, TimeRange, Value};
use crate::store::LogQuery;

/// The first points of a source that are looked at.
pub(super) const HEAD_POINTS: usize = 1_001;

impl Checker {
    /// The first or the last time of each target's rows that show that there were points.
    pub(super) async fn edge_rows(
        &self,
        statistic: Statistic,
        cq: &Cq,
        targets: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, Timestamp>, CheckError> {
        if !cq.writes_zeros() {
            let first = dialect_of(cq)
                .statistic(self, statistic, targets, times)
                .await?
                .into_iter();
            return Ok(first.map(|(name, time)| (name, Timestamp(time))).collect());
        }
        let mut first = BTreeMap::new();
        for Selection { names, devices } in Selection::of(targets) {
            for name in names {
                let one = Selection {
                    names: vec![name.clone()],
                    devices: devices.clone(),
                };
                let (select, and) = (
                    one.select(statistic.function(), times),
                    if *times == ALL_TIME { "WHERE" } else { "AND" },
                );
                // Only by device does the filter hold for each one alone.
                let select = format!(
                    "{select} {and} CAST({name} AS TEXT) NOT IN ('0', '0.0') ALIGN BY DEVICE"
                );
                for row in self.ask(&select).await?.rows {
                    if let [Value::Text(device), Value::Int(time)] = &row.values[..] {
                        first.insert(series_of(&format!("{device}.{name}"))?, Timestamp(*time));
                    }
                }
            }
        }
        Ok(first)
    }

    /// The times of the first points of each series.
    pub(super) async fn heads(
        &self,
        compare: &Compare,
        sources: BTreeSet<Pattern>,
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError> {
        let mut heads = dialect_of(&compare.cq)
            .heads(self, compare, Vec::from_iter(sources))
            .await?;
        if let Some(revision) = compare.deleted_by {
            self.add_deleted(&mut heads, revision, compare).await?;
        }
        Ok(heads)
    }

    pub(super) async fn first_points(
        &self,
        compare: &Compare,
        mut open: BTreeSet<Pattern>,
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError> {
        let mut heads = BTreeMap::from_iter(open.iter().map(|name| (name.clone(), Vec::new())));
        let (mut start, mut rows) = (ALL_TIME.start, HEAD_POINTS);
        // Series whose points are at different times fill each other's rows with nulls.
        while !open.is_empty() {
            let (mut next, mut unfinished) = (ALL_TIME.end, BTreeSet::new());
            for selection in Selection::raw(&open) {
                let limit = rows
                    .min(CELLS_MAX / (selection.names.len() * selection.devices.len()))
                    .max(1);
                let select = selection.select("", &(start..ALL_TIME.end));
                let table = self.ask(&format!("{select} LIMIT {limit}")).await?;
                let more_from = table
                    .rows
                    .get(limit - 1)
                    .map(|last| Timestamp(last.time.saturating_add(1)));
                for (name, stored) in by_series(table)? {
                    let head = heads.entry(name.clone()).or_default();
                    let known = head.last().copied();
                    head.extend(
                        stored
                            .points
                            .iter()
                            .filter(|(_, value)| {
                                !(compare.reads_zeros && value.number() == Some(0.0))
                            })
                            .map(|(time, _)| *time)
                            .filter(|time| Some(*time) > known),
                    );
                    head.truncate(HEAD_POINTS);
                    if let Some(time) = more_from.filter(|_| head.len() < HEAD_POINTS) {
                        next = next.min(time);
                        unfinished.insert(name);
                    }
                }
            }
            (open, start, rows) = (unfinished, next, rows.saturating_mul(4));
        }

        Ok(heads)
    }

    /// Counts the rows up to the compared ones that a revision has deleted as if they were there.
    async fn add_deleted(
        &self,
        heads: &mut BTreeMap<Pattern, Vec<Timestamp>>,
        revision: u64,
        compare: &Compare,
    ) -> Result<(), CheckError> {
        let query = LogQuery {
            revision: Some(revision),
            periods: ALL_TIME.start..compare.check.rows.end,
            ..LogQuery::default()
        };
        let add = |entry: LogEntry| {
            for series in entry.series {
                let source = dialect_of(&compare.cq).source_of(series_of(&series.series)?);
                if let Some(head) = heads.get_mut(&source) {
                    let deleted = (series.changes.iter())
                        .filter(|one| !one.is_held && one.new == Value::Null);
                    head.extend(deleted.map(|one| one.time));
                    head.sort();
                    head.dedup();
                    head.truncate(HEAD_POINTS);
                }
            }
            Ok(())
        };
        self.read_log(query, add).await
    }
}
