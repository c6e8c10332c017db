//! Finds calendar CQs whose windows don't agree on their buckets, so that rows are wrong.

use std::collections::BTreeSet;

use super::{Cq, Shape, TimeRange};
use crate::calendar::{Index, Occurrence, Span, Timestamp};

/// The most windows that are compared with a later one.
const PAIRS_MAX: usize = 3_000;
/// No zone keeps a changed offset for less than this.
const STEADY_DAYS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GridFault {
    #[error("its windows overlap but have different GROUP BY buckets, so time is counted twice")]
    TwoGrids,
    #[error("some of its windows start at the same time, so their runs share one row")]
    SharedRow,
    #[error(
        "d and w are elapsed time, so its buckets leave their local time when the zone's clocks \
         change (24h means that on purpose)"
    )]
    DaysLeaveMidnight,
    #[error(
        "h is elapsed time, so on the day of a clock change its buckets leave their local times, \
         and one may be left over (WITH (cross_grid = true) means that on purpose)"
    )]
    HoursLeaveClock,
    #[error("EVERY is elapsed time, so its windows don't begin with the calendar days of GROUP BY")]
    ElapsedEvery,
    #[error(
        "its weeks would begin anew with each month, so they are cut short and leave their weekday"
    )]
    WeeksInMonths,
    #[error(
        "a clock change skips the local time of its BOUNDARY, so every period starts at a later one"
    )]
    SkippedBoundary,
    #[error(
        "a DataNode's months differ from the calendar's after a skipped hour, and FILL, DIFF \
         and the like have to use its months"
    )]
    DataNodeDiffers,
}

impl Cq {
    /// What is wrong with the buckets of the windows in `times`.
    pub fn grid_fault(&self, times: &TimeRange) -> Option<GridFault> {
        let Shape::Buckets {
            interval,
            step,
            durations_at,
            ..
        } = self.shape()
        else {
            return None;
        };
        let (definition, precision) = (self.definition(), self.precision());
        let (every, offsets) = (
            definition.every,
            [definition.start_offset, definition.end_offset],
        );
        if step.has_days() && !every.is_calendar() {
            return Some(GridFault::ElapsedEvery);
        }
        let typed = &definition.query_body[durations_at.clone()];
        let is_in_days = !step.is_calendar()
            && step.ticks % precision.ticks_per_day() == 0
            && typed.ends_with(['d', 'D', 'w', 'W']);
        let is_trailing = self.schedule().is_trailing();
        let is_lone = step.covers(1, offsets, precision) || step.exceeds(offsets, precision);
        if every.months != 0 && step.months == 0 && step.days != 0 && step.days % 7 == 0 && !is_lone
        {
            return Some(GridFault::WeeksInMonths);
        }
        let day = precision.ticks_per_day();
        let is_shift = !step.is_calendar()
            && (day / 24 + 1..day).contains(&step.ticks)
            && day % step.ticks == 0;
        if is_shift && every.is_calendar() && !definition.crosses_grid && self.changes_clocks(times)
        {
            return Some(GridFault::HoursLeaveClock);
        }
        let tiles = !is_trailing && every.covers(1, offsets, precision);
        let is_plain = (!is_trailing && (tiles || is_lone || every.is_multiple_of(*step)))
            || (*step == Span::new(0, 1, 0) && *interval == *step && every.ticks == 0 && !is_lone);
        if !definition.is_calendar() || (is_plain && (is_lone || !is_in_days)) {
            return None;
        }

        let changes_clocks = self.changes_clocks(times);
        if is_plain && !changes_clocks {
            return None;
        }
        let is_hourly = !every.is_calendar() && every.ticks <= precision.ticks_per_day() / 24;
        if is_lone && is_trailing && is_hourly && changes_clocks {
            return Some(GridFault::SharedRow);
        }
        let mut has_several = false;
        let schedule = self.schedule().reaching_back_to(times.start);
        let window = |index| schedule.occurrence(Index(index)).ok();
        let stride = self.stride();
        // The windows that share a start are up to three whole days apart.
        let days = (1..=3).map(|days| days * precision.ticks_per_day());
        let days = days.filter(|ticks| is_lone && ticks.checked_rem(every.ticks) == Some(0));
        let days = days.map(|ticks| (ticks / every.ticks).unsigned_abs());
        let distances = BTreeSet::from_iter(days.chain([1, stride]));
        let first = schedule.first_starting_from(times.start)?.0;
        let indexes = (first..u64::MAX / 2).step_by(stride as usize);
        let windows = indexes.take(PAIRS_MAX).map_while(window);
        for one in windows.take_while(|one| one.end <= times.end) {
            let buckets = self.buckets(&schedule, one)?;
            has_several |= (buckets.first_from(Timestamp(one.start.0 + 1))).is_some();
            for other in distances.iter().filter_map(|by| window(one.index.0 + by)) {
                let (early, late) = match one.start <= other.start {
                    true => (one, other),
                    false => (other, one),
                };
                let buckets = self.buckets(&schedule, early)?;
                let is_alone = (buckets.first_from(Timestamp(early.start.0 + 1))).is_none();
                if is_alone && early.start == late.start && early.end != late.end {
                    let is_empty = |window: Occurrence| window.start == window.end;
                    if !is_empty(early) && !is_empty(late) {
                        return Some(GridFault::SharedRow);
                    }
                } else if !is_alone && late.start < early.end && !buckets.has_one_at(late.start) {
                    return Some(GridFault::TwoGrids);
                }
            }
        }
        (is_in_days && has_several && changes_clocks).then_some(GridFault::DaysLeaveMidnight)
    }

    /// The same for a backfill, whose months a DataNode may have to lay.
    pub fn past_grid_fault(&self, times: &TimeRange) -> Option<GridFault> {
        let times = self
            .with_neighbours(times.clone())
            .start
            .max(self.bounds.start)..times.end;
        if times.is_empty() {
            return None;
        }
        let schedule = self.schedule().reaching_back_to(times.start);
        let differs = |window: Occurrence| {
            (self.buckets(&schedule, window)).is_some_and(|all| !all.as_data_node(window.start))
        };
        if self.needs_neighbours() && self.definition().grouping.is_some() {
            let indexes = schedule.first_starting_from(times.start)?.0..;
            let windows = indexes.map_while(|index| schedule.occurrence(Index(index)).ok());
            let mut windows = (windows.take(PAIRS_MAX)).take_while(|one| one.start < times.end);
            if windows.any(differs) {
                return Some(GridFault::DataNodeDiffers);
            }
        }
        self.grid_fault(&times)
    }

    /// So many windows are about a day apart, and still overlap if any do.
    fn stride(&self) -> u64 {
        let (definition, day) = (self.definition(), self.precision().ticks_per_day());
        let (every, range) = (definition.every, definition.start_offset);
        let apart = match range.months != 0 || range.days > 1 {
            true => day,
            false => day / 2,
        };
        match every.is_calendar() {
            true => 1,
            false => (apart / every.ticks).max(1).unsigned_abs(),
        }
    }

    fn changes_clocks(&self, times: &TimeRange) -> bool {
        let (zone, precision) = (self.schedule().zone(), self.precision());
        let step = STEADY_DAYS * precision.ticks_per_day() as usize;
        let samples = (times.start.0..times.end.0).step_by(step).take(PAIRS_MAX);
        let offset_at = |time| zone.offset_at(Timestamp(time), precision);
        (samples.chain([times.end.0])).any(|time| offset_at(time) != offset_at(times.start.0))
    }
}
