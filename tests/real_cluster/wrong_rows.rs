//! Statements that look right and would write wrong rows. Each is refused, and the statement that
//! the refusal names gets the right ones.

use std::ops::Range;

use crate::fixture::{Deployment, NEW_YORK, SHANGHAI, UTC, hour, ok, refusal, shared};
use crate::readings::rows;
use crate::recipe_page::BERLIN;
use crate::support::stand_in::HOUR_MS;

fn insert(deployment: &Deployment, device: &str, hours: impl IntoIterator<Item = (i64, i64)>) {
    let points = hours
        .into_iter()
        .map(|(hour, value)| (hour * HOUR_MS, value));
    ok(deployment.data_node(UTC).insert(device, points));
}

fn ones(hours: Range<i64>) -> impl Iterator<Item = (i64, i64)> {
    hours.map(|hour| (hour, 1))
}

fn figures(deployment: &Deployment, series: &str) -> Vec<f64> {
    Vec::from_iter(rows(deployment, series).into_iter().map(|row| row.1[0]))
}

#[track_caller]
fn refused(deployment: &Deployment, sql: &str, cause: &str) -> String {
    let (_, message) = refusal(&mut deployment.sql_port(UTC), sql);
    assert!(message.contains(cause), "{message}");
    message
}

/// Sends the statement at the end of a refusal.
#[track_caller]
fn follow(deployment: &Deployment, refusal: &str) {
    deployment.execute(refusal.split_once("SQL port: ").expect(refusal).1);
}

/// It sums the series `s` of `from` into that of `root.out.{id}`.
fn summing(id: &str, (zone, every, boundary): (&str, &str, &str), from: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE EVERY {every} {boundary} WITH (zone = '{zone}') \
         BEGIN SELECT sum(s) INTO root.out.{id}(s) FROM {from} GROUP BY({every}) END"
    )
}

#[test]
fn periods_must_nest_whichever_cq_comes_second() {
    let deployment = shared();
    let (march, all) = (
        hour(SHANGHAI, "2024-03-01"),
        hour(UTC, "2023-12-25")..hour(UTC, "2024-04-08"),
    );
    let three = [
        (hour(SHANGHAI, "2024-02-10"), 1),
        (march + 3, 100),
        (march + 9 * 24, 1),
    ];
    insert(&deployment, "root.db.three", three);
    insert(&deployment, "root.db.ones", ones(all.clone()));
    // On every half hour, so that an hour of UTC has points of two days in Kolkata.
    let halves = (all.start * 2..all.end * 2).map(|half| (half * HOUR_MS / 2, half % 1_000));
    ok(deployment.data_node(UTC).insert("root.db.halves", halves));
    let midnight = hour(UTC, "2024-03-01") * 2 - 11;
    let kolkata = (midnight..midnight + 48)
        .map(|half| half % 1_000)
        .sum::<i64>() as f64;
    let (gas, quarter) = ("BOUNDARY 2024-01-01T06:00:00", ["2024-01-01", "2024-04-02"]);
    #[rustfmt::skip]
    let cases: [(_, _, _, _, &[f64]); 5] = [
        ("three", (SHANGHAI, "1d", ""), (SHANGHAI, "1mo", ""), ["2024-02-01", "2024-04-01"], &[1.0, 101.0]),
        ("halves", (UTC, "1h", ""), ("Asia/Kolkata", "1day", ""), ["2024-03-01", "2024-03-02"], &[kolkata]),
        ("ones", (BERLIN, "1week", ""), (BERLIN, "1mo", ""), quarter, &[744.0, 696.0, 743.0]),
        ("ones", (NEW_YORK, "1day", ""), ("America/Chicago", "1mo", ""), quarter, &[744.0, 696.0, 743.0]),
        ("ones", (NEW_YORK, "1day", ""), (NEW_YORK, "1mo", gas), quarter, &[744.0, 696.0, 743.0]),
    ];
    for (number, (device, fine, coarse, [from, to], expected)) in cases.into_iter().enumerate() {
        let [source, reader] = ["source", "reader"].map(|role| format!("nest_{role}{number}"));
        let fine = summing(&source, fine, &format!("root.db.{device}"));
        let coarse = summing(&reader, coarse, &format!("root.out.{source}"));
        deployment.execute(&fine);
        refused(&deployment, &format!("EXPLAIN {coarse}"), "don't nest");
        refused(&deployment, &coarse, "don't nest");
        deployment.execute(&format!("DROP CQ {source}"));
        deployment.execute(&coarse);
        follow(&deployment, &refused(&deployment, &fine, "don't nest"));
        deployment.backfill(&source, "2023-12-28", "2024-04-05");
        let (from, to) = (format!("{from}T00:00:00"), format!("{to}T00:00:00"));
        deployment.cli(&["backfill", &reader, "--from", &from, "--to", &to]);
        let mut found = rows(&deployment, &format!("root.out.{reader}.s"));
        // The reader has followed the whole backfill of its source.
        found.retain(|row| row.0 >= (hour(UTC, &from[..10]) - 12) * HOUR_MS);
        let found = Vec::from_iter(found.iter().take(expected.len()).map(|row| row.1[0]));
        assert_eq!(found, expected, "{reader}");
        for id in [reader, source] {
            deployment.execute(&format!("DROP CQ {id}"));
        }
    }
}

