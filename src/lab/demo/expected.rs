//! The demo's readings, and the rows that they must give.
//!
//! Months are counted here day by day. `calendar` is what is being checked, so it isn't used.

use std::ops::Range;

/// It has had no clock change since 1991, so every local day is 24 hours long.
pub const ZONE: &str = "Asia/Shanghai";
pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
const ZONE_OFFSET_MS: i64 = 8 * HOUR_MS;

/// Months are numbered from January 1970.
const JANUARY_2024: i64 = (2024 - 1970) * 12;

/// A meter that is read every hour and gains one each time, so a window's lowest and highest
/// readings show exactly where it began and ended.
pub struct Meter {
    pub device: &'static str,
    pub period: Range<i64>,
}

impl Meter {
    /// Pairs of time and value.
    pub fn readings(&self) -> impl Iterator<Item = (i64, i64)> {
        self.period.clone().step_by(HOUR_MS as usize).zip(0..)
    }

    /// The highest and the lowest reading in `window`.
    pub fn max_and_min(&self, window: &Range<i64>) -> Vec<f64> {
        let values = || {
            self.readings()
                .filter(|(time, _)| window.contains(time))
                .map(|(_, value)| value)
        };
        values()
            .max()
            .into_iter()
            .chain(values().min())
            .map(|value| value as f64)
            .collect()
    }
}

pub fn year_2024() -> Range<i64> {
    midnight(JANUARY_2024, 1)..midnight(JANUARY_2024 + 12, 1)
}

/// The windows inside 2024 that run from one month's `day` to the next month's.
pub fn months_of_2024(day: i64) -> Vec<Range<i64>> {
    (JANUARY_2024..JANUARY_2024 + 12)
        .map(|month| midnight(month, day)..midnight(month + 1, day))
        .filter(|window| window.end <= year_2024().end)
        .collect()
}

/// The zone of [`days_of_clock_changes`].
pub const DAILY_ZONE: &str = "Europe/Berlin";

/// Berlin's March 31 and October 27 of 2024, each with the days beside it.
pub fn days_of_clock_changes() -> [Vec<Range<i64>>; 2] {
    // A month, its first day here, and the hours east of UTC at four midnights.
    [(2, 30, [1, 1, 2, 2]), (9, 26, [2, 2, 1, 1])].map(|(month, day, offsets)| {
        let in_utc = midnight(JANUARY_2024 + month, day) + ZONE_OFFSET_MS;
        let edge = |n: usize| in_utc + n as i64 * DAY_MS - offsets[n] * HOUR_MS;
        (0..3).map(|n| edge(n)..edge(n + 1)).collect()
    })
}

/// From the same day and time a month earlier, up to `end`.
pub fn month_before(end: i64) -> Range<i64> {
    let mut month = 0;
    while midnight(month + 1, 1) <= end {
        month += 1;
    }
    let into_month = end - midnight(month, 1);
    midnight(month - 1, into_month / DAY_MS + 1) + into_month % DAY_MS..end
}

/// When `day` begins in `month`, or that month's last day if it is shorter.
fn midnight(month: i64, day: i64) -> i64 {
    let days_before: i64 = (0..month).map(days_in).sum();
    (days_before + day.min(days_in(month)) - 1) * DAY_MS - ZONE_OFFSET_MS
}

fn days_in(month: i64) -> i64 {
    let year = 1970 + month / 12;
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    match month % 12 + 1 {
        2 => 28 + i64::from(is_leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2024-02-29 00:00 +08:00.
    const LEAP_DAY: i64 = 1_709_136_000_000;

    #[test]
    fn month_ends_are_clamped() {
        let windows = months_of_2024(31);
        assert_eq!(windows.len(), 11);
        assert_eq!(windows[1], LEAP_DAY..LEAP_DAY + 31 * DAY_MS);
        let noon_on_march_31 = windows[1].end + 12 * HOUR_MS;
        assert_eq!(
            month_before(noon_on_march_31).start,
            LEAP_DAY + 12 * HOUR_MS
        );
    }

    #[test]
    fn february_2024_holds_696_readings() {
        let meter = Meter {
            device: "root.db.device",
            period: year_2024(),
        };
        assert_eq!(meter.max_and_min(&months_of_2024(1)[1]), [1439.0, 744.0]);
    }
}
