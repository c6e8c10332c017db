//! Past and open windows, histories, chains and TTLs.

use std::collections::BTreeMap;

use crate::calendar::Precision::Ms;
use crate::calendar::{Index, Timestamp, Zone};
use crate::cq::{Definition, History, Run, RunKind, RunResult, find_cycle};

fn at(time: &str) -> Timestamp {
    Zone::utc().parse_time(time, Ms).unwrap()
}

fn cq(resample: &str, group_by: &str) -> crate::cq::Cq {
    let body = format!("SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY({group_by})");
    let sql = format!("CREATE CQ c RESAMPLE {resample} BEGIN {body} END");
    let definition = Definition::from_sql(&sql, "UTC", Ms).unwrap();
    definition.to_cq(Ms).unwrap()
}

fn edges(times: &[&str]) -> Vec<(Timestamp, Timestamp)> {
    times
        .windows(2)
        .map(|pair| (at(pair[0]), at(pair[1])))
        .collect()
}

#[test]
fn windows_before_the_boundary_keep_its_day_of_the_month() {
    let cq = cq("EVERY 2mo BOUNDARY 2030-01-31T00:00:00", "1mo");
    let past = cq.windows_within(at("2024-01"), at("2024-06")).unwrap();
    let calls = past.iter().flat_map(|window| {
        let work = cq.again(&(window.start..window.end), window.end).unwrap();
        cq.calls_of(work, window.end)
    });
    assert_eq!(
        Vec::from_iter(calls.map(|call| (call.start, call.end))),
        edges(&[
            "2024-01-31",
            "2024-02-29",
            "2024-03-31",
            "2024-04-30",
            "2024-05-31"
        ])
    );
}

#[test]
fn a_boundary_on_the_same_grid_gives_the_same_past() {
    for clauses in [
        "1mo #",
        "1mo # RANGE 3mo, 1mo",
        "1d # RANGE 1mo",
        "6h # RANGE 1d, 1h",
    ] {
        let past = |year| {
            let boundary = format!("BOUNDARY {year}-01-31T00:00:00");
            let cq = cq(&format!("EVERY {}", clauses.replace('#', &boundary)), "1d");
            let within = cq.windows_within(at("2024-01-15"), at("2024-07-15"));
            let latest = cq.latest_windows(40, at("2024-04-01"));
            [within, latest].map(|past| {
                let windows = past.unwrap();
                Vec::from_iter(
                    windows
                        .iter()
                        .map(|run| (run.execution, run.start, run.end)),
                )
            })
        };
        let [within, latest] = past(2000);
        assert!(!within.is_empty() && latest.len() == 40, "{clauses}");
        assert!(latest.iter().all(|(.., end)| *end <= at("2024-04-01")));
        for year in [2024, 2100] {
            assert_eq!(past(year), [within.clone(), latest.clone()], "{clauses}");
        }
    }
}

#[test]
fn a_refresh_ends_at_the_present_and_keeps_each_buckets_start() {
    let quarterly = cq("EVERY 3mo BOUNDARY 2024-01-01T00:00:00", "1mo");
    let graced = cq(
        "EVERY 1mo BOUNDARY 2024-01-01T06:00:00 RANGE 1mo6h, 6h",
        "1mo",
    );
    for (cq, next, now, expected) in [
        (
            &quarterly,
            1,
            "2024-02-10",
            &["2024-01", "2024-02", "2024-02-10"][..],
        ),
        (&quarterly, 2, "2024-04-01", &[]),
        // An overdue window is left to its scheduled run.
        (&quarterly, 1, "2024-04-02", &["2024-04", "2024-04-02"]),
        (
            &graced,
            1,
            "2024-02-01 03:00",
            &["2024-01", "2024-02", "2024-02-01 03:00"],
        ),
        // A window that has had its final run is never overwritten.
        (&quarterly, 2, "2024-02-10", &[]),
    ] {
        let open = |next| cq.open(Index(next), at(now));
        let works = std::iter::successors(open(next), |work| open(work.window.index.0 + 1));
        let calls = Vec::from_iter(works.flat_map(|work| cq.calls_of(work, at(now))));
        let found = Vec::from_iter(calls.iter().map(|call| (call.start, call.end)));
        assert_eq!(found, edges(expected), "{now}");
    }
}

fn attempt(kind: RunKind, start: i64, error: Option<&str>) -> Run {
    Run {
        note: None,
        kind,
        start: Timestamp(start),
        end: Timestamp(start + 1),
        windows: 1,
        result: error.map_or(RunResult::Succeeded, |_| RunResult::Failed),
        finished: Timestamp(0),
        node: None,
        attempts: 1,
        duration_ms: 0,
        error: error.map(Into::into),
    }
}

#[test]
fn a_history_has_one_run_for_a_windows_attempts_and_one_refresh() {
    use RunKind::{Backfill, Refresh, Scheduled};
    let mut history = History::default();
    let long = "月".repeat(1000);
    let news = [
        attempt(Scheduled, 0, None),
        attempt(Scheduled, 1, Some("first")),
        attempt(Refresh, 2, None),
        attempt(Scheduled, 1, Some(&long)),
        attempt(Backfill, 1, None),
        attempt(Scheduled, 1, None),
        attempt(Refresh, 2, None),
        attempt(Scheduled, 1, None),
    ]
    .map(|run| history.record(run, 4));
    assert_eq!(news, [true, true, false, false, true, true, false, true]);
    let runs = history.0.iter().map(|run| (run.kind, run.attempts));
    assert_eq!(
        Vec::from_iter(runs),
        [(Backfill, 1), (Scheduled, 3), (Refresh, 1), (Scheduled, 1)]
    );
    assert_eq!(history.0[1].error.as_deref(), Some(&long[..498]));
}

#[test]
fn a_cycle_is_found_and_a_diamond_is_none() {
    let waits = [
        ("a", "b c"),
        ("b", "d"),
        ("c", "d gone"),
        ("d", "e"),
        ("e", "f"),
        ("f", "e"),
    ];
    let waits = BTreeMap::from(
        waits.map(|(id, after)| (id, Vec::from_iter(after.split(' ').map(String::from)))),
    );
    let cycle = |id| find_cycle(id, |id| waits.get(id).map_or(&[], Vec::as_slice));
    assert_eq!(cycle("a"), None);
    assert_eq!(cycle("e").unwrap(), ["e", "f", "e"]);
}
