//! From a statement to its occurrences.

use serde::Deserialize;

use super::{body, define, sql};
use crate::calendar::Precision::Ms;
use crate::calendar::{Index, Precision, Timestamp};
use crate::cq::Definition;

#[test]
fn agrees_with_java_time() {
    #[derive(Deserialize)]
    struct Case {
        clause: String,
        zone: String,
        precision: Precision,
        from: Timestamp,
        runs: Vec<serde_json::Value>,
    }
    let months = include_str!("../../../compat-fixtures/calendar.jsonl").lines();
    let lines = months.chain(include_str!("../../../compat-fixtures/calendar-days.jsonl").lines());
    assert_eq!(lines.clone().count(), 300 + 432);
    for line in lines {
        let case: Case = serde_json::from_str(line).unwrap();
        let sql = format!("CREATE CQ c {} BEGIN {} END", case.clause, body(""));
        let definition = Definition::from_sql(&sql, &case.zone, case.precision).expect(line);
        let cq = definition.to_cq(case.precision).unwrap();
        let first = cq.schedule().first_not_before(case.from).unwrap().0;
        let runs = (first..first + 4).map(|index| {
            let run = cq.schedule().occurrence(Index(index)).unwrap();
            serde_json::json!({"index": index, "execution": run.execution, "start": run.start,
                "end": run.end, "timeout_ms": run.timeout_ms})
        });
        assert_eq!(runs.collect::<Vec<_>>(), case.runs, "{line}");
    }
}

#[test]
fn windows_of_days_and_weeks_tile() {
    let zones = "Europe/Berlin America/Santiago America/Havana Australia/Lord_Howe Asia/Kathmandu Pacific/Apia";
    for zone in zones.split_whitespace() {
        for clause in [
            "EVERY 1day",
            "EVERY 1week",
            "EVERY 1mo3day6h",
            "EVERY 1day BOUNDARY 1980-01-01T02:15:00",
        ] {
            let cq = define(zone, clause, "").unwrap().to_cq(Ms).unwrap();
            let windows = (0..).map(|index| cq.schedule().occurrence(Index(index)).unwrap());
            let windows = Vec::from_iter(windows.take_while(|one| one.end.0 < 1_800_000_000_000));
            assert!(
                windows.windows(2).all(|pair| pair[0].end == pair[1].start),
                "{zone} {clause}"
            );
        }
    }
}

/// Checks that the first run from `from` has this execution, start and end.
#[track_caller]
fn assert_run(zone: &str, clause: &str, from: &str, expected: [&str; 3]) {
    let cq = define(zone, clause, "").unwrap().to_cq(Ms).unwrap();
    let schedule = cq.schedule();
    let time = |text| schedule.zone().parse_time(text, Ms).unwrap();
    let run = schedule
        .occurrence(schedule.first_not_before(time(from)).unwrap())
        .unwrap();
    assert_eq!([run.execution, run.start, run.end], expected.map(time));
}

#[test]
#[rustfmt::skip]
fn the_documented_examples() {
    assert_run("Asia/Shanghai", "EVERY 1mo RANGE 1mo", "2024-02-02", ["2024-03", "2024-02", "2024-03"]);
    assert_run("UTC", "EVERY 1mo RANGE 2mo, 1mo", "2024-04", ["2024-04", "2024-02", "2024-03"]);
    assert_run("UTC", "EVERY 1d RANGE 1mo", "2024-03-15", ["2024-03-15", "2024-02-15", "2024-03-15"]);
    let grace = "EVERY 1mo BOUNDARY 2024-01-01T06:00:00 RANGE 1mo6h, 6h";
    assert_run("UTC", grace, "2024-03", ["2024-03-01 06:00", "2024-02", "2024-03"]);

    let tiles = |zone, clause, times: &[&str]| for pair in times.windows(2) {
        assert_run(zone, clause, pair[1], [pair[1], pair[0], pair[1]]);
    };
    tiles("+08:00", "EVERY 1mo BOUNDARY 2024-01-31T00:00:00+08:00",
        &["2023-12-31", "2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30"]);
    tiles("+08:00", "EVERY 1y BOUNDARY 2020-02-29T00:00:00+08:00",
        &["2020-02-29", "2021-02-28", "2022-02-28", "2023-02-28", "2024-02-29"]);
    tiles("America/New_York", "EVERY 10mo BOUNDARY 2024-01-03T01:30:00-05:00",
        &["2024-01-03 01:30", "2024-11-03 05:30Z"]);
    tiles("America/New_York", "EVERY 1mo BOUNDARY 2024-02-10T02:30:00-05:00",
        &["2024-02-10 02:30", "2024-03-10 03:30", "2024-04-10 02:30"]);
}

#[test]
fn boundary_is_evaluated_by_the_calendar() {
    for (boundary, expected) in [
        ("2024-07-01T00:00:00", "2024-07-01 00:00:00 +02:00"),
        (
            "2024/07/01\r\n 00:00:00.5",
            "2024-07-01 00:00:00.500 +02:00",
        ),
        ("2024.7.1", "2024-07-01 00:00:00 +02:00"),
        ("2024-03-01 - 1mo", "2024-02-01 00:00:00 +01:00"),
        ("2024-01-31+1month+1mo", "2024-03-29 00:00:00 +01:00"),
        ("2024-01-01T00:00:00+8h", "2024-01-01 08:00:00 +01:00"),
        ("2024-01-01T00:00:00+08:00-1d", "2023-12-30 17:00:00 +01:00"),
        ("NOW ( ) - 1h", "2024-01-01 00:00:00 +01:00"),
        ("- 1000", "1970-01-01 00:59:59 +01:00"),
        ("+0", "1970-01-01 01:00:00 +01:00"),
    ] {
        let clause = format!("EVERY 1mo BOUNDARY {boundary} RANGE 1mo");
        let cq = define("Europe/Berlin", &clause, "")
            .unwrap()
            .to_cq(Ms)
            .unwrap();
        let anchor = cq.schedule().occurrence(Index(0)).unwrap().execution;
        assert_eq!(cq.schedule().zone().format(anchor, Ms), expected);
    }
}

#[test]
fn a_timeout_is_rounded_up_to_milliseconds() {
    let definition = Definition::from_sql(&sql("EVERY 1s1ns", ""), "Z", Precision::Ns).unwrap();
    let cq = definition.to_cq(Precision::Ns).unwrap();
    assert_eq!(
        cq.schedule().occurrence(Index(7)).unwrap().timeout_ms,
        1_001
    );
}
