//! Ranges of time that each have a value.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::calendar::Timestamp;

pub type TimeRange = Range<Timestamp>;

pub const ALL_TIME: TimeRange = Timestamp(i64::MIN)..Timestamp(i64::MAX);

/// The time that two ranges share, if any.
pub fn overlap(a: &TimeRange, b: &TimeRange) -> Option<TimeRange> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|shared| !shared.is_empty())
}

/// In order, apart, and merged where equal values touch. In JSON each is `[start, end, value]`.
///
/// A vector and not a tree, since nearly every CQ has one or two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges<T>(Vec<(Timestamp, Timestamp, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + PartialEq> Ranges<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (TimeRange, T)> {
        self.0
            .iter()
            .map(|&(start, end, value)| (start..end, value))
    }

    /// From the first start to the last end.
    pub fn hull(&self) -> Option<TimeRange> {
        Some(self.0.first()?.0..self.0.last()?.1)
    }

    /// Those inside `range`, cut to fit.
    pub fn within(&self, range: &TimeRange) -> impl Iterator<Item = (TimeRange, T)> {
        (self.iter()).filter_map(|(own, value)| Some((overlap(&own, range)?, value)))
    }

    pub fn set(&mut self, range: &TimeRange, value: T) {
        self.change(range, |_| Some(value));
    }

    pub fn clear(&mut self, range: &TimeRange) {
        self.change(range, |_| None);
    }

    /// Gives each part of `range` the value that `change` makes of its old one.
    pub fn change(&mut self, range: &TimeRange, change: impl Fn(Option<T>) -> Option<T>) {
        if range.is_empty() || (self.is_empty() && change(None).is_none()) {
            return;
        }
        let old = std::mem::take(&mut self.0);
        self.0.reserve_exact(old.len());
        let mut unchanged_from = range.start;
        for (start, end, value) in old {
            self.push(start, end.min(range.start), Some(value));
            self.push(unchanged_from, start.min(range.end), change(None));
            self.push(
                start.max(range.start),
                end.min(range.end),
                change(Some(value)),
            );
            self.push(start.max(range.end), end, Some(value));
            unchanged_from = unchanged_from.max(end);
        }
        self.push(unchanged_from, range.end, change(None));
        self.0.shrink_to_fit();
    }

    /// Fills the smallest holes, each with what `join` makes of the values beside it, until `most` are left.
    pub fn join_closest(&mut self, most: usize, join: impl Fn(T, T) -> T) {
        while self.len() > most
            && let Some(pair) =
                (self.0.windows(2)).min_by_key(|pair| pair[1].0.0.abs_diff(pair[0].1.0))
        {
            self.set(&(pair[0].0..pair[1].1), join(pair[0].2, pair[1].2));
        }
    }

    /// One that was read from a file may not be.
    pub fn is_in_order(&self) -> bool {
        self.0.iter().all(|(start, end, _)| start < end)
            && self.0.windows(2).all(|pair| pair[0].1 <= pair[1].0)
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        let place = self.0.partition_point(|(_, end, _)| *end <= time);
        self.0.get(place).is_some_and(|(start, ..)| *start <= time)
    }

    fn push(&mut self, start: Timestamp, end: Timestamp, value: Option<T>) {
        match (self.0.last_mut(), value.filter(|_| start < end)) {
            (_, None) => {}
            (Some(last), Some(value)) if (last.1, last.2) == (start, value) => last.1 = end,
            (_, Some(value)) => self.0.push((start, end, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_value_for_each_tick() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut ranges, mut ticks) = (Ranges::default(), [None; 24]);
        for _ in 0..5_000 {
            let (start, end) = (rng.usize(0..24), rng.usize(0..=24));
            let table = [(); 4].map(|()| Some(rng.usize(0..4)).filter(|value| *value > 0));
            let change = |old: Option<usize>| table[old.unwrap_or(0)];
            ranges.change(&(Timestamp(start as i64)..Timestamp(end as i64)), change);
            (start..end).for_each(|tick| ticks[tick] = change(ticks[tick]));

            let mut expected = Ranges::default();
            for (tick, value) in (0..).zip(ticks) {
                expected.push(Timestamp(tick), Timestamp(tick + 1), value);
            }
            assert_eq!(ranges, expected);
        }
    }
}
