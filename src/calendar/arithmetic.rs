//! Adding spans to instants, and comparing spans without counting a month as 30 days.

use std::ops::{Add, Mul, Neg, RangeInclusive, Sub};
use std::sync::{LazyLock, OnceLock};

use chrono::{Months, NaiveDate, NaiveDateTime, TimeDelta};

use super::{Error, Precision, Span, Timestamp, Zone};

/// The Gregorian calendar repeats every 400 years.
const CYCLE_MONTHS: i128 = 4_800;
const CYCLE_DAYS: i128 = 146_097;

/// Covers clamping to a month's end and any change of a zone's offset.
const SLACK_DAYS: i128 = 2;

/// The largest clock change, apart from a move across the date line.
const SLACK_HOURS: i128 = 3;

/// An instant that months and days are counted from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pub ticks: i128,
    /// The local time that it stands for, which a clock change may have skipped.
    pub local: Option<NaiveDateTime>,
}

impl Origin {
    pub fn at(ticks: i128) -> Self {
        Self { ticks, local: None }
    }
}

/// A sum of multiples of spans. It saturates far beyond any timestamp, so that only the final
/// narrowing has to be checked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shift {
    months: i128,
    /// Of the local clock. A day has 24.
    hours: i128,
    ticks: i128,
}

impl From<Span> for Shift {
    fn from(span: Span) -> Self {
        Self {
            months: span.months.into(),
            hours: i128::from(span.days) * 24 + i128::from(span.hours),
            ticks: span.ticks.into(),
        }
    }
}

impl Add for Shift {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            months: self.months.saturating_add(other.months),
            hours: self.hours.saturating_add(other.hours),
            ticks: self.ticks.saturating_add(other.ticks),
        }
    }
}

impl Mul<i128> for Shift {
    type Output = Self;

    fn mul(self, factor: i128) -> Self {
        Self {
            months: self.months.saturating_mul(factor),
            hours: self.hours.saturating_mul(factor),
            ticks: self.ticks.saturating_mul(factor),
        }
    }
}

impl Neg for Shift {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

impl Sub for Shift {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Shift {
    /// Moves the date, then adds the ticks as elapsed time. `None` beyond the calendar.
    pub(super) fn apply(self, origin: Origin, zone: &Zone, precision: Precision) -> Option<i128> {
        (self.move_date(origin, zone, precision)?.ticks).checked_add(self.ticks)
    }

    /// Adds the months to the local date, clamping the day, and then the days and hours.
    pub(super) fn move_date(
        self,
        origin: Origin,
        zone: &Zone,
        precision: Precision,
    ) -> Option<Origin> {
        if !self.is_calendar() {
            return Some(origin);
        }
        let per_second = i128::from(precision.ticks_per_second());
        let seconds = origin.ticks.div_euclid(per_second).try_into().ok()?;
        let local = origin.local.or_else(|| zone.to_local(seconds))?;
        let months = Months::new(self.months.unsigned_abs().try_into().ok()?);
        let local = if self.months > 0 {
            local.checked_add_months(months)?
        } else {
            local.checked_sub_months(months)?
        };
        let local = local.checked_add_signed(TimeDelta::try_hours(self.hours.try_into().ok()?)?)?;
        let seconds = i128::from(zone.to_unix_seconds(local)?);
        Some(Origin {
            ticks: seconds * per_second + origin.ticks.rem_euclid(per_second),
            local: Some(local),
        })
    }

    fn is_calendar(self) -> bool {
        self.months != 0 || self.hours != 0
    }

    /// Its ticks alone.
    pub(super) fn elapsed(self) -> Self {
        Self {
            ticks: self.ticks,
            ..Span::ZERO.into()
        }
    }

    /// Its length with months of mean length. The true one is never a week away.
    pub(super) fn mean_ticks(self, precision: Precision) -> i128 {
        let day = i128::from(precision.ticks_per_day());
        let months = self.months.saturating_mul(CYCLE_DAYS * day / CYCLE_MONTHS);
        (months.saturating_add(self.hours.saturating_mul(day / 24))).saturating_add(self.ticks)
    }

    /// A length that it reaches at every position in the calendar, where no clock changes.
    fn least_steady_ticks(self, precision: Precision) -> i128 {
        let days = match self.months {
            0 => 0,
            1.. => *run_days(self.months).start(),
            _ => -run_days(self.months.saturating_neg()).end(),
        };
        let hours = days.saturating_mul(24).saturating_add(self.hours);
        (hours.saturating_mul((precision.ticks_per_day() / 24).into())).saturating_add(self.ticks)
    }

