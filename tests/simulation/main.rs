//! The real engine under a virtual clock, among seeded faults.
//!
//! `CQ_SHIM_TEST_SEEDS=N` runs N seeds from 0 and fewer of each later kind, or N from
//! `CQ_SHIM_TEST_FIRST_SEED`.
//! `CQ_SHIM_TEST_SEED=S` replays one and prints its trace.

mod calls;
mod calm;
mod chains;
mod client;
mod closing;
mod cqs;
mod effective;
mod excuses;
mod kinds;
mod log;
mod login;
mod operator;
mod oracle;
mod process;
mod promises;
mod query;
mod repairs;
mod replacing;
mod replicas;
mod rows;
mod source;
mod store;
mod story;
mod watching;
mod world;
mod writes;

use std::collections::BTreeMap;
use std::sync::Mutex;

use std::{env, thread};

use world::Verdict;

const SEEDS_DEFAULT: u64 = 320;
/// The stories from this seed on have a second pass, and half of them have replicas.
const LIVE_SEEDS: u64 = 1_000_000;
/// Those from this one on have no replicas, and close periods and name the first of a formula.
const CLOSING_SEEDS: u64 = 2_000_000;
/// The same, and the shim watches for late data.
const WATCH_SEEDS: u64 = 3_000_000;
const VIOLATIONS_SHOWN: usize = 200;
/// What must happen in some seed, besides every request.
const EVENTS: &[&str] = &[
    "window recorded",
    "window repeated",
    "window skipped",
    "windows merged",
    "crash before a write",
    "crash after a write",
    "write late",
    "write refused",
    "write half done",
    "write's reply lost",
    "write fenced off",
    "connection late",
    "connection refused",
    "query failed",
    "out of memory",
    "reply lost",
    "reply late",
    "call held up",
    "call ran unanswered",
    "call overtaken",
    "call by a second leader",
    "clock step back",
    "clock step forward",
    "time leap",
    "drop during a call",
    "id used again",
    "caller left",
    "restore",
    "clean stop",
    "survey failed",
    "survey late",
    "flush failed",
    "DataNode crash",
    "DataNode crash with no shim",
    "row lost",
    "late point",
    "TTL on the source",
    "TTL on a target",
    "607",
    "forced over removed points",
    "owner renamed",
    "owner dropped",
    "privilege revoked",
    "privilege granted",
    "backfill succeeded",
    "backfill gave up",
    "refreshed",
    "query replaced",
    "schedule replaced",
    "rows of several schedules tile",
    "points deleted",
    "row deleted",
    "source hidden",
    "login refused",
    "SQL reply lost",
    "rows verified",
    "right row",
    "right row of a chain",
    "right row with a correction",
    "right total",
    "point lowered",
    "purge",
    "straggler",
    "row imported",
    "row kept",
    "CQ damaged",
    "price replaced",
    "target replaced",
    "revised at an earlier price",
    "finding",
    "logged without values",
    "logged change made",
    "value held",
    "value put back",
    "log undone",
    "SQL write ran unanswered",
    "crash after an SQL write",
    "discarded window",
    "right filled row",
    "reported gap",
    "acknowledged gap",
];

const LIVE_EVENTS: &[&str] = &[
    "point on its way",
    "replica caught up",
    "a clean stop",
    "row from a lag",
    "row from a loss",
];

const CLOSING_EVENTS: &[&str] = &[
    "verified down to the points",
    "closed by force",
    "closed when final",
    "reopened",
    "adjustment",
    "closed row",
    "effective in the past",
    "effective in the future",
];

const WATCH_EVENTS: &[&str] = &["watched for a day", "quick finding", "late data noticed"];

fn number(variable: &str) -> Option<u64> {
    Some(env::var(variable).ok()?.parse().expect("a number"))
}

fn simulate(seed: u64, traced: bool) -> Verdict {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let run = std::panic::AssertUnwindSafe(|| runtime.block_on(story::tell(seed, traced)));
    std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed} panicked"))
}

#[test]
fn no_seed_breaks_a_promise() {
    if let Some(seed) = number("CQ_SHIM_TEST_SEED") {
        let verdict = simulate(seed, true);
        verdict.trace.iter().for_each(|line| println!("{line}"));
        return assert_eq!(verdict.violation, None);
    }
    let seeds = number("CQ_SHIM_TEST_SEEDS").unwrap_or(SEEDS_DEFAULT);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let totals = Mutex::new((BTreeMap::<_, u64>::new(), BTreeMap::new()));
    // Not in fixed shares, since the seeds with months take longer.
    let ranges = match number("CQ_SHIM_TEST_FIRST_SEED") {
        Some(first) => vec![(first, seeds)],
        None => vec![
            (0, seeds),
            (LIVE_SEEDS, seeds / 2),
            (CLOSING_SEEDS, seeds / 2),
            (WATCH_SEEDS, seeds / 4),
        ],
    };
    let all = Mutex::new(
        ranges
            .iter()
            .flat_map(|(first, count)| *first..first + count),
    );
    let run_share = || {
        for seed in std::iter::from_fn(|| all.lock().unwrap().next()) {
            let verdict = simulate(seed, false);
            let (seen, violations) = &mut *totals.lock().unwrap();
            for (event, count) in verdict.seen {
                *seen.entry(event).or_default() += count;
            }
            violations.extend(verdict.violation.map(|violation| (seed, violation)));
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(run_share);
        }
    });
    let (seen, violations) = totals.into_inner().unwrap();
    println!("{seeds} seeds: {seen:#?}");
    for (seed, violation) in violations.iter().take(VIOLATIONS_SHOWN) {
        println!("seed {seed}: {violation}");
    }
    assert!(
        violations.is_empty(),
        "{} seeds failed; replay one with CQ_SHIM_TEST_SEED",
        violations.len()
    );
    // A simulation in which nothing happens would pass too.
    let has = |kind: u64| {
        ranges
            .iter()
            .any(|(first, _)| first / LIVE_SEEDS == kind / LIVE_SEEDS)
    };
    let live = LIVE_EVENTS.iter().filter(|_| has(LIVE_SEEDS));
    let closing = CLOSING_EVENTS.iter().filter(|_| has(CLOSING_SEEDS));
    for event in EVENTS
        .iter()
        .chain(client::REQUESTS)
        .chain(live)
        .chain(closing)
        .chain(WATCH_EVENTS.iter().filter(|_| has(WATCH_SEEDS)))
    {
        assert!(seen.contains_key(event), "no seed had: {event}");
    }
}

#[test]
fn seeds_with_rare_faults_keep_the_promises() {
    for seed in [
        28_858, 29_345, 41_143, 51_045, 51_869, 61_946, 67_441, 68_850, 69_185, 69_897, 72_668,
        76_285, 80_245, 88_054, 89_627, 1_002_254, 1_003_861, 2_001_731, 3_001_597, 3_002_694,
    ] {
        assert_eq!(simulate(seed, false).violation, None, "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let trace = simulate(seed, true).trace;
        assert!(trace.len() > 10);
        assert_eq!(trace, simulate(seed, true).trace, "seed {seed}");
    }
}
