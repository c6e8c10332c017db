//! Finds the rows that have outlived their points: after a purge, or as imported history.
//!
//! A series has such rows if it has any from before its source's first remaining point. A few late
//! readings inside the purged time don't count as that point.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::SeriesDifferences;
use super::first_period::looks_purged;
use super::stored::{Selection, by_series, series_of};
use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Cq, Expiry, Pattern, TimeRange, Value, Verdict};

/// The most late readings that are told from a source's real beginning.
const STRAGGLERS_MAX: usize = 100;
/// Stragglers are at least so many times sparser than the points after them.
const SPARSENESS: i64 = 10;
/// The first points of a source that are looked at.
const HEAD_POINTS: usize = 2 * STRAGGLERS_MAX + 1;
/// The most holes between stragglers that are searched for a row.
const HOLES_MAX: usize = 3;

/// The paths from which a target's values come, each with its series.
pub(super) type Sources = Vec<Vec<Pattern>>;

/// The places in `head` at which a source may really begin, the latest first.
fn beginnings(head: &[Timestamp], first_row: Timestamp) -> impl Iterator<Item = usize> {
    let places = (1..=(head.len().saturating_sub(1) / 2).min(STRAGGLERS_MAX)).rev();
    places.filter(move |&place| {
        // The mean, since points that come in bursts mostly have tiny gaps.
        let (last, gaps) = (head[head.len() - 1], (head.len() - 1 - place) as i64);
        let sparse = (last.0.saturating_sub(head[place].0) / gaps).saturating_mul(SPARSENESS);
        let since = |time: Timestamp| head[place].0.saturating_sub(time.0);
        since(head[place - 1]) > sparse
            && since(head[0].min(first_row)) > sparse.saturating_mul(place as i64)
    })
}

impl Checker {
    /// Sets `purged_until` of those series whose rows from `start` on it can concern.
    pub(super) async fn find_purges(
        &self,
        cq: &Cq,
        start: Timestamp,
        mut series: Vec<(&mut SeriesDifferences, Sources)>,
    ) -> Result<(), CheckError> {
        let sources_of = |series: &[(_, Sources)]| {
            BTreeSet::from_iter(
                series
                    .iter()
                    .flat_map(|(_, paths)| paths.iter().flatten().cloned()),
            )
        };
        let earlier = (self.aggregate(
            "count",
            sources_of(&series).iter().collect(),
            &(ALL_TIME.start..start),
        ))
        .await?;
        let has_begun = |one: &Pattern| earlier.get(one) > Some(&(STRAGGLERS_MAX as i64));
        series.retain_mut(|(_, paths)| {
            paths.retain(|path| !path.iter().any(has_begun));
            !paths.is_empty()
        });
        let heads = self.heads(sources_of(&series)).await?;
        let targets = Vec::from_iter(series.iter().map(|(one, _)| &one.name));
        let first_rows = self.first_rows(cq, targets, &ALL_TIME).await?;
        for (one, paths) in series {
            let Some(&first_row) = first_rows.get(&one.name) else {
                continue;
            };
            for path in paths {
                let times = path.iter().filter_map(|source| heads.get(source)).flatten();
                let times = BTreeSet::from_iter(times.copied());
                let head = Vec::from_iter(times.into_iter().take(HEAD_POINTS));
                let until = self.purged_until(cq, &one.name, first_row, &head).await?;
                one.purged_until = one.purged_until.max(until);
                doubt_first_period(cq, one, first_row, &head);
            }
        }
        Ok(())
    }

    async fn purged_until(
        &self,
        cq: &Cq,
        target: &Pattern,
        first_row: Timestamp,
        head: &[Timestamp],
    ) -> Result<Option<Timestamp>, CheckError> {
        let Some(&first_point) = head.first() else {
            return Ok(Some(ALL_TIME.end));
        };
        let beginnings = Vec::from_iter(beginnings(head, first_row));
        let holes = beginnings
            .iter()
            .map(|&at| cq.period_of(head[at - 1]).end..cq.first_row_with(head[at]));
        let mut holes = Vec::from_iter(holes.filter(|hole| !hole.is_empty()).take(HOLES_MAX));
        let mut has_outlived = first_row < cq.first_row_with(first_point);
        while !has_outlived && let Some(hole) = holes.pop() {
            has_outlived = !self.first_rows(cq, vec![target], &hole).await?.is_empty();
        }
        let cut_before = Some(beginnings.first().map_or(first_point, |&at| head[at]));
        Ok(has_outlived.then(|| {
            cq.intact_from(Expiry {
                cut_before,
                ..Expiry::NEVER
            })
        }))
    }

    /// The time of each target's first row that shows that there were points.
    async fn first_rows(
        &self,
        cq: &Cq,
        targets: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, Timestamp>, CheckError> {
        if !writes_zeros(cq) {
            let first = self
                .aggregate("min_time", targets, times)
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
                    one.select("min_time", times),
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
    async fn heads(
        &self,
        mut open: BTreeSet<Pattern>,
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError> {
        let mut heads = BTreeMap::<_, Vec<_>>::new();
        let (mut start, mut rows) = (ALL_TIME.start, HEAD_POINTS);
        // Series whose points are at different times fill each other's rows with nulls.
        while !open.is_empty() {
            let (mut next, mut unfinished) = (ALL_TIME.end, BTreeSet::new());
            for selection in Selection::of(&open) {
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
}

fn doubt_first_period(
    cq: &Cq,
    series: &mut SeriesDifferences,
    first_row: Timestamp,
    head: &[Timestamp],
) {
    let head = &head[beginnings(head, first_row).next().unwrap_or(0)..];
    let end = cq.intact_from(Expiry {
        cut_before: head.first().copied(),
        ..Expiry::NEVER
    });
    for one in series
        .differences
        .iter_mut()
        .take_while(|one| one.time < end)
    {
        if looks_purged(one, head, end) {
            one.verdict = Verdict::Hold;
        }
    }
}

/// Whether a period without points gets a row of 0.
fn writes_zeros(cq: &Cq) -> bool {
    let text =
        String::from_iter(cq.definition().query_body.split_whitespace()).to_ascii_lowercase();
    ["count(", "count_if(", "count_time(", "fill(0"]
        .iter()
        .any(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_late_readings_are_not_where_a_source_begins() {
        let beginning = |early: &[i64]| {
            let times = early.iter().copied().chain(2_000..2_200);
            let head = Vec::from_iter(times.map(Timestamp).take(HEAD_POINTS));
            beginnings(&head, Timestamp(0)).next().map(|at| head[at].0)
        };
        assert_eq!(beginning(&[]), None);
        assert_eq!(beginning(&[5]), Some(2_000));
        assert_eq!(beginning(&[5, 700, 701, 702, 1_900]), Some(2_000));
        let bursts = Vec::from_iter((0..60).map(|n| Timestamp(n / 3 * 1_000 + n % 3)));
        assert_eq!(beginnings(&bursts, Timestamp(0)).next(), None);
        // A hole in a history that is there.
        assert_eq!(beginning(&Vec::from_iter(0..700)), None);
        assert_eq!(beginning(&Vec::from_iter(1_900..1_995)), None);
    }
}
