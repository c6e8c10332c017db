//! A CQ at EVERY 1m that is a day behind, on a real DataNode.

use std::thread;
use std::time::{Duration, Instant};

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::Entry;
use iotdb_cq_shim::internals::snapshot::{self, Format};

use crate::cqs::{self, DAY_MS, MINUTE, MINUTE_MS, now_ms};
use crate::figures::{Figures, Target};
use crate::meters::{Meters, even_edges};
use crate::stage::{Side, Stage};
use crate::support::{PATIENCE, wait_for};

const WINDOWS: usize = (DAY_MS / MINUTE_MS) as usize;
const METER: Meters = Meters {
    database: "root.behind",
    count: 1,
    step_ms: 10_000,
};
const STATUS_INTERVAL: Duration = Duration::from_millis(5);
const LOG_INTERVAL: Duration = Duration::from_millis(500);

/// From the start of the import until the day's last window has succeeded.
fn shim_seconds(stage: &mut Stage, entry: Entry) -> f64 {
    let (admin, id) = (stage.admin(), entry.definition.id.clone());
    let file = snapshot::write(Format::V3, "", Precision::Ms, &[entry]).unwrap();
    let began = Instant::now();
    admin.import(&file).unwrap();
    while admin.history(&id).unwrap().cq.next_index < WINDOWS as u64 {
        assert!(began.elapsed() < PATIENCE, "the shim did not catch up");
        thread::sleep(STATUS_INTERVAL);
    }
    began.elapsed().as_secs_f64()
}

/// From its first success to the day's last. A ConfigNode can fall behind only by being down, and
/// this leaves out its start, and the 20 s that it waits if it then finds no DataNode.
fn stock_seconds(stage: &mut Stage, entry: Entry) -> f64 {
    let succeeded = format!("[EndExecuteCQ] {},", entry.definition.id);
    stage.set_up(Side::Stock, || vec![entry]);
    let logged_ms = |line: &str| line.rsplit(' ').next()?.parse::<i64>().ok();
    wait_for("the ConfigNode to catch up", || {
        thread::sleep(LOG_INTERVAL);
        let log = stage.config_node().log();
        let whole_lines = log.rsplit_once('\n')?.0.lines();
        let runs = Vec::from_iter(whole_lines.filter(|line| line.contains(&succeeded)));
        Some((logged_ms(runs.get(WINDOWS - 1)?)? - logged_ms(runs[0])?) as f64 / 1e3)
    })
}

fn trial(stage: &mut Stage, side: Side) -> f64 {
    if side == Side::Shim {
        stage.set_up_idle_shim();
    }
    let (mut session, id) = (stage.session("UTC"), stage.fresh_name());
    let (target, to) = (format!("root.{id}"), now_ms() / MINUTE_MS * MINUTE_MS);
    let day = to - DAY_MS..to;
    METER.load(&mut session, day.start - METER.step_ms..to);
    METER.prepare(&mut session, &target, day.start);
    let (body, first_ms) = (METER.sums(&target, MINUTE.0), day.start + MINUTE_MS);
    let entry = cqs::entry(&cqs::request_with(&id, body, MINUTE, first_ms));
    let seconds = match side {
        Side::Shim => shim_seconds(stage, entry),
        Side::Stock => stock_seconds(stage, entry),
    };
    METER.check(&mut session, &target, &even_edges(&day, MINUTE_MS));
    session.execute(&format!("DROP CQ {id}")).unwrap();
    for database in [&target, METER.database] {
        session
            .execute(&format!("DROP DATABASE {database}"))
            .unwrap();
    }
    seconds
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    let work = "A CQ at 1m, a day behind: seconds";
    figures.add(
        work,
        "ConfigNode",
        Target::RatioAtMost(0.05),
        stage.both(trial),
    );
}
