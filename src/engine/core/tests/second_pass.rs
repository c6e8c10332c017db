//! What runs once more, and when: for points on their way, replicas, a full disk and the clock.

use super::*;
use crate::engine::{Health, OneCq};

const SUM: &str = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1s)";
const MONTHLY: &str = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1mo)";
const START: &str = "2024-01-15";

impl Bench {
    /// The calls of so many seconds, as seconds since the start.
    fn tick(&mut self, id: &str, seconds: usize) -> Vec<(i64, i64)> {
        let second = |time: Timestamp| (time.0 - at(START).0) / 1_000;
        let calls = (0..seconds).flat_map(|_| {
            self.pass(1);
            self.run(id)
        });
        calls
            .map(|(start, end)| (second(start), second(end)))
            .collect()
    }

    fn set_replicas(&mut self, replicas: Replicas) {
        self.restarts += u64::from(!replicas.are_whole());
        self.replicas = replicas;
        self.set_nodes(&["Running"]);
        self.settle();
    }
}

/// The seconds that the calls cover, with how often.
fn times_run(calls: &[(i64, i64)], seconds: std::ops::Range<i64>) -> Vec<usize> {
    let count = |second| {
        calls
            .iter()
            .filter(|(start, end)| (*start..*end).contains(&second))
            .count()
    };
    seconds.map(count).collect()
}

#[test]
fn a_month_runs_on_time_and_once_more_a_minute_later() {
    let mut bench = Bench::new(1);
    bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
    bench.set_clock("2024-02-01");
    let january = [range("2024-01-01", "2024-02-01")];
    assert_eq!(bench.run("m"), january);
    assert_eq!(bench.tick("m", 58), []);
    assert_eq!(bench.status("m").final_to, None);
    bench.pass(3);
    assert_eq!(bench.run("m"), january);
    assert_eq!(bench.tick("m", 400), []);
    assert_eq!(bench.status("m").final_to, Some(at("2024-02-01")));
    assert_eq!(bench.log, []);
}

#[test]
fn frequent_windows_share_their_second_pass() {
    let mut bench = Bench::new(1);
    bench.create("s", "EVERY 1s", SUM).unwrap();
    let calls = bench.tick("s", 1_200);
    assert_eq!(times_run(&calls, 0..1_100), [2; 1_100]);
    assert!(calls.len() <= 1_230, "{}", calls.len());
}

#[test]
fn a_window_that_runs_late_and_a_query_that_reads_its_own_rows_run_once() {
    let mut bench = Bench::new(1);
    bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
    bench.set_clock("2024-02-01T00:00:31");
    assert_eq!(bench.run("m").len(), 1);
    assert_eq!(bench.tick("m", 130), []);

    let mut bench = Bench::new(1);
    let own = "SELECT s INTO root.a.d(s) FROM root.a.d FILL(PREVIOUS)";
    bench.create("own", "EVERY 1s", own).unwrap();
    assert_eq!(times_run(&bench.tick("own", 200), 0..200), [1; 200]);
}

#[test]
fn while_a_replica_is_behind_only_new_periods_run_and_they_run_again_afterwards() {
    let mut bench = Bench::new(1);
    bench.set_replicas(Replicas::Whole);
    bench.create("s", "EVERY 1s RANGE 3s", SUM).unwrap();
    bench.tick("s", 100);
    bench.set_replicas(Replicas::NodeDown);
    assert_eq!(times_run(&bench.tick("s", 100), 101..197), [3; 96]);
    bench.set_replicas(Replicas::Behind);
    let expected = Vec::from_iter((200..300).map(|second| (second, second + 1)));
    assert_eq!(bench.tick("s", 100), expected);
    assert_eq!(bench.status("s").health, Health::Behind);

    bench.set_replicas(Replicas::Whole);
    let calls = bench.tick("s", 130);
    assert!(!times_run(&calls, 100..300).contains(&0));
    // The node may be back without the points of its last minutes.
    assert_eq!(times_run(&calls, 40..100), [0; 60]);
    assert_eq!(bench.status("s").health, Health::Incomplete);
}

