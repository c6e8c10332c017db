//! The rehearsal: a rolling upgrade of a real cluster, its failures and the roll-back, under load.

mod faults;
mod report;
mod restart;
mod run;
mod runs;
mod stage;
mod traffic;
mod upgrade;
mod workload;

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

pub use self::report::{Report, StepReport};
use self::run::Run;
use self::stage::{CONFIG_NODES, Stage};
use super::LabError;
use crate::calendar::Precision;

/// For anything that must happen. Only a fault, or a machine far overloaded, comes near it.
const PATIENCE: Duration = Duration::from_secs(120);
/// Most checks are statements, which shouldn't add much to the load that is measured.
const CHECK_PAUSE: Duration = Duration::from_millis(200);

/// How the shims choose their leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Leadership {
    Owner,
    Etcd,
}

impl Leadership {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Owner => "--owner",
            Self::Etcd => "--etcd",
        }
    }
}

/// Why the rehearsal can't go on.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error(transparent)]
    Lab(#[from] LabError),
    #[error(transparent)]
    Admin(#[from] crate::admin::ClientError),
    #[error("{sql:?} failed: {cause}")]
    Statement { sql: String, cause: LabError },
    #[error("{0}")]
    Unmet(String),
}

/// Rehearses with shims run from `binary`. It fails only if the cluster doesn't start; whatever
/// goes wrong later is in the report.
pub fn rehearse(leadership: Leadership, binary: &Path) -> Result<Report, LabError> {
    let began = Instant::now();
    eprintln!("Starting three ConfigNodes and two DataNodes");
    let mut run = Run::new(Stage::start(leadership, binary)?, began);
    let halt = play(&mut run).err();
    Ok(run.finish(halt))
}

fn play(run: &mut Run) -> Result<(), Halt> {
    run.load()?;
    run.step("stock CQs run", upgrade::create_stock_cqs)?;
    for node in 0..CONFIG_NODES {
        let name = format!("shim {} goes in", node + 1);
        run.step(&name, |run| upgrade::put_shim_in(run, node))?;
    }
    run.step("stock CQs are adopted", upgrade::adopt)?;
    run.step("a CQ with 30-day months is fixed", upgrade::fix_flattened)?;
    let times = run.step("the DataNodes restart in turn", restart::restart_data_nodes)?;
    // This fills the wait for second passes. Killing a shim would run every window again.
    run.step("the Raft leader is killed", faults::kill_raft_leader)?;
    run.step("the restart's rows are counted", |run| {
        restart::count_rows(run, &times)
    })?;
    run.step("the leading shim is killed", faults::kill_leading_shim)?;
    run.step("it is killed during a CREATE", faults::kill_during_create)?;
    run.step("a DataNode is killed", faults::kill_data_node)?;
    run.step("CQs are handed back", upgrade::hand_back)?;
    // The owner is the first in and the last out.
    for node in (0..CONFIG_NODES).rev() {
        let name = format!("shim {} comes out", node + 1);
        run.step(&name, |run| upgrade::take_shim_out(run, node))?;
    }
    Ok(())
}

/// Asks `check` until it succeeds. If it never does, the error holds its last one.
fn wait_for<T>(what: &str, mut check: impl FnMut() -> Result<T, Halt>) -> Result<T, Halt> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check() {
            Ok(value) => return Ok(value),
            Err(last) if Instant::now() >= deadline => {
                return Err(Halt::Unmet(format!("gave up waiting for {what}: {last}")));
            }
            Err(_) => thread::sleep(CHECK_PAUSE),
        }
    }
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Halt> {
    holds.then_some(()).ok_or_else(|| Halt::Unmet(problem()))
}

/// The clock that IoTDB and the shims schedule by.
fn now_ms() -> i64 {
    Precision::Ms.timestamp(SystemTime::now()).0
}

fn seconds(ms: i64) -> String {
    format!("{:.1} s", ms as f64 / 1000.0)
}