    /// A length that it reaches at every position in the calendar, in every zone.
    fn least_ticks(self, precision: Precision) -> i128 {
        let day = i128::from(precision.ticks_per_day());
        let slack = match (self.months, self.hours) {
            (0, 0) => 0,
            (0, _) => SLACK_HOURS * day / 24,
            _ => SLACK_DAYS * day,
        };
        let steady = self.least_steady_ticks(precision);
        // No clock change puts a later date before an earlier one.
        let floor = if self.ticks == 0 && steady >= 0 {
            0
        } else {
            i128::MIN
        };
        steady.saturating_sub(slack).max(floor)
    }
}

/// The days in the shortest and the longest run of so many consecutive months.
fn run_days(months: i128) -> RangeInclusive<i128> {
    // The first day of each month of two cycles.
    static FIRSTS: LazyLock<Vec<i32>> = LazyLock::new(|| {
        let months = (2000..2800).flat_map(|year| (1..=12).map(move |month| (year, month)));
        let firsts = months.filter_map(|(year, month)| NaiveDate::from_ymd_opt(year, month, 1));
        firsts.map(|first| first.to_epoch_days()).collect()
    });
    static RUNS: [OnceLock<(i32, i32)>; CYCLE_MONTHS as usize] = [const { OnceLock::new() }; _];
    let months = months.min(1 << 100);
    let rest = (months % CYCLE_MONTHS) as usize;
    let (least, most) = *RUNS[rest].get_or_init(|| {
        let runs = FIRSTS
            .iter()
            .zip(&FIRSTS[rest..])
            .map(|(start, end)| end - start);
        runs.fold((i32::MAX, 0), |(least, most), run| {
            (least.min(run), most.max(run))
        })
    });
    let whole_cycles = months / CYCLE_MONTHS * CYCLE_DAYS;
    whole_cycles + i128::from(least)..=whole_cycles + i128::from(most)
}

impl Span {
    /// By how many ticks it is sure to exceed `other`, wherever both are applied. Negative where
    /// it may be the shorter.
    pub(crate) fn least_excess(self, other: Self, precision: Precision) -> i128 {
        (Shift::from(self) - other.into()).least_ticks(precision)
    }

    /// Whether `count` of it are sure to reach from offset `start` to offset `end`.
    pub(crate) fn covers(self, count: u32, [start, end]: [Self; 2], precision: Precision) -> bool {
        let excess = Shift::from(self) * count.into() + end.into() - start.into();
        excess.least_ticks(precision) >= 0
    }

    /// Whether it is longer than from offset `start` to offset `end` in every month, apart from
    /// clock changes.
    pub(crate) fn outlasts(self, [start, end]: [Self; 2], precision: Precision) -> bool {
        let excess = Shift::from(self) + end.into() - start.into();
        excess.least_steady_ticks(precision) > 0
    }

    /// The same, also over a clock change.
    pub(crate) fn exceeds(self, [start, end]: [Self; 2], precision: Precision) -> bool {
        let excess = Shift::from(self) + end.into() - start.into();
        let slack = SLACK_HOURS * i128::from(precision.ticks_per_day()) / 24;
        excess.least_steady_ticks(precision) >= slack
    }

    /// Whether it is a whole number of `step`, part by part.
    pub(crate) fn is_multiple_of(self, step: Self) -> bool {
        let parts = |span: Self| {
            let shift = Shift::from(span);
            [shift.months, shift.hours, shift.ticks]
        };
        let pairs = parts(self).into_iter().zip(parts(step));
        let count = (pairs.clone()).find_map(|(own, step)| own.checked_div(step));
        count.is_some_and(|count| { pairs }.all(|(own, step)| step.checked_mul(count) == Some(own)))
    }
}

impl Zone {
    /// `base` plus `factor` times `span`.
    pub(crate) fn apply(
        &self,
        base: Timestamp,
        span: Span,
        factor: i64,
        precision: Precision,
    ) -> Result<Timestamp, Error> {
        let shift = Shift::from(span) * factor.into();
        precision.narrow(shift.apply(Origin::at(base.0.into()), self, precision))
    }

    /// If a clock change skips `local`, which is given as if in UTC, the nearest instant that is
    /// whole steps of `every` earlier and has that time of day.
    pub(crate) fn instead_of_skipped(
        &self,
        local: Timestamp,
        every: Span,
        precision: Precision,
    ) -> Option<Timestamp> {
        const STEPS_MAX: i64 = 48;
        let (utc, per_second) = (Self::utc(), precision.ticks_per_second());
        let instant = |local: Timestamp| {
            let wall = utc.to_local(local.0.div_euclid(per_second))?;
            let seconds = self.to_unix_seconds(wall)?;
            let ticks =
                (seconds.checked_mul(per_second)?).checked_add(local.0.rem_euclid(per_second));
            ticks.filter(|_| self.to_local(seconds) == Some(wall))
        };
        let earlier = |steps: i64| {
            let earlier = utc.apply(local, every, -steps, precision).ok()?;
            // A shorter month would lose the day.
            (utc.apply(earlier, every, steps, precision) == Ok(local)).then(|| instant(earlier))?
        };
        match instant(local) {
            Some(_) => None,
            None => (1..=STEPS_MAX).find_map(earlier).map(Timestamp),
        }
    }
}

impl Precision {
    pub(super) fn narrow(self, ticks: Option<i128>) -> Result<Timestamp, Error> {
        let ticks = ticks.and_then(|ticks| ticks.try_into().ok());
        ticks.map(Timestamp).ok_or(Error::OutOfRange(self))
    }
}
