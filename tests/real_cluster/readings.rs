//! Hourly readings of energy, and their sums, computed with neither IoTDB nor the shim's calendar.

use std::ops::Range;

use crate::fixture::{Deployment, Numbers, hour, ok};
use crate::support::stand_in::HOUR_MS;
use crate::support::wait_until;

/// Uneven, so that a window of the right length in the wrong place has another sum.
fn kwh(hour: i64) -> i64 {
    hour * hour % 1_009 + 1
}

pub fn hours(zone: &str, from: &str, to: &str) -> Range<i64> {
    hour(zone, from)..hour(zone, to)
}

pub fn load(deployment: &Deployment, device: &str, hours: Range<i64>) {
    let points = hours.map(|hour| (deployment.ticks(hour), kwh(hour)));
    ok(deployment.data_node("UTC").insert(device, points));
}

/// The row that sums these hours.
pub fn sum(hours: Range<i64>) -> Numbers {
    let time = hours.start * HOUR_MS;
    (time, vec![hours.map(kwh).sum::<i64>() as f64])
}

/// The rows for the periods between these local midnights.
pub fn sums<T: AsRef<str>>(zone: &str, edges: &[T]) -> Vec<Numbers> {
    let row = |pair: &[T]| sum(hours(zone, pair[0].as_ref(), pair[1].as_ref()));
    edges.windows(2).map(row).collect()
}

/// The edges of `count` periods of `months` each, from January 1 of `year`.
pub fn firsts(year: usize, months: usize, count: usize) -> Vec<String> {
    let first = |month| format!("{}-{:02}-01", year + month / 12, month % 12 + 1);
    (0..=count).map(|period| first(period * months)).collect()
}

/// A CQ that sums the series `s` of `source` into that of `root.out.{id}`.
pub fn summing(id: &str, resample: &str, source: &str, group_by: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE {resample} \
         BEGIN SELECT sum(s) INTO root.out.{id}(s) FROM {source} GROUP BY({group_by}) END"
    )
}

/// All that a CQ made by [`summing`] has written.
#[track_caller]
pub fn summed(deployment: &Deployment, id: &str) -> Vec<Numbers> {
    rows(deployment, &format!("root.out.{id}.s"))
}

/// All points of one series.
#[track_caller]
pub fn rows(deployment: &Deployment, series: &str) -> Vec<Numbers> {
    let (device, name) = series.rsplit_once('.').unwrap();
    deployment.select(&format!("SELECT {name} FROM {device}"))
}

/// Waits for as many rows as expected, and then they must be right: one that a later run fixes
/// would have misled its readers meanwhile.
#[track_caller]
pub fn await_rows(deployment: &Deployment, series: &str, expected: &[Numbers]) {
    wait_until(series, || rows(deployment, series).len() >= expected.len());
    assert_eq!(rows(deployment, series), expected, "{series}");
}
