//! The signs of a purge that leaves no earlier row to show for it.
//!
//! The source then looks like a meter that was installed late, or that paused. Only the figure
//! tells, and not for sure, so the change is held.

use std::collections::BTreeMap;

use super::comparison::{Difference, SeriesDifferences};
use super::heads::HEAD_POINTS;
use super::purge::Sources;
use crate::calendar::Timestamp;
use crate::cq::{TimeRange, Verdict};
use crate::sql::Aggregation;

/// A figure may shrink by so many times more or less than the share of its points that it lacks.
pub(super) const UNEVENNESS: f64 = 4.0;
/// The hole after an island is so many times the gap between the points that follow.
pub(super) const HOLE_PACES: u64 = 3;

fn pace(points: &[Timestamp]) -> u64 {
    match points {
        [first, .., last] => last.0.abs_diff(first.0) / (points.len() as u64 - 1),
        _ => 0,
    }
}

pub(super) fn share_before(time: Timestamp, period: &TimeRange) -> f64 {
    let since_start = |time: Timestamp| time.0.saturating_sub(period.start.0) as f64;
    (since_start(time) / since_start(period.end)).clamp(0.0, 1.0)
}

/// Holds the change if it may come from the loss of this share of the points.
pub(super) fn hold_if_lacking(difference: &mut Difference, aggregation: Aggregation, lacking: f64) {
    let is_explained = match aggregation {
        Aggregation::Sum | Aggregation::None => (difference.shrinkage())
            .is_some_and(|share| (lacking / UNEVENNESS..=lacking * UNEVENNESS).contains(&share)),
        _ => difference.may_be_loss(aggregation),
    };
    if lacking > 0.0 && is_explained {
        difference.verdict = Verdict::Hold;
    }
}

/// `head` has the source's first points, and `end` is that of the periods which hold the first.
pub(super) fn doubt_first_period(
    series: &mut SeriesDifferences,
    head: &[Timestamp],
    end: Timestamp,
) {
    let Some(&first) = head.first() else { return };
    for one in (series.differences.iter_mut()).take_while(|one| one.time < end) {
        let lacking = share_before(first, &(one.time..end));
        // Where a period has only a few points, one is enough to miss.
        let paces = if lacking > 0.1 { 0.9 } else { 2.0 };
        if first.0.abs_diff(one.time.0) as f64 > pace(head) as f64 * paces {
            hold_if_lacking(one, series.aggregation, lacking);
        }
    }
}

/// A sum tells a purge from a correction best, so the other columns of its source follow it.
pub(super) fn follow_sums(series: &mut [(&mut SeriesDifferences, Sources)]) {
    let mut are_held = BTreeMap::<_, BTreeMap<_, bool>>::new();
    for (sum, sources) in (series.iter()).filter(|(one, _)| one.aggregation == Aggregation::Sum) {
        let rows = are_held.entry(sources.clone()).or_default();
        for one in sum.differences.iter().filter(|one| !one.is_missing()) {
            *rows.entry(one.time).or_default() |= one.verdict == Verdict::Hold;
        }
    }
    for (column, sources) in series {
        let Some(rows) = are_held.get(sources) else {
            continue;
        };
        for one in &mut column.differences {
            one.verdict = match rows.get(&one.time) {
                Some(true) => Verdict::Hold,
                Some(false) => Verdict::Change,
                None => one.verdict,
            };
        }
    }
}

/// Whether the hole after some points is twice as long as they are.
pub(super) fn is_island(first: Timestamp, hole: &TimeRange) -> bool {
    hole.end.0.abs_diff(hole.start.0) / 2 > hole.start.0.abs_diff(first.0)
}

/// How many of the first points are an island. Its hole may last until `rows_end`.
pub(super) fn island_end(head: &[Timestamp], rows_end: Timestamp) -> Option<usize> {
    let is_whole = head.len() < HEAD_POINTS;
    (1..=head.len()).rev().find(|&place| {
        let (last, after) = (head[place - 1], &head[place..]);
        let next = after.first().copied().or(is_whole.then_some(rows_end));
        next.is_some_and(|next| {
            next > last
                && is_island(head[0], &(last..next))
                && next.0.abs_diff(last.0) > pace(after).saturating_mul(HOLE_PACES)
        })
    })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::cq::{Pattern, Value};

    pub fn is_held(
        (aggregation, stored, right): (Aggregation, f64, f64),
        judge: impl Fn(&mut SeriesDifferences),
    ) -> bool {
        let mut series = SeriesDifferences {
            name: Pattern::everything(),
            data_type: String::new(),
            exists: true,
            is_former_group: false,
            purged_until: None,
            doubted_until: None,
            aggregation,
            differences: vec![Difference {
                time: Timestamp(0),
                stored: Value::Float(stored),
                right: Value::Float(right),
                follows_extra: false,
                verdict: Verdict::Change,
            }],
        };
        judge(&mut series);
        series.differences[0].verdict == Verdict::Hold
    }

    #[test]
    fn a_purge_is_told_from_a_correction_by_how_the_figure_changes() {
        use Aggregation::{Maximum, Other, Sum};
        for (first_point, change, is_purge) in [
            (360, (Sum, 744.0, 384.0), true),
            (360, (Sum, 384.0, 389.0), false),
            (360, (Sum, 384.0, 379.0), false),
            (1, (Sum, 743.0, 740.0), false),
            (5, (Sum, 739.0, 400.0), false),
            (360, (Maximum, 10.0, 9.9), true),
            (360, (Maximum, -2.0, -5.0), true),
            (360, (Maximum, 10.0, 11.0), false),
            (360, (Other, 10.0, 10.1), true),
            (1, (Other, 10.0, 10.1), false),
        ] {
            let head = Vec::from_iter((first_point..first_point + 200).map(Timestamp));
            let judge = |all: &mut _| doubt_first_period(all, &head, Timestamp(744));
            assert_eq!(is_held(change, judge), is_purge, "{change:?}");
        }
    }

    #[test]
    fn an_island_is_shorter_than_the_hole_after_it() {
        let end = |early: &[i64], later: std::ops::Range<i64>| {
            let head = Vec::from_iter(early.iter().copied().chain(later).map(Timestamp));
            island_end(&head, Timestamp(1_000))
        };
        assert_eq!(end(&[], 0..900), None);
        assert_eq!(end(&[5, 6, 7], 100..900), Some(3));
        assert_eq!(end(&[5, 300], 0..0), Some(2));
        assert_eq!(end(&Vec::from_iter(0..300), 400..900), None);
    }
}
