//! `cq-shim doctor`, and the search for strays.

use std::collections::BTreeMap;
use std::sync::Arc;

use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::lab::free_endpoint;
use iotdb_cq_shim::internals::proxy::StrayKind;
use iotdb_cq_shim::internals::sql::wrapper;
use iotdb_cq_shim::internals::wire::stand_in::record;
use iotdb_cq_shim::internals::wire::{
    Fields, Message, Protocol, SqlExecuteStatementResult, Value as Field,
};
use serde_json::Value;

use crate::support::stand_in::*;
use crate::support::wait_until;
use crate::{assert_refusal, assert_says};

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
    assert_says(&report, "leads to 1 of 1 DataNodes");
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
    let failures = failures(&shim);
    assert_eq!(Vec::from_iter(failures.keys()), ["endpoint", "gate"]);
    assert_says(
        &failures["endpoint"],
        format!("DataNodes go to {registered}"),
    );

    let sql_port = Caller::to(shim.process.sql_endpoint(), Protocol::Binary);
    let request = record([
        (1, Field::I64(1)),
        (2, monthly("cq").sql.as_str().into()),
        (3, Field::I64(1)),
    ]);
    let reply = sql_port.call("executeStatementV2", &Fields(vec![(1, request)]));
    let SqlExecuteStatementResult { result_value } = reply.unwrap();
    let cause = format!("{registered} is this shim's ConfigNode, but DataNodes reach it past");
    assert_refusal(&result_value.unwrap().status, 301, cause);
}

#[test]
fn a_sql_port_that_leads_nowhere_or_to_tls_fails() {
    let (rig, shim) = Rig::solo(&[]);
    let client = free_endpoint().unwrap();
    rig.config_nodes.raft().cluster.members.data_nodes[0].client = Some(client.clone());
    wait_until("the address", || {
        shim.status().data_nodes[0].client.as_ref() == Some(&client)
    });
    assert_only_failure(&shim, "sql-port", &format!("(tried {client})"));
    let alert = Arc::new(|_: &Message, _: &[u8]| Some(vec![0x15, 3, 3, 0, 2, 2, 10]));
    let _tls = Server::at(client, Protocol::Binary, alert);
    assert_only_failure(&shim, "sql-port", "takes only TLS");
}

#[test]
fn a_restart_after_a_drop_is_advised_only_where_it_is_needed() {
    let (rig, shim) = Rig::solo(&[]);
    rig.config_nodes.hold_cq(monthly("flattened"));
    for (version, is_advised) in [("2.0.12", false), ("2.0.1-beta", true)] {
        rig.config_nodes.raft().cluster.set_version(version);
        wait_until("the version", || {
            shim.status().data_nodes[0].version.as_deref() == Some(version)
        });
        let (report, _) = shim.spawn(&["doctor"]).output(1);
        assert_eq!(
            report.contains("restart the leading"),
            is_advised,
            "{report}"
        );
    }
}

#[test]
fn a_release_that_hides_its_ttls_or_privileges_is_named() {
    let (rig, shim) = Rig::solo(&[]);
    for (version, hides) in [
        ("1.2.2", [true; 2]),
        ("1.3.2", [true, false]),
        ("1.3.3", [false; 2]),
    ] {
        rig.config_nodes.raft().cluster.set_version(version);
        wait_until("the version", || {
            shim.status().data_nodes[0].version.as_deref() == Some(version)
        });
        let (report, _) = shim.spawn(&["doctor"]).output(0);
        let warnings = ["can't read this IoTDB's TTLs", "nor its privileges"];
        assert_eq!(warnings.map(|one| report.contains(one)), hides, "{report}");
    }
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
    let finding =
        r#""denied" is failing (803: as scripted), "slow" is behind (3 window(s) are overdue)"#;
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

#[test]
fn a_stored_cq_that_does_not_nest_with_one_of_the_config_node_is_found() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(reading(
        "root.weeks.m1",
        "root.months.m1",
        monthly("months"),
    ));
    let weeks = fixed("weeks", "7d", 7 * 24 * HOUR_MS);
    rig.config_nodes
        .hold_cq(between("root.plant.m1", "root.weeks.m1", weeks));
    shim.restart();
    shim.wait_for_health("months", Health::AtRisk);
    assert_only_failure(&shim, "cqs", "CQ weeks");
    shim.drop_cq("weeks");
    shim.admin().strays().unwrap();
    shim.wait_for_health("months", Health::Ok);
}
