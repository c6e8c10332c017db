//! The recipe for cumulative meters, with what happens to such meters.

use std::ops::Range;

use crate::fixture::{Numbers, hour, ok};
use crate::operator::Rewound;
use crate::readings::{await_rows, firsts, hours};
use crate::recipe_page::{BERLIN, Recipe};
use crate::site::Site;
use crate::support::stand_in::HOUR_MS;

const ROLLS_OVER_AT: i64 = 100_000;
/// The page writes this meter's carry itself.
const EXCHANGED: &str = "m7";

/// It counts 1 kWh an hour. All times are hours since 1970.
#[derive(Clone, Default)]
struct Meter {
    device: &'static str,
    /// Its row in the page's table.
    label: Option<&'static str>,
    /// The counter as 2024 begins.
    opening: i64,
    silent: Range<i64>,
    /// The hour and the value of a new counter's first reading.
    exchanges: Vec<(i64, i64)>,
}

fn midnight(date: &str) -> i64 {
    hour(BERLIN, date)
}

fn meters() -> [Meter; 6] {
    let meter = |device, opening, exchanges: &[(i64, i64)]| Meter {
        device,
        opening,
        exchanges: exchanges.to_vec(),
        ..Meter::default()
    };
    let (june, july) = (midnight("2024-06-12") + 10, midnight("2024-07-01"));
    [
        Meter {
            label: Some("Silent for all of May"),
            silent: midnight("2024-05-01") - 3..midnight("2024-06-01") + 3,
            ..meter("silent", 1_000, &[])
        },
        Meter {
            label: Some("Rolls over"),
            ..meter("rolling", 97_000, &[])
        },
        Meter {
            label: Some("Exchanged at 4,909 for one at 497"),
            ..meter(EXCHANGED, 988, &[(june, 497)])
        },
        meter("higher_at_midnight", 1_000, &[(july, 60_000)]),
        meter("reset_twice", 1_000, &[(july + 1, 0), (july + 90, 0)]),
        // It rolls over early in June.
        meter("rolled_and_exchanged", 96_200, &[(june, 70_000)]),
    ]
}

impl Meter {
    fn counter(&self, hour: i64) -> i64 {
        let exchange = self.exchanges.iter().rfind(|(since, _)| *since <= hour);
        let (since, value) = *exchange.unwrap_or(&(midnight("2024-01-01"), self.opening));
        (value + hour - since) % ROLLS_OVER_AT
    }

    /// The hours between the last readings of two months, whatever the counter showed.
    fn used(&self, months: usize) -> Vec<Numbers> {
        let last_heard = |hour| match self.silent.contains(&hour) {
            true => self.silent.start - 1,
            false => hour,
        };
        let row = |pair: &[String]| {
            let (start, end) = (midnight(&pair[0]), midnight(&pair[1]));
            let kwh = last_heard(end) - last_heard(start);
            (kwh > 0).then(|| (start * HOUR_MS + 1_000, vec![kwh as f64]))
        };
        firsts(2024, 1, months).windows(2).filter_map(row).collect()
    }

    fn result(&self) -> String {
        format!("root.report.used.{}.monthly", self.device)
    }
}

#[test]
fn counters_that_roll_over_or_are_exchanged() {
    let deployment = Rewound::with_login("2025-01-15T12:10:00+01:00");
    let mut session = deployment.data_node(BERLIN);
    for meter in meters() {
        let device = format!("root.plant.meters.{}", meter.device);
        let heard = hours(BERLIN, "2023-12-30", "2025-02-02").filter(|h| !meter.silent.contains(h));
        ok(session.insert(&device, heard.map(|h| (h * HOUR_MS, meter.counter(h)))));
        for (hour, first) in meter.exchanges.iter().filter(|_| meter.device != EXCHANGED) {
            let (time, carry) = (hour * HOUR_MS, meter.counter(hour - 1) + 1 - first);
            ok(session.execute(&format!(
                "INSERT INTO {device}(time, carry) VALUES ({time}, {carry})"
            )));
        }
    }
    let recipe = Recipe::titled("Energy use from a cumulative meter");
    recipe.follow(&deployment);

    let year = hours(BERLIN, "2024-01-01", "2025-01-01");
    for meter in meters() {
        let used = meter.used(12);
        await_rows(&deployment, &meter.result(), &used);
        if let Some(label) = meter.label {
            let totals = [
                (year.end - year.start) as f64,
                used.iter().map(|row| row.1[0]).sum(),
                (meter.counter(year.end) - meter.counter(year.start)) as f64,
            ];
            assert_eq!(recipe.figures(label), totals, "{label}");
        }
    }

    deployment.skip_to("2025-02-01T00:10:00+01:00");
    for meter in meters() {
        await_rows(&deployment, &meter.result(), &meter.used(13));
    }
    deployment.await_all_well();

    // A corrected reading moves use from one month to the next, also before a meter's first carry.
    let (meter, april) = (&meters()[2], midnight("2024-04-01"));
    let (time, raised) = (april * HOUR_MS, meter.counter(april) + 100);
    ok(session.insert(&format!("root.plant.meters.{EXCHANGED}"), [(time, raised)]));
    deployment.cli(&["verify", "meter_closing", "--repair"]);
    let mut used = meter.used(13);
    (used[2].1[0], used[3].1[0]) = (used[2].1[0] + 100.0, used[3].1[0] - 100.0);
    await_rows(&deployment, &meter.result(), &used);
    deployment.await_all_well();
    deployment.require_no_finding();
}

#[test]
fn a_load_that_is_longer_than_the_range_has_each_difference() {
    let site = Site::at("2024-09-10", "long_load");
    site.load("a", "2024-01-01", "2024-09-01");
    site.execute(&site.statement("month", "1mo", None));
    site.execute(
        "CREATE CQ growth RESAMPLE EVERY 1mo RANGE 3mo BEGIN SELECT diff(s) \
         INTO root.out.long_load.growth.${4}(s) FROM root.out.long_load.month.* ALIGN BY DEVICE END",
    );
    site.backfill("month", "2024-01-01", "2024-09-01");
    let months = &firsts(2024, 1, 7)[1..];
    let hours = [-48.0, 48.0, -24.0, 24.0, -24.0, 24.0, 0.0];
    site.has(
        "growth",
        "a",
        &Vec::from_iter(months.iter().map(String::as_str).zip(hours)),
    );
}
