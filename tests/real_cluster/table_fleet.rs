//! 200 meters in three zones, from hours to years, against sums that chrono lays out.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use chrono_tz::Tz;

use crate::fixture::{UTC, hour};
use crate::readings::hours;
use crate::support::stand_in::{HOUR_MS, at};
use crate::tables::{Database, Figures, insert};

const METERS: usize = 200;
const ZONES: [&str; 3] = ["Europe/Berlin", "America/New_York", "Australia/Sydney"];
/// Each table, its period and its source.
const LEVELS: [(&str, &str, &str); 4] = [
    ("hours", "1h", "points"),
    ("days", "1day", "hours"),
    ("months", "1mo", "days"),
    ("years", "1y", "months"),
];
/// Each zone's clocks change in between.
const DATES: [&str; 2] = ["2024-09-28", "2024-11-05"];
const STEP_HOURS: usize = 5;

/// By meter and time.
type Points = BTreeMap<(usize, i64), f64>;

fn start_of(period: &str, zone: &str, time: i64) -> i64 {
    let zone: Tz = zone.parse().unwrap();
    let day = DateTime::from_timestamp_millis(time)
        .unwrap()
        .with_timezone(&zone)
        .date_naive();
    let first = match period {
        "1h" => return time - time % HOUR_MS,
        "1day" => day,
        "1mo" => day.with_day(1).unwrap(),
        _ => NaiveDate::from_yo_opt(day.year(), 1).unwrap(),
    };
    first
        .and_time(NaiveTime::MIN)
        .and_local_timezone(zone)
        .unwrap()
        .timestamp_millis()
}

#[track_caller]
fn require(database: &Database, points: &Points) {
    for (table, period, _) in LEVELS {
        let mut expected = Figures::new();
        for ((meter, time), kwh) in points {
            *expected
                .entry((
                    format!("m{meter}"),
                    start_of(period, ZONES[meter % 3], *time),
                ))
                .or_default() += kwh;
        }
        let found = database.figures(&format!("SELECT meter, time, kwh FROM {table}"));
        let differing = expected
            .keys()
            .chain(found.keys())
            .find(|key| expected.get(key) != found.get(key));
        assert_eq!(
            differing.map(|key| (key, expected.get(key), found.get(key))),
            None,
            "{table}"
        );
    }
}

#[test]
fn a_fleet_keeps_right_figures_through_a_late_point_a_deleted_day_a_purge_and_a_closing() {
    let Some(database) = Database::at("2025-01-02T12:01:00", "fleet") else {
        return;
    };
    let times = hours(UTC, DATES[0], DATES[1]).step_by(STEP_HOURS);
    let all = (0..METERS).flat_map(|meter| times.clone().map(move |hour| (meter, hour)));
    let mut points = Points::from_iter(all.map(|(meter, hour)| {
        (
            (meter, hour * HOUR_MS + 7),
            (hour * hour % 97 + meter as i64 + 1) as f64,
        )
    }));
    for table in ["points", "hours", "days", "months", "years"] {
        database.run(&format!(
            "CREATE TABLE {table} (tz STRING TAG, meter STRING TAG, kwh DOUBLE FIELD)"
        ));
    }
    let row = |((meter, time), kwh): (&(usize, i64), &f64)| {
        format!("({time}, '{}', 'm{meter}', {kwh})", ZONES[meter % 3])
    };
    insert(
        &mut database.session(),
        "points (time, tz, meter, kwh)",
        points.iter().map(row),
    );

    for (table, period, source) in LEVELS {
        // Hours are the same in each of these zones.
        for (number, zone) in ZONES.iter().enumerate() {
            database.run(&format!(
                "CREATE CQ {table}{number} WITH (zone = '{zone}') BEGIN INSERT INTO {table} (time, tz, meter, kwh) \
                 SELECT date_bin({period}, time), tz, meter, sum(kwh) FROM {source} WHERE tz = '{zone}' GROUP BY 1, tz, meter END"
            ));
            database.backfill(&format!("{table}{number}"), "2024-01-01", "2025-01-01");
        }
    }
    database.await_all_well();
    require(&database, &points);

    let late = [
        (3, at("2024-10-27T00:30:00")),
        (4, at("2024-11-03T05:30:00")),
    ]
    .map(|key| (key, 1_000.0));
    insert(
        &mut database.session(),
        "points (time, tz, meter, kwh)",
        late.iter().map(|(key, kwh)| row((key, kwh))),
    );
    points.extend(late);
    let day = hour(ZONES[2], "2024-10-20") * HOUR_MS..hour(ZONES[2], "2024-10-21") * HOUR_MS;
    database.run(&format!(
        "DELETE FROM points WHERE meter = 'm5' AND time >= {} AND time < {}",
        day.start, day.end
    ));
    points.retain(|(meter, time), _| *meter != 5 || !day.contains(time));
    for number in 0..3 {
        database.cli(&["verify", &format!("years{number}"), "--repair"]);
    }
    database.await_all_well();
    require(&database, &points);

    // The purged points still count, and the closed month doesn't take the next late one.
    database.cli(&["close", "hours0", "--to", "2024-11"]);
    database.run(&format!(
        "DELETE FROM points WHERE time < {}",
        at("2024-10-10T13:00:00")
    ));
    let (billed, open) = (
        (0, at("2024-10-25T00:30:00")),
        (0, at("2024-11-02T00:30:00")),
    );
    insert(
        &mut database.session(),
        "points (time, tz, meter, kwh)",
        [billed, open].map(|key| row((&key, &500.0))),
    );
    points.insert(open, 500.0);
    for number in 0..3 {
        database.cli(&["verify", &format!("years{number}"), "--repair"]);
    }
    database.await_all_well();
    require(&database, &points);
    let adjustments: Vec<serde_json::Value> =
        serde_json::from_str(&database.cli(&["changes", "hours0", "--adjustments", "--json"]))
            .unwrap();
    let series = Vec::from_iter(
        adjustments
            .iter()
            .map(|one| one["series"].as_str().unwrap()),
    );
    assert_eq!(series, ["fleet.hours.{meter=m0,tz=Europe/Berlin}.kwh"]);
}
