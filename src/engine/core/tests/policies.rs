//! The timeout policies, and how calls share the DataNodes.

use super::*;
use crate::engine::Set;

fn out_of_memory() -> Outcome {
    Outcome::OutOfMemory("719".to_owned())
}

fn failed() -> Outcome {
    Outcome::Failed("301".to_owned())
}

#[test]
fn blocked_runs_a_missed_century_in_order() {
    let mut bench = Bench::new(1);
    bench.add_monthly(1);
    bench.set_clock("2124-01-15");
    let mut end = at("2024-01-01").0;
    while end < at("2124-01-01").0 {
        let [(_, call)] = &bench.answer_all(&Outcome::Succeeded)[..] else {
            panic!("one at a time")
        };
        assert_eq!(call.start_time, end);
        end = call.end_time;
    }
    assert_eq!((end, bench.flying.len()), (at("2124-01-01").0, 0));
}

#[test]
fn discard_runs_the_pending_window_until_the_next_is_due() {
    for (restart, runs, skipped, next) in [
        ("2024-02-29T23:59:59", true, 0, "2024-02-01"),
        // Woken by its timer, a moment after March began.
        ("2024-03-01T00:00:00.004", true, 1, "2024-03-01"),
        ("2024-03-01T00:05:00", false, 2, "2024-04-01"),
        ("2024-06-15", false, 5, "2024-07-01"),
    ] {
        let mut bench = Bench::new(1);
        bench.add("cq", "EVERY 1mo TIMEOUT POLICY DISCARD");
        bench.set_clock(restart);
        let report = bench.status("cq");
        let found = (
            !bench.flying.is_empty(),
            report.skipped,
            report.next_execution.unwrap(),
        );
        assert_eq!(found, (runs, skipped, at(next)), "{restart}");
    }
}

#[test]
fn calls_are_spread_within_each_running_nodes_limit_and_share_commits() {
    let mut bench = Bench::new(0);
    bench.set_nodes(&["Running", "ReadOnly(DiskFull)", "Running"]);
    bench.add_monthly(20);
    bench.set_clock("2024-02-01");
    let calls = bench.answer_all(&Outcome::Succeeded);
    let on = |host: &str| calls.iter().filter(|(node, _)| node.host == host).count();
    assert_eq!([on("node0"), on("node1"), on("node2")], [4, 0, 4]);
    assert_eq!(bench.commits, [8]);
}

#[test]
fn runs_gather_for_a_write_and_none_waits_for_it() {
    let mut bench = Bench::new(1);
    bench.add_monthly(24);
    bench.set_clock("2024-02-01");
    bench.run("m0");
    assert_eq!(bench.commits, [4]);
    assert_eq!(bench.core.sleep(bench.now), Duration::from_millis(100));
    bench.pass(1);
    assert_eq!(bench.commits, [4, 20]);
}

#[test]
fn a_refresh_keeps_its_pace_over_clock_steps_both_ways() {
    let mut bench = Bench::new(1);
    bench.add("cq", "EVERY 1mo");
    let (id, refresh_ms) = ("cq".to_owned(), Some(3_600_000));
    bench
        .submit(Request::Set(Set {
            id,
            refresh_ms,
            ..Set::default()
        }))
        .unwrap();
    let ends = |bench: &mut Bench| {
        let calls = bench.answer_all(&Outcome::Succeeded).into_iter();
        Vec::from_iter(calls.map(|(_, request)| Timestamp(request.end_time)))
    };
    bench.set_clock("2024-01-20");
    assert_eq!(ends(&mut bench), [at("2024-01-15")]);
    assert_eq!(ends(&mut bench), [at("2024-01-20")]);
    bench.set_clock("2024-01-10");
    bench.pass(3_599);
    assert_eq!(ends(&mut bench), []);
    bench.pass(1);
    assert_eq!(ends(&mut bench), [at("2024-01-10T01:00:00")]);
}

