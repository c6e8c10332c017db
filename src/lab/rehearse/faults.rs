//! The steps in which something is killed.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::report::{NO_CONFIG_NODE, Outage};
use super::run::Run;
use super::traffic::cq_ids;
use super::upgrade::expect_in_catalog;
use super::workload::{Cq, next_tick};
use super::{Halt, Leadership, PATIENCE, now_ms, require, seconds, wait_for};
use crate::cq::Reason;
use crate::engine::ToDo;
use crate::lab::{LabError, Shim, Signal, Value};
use crate::wire::code;

/// Time enough to create a CQ before its BOUNDARY.
const BOUNDARY_AHEAD_MS: i64 = 8_000;
/// The leader is killed this long before windows fall due, so that work waits for the next one.
const KILL_AHEAD_MS: i64 = 100;
/// Time enough for a CREATE to reach a frozen shim, and less than its lease in etcd lasts.
const FREEZE: Duration = Duration::from_secs(1);
/// A point that is this recent may reach its second copy only after a FLUSH.
const REPLICATION_LAG_MS: i64 = 1_000;

pub fn kill_raft_leader(run: &mut Run) -> Result<(), Halt> {
    let (killed, killed_ms) = (run.stage.raft_leader()?, now_ms());
    run.stage.cluster.config_nodes[killed].kill();
    let next = run.stage.raft_leader()?;
    run.excuse(Outage::RaftLeader, killed_ms);
    let took = seconds(now_ms() - killed_ms);
    let (killed_number, next_number) = (killed + 1, next + 1);
    run.note(format!(
        "ConfigNode {next_number} took over from {killed_number} after {took}"
    ));
    run.settle()?;
    run.stage.cluster.config_nodes[killed].start()?;
    Ok(run.stage.cluster.wait_until_running()?)
}

/// A month's only window falls due while no shim leads.
pub fn kill_leading_shim(run: &mut Run) -> Result<(), Halt> {
    let sent_ms = now_ms();
    let due_ms = next_tick(sent_ms + BOUNDARY_AHEAD_MS);
    let monthly = Cq::monthly(due_ms);
    let sql = monthly.create();
    let created = run.stage.sql_port(run.stage.shims.len() - 1).execute(&sql);
    created.map_err(|cause| Halt::Statement { sql, cause })?;
    run.created(monthly, sent_ms);
    require(now_ms() < due_ms, || {
        "the monthly CQ's CREATE took until after its BOUNDARY".to_owned()
    })?;

    let shim = run.stage.leading_shim()?;
    let until_kill_ms = due_ms - KILL_AHEAD_MS - now_ms();
    thread::sleep(Duration::from_millis(until_kill_ms.try_into().unwrap_or(0)));
    replace_leader(run, shim, now_ms()).map(drop)
}

/// The shim is frozen first, so the statement is sure to be unanswered when it dies.
pub fn kill_during_create(run: &mut Run) -> Result<(), Halt> {
    let (cq, shim) = (Cq::LAST_QUARTER, run.stage.leading_shim()?);
    let mut client = run.stage.client(run.steady_node);
    // Logging in may need the shim, and is not the statement to be interrupted.
    cq_ids(&mut client)?;
    let sent_ms = now_ms();
    run.stage.shims[shim].signal(Signal::STOP);
    let (reply, answer) = mpsc::channel();
    thread::spawn(move || reply.send(client.execute(&cq.create())).ok());
    if let Ok(early) = answer.recv_timeout(FREEZE) {
        let problem = format!("the CREATE didn't wait for the frozen shim, and got {early:?}");
        return Err(Halt::Unmet(problem));
    }
    let hid_raft_leader = replace_leader(run, shim, sent_ms)?;

    let answer = answer.recv_timeout(PATIENCE);
    let answer = answer.map_err(|_| Halt::Unmet("the CREATE got no answer".to_owned()))?;
    let ids = wait_for("SHOW CQS", || Ok(cq_ids(&mut run.operator)?))?;
    let times = ids.iter().filter(|id| *id == cq.id).count();
    let told = match &answer {
        Ok(_) => "was acknowledged".to_owned(),
        Err(cause) => format!("failed ({cause})"),
    };
    let outcome = format!("the CREATE {told}, and its CQ is listed {times} time(s)");
    if !is_sound(answer.err().as_ref(), times, hid_raft_leader) {
        return Err(Halt::Unmet(outcome));
    }
    match times {
        0 => run.create(cq)?,
        _ => run.created(cq, sent_ms),
    }
    run.note(outcome);
    expect_in_catalog(run, &run.live_cqs())
}

/// Whether an interrupted CREATE may end with this error, or none, and its CQ listed so often.
fn is_sound(error: Option<&LabError>, times: usize, hid_raft_leader: bool) -> bool {
    match error {
        None => times == 1,
        // The DataNode repeated a statement whose first try was stored.
        Some(LabError::Refused { code, .. }) if *code == code::CQ_ALREADY_EXIST => times == 1,
        Some(LabError::Refused { message, .. }) => {
            hid_raft_leader && message.contains(NO_CONFIG_NODE) && times <= 1
        }
        Some(_) => false,
    }
}

