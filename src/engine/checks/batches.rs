//! Finds the end of a purge that a large batch of late readings hides.
//!
//! The source's first points then say nothing. So this looks for a hole at the rows that would
//! lose, and asks whether the time before it has points throughout.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::{Compare, Difference, SeriesDifferences};
use super::dialect::{Statistic, dialect_of};
use super::purge::{STRAGGLERS_MAX, Sources, intact_from};
use super::suspicion::{HOLE_PACES, hold_if_lacking, is_island, share_before};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Cq, Pattern, TimeRange, Verdict};

/// A purged source is whole before a hole if it has points in each of so many parts of that time.
const PARTS: i64 = 16;
/// Enough for a lost period, the one in which a batch begins, and the one in which it ends.
const PROBES: usize = 3;

/// A time in which one path of a series has no points.
struct Hole {
    series: usize,
    path: Vec<Pattern>,
    first_point: Timestamp,
    /// From the last point before it to the next, or else to the end of the period in question.
    times: TimeRange,
    /// The end of the periods that it cuts into.
    cuts_until: Timestamp,
}

/// A statistic for each series that has points.
struct Statistics(BTreeMap<Pattern, i64>);

impl Statistics {
    fn of<'a>(&'a self, path: &'a [Pattern]) -> impl Iterator<Item = i64> {
        path.iter().filter_map(|one| self.0.get(one).copied())
    }
}

/// The periods in which a purge would end: the last that is left without points, and the first
/// after it that may be partial.
fn to_probe(series: &SeriesDifferences, cq: &Cq) -> impl Iterator<Item = TimeRange> {
    let is_lost = |one: &Difference| {
        let is_zero = cq.writes_zeros() && one.right.number() == Some(0.0);
        !one.is_missing() && (one.is_extra() || is_zero)
    };
    let later = &series.differences[series.differences.iter().rposition(is_lost).unwrap_or(0)..];
    let partial = (later.iter()).filter(|one| one.may_be_loss(series.aggregation));
    partial.take(PROBES).map(|one| cq.period_of(one.time))
}

impl Checker {
    /// Holds the changes up to the end of a hole that may be what is left of a purge.
    pub(super) async fn doubt_batches(
        &self,
        compare: &Compare,
        series: &mut [(&mut SeriesDifferences, Sources)],
    ) -> Result<(), CheckError> {
        let (cq, mut open) = (&compare.cq, BTreeMap::<_, BTreeSet<usize>>::new());
        for (place, (one, _)) in series.iter().enumerate() {
            // A batch at its start has the hole after it.
            for edge in to_probe(one, cq).flat_map(|one| [one.start, one.end]) {
                open.entry(edge).or_default().insert(place);
            }
        }
        while let Some((start, places)) = open.pop_first() {
            let paths = places.iter().flat_map(|&place| {
                let paths = series[place].1.iter();
                paths.map(move |path| (place, path.clone()))
            });
            let holes = self.holes(cq, paths.collect(), start).await?;
            if holes.is_empty() {
                continue;
            }
            let names = Vec::from_iter(series.iter().map(|(one, _)| one.name.clone()));
            let has_lost_row = self.have_lost_rows(cq, &holes, &names).await?;
            let are_islands = self.follow_islands(compare, &holes, &names).await?;
            for ((hole, has_lost_row), follows_islands) in
                holes.iter().zip(has_lost_row).zip(are_islands)
            {
                let aggregation = series[hole.series].0.aggregation;
                let all = &mut series[hole.series].0.differences;
                let count = all.partition_point(|one| one.time < hole.cuts_until);
                let (cut, later) = all.split_at_mut(count);
                for one in cut.iter_mut().filter(|_| follows_islands) {
                    let before = |time| share_before(time, &cq.period_of(one.time));
                    let lacking = before(hole.times.end) - before(hole.times.start);
                    match has_lost_row {
                        true => one.verdict = Verdict::Hold,
                        false => hold_if_lacking(one, aggregation, lacking),
                    }
                }
                // The next points may be only another batch.
                let next = later.iter().find(|one| one.may_be_loss(aggregation));
                if let Some(next) = next.map(|one| cq.period_of(one.time).start)
                    && next > start
                {
                    open.entry(next).or_default().insert(hole.series);
                }
            }
        }
        Ok(())
    }

