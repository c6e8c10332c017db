//! The checks at creation. A stored CQ never passes through them again.

use std::time::Duration;

use super::body::Body;
use super::flaws;
use super::{Creation, Error, IfExists};
use crate::calendar::{Index, Precision, Schedule, Span, Timestamp, Zone};
use crate::cq::{BUCKETS_MAX, CalendarGrouping, Definition, Invalid};

/// Dates and weekdays repeat after 28 years, and so do the dates of clock changes.
const CYCLE_MONTHS: u64 = 28 * 12;

/// Each call of a window has its own copy of the query, and all are held while the window runs.
const WINDOW_QUERY_BYTES_MAX: usize = 16 << 20;

/// The time from which a stored CQ's schedule is checked: 2026, when the first were stored.
pub(super) fn stored_since(precision: Precision) -> Timestamp {
    Timestamp(1_767_225_600 * precision.ticks_per_second())
}

impl Definition {
    /// Reads the GROUP BY of `query_body` into `grouping`, and checks everything.
    pub fn admit(self, creation: &Creation<'_>) -> Result<Self, Error> {
        let definition = self.check(creation)?;
        if definition.is_calendar() {
            (definition.to_cq(creation.precision)?).check_grid(creation.now, IfExists::Refuse)?;
        }
        Ok(definition)
    }

    /// All but whether its windows agree on their buckets.
    pub(super) fn check(mut self, creation: &Creation<'_>) -> Result<Self, Error> {
        let precision = creation.precision;
        let body = Body::read(&self.query_body, 0..self.query_body.len())?;
        self.grouping = body.calendar_grouping(precision)?;
        body.check_grouping(self.is_calendar(), precision)?;
        let (schedule, first) = self.check_schedule(creation)?;
        let outline = self.outline(precision);
        outline.fault.map_or(Ok(()), Err)?;
        let interval = self.grouping.as_ref().map(|grouping| grouping.interval);
        flaws::check_whole_bucket(&self, interval, precision)?;
        let needs_neighbours = outline.needs_neighbours != Some(false);
        if let Some(mut grouping) = self.grouping.take() {
            let offsets = [self.start_offset, self.end_offset];
            if !grouping.step.covers(BUCKETS_MAX, offsets, precision) {
                return Err(Invalid::TooManyBuckets.into());
            }
            grouping.one_call = needs_neighbours && self.has_neighbours(&grouping, precision);
            if grouping.one_call {
                self.check_one_call(&grouping, &schedule, first)?;
            } else {
                let fitting = (WINDOW_QUERY_BYTES_MAX / self.query_body.len()) as u32;
                if fitting < BUCKETS_MAX && !grouping.step.covers(fitting, offsets, precision) {
                    return Err(Error::TooManyBucketsForBody(fitting));
                }
            }
            self.grouping = Some(grouping);
        }
        Ok(self)
    }

    /// Checks the schedule alone, in stock's order, and gives its first occurrence.
    pub fn check_schedule(&self, creation: &Creation<'_>) -> Result<(Schedule, Index), Error> {
        check_every(self.every, creation.min_every, creation.precision)?;
        self.check_offsets(creation.precision)?;
        let schedule = self.schedule(creation.precision)?;
        let first = (schedule.occurrence(Index(0)))
            .and_then(|_| schedule.first_not_before(creation.now))
            .and_then(|first| schedule.occurrence(first))
            .map_err(Error::Endless)?;
        Ok((schedule, first.index))
    }

    fn check_offsets(&self, precision: Precision) -> Result<(), Error> {
        let (start, end) = (self.start_offset, self.end_offset);
        if !start.is_positive() {
            let message = "CQ: The start time offset should be greater than 0.";
            return Err(Error::stock(message));
        }
        if end.has_negative_part() {
            let message = "CQ: The end time offset should be greater than or equal to 0.";
            return Err(Error::stock(message));
        }
        ABOVE_END.check(start, end, precision)?;
        COVERS_EVERY.check(start, self.every, precision)
    }

    /// Whether a window may hold more than one bucket.
    fn has_neighbours(&self, grouping: &CalendarGrouping, precision: Precision) -> bool {
        !(grouping.step).covers(1, [self.start_offset, self.end_offset], precision)
    }

    /// What creation would decide today about `one_call`, for a body that needs neighbours.
    pub(super) fn fits_one_call(
        &self,
        grouping: &CalendarGrouping,
        precision: Precision,
    ) -> Result<bool, Error> {
        if !self.has_neighbours(grouping, precision) {
            return Ok(false);
        }
        let schedule = self.schedule(precision)?;
        let first = schedule.first_not_before(stored_since(precision))?;
        self.check_one_call(grouping, &schedule, first)?;
        Ok(true)
    }