#[test]
fn no_row_is_written_again_from_a_replica_that_was_killed_minutes_after_it() {
    let mut bench = Bench::new(1);
    bench.set_replicas(Replicas::Whole);
    bench.create("s", "EVERY 1s", SUM).unwrap();
    bench.tick("s", 200);
    bench.set_replicas(Replicas::NodeDown);
    assert!(
        !times_run(&bench.tick("s", 10), 0..200).contains(&0),
        "from the other replica"
    );

    bench.set_replicas(Replicas::Whole);
    let mut calls = bench.tick("s", 100);
    // Now only the one that was killed is left.
    bench.set_replicas(Replicas::NodeDown);
    calls.extend(bench.tick("s", 10));
    assert_eq!(times_run(&calls, 0..200), [0; 200]);
    assert_eq!(bench.status("s").health, Health::Incomplete);
}

impl Bench {
    /// Each step is a word, and for most of them a node.
    fn restart(&mut self, steps: &str) {
        for step in steps.split(", ") {
            let (word, node) = step.split_once(' ').unwrap_or((step, "0"));
            let node = node.parse().unwrap();
            match word {
                "report" => drop(self.submit(Request::NoteStop(node)).unwrap()),
                "wait" => self.pass(11),
                "lose" => {
                    self.lost.insert(node);
                    self.replicas = self.replicas.max(Replicas::NodeDown);
                    self.restarts += 1;
                }
                "return" => {
                    self.lost.remove(&node);
                    self.replicas = Replicas::Behind;
                    self.restarts += 1;
                }
                "down" => self.replicas = Replicas::NodeDown,
                "behind" => self.replicas = Replicas::Behind,
                "whole" => self.replicas = Replicas::Whole,
                other => panic!("{other}"),
            }
            self.set_nodes(&["Running"; 2]);
            self.settle();
        }
    }
}

/// Whether the month gets its second pass after these steps, which begin just after its run.
fn has_second_pass_after(steps: &str) -> bool {
    let mut bench = Bench::new(1);
    bench.restart("whole");
    bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
    bench.set_clock("2024-02-01");
    bench.tick("m", 2);
    bench.restart(steps);
    bench.restart("whole");
    let calls = bench.tick("m", 130);
    let is_ok = bench.status("m").health == Health::Ok;
    assert_eq!(is_ok, !calls.is_empty(), "{steps}");
    is_ok
}

#[test]
fn a_clean_stop_leaves_the_second_pass_in_place() {
    for steps in [
        "report 0, lose 0, return 0",
        "lose 0, wait, report 0, wait, return 0",
        "lose 0, report 0, return 0, whole, lose 1, report 1, return 1",
        "behind, report 0, lose 0, return 0",
        "lose 0, behind, down, report 0, return 0",
        // Its consensus port may open before its internal one, or after.
        "report 0, lose 0, behind, return 0",
        "report 0, lose 0, whole, return 0",
        "lose 0, report 0, return 0, down, behind",
    ] {
        assert!(has_second_pass_after(steps), "{steps}");
    }
}

#[test]
fn any_other_stop_may_cost_points() {
    for steps in [
        "lose 0, return 0",
        "report 0, wait, lose 0, return 0",
        "report 1, lose 0, return 0",
        "lose 0, lose 1, report 1, return 1, return 0",
        "lose 0, lose 1, report 0, return 0, return 1",
        "lose 0, return 0, whole, lose 1, report 1, return 1",
        "lose 0, return 0, report 0, lose 0, return 0",
        "report 0, lose 0, return 0, whole, lose 0, return 0",
        // What it had yet to send may never arrive.
        "behind, wait, report 0, lose 0, return 0",
        "lose 0, report 0, return 0, lose 1, report 1, return 1",
        "report 0, lose 0, lose 1, report 1, return 0, return 1",
    ] {
        assert!(!has_second_pass_after(steps), "{steps}");
    }
}

#[test]
fn no_row_is_written_again_from_a_killed_replica_that_never_caught_up() {
    let mut bench = Bench::new(1);
    bench.restart("whole");
    bench.create("s", "EVERY 1s", SUM).unwrap();
    bench.tick("s", 20);
    bench.restart("behind, lose 0, return 0, report 1, lose 1, down");
    assert_eq!(times_run(&bench.tick("s", 10), 0..20), [0; 20]);
}

#[test]
fn the_windows_that_run_during_a_clean_restart_run_again() {
    let mut bench = Bench::new(1);
    bench.restart("whole");
    bench.create("s", "EVERY 1s", SUM).unwrap();
    for steps in ["lose 0, report 0", "return 0", "down", "behind", "whole"] {
        bench.tick("s", 2);
        bench.restart(steps);
    }
    assert!(!times_run(&bench.tick("s", 130), 0..10).contains(&0));
    assert_eq!(bench.status("s").health, Health::Ok);
}