#[test]
fn many_cqs_share_the_room_for_histories() {
    let mut bench = Bench::new(1);
    let unmerged = format!("{COPY} FILL(PREVIOUS)").replace("root.b", "root.c");
    bench.create("old", "EVERY 1h", &unmerged).unwrap();
    bench.set_clock("2024-02-01");
    while !bench.answer_all(&Outcome::Succeeded).is_empty() {}
    let kept = |bench: &Bench| bench.core.catalog.job("old").unwrap().history.0.len();
    assert_eq!(kept(&bench), 100);
    bench.add_monthly(4_999);
    assert_eq!(kept(&bench), 10);
    bench.pass(60);
    assert_eq!(bench.histories.last().unwrap().1.0.len(), 10);
}

#[test]
fn a_lack_of_memory_halves_the_limit_once_and_it_recovers_slowly() {
    let mut bench = Bench::new(1);
    bench.add_monthly(40);
    bench.set_clock("2024-02-01");
    bench.answer_all(&out_of_memory());
    assert_eq!(bench.flying.len(), 2);
    bench.answer_all(&Outcome::Succeeded);
    assert_eq!(bench.flying.len(), 2);
    bench.pass(10);
    bench.answer_all(&Outcome::Succeeded);
    assert_eq!(bench.flying.len(), 3);
}

#[test]
fn a_query_that_lacks_memory_alone_leaves_the_limit_be() {
    let mut bench = Bench::new(1);
    bench.add("hog", "EVERY 1d");
    bench.add_monthly(10);
    bench.settle();
    assert_eq!(bench.answer_all(&out_of_memory()).len(), 1);
    bench.set_clock("2024-02-01");
    assert_eq!(bench.flying.len(), 4);
}

#[test]
fn a_retry_backs_off_to_a_cap_and_changes_node() {
    let mut bench = Bench::new(2);
    bench.add_monthly(1);
    bench.set_clock("2024-02-01");
    let mut last_node = None;
    for _ in 0..50 {
        let [(node, call)] = &bench.answer_all(&failed())[..] else {
            panic!("no retry")
        };
        assert_eq!(call.end_time, at("2024-02-01").0);
        assert_ne!(last_node.replace(node.clone()).as_ref(), Some(node));
        assert!(bench.flying.is_empty());
        bench.pass(20);
    }
    bench.answer_all(&failed());
    bench.pass(9);
    assert!(bench.flying.is_empty());
    assert_eq!(bench.status("m0").error.as_deref(), Some("301"));
}

#[test]
fn slow_cqs_leave_a_slot_for_a_punctual_one() {
    let mut bench = Bench::new(1);
    bench.add_monthly(10);
    bench.set_clock("2025-01-15T00:00:01");
    bench.add("punctual", "EVERY 10s");
    bench.pass(9);
    assert_eq!(bench.flying_ids(), ["m0", "m1", "m2", "punctual"]);
}

#[test]
fn hung_calls_stop_counting_but_only_a_few() {
    let mut bench = Bench::new(1);
    bench.add_monthly(20);
    bench.set_clock("2024-02-01");
    for (seconds, flying) in [(59, 4), (1, 8), (600, 8)] {
        bench.pass(seconds);
        assert_eq!(bench.flying.len(), flying);
    }
}

#[test]
fn a_call_is_given_up_after_its_timeout_or_with_its_node() {
    let mut bench = Bench::new(1);
    bench.add("often", "EVERY 10s");
    bench.settle();
    assert_eq!(bench.flying[0].2.timeout, 60_000);
    bench.pass(69);
    assert_eq!(bench.status("often").failures, 0);
    bench.pass(1);
    assert_eq!(bench.status("often").failures, 1);

    bench.pass(1);
    bench.set_nodes(&["Unknown"]);
    bench.pass(9);
    assert_eq!(bench.flying.len(), 1);
    bench.pass(1);
    assert!(bench.flying.is_empty());
    assert_eq!(
        bench.status("often").error.as_deref(),
        Some("no DataNode is Running")
    );
}

#[test]
fn a_sleep_ends_at_the_next_run_and_is_never_long() {
    let mut bench = Bench::new(1);
    bench.add_monthly(1);
    assert_eq!(bench.core.sleep(bench.now), TICK);
    bench.set_clock("2024-01-31T23:59:59.750");
    assert_eq!(bench.core.sleep(bench.now), Duration::from_millis(250));
}
