//! The steps of the way in and of the way out.

use std::collections::BTreeSet;

use super::report::Outage;
use super::run::Run;
use super::stage::{CONFIG_NODES, Stage};
use super::workload::Cq;
use super::{Halt, now_ms, require, wait_for};
use crate::engine::CqStatus;
use crate::lab::LabError;

pub fn create_stock_cqs(run: &mut Run) -> Result<(), Halt> {
    for cq in [Cq::TUMBLING, Cq::SLIDING, Cq::FLATTENED] {
        run.create(cq)?;
    }
    run.start_traffic();
    Ok(())
}

pub fn put_shim_in(run: &mut Run, node: usize) -> Result<(), Halt> {
    restart_config_node(run, node, Stage::install)?;
    if node + 1 < CONFIG_NODES {
        return expect_refusal(run, node);
    }
    for shim in 0..CONFIG_NODES {
        wait_for("the gate to open", || {
            let cause = run.stage.admin(shim)?.status()?.gate_cause;
            cause.map_or(Ok(()), |cause| Err(Halt::Unmet(cause)))
        })?;
    }
    run.create(Cq::LAST_MONTH)?;
    run.note("the gate is open, and the calendar CQ is accepted".to_owned());
    Ok(())
}

/// It asks on the SQL port, since a Raft leader that has no shim yet would take the statement.
fn expect_refusal(run: &mut Run, shim: usize) -> Result<(), Halt> {
    let missing = (shim + 1..CONFIG_NODES).map(|node| run.stage.registered(node).to_string());
    let missing: Vec<_> = missing.collect();
    let mut client = run.stage.sql_port(shim);
    let refusal = wait_for(
        "a refusal that names the nodes with no shim",
        || match client.execute(&Cq::LAST_MONTH.create()) {
            Ok(_) => Ok(None),
            Err(LabError::Refused { message, .. })
                if missing.iter().all(|node| message.contains(node)) =>
            {
                Ok(Some(message))
            }
            Err(other) => Err(other.into()),
        },
    )?;
    let accepted = || Halt::Unmet("a calendar CQ got through the closed gate".to_owned());
    let refusal = refusal.ok_or_else(accepted)?;
    run.note(format!("a calendar CQ is refused: {refusal}"));
    Ok(())
}

pub fn adopt(run: &mut Run) -> Result<(), Halt> {
    // The last one to be stopped has the freshest snapshot.
    let home = run.stage.cluster.config_nodes[CONFIG_NODES - 1].home();
    let leader = &run.stage.shims[run.stage.leading_shim()?];
    leader.run(&["adopt", &home.to_string_lossy()])?;
    expect_in_catalog(run, &run.live_cqs())?;
    // The rows can't tell, since the ConfigNode has written them already.
    wait_for("the adopted CQs to catch up", || {
        let listed = run.stage.admin(run.stage.leading_shim()?)?.list()?;
        let due: u64 = listed.iter().map(|cq| cq.due).sum();
        require(due == 0, || format!("{due} windows are due"))
    })?;
    run.note("the windows since the snapshot ran again".to_owned());
    run.note("the adopted CQ still has 180 days for its 6mo".to_owned());
    Ok(())
}

/// The same statement as before, which now gets real months.
pub fn fix_flattened(run: &mut Run) -> Result<(), Halt> {
    run.drop_cq(Cq::FLATTENED.id)?;
    run.create(Cq::HALF_YEAR)?;
    expect_in_catalog(run, &run.live_cqs())
}

pub fn hand_back(run: &mut Run) -> Result<(), Halt> {
    for cq in run.live_cqs().into_iter().filter(Cq::is_calendar) {
        run.drop_cq(cq.id)?;
    }
    run.stage.shims[run.stage.leading_shim()?].run(&["handback"])?;
    run.note("the calendar CQs were dropped first, since a ConfigNode can't run them".to_owned());
    expect_in_catalog(run, &[])
}

pub fn take_shim_out(run: &mut Run, node: usize) -> Result<(), Halt> {
    restart_config_node(run, node, |stage| stage.uninstall(node))
}

/// The catalog holds just these CQs, each of the right kind, and the ConfigNodes none of them.
pub fn expect_in_catalog(run: &Run, cqs: &[Cq]) -> Result<(), Halt> {
    let (listed, strays) = wait_for("the catalog", || {
        let admin = run.stage.admin(run.stage.leading_shim()?)?;
        Ok((admin.list()?, admin.strays()?))
    })?;
    let kind = |cq: &CqStatus| (cq.id.clone(), cq.calendar);
    let listed: Vec<_> = listed.iter().map(kind).collect();
    let wanted = cqs.iter().map(|cq| (cq.id.to_owned(), cq.is_calendar()));
    let wanted: BTreeSet<_> = wanted.collect();
    require(listed.iter().eq(&wanted) && strays.is_empty(), || {
        format!("the catalog has (id, calendar) {listed:?} and strays {strays:?}, not {wanted:?}")
    })
}

fn restart_config_node(
    run: &mut Run,
    node: usize,
    meanwhile: impl FnOnce(&mut Stage) -> Result<(), Halt>,
) -> Result<(), Halt> {
    let (led, stopped_ms) = (run.stage.raft_leader()? == node, now_ms());
    run.stage.cluster.config_nodes[node].stop()?;
    meanwhile(&mut run.stage)?;
    run.stage.cluster.config_nodes[node].spawn()?;
    if led {
        run.stage.raft_leader()?;
        run.excuse(Outage::RaftLeader, stopped_ms);
        run.note("its ConfigNode was the Raft leader".to_owned());
    }
    Ok(run.stage.cluster.wait_until_running()?)
}
