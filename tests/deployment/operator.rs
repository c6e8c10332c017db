//! What an operator sees of a shim, through its commands.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::admin::Client;
use iotdb_cq_shim::internals::engine::CqStatus;
use iotdb_cq_shim::internals::lab::{Cluster, Shim, poll};
use iotdb_cq_shim::internals::leader::Status;
use iotdb_cq_shim::internals::proxy::Transfer;
use iotdb_cq_shim::internals::wire::{Endpoint, Protocol};
use serde_json::Value as Json;

use crate::support::PATIENCE;
use crate::support::stand_in::Caller;

pub fn shim_cqs(shim: &Shim) -> Vec<CqStatus> {
    serde_json::from_str(&shim.run(&["list", "--json"]).unwrap()).unwrap()
}

pub fn status(shim: &Shim) -> Status {
    Client::open(&shim.data_dir()).unwrap().status().unwrap()
}

pub fn caller(endpoint: &Endpoint) -> Caller {
    Caller::to(endpoint, Protocol::Binary)
}

/// The ids in the shim's catalog, and those listed at the ConfigNode's own port.
pub fn places(cluster: &Cluster, shim: &Shim) -> (Vec<String>, Vec<String>) {
    let ours = shim_cqs(shim).into_iter().map(|cq| cq.id).collect();
    (ours, caller(cluster.config_nodes[0].endpoint()).shown())
}

/// Runs `adopt` or `handback`, and returns what it says of each CQ.
pub fn transfer(shim: &Shim, args: &[&str]) -> BTreeMap<String, Transfer> {
    let output = shim.command(args).arg("--json").output().unwrap();
    let transfers: Vec<Transfer> =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let all_done = transfers.iter().all(|transfer| transfer.done);
    assert_eq!(output.status.code(), Some(if all_done { 0 } else { 1 }));
    let by_id = |transfer: Transfer| (transfer.id.clone(), transfer);
    transfers.into_iter().map(by_id).collect()
}

/// The finding of each check that `doctor` fails.
pub fn failed_checks(shim: &Shim) -> BTreeMap<String, String> {
    let output = shim.command(&["doctor", "--json"]).output().unwrap();
    let checks: Vec<Json> = serde_json::from_slice(&output.stdout).unwrap();
    let text = |check: &Json, key| check[key].as_str().unwrap().to_owned();
    let failed = checks.iter().filter(|check| check["verdict"] == "fail");
    let failed: BTreeMap<_, _> = failed
        .map(|check| (text(check, "name"), text(check, "finding")))
        .collect();
    assert_eq!(output.status.success(), failed.is_empty());
    failed
}

/// A node's status and a CQ's last error take a moment to clear after a restart.
#[track_caller]
pub fn assert_doctor_passes(shim: &Shim) {
    let passes = || failed_checks(shim).is_empty().then_some(());
    let passed = poll(PATIENCE, passes);
    assert!(passed.is_some(), "{:?}", failed_checks(shim));
}
