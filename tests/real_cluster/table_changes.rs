//! Tables that change under a CQ.

use crate::assert_says;
use crate::fixture::{UTC, refusal};
use crate::readings::hours;
use crate::support::stand_in::{HOUR_MS, at};
use crate::table_rows::{MONTHLY, monthly};
use crate::tables::{Database, insert};

#[test]
fn a_deleted_device_and_a_dropped_field_cost_no_figure() {
    let Some(mut database) = Database::at("2024-03-02T12:01:00", "retiring") else {
        return;
    };
    for meter in ["a", "b"] {
        database.load(meter, "2024-01-01", "2024-03-01");
    }
    database.run(MONTHLY);
    database.run(&monthly("top", "max(kwh)"));
    database.run(
        "CREATE CQ kwh BEGIN INSERT INTO monthly (time, meter, kwh) \
         SELECT date_bin(1mo, time), 'all', sum(kwh) FROM readings GROUP BY 1 END",
    );
    for id in ["kwh", "top"] {
        database.backfill(id, "2024-01-01", "2024-03-01");
    }
    database.run("DELETE DEVICES FROM readings WHERE meter = 'b'");
    database.refuses(&["verify", "kwh", "--repair"]);
    database.start_shim();
    database.refuses(&["backfill", "kwh", "--last", "2"]);
    database.has(
        "kwh",
        &[("all", "2024-01", 1488.0), ("all", "2024-02", 1392.0)],
    );

    database.run("ALTER TABLE readings DROP COLUMN kwh");
    database.run("ALTER TABLE readings ADD COLUMN kwh DOUBLE FIELD");
    database.refuses(&["verify", "top", "--repair"]);
    let ones = ["a", "b"].map(|meter| ["2024-01", "2024-02"].map(|month| (meter, month, 1.0)));
    database.has("top", &ones.concat());
}

#[test]
fn a_large_late_batch_does_not_hide_where_a_purge_ends() {
    let Some(database) = Database::at("2024-05-10T12:10:00", "batches") else {
        return;
    };
    let batches = [("early", "2024-01-10"), ("near", "2024-02-20")];
    for (meter, _) in batches {
        database.load(meter, "2024-01-01", "2024-05-01");
    }
    database.run(MONTHLY);
    database.run(&monthly("kwh", "sum(kwh)"));
    database.backfill("kwh", "2024-01-01", "2024-05-01");
    for (meter, day) in batches {
        database.delete(meter, "2024-01-01", "2024-03-16T13:00:00");
        let rows =
            (0..1_200).map(|minute| format!("({}, '{meter}', 0)", at(day) + minute * 60_000));
        insert(&mut database.session(), "readings (time, meter, kwh)", rows);
    }
    for from in ["2024-03-01", "2024-01-01"] {
        database.refuses(&["verify", "kwh", "--from", from, "--repair"]);
    }
    let months = [
        ("2024-01", 744.0),
        ("2024-02", 696.0),
        ("2024-03", 744.0),
        ("2024-04", 720.0),
    ];
    let kept = batches.map(|(meter, _)| months.map(|(month, sum)| (meter, month, sum)));
    database.has("kwh", &kept.concat());
}

#[test]
fn a_purge_costs_no_adjustment_no_part_of_a_total_and_no_priced_row() {
    let Some(database) = Database::at("2024-05-10T12:10:00", "doubted") else {
        return;
    };
    database.load("small", "2024-01-01", "2024-05-01");
    let large = hours(UTC, "2024-01-01", "2024-05-01")
        .map(|hour| format!("({}, 'large', 50)", hour * HOUR_MS));
    insert(
        &mut database.session(),
        "readings (time, meter, kwh)",
        large,
    );
    database.run(MONTHLY);
    database.run("CREATE TABLE totals (kwh DOUBLE FIELD, mean DOUBLE FIELD)");
    database.run("CREATE TABLE prices (until TIMESTAMP FIELD, price DOUBLE FIELD)");
    database.run(
        "INSERT INTO prices VALUES (2023-01-01T00:00:00, 2024-04-16T00:00:00, 1), \
         (2024-04-16T00:00:00, 2030-01-01T00:00:00, 2)",
    );
    database.run(&monthly("kwh", "sum(kwh)"));
    database.run(
        "CREATE CQ total BEGIN INSERT INTO totals (time, kwh, mean) \
         SELECT date_bin(1mo, time), sum(kwh), avg(kwh) FROM readings GROUP BY 1 END",
    );
    database.run(
        "CREATE CQ top BEGIN INSERT INTO monthly (time, meter, top) SELECT date_bin(1mo, r.time), r.meter, \
         sum(r.kwh * price) FROM readings r JOIN lookup(prices) p ON r.time >= p.time AND r.time < p.until \
         GROUP BY 1, 2 END",
    );
    for id in ["kwh", "total", "top"] {
        database.backfill(id, "2024-01-01", "2024-05-01");
    }
    let figures = |select: &str| database.figures(&format!("SELECT {select}"));
    let kept = || {
        [
            "time, kwh FROM totals",
            "time, mean FROM totals",
            "meter, time, top FROM monthly",
        ]
        .map(figures)
    };
    let before = kept();
    database.run("DELETE FROM prices WHERE time < 2024-02-01T00:00:00");
    database.refuses(&["verify", "top", "--repair"]);
    database.delete("small", "2024-01-01", "2024-03-01");
    database.refuses(&["verify", "total", "--repair"]);
    assert_eq!(kept(), before);

    database.cli(&["close", "kwh", "--to", "2024-04"]);
    database.load("late", "2024-02-01", "2024-05-01");
    database.cli(&["verify", "kwh", "--repair"]);
    let adjustments = || database.cli(&["changes", "kwh", "--adjustments", "--csv"]);
    let before = adjustments();
    assert_eq!(before.lines().count(), 3, "{before}");
    database.delete("late", "2024-01-01", "2024-03-16");
    for to in ["2024-03", "2024-05"] {
        database.cli(&["verify", "kwh", "--to", to, "--repair"]);
        assert_eq!(adjustments(), before);
    }
}

