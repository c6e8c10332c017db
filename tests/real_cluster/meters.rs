//! The recipe for cumulative meters, with the faults that such meters have.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::fixture::{Numbers, hour, ok};
use crate::operator::Rewound;
use crate::readings::{await_rows, firsts, rows};
use crate::recipe_page::{BERLIN, Recipe};
use crate::support::stand_in::HOUR_MS;

const FIRST_READING: i64 = 1_000;

/// It counts 1 kWh an hour. All times are hours since 1970.
#[derive(Clone)]
struct Meter {
    /// Its row in the page's table.
    label: &'static str,
    device: &'static str,
    installed: i64,
    /// From the last reading before a gap to the first after it.
    silent: Range<i64>,
    /// Just after the reading of this hour.
    reset: i64,
    /// This hour's reading is 0 by mistake.
    misread: i64,
}

fn midnight(date: &str) -> i64 {
    hour(BERLIN, date)
}

fn meters() -> [Meter; 6] {
    let steady = Meter {
        label: "Reports every hour",
        device: "steady",
        installed: midnight("2024-01-01"),
        silent: 0..0,
        reset: i64::MAX,
        misread: i64::MAX,
    };
    [
        Meter {
            label: "Silent from February 29, 21:00 to March 1, 03:00",
            device: "short_gap",
            silent: midnight("2024-03-01") - 3..midnight("2024-03-01") + 3,
            ..steady
        },
        Meter {
            label: "Silent from April 30, 21:00 to June 1, 03:00",
            device: "long_gap",
            silent: midnight("2024-05-01") - 3..midnight("2024-06-01") + 3,
            ..steady
        },
        Meter {
            label: "Reset to 0 on February 10",
            device: "restarted",
            reset: midnight("2024-02-10"),
            ..steady.clone()
        },
        Meter {
            label: "Reads 0 once, on February 10",
            device: "misread",
            misread: midnight("2024-02-10"),
            ..steady.clone()
        },
        Meter {
            label: "Installed on January 15",
            device: "fresh",
            installed: midnight("2024-01-15"),
            ..steady.clone()
        },
        steady,
    ]
}

impl Meter {
    fn readings(&self) -> BTreeMap<i64, i64> {
        let counter = |hour| match hour {
            _ if hour == self.misread => 0,
            _ if hour > self.reset => hour - self.reset,
            _ => FIRST_READING + hour - self.installed,
        };
        (self.installed..midnight("2025-02-02"))
            .filter(|&hour| hour <= self.silent.start || hour >= self.silent.end)
            .map(|hour| (hour, counter(hour)))
            .collect()
    }

    /// The rows that the naive statement, steps and closing readings give from January 2024 on.
    fn expected(&self, months: usize) -> [Vec<Numbers>; 3] {
        let readings = self.readings();
        let naive = |start, end| {
            let month = readings.range(start..end);
            Some(month.clone().next_back()?.1 - month.clone().next()?.1)
        };
        let steps = |start, end| {
            let month = readings.range(start..=end).map(|(_, &kwh)| kwh);
            let pairs = month.clone().zip(month.skip(1));
            let steps = pairs.map(|(old, new)| if new < old { new } else { new - old });
            steps.reduce(|sum, step| sum + step)
        };
        let closing = |start, end| {
            let before = readings.range(..=start).next_back()?;
            Some(readings.range(start..=end).next_back()?.1 - before.1)
        };
        let methods: [&dyn Fn(i64, i64) -> Option<i64>; 3] = [&naive, &steps, &closing];
        methods.map(|kwh| {
            let row = |pair: &[String]| {
                let (start, end) = (midnight(&pair[0]), midnight(&pair[1]));
                Some((start * HOUR_MS, vec![kwh(start, end)? as f64]))
            };
            firsts(2024, 1, months).windows(2).filter_map(row).collect()
        })
    }

    fn results(&self) -> [String; 3] {
        ["naive", "steps", "by_closing"].map(|name| format!("root.report.{}.{name}", self.device))
    }
}

#[test]
fn energy_use_from_a_cumulative_meter() {
    let deployment = Rewound::with_login("2025-01-15T12:10:00+01:00");
    let mut session = deployment.data_node(BERLIN);
    for meter in meters() {
        let readings = meter.readings().into_iter();
        let points = readings.map(|(hour, kwh)| (deployment.ticks(hour), kwh));
        ok(session.insert(&format!("root.plant.meters.{}", meter.device), points));
    }
    let recipe = Recipe::titled("Energy use from a cumulative meter");
    recipe.follow(&deployment);

    for meter in meters() {
        let written = meter.results().map(|series| rows(&deployment, &series));
        assert_eq!(written, meter.expected(12), "{}", meter.label);
        let mut totals = vec![(midnight("2025-01-01") - meter.installed) as f64];
        totals.extend(written.map(|rows| rows.iter().map(|row| row.1[0]).sum::<f64>()));
        assert_eq!(totals, recipe.figures(meter.label), "{}", meter.label);
    }

    // The difference is due at midnight, an hour before the closing reading that it needs. It has
    // no row for January until then, and runs again.
    deployment.skip_to("2025-02-01T00:10:00+01:00");
    deployment.await_all_well();
    for meter in meters() {
        assert_eq!(
            rows(&deployment, &meter.results()[2]),
            meter.expected(12)[2]
        );
    }
    deployment.skip_to("2025-02-01T01:10:00+01:00");
    for meter in meters() {
        for (series, expected) in meter.results().iter().zip(meter.expected(13)) {
            await_rows(&deployment, series, &expected);
        }
    }
    deployment.await_all_well();
    deployment.require_no_finding();
}
