//! Finds the rows that have outlived their points: after a purge, or as imported history.
//!
//! A series has such rows if it has any from before its source's first remaining point. A few late
//! readings inside the purged time don't count as that point.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::{Compare, Difference, SeriesDifferences};
use super::dialect::{Statistic, dialect_of};
use super::heads::HEAD_POINTS;
use super::suspicion::{doubt_first_period, follow_sums, island_end};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Cq, Expiry, Pattern, TimeRange, Verdict};
use crate::sql::Aggregation;

/// The most late readings that are told from a source's real beginning.
pub(super) const STRAGGLERS_MAX: usize = HEAD_POINTS / 2;
/// Stragglers are at least so many times sparser than the points after them.
const SPARSENESS: i64 = 10;
/// The most holes between stragglers that are searched for a row.
const HOLES_MAX: usize = 3;

/// Beside an island, a figure that shrinks by this share is no correction.
const COLLAPSE: f64 = 0.25;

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

fn sources_of(series: &[(&mut SeriesDifferences, Sources)]) -> BTreeSet<Pattern> {
    let paths = series.iter().flat_map(|(_, paths)| paths);
    paths.flatten().cloned().collect()
}

/// The times of the figures that show that there were points. An adjusted one may have no row.
fn figures(series: &SeriesDifferences) -> impl Iterator<Item = Timestamp> {
    let all = series.differences.iter();
    (all.filter(|one| !one.is_missing() && one.stored.number() != Some(0.0))).map(|one| one.time)
}

/// The start of the first period that has all its points, if there are none before `first`.
pub(super) fn intact_from(cq: &Cq, first: Option<&Timestamp>) -> Timestamp {
    cq.intact_from(Expiry {
        cut_before: first.copied(),
        ..Expiry::NEVER
    })
}

impl Checker {
    /// Sets `purged_until` of those series whose compared rows it can concern, and holds the
    /// changes that look like a purge without proof.
    pub(super) async fn find_purges(
        &self,
        compare: &Compare,
        mut series: Vec<(&mut SeriesDifferences, Sources)>,
    ) -> Result<(), CheckError> {
        // A new meter has no row, and no column of its own that could show a purge.
        let shown = (series.iter()).filter(|(one, _)| one.exists || figures(one).next().is_some());
        let shown = BTreeSet::from_iter(shown.flat_map(|(_, paths)| paths.clone()));
        series.retain(|(_, paths)| paths.iter().any(|path| shown.contains(path)));
        self.doubt_totals(&compare.cq, &mut series).await?;
        // The CQ that it reads has made the hole on purpose.
        if compare.deleted_by.is_none() {
            self.doubt_batches(compare, &mut series).await?;
        }
        let all = series
            .iter_mut()
            .map(|(one, paths)| (&mut **one, paths.clone()));
        self.find_beginnings(compare, all.collect()).await?;
        follow_sums(&mut series);
        Ok(())
    }

