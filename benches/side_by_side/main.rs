//! The shim beside haproxy, a real ConfigNode and hand-written queries.
//! docs/internals/benchmarks.md has the method.
//!
//! `cargo bench` runs every part but `fleet`, and `cargo bench -- relay create` the named ones.

#[path = "../../tests/support/mod.rs"]
mod support;

mod backfill;
mod burst;
mod catch_up;
mod chains;
mod chart;
mod cqs;
mod create;
mod data_node;
mod figures;
mod fleet;
mod interfaces;
mod late;
mod live;
mod meters;
mod relay;
mod restate;
mod scale;
mod schedule;
mod stage;
mod tables;
mod time_of_use;
mod usage;
mod verify;
mod year;

use std::path::Path;
use std::{env, fs};

use self::figures::Figures;
use self::stage::Stage;

type Part = fn(&mut Stage, &mut Figures);

/// From `relay` on, a stand-in has replaced the real DataNode.
const PARTS: [(&str, Part); 24] = [
    ("burst", burst::run),
    ("catch_up", catch_up::run),
    ("hours", backfill::hours),
    ("days", backfill::days),
    ("months", backfill::months),
    ("connect", backfill::through_a_login),
    ("live", live::run),
    ("minutes", backfill::minutes),
    ("time_of_use", time_of_use::run),
    ("verify", verify::run),
    ("late", late::repair),
    ("watch", late::watch),
    ("fleet", fleet::run),
    ("restate", restate::run),
    ("tables", tables::run),
    ("interfaces", interfaces::run),
    ("relay", relay::beside_haproxy),
    ("busy", relay::while_cqs_fire),
    ("steady", schedule::steady),
    ("backlog", schedule::backlog),
    ("passes", schedule::second_passes),
    ("chains", chains::run),
    ("create", create::run),
    ("scale", scale::run),
];

fn setting(variable: &str, default: usize) -> usize {
    env::var(variable).map_or(default, |value| value.parse().expect(variable))
}

/// For a quick look at `chains` and `passes`. The figures keep the names of their full sizes.
fn shrunk(count: usize) -> usize {
    (count / setting("CQ_SHIM_BENCH_SHRINK", 1).max(1)).max(2)
}

fn main() {
    let named = Vec::from_iter(env::args().skip(1).filter(|arg| !arg.starts_with("--")));
    let names = PARTS.map(|(name, _)| name);
    for name in &named {
        assert!(names.contains(&&**name), "{name} is not one of {names:?}");
    }
    let rounds = setting("CQ_SHIM_BENCH_ROUNDS", 3);

    let (mut stage, mut figures) = (Stage::start(), Figures::default());
    for (name, part) in PARTS {
        // Its peer needs a larger heap than the lab gives.
        if (named.is_empty() && name != "fleet") || named.iter().any(|one| one == name) {
            for round in 1..=rounds {
                eprintln!("== {name}, round {round} of {rounds}");
                stage.round = round;
                part(&mut stage, &mut figures);
            }
        }
    }
    println!("{figures}");
    for figure in &figures.0 {
        if let Some(target) = figure.missed_target() {
            eprintln!("Missed: {} ({target})", figure.work);
        }
    }
    let chart = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
    fs::write(&chart, chart::draw(&figures)).unwrap();
    eprintln!("The chart is in {}", chart.display());
}
