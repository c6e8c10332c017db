//! Revisions of a table's rows, which several CQs may share.

use std::time::SystemTime;

use iotdb_cq_shim::calendar::Precision;

use crate::assert_says;
use crate::fixture::{UTC, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{hours, summing};
use crate::support::stand_in::{HOUR_MS, at};
use crate::support::wait_until;
use crate::tables::{Database, Figures};

pub const MONTHLY: &str =
    "CREATE TABLE monthly (meter STRING TAG, kwh DOUBLE FIELD, top DOUBLE FIELD, note TEXT FIELD)";

pub fn monthly(field: &str, value: &str) -> String {
    format!(
        "CREATE CQ {field} BEGIN INSERT INTO monthly (time, meter, {field}) \
         SELECT date_bin(1mo, time), meter, {value} FROM readings GROUP BY 1, meter END"
    )
}

/// The meter `a` has three months, and the CQs `kwh` and `top` share their rows.
fn sharing(name: &'static str) -> Option<Database> {
    let database = Database::at("2024-04-02T12:01:00", name)?;
    database.load("a", "2024-01-01", "2024-04-01");
    database.run(MONTHLY);
    for (field, value) in [
        ("kwh", "sum(kwh)"),
        ("top", "CASE WHEN max(kwh) < 5 THEN max(kwh) END"),
    ] {
        database.run(&monthly(field, value));
        database.backfill(field, "2024-01-01", "2024-04-01");
    }
    Some(database)
}

const ONES: [(&str, &str, f64); 3] = [
    ("a", "2024-01", 1.0),
    ("a", "2024-02", 1.0),
    ("a", "2024-03", 1.0),
];
const SUMS: [(&str, &str, f64); 3] = [
    ("a", "2024-01", 744.0),
    ("a", "2024-02", 696.0),
    ("a", "2024-03", 744.0),
];

#[test]
fn a_field_that_becomes_null_and_a_row_that_vanishes_leave_the_other_columns() {
    let Some(database) = sharing("shared_rows") else {
        return;
    };
    database.run(&format!(
        "INSERT INTO monthly (time, meter, note) VALUES ({}, 'a', 'it''s mine')",
        at("2024-03")
    ));
    database.write("a", "2024-03-05T00:30:00", 9.0);
    database.cli(&["verify", "top", "--repair"]);
    database.has("top", &ONES[..2]);
    database.has("kwh", &SUMS);
    database.has("length(note)", &[("a", "2024-03", 9.0)]);
    assert_says(
        &database.cli(&["changes", "top"]),
        "written again with its row",
    );

    database.delete("a", "2024-02", "2024-03");
    database.cli(&["verify", "kwh", "--repair"]);
    database.has("kwh", &[SUMS[0], ("a", "2024-03", 753.0)]);
    database.has("top", &ONES[..2]);
    database.cli(&["undo", "kwh"]);
    database.has("kwh", &SUMS);
    database.has("top", &ONES[..2]);
}

#[test]
fn a_kill_between_the_delete_and_the_insert_loses_no_other_column() {
    let Some(mut database) = sharing("killed") else {
        return;
    };
    database.write("a", "2024-03-05T00:30:00", 9.0);
    database
        .shim
        .options
        .env
        .push(("CQ_SHIM_TEST_CRASH".into(), "deleted".into()));
    database.start_shim();
    database
        .shim
        .run(&["verify", "top", "--repair"])
        .unwrap_err();
    database.shim.options.env.pop();
    database.start_shim();
    database.await_all_well();
    database.has("kwh", &SUMS);
    database.has("top", &ONES[..2]);
}

#[test]
fn one_tag_is_repaired_alone_and_a_purge_of_one_meter_keeps_its_figures() {
    let Some(database) = sharing("by_tag") else {
        return;
    };
    database.load("b 1", "2024-02-01", "2024-04-01");
    database.write("a", "2024-03-05T00:30:00", 2.0);
    database.run("BACKFILL CQ kwh FROM 2024-01 TO 2024-04 ONLY meter = 'b 1'");
    let others = [("b 1", "2024-02", 696.0), ("b 1", "2024-03", 744.0)];
    wait_until("the backfill", || {
        database.listed("kwh")["backfills"]
            .as_array()
            .unwrap()
            .is_empty()
    });
    database.has("kwh", &[&SUMS[..], &others].concat());

    database.delete("a", "2023-01", "2024-02-15");
    database.cli(&["backfill", "kwh", "--from", "2024-01", "--to", "2024-04"]);
    database.has(
        "kwh",
        &[&SUMS[..2], &[("a", "2024-03", 746.0)], &others].concat(),
    );
    database.run("DELETE DEVICES FROM readings WHERE meter = 'a'");
    database.cli(&["verify", "kwh", "--repair"]);
    database.has(
        "kwh",
        &[&SUMS[..2], &[("a", "2024-03", 746.0)], &others].concat(),
    );
}

#[test]
fn times_of_use_share_a_table_by_a_tag_and_a_looked_up_price_changes_only_when_asked() {
    let Some(database) = Database::at("2024-02-02T12:01:00", "bands") else {
        return;
    };
    database.load("a", "2024-01-01", "2024-02-01");
    database.run("CREATE TABLE prices (meter STRING TAG, price DOUBLE FIELD)");
    database.run("INSERT INTO prices (time, meter, price) VALUES (0, 'a', 0.5)");
    database.run("CREATE TABLE bills (meter STRING TAG, band STRING TAG, cost DOUBLE FIELD)");
    let create = |id: &str, times: &str, band: &str| {
        format!(
            "CREATE CQ {id} WITH ({times} = 'Mon-Fri 07:00-23:00', recheck = 3mo) BEGIN INSERT INTO bills (time, meter, band, cost) \
             SELECT date_bin(1mo, r.time), r.meter, '{band}', sum(kwh * price) FROM readings r JOIN lookup(prices) p \
             ON r.meter = p.meter GROUP BY 1, 2 END"
        )
    };
    for (id, times) in [("peak", "during"), ("rest", "outside")] {
        database.run(&create(id, times, id));
        database.backfill(id, "2024-01-01", "2024-02-01");
    }
    assert_says(
        &refusal(&mut database.session(), &create("rival", "outside", "peak")).1,
        "would overwrite",
    );
    // January 2024 has 23 weekdays.
    let require = |peak_price: f64| {
        let expected = [("a peak", 368.0 * peak_price), ("a rest", 188.0)]
            .map(|(tags, cost)| ((tags.into(), at("2024-01")), cost));
        assert_eq!(
            database.figures("SELECT meter, band, time, cost FROM bills"),
            Figures::from(expected)
        );
    };
    database.await_all_well();
    require(0.5);
    database.run("INSERT INTO prices (time, meter, price) VALUES (0, 'a', 2)");
    database.run("ALTER CQ peak SET (recheck = 2mo)");
    database.await_health("peak", "incomplete");
    require(0.5);
    database.cli(&["verify", "peak", "--repair"]);
    require(2.0);
}

#[test]
fn live_runs_go_down_a_chain_from_the_tree_through_a_view_and_a_copy() {
    let Some(database) = Database::at("2024-01-31T12:01:00", "live") else {
        return;
    };
    let points = hours(UTC, "2024-01-01", "2024-02-01").map(|hour| (hour * HOUR_MS, 1));
    ok(database.data_node(UTC).insert("root.db.viewed", points));
    database.execute(
        &summing("viewed.a", "EVERY 1day", "root.db.viewed", "1day")
            .replacen("viewed.a", "days", 1),
    );
    database.backfill("days", "2024-01-01", "2024-01-31");
    database.run("CREATE VIEW days (meter STRING TAG, s DOUBLE FIELD) AS root.out.viewed.**");
    database.run(MONTHLY);
    database.run(&monthly("kwh", "sum(s)").replace("readings", "days"));
    database.run("CREATE CQ top RESAMPLE EVERY 1mo BEGIN INSERT INTO monthly (time, meter, top) SELECT time, meter, kwh * 2 FROM monthly END");
    database.run("PAUSE CQ days");
    database.skip_to("2024-02-01T00:10:00");
    assert_eq!(database.await_health("kwh", "waiting")["waits_for"], "days");
    database.run("RESUME CQ days");
    database.await_all_well();
    database.has("top", &[("a", "2024-01", 1488.0)]);

    ok(database
        .data_node(UTC)
        .insert("root.db.viewed", [(at("2024-01-09T00:30:00"), 6)]));
    database.cli(&["verify", "top", "--repair"]);
    database.has("kwh", &[("a", "2024-01", 750.0)]);
    database.has("top", &[("a", "2024-01", 1500.0)]);
}

#[test]
fn a_ttl_on_a_table_keeps_the_rows_that_it_has_cut_into() {
    let today = Precision::Ms.timestamp(SystemTime::now()).0 / (24 * HOUR_MS) * 24;
    let Some(database) = Database::of(Rewound::to_ms(today * HOUR_MS + 60_000), "expiring") else {
        return;
    };
    let rows = (today - 24 * 9..today).map(|hour| format!("({}, 'a', 1)", hour * HOUR_MS));
    crate::tables::insert(&mut database.session(), "readings (time, meter, kwh)", rows);
    database.run(MONTHLY);
    database.run(&monthly("kwh", "sum(kwh)").replace("1mo", "1day"));
    database.cli(&["backfill", "kwh", "--last", "9"]);
    database.run(&format!(
        "ALTER TABLE readings SET PROPERTIES ttl = {}",
        100 * HOUR_MS
    ));
    assert_says(
        &refusal(&mut database.session(), &monthly("top", "max(kwh)")).1,
        "the TTL of 4d4h on expiring.readings.**",
    );
    assert_says(
        &database.refuses(&["backfill", "kwh", "--last", "9"]),
        "TTL",
    );
    database.cli(&["verify", "kwh", "--repair"]);
    let sums = database.figures("SELECT meter, time, kwh FROM monthly");
    assert_eq!(Vec::from_iter(sums.into_values()), [24.0; 9]);
}

#[test]
fn the_purge_of_one_meter_leaves_the_shares_of_the_others() {
    let Some(database) = Database::at("2024-03-02T12:01:00", "shares") else {
        return;
    };
    database.run(MONTHLY);
    for meter in ["a", "b"] {
        database.load(meter, "2024-01-01", "2024-03-01");
    }
    database.run(
        "CREATE CQ kwh BEGIN INSERT INTO monthly (time, meter, kwh) SELECT p, meter, s / sum(s) OVER (PARTITION BY p) \
         FROM (SELECT date_bin(1mo, time) AS p, meter, sum(kwh) AS s FROM readings GROUP BY 1, 2) END",
    );
    database.backfill("kwh", "2024-01-01", "2024-03-01");
    database.delete("a", "2024-01", "2024-02");
    database.backfill("kwh", "2024-01-01", "2024-03-01");
    database.has(
        "kwh",
        &[
            ("a", "2024-01", 0.5),
            ("a", "2024-02", 0.5),
            ("b", "2024-01", 0.5),
            ("b", "2024-02", 0.5),
        ],
    );
}
