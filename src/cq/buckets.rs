//! The GROUP BY buckets of one window.

use super::{Cq, Shape, TimeRange, Work};
use crate::calendar::{Grid, Occurrence, Schedule, Span, Timestamp, Zone};

/// The most GROUP BY buckets with months or days that one window may hold.
pub const BUCKETS_MAX: u32 = 1_000;

/// Each bucket has its whole length here, even where the window ends sooner.
pub(super) struct Buckets<'a> {
    schedule: &'a Schedule,
    window: Occurrence,
    interval: Span,
    step: Span,
}

impl Cq {
    /// `None` without GROUP BY time. `window` is an occurrence of `schedule`.
    pub(super) fn buckets<'a>(
        &self,
        schedule: &'a Schedule,
        window: Occurrence,
    ) -> Option<Buckets<'a>> {
        match *self.shape() {
            Shape::Buckets { interval, step, .. } => Some(Buckets {
                schedule,
                window,
                interval,
                step,
            }),
            _ => None,
        }
    }

    /// Those of merged windows have one length, whatever the statement's unit.
    pub(super) fn buckets_of<'a>(&self, work: &'a Work) -> Option<Buckets<'a>> {
        let mut buckets = self.buckets(&work.schedule, work.window)?;
        if let Some(length) = work.period_ticks.map(Span::fixed) {
            (buckets.interval, buckets.step) = (length, length);
        }
        Some(buckets)
    }
}

impl Buckets<'_> {
    /// Whether they have months or calendar days, and so differ in length.
    pub fn are_calendar(&self) -> bool {
        self.interval.is_calendar() || self.step.is_calendar()
    }

    /// Whether a bucket can reach into the next.
    pub fn slide(&self) -> bool {
        self.step
            .least_excess(self.interval, self.schedule.precision())
            < 0
    }

    /// Whether the window has few enough for each to be a call.
    pub fn are_few(&self) -> bool {
        self.are_calendar() || self.fixed(BUCKETS_MAX.into()).is_none()
    }

    pub fn has_one_at(&self, time: Timestamp) -> bool {
        self.first_from(time).is_some_and(|one| one.start == time)
    }

    /// The first that starts at or after `time`.
    pub fn first_from(&self, time: Timestamp) -> Option<TimeRange> {
        if self.are_calendar() {
            return self.in_window(self.grid().first_from(time));
        }
        self.fixed(self.steps_to(time.0.into()))
    }

    /// The first that ends after `time`.
    pub fn first_past(&self, time: Timestamp) -> Option<TimeRange> {
        if self.are_calendar() {
            return self.in_window(self.grid().first_past(time));
        }
        self.fixed(self.steps_to(i128::from(time.0) + 1 - i128::from(self.interval.ticks)))
    }

    /// The last that starts before `time`.
    pub fn last_before(&self, time: Timestamp) -> Option<TimeRange> {
        if self.are_calendar() {
            return self.grid().last_before(time.min(self.window.end));
        }
        self.fixed(self.steps_to(time.min(self.window.end).0.into()) - 1)
    }

    /// How far buckets as long as `first` follow it without a gap or an overlap, up to `limit`.
    pub fn even_until(&self, first: &TimeRange, limit: Timestamp) -> Option<Timestamp> {
        let length = |bucket: &TimeRange| bucket.end.0.abs_diff(bucket.start.0);
        if self.interval != self.step || first.end > limit || first.is_empty() {
            return None;
        } else if !self.are_calendar() {
            let spare = limit.0.abs_diff(first.start.0) % length(first);
            return Some(Timestamp(limit.0.checked_sub_unsigned(spare)?));
        }
        let following = |last: &TimeRange| {
            let is_alike =
                |next: &TimeRange| next.start == last.end && length(next) == length(last);
            (self.first_from(last.end)).filter(|next| is_alike(next) && next.end <= limit)
        };
        let all = std::iter::successors(Some(first.clone()), following);
        all.last().map(|last| last.end)
    }

    /// The last bucket from `first` up to `limit` that months at one offset from UTC give too.
    /// With an offset, no DataNode's own zone rules have a part in them.
    pub fn months_until(&self, first: &TimeRange, limit: Timestamp) -> Option<(TimeRange, Zone)> {
        let (months, precision) = (self.step, self.schedule.precision());
        (months == Span::new(months.months, 0, 0) && months == self.interval).then_some(())?;
        let zone = self.schedule.zone().fixed_at(first.start, precision)?;
        let ours = std::iter::successors(Some(first.clone()), |last| self.first_from(last.end));
        let is_alike = |(number, bucket): &(i64, TimeRange)| {
            let edge = |time, times| zone.apply(time, months, times, precision).ok();
            edge(first.start, *number) == Some(bucket.start)
                && edge(first.start, number + 1) == Some(bucket.end)
                // Releases differ in where they count a bucket's end from.
                && edge(bucket.start, 1) == Some(bucket.end)
                && bucket.end <= limit
        };
        let (_, last) = (0..).zip(ours).take_while(is_alike).last()?;
        Some((last, zone))
    }

    pub fn months(&self) -> i64 {
        self.step.months
    }

    /// Whether they fill their window, and `other` would lay the same ones there.
    pub fn fill_like(&self, other: &Self) -> bool {
        let mut at = self.window.start;
        for own in self.grid().until(self.window.end) {
            if own.start != at || other.grid().first_from(at).as_ref() != Some(&own) {
                return false;
            }
            at = own.end;
        }
        at == self.window.end
    }

    /// Whether a DataNode lays the same ones in a call from `start`, which is where one starts.
    pub fn as_data_node(&self, start: Timestamp) -> bool {
        let theirs = || self.schedule.grid_from(start, self.interval, self.step);
        let ours = self.grid().until(self.window.end);
        !self.are_calendar()
            || (ours.skip_while(|one| one.start < start)).eq(theirs().until(self.window.end))
    }

    /// The start of the first bucket from `time` on, or else the window's end.
    pub fn edge_from(&self, time: Timestamp) -> Timestamp {
        self.first_from(time)
            .map_or(self.window.end, |one| one.start)
    }

    fn grid(&self) -> Grid<'_> {
        self.schedule.grid(&self.window, self.interval, self.step)
    }

    fn in_window(&self, bucket: Option<TimeRange>) -> Option<TimeRange> {
        bucket.filter(|bucket| bucket.start < self.window.end)
    }

    /// How many fixed buckets start before `time`.
    fn steps_to(&self, time: i128) -> i128 {
        let (elapsed, step) = (time - i128::from(self.window.start.0), self.step.ticks);
        (elapsed.max(0) + i128::from(step) - 1) / i128::from(step)
    }

    fn fixed(&self, number: i128) -> Option<TimeRange> {
        let start = i128::from(self.window.start.0) + number * i128::from(self.step.ticks);
        let start = Timestamp(start.try_into().ok().filter(|_| number >= 0)?);
        let end = Timestamp(start.0.saturating_add(self.interval.ticks));
        (start < self.window.end).then_some(start..end)
    }
}
