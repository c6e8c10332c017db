//! How punctual a CQ at EVERY 1s stays during the hourly backfill, on a real DataNode.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use iotdb_cq_shim::internals::admin;
use iotdb_cq_shim::internals::cq::RunResult;

use crate::backfill::{PEER, Period};
use crate::cqs::{MINUTE_MS, now_ms};
use crate::figures::{Figures, Target, quantile};
use crate::meters::{Meters, even_edges};
use crate::stage::{Side, Stage};
use crate::support::wait_until;
use crate::year::YEAR;

const SECOND_MS: i64 = 1_000;
const METER: Meters = Meters {
    database: "root.live",
    count: 1,
    step_ms: SECOND_MS,
};
/// The readings are written beforehand, for longer than a trial takes.
const AHEAD_MS: i64 = 20 * MINUTE_MS;
/// A history keeps 100 runs.
const LOOK_INTERVAL: Duration = Duration::from_secs(30);

/// Successful runs: the end of the window, and when the DataNode answered.
type Runs = BTreeSet<(i64, i64)>;

fn runs(admin: &admin::Client, id: &str) -> Runs {
    let runs = admin.history(id).unwrap().runs.into_iter();
    let succeeded = runs.filter(|run| run.result == RunResult::Succeeded);
    succeeded.map(|run| (run.end.0, run.finished.0)).collect()
}

/// Calls `work`, and returns when it worked and the runs up to the first that was due after it.
fn watch(admin: &admin::Client, id: &str, work: impl FnOnce() -> Range<i64>) -> (Range<i64>, Runs) {
    let (working, worked) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut seen = Runs::new();
            while worked.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                seen.extend(runs(admin, id));
            }
            seen
        });
        let during = work();
        drop(working);
        let mut seen = watcher.join().unwrap();
        wait_until("the live CQ", || {
            seen.extend(runs(admin, id));
            seen.last().is_some_and(|(end, _)| *end > during.end)
        });
        (during, seen)
    })
}

fn whole_seconds(time_ms: i64) -> i64 {
    time_ms - time_ms % SECOND_MS
}

fn lateness_p99_ms(stage: &mut Stage, side: Side) -> f64 {
    let (mut session, admin, id) = (stage.session("UTC"), stage.admin(), stage.fresh_name());
    let (target, from) = (format!("root.{id}"), whole_seconds(now_ms()));
    METER.load(&mut session, from - SECOND_MS..from + AHEAD_MS);
    METER.prepare(&mut session, &target, from);
    let body = METER.sums(&target, "1s");
    let create = format!("CREATE CQ {id} RESAMPLE EVERY 1s BEGIN {body} END");
    session.execute(&create).unwrap();
    wait_until("the live CQ", || !runs(&admin, &id).is_empty());

    let (during, runs) = watch(&admin, &id, || Period::Hour.trial(stage, side, YEAR).during);
    let windows = whole_seconds(during.start)..whole_seconds(during.end) + SECOND_MS;
    let edges = even_edges(&windows, SECOND_MS);
    METER.check(&mut session, &target, &edges);
    session.execute(&format!("DROP CQ {id}")).unwrap();
    session.execute(&format!("DROP DATABASE {target}")).unwrap();

    // One run may catch up on several windows, and each of them counts.
    let lateness = |&due: &i64| (runs.range((due, 0)..).next().unwrap().1 - due) as f64;
    quantile(edges[1..].iter().map(lateness).collect(), 0.99)
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    if stage.round == 1 {
        Period::Hour.warm_up(stage);
    }
    let work = "A CQ at 1s during the hourly backfill: p99 lateness, ms";
    figures.add(
        work,
        PEER,
        Target::Under(1_000.0),
        stage.both(lateness_p99_ms),
    );
}
