//! The core's policies, one at a time. Crashes and races are in tests/simulation.

use super::*;
use crate::calendar::Zone;
use crate::cq::{Definition, Plan, Progress, State, Steering, Token};
use crate::scheduler::Report;

struct Bench {
    core: Core,
    now: Now,
    /// Calls that were sent, and neither answered nor abandoned.
    flying: Vec<(Ticket, Endpoint, TExecuteCQ)>,
    commits: Vec<usize>,
    records: Vec<Record>,
}

fn at(time: &str) -> Timestamp {
    Zone::utc().parse_time(time, Precision::Ms).unwrap()
}

fn nodes(statuses: &[&str]) -> Vec<crate::iotdb::Node> {
    let node = |(id, status): (i32, &&str)| crate::iotdb::Node {
        id,
        internal: format!("node{id}:1").parse().unwrap(),
        client: None,
        status: (*status).into(),
        version: None,
    };
    (0..).zip(statuses).map(node).collect()
}

impl Bench {
    fn new(node_count: usize) -> Self {
        let settings = Settings {
            concurrency: 4,
            min_timeout: Duration::from_secs(60),
        };
        let now = Now {
            wall: at("2024-01-15"),
            uptime: Duration::ZERO,
        };
        let mut core = Core::new(settings, Precision::Ms, 1);
        core.set_nodes(&nodes(&vec!["Running"; node_count]), now);
        Self {
            core,
            now,
            flying: Vec::new(),
            commits: Vec::new(),
            records: Vec::new(),
        }
    }

    fn add(&mut self, id: &str, clauses: &str) {
        let sql = format!(
            "CREATE CQ {id} RESAMPLE {clauses} BEGIN SELECT s INTO root.b.d(s) FROM root.a.d END"
        );
        let definition = Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap();
        let plan = Plan::new(&definition, Precision::Ms).unwrap();
        let next = plan.schedule().first_not_before(self.now.wall).unwrap();
        let progress = Progress { next, skipped: 0 };
        self.core.add(
            Entry {
                definition,
                token: Token::fresh(),
                state: State::Active,
                progress,
                steering: Steering::default(),
            },
            History::default(),
            self.now,
        );
    }

    fn add_monthly(&mut self, count: usize) {
        (0..count).for_each(|number| self.add(&format!("m{number}"), "EVERY 1mo"));
    }

    fn settle(&mut self) {
        loop {
            let actions = self.core.poll(self.now);
            if actions.is_empty() {
                return;
            }
            for action in actions {
                match action {
                    Action::Send {
                        ticket,
                        node,
                        request,
                    } => self.flying.push((ticket, node, request)),
                    Action::Abandon(ticket) => self.flying.retain(|call| call.0 != ticket),
                    Action::Record(records) => {
                        self.records.extend(records);
                        self.core.recorded(true);
                    }
                    Action::Save(advances) => {
                        self.commits.push(advances.len());
                        self.core
                            .saved(Ok(vec![true; advances.len()]), self.now)
                            .unwrap();
                    }
                }
            }
        }
    }

    fn set_clock(&mut self, time: &str) {
        self.now.wall = at(time);
        self.settle();
    }

    fn pass(&mut self, seconds: u64) {
        self.now.uptime += Duration::from_secs(seconds);
        self.now.wall.0 += seconds as i64 * 1000;
        self.settle();
    }

    /// Answers every call in flight at once, and returns their nodes and requests.
    fn answer_all(&mut self, outcome: &Outcome) -> Vec<(Endpoint, TExecuteCQ)> {
        let calls = std::mem::take(&mut self.flying);
        for (ticket, ..) in &calls {
            self.core.answered(*ticket, outcome.clone(), self.now);
        }
        self.settle();
        calls
            .into_iter()
            .map(|(_, node, request)| (node, request))
            .collect()
    }

    fn flying_ids(&self) -> Vec<&str> {
        self.flying
            .iter()
            .map(|call| call.2.cq_id.as_str())
            .collect()
    }

