//! The signs that a total lacks some of its series. One with all its points can't vouch for the
//! others, and one that begins later may have been purged.

use std::collections::BTreeSet;

use super::comparison::SeriesDifferences;
use super::dialect::{Statistic, dialect_of};
use super::purge::Sources;
use super::suspicion::{UNEVENNESS, share_before};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Cq, Pattern, TimeRange, Verdict};
use crate::sql::Aggregation;

/// A series that lacks less of a period may only have begun with its first reading.
const LACKING_LITTLE: f64 = 0.01;
/// Where so much of a total is absent, a new series may have taken the place of purged ones.
const ABSENT_MUCH: f64 = 0.25;

/// One series of a total.
struct Member {
    first: Timestamp,
    /// Its sum for each tick, if it has numbers.
    rate: Option<f64>,
}

/// The least and the most of a total that each member may be. A count goes by their number.
fn shares(members: &[Member]) -> Vec<(f64, f64)> {
    let rates = || members.iter().filter_map(|one| one.rate);
    let (whole, even) = (rates().sum::<f64>(), 1.0 / members.len() as f64);
    let smallest = rates().map(|rate| rate / whole).fold(even, f64::min);
    let share = |one: &Member| match one.rate {
        Some(rate) => (even.min(rate / whole), even.max(rate / whole)),
        None => (smallest / UNEVENNESS, even),
    };
    members.iter().map(share).collect()
}

/// What some members would add to a period, as shares of the total.
#[derive(Clone, Copy, Default)]
struct Absent {
    /// Of the smallest.
    least: Option<f64>,
    /// Of all together.
    most: f64,
    /// One has no points to tell its size.
    is_unbounded: bool,
}

impl Absent {
    fn add(&mut self, member: &Member, lacking: f64, (small, large): (f64, f64)) {
        self.least = Some(self.least.unwrap_or(1.0).min(lacking * small));
        self.most += lacking * large;
        self.is_unbounded |= member.rate.is_none();
    }

    fn is_reached_by(self, change: f64) -> bool {
        self.least.is_some_and(|least| change >= least / UNEVENNESS)
    }

    fn explains(self, loss: f64) -> bool {
        self.is_reached_by(loss) && (self.is_unbounded || loss <= self.most * UNEVENNESS)
    }
}

/// Holds the changes that are about as large as a member that begins later.
fn hold_lacking(
    series: &mut SeriesDifferences,
    members: &[Member],
    period_of: impl Fn(Timestamp) -> TimeRange,
) {
    let shares = shares(members);
    for one in (series.differences.iter_mut()).filter(|one| !one.is_missing()) {
        let (period, [mut late, mut barely_late]) = (period_of(one.time), [Absent::default(); 2]);
        for (member, shares) in members.iter().zip(&shares) {
            match share_before(member.first, &period) {
                lacking if lacking >= LACKING_LITTLE => late.add(member, lacking, *shares),
                lacking if lacking > 0.0 => barely_late.add(member, lacking, *shares),
                _ => {}
            }
        }
        let change = one.shrinkage().unwrap_or(1.0).abs();
        let is_explained = match series.aggregation {
            _ if !one.may_be_loss(series.aggregation) => {
                late.most >= ABSENT_MUCH && change >= late.most / UNEVENNESS
            }
            Aggregation::Sum | Aggregation::None => {
                late.explains(change) || barely_late.explains(change)
            }
            Aggregation::Maximum => late.least.is_some(),
            Aggregation::Other => late.is_reached_by(change),
        };
        if is_explained {
            one.verdict = Verdict::Hold;
        }
    }
}

