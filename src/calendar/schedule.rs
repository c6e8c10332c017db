//! Occurrence n and its window.

use chrono::{DateTime, NaiveDateTime, TimeDelta};

use super::arithmetic::{Origin, Shift};
use super::{Error, Index, Precision, Span, Timestamp, Zone};

/// The values of a RESAMPLE clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cadence {
    /// The distance between executions.
    pub every: Span,
    /// How long before its execution a window starts.
    pub start_offset: Span,
    /// How long before its execution a window ends.
    pub end_offset: Span,
    /// The execution of occurrence 0. Without one it is the start of 1970: in the schedule's zone
    /// if `every` has months or days, else in UTC. For whole weeks it is Monday, January 5.
    pub boundary: Option<Timestamp>,
}

/// One run of a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Occurrence {
    /// Its number.
    pub index: Index,
    /// When it is due.
    pub execution: Timestamp,
    /// The first instant of its window.
    pub start: Timestamp,
    /// The first instant after its window.
    pub end: Timestamp,
    /// The time until the next later execution, rounded up.
    pub timeout_ms: u64,
}

/// A series of executions, each with a window of time.
///
/// Occurrence n executes at the anchor plus n × `every`, and its window runs from the anchor plus
/// (n × `every` − `start_offset`) to the anchor plus (n × `every` − `end_offset`). Months are added
/// first, in local time, and the day is clamped to the month's last. Days follow, in local time
/// too, and then ticks as elapsed time. Where an offset has a longer unit of the calendar than
/// `every` has, the offsets count back from each execution instead.
///
/// A day that the zone leaves out, as Samoa did in 2011, has an empty window.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(super) cadence: Cadence,
    pub(super) anchor: Timestamp,
    /// The local time of an anchor that no boundary gave.
    midnight: Option<NaiveDateTime>,
    /// How many occurrences before the one at the anchor have an index too.
    pub(super) earlier: i128,
    /// By how many ticks each execution is put off. The windows stay.
    pub(super) delay: i64,
    zone: Zone,
    pub(super) precision: Precision,
}

impl Schedule {
    /// Lays a cadence on the calendar of `zone`.
    ///
    /// # Errors
    ///
    /// [`Error::Cadence`] if a span is negative or has hours of the clock, `every`
    /// is zero, or no window could hold any
    /// time. [`Error::OutOfRange`] if `every` follows the calendar and the boundary is beyond it.
    pub fn new(cadence: Cadence, zone: Zone, precision: Precision) -> Result<Self, Error> {
        let refuse = |cause: &str| Err(Error::Cadence(cause.to_owned()));
        let (every, start, end) = (cadence.every, cadence.start_offset, cadence.end_offset);
        if [every, start, end].into_iter().any(Span::has_negative_part) {
            return refuse("a duration has a negative part");
        }
        if every == Span::ZERO {
            return refuse("the interval between executions is zero");
        }
        if [every, start, end].iter().any(|span| span.hours != 0) {
            return refuse("`hour` is a unit of GROUP BY only: write EVERY 1day, or h");
        }
        if start.is_within(end) {
            return refuse("the start offset is not greater than the end offset");
        }

        let per_second = precision.ticks_per_second();
        let to_monday = TimeDelta::days(if every.is_whole_weeks() { 4 } else { 0 });
        let midnight = DateTime::UNIX_EPOCH.naive_utc() + to_monday;
        let anchor = match cadence.boundary {
            boundary if !every.is_calendar() => Some(boundary.map_or(0, |boundary| boundary.0)),
            Some(Timestamp(ticks)) => zone.to_local(ticks.div_euclid(per_second)).map(|_| ticks),
            None => (zone.to_unix_seconds(midnight)).map(|seconds| seconds * per_second),
        };
        Ok(Self {
            cadence,
            anchor: precision.narrow(anchor.map(i128::from))?,
            midnight: (every.is_calendar() && cadence.boundary.is_none()).then_some(midnight),
            earlier: 0,
            delay: 0,
            zone,
            precision,
        })
    }