    /// Holds each series against the first points of its sources.
    async fn find_beginnings(
        &self,
        compare: &Compare,
        mut series: Vec<(&mut SeriesDifferences, Sources)>,
    ) -> Result<(), CheckError> {
        let (cq, starts) = (
            &compare.cq,
            compare.check.queries.iter().map(|query| query.call.start),
        );
        let start = starts.fold(compare.check.rows.start, Timestamp::min);
        if !compare.reads_zeros {
            let (sources, before) = (sources_of(&series), ALL_TIME.start..start);
            let earlier = dialect_of(cq)
                .statistic(self, Statistic::Count, sources.iter().collect(), &before)
                .await?;
            let has_begun = |one: &Pattern| earlier.get(one) > Some(&(STRAGGLERS_MAX as i64));
            series.retain_mut(|(_, paths)| {
                paths.retain(|path| !path.iter().any(has_begun));
                !paths.is_empty()
            });
        }
        let heads = self.heads(compare, sources_of(&series)).await?;
        let existing = series.iter().filter(|(one, _)| one.exists);
        let targets = Vec::from_iter(existing.map(|(one, _)| &one.name));
        let first_rows = self
            .edge_rows(Statistic::FirstTime, cq, targets.clone(), &ALL_TIME)
            .await?;
        let last_rows = self
            .edge_rows(Statistic::LastTime, cq, targets, &ALL_TIME)
            .await?;
        let mut purges = BTreeMap::<Vec<Pattern>, Option<Timestamp>>::new();
        for (one, paths) in &mut series {
            let edges = [&first_rows, &last_rows].map(|rows| rows.get(&one.name).copied());
            let rows = Vec::from_iter(edges.into_iter().flatten().chain(figures(one)));
            let Some((&first_row, &last_row)) = rows.iter().min().zip(rows.iter().max()) else {
                continue;
            };
            if cq.writes_zeros() {
                // Rows that were purged with their points must not come back as zeros.
                let is_zero =
                    |one: &Difference| one.is_missing() && one.right.number() == Some(0.0);
                one.differences
                    .retain(|one| one.time > first_row || !is_zero(one));
            }
            for path in paths.iter() {
                let times = path.iter().filter_map(|source| heads.get(source)).flatten();
                let times = BTreeSet::from_iter(times.copied());
                let head = Vec::from_iter(times.into_iter().take(HEAD_POINTS));
                let until = self.purged_until(cq, &one.name, first_row, &head).await?;
                let known = purges.entry(path.clone()).or_default();
                *known = until.max(*known);
                let begun = &head[beginnings(&head, first_row).next().unwrap_or(0)..];
                doubt_first_period(one, begun, intact_from(cq, begun.first()));
                if until < Some(ALL_TIME.end) {
                    self.doubt_island(cq, one, &head, last_row).await?;
                }
            }
        }
        // A column that was added later has no rows to show the purge of its source.
        for (one, paths) in series {
            let all = paths.iter().filter_map(|path| *purges.get(path)?);
            one.purged_until = one.purged_until.max(all.max());
        }
        Ok(())
    }

    /// The points before a long hole may be all that has come late for a purged time.
    async fn doubt_island(
        &self,
        cq: &Cq,
        series: &mut SeriesDifferences,
        head: &[Timestamp],
        last_row: Timestamp,
    ) -> Result<(), CheckError> {
        let Some(place) = island_end(head, cq.period_of(last_row).end) else {
            return Ok(());
        };
        let next = head.get(place);
        let hole = cq.period_of(head[place - 1]).end
            ..next.map_or(ALL_TIME.end, |next| cq.first_row_with(*next));
        let end = next.map_or(ALL_TIME.end, |_| intact_from(cq, next));
        let count = series.differences.partition_point(|one| one.time < end);
        if count == 0 {
            return Ok(());
        }
        let has_outlived = !hole.is_empty() && self.has_row(cq, &series.name, &hole).await?;
        // Too few points don't show what their pace is.
        let has_pace = head.len() > place + 2;
        let has_collapsed = |one: &Difference| match series.aggregation {
            Aggregation::Sum | Aggregation::None => one.shrinkage() > Some(COLLAPSE),
            other => one.may_be_loss(other),
        };
        let doubted = series.differences[..count].iter_mut();
        for one in doubted.filter(|one| has_outlived || (has_pace && has_collapsed(one))) {
            one.verdict = Verdict::Hold;
        }
        Ok(())
    }

    async fn has_row(
        &self,
        cq: &Cq,
        target: &Pattern,
        times: &TimeRange,
    ) -> Result<bool, CheckError> {
        Ok(!self
            .edge_rows(Statistic::FirstTime, cq, vec![target], times)
            .await?
            .is_empty())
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
            has_outlived = self.has_row(cq, target, &hole).await?;
        }
        let beginning = head.get(beginnings.first().copied().unwrap_or(0));
        Ok(has_outlived.then(|| intact_from(cq, beginning)))
    }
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