    fn report(&self, id: &str) -> Report {
        self.core.report(id, self.now).unwrap()
    }
}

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
    for _ in 0..1200 {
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
        let report = bench.report("cq");
        let found = (
            !bench.flying.is_empty(),
            report.entry.progress.skipped,
            report.pending.unwrap().execution,
        );
        assert_eq!(found, (runs, skipped, at(next)), "{restart}");
    }
}

#[test]
fn calls_are_spread_within_each_running_nodes_limit_and_share_commits() {
    let mut bench = Bench::new(0);
    bench.core.set_nodes(
        &nodes(&["Running", "ReadOnly(DiskFull)", "Running"]),
        bench.now,
    );
    bench.add_monthly(20);
    bench.set_clock("2024-02-01");
    let calls = bench.answer_all(&Outcome::Succeeded);
    let on = |host: &str| calls.iter().filter(|(node, _)| node.host == host).count();
    assert_eq!([on("node0"), on("node1"), on("node2")], [4, 0, 4]);
    assert_eq!(bench.commits, [8]);
}

#[test]
fn a_write_waits_for_company_only_briefly_and_only_while_cqs_queue() {
    let mut bench = Bench::new(1);
    bench.add_monthly(24);
    bench.set_clock("2024-02-01");
    for _ in 0..3 {
        bench.answer_all(&Outcome::Succeeded);
    }
    assert_eq!(bench.commits, [4]);
    assert_eq!(bench.core.sleep(bench.now), Duration::from_millis(20));
    bench.pass(1);
    while !bench.answer_all(&Outcome::Succeeded).is_empty() {}
    assert_eq!(bench.commits, [4, 8, 8, 4]);
}

#[test]
fn a_refresh_keeps_its_pace_over_clock_steps_both_ways() {
    let mut bench = Bench::new(1);
    bench.add("cq", "EVERY 1mo");
    let hourly = |_: &mut State, steering: &mut Steering| steering.refresh_ms = Some(3_600_000);
    bench.core.steer("cq", hourly, bench.now);
    bench.settle();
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
    bench.add("old", "EVERY 1h");
    bench.set_clock("2024-02-01");
    while !bench.answer_all(&Outcome::Succeeded).is_empty() {}
    let kept = |bench: &Bench| bench.core.timeline("old").unwrap().0.len();
    assert_eq!(kept(&bench), 100);
    bench.add_monthly(4_999);
    assert_eq!(kept(&bench), 10);
    bench.pass(60);
    assert_eq!(bench.records.last().unwrap().history.0.len(), 10);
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
    assert_eq!(bench.report("m0").error.as_deref(), Some("301"));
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
    assert_eq!(bench.report("often").failures, 0);
    bench.pass(1);
    assert_eq!(bench.report("often").failures, 1);

    bench.pass(1);
    bench.core.set_nodes(&nodes(&["Unknown"]), bench.now);
    bench.pass(9);
    assert_eq!(bench.flying.len(), 1);
    bench.pass(1);
    assert!(bench.flying.is_empty());
    assert_eq!(
        bench.report("often").error.as_deref(),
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

#[test]
fn a_user_is_an_owner_until_the_last_cq_is_removed_or_replaced() {
    let mut bench = Bench::new(1);
    bench.add_monthly(1);
    let sample = bench.report("m0").entry;
    bench.core.remove("m0");
    let mut add = |id: &str, user: &str| {
        let mut entry = sample.clone();
        (entry.definition.id, entry.definition.user) = (id.to_owned(), user.to_owned());
        bench.core.add(entry, History::default(), bench.now);
    };
    add("first", "billing");
    add("second", "billing");
    add("third", "plant");
    add("third", "reports");
    bench.core.remove("first");
    assert_eq!(Vec::from_iter(bench.core.owners()), ["billing", "reports"]);
    bench.core.remove("second");
    assert_eq!(Vec::from_iter(bench.core.owners()), ["reports"]);
}