#[test]
fn a_new_meter_hides_no_adjustment_and_one_purged_tariff_costs_no_figure() {
    let Some(database) = Database::at("2024-05-10T12:10:00", "tariffed") else {
        return;
    };
    database.load("a", "2024-01-01", "2024-05-01");
    database.load("b", "2024-04-01", "2024-05-01");
    database.run(MONTHLY);
    database.run("CREATE TABLE totals (kwh DOUBLE FIELD)");
    database.run(
        "CREATE CQ total BEGIN INSERT INTO totals (time, kwh) \
         SELECT date_bin(1mo, time), sum(kwh) FROM readings WHERE kwh < 100 GROUP BY 1 END",
    );
    database
        .run("CREATE TABLE prices (meter STRING TAG, until TIMESTAMP FIELD, price DOUBLE FIELD)");
    database.run(
        "INSERT INTO prices VALUES (2023-01-01T00:00:00, 'a', 2030-01-01T00:00:00, 1), \
         (2023-01-01T00:00:00, 'b', 2024-04-16T00:00:00, 1), (2024-04-16T00:00:00, 'b', 2030-01-01T00:00:00, 2)",
    );
    database.run(
        "CREATE CQ top BEGIN INSERT INTO monthly (time, meter, top) SELECT date_bin(1mo, r.time), r.meter, \
         sum(r.kwh * price) FROM readings r JOIN lookup(prices) p \
         ON r.meter = p.meter AND r.time >= p.time AND r.time < p.until GROUP BY 1, 2 END",
    );
    for id in ["total", "top"] {
        database.backfill(id, "2024-01-01", "2024-05-01");
    }
    database.cli(&["close", "total", "--to", "2024-03"]);
    for time in ["2024-02-10T00:00:00", "2024-04-10T00:00:00"] {
        database.write("a", time, 0.0);
    }
    database.cli(&["verify", "total", "--to", "2024-03", "--repair"]);
    assert_says(&database.cli(&["changes", "total", "--adjustments"]), "695");

    database.run("DELETE FROM prices WHERE meter = 'b' AND time < 2024-02-01T00:00:00");
    database.refuses(&["verify", "top", "--repair"]);
    database.has(
        "top",
        &[
            ("a", "2024-01", 744.0),
            ("a", "2024-02", 695.0),
            ("a", "2024-03", 744.0),
            ("a", "2024-04", 719.0),
            ("b", "2024-04", 1_080.0),
        ],
    );
}

#[test]
fn no_run_counts_a_point_twice_or_loses_a_row() {
    let Some(database) = Database::at("2024-01-31T12:01:00", "fragile") else {
        return;
    };
    database.load("a", "2024-01-01", "2024-02-01");
    database.run(MONTHLY);
    database
        .run("CREATE TABLE prices (meter STRING TAG, price DOUBLE FIELD, until TIMESTAMP FIELD)");
    let price = |from: &str, price: u8, until: &str| {
        database.run(&format!(
            "INSERT INTO prices VALUES ({from}T00:00:00, 'a', {price}, {until}T00:00:00)"
        ));
    };
    price("2020-01-01", 1, "2024-01-11");
    let create = |field: &str, times: &str| {
        format!(
            "CREATE CQ {field} BEGIN INSERT INTO monthly (time, meter, {field}) SELECT date_bin(1mo, r.time), r.meter, \
             sum(r.kwh * price) FROM readings r JOIN lookup(prices) p ON r.meter = p.meter {times} GROUP BY 1, 2 END"
        )
    };
    database.run(&create("top", ""));
    database.run(&create("kwh", "AND r.time >= p.time AND r.time < p.until"));
    database.run("CREATE TABLE copies (meter STRING TAG, kwh DOUBLE FIELD)");
    database.run("CREATE CQ copy RESAMPLE EVERY 1mo BEGIN INSERT INTO copies (time, meter, kwh) SELECT time, meter, kwh FROM readings END");
    price("2024-01-11", 2, "2030-01-01");
    database.run("ALTER TABLE readings ADD COLUMN phase STRING TAG");

    database.skip_to("2024-02-01T00:10:00");
    database.await_trouble("top", "failing", "would count twice");
    database.await_trouble("copy", "failing", "would replace each other");
    database.cli(&["wait", "kwh", "--to", "2024-02"]);
    database.has("kwh", &[("a", "2024-01", 240.0 + 2.0 * 504.0)]);
    database.has("top", &[]);

    let classes = "CREATE CQ classes WITH (refresh = 1h) BEGIN INSERT INTO copies (time, meter, kwh) \
        SELECT date_bin(1mo, time), CASE WHEN sum(kwh) > 5 THEN 'high' ELSE 'low' END, sum(kwh) FROM readings GROUP BY 1 END";
    database.run("DROP CQ copy");
    assert_says(
        &refusal(&mut database.session(), classes).1,
        "unset refresh",
    );
}