#[test]
fn a_grid_is_crossed_only_on_purpose_also_through_a_copy_or_the_config_node() {
    let deployment = shared();
    let months = |id, from| summing(id, (BERLIN, "1mo", ""), from);
    deployment.execute(&summing(
        "cross_weeks",
        (BERLIN, "1week", ""),
        "root.db.device",
    ));
    deployment.execute(&months("cross_months", "root.out.cross_copy"));
    let copy = "CREATE CQ cross_copy RESAMPLE EVERY 1d \
                BEGIN SELECT s INTO root.out.cross_copy(s) FROM root.out.cross_weeks END";
    refused(&deployment, copy, "don't nest");
    let meant = months("cross_months", "root.out.cross_copy")
        .replace("WITH (", "WITH (cross_grid = true, ");
    deployment.execute(&meant.replace("CREATE", "CREATE OR REPLACE"));
    deployment.execute(copy);
    assert_eq!(deployment.listed("cross_months")["cross_grid"], true);
    for id in ["cross_months", "cross_copy", "cross_weeks"] {
        deployment.execute(&format!("DROP CQ {id}"));
    }
    // The ConfigNode's periods begin 200 ms past a second.
    let over_stock = months("cross_stock", "root.out.stock_ticker").replace("sum(s)", "sum(high)");
    refused(&deployment, &over_stock, "CQ stock_ticker");
}

#[test]
fn each_group_of_level_gets_its_own_target() {
    let deployment = shared();
    let feeders = [("north", 1), ("south", 2), ("east", 3), ("west", 4)];
    for (feeder, value) in feeders {
        insert(
            &deployment,
            &format!("root.db.feeders.{feeder}.m"),
            [(hour(UTC, "2024-01-05"), value)],
        );
    }
    let targets =
        ["east", "north", "south", "west"].map(|one| format!("root.out.feeders.{one}(m)"));
    let create = |from: &str| {
        format!(
            "CREATE CQ feeders RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO {} {from} \
             GROUP BY(1mo), LEVEL = 3 END",
            targets.join(", ")
        )
    };
    let said = refused(
        &deployment,
        &create("FROM root.db.feeders.*.*"),
        "by position",
    );
    deployment.execute(&create(&said[said.find("FROM root").unwrap()..]));
    deployment.backfill("feeders", "2024-01-01", "2024-02-01");
    for (feeder, value) in feeders {
        assert_eq!(
            figures(&deployment, &format!("root.out.feeders.{feeder}.m")),
            [value as f64]
        );
    }
    let two = |paths: &str| {
        format!(
            "CREATE OR REPLACE CQ feeders RESAMPLE EVERY 1mo BEGIN SELECT sum(s), count(s) {paths} \
             GROUP BY(1mo), LEVEL = 3 END"
        )
    };
    let into = "INTO root.out.two.west(m, n), root.out.two.east(m, n)";
    let from = "FROM root.db.feeders.west.*, root.db.feeders.east.*";
    let advice = |from: &str| {
        let said = refused(&deployment, &two(&format!("{into} {from}")), "by position");
        said[said.find("INTO root").expect(&said)..].to_owned()
    };
    let working = advice("FROM root.db.feeders.*st.*");
    assert_eq!(format!("{} {from}", advice(from)), working);
    deployment.execute(&two(&working));
    deployment.backfill("feeders", "2024-01-01", "2024-02-01");
    let found = ["west.m", "west.n", "east.m", "east.n"];
    let found = found.map(|one| figures(&deployment, &format!("root.out.two.{one}")));
    assert_eq!(found, [[4.0], [1.0], [3.0], [1.0]]);
    let never = "CREATE CQ never RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO root.out.${4}(m) \
                 FROM root.db.not.there.* GROUP BY(1mo), LEVEL = 3 END";
    refused(&deployment, never, "LEVEL doesn't keep");
}

