//! Which neighbouring windows can share one call, because their rows are provably the same.
//!
//! That holds where each row depends on its own period alone, and the periods are whole, of one
//! length and without gaps. A DataNode then lays the same buckets for one call as for many.

use super::buckets::Buckets;
use super::{Cq, Shape, Work};
use crate::calendar::{Index, Occurrence, Schedule, Timestamp};

/// Calendar windows are compared one by one.
const CALENDAR_WINDOWS_MAX: usize = 4_000;

impl Cq {
    /// `work` and the live windows after it that end by `bound`, if there are any to join.
    pub fn merge_scheduled(&self, work: &Work, bound: Timestamp) -> Option<Work> {
        let last = work.schedule.last_ending_by(bound)?;
        let (last, period_ticks) = self.last_alike(work, last)?;
        Some(join(work, &last, &self.scheduled(last), Some(period_ticks)))
    }

    /// The same for the work of [`Cq::again`] on periods up to `end`. Its periods may differ in
    /// length, and then take several calls.
    pub fn merge_again(
        &self,
        work: &Work,
        end: Timestamp,
        bound: Timestamp,
        until: Timestamp,
    ) -> Option<Work> {
        if let Some(piece) = self.earlier_at(work.periods.start) {
            return piece.merge_again(work, end, bound.min(piece.bounds.end), until);
        }
        let schedule = &work.schedule;
        let wanted = schedule.last_starting_by(Timestamp(end.0.checked_sub(1)?))?;
        let last = schedule.last_ending_by(bound.min(until))?.min(wanted);
        let (last, period_ticks) = match self.last_on_grid(work, last) {
            Some(last) => (last, None),
            None => self
                .last_alike(work, last)
                .map(|(last, ticks)| (last, Some(ticks)))?,
        };
        let rest = self.again(&(last.start..end), until)?;
        Some(join(work, &last, &rest, period_ticks))
    }

    /// Whether it can have windows that share a call.
    pub fn may_merge(&self) -> bool {
        let stays_alone = matches!(
            self.shape(),
            Shape::Buckets {
                stays_alone: true,
                ..
            }
        );
        self.has_separate_periods()
            && !stays_alone
            && !self.schedule().is_trailing()
            && !self.has_sliding_buckets()
    }

    /// The furthest window up to `last` that goes on with the periods of `work`, and their length.
    fn last_alike(&self, work: &Work, last: Index) -> Option<(Occurrence, i64)> {
        let (schedule, first) = (&work.schedule, work.window);
        if last <= first.index || first.start < self.bounds.start || !self.may_merge() {
            return None;
        }
        let length = self.period_ticks(schedule, first)?;
        let following = |window: &Occurrence| {
            let next = schedule.occurrence(Index(window.index.0 + 1)).ok()?;
            let is_alike = next.index <= last
                && (window.start..=window.end).contains(&next.start)
                && next.start.0.checked_sub(window.start.0)? % length == 0
                && self.period_ticks(schedule, next)? == length;
            is_alike.then_some(next)
        };
        let second = following(&first)?;
        let last = match self.definition().is_calendar() {
            true => (std::iter::successors(Some(second), following))
                .take(CALENDAR_WINDOWS_MAX)
                .last()?,
            // Each fixed window stands to the next as the first does.
            false => schedule.occurrence(last).ok()?,
        };
        Some((last, length))
    }

    /// The furthest window up to `last` that goes on with the calendar buckets of `work`.
    fn last_on_grid(&self, work: &Work, last: Index) -> Option<Occurrence> {
        let (schedule, first) = (&work.schedule, work.window);
        let grid = self
            .buckets(schedule, first)
            .filter(Buckets::are_calendar)?;
        let is_on_grid = |window: &Occurrence| {
            (self.buckets(schedule, *window)).is_some_and(|own| own.fill_like(&grid))
        };
        (first.start >= self.bounds.start && self.may_merge() && is_on_grid(&first))
            .then_some(())?;
        let following = |window: &Occurrence| {
            let next = schedule.occurrence(Index(window.index.0 + 1)).ok()?;
            let joins = next.index <= last && (window.start..=window.end).contains(&next.start);
            (joins && is_on_grid(&next)).then_some(next)
        };
        (std::iter::successors(following(&first), following).take(CALENDAR_WINDOWS_MAX)).last()
    }

    /// The one length of a window's periods, if they fill it.
    fn period_ticks(&self, schedule: &Schedule, window: Occurrence) -> Option<i64> {
        if *self.shape() == Shape::Points {
            return Some(1);
        }
        let buckets = self.buckets(schedule, window)?;
        let first = buckets.first_from(window.start)?;
        let fills =
            first.start == window.start && buckets.even_until(&first, window.end)? == window.end;
        first.end.0.checked_sub(first.start.0).filter(|_| fills)
    }
}

fn join(first: &Work, last: &Occurrence, rest: &Work, period_ticks: Option<i64>) -> Work {
    Work {
        window: Occurrence {
            execution: last.execution,
            end: last.end,
            ..first.window
        },
        periods: first.periods.start..rest.periods.end,
        settles: first.settles.start..rest.settles.end,
        windows: last.index.0 - first.window.index.0 + 1,
        period_ticks,
        ..first.clone()
    }
}