#[test]
fn a_reader_is_in_doubt_after_a_crash_only_if_it_reads_raw_points_too() {
    for (select, is_doubted) in [
        ("sum(b.d.s)", false),
        ("sum(b.*.s)", false),
        ("sum(b.d.s) + sum(x.d.s)", true),
        ("sum(*.d.s)", true),
    ] {
        let mut bench = Bench::new(1);
        bench.restart("whole");
        bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
        let reader = format!("SELECT {select} INTO root.c.e(t) FROM root GROUP BY(1mo)");
        bench.create("r", "EVERY 1mo", &reader).unwrap();
        bench.set_clock("2024-02-01");
        bench.tick("r", 2);
        bench.restart("lose 0, return 0, whole");
        let january = range("2024-01-01", "2024-02-01");
        let timeline = bench.core.catalog.job("r").unwrap().timeline();
        assert_eq!(
            timeline.is_doubted(&(january.0..january.1)),
            is_doubted,
            "{select}"
        );
    }
}

#[test]
fn a_flush_is_not_trusted_if_its_node_turns_read_only() {
    let mut bench = Bench::new(1);
    bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
    bench.set_clock("2024-02-02");
    bench.run("m");
    bench.pass(1);
    assert_eq!(bench.flushes, 1);
    bench.set_nodes(&["ReadOnly(DiskFull)"]);
    assert_eq!(bench.tick("m", 5), []);
    assert_eq!(bench.status("m").health, Health::Failing);
    bench.set_nodes(&["Running"]);
    bench.pass(1);
    assert_eq!(bench.run("m"), [range("2024-01-01", "2024-02-01")]);
}

#[test]
fn a_fast_clock_is_told_from_the_correction_of_a_slow_one_before_it() {
    let mut bench = Bench::new(1);
    bench.create("s", "EVERY 1s", SUM).unwrap();
    let mut step = |seconds: i64, then: usize| {
        bench.now.wall.0 += seconds * 1_000;
        bench.tick("s", then)
    };
    step(30, 5);
    step(5, 20);
    assert!(!times_run(&step(-5, 10), 35..60).contains(&0));
}

#[test]
fn each_overlapping_window_with_fill_has_its_second_pass() {
    let mut bench = Bench::new(1);
    let filled = "SELECT last_value(s) INTO root.b.d(s) FROM root.a.d GROUP BY(2s) FILL(PREVIOUS)";
    bench.create("f", "EVERY 2s RANGE 10s", filled).unwrap();
    let calls = bench.tick("f", 300);
    for end in (10..200).step_by(2) {
        let runs = calls.iter().filter(|call| call.1 == end).count();
        assert_eq!(runs, 2, "{end}: {calls:?}");
    }
}

#[test]
fn a_query_with_having_gets_its_second_pass_without_a_login_and_logs_nothing() {
    let mut bench = Bench::new(1);
    let few = format!("{MONTHLY} HAVING sum(s) < 5");
    bench.create("m", "EVERY 1mo", &few).unwrap();
    bench.set_clock("2024-02-01");
    assert_eq!(bench.run("m").len(), 1);
    assert_eq!(bench.tick("m", 130).len(), 1);
    assert_eq!(bench.log, []);
}

#[test]
fn a_reader_is_not_ok_while_its_writer_is_kept_from_its_second_pass() {
    let reader = "SELECT sum(s) INTO root.c.d(s) FROM root.b.d GROUP BY(1mo)";
    for stop in [
        Request::Pause(OneCq { id: "m".into() }),
        Request::Drop("m".into()),
    ] {
        let mut bench = Bench::new(1);
        bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
        bench.create("r", "EVERY 1mo", reader).unwrap();
        bench.set_clock("2024-02-01");
        bench.tick("m", 5);
        let is_dropped = matches!(stop, Request::Drop(_));
        bench.submit(stop).unwrap();
        if is_dropped {
            bench.create("m", "EVERY 1mo", MONTHLY).unwrap();
            assert_eq!(bench.status("m").health, Health::Incomplete);
        }
        bench.tick("m", 130);
        assert_eq!(bench.status("r").health, Health::Waiting);
    }
}
