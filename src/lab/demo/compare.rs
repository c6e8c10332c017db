//! Sets the rows in IoTDB beside the expected ones.

use std::collections::BTreeSet;
use std::ops::Range;

use super::expected::{HOUR_MS, Meter};
use crate::lab::{Row, Value};

/// One time at which IoTDB has a row, or should have.
pub struct Comparison {
    pub time: i64,
    /// The length of the window. `None` if no row should be here.
    pub hours: Option<i64>,
    pub stored: Vec<f64>,
    pub expected: Vec<f64>,
}

impl Comparison {
    pub fn matches(&self) -> bool {
        self.hours.is_some() && self.stored == self.expected
    }
}

/// Each window must have one row, at its start, and there must be no other.
pub fn compare(meter: &Meter, windows: &[Range<i64>], rows: &[Row]) -> Vec<Comparison> {
    let starts = windows.iter().map(|window| window.start);
    let times: BTreeSet<i64> = starts.chain(rows.iter().map(|row| row.time)).collect();
    let compare_at = |time| {
        let window = windows.iter().find(|window| window.start == time);
        let values = rows
            .iter()
            .filter(|row| row.time == time)
            .flat_map(|row| &row.values);
        Comparison {
            time,
            hours: window.map(|window| (window.end - window.start) / HOUR_MS),
            stored: values.filter_map(Value::number).collect(),
            expected: window
                .map(|window| meter.max_and_min(window))
                .unwrap_or_default(),
        }
    };
    times.into_iter().map(compare_at).collect()
}

#[cfg(test)]
mod tests {
    use super::super::expected::{DAY_MS, months_of_2024, year_2024};
    use super::*;

    #[test]
    fn wrong_missing_and_extra_rows_all_differ() {
        let meter = Meter {
            device: "root.db.device",
            period: year_2024(),
        };
        let windows = &months_of_2024(1)[..3];
        let row = |time, max, min| Row {
            time,
            values: vec![Value::Float(max), Value::Float(min)],
        };
        let rows = [
            row(windows[0].start, 743.0, 0.0),
            row(windows[0].start + 30 * DAY_MS, 743.0, 720.0),
            row(windows[1].start, 1463.0, 744.0),
        ];
        let matches: Vec<_> = compare(&meter, windows, &rows)
            .iter()
            .map(Comparison::matches)
            .collect();
        assert_eq!(matches, [true, false, false, false]);
    }
}
