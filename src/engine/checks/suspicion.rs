//! The signs of a purge that leaves no earlier row to show for it.
//!
//! The source then looks like a meter that was installed late, or that paused. Only the figure
//! tells, and not for sure, so the change is held.

use super::comparison::Difference;
use super::heads::HEAD_POINTS;
use crate::calendar::Timestamp;
use crate::cq::{TimeRange, Verdict};

/// A figure may shrink by so many times more or less than the share of its points that it lacks.
const UNEVENNESS: f64 = 4.0;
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

/// Holds the change if the figure shrinks by about a share between these two.
pub(super) fn hold_if_shrunk(difference: &mut Difference, least: f64, most: f64) {
    let shares = least / UNEVENNESS..=most * UNEVENNESS;
    if most > 0.0
        && difference
            .shrinkage()
            .is_some_and(|share| shares.contains(&share))
    {
        difference.verdict = Verdict::Hold;
    }
}

/// `head` has the source's first points, and `end` is that of the periods which hold the first.
pub(super) fn hold_shrunk_first_period(
    differences: &mut [Difference],
    head: &[Timestamp],
    end: Timestamp,
) {
    let Some(&first) = head.first() else { return };
    for one in differences.iter_mut().take_while(|one| one.time < end) {
        let lacking = share_before(first, &(one.time..end));
        // Where a period has only a few points, one is enough to miss.
        let paces = if lacking > 0.1 { 0.9 } else { 2.0 };
        if first.0.abs_diff(one.time.0) as f64 > pace(head) as f64 * paces {
            hold_if_shrunk(one, lacking, lacking);
        }
    }
}

/// `firsts` has the first point of each series in the total. Any of those that begin late may have
/// been purged, or all of them.
pub(super) fn hold_shrunk_totals(
    differences: &mut [Difference],
    firsts: &[Timestamp],
    period_of: impl Fn(Timestamp) -> TimeRange,
) {
    for one in differences {
        let period = period_of(one.time);
        let lacking = firsts
            .iter()
            .map(|first| share_before(*first, &period) / firsts.len() as f64);
        hold_if_shrunk(one, lacking.clone().fold(0.0, f64::max), lacking.sum());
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
mod tests {
    use super::*;
    use crate::cq::Value;

    fn is_held(stored: f64, right: f64, judge: impl Fn(&mut [Difference])) -> bool {
        let mut differences = [Difference {
            time: Timestamp(0),
            stored: Value::Float(stored),
            right: Value::Float(right),
            follows_extra: false,
            verdict: Verdict::Change,
        }];
        judge(&mut differences);
        differences[0].verdict == Verdict::Hold
    }

    #[test]
    fn a_purge_is_told_from_a_correction_by_how_far_the_figure_shrinks() {
        for (first_point, stored, right, is_purge) in [
            (360, 744.0, 384.0, true),
            (360, 384.0, 389.0, false),
            (360, 384.0, 379.0, false),
            (1, 743.0, 740.0, false),
            (5, 739.0, 400.0, false),
        ] {
            let head = Vec::from_iter((first_point..first_point + 200).map(Timestamp));
            let judge = |all: &mut _| hold_shrunk_first_period(all, &head, Timestamp(744));
            assert_eq!(is_held(stored, right, judge), is_purge, "{stored} {right}");
        }
    }

    #[test]
    fn one_whole_series_does_not_vouch_for_a_total() {
        for (firsts, right, is_purge) in [
            ([0, 900, 900], 100.0, true),
            ([0, 0, 900], 200.0, true),
            ([0, 0, 900], 299.0, false),
            ([0, 1, 1], 200.0, false),
            ([-5, 0, 0], 200.0, false),
        ] {
            let month = |_| Timestamp(0)..Timestamp(744);
            let judge = |all: &mut _| hold_shrunk_totals(all, &firsts.map(Timestamp), month);
            assert_eq!(is_held(300.0, right, judge), is_purge, "{firsts:?} {right}");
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