    async fn statistics<'a>(
        &self,
        (cq, statistic): (&Cq, Statistic),
        series: impl Iterator<Item = &'a Pattern>,
        times: &TimeRange,
    ) -> Result<Statistics, CheckError> {
        let series = Vec::from_iter(BTreeSet::from_iter(series));
        let found = dialect_of(cq).statistic(self, statistic, series, times);
        found.await.map(Statistics)
    }

    /// The holes at `start` that come after more points than a source's head can account for.
    async fn holes(
        &self,
        cq: &Cq,
        mut paths: Vec<(usize, Vec<Pattern>)>,
        start: Timestamp,
    ) -> Result<Vec<Hole>, CheckError> {
        let ask = async |statistic, paths: &[(usize, Vec<Pattern>)], times: TimeRange| {
            let sources = Vec::from_iter(paths.iter().flat_map(|(_, path)| path));
            (self.statistics((cq, statistic), sources.into_iter(), &times)).await
        };
        let nexts = ask(Statistic::FirstTime, &paths, start..ALL_TIME.end).await?;
        paths.retain(|(_, path)| nexts.of(path).all(|next| next > start.0));
        let counts = ask(Statistic::Count, &paths, ALL_TIME.start..start).await?;
        paths.retain(|(_, path)| counts.of(path).sum::<i64>() > STRAGGLERS_MAX as i64);
        let firsts = ask(Statistic::FirstTime, &paths, ALL_TIME.start..start).await?;
        let lasts = ask(Statistic::LastTime, &paths, ALL_TIME.start..start).await?;
        let holes = paths.into_iter().filter_map(|(series, path)| {
            let (first, last) = (firsts.of(&path).min()?, lasts.of(&path).max()?);
            let pace = last.abs_diff(first) / counts.of(&path).max()?.max(1) as u64;
            let next = nexts.of(&path).min().map(Timestamp);
            let end = next.unwrap_or(cq.period_of(start).end);
            (end.0.abs_diff(last) > pace.saturating_mul(HOLE_PACES)).then(|| Hole {
                series,
                first_point: Timestamp(first),
                times: Timestamp(last)..end,
                cuts_until: next.map_or(ALL_TIME.end, |next| intact_from(cq, Some(&next))),
                path,
            })
        });
        Ok(holes.collect())
    }

    /// For each hole, whether its series has a row for a period that lies inside it.
    async fn have_lost_rows(
        &self,
        cq: &Cq,
        holes: &[Hole],
        names: &[Pattern],
    ) -> Result<Vec<bool>, CheckError> {
        let inside = |hole: &Hole| {
            (
                cq.period_of(hole.times.start).end,
                cq.first_row_with(hole.times.end),
            )
        };
        let mut found = vec![false; holes.len()];
        for (start, end) in BTreeSet::from_iter(holes.iter().map(inside)) {
            let alike = holes.iter().enumerate();
            let alike = Vec::from_iter(alike.filter(|(_, one)| inside(one) == (start, end)));
            let targets = alike.iter().filter(|_| start < end);
            let targets = Vec::from_iter(targets.map(|(_, one)| &names[one.series]));
            let rows = (self.edge_rows(Statistic::FirstTime, cq, targets, &(start..end))).await?;
            for (place, hole) in alike {
                found[place] = rows.contains_key(&names[hole.series]);
            }
        }
        Ok(found)
    }

    /// For each hole, whether the points before it may all have come late.
    async fn follow_islands(
        &self,
        compare: &Compare,
        holes: &[Hole],
        names: &[Pattern],
    ) -> Result<Vec<bool>, CheckError> {
        let cq = &compare.cq;
        let targets = Vec::from_iter(holes.iter().map(|one| &names[one.series]));
        let first_rows = (self.edge_rows(Statistic::FirstTime, cq, targets, &ALL_TIME)).await?;
        let (mut found, mut purged) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (place, hole) in holes.iter().enumerate() {
            let was_purged = Some(hole.cuts_until) <= compare.purged_until;
            found.push(was_purged || is_island(hole.first_point, &hole.times));
            let first = cq.first_row_with(hole.first_point);
            let first_row = first_rows.get(&names[hole.series]);
            if !found[place] && first_row.is_some_and(|row| *row < first) {
                let alike = purged.entry((first, hole.cuts_until));
                alike.or_default().push((place, hole));
            }
        }
        for alike in purged.values() {
            let start = (alike.iter().map(|(_, one)| one.first_point.0)).fold(i64::MIN, i64::max);
            let end = (alike.iter().map(|(_, one)| one.times.end.0)).fold(i64::MAX, i64::min);
            let length = end.saturating_sub(start) / PARTS;
            for part in (0..PARTS).filter(|_| length > 0) {
                let edge = |part| Timestamp(start + part * length);
                let sources = Vec::from_iter(alike.iter().flat_map(|(_, one)| &one.path));
                let times = edge(part)..edge(part + 1);
                let counts =
                    (self.statistics((cq, Statistic::Count), sources.into_iter(), &times)).await?;
                for (place, hole) in alike {
                    found[*place] |= counts.of(&hole.path).sum::<i64>() == 0;
                }
            }
        }
        Ok(found)
    }
}