/// Kills the leading shim and starts it again, as a supervisor would. With etcd it stays down
/// until another shim leads. Returns whether it stood before the Raft leader.
fn replace_leader(run: &mut Run, shim: usize, down_since_ms: i64) -> Result<bool, Halt> {
    run.stage.shims[shim].kill();
    let killed_ms = now_ms();
    let next = match run.stage.leadership {
        Leadership::Owner => "it was restarted".to_owned(),
        Leadership::Etcd => format!("shim {} took over", run.stage.leading_shim()? + 1),
    };
    run.stage.shims[shim].restart()?;
    let resumed_ms = wait_for("runs to resume", || {
        let logs = run.stage.shims.iter().map(Shim::log);
        let ends = logs.flat_map(|log| run.runs_in(&log)).map(|r| r.ended_ms);
        let first = ends.filter(|&ended_ms| ended_ms > killed_ms).min();
        first.ok_or_else(|| Halt::Unmet("no shim has logged one".to_owned()))
    })?;
    let hid_raft_leader = run.stage.raft_leader()? == shim;
    let place = if hid_raft_leader {
        run.excuse(Outage::RaftLeader, down_since_ms);
        "the Raft leader"
    } else {
        "a Raft follower"
    };
    run.note_resumption(resumed_ms - killed_ms);
    let (number, took) = (shim + 1, seconds(resumed_ms - killed_ms));
    run.note(format!(
        "shim {number} stood before {place}; {next}, and runs resumed {took} after the kill"
    ));
    wait_for_reruns(run)?;
    Ok(hid_raft_leader)
}

/// The CQs and the clients must get by without it before it is started again.
pub fn kill_data_node(run: &mut Run) -> Result<(), Halt> {
    let killed = 1 - run.steady_node;
    let regions = run.execute("SHOW DATA REGIONS")?;
    let leader = Value::Text("Leader".to_owned());
    let mut copies = regions.iter().filter(|row| run.stage.is_on(row, killed));
    let leads = copies.any(|row| row.values.contains(&leader));
    let copy = if leads { "leading" } else { "following" };
    // This keeps the source and the writer's earlier points, which only the rehearsal could write
    // again. Each CQ that has a window due then writes a row that only the shim can save.
    let flushed_ms = now_ms();
    run.execute("FLUSH")?;
    run.settle()?;
    let killed_ms = now_ms();
    run.stage.cluster.data_nodes[killed].kill();
    run.unflushed_ms = Some(flushed_ms - REPLICATION_LAG_MS..=now_ms());
    run.settle()?;
    run.excuse(Outage::DataNode, killed_ms);
    let (number, took) = (killed + 1, seconds(now_ms() - killed_ms));
    run.note(format!(
        "DataNode {number} held the {copy} copy of the data; all ran without it after {took}"
    ));
    run.stage.cluster.data_nodes[killed].start()?;
    run.stage.cluster.wait_until_running()?;
    wait_for_reruns(run)?;
    run.note("the windows since the shim's last flush ran again".to_owned());
    Ok(())
}

/// After a kill, every window that the shim has not flushed runs again.
fn wait_for_reruns(run: &Run) -> Result<(), Halt> {
    wait_for("the unflushed windows to run again", || {
        let listed = run.stage.admin(run.stage.leading_shim()?)?.list()?;
        let is_lost = |periods: &ToDo| periods.reason == Reason::Crash;
        let busy = listed.iter().find(|cq| cq.to_do.iter().any(is_lost));
        busy.map_or(Ok(()), |cq| {
            Err(Halt::Unmet(format!(
                "CQ {} has yet to run {:?}",
                cq.id, cq.to_do
            )))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_create_may_fail_only_as_the_outage_explains() {
        let refused = |code, message: &str| {
            let message = message.to_owned();
            Some(LabError::Refused { code, message })
        };
        let exists = || refused(code::CQ_ALREADY_EXIST, "has already been created");
        let unreached = || refused(code::EXECUTE_STATEMENT_ERROR, NO_CONFIG_NODE);
        let unavailable = refused(code::EXECUTE_STATEMENT_ERROR, "catalog is unavailable");
        for (error, times, hid_raft_leader, sound) in [
            (None, 1, false, true),
            (None, 0, true, false),
            (None, 2, true, false),
            (exists(), 1, false, true),
            (exists(), 0, true, false),
            (unreached(), 0, true, true),
            (unreached(), 1, true, true),
            (unreached(), 0, false, false),
            (unavailable, 0, true, false),
        ] {
            let judged = is_sound(error.as_ref(), times, hid_raft_leader);
            assert_eq!(judged, sound, "{error:?} {times} {hid_raft_leader}");
        }
    }
}