impl Checker {
    pub(super) async fn doubt_totals(
        &self,
        cq: &Cq,
        series: &mut [(&mut SeriesDifferences, Sources)],
    ) -> Result<(), CheckError> {
        let is_total = |path: &&Vec<Pattern>| path.len() > 1;
        let stored = series.iter().flat_map(|(one, _)| &one.differences);
        let Some(start) = (stored.filter(|one| !one.is_missing()).map(|one| one.time)).min() else {
            return Ok(());
        };
        let paths = series.iter().flat_map(|(_, paths)| paths).filter(is_total);
        let all = Vec::from_iter(BTreeSet::from_iter(paths.flatten()));
        let dialect = dialect_of(cq);
        let edges = |statistic| dialect.statistic(self, statistic, all.clone(), &ALL_TIME);
        let firsts = edges(Statistic::FirstTime).await?;
        let first = |name: &Pattern| firsts.get(name).map_or(ALL_TIME.end, |at| Timestamp(*at));
        let period = cq.period_of(start);
        if (all.iter()).all(|name| first(name) <= period.start) {
            return Ok(());
        }
        let lasts = edges(Statistic::LastTime).await?;
        let sizes = dialect.sizes(self, cq, all.clone()).await?;
        let member = |name: &Pattern| {
            let ticks = lasts.get(name).map(|last| last.abs_diff(first(name).0));
            // A few points in a row say nothing of a whole period.
            let ticks = ticks.max(Some(period.end.0.abs_diff(period.start.0)));
            let rate = (sizes.get(name).zip(ticks)).map(|(size, ticks)| size / ticks as f64);
            Member {
                first: first(name),
                rate: rate.filter(|rate| rate.is_normal()),
            }
        };
        for (one, paths) in series {
            for path in paths.iter().filter(is_total) {
                let members = Vec::from_iter(path.iter().map(member));
                hold_lacking(one, &members, |time| cq.period_of(time));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::suspicion::tests::is_held;
    use super::*;

    #[test]
    fn one_whole_series_does_not_vouch_for_a_total() {
        use Aggregation::{Maximum, Other, Sum};
        for (firsts, rates, change, is_purge) in [
            ([0, 900, 900], [1, 1, 1], (Sum, 300.0, 100.0), true),
            ([0, 0, 900], [1, 1, 1], (Sum, 300.0, 200.0), true),
            ([0, 0, 900], [1, 1, 1], (Sum, 300.0, 299.0), false),
            ([0, 0, 900], [200, 99, 1], (Sum, 300.0, 299.0), true),
            ([0, 1, 1], [1, 1, 1], (Sum, 300.0, 200.0), false),
            ([0, 0, 2], [1, 1, 1], (Sum, 2_232.0, 2_230.0), true),
            ([0, 0, 900], [1, 1, 1], (Maximum, 10.0, 9.9), true),
            ([-5, 0, 0], [1, 1, 1], (Sum, 300.0, 200.0), false),
            ([0, 900, 900], [200, 10, 100], (Sum, 110.0, 200.0), true),
            ([0, 900, 900], [1, 1, 1], (Sum, 100.0, 101.0), false),
            ([0, 0, 200], [1, 1, 1], (Sum, 200.0, 270.0), false),
            ([0, 0, 900], [10, 10, 1], (Other, 7.0, 10.0), true),
            ([0, 0, 900], [1, 1, 1], (Other, 7.0, 7.01), false),
        ] {
            let members = Vec::from_iter(firsts.iter().zip(rates).map(|(first, rate)| Member {
                first: Timestamp(*first),
                rate: Some(f64::from(rate)),
            }));
            let month = |_| Timestamp(0)..Timestamp(744);
            let judge = |series: &mut _| hold_lacking(series, &members, month);
            assert_eq!(is_held(change, judge), is_purge, "{firsts:?} {change:?}");
        }
    }

    #[test]
    fn a_series_without_points_may_have_been_of_any_size() {
        let member = |first, rate| Member {
            first: Timestamp(first),
            rate,
        };
        let mut members = Vec::from_iter((0..9).map(|_| member(0, Some(1.0))));
        members.push(member(i64::MAX, None));
        let judge =
            |series: &mut _| hold_lacking(series, &members, |_| Timestamp(0)..Timestamp(744));
        assert!(is_held((Aggregation::Sum, 18.0, 9.0), judge));
    }
}
