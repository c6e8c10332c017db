//! Which window computes which periods: on time, again, or ahead of time.

use super::{Cq, Shape, TimeRange, overlap};
use crate::calendar::{Index, Occurrence, Schedule, Timestamp, Zone};

/// Some periods of one window.
#[derive(Clone, Debug)]
pub struct Work {
    /// The one that numbers `window`, which may precede BOUNDARY.
    pub(super) schedule: Schedule,
    pub window: Occurrence,
    /// Those that are left to compute.
    pub periods: TimeRange,
    /// Those that need no other window, once this one has run.
    pub settles: TimeRange,
    /// Above 1 where `window` is several that share a call. It then has the index of the first.
    pub windows: u64,
    /// The one length of the periods of such windows, unless they are calendar buckets.
    pub(super) period_ticks: Option<i64>,
    /// The most time that a call of several calendar buckets may cover.
    pub span_ticks_max: Option<i64>,
    /// Whether a call may go with an offset in place of its zone, and have its months counted so.
    pub may_count_months: bool,
}

impl Work {
    fn new(schedule: Schedule, window: Occurrence, periods: TimeRange, settles: TimeRange) -> Self {
        Self {
            schedule,
            window,
            periods,
            settles,
            windows: 1,
            period_ticks: None,
            span_ticks_max: None,
            may_count_months: false,
        }
    }

    pub fn zone(&self) -> &Zone {
        self.schedule.zone()
    }
}

impl Cq {
    /// A live window. It takes in any gap before it, so that the timeline's ranges join up.
    pub fn scheduled(&self, window: Occurrence) -> Work {
        let covered = self.schedule().end_before(window.index);
        let start = covered.map_or(window.start, |end| end.min(window.start));
        let periods = start.max(self.bounds.start).min(window.end)..window.end;
        Work::new(self.schedule().clone(), window, periods.clone(), periods)
    }

    /// The first window from `next` on that has begun and isn't due, as far as `now`.
    pub fn open(&self, next: Index, now: Timestamp) -> Option<Work> {
        let open = self.schedule().first_ending_after(now)?.0;
        // The one before may still be waiting out its end offset.
        let indexes = (open.saturating_sub(1).max(next.0)..=open).map(Index);
        let mut windows = indexes.flat_map(|index| self.schedule().occurrence(index));
        let window = windows.find(|window| window.execution > now && window.start < now)?;
        let mut work = self.scheduled(window);
        work.periods = window.start.max(self.bounds.start)..window.end.min(now);
        Some(work).filter(|work| !work.periods.is_empty())
    }

    /// The first work in running `periods` again, or `None` if no window that ends by `until` has
    /// them. A period goes to the last window that has it, as it did when they ran in order.
    pub fn again(&self, periods: &TimeRange, until: Timestamp) -> Option<Work> {
        if periods.start < self.bounds.start {
            return self.earlier_at(periods.start)?.again(periods, until);
        }
        let periods = periods.start..periods.end.min(self.bounds.end);
        let schedule = self.schedule().reaching_back_to(periods.start.min(until));
        let latest = schedule.last_ending_by(self.own_until(until)?)?;
        let (window, following) = match self.shape() {
            // Every window writes the same row.
            Shape::Total => (schedule.occurrence(latest).ok()?, None),
            _ => windows_around(&schedule, periods.start, latest)?,
        };
        let window = cut(window, &(window.start..self.bounds.end));
        let end = following.unwrap_or(window.end).min(periods.end);
        let settles = Some(periods.start..end).filter(|range| !range.is_empty())?;
        let buckets = self.buckets(&schedule, window);
        let periods = match (self.shape(), buckets) {
            (Shape::Total, _) => window.start..window.end,
            _ if !self.has_separate_periods() => periods.start..window.end,
            // The following window lays other buckets, so it leaves these to this one.
            (_, Some(buckets)) if following.is_some_and(|start| !buckets.has_one_at(start)) => {
                periods.start..periods.end.min(window.end)
            }
            _ => periods.start..end.min(window.end),
        };
        Some(Work::new(schedule, window, periods, settles))
    }

    /// The periods whose rows depend on the points in `times`. `None` if no window reads any.
    pub fn periods_holding(&self, times: &TimeRange) -> Option<TimeRange> {
        let parts = self.pieces().filter_map(|piece| {
            let periods = piece.own_periods_holding(&overlap(times, &piece.bounds)?)?;
            overlap(&periods, &piece.bounds)
        });
        let parts = overlap(times, &self.unrunnable()).into_iter().chain(parts);
        parts.reduce(|first, last| first.start..last.end)
    }

