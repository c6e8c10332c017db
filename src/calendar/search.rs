//! Finding occurrences by time, without walking to them.

use std::ops::{Range, RangeInclusive};

use super::arithmetic::Shift;
use super::{Error, Index, Schedule, Span, Timestamp};

/// How far a trailing window's edge can step back: a day at a month's end, and a clock change at
/// each end of the offset.
const SETBACK_DAYS_MAX: i64 = 3;

/// No zone changes its offset and changes it back within this time.
const STEADY_SECONDS: i64 = 15 * 60;

impl Schedule {
    /// The lowest index whose execution is not before `time`.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if that execution can't be represented.
    pub fn first_not_before(&self, time: Timestamp) -> Result<Index, Error> {
        // Executions stay within a week of their mean position if they are months apart, and
        // within two days otherwise. So this far below the estimate is never too late.
        let margin = if self.cadence.every.days == 0 { 1 } else { 2 };
        let elapsed = i128::from(time.0) - i128::from(self.anchor.0) - i128::from(self.delay);
        let mut n = (elapsed.div_euclid(self.mean_every()) + self.earlier - margin).max(0);
        while self.precision.narrow(self.due(n))? < time {
            n += 1;
        }
        self.index(n).map(Index)
    }

    /// The indexes from the first window that starts at or after `from` to the last that ends at
    /// or before `to`. The range is empty if no window lies between the two.
    ///
    /// Where only the offsets have months, windows step back near a month's end, so the range can
    /// also hold a few that reach outside.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the range doesn't fit 64 bits.
    pub fn windows_within(&self, from: Timestamp, to: Timestamp) -> Result<Range<u64>, Error> {
        let first = self.first_from(self.cadence.start_offset, from.0.into());
        let last = self.last_by(self.cadence.end_offset, to);
        if last < first {
            return Ok(0..0);
        }
        Ok(self.index(first)?..self.index(last + 1)?)
    }

    pub(crate) fn first_starting_from(&self, time: Timestamp) -> Option<Index> {
        let first = self.first_from(self.cadence.start_offset, time.0.into());
        self.index(first).ok().map(Index)
    }

    pub(crate) fn first_ending_after(&self, time: Timestamp) -> Option<Index> {
        let first = self.first_from(self.cadence.end_offset, i128::from(time.0) + 1);
        self.index(first).ok().map(Index)
    }

    pub(crate) fn last_starting_by(&self, time: Timestamp) -> Option<Index> {
        self.index(self.last_by(self.cadence.start_offset, time))
            .ok()
            .map(Index)
    }

    pub(crate) fn last_ending_by(&self, time: Timestamp) -> Option<Index> {
        self.index(self.last_by(self.cadence.end_offset, time))
            .ok()
            .map(Index)
    }

    /// A few of these indexes, among which are the windows that start nearest to `time` on each side.
    pub(crate) fn starting_near(
        &self,
        time: Timestamp,
        indexes: RangeInclusive<u64>,
    ) -> impl Iterator<Item = Index> {
        let start = |n: u64| self.near_edge(n.into(), self.cadence.start_offset);
        let (every, time, last) = (self.mean_every(), i128::from(time.0), *indexes.end());
        let stride_max = i128::from(STEADY_SECONDS * self.precision.ticks_per_second()) / every;
        let following = move |&n: &u64| {
            let (from, mut stride) = (start(n), (stride_max as u64).min(last - n).max(1));
            // Starts that keep pace and stay on one side of `time` are nearest at an end.
            let can_skip = |stride: u64| {
                let to = start(n + stride);
                to.saturating_sub(from) == i128::from(stride) * every && (to <= time || from > time)
            };
            while stride > 1 && !can_skip(stride) {
                stride /= 2;
            }
            (n < last).then_some(n + stride)
        };
        let first = Some(*indexes.start()).filter(|_| !indexes.is_empty());
        std::iter::successors(first, following).map(Index)
    }

    /// The first n whose edge at `offset` is not before `time`.
    fn first_from(&self, offset: Span, time: i128) -> i128 {
        self.first_reaching(0..self.count(), time, |n| self.near_edge(n, offset))
    }

    /// The last n whose edge at `offset` is not after `time`, or -1: the same search, in a mirror.
    fn last_by(&self, offset: Span, time: Timestamp) -> i128 {
        let mirrored = |n: i128| self.near_edge(-n, offset).saturating_neg();
        -self.first_reaching(1 - self.count()..1, -i128::from(time.0), mirrored)
    }

    /// Executions end with the timestamps.
    fn count(&self) -> i128 {
        (i128::from(i64::MAX) - i128::from(self.anchor.0)) / self.mean_every() + 2 + self.earlier
    }

    /// The same schedule, renumbered so that its first execution precedes `time` by a month or more.
    pub(crate) fn reaching_back_to(&self, time: Timestamp) -> Self {
        // The month takes in every window that a setback could bring near `time`.
        let margin = 31 * i128::from(self.precision.ticks_per_day());
        let before_anchor = i128::from(self.anchor.0) - i128::from(time.0) + margin;
        let mut schedule = self.clone();
        schedule.earlier = (before_anchor / self.mean_every() + 2).max(0);
        schedule
    }

    /// The same schedule, renumbered so that `count` more occurrences come before its first.
    pub(crate) fn with_earlier(mut self, count: u64) -> Self {
        self.earlier += i128::from(count);
        self
    }

    /// The lowest n whose `edge` reaches `target`, or the end of `candidates`.
    fn first_reaching(
        &self,
        candidates: Range<i128>,
        target: i128,
        edge: impl Fn(i128) -> i128,
    ) -> i128 {
        if !self.is_trailing() {
            return bisect(candidates, |n| edge(n) >= target);
        }
        // A trailing edge keeps pace with the executions, but for jumps. Get near the target, then
        // go on in strides that hold no jump, within which bisecting is sound.
        let setback = i128::from(SETBACK_DAYS_MAX * self.precision.ticks_per_day());
        let every = self.mean_every();
        let stride_max = i128::from(STEADY_SECONDS * self.precision.ticks_per_second()) / every;
        let mut n = bisect(candidates.clone(), |n| edge(n) >= target - setback);
        while n < candidates.end && edge(n) < target {
            let mut stride = stride_max.clamp(1, candidates.end - n);
            while stride > 1 && edge(n + stride).saturating_sub(edge(n)) != stride * every {
                stride /= 2;
            }
            n = bisect(n..n + stride, |n| edge(n) >= target);
        }
        n
    }

    /// A window's edge or, beyond the calendar, its mean position, which keeps the order.
    fn near_edge(&self, n: i128, offset: Span) -> i128 {
        self.edge(n, offset).unwrap_or_else(|| {
            let shift = self.steps(n) - offset.into();
            (shift.mean_ticks(self.precision)).saturating_add(self.anchor.0.into())
        })
    }

    /// Above zero in every schedule.
    fn mean_every(&self) -> i128 {
        Shift::from(self.cadence.every).mean_ticks(self.precision)
    }

    fn index(&self, n: i128) -> Result<u64, Error> {
        u64::try_from(n).map_err(|_| Error::OutOfRange(self.precision))
    }
}

/// The first of `range` that is `reached`, or its end, given that all later ones are too.
pub(super) fn bisect(mut range: Range<i128>, reached: impl Fn(i128) -> bool) -> i128 {
    while !range.is_empty() {
        let middle = range.start + (range.end - range.start) / 2;
        if reached(middle) {
            range.end = middle;
        } else {
            range.start = middle + 1;
        }
    }
    range.start
}
