//! Berlin's 2023, worked out without the shim's calendar.

use std::ops::Range;

use crate::cqs::DAY_MS;
use crate::support::stand_in::HOUR_MS;

pub const ZONE: &str = "Europe/Berlin";

const START_MS: i64 = 1_672_527_600_000;
const MONTH_DAYS: [i64; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
/// The days that begin in summer time, counted from 0: March 27 to October 29.
const SUMMER: Range<i64> = 85..302;

pub const YEAR: Range<i64> = START_MS..START_MS + 365 * DAY_MS;
pub const JANUARY: Range<i64> = START_MS..START_MS + 31 * DAY_MS;

fn midnight(day: i64) -> i64 {
    START_MS + day * DAY_MS - i64::from(SUMMER.contains(&day)) * HOUR_MS
}

/// Up to the year's end.
pub fn midnights() -> Vec<i64> {
    (0..=365).map(midnight).collect()
}

/// Up to the year's end.
pub fn firsts() -> Vec<i64> {
    let first = |month| midnight(MONTH_DAYS[..month].iter().sum());
    (0..=12).map(first).collect()
}