    /// The same, as if it had always had its own schedule.
    pub(super) fn own_periods_holding(&self, times: &TimeRange) -> Option<TimeRange> {
        let schedule = self.schedule().reaching_back_to(times.start);
        let first_holding = |time| schedule.occurrence(schedule.first_ending_after(time)?).ok();
        let first = first_holding(times.start).filter(|window| window.start < times.end)?;
        let last = first_holding(Timestamp(times.end.0.checked_sub(1)?))?;
        let is_on_one_grid = |window: Occurrence| {
            let following = schedule.occurrence(Index(window.index.0 + 1)).ok()?.start;
            let buckets = self.buckets(&schedule, window)?;
            let is_shared = following >= window.end || buckets.has_one_at(following);
            (is_shared && self.has_separate_periods()).then_some(buckets)
        };
        let (start, end) = match (is_on_one_grid(first), is_on_one_grid(last)) {
            (Some(earlier), Some(later)) => (
                earlier
                    .first_past(times.start)
                    .map_or(first.end, |one| one.start),
                later.edge_from(times.end),
            ),
            _ => (first.start, last.end),
        };
        Some(
            start..if last.start < times.end {
                end
            } else {
                times.end
            },
        )
        .filter(|range| !range.is_empty())
    }

    /// How far FILL, DIFF and the like carry the points before `end`: through every window that has them.
    pub fn looked_back_until(&self, end: Timestamp) -> Timestamp {
        let last = Timestamp(end.0.saturating_sub(1));
        let schedule = self.schedule().reaching_back_to(last);
        let window = (schedule.last_starting_by(last)).filter(|_| self.looks_back());
        (window.and_then(|index| schedule.occurrence(index).ok()))
            .map_or(end, |one| one.end.max(end))
    }

    /// The periods to run so that those in `periods` come out as they did: FILL and DIFF compute
    /// a window's first bucket rightly only in an earlier window.
    pub fn with_neighbours(&self, periods: TimeRange) -> TimeRange {
        let wider = self
            .needs_neighbours()
            .then(|| self.periods_holding(&periods));
        wider.flatten().map_or(periods.start, |wider| wider.start)..periods.end
    }

    /// The start of the first window that ends after `oldest`. All periods before it have expired.
    pub fn first_intact_start(&self, oldest: Timestamp) -> Option<Timestamp> {
        let piece = self.earlier_at(oldest).unwrap_or(self);
        let schedule = piece.schedule().reaching_back_to(oldest);
        let window = schedule.occurrence(schedule.first_ending_after(oldest)?);
        Some(window.ok()?.start.max(piece.bounds.start).min(oldest))
    }

    /// Whether every window that has a period gives it the same row.
    pub fn has_one_grid(&self) -> bool {
        self.has_separate_periods()
            && (self.definition().is_calendar() || *self.shape() == Shape::Points)
    }

    /// Whether a call can compute some of a window's rows and leave the others.
    pub fn has_separate_periods(&self) -> bool {
        matches!(self.shape(), Shape::Points | Shape::Buckets { .. }) && !self.needs_neighbours()
    }
}

/// The part of a window inside `bounds`. It is due as long after its end as the whole one is.
pub(super) fn cut(window: Occurrence, bounds: &TimeRange) -> Occurrence {
    let end = window.end.min(bounds.end);
    Occurrence {
        execution: Timestamp(
            (window.execution.0).saturating_sub(window.end.0.saturating_sub(end.0)),
        ),
        start: window.start.max(bounds.start).min(end),
        end,
        ..window
    }
}

/// The last window up to `latest` that starts at or before `time`, and the next start after that.
fn windows_around(
    schedule: &Schedule,
    time: Timestamp,
    latest: Index,
) -> Option<(Occurrence, Option<Timestamp>)> {
    let window = |index| schedule.occurrence(Index(index)).ok();
    let last = schedule.last_starting_by(time)?.min(latest).0;
    if !schedule.is_trailing() {
        let following = (last < latest.0).then(|| window(last + 1)).flatten();
        return Some((window(last)?, following.map(|one| one.start)));
    }
    // Starts step back near a month's end, so the windows around `time` are not in order.
    let first = schedule.first_starting_from(time)?.0.min(last);
    let beyond = schedule
        .last_starting_by(window(last + 1)?.start)?
        .min(latest)
        .0;
    let around = schedule.starting_near(time, first..=beyond);
    let around = around.filter_map(|index| window(index.0));
    let (earlier, later): (Vec<_>, Vec<_>) = around.partition(|one| one.start <= time);
    let following = later.iter().map(|one| one.start).min();
    Some((earlier.into_iter().max_by_key(|one| one.start)?, following))
}
