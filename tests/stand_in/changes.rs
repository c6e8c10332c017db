//! `changes` and `trim-changes`, over a log that is put straight into the catalog.

use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::cq::{Cause, LogEntry, Origin, SeriesChanges, Value, ValueChange};
use iotdb_cq_shim::internals::engine::{BackfillRequest, Verify};
use iotdb_cq_shim::internals::store::{Backend, SqliteBackend};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::assert_says;
use crate::monitoring::metrics;
use crate::support::stand_in::*;

const SERIES: &str = "root.rollup.m1.mean";

/// It lowers by one the figure of each of so many hours from 2020 on, which was the hour's number.
fn lowering(revision: u64, logged: &str, hours: i64) -> LogEntry {
    let time = |hour| Timestamp(at("2020-01") + hour * HOUR_MS);
    let change = |hour| ValueChange {
        time: time(hour),
        old: Value::Int(hour),
        new: Value::Int(hour - 1),
        is_held: false,
    };
    LogEntry {
        cq: "cq".to_owned(),
        zone: "UTC".to_owned(),
        origin: Origin {
            revision,
            user: Some("ada".to_owned()),
            reason: Some(AWKWARD.to_owned()),
        },
        cause: Cause::Repair,
        at: Timestamp(at(logged)),
        periods: time(0)..time(hours),
        undoes: None,
        earlier_query: None,
        is_adjustment: false,
        closing: None,
        row_periods: Vec::from_iter((0..hours).map(|hour| time(hour)..time(hour + 1))),
        series: vec![SeriesChanges {
            series: SERIES.to_owned(),
            changes: (0..hours).map(change).collect(),
        }],
    }
}

fn with_log(entries: Vec<LogEntry>) -> (Rig, Shim) {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    assert!(shim.process.stop().unwrap().success());
    Runtime::new().unwrap().block_on(async {
        let backend = SqliteBackend::new(&shim.process.data_dir(), true);
        let store = backend.lead("test").await.unwrap();
        store.load().await.unwrap();
        for entry in entries {
            store.log().append(entry).await.unwrap();
        }
        store.resign().await;
    });
    shim.restart();
    (rig, shim)
}

fn listed(shim: &Shim, args: &[&str]) -> Vec<serde_json::Value> {
    serde_json::from_str(&shim.succeeds(&[&["changes", "cq", "--json"], args].concat())).unwrap()
}

#[test]
fn a_long_log_comes_whole_and_in_order_in_every_format() {
    let (_rig, shim) = with_log(vec![
        lowering(1, "2023-05", 15_000),
        lowering(2, "2023-06", 9_000),
    ]);
    let expected = Vec::from_iter((0..15_000).chain(0..9_000));
    let json = listed(&shim, &[]).into_iter();
    let olds = json.map(|change| change["old"].as_i64().unwrap());
    assert_eq!(Vec::from_iter(olds), expected);

    let csv = shim.succeeds(&["changes", "cq", "--csv"]);
    let mut csv = csv::Reader::from_reader(csv.as_bytes());
    let first = &listed(&shim, &["--to", "2020-01-01 01:00"])[0];
    let mut header = Vec::from_iter(csv.headers().unwrap().iter().map(str::to_owned));
    header.sort();
    assert!(first.as_object().unwrap().keys().eq(&header), "{header:?}");
    let olds = csv.records().map(|record| {
        let record = record.unwrap();
        assert_eq!(record[10], format!("'{AWKWARD}"));
        record[5].parse::<i64>().unwrap()
    });
    assert_eq!(Vec::from_iter(olds), expected);

    let table = shim.succeeds(&["changes", "cq"]);
    assert_eq!(table.matches(SERIES).count(), expected.len());
}

