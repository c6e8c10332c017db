//! `--owner`: one shim keeps the catalog, and the others bring statements to it.

use std::{fs, thread};

use iotdb_cq_shim::internals::wire::code;

use crate::doctor::failures;
use crate::support::stand_in::*;
use crate::support::wait_until;
use crate::{assert_refusal, assert_says};

/// A shim before each ConfigNode, all with this one as their owner.
pub fn owned_by(rig: &Rig, owner: usize) -> Vec<Shim> {
    let owner = rig.config_nodes.registered(owner);
    rig.shims(|_| vec!["--owner".to_owned(), owner.to_string()])
}

#[test]
fn statements_follow_the_raft_leader_and_runs_stay_with_the_owner() {
    let rig = Rig::new(3, 1);
    rig.config_nodes.raft().leader = 1;
    let shims = owned_by(&rig, 0);
    let redirect = rig.config_nodes.raft().redirect();
    assert_eq!(shims[0].try_create(monthly("cq")).unwrap(), redirect);
    shims[1].create(monthly("cq"));
    shims[1].create(hourly("fixed"));
    assert_eq!(shims[0].owned(), ["cq"]);
    assert_eq!(rig.config_nodes.cq_ids(), ["fixed"]);
    assert_says(shims[1].spawn(&["handback"]).output(1).0, "a calendar CQ");

    rig.config_nodes.raft().leader = 2;
    assert_eq!(shims[2].shown(), ["cq", "fixed"]);
    for namesake in [monthly("cq"), hourly("cq"), monthly("fixed")] {
        let refusal = shims[2].try_create(namesake).unwrap();
        assert_eq!(refusal.code, code::CQ_ALREADY_EXIST);
    }
    rig.pass_hours(24 * 50, &shims[0]);
    assert_eq!(rig.settled_windows("cq", &shims[0]), months(1..3));
    for shim in &shims {
        shim.succeeds(&["doctor"]);
    }
    shims[2].drop_cq("cq");
    assert_eq!(shims[2].try_drop("cq").unwrap().code, code::NO_SUCH_CQ);
    assert!(shims[0].owned().is_empty());
}

#[test]
fn while_the_owner_is_down_its_cqs_wait_and_fixed_ones_can_be_created() {
    let rig = Rig::new(2, 1);
    rig.config_nodes.raft().leader = 1;
    let mut shims = owned_by(&rig, 0);
    let (mut other, mut owner) = (shims.remove(1), shims.remove(0));
    other.create(monthly("cq"));
    wait_until("a greeting", || other.status().cq_count == Some(1));
    owner.process.kill();
    rig.clock.set(at("2024-04-15"));
    // What it knows of the owner's catalog must outlast it.
    assert!(other.process.stop().unwrap().success());
    other.process.restart().unwrap();

    let caller = rig.caller(1);
    let refusals = thread::scope(|scope| {
        [
            scope.spawn(|| caller.try_create(monthly("new")).unwrap()),
            scope.spawn(|| caller.try_drop("cq").unwrap()),
            scope.spawn(|| caller.show().status),
        ]
        .map(|asked| asked.join().unwrap())
    });
    let cause = format!("the owner {} is unreachable", owner.endpoint);
    for refusal in &refusals {
        assert_refusal(refusal, code::EXECUTE_STATEMENT_ERROR, &cause);
    }
    assert_says(&failures(&other)["store"], cause);
    other.create(hourly("fixed"));
    assert_eq!(rig.config_nodes.cq_ids(), ["fixed"]);
    assert!(rig.data_nodes.calls().is_empty());

    owner.restart();
    assert_eq!(rig.settled_windows("cq", &owner), months(1..4));
    wait_until("the owner to be seen", || other.status().leader.is_some());
    assert_eq!(other.shown(), ["cq", "fixed"]);
}

#[test]
fn a_shim_that_was_down_during_a_create_does_not_deny_the_cq() {
    let rig = Rig::new(2, 1);
    let mut shims = owned_by(&rig, 0);
    let (mut other, mut owner) = (shims.remove(1), shims.remove(0));
    let memory = other.process.data_dir().join("cluster.json");
    wait_until("the empty catalog to be remembered", || {
        fs::read_to_string(&memory).is_ok_and(|json| json.contains(r#""catalog_is_empty": true"#))
    });
    other.process.kill();
    owner.create(monthly("cq"));
    owner.process.kill();
    rig.config_nodes.raft().leader = 1;
    other.process.restart().unwrap();

    let refusal = rig.caller(1).show().status;
    assert_refusal(&refusal, code::EXECUTE_STATEMENT_ERROR, "is unreachable");
}

#[test]
fn the_owner_starts_and_runs_while_its_own_confignode_is_down() {
    let rig = Rig::new(2, 1);
    rig.config_nodes.raft().leader = 1;
    let mut shims = owned_by(&rig, 0);
    shims[1].create(monthly("cq"));
    rig.config_nodes.stop(0);
    rig.clock.set(at("2024-02-15"));
    shims[0].restart();
    assert_eq!(rig.windows("cq", 1)[..1], months(1..2));
    wait_until("the owner to be seen", || {
        shims[1].status().leader.is_some()
    });
    shims[1].drop_cq("cq");
}

#[test]
fn before_the_owner_has_a_shim_the_others_behave_as_stock() {
    let rig = Rig::new(2, 1);
    let owner = rig.config_nodes.registered(1).to_string();
    let shim = rig.shim(0, &["--owner", &owner]);
    wait_until("the greeting", || {
        (shim.status().gate_cause).is_some_and(|cause| cause.contains(&owner))
    });
    shim.create(hourly("fixed"));
    assert_eq!(shim.shown(), ["fixed"]);
    assert_eq!(shim.try_drop("other").unwrap().code, code::NO_SUCH_CQ);
    shim.drop_cq("fixed");
}

#[test]
fn cqs_left_behind_by_a_change_of_owner_fail_the_doctor() {
    let rig = Rig::new(2, 1);
    let mut shims = owned_by(&rig, 0);
    shims[0].create(monthly("cq"));
    let owner = rig.config_nodes.registered(1);
    for shim in &mut shims {
        shim.process.options.args = vec!["--owner".to_owned(), owner.to_string()];
        shim.process.restart().unwrap();
    }
    wait_until("the new owner", || {
        shims[0].status().leader.as_ref() == Some(&owner)
    });
    assert_says(
        &failures(&shims[0])["store"],
        "holds 1 CQ(s), and is not the catalog in use",
    );
}
