//! 10,000 CQs at EVERY 1s, on a DataNode that answers at once.

use std::thread;
use std::time::Duration;

use iotdb_cq_shim::internals::cq::Entry;

use crate::cqs::{self, SECOND, now_ms};
use crate::figures::{Figures, Target, quantile};
use crate::shrunk;
use crate::stage::{Side, Stage};
use crate::support::stand_in::HOUR_MS;
use crate::usage::{cpu_us, resident_mb};

pub const CQS: usize = 10_000;
/// For the JVM's compiler.
const WARM_UP: Duration = Duration::from_secs(15);
const PERIOD: Duration = Duration::from_secs(10);
/// Each CQ gathers its windows for so long, and runs them again in one call.
const PASS_INTERVAL: Duration = Duration::from_secs(60);
const PEER: &str = "ConfigNode";
pub const FIRST_RUNS: &str = "first runs";

struct Trial {
    first_run_ms: f64,
    runs_per_second: f64,
    lateness_p99_ms: f64,
    cpu_us_per_run: f64,
    resident_mb: f64,
}

fn trial(stage: &mut Stage, side: Side, cqs: impl FnOnce() -> Vec<Entry>) -> Trial {
    stage.stand_in();
    let started = stage.set_up(side, cqs);
    let first_run = stage.stand_in().first_run() - started;
    thread::sleep(WARM_UP);
    let cpu_before_us = cpu_us(stage.pid());
    let lateness_ms = stage.stand_in().watch(PERIOD);
    let runs = lateness_ms.len() as f64;
    Trial {
        cpu_us_per_run: (cpu_us(stage.pid()) - cpu_before_us) / runs,
        first_run_ms: first_run.as_secs_f64() * 1e3,
        runs_per_second: runs / PERIOD.as_secs_f64(),
        lateness_p99_ms: quantile(lateness_ms, 0.99),
        resident_mb: resident_mb(stage.pid()),
    }
}

pub fn steady(stage: &mut Stage, figures: &mut Figures) {
    let cqs = || cqs::entries(CQS, SECOND, now_ms());
    let (ours, stock) = stage.both(|stage, side| trial(stage, side, cqs));
    let mut add = |what, target, of: fn(&Trial) -> f64| {
        let work = format!("10,000 CQs at 1s: {what}");
        figures.add(&work, PEER, target, (of(&ours), of(&stock)));
    };
    // A period's ends may cut into a second's burst.
    add("runs/s", Target::AtLeast(9_900.0), |t| t.runs_per_second);
    add("p99 lateness, ms", Target::Under(500.0), |t| {
        t.lateness_p99_ms
    });
    add("CPU a run, µs", Target::RatioAtMost(0.1), |t| {
        t.cpu_us_per_run
    });
    add("resident MB", Target::RatioAtMost(0.1), |t| t.resident_mb);
}

/// `steady` ends before the first of them.
pub fn second_passes(stage: &mut Stage, figures: &mut Figures) {
    stage.stand_in();
    stage.set_up(Side::Shim, || cqs::entries(shrunk(CQS), SECOND, now_ms()));
    thread::sleep(WARM_UP);
    let lateness_ms = stage.stand_in().watch(PASS_INTERVAL);
    let calls = stage.stand_in().calls();
    assert_ne!(calls.repeats, 0, "no second pass has run");
    let work = "10,000 CQs at 1s: calls a minute of second passes";
    let counts = (calls.repeats as f64, calls.first_runs as f64);
    figures.add(work, FIRST_RUNS, Target::RatioAtMost(0.03), counts);
    let work = "10,000 CQs at 1s, with second passes: worst lateness, ms";
    let [worst, median] = [1.0, 0.5].map(|share| quantile(lateness_ms.clone(), share));
    figures.add(work, "the median", Target::None, (worst, median));
}

/// An hour behind, neither side ever waits for the clock.
pub fn backlog(stage: &mut Stage, figures: &mut Figures) {
    let cqs = || cqs::unmergeable_entries(CQS, SECOND, now_ms() - HOUR_MS);
    let (ours, stock) = stage.both(|stage, side| {
        let trial = trial(stage, side, cqs);
        assert_eq!(stage.stand_in().merged_calls(), 0);
        trial
    });
    let ceiling = (ours.runs_per_second, stock.runs_per_second);
    let work = "10,000 CQs, an hour behind: calls/s";
    figures.add(work, PEER, Target::None, ceiling);
    let restart = (ours.first_run_ms, stock.first_run_ms);
    let work = "10,000 CQs: restart to first run, ms";
    figures.add(work, PEER, Target::RatioAtMost(0.1), restart);
}