    /// A window may go as typed only if a DataNode would always lay the same buckets as we do.
    fn check_one_call(
        &self,
        grouping: &CalendarGrouping,
        schedule: &Schedule,
        first: Index,
    ) -> Result<(), Error> {
        let (interval, step) = (grouping.interval, grouping.step);
        if interval.least_excess(step, schedule.precision()) < 0 {
            return Err(Error::NeedsNeighbours(
                "a DataNode loses points where monthly buckets have gaps between them: \
                 make the GROUP BY interval at least as long as its step",
            ));
        }
        if self.has_days() || interval.has_days() || step.has_days() {
            return Err(Error::NeedsNeighbours(
                "a DataNode has no calendar days: write 24h for each day, and h for hour, in GROUP BY",
            ));
        }
        // A DataNode gets the zone's offset in whole minutes.
        let (zone, precision) = (schedule.zone(), schedule.precision());
        let zone_sent = Self {
            zone: zone.wire_id().to_owned(),
            ..self.clone()
        };
        let data_node = zone_sent.schedule(precision)?;
        let offset_in = |zone: &Zone| zone.offset_at(Timestamp(0), precision);
        let is_rounded = offset_in(zone) != offset_in(data_node.zone());
        let agrees = |index| {
            schedule.occurrence(Index(index)).map_or(true, |window| {
                let theirs = data_node.grid_from(window.start, interval, step);
                let ours = schedule.grid(&window, interval, step);
                ours.until(window.end).eq(theirs.until(window.end))
            })
        };
        let always_agrees = match self.every {
            Span { months: 0, .. } => !schedule.is_trailing() && !is_rounded,
            Span { ticks: 0, .. } => (first.0..first.0.saturating_add(CYCLE_MONTHS)).all(agrees),
            // Executions drift through every day of the month.
            _ => false,
        };
        always_agrees.then_some(()).ok_or(Error::NeedsNeighbours(
            "a DataNode would lay other buckets than the calendar's: use whole months in EVERY \
             and RANGE, and a BOUNDARY on day 1 to 28 at an hour that no clock change skips",
        ))
    }
}

fn check_every(every: Span, min: Option<Duration>, precision: Precision) -> Result<(), Error> {
    let tick_nanos = u128::from(precision.nanos_per_tick().unsigned_abs());
    let min_ticks = min.map_or(0, |min| min.as_nanos().div_ceil(tick_nanos));
    let min = Span::fixed(min_ticks.try_into().unwrap_or(i64::MAX).max(1));
    if every.is_positive() && every.least_excess(min, precision) >= 0 {
        return Ok(());
    }
    let shown = match every.is_calendar() {
        false => every.ticks.to_string(),
        true => every.display(precision).to_string(),
    };
    Err(Error::Stock(format!(
        "CQ: Every interval [{shown}] should not be lower than the \
         `continuous_query_minimum_every_interval` [{}] configured.",
        min.ticks
    )))
}

/// A rule that the start offset be longer than another duration.
struct Order {
    rule: &'static str,
    relation: &'static str,
    other: &'static str,
    excess_ticks_min: i128,
}

const ABOVE_END: Order = Order {
    rule: "CQ: The start time offset should be greater than end time offset.",
    relation: "exceed",
    other: "the end offset",
    excess_ticks_min: 1,
};

const COVERS_EVERY: Order = Order {
    rule: "CQ: The start time offset should be greater than or equal to every interval.",
    relation: "reach",
    other: "EVERY",
    excess_ticks_min: 0,
};

impl Order {
    fn check(&self, start: Span, other: Span, precision: Precision) -> Result<(), Error> {
        let shortfall = self.excess_ticks_min - start.least_excess(other, precision);
        if shortfall <= 0 {
            return Ok(());
        }
        if start.is_within(other) {
            return Err(Error::stock(self.rule));
        }
        let day = i128::from(precision.ticks_per_day());
        let unit = if start.months != other.months {
            "months"
        } else {
            "`day`"
        };
        let days = i64::try_from((shortfall + day - 1) / day).ok();
        // Whole days are added in the unit that the statement already has.
        let padded = days.and_then(|days| match start.days != 0 || other.days != 0 {
            true => Some(Span {
                days: start.days.checked_add(days)?,
                ..start
            }),
            false => {
                let ticks = days.checked_mul(precision.ticks_per_day())?;
                Some(Span {
                    ticks: start.ticks.checked_add(ticks)?,
                    ..start
                })
            }
        });
        let fix = match padded.map(|padded| padded.display(precision)) {
            Some(passing) => {
                format!("a start offset of {passing} would pass, as would {unit} on both sides")
            }
            None => format!("write both in {unit}"),
        };
        Err(Error::Unordered {
            rule: self.rule,
            longer: format!("RANGE {}", start.display(precision)),
            relation: self.relation,
            shorter: format!("{} {}", self.other, other.display(precision)),
            fix,
        })
    }
}
