//! `cq-shim doctor`, and the search for strays.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::catalog::StrayKind;
use iotdb_cq_shim::internals::sql::wrapper;
use serde_json::Value;

use crate::assert_says;
use crate::support::stand_in::*;
use crate::support::wait_until;

/// The findings of the checks that fail, by name. Each has a remedy, and the exit status is 1.
#[track_caller]
pub fn failures(shim: &Shim) -> BTreeMap<String, String> {
    let (json, _) = shim.spawn(&["doctor", "--json"]).output(1);
    let checks: Vec<Value> = serde_json::from_str(&json).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let failed = checks.iter().filter(|check| check["verdict"] == "fail");
    failed
        .inspect(|check| assert!(check["remedy"].is_string(), "{check}"))
        .map(|check| (text(&check["name"]), text(&check["finding"])))
        .collect()
}

#[track_caller]
fn assert_only_failure(shim: &Shim, check: &str, finding: &str) {
    let failures = failures(shim);
    assert_eq!(Vec::from_iter(failures.keys()), [check], "{failures:?}");
    assert_says(&failures[check], finding);
}

#[test]
fn a_sound_deployment_passes_and_a_stopped_shim_does_not() {
    let (_rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    let report = shim.succeeds(&["doctor"]);
    assert_says(&report, format!("the registered {}", shim.endpoint));
    assert_says(&report, "1 Running and reachable, version 2.0.1-beta");
    assert_says(&report, "ms, binary protocol");
    assert_says(&report, "1 on time, 0 paused");

    shim.process.kill();
    assert_only_failure(&shim, "shim", "no cq-shim is running");
}

#[test]
fn a_shim_that_datanodes_bypass_fails() {
    let rig = Rig::new(1, 1);
    let elsewhere = Rig::new(1, 0);
    let registered = elsewhere.config_nodes.registered(0);
    rig.config_nodes.raft().cluster.members.config_nodes[0].internal = registered.clone();
    let shim = rig.leading_shim(&[]);
    assert_only_failure(&shim, "endpoint", &format!("DataNodes go to {registered}"));
}

#[test]
fn nodes_that_are_down_fail() {
    let rig = Rig::new(1, 2);
    let shim = rig.leading_shim(&[]);
    rig.data_nodes.stop(1);
    let down = &rig.data_nodes.endpoints()[1];
    assert_only_failure(&shim, "datanodes", &format!("{down} can't be reached"));
    rig.config_nodes.stop(0);
    let upstream = shim.status().upstream;
    assert_says(&failures(&shim)["confignodes"], upstream);
}

#[test]
fn a_confignode_that_was_never_reached_is_not_blamed_on_other_shims() {
    let rig = Rig::new(1, 1);
    rig.config_nodes.stop(0);
    let shim = rig.shim(0, &[]);
    wait_until("the report", || shim.status().discovery_error.is_some());
    let (report, _) = shim.spawn(&["doctor"]).output(1);
    assert_says(&report, "Remedy: start the ConfigNodes");
    assert_says(&report, "skip  gate");
    assert_says(&report, "unknown until a shim leads");
}

#[test]
fn cqs_that_fail_or_lag_are_named() {
    let (rig, shim) = Rig::solo(&[]);
    rig.data_nodes.script(|call| match &*call.request.cq_id {
        "denied" => Reply::Fail(803),
        _ => Reply::Hold,
    });
    shim.create(hourly("denied"));
    shim.create(hourly("slow"));
    rig.pass_hours(3, &shim);
    wait_until("a failure", || shim.cq("denied").failures > 0);
    let finding = r#""denied" is failing (803: as scripted), "slow" is 3 windows behind"#;
    assert_only_failure(&shim, "cqs", finding);
}

#[test]
fn strays_of_each_kind_are_found_and_logged() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(hourly("twice"));
    for request in [hourly("twice"), hourly("harmless"), monthly("flattened")] {
        rig.config_nodes.hold_cq(request);
    }
    let wrapped = wrapper::wrap(&monthly("wrapped").sql).unwrap();
    let id = wrapped.sql().split('`').nth(1).unwrap().to_owned();
    let sql = wrapped.sql().to_owned();
    rig.config_nodes.raft().cqs.insert(id.clone(), sql);

    let strays = shim.admin().strays().unwrap().into_iter();
    let expected = [
        (id.clone(), StrayKind::Wrapped),
        ("flattened".to_owned(), StrayKind::Flattened),
        ("twice".to_owned(), StrayKind::OnBothSides),
    ];
    let found = Vec::from_iter(strays.map(|stray| (stray.id, stray.kind)));
    assert_eq!(found, expected);
    assert_only_failure(&shim, "strays", "30-day months");
    shim.restart();
    wait_until("the log", || {
        shim.process.log().matches("stray: ").count() >= 3
    });

    for (id, _) in expected {
        shim.drop_cq(&id);
    }
    assert_eq!(shim.shown(), ["harmless"]);
    shim.succeeds(&["doctor"]);
}
