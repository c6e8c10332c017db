//! The GROUP BY buckets that a window lays, by number and by time.

use std::ops::Range;

use super::arithmetic::{Origin, Shift};
use super::search::bisect;
use super::{Occurrence, Schedule, Span, Timestamp};

/// An edge is never a week from its mean position, and only steps of a day or more move it.
const ESTIMATE_ERROR_MAX: i128 = 8;

/// Buckets from a window's start on. They have their whole length, and go on past its end.
#[derive(Clone, Copy)]
pub(crate) struct Grid<'a> {
    schedule: &'a Schedule,
    origin: Origin,
    /// From the origin to the first bucket.
    first: Shift,
    interval: Span,
    step: Span,
}

impl Schedule {
    /// The buckets of a window on this schedule's own grid, so that they keep its day of the month
    /// and its time of day.
    pub(crate) fn grid(&self, window: &Occurrence, interval: Span, step: Span) -> Grid<'_> {
        let (every, n) = (self.cadence.every, i128::from(window.index.0));
        let back = -Shift::from(self.cadence.start_offset);
        let from_anchor = self.steps(n) + back;
        let has_months = interval.months != 0 || step.months != 0;
        let placed = if self.is_trailing() {
            self.execution_origin(n).map(|origin| (origin, back))
        } else if every.months != 0 || (every.days != 0 && !has_months) {
            Some((self.origin(), from_anchor))
        } else if every.ticks == 0 {
            // Months come before days, so from the anchor they would have the lengths of its year.
            (self.move_date(self.origin(), from_anchor)).map(|date| (date, back.elapsed()))
        } else {
            None
        };
        let from_start = self.grid_from(window.start, interval, step);
        placed.map_or(from_start, |(origin, first)| Grid {
            origin,
            first,
            ..from_start
        })
    }

    /// The buckets as a DataNode lays them, counting from the start of its call.
    pub(crate) fn grid_from(&self, start: Timestamp, interval: Span, step: Span) -> Grid<'_> {
        Grid {
            schedule: self,
            origin: Origin::at(start.0.into()),
            first: Span::ZERO.into(),
            interval,
            step,
        }
    }
}

impl<'a> Grid<'a> {
    /// Those that start before `end`, cut there. With a zero step there is no last one.
    pub fn until(self, end: Timestamp) -> impl Iterator<Item = Range<Timestamp>> + use<'a> {
        let numbers = (0..).filter(move |&number| !self.is_skipped(number));
        let buckets = numbers.map_while(move |number| self.bucket(number));
        buckets.map_while(move |one| (one.start < end).then_some(one.start..one.end.min(end)))
    }

    /// The first that starts at or after `time`.
    pub fn first_from(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        self.first_of(self.number_reaching(time.0.into(), Self::start)?)
    }

    /// The first that ends after `time`.
    pub fn first_past(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        self.first_of(self.number_reaching(i128::from(time.0) + 1, Self::end)?)
    }

    /// The last that starts before `time`.
    pub fn last_before(&self, time: Timestamp) -> Option<Range<Timestamp>> {
        let following = self.number_reaching(time.0.into(), Self::start)?;
        self.bucket(Some(following - 1).filter(|number| *number >= 0)?)
    }

    fn first_of(&self, number: i128) -> Option<Range<Timestamp>> {
        self.bucket(number + i128::from(self.is_skipped(number)))
    }

    /// A day or an hour that the zone leaves out starts when the next one does.
    fn is_skipped(&self, number: i128) -> bool {
        let start = self.step.has_days().then(|| self.start(number)).flatten();
        start.is_some() && start == self.start(number + 1)
    }

    /// The lowest number whose `edge` is not before `time`. The step must not be zero.
    fn number_reaching(&self, time: i128, edge: fn(&Self, i128) -> Option<i128>) -> Option<i128> {
        let Some(first) = edge(self, 0) else {
            return Some(0);
        };
        let step = Shift::from(self.step).mean_ticks(self.schedule.precision);
        let estimate = time.checked_sub(first)?.checked_div(step)?.max(0);
        let near = (estimate - ESTIMATE_ERROR_MAX).max(0)..estimate + ESTIMATE_ERROR_MAX;
        // Edges only grow, so one that is out of range is past every time.
        let is_reached = |number| edge(self, number).is_none_or(|edge| edge >= time);
        Some(bisect(near, is_reached))
    }

    fn bucket(&self, number: i128) -> Option<Range<Timestamp>> {
        let narrow = |ticks| self.schedule.precision.narrow(ticks).ok();
        Some(narrow(self.start(number))?..narrow(self.end(number)).unwrap_or(Timestamp(i64::MAX)))
    }

    fn shift(&self, number: i128) -> Shift {
        self.first + Shift::from(self.step) * number
    }

    fn start(&self, number: i128) -> Option<i128> {
        self.schedule.apply(self.origin, self.shift(number))
    }

    fn end(&self, number: i128) -> Option<i128> {
        let (schedule, shift, interval) = (self.schedule, self.shift(number), self.interval);
        if interval.months != 0 && self.step.months == 0 && self.step.has_days() {
            // A month that slides by days has the length of the month in which it starts.
            let date = schedule.move_date(self.origin, shift)?;
            return schedule.apply(date, shift.elapsed() + interval.into());
        }
        schedule.apply(self.origin, shift + interval.into())
    }
}