#[test]
fn the_table_names_who_changed_what_and_is_harmless_in_a_terminal() {
    let mut held = lowering(2, "2023-06", 2);
    (held.cause, held.origin.user, held.origin.reason) = (Cause::CatchUp, None, None);
    let change = &mut held.series[0].changes[1];
    (change.new, change.is_held) = (Value::Null, true);
    let (_rig, shim) = with_log(vec![lowering(1, "2023-05", 3), held]);
    let hour = ["--from", "2020-01-01 01:00", "--to", "2020-01-01 02:00"];
    let table = shim.succeeds(&[&["changes", "cq"][..], &hour].concat());
    assert_eq!(
        table,
        r#"Revision 1 (repair) at 2023-05-01 00:00, by ada: <script>alert("x")</script> 'a' \ \n\u{1b}[31m\u{9b}2J
PERIOD                     SERIES               OLD  NEW
2020-01-01 01:00 to 02:00  root.rollup.m1.mean  1    0

Revision 2 (catch_up) at 2023-06-01 00:00, by the shim
PERIOD                     SERIES               OLD  NEW
2020-01-01 01:00 to 02:00  root.rollup.m1.mean  1    no row  held
"#
    );
    let second = listed(&shim, &["--revision", "2"]);
    assert_eq!((second.len(), &second[1]["outcome"]), (2, &json!("held")));
    assert_eq!(listed(&shim, &["--revision", "3"]), [json!(null); 0]);
    let none = shim.succeeds(&["changes", "cq", "--from", "2021-01"]);
    assert_says(none, "has no such change");
    assert_says(shim.refuses(&["changes", "other"]), "doesn't exist");
}

#[test]
fn a_log_past_half_of_its_limit_is_reported_until_it_is_trimmed() {
    let (_rig, mut shim) = with_log(vec![
        lowering(1, "2023-05", 9_000),
        lowering(2, "2023-06", 1),
    ]);
    assert_says(shim.succeeds(&["doctor"]), "ok    change-log");
    let limit = metrics(&shim)["change_log_bytes"] as u64 * 3 / 2;
    let variable = ("CQ_SHIM_TEST_LOG_BYTES_MAX".to_owned(), limit.to_string());
    shim.process.options.env.push(variable);
    shim.restart();
    assert_says(shim.succeeds(&["doctor"]), "warn  change-log");
    assert_eq!(metrics(&shim)["change_log_limit_bytes"], limit as f64);

    shim.drop_cq("cq");
    let said = shim.succeeds(&["trim-changes", "--before", "2023-06"]);
    assert_says(said, "Removed 9000 value(s)");
    assert_eq!(listed(&shim, &[]).len(), 1);
    assert_says(shim.succeeds(&["doctor"]), "ok    change-log");
}

#[test]
fn a_reason_is_bounded_and_goes_only_with_a_change() {
    let (_rig, shim) = Rig::solo(&[]);
    let long = "x".repeat(1_001);
    for (args, cause) in [
        (&["undo", "cq", "--reason", &long][..], "the limit is 1000"),
        (&["undo", "cq", "0"], "zero"),
        (&["verify", "--reason", "late"], "--repair"),
        (
            &["backfill", "cq", "--cancel", "--reason", "late"],
            "cannot be used",
        ),
    ] {
        assert_says(shim.spawn(args).output(2).1, cause);
    }
    let verify = Verify {
        reason: Some(long.clone()),
        ..Verify::default()
    };
    assert_says(
        shim.admin().verify(&verify).unwrap_err(),
        "the limit is 1000",
    );
    let backfill = BackfillRequest {
        user: Some(long),
        ..BackfillRequest::default()
    };
    let refusal = shim.admin().backfill(&backfill, |_| {}).unwrap_err();
    assert_says(refusal, "at most 256 bytes");
}

#[test]
fn the_changes_of_an_earlier_cq_with_the_same_id_are_marked() {
    let (_rig, mut shim) = with_log(vec![lowering(1, "2023-05", 1)]);
    let mark = "of an earlier CQ with the same id";
    assert!(!shim.succeeds(&["changes", "cq"]).contains(mark));
    shim.drop_cq("cq");
    shim.create(hourly("cq"));
    assert_says(shim.succeeds(&["changes", "cq"]), mark);
    shim.restart();
    assert_eq!(listed(&shim, &[])[0]["of_earlier_cq"], true);
    assert_says(shim.spawn(&["changes", "cq", "--csv"]).output(0).1, mark);
}