#[test]
fn shifts_keep_their_local_times() {
    let deployment = shared();
    insert(
        &deployment,
        "root.db.shifts",
        ones(hour(UTC, "2024-10-25")..hour(UTC, "2024-10-29")),
    );
    let daily = summing(
        "shifts",
        (BERLIN, "1day", "BOUNDARY 2024-01-01T06:00:00"),
        "root.db.shifts",
    );
    follow(
        &deployment,
        &refused(&deployment, &daily.replace("BY(1day)", "BY(8h)"), "8hour"),
    );
    deployment.backfill("shifts", "2024-10-26", "2024-10-28");
    let six = hour(BERLIN, "2024-10-26") + 6;
    let expected = [(0, 8.0), (8, 8.0), (16, 9.0)]
        .map(|(after, hours)| ((six + after) * HOUR_MS, vec![hours]));
    assert_eq!(rows(&deployment, "root.out.shifts.s"), expected);
}

#[test]
fn groups_are_cut_at_a_windows_end_only_on_purpose() {
    let deployment = shared();
    let eight = hour(UTC, "2024-01-01") + 20;
    insert(
        &deployment,
        "root.db.states",
        (eight..).zip([1, 1, 2, 2, 2, 2, 2, 2, 3, 3]),
    );
    let create = |clauses: &str| {
        format!(
            "CREATE CQ states RESAMPLE EVERY 1day {clauses} BEGIN SELECT count(s) \
             INTO root.out.states(hours) FROM root.db.states GROUP BY VARIATION(s) END"
        )
    };
    for clauses in ["", "RANGE 2day", "RANGE 2day WITH (cross_grid = true)"] {
        refused(&deployment, &create(clauses), "don't end where windows do");
    }
    // No state lasts over noon.
    deployment.execute(&create(
        "BOUNDARY 2024-01-01T12:00:00 WITH (cross_grid = true)",
    ));
    deployment.backfill("states", "2023-12-31", "2024-01-04");
    assert_eq!(
        figures(&deployment, "root.out.states.hours"),
        [2.0, 6.0, 2.0]
    );
}

#[test]
fn the_last_point_takes_an_aggregate() {
    let deployment = shared();
    let create = |column: &str, tail: &str| {
        format!(
            "CREATE CQ closing RESAMPLE EVERY 1mo BEGIN SELECT {column} \
             INTO root.out.closing(s) FROM root.db.device {tail} END"
        )
    };
    refused(
        &deployment,
        &create("s", "ORDER BY time DESC LIMIT 1"),
        "last_value(s)",
    );
    deployment.execute(&create("last_value(s)", "GROUP BY(1mo)"));
    deployment.backfill("closing", "2024-01-01", "2024-02-01");
    let last = (hour(UTC, "2024-02-01") - 1) as f64;
    assert_eq!(figures(&deployment, "root.out.closing.s"), [last]);
}
