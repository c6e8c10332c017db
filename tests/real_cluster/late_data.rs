//! The watch, `verify --quick`, and revisions of only the devices that have changed.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike};
use serde_json::Value;

use crate::assert_says;
use crate::fixture::{Deployment, UTC, ok};
use crate::readings::{hours, rows};
use crate::site::Site;
use crate::support::stand_in::{HOUR_MS, at};
use crate::support::wait_until;
use crate::table_rows::{MONTHLY, monthly};
use crate::tables::Database;

const DAY_MS: i64 = 24 * HOUR_MS;

/// What a dry run finds in a CQ and below it.
fn findings(deployment: &Deployment, id: &str, flags: &[&str]) -> Vec<Value> {
    let args = [&["verify", id, "--json", "--repair", "--dry-run"], flags].concat();
    let output = deployment.shim.command(&args).output().unwrap();
    let cqs: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(cqs.iter().all(|cq| !cq["checked"].is_null()), "{cqs:#?}");
    (cqs.iter()
        .flat_map(|cq| cq["findings"].as_array().unwrap().clone()))
    .collect()
}

#[track_caller]
fn require_same_findings(deployment: &Deployment, id: &str) {
    let quick = findings(deployment, id, &["--quick"]);
    assert!(!quick.is_empty());
    assert_eq!(quick, findings(deployment, id, &[]));
}

#[test]
fn the_watch_notices_late_readings_and_changes_no_row() {
    let mut site = Site::at("2024-04-02T12:01:00", "watched");
    site.load("a", "2024-02-01", "2024-04-01");
    site.execute(&site.statement("month", "1mo", None));
    site.execute(
        &site
            .statement("both", "2mo", Some("month"))
            .replace("EVERY 2mo", "EVERY 2mo BOUNDARY 2024-02-01"),
    );
    site.backfill("month", "2024-02-01", "2024-04-01");
    site.cli(&["close", "month", "--to", "2024-03"]);
    site.write("a", "2024-02-10T00:30:00", 5);
    site.load("new", "2024-03-31", "2024-04-01");
    site.watch_as_by_default();

    site.await_trouble("month", "incomplete", "verify --repair");
    site.await_health("both", "waiting");
    wait_until("the adjustment", || !site.adjustments("month").is_empty());
    assert_eq!(
        site.adjustments("month"),
        [site.change(("month", "a"), "2024-02-01", 696.0, 701.0)]
    );
    site.has(
        "month",
        "a",
        &[("2024-02-01", 696.0), ("2024-03-01", 744.0)],
    );
    site.has("month", "new", &[]);

    site.cli(&["verify", "both", "--quick", "--repair"]);
    site.await_all_well();
    site.has("both", "new", &[("2024-02-01", 24.0)]);
}

