//! The first of the month: 1,000 CQs fall due at once on a real DataNode.

use std::thread;
use std::time::Duration;

use iotdb_cq_shim::internals::cq::PeriodState;
use iotdb_cq_shim::internals::snapshot::{self, Format};

use crate::cqs::{self, DAY_MS, MONTH, THIRTY_DAYS, now_ms};
use crate::figures::{Figures, Target};
use crate::stage::{Side, Stage};
use crate::support::{wait_for, wait_until};

const CQS: usize = 1_000;
const POINTS: i64 = 100;
/// For the ConfigNode to restart, and the DataNode to find it again.
const LEAD_MS: i64 = 20_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

fn load_readings(stage: &Stage) {
    let (mut session, start) = (stage.session("UTC"), now_ms() - 20 * DAY_MS);
    for number in 0..CQS {
        let points = (0..POINTS).map(|point| (start + point * 60_000, 1));
        (session.insert(&format!("root.plant.d{number}"), points)).unwrap();
    }
}

/// Seconds from the due time until the last run has succeeded, and how many calls failed.
/// The shim's time includes its flush. A ConfigNode makes none.
fn trial(stage: &mut Stage, side: Side) -> (f64, f64) {
    let mut due_ms = 0;
    stage.set_up(side, || {
        due_ms = now_ms() + LEAD_MS;
        let every = if side == Side::Shim {
            MONTH
        } else {
            THIRTY_DAYS
        };
        cqs::entries(CQS, every, due_ms)
    });
    let mut session = stage.session("UTC");
    session.execute("DELETE FROM root.report.**").unwrap();
    assert!(side == Side::Stock || !is_flushed(stage));
    assert!(now_ms() < due_ms, "the set-up took too long");
    let logged_before = log(stage, side).len();
    // Asking the DataNode would slow it down, so the logs tell the end. The shim logs only a
    // window's 1st, 2nd, 4th… failure.
    let (succeeded, failed) = match side {
        Side::Shim => (" ran cq=", "a run failed"),
        Side::Stock => ("[EndExecuteCQ]", "Execute CQ "),
    };
    let failures = wait_for("every run", || {
        thread::sleep(LOOK_INTERVAL);
        let log = log(stage, side).split_off(logged_before);
        (log.matches(succeeded).count() >= CQS).then(|| log.matches(failed).count())
    });
    if side == Side::Shim {
        wait_until("the flush", || is_flushed(stage));
    }
    let took_s = (now_ms() - due_ms) as f64 / 1e3;
    for number in 0..CQS {
        let rows = session.execute(&format!("SELECT total FROM root.report.d{number}"));
        let values = rows.unwrap().into_iter().map(|row| row.values[0].number());
        assert_eq!(Vec::from_iter(values), [Some(POINTS as f64)]);
    }
    (took_s, failures as f64)
}

/// Only a backup tells periods that are done from those that are merely written.
fn is_flushed(stage: &mut Stage) -> bool {
    let mut file = Vec::new();
    std::io::copy(&mut stage.admin().export(Format::V3).unwrap(), &mut file).unwrap();
    let records = snapshot::read(&file).unwrap().records;
    (records.iter()).all(|record| record.timeline.ranges(PeriodState::Done).next().is_some())
}

fn log(stage: &mut Stage, side: Side) -> String {
    match side {
        Side::Shim => stage.shim().log(),
        Side::Stock => stage.config_node().log(),
    }
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    if stage.round == 1 {
        load_readings(stage);
        // This makes the target series, and warms the DataNode up for both sides.
        trial(stage, Side::Shim);
    }
    let (ours, stock) = stage.both(trial);
    let work = "1,000 monthly CQs at once, with the flush: seconds";
    figures.add(
        work,
        "ConfigNode",
        Target::RatioAtMost(0.12),
        (ours.0, stock.0),
    );
    let work = "1,000 monthly CQs at once: failed calls";
    figures.add(work, "ConfigNode", Target::Under(1.0), (ours.1, stock.1));
}
