//! How many windows share a call.

use super::*;
use crate::engine::Health;

const HOURLY: &str = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1h)";
const HOUR_MS: i64 = 3_600_000;

fn hourly() -> Bench {
    let mut bench = Bench::new(1);
    bench
        .create("cq", "EVERY 1h BOUNDARY 2024-01-15T01:00:00", HOURLY)
        .unwrap();
    bench
}

fn hours(call: &TExecuteCQ) -> i64 {
    (call.end_time - call.start_time) / HOUR_MS
}

fn assert_tile(calls: &[(Timestamp, Timestamp)], (start, end): (Timestamp, Timestamp)) {
    assert_eq!((calls[0].0, calls[calls.len() - 1].1), (start, end));
    assert!(calls.windows(2).all(|pair| pair[0].1 == pair[1].0));
}

#[test]
fn a_year_of_quick_windows_takes_a_few_calls_and_one_flush() {
    let mut bench = hourly();
    let watch = bench.backfill("cq", "2023-01", "2024-01").unwrap();
    let calls = bench.run("cq");
    assert_tile(&calls, range("2023-01", "2024-01"));
    assert_eq!((calls.len(), bench.flushes), (1 + 3 * 2, 1));
    let event = bench.watch(&watch);
    assert_eq!((event.done, event.total), (8_760, 8_760));
}

#[test]
fn catching_up_merges_the_windows_that_are_due_and_no_other() {
    let mut bench = hourly();
    bench.set_clock("2024-01-20T00:59:00");
    let calls = bench.run("cq");
    assert_tile(&calls, range("2024-01-15", "2024-01-20"));
    assert_eq!(calls.len(), 3);
    assert_eq!(bench.core.catalog.journal.totals.runs, 120);
}

#[test]
fn calls_are_sized_to_take_about_two_seconds() {
    let mut bench = hourly();
    bench.backfill("cq", "2023-01", "2024-01").unwrap();
    let sizes = [(); 5].map(|()| {
        let size: i64 = bench.flying.iter().map(|(.., call)| hours(call)).sum();
        // The first hours are quick, and the rest take 10 ms each.
        let ms = if bench.flying[0].2.start_time < at("2023-01-02").0 {
            1
        } else {
            10
        };
        bench.now.uptime += Duration::from_millis(size as u64 * ms);
        bench.now.wall.0 += size * ms as i64;
        bench.answer_all(&Outcome::Succeeded);
        size
    });
    assert_eq!(sizes, [1, 64, 2_000, 200, 200]);
}

#[test]
fn a_call_that_fails_is_split_and_the_backfill_goes_on() {
    let mut bench = hourly();
    let watch = bench.backfill("cq", "2023-01", "2024-01").unwrap();
    let mut written = Vec::new();
    while bench.watch(&watch).done < 8_760 {
        let Some((.., call)) = bench.flying.first().cloned() else {
            assert_eq!(bench.watch(&watch).error, None);
            bench.pass(20);
            continue;
        };
        if hours(&call) > 100 {
            bench.answer_all(&Outcome::OutOfMemory("719".to_owned()));
        } else if call.start_time < at("2024-01").0 {
            let calls = bench.answer_all(&Outcome::Succeeded).into_iter();
            let past = calls.filter(|(_, call)| call.start_time < at("2024-01").0);
            written.extend(
                past.map(|(_, call)| (Timestamp(call.start_time), Timestamp(call.end_time))),
            );
        }
    }
    assert_tile(&written, range("2023-01", "2024-01"));
    assert!(written.len() < 300, "{}", written.len());
    assert_eq!(bench.status("cq").health, Health::Ok);
}

#[test]
fn a_reader_merges_only_as_far_as_its_source_has_been_written() {
    let mut bench = hourly();
    let reader = "SELECT s INTO root.c.d(s) FROM root.b.d";
    bench
        .create("reader", "EVERY 1h BOUNDARY 2024-01-15T01:00:00", reader)
        .unwrap();
    bench.set_clock("2024-02-15");
    let mut written_until = at("2024-01-15").0;
    let mut read = Vec::new();
    while !bench.flying.is_empty() {
        for (.., call) in bench.flying.iter().filter(|call| call.2.cq_id == "reader") {
            assert!(call.end_time <= written_until);
            read.push((Timestamp(call.start_time), Timestamp(call.end_time)));
        }
        let calls = bench.answer_all(&Outcome::Succeeded).into_iter();
        let source = calls.filter(|(_, call)| call.cq_id == "cq");
        written_until = source.fold(written_until, |_, (_, call)| call.end_time);
    }
    assert_tile(&read, range("2024-01-15", "2024-02-15"));
    assert!(read.len() < 10);
}

#[test]
fn a_first_load_takes_two_slots_of_each_data_node() {
    let mut bench = Bench::new(2);
    let monthly = HOURLY.replace("1h", "1mo").replace("root.b", "root.c");
    bench.create("cq", "EVERY 1mo", &monthly).unwrap();
    bench.backfill("cq", "2023-01", "2024-01").unwrap();
    bench.answer_all(&Outcome::Succeeded);
    let nodes = BTreeSet::from_iter(bench.flying.iter().map(|(_, node, _)| node.to_string()));
    assert_eq!((nodes.len(), bench.flying.len()), (2, 4));

    bench.add("live", "EVERY 1s");
    bench.pass(1);
    assert!(bench.flying_ids().contains(&"live"));
    assert_tile(&bench.run("cq"), range("2023-02", "2024-01"));
    assert_eq!(bench.core.scheduler.nodes.spare_slots(bench.now.uptime), 4);
}
