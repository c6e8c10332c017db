//! Whether the periods of a CQ are made of whole periods of a CQ that it reads.

use std::collections::BTreeSet;

use super::{Cq, Shape, TimeRange};
use crate::calendar::Timestamp;

/// So many periods in a row are looked at.
const NEIGHBOURS: usize = 8;
/// And then one after each of these leaps, which reach every season and every length of a month.
const LEAPS: i64 = 30;
const LEAP_DAYS: i64 = 50;

/// A reader's period begins within one of its source, whose row counts wholly for the one before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crossing {
    pub edge: Timestamp,
    pub period: TimeRange,
}

impl Cq {
    /// Where, after `from`, its periods cut those of `source`. Two fixed CQs may, as on stock. So
    /// may a reader that is finer than its source, since it doesn't add that one's rows up.
    pub fn cut_through(&self, source: &Self, from: Timestamp) -> Option<Crossing> {
        let Shape::Buckets { interval, .. } = *source.shape() else {
            return None;
        };
        let (ours, theirs) = (self.definition(), source.definition());
        if ours.crosses_grid || !(ours.is_calendar() || theirs.is_calendar()) {
            return None;
        }
        let from = from.max(self.first_period()).max(source.first_period());
        let leap = LEAP_DAYS * self.precision().ticks_per_day();
        let near = std::iter::successors(self.edge_after(from), |edge| self.edge_after(*edge));
        let far = (1..=LEAPS).map_while(|n| from.0.checked_add(n * leap));
        let far = far.filter_map(|time| self.edge_after(Timestamp(time)));
        let (mut first, mut our_ticks, mut their_ticks) = (None, 0, 0);
        for edge in near.take(NEIGHBOURS).chain(far) {
            let (Some(next), period) = (self.edge_after(edge), source.period_of(edge)) else {
                break;
            };
            our_ticks += u128::from(next.0.abs_diff(edge.0));
            their_ticks += u128::from(period.end.0.abs_diff(period.start.0));
            let is_in_gap = !interval.is_calendar() && edge.0 - period.start.0 >= interval.ticks;
            if period.start != edge && !is_in_gap {
                first.get_or_insert(Crossing { edge, period });
            }
        }
        // Months and days vary by about a tenth.
        let first = first.filter(|_| our_ticks * 10 >= their_ticks * 9);
        first.or_else(|| self.cut_by_time_of_use(source, from))
    }

    /// A row counts wholly or not at all, by its time. So no range of use may begin or end inside one.
    fn cut_by_time_of_use(&self, source: &Self, from: Timestamp) -> Option<Crossing> {
        let leap = LEAP_DAYS * self.precision().ticks_per_day();
        let starts = (0..LEAPS).map_while(|n| from.0.checked_add(n * leap));
        starts.into_iter().find_map(|start| {
            let times = Timestamp(start)..Timestamp(start.saturating_add(leap));
            let ranges = self.ranges_of_use(&times).take(2 * NEIGHBOURS);
            let edges = ranges.flat_map(|range| [range.start, range.end]);
            let mut edges = edges.filter(|edge| *edge != times.start && *edge != times.end);
            edges.find_map(|edge| {
                let period = source.period_of(edge);
                (period.start != edge).then_some(Crossing { edge, period })
            })
        })
    }

    /// The start of its next period. `None` if it doesn't sum points up by periods.
    fn edge_after(&self, time: Timestamp) -> Option<Timestamp> {
        match self.shape() {
            Shape::Buckets { .. } => {
                let period = self.period_of(time);
                // An instant stands for a time that no window has.
                (period.end.0.abs_diff(period.start.0) > 1).then_some(period.end)
            }
            Shape::Total => {
                let schedule = self.schedule().reaching_back_to(time);
                let next = schedule.first_starting_from(Timestamp(time.0.checked_add(1)?))?;
                Some(schedule.occurrence(next).ok()?.start)
            }
            Shape::Points | Shape::Window => None,
        }
    }

    /// Whether its rows have the times of the rows that it reads, and so their periods.
    pub fn passes_periods_on(&self) -> bool {
        *self.shape() == Shape::Points && !self.definition().crosses_grid
    }
}

/// The pairs of a reader and a source that the CQ `key` is one of, or lies between. Copies are
/// looked through.
pub fn pairs_around<K: Ord + Copy>(
    key: K,
    is_copy: impl Fn(K) -> bool,
    sources_of: impl Fn(K) -> Vec<K>,
    readers_of: impl Fn(K) -> Vec<K>,
) -> Vec<(K, K)> {
    let beyond_copies = |next: &dyn Fn(K) -> Vec<K>| {
        let (mut waiting, mut seen, mut found) = (next(key), BTreeSet::from([key]), Vec::new());
        while let Some(one) = waiting.pop() {
            match (seen.insert(one), is_copy(one)) {
                (false, _) => {}
                (true, true) => waiting.extend(next(one)),
                (true, false) => found.push(one),
            }
        }
        found
    };
    let (sources, readers) = (beyond_copies(&sources_of), beyond_copies(&readers_of));
    if is_copy(key) {
        let with_sources = |reader| sources.iter().map(move |source| (reader, *source));
        return Vec::from_iter(readers.into_iter().flat_map(with_sources));
    }
    let readers = readers.into_iter().map(|reader| (reader, key));
    Vec::from_iter(
        sources
            .into_iter()
            .map(|source| (key, source))
            .chain(readers),
    )
}