#[test]
fn the_quick_verify_finds_what_the_full_one_does() {
    let site = Site::at("2024-05-02T12:01:00", "quick");
    let (mut rng, mut points) = (fastrand::Rng::with_seed(7), BTreeMap::new());
    let (first, last) = ("2024-01-01", "2024-05-01");
    for meter in ["a", "b", "c", "d"] {
        site.load(meter, first, last);
        points.extend(hours(UTC, first, last).map(|hour| ((meter, hour * HOUR_MS), 1)));
    }
    site.execute(&site.statement("day", "1day", None));
    site.execute(&site.statement("month", "1mo", Some("day")));
    site.backfill("day", first, last);
    assert_says(&site.cli(&["verify", "month", "--quick"]), "It can miss");

    let mut session = site.data_node(UTC);
    for round in 0..6 {
        // Not in the first day, where a deletion would be a purge.
        let (meter, hour) = (
            ["a", "b", "c"][rng.usize(..3)],
            rng.i64(hours(UTC, "2024-01-10", "2024-04-29")),
        );
        let (device, time) = (site.meter(meter), hour * HOUR_MS);
        if round % 3 == 2 {
            let gone = time..time + 30 * HOUR_MS;
            site.execute(&format!(
                "DELETE FROM {device}.s WHERE time >= {} AND time < {}",
                gone.start, gone.end
            ));
            points.retain(|(of, time), _| *of != meter || !gone.contains(time));
        } else {
            let (time, value) = (time + round % 3, rng.i64(2..100));
            ok(session.insert(&device, [(time, value)]));
            points.insert((meter, time), value);
        }
        require_same_findings(&site, "month");
        site.cli(&["verify", "month", "--quick", "--repair"]);
        if round == 3 {
            site.execute("FLUSH");
        }
    }
    let mut sums = BTreeMap::<_, BTreeMap<_, f64>>::new();
    for ((meter, time), value) in points {
        let day = time - time % DAY_MS;
        let month = day - i64::from(DateTime::from_timestamp_millis(day).unwrap().day0()) * DAY_MS;
        for (id, start) in [("day", day), ("month", month)] {
            *sums
                .entry(site.target(id, meter))
                .or_default()
                .entry(start)
                .or_default() += value as f64;
        }
    }
    for (series, sums) in sums {
        let expected = Vec::from_iter(sums.into_iter().map(|(time, sum)| (time, vec![sum])));
        assert_eq!(rows(&site, &series), expected, "{series}");
    }

    // A revision of `a` reads no other meter, so it doesn't see that somebody has changed a row of `d`.
    let tampered = site.target("month", "d").replace(".d.s", ".d");
    site.execute(&format!(
        "INSERT INTO {tampered}(time, s) VALUES ({}, 1)",
        at("2024-03")
    ));
    site.write("a", "2024-03-05T00:30:00", 7);
    site.cli(&["verify", "day", "--quick", "--repair"]);
    assert_eq!(rows(&site, &site.target("month", "d"))[2].1, [1.0]);
    require_same_findings(&site, "month");

    // Neither a NaN nor a large sum hides a correction.
    site.execute(&format!(
        "INSERT INTO {}(time, s) VALUES ({}, NaN)",
        site.meter("odd"),
        at("2024-02-08")
    ));
    site.write("d", "2024-04-08", 1 << 50);
    for value in [2, 3] {
        site.execute(&format!(
            "INSERT INTO {}(time, s) VALUES ({}, {value})",
            site.meter("odd"),
            at("2024-02-09")
        ));
        site.write("d", "2024-04-09", value);
        require_same_findings(&site, "day");
        site.cli(&["verify", "day", "--quick", "--repair"]);
    }

    // Changes that cancel out are what it misses.
    site.cli(&["verify", "month", "--quick", "--repair"]);
    site.write("d", "2024-02-10", 0);
    site.write("d", "2024-02-11", 2);
    assert_eq!(
        findings(&site, "day", &["--quick"]),
        [(); 0].map(|()| Value::Null)
    );
    assert_eq!(findings(&site, "day", &[]).len(), 2);
}

#[test]
fn the_quick_verify_follows_a_tables_devices_up_a_chain() {
    let Some(database) = Database::at("2024-04-02T12:01:00", "quick") else {
        return;
    };
    for meter in ["a", "b", "c"] {
        database.load(meter, "2024-01-01", "2024-04-01");
    }
    database.run(MONTHLY);
    database.run("CREATE TABLE daily (meter STRING TAG, kwh DOUBLE FIELD)");
    database.run(
        "CREATE CQ daily BEGIN INSERT INTO daily (time, meter, kwh) SELECT date_bin(1day, time), meter, sum(kwh) \
         FROM readings GROUP BY date_bin(1day, time), meter END",
    );
    database.run(&monthly("kwh", "sum(kwh)").replace("readings", "daily"));
    database.backfill("daily", "2024-01-01", "2024-04-01");
    database.cli(&["verify", "kwh", "--quick"]);

    database.write("a", "2024-02-05T00:30:00", 9.0);
    database.write("b", "2024-03-05", 3.0);
    database.delete("c", "2024-02-20", "2024-02-21");
    database.run(&format!(
        "INSERT INTO readings (time, kwh) VALUES ({}, 4)",
        at("2024-01-09")
    ));
    require_same_findings(&database, "kwh");
    assert_eq!(
        findings(&database, "daily", &["--only", "meter=NULL"]).len(),
        1
    );
    database.cli(&["verify", "kwh", "--quick", "--repair"]);
    database.await_all_well();
    let months = [
        ("NULL", [4.0, 0.0, 0.0]),
        ("a", [744.0, 705.0, 744.0]),
        ("b", [744.0, 696.0, 746.0]),
        ("c", [744.0, 672.0, 744.0]),
    ];
    let expected = months.iter().flat_map(|(meter, sums)| {
        ["2024-01", "2024-02", "2024-03"]
            .into_iter()
            .zip(*sums)
            .map(|(month, sum)| (*meter, month, sum))
    });
    database.has(
        "kwh",
        &Vec::from_iter(expected.filter(|(.., sum)| *sum > 0.0)),
    );
}
