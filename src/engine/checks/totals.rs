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

/// A series that lacks less of a period has only begun with its first reading.
const LACKING_MIN: f64 = 0.01;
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

/// Holds the changes that are about as large as a member that begins later.
fn hold_lacking(
    series: &mut SeriesDifferences,
    members: &[Member],
    period_of: impl Fn(Timestamp) -> TimeRange,
) {
    let shares = shares(members);
    for one in series
        .differences
        .iter_mut()
        .filter(|one| !one.is_missing())
    {
        let (period, mut least, mut most) = (period_of(one.time), 1.0_f64, 0.0);
        for (member, (small, large)) in members.iter().zip(&shares) {
            let lacking = share_before(member.first, &period);
            if lacking >= LACKING_MIN {
                (least, most) = (least.min(lacking * small), most + lacking * large);
            }
        }
        let change = one.shrinkage().unwrap_or(1.0).abs();
        let is_explained = match series.aggregation {
            _ if !one.may_be_loss(series.aggregation) => {
                most >= ABSENT_MUCH && change >= most / UNEVENNESS
            }
            Aggregation::Sum | Aggregation::None => {
                (least / UNEVENNESS..=most * UNEVENNESS).contains(&change)
            }
            _ => change >= least / UNEVENNESS,
        };
        if most > 0.0 && is_explained {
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
        if (all.iter()).all(|name| share_before(first(name), &period) < LACKING_MIN) {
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
        use Aggregation::{Other, Sum};
        for (firsts, rates, change, is_purge) in [
            ([0, 900, 900], [1, 1, 1], (Sum, 300.0, 100.0), true),
            ([0, 0, 900], [1, 1, 1], (Sum, 300.0, 200.0), true),
            ([0, 0, 900], [1, 1, 1], (Sum, 300.0, 299.0), false),
            ([0, 0, 900], [200, 99, 1], (Sum, 300.0, 299.0), true),
            ([0, 1, 1], [1, 1, 1], (Sum, 300.0, 200.0), false),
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
}