    /// The zone in which it counts months and days.
    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// The length of its ticks.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub(crate) fn delay_ticks(&self) -> i64 {
        self.delay
    }

    pub(crate) fn set_delay(&mut self, ms: u64) {
        let ticks = i128::from(ms) * i128::from(self.precision.ticks_per_second() / 1_000);
        self.delay = ticks.try_into().unwrap_or(i64::MAX);
    }

    /// `[start, end)`, in local time.
    pub(crate) fn describe(&self, start: Timestamp, end: Timestamp) -> String {
        let local = |time| self.zone.format(time, self.precision);
        format!("[{}, {})", local(start), local(end))
    }

    /// Occurrence number `index`, computed directly.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if its window or the next execution can't be represented.
    pub fn occurrence(&self, index: Index) -> Result<Occurrence, Error> {
        let n = i128::from(index.0);
        let narrow = |ticks| self.precision.narrow(ticks);
        let (execution, mut next) = (narrow(self.due(n))?, narrow(self.due(n + 1))?);
        if next == execution {
            next = narrow(self.due(n + 2))?;
        }
        let end = narrow(self.edge(n, self.cadence.end_offset))?;
        let ticks_per_ms = self.precision.ticks_per_second().unsigned_abs() / 1_000;
        Ok(Occurrence {
            index,
            execution,
            start: narrow(self.edge(n, self.cadence.start_offset))?.min(end),
            end,
            timeout_ms: next.0.abs_diff(execution.0).div_ceil(ticks_per_ms),
        })
    }

    /// Whether each execution is the anchor of its own window.
    pub(crate) fn is_trailing(&self) -> bool {
        let longest_unit = |span: Span| (span.months != 0, span.is_calendar());
        let offsets = [self.cadence.start_offset, self.cadence.end_offset];
        (offsets.into_iter()).any(|offset| longest_unit(offset) > longest_unit(self.cadence.every))
    }

    /// The end of the window before `index`, which need have no index itself.
    pub(crate) fn end_before(&self, index: Index) -> Result<Timestamp, Error> {
        let end = self.edge(i128::from(index.0) - 1, self.cadence.end_offset);
        self.precision.narrow(end)
    }

    /// From the anchor to execution `n`.
    pub(super) fn steps(&self, n: i128) -> Shift {
        Shift::from(self.cadence.every) * (n - self.earlier)
    }

    pub(super) fn origin(&self) -> Origin {
        Origin {
            ticks: self.anchor.0.into(),
            local: self.midnight,
        }
    }

    pub(super) fn due(&self, n: i128) -> Option<i128> {
        self.execution(n)?.checked_add(self.delay.into())
    }

    fn execution(&self, n: i128) -> Option<i128> {
        self.apply(self.origin(), self.steps(n))
    }

    /// Execution `n` as the anchor of a trailing window. A skipped midnight still counts as one.
    pub(super) fn execution_origin(&self, n: i128) -> Option<Origin> {
        match self.cadence.every.ticks {
            0 => self.move_date(self.origin(), self.steps(n)),
            _ => self.execution(n).map(Origin::at),
        }
    }

    /// The instant that lies `offset` before execution `n`.
    pub(super) fn edge(&self, n: i128, offset: Span) -> Option<i128> {
        if self.is_trailing() {
            self.apply(self.execution_origin(n)?, -Shift::from(offset))
        } else {
            self.apply(self.origin(), self.steps(n) - offset.into())
        }
    }

    pub(super) fn apply(&self, origin: Origin, shift: Shift) -> Option<i128> {
        shift.apply(origin, &self.zone, self.precision)
    }

    pub(super) fn move_date(&self, origin: Origin, shift: Shift) -> Option<Origin> {
        shift.move_date(origin, &self.zone, self.precision)
    }
}
