//! Schedules with the edges of their periods. Both models are held against them.

use crate::fixture::{NEW_YORK, SHANGHAI, UTC};

pub const ZONES: [&str; 3] = [UTC, SHANGHAI, NEW_YORK];

pub struct Case {
    pub name: &'static str,
    pub resample: &'static str,
    pub period: &'static str,
    /// Local dates. A backfill from the first to the last gives one row between each two.
    pub edges: &'static [&'static str],
}

pub const MONTHS: &[&str] = &[
    "2024-01-01",
    "2024-02-01",
    "2024-03-01",
    "2024-04-01",
    "2024-05-01",
    "2024-06-01",
    "2024-07-01",
    "2024-08-01",
    "2024-09-01",
    "2024-10-01",
    "2024-11-01",
    "2024-12-01",
    "2025-01-01",
];
pub const MONTH_ENDS: &[&str] = &[
    "2024-01-31",
    "2024-02-29",
    "2024-03-31",
    "2024-04-30",
    "2024-05-31",
    "2024-06-30",
    "2024-07-31",
    "2024-08-31",
    "2024-09-30",
    "2024-10-31",
    "2024-11-30",
    "2024-12-31",
    "2025-01-31",
    "2025-02-28",
];
const YEARS: &[&str] = &["2022-01-01", "2023-01-01", "2024-01-01", "2025-01-01"];

/// New York's clocks change on March 10 and November 3.
const DAYS: &[&str] = &[
    "2024-03-08",
    "2024-03-09",
    "2024-03-10",
    "2024-03-11",
    "2024-03-12",
];
const WEEKS: &[&str] = &["2024-10-21", "2024-10-28", "2024-11-04", "2024-11-11"];
const LEAP_DAYS: &[&str] = &[
    "2020-02-29",
    "2021-02-28",
    "2022-02-28",
    "2023-02-28",
    "2024-02-29",
    "2025-02-28",
];

#[rustfmt::skip]
pub fn cases() -> impl Iterator<Item = Case> {
    let all = [
        ("monthly", "RESAMPLE EVERY 1mo RANGE 1mo", "1mo", MONTHS),
        ("month_end", "RESAMPLE EVERY 1mo BOUNDARY 2024-01-31T00:00:00", "1mo", MONTH_ENDS),
        ("quarterly", "RESAMPLE EVERY 3mo BOUNDARY 2024-01-31T00:00:00", "1mo", &MONTH_ENDS[..7]),
        ("leap_day", "RESAMPLE EVERY 1y BOUNDARY 2020-02-29T00:00:00", "1y", LEAP_DAYS),
        ("lagging", "RESAMPLE EVERY 1mo RANGE 2mo, 1mo", "1mo", &MONTHS[..5]),
        ("inherited_month", "", "1mo", &MONTHS[..5]),
        ("inherited_year", "", "1y", YEARS),
        ("long_units", "RESAMPLE EVERY 1month RANGE 1MONTH", "1month", &MONTHS[..5]),
        ("twelve_months", "RESAMPLE EVERY 1y RANGE 12mo", "12mo", YEARS),
        ("daily", "RESAMPLE EVERY 1day", "1day", DAYS),
        ("weekly", "", "1week", WEEKS),
    ];
    all.into_iter().map(|(name, resample, period, edges)| Case { name, resample, period, edges })
}
