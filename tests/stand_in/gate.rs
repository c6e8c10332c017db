//! With several ConfigNodes, a shim takes a CQ only while all are behind shims with one catalog.

use std::fs;
use std::time::Instant;

use iotdb_cq_shim::internals::leader::Front;
use iotdb_cq_shim::internals::wire::code;

use crate::doctor::failures;
use crate::owner::owned_by;
use crate::support::stand_in::*;
use crate::support::wait_until;
use crate::{assert_refusal, assert_says};

const REFUSED: i32 = code::EXECUTE_STATEMENT_ERROR;

#[track_caller]
fn wait_for_front(shim: &Shim, node: usize, front: Front) {
    wait_until("the greeting", || {
        let nodes = shim.status().config_nodes;
        nodes.get(node).and_then(|node| node.front) == Some(front)
    });
}

/// The ConfigNodes that the refusal of a calendar CQ names.
#[track_caller]
fn missing(rig: &Rig, shim: &Shim) -> Vec<usize> {
    let refusal = shim.try_create(monthly("refused")).unwrap();
    assert_refusal(&refusal, REFUSED, "not every ConfigNode is behind");
    let is_named = |node: &usize| {
        let endpoint = rig.config_nodes.registered(*node).to_string();
        refusal.to_string().contains(&endpoint)
    };
    (0..rig.config_nodes.count()).filter(is_named).collect()
}

#[test]
fn it_names_each_missing_node_and_opens_with_the_last_shim() {
    let rig = Rig::new(3, 1);
    let owner = rig.config_nodes.registered(0).to_string();
    let args = ["--owner", &owner, "--manage", "all"];
    rig.config_nodes.stop(2);
    let first = rig.leading_shim(&args);
    assert_eq!(missing(&rig, &first), [1, 2]);
    assert_says(&failures(&first)["gate"], "has no shim");
    first.create(hourly("early"));
    assert_eq!(rig.config_nodes.cq_ids(), ["early"]);

    let _second = rig.shim(1, &args);
    wait_until("the second shim", || missing(&rig, &first) == [2]);
    rig.config_nodes.restart(2);
    let _third = rig.shim(2, &args);
    let started = Instant::now();
    wait_until("the gate to open", || first.status().gate_open);
    println!("the gate opened after {:.1?}", started.elapsed());
    first.create(monthly("calendar"));
    first.create(hourly("late"));
    assert_eq!(first.owned(), ["calendar", "late"]);
    first.succeeds(&["doctor"]);
}

#[test]
fn a_passed_node_that_is_down_leaves_it_open_and_one_without_its_shim_closes_it() {
    let rig = Rig::new(2, 1);
    let mut shims = owned_by(&rig, 0);
    let (mut second, mut first) = (shims.remove(1), shims.remove(0));
    second.process.kill();
    wait_for_front(&first, 1, Front::Unreachable);
    first.create(monthly("before"));
    first.restart();
    first.create(monthly("after"));

    rig.config_nodes.return_to_registered_port(1);
    wait_for_front(&first, 1, Front::NoShim);
    assert_eq!(missing(&rig, &first), [1]);
    // The gate governs creation only.
    first.drop_cq("before");
    rig.pass_hours(24 * 20, &first);
    assert_eq!(rig.settled_windows("after", &first), months(1..2));

    // It has to pass anew.
    rig.config_nodes.stop(1);
    wait_for_front(&first, 1, Front::Unreachable);
    assert_eq!(missing(&rig, &first), [1]);
}

#[test]
fn a_confignode_that_joins_closes_it() {
    let rig = Rig::new(2, 1);
    let set_members = |members| rig.config_nodes.raft().cluster.members = members;
    let both = rig.config_nodes.raft().cluster.members.clone();
    let mut first_only = both.clone();
    first_only.config_nodes.pop();
    set_members(first_only.clone());
    let shim = rig.leading_shim(&[]);
    shim.create(monthly("cq"));
    set_members(both);
    wait_for_front(&shim, 1, Front::NoShim);
    assert_eq!(missing(&rig, &shim), [1]);
    set_members(first_only);
    wait_until("the gate to open", || shim.status().gate_open);
}

#[test]
fn two_shims_on_a_sqlite_each_refuse_new_cqs_and_say_why() {
    let rig = Rig::new(2, 1);
    let shims = [rig.shim(0, &[]), rig.shim(1, &[])];
    for (node, shim) in shims.iter().enumerate() {
        rig.config_nodes.raft().leader = node;
        wait_for_front(shim, 1 - node, Front::OtherShim);
        for request in [monthly("cq"), hourly("cq")] {
            let refusal = shim.try_create(request).unwrap();
            assert_refusal(&refusal, REFUSED, "each keep a SQLite catalog of their own");
            assert_says(&refusal, &shims[1 - node].endpoint);
        }
        assert!(shim.relays() && shim.shown().is_empty());
    }
}

#[test]
fn a_copied_data_directory_schedules_nothing_twice() {
    // Whichever has the lower endpoint, the shim that ran first has the true progress.
    for (original_at, copy_at) in [(0, 1), (1, 0)] {
        let rig = Rig::new(2, 1);
        rig.config_nodes.raft().leader = original_at;
        let mut shims = owned_by(&rig, original_at);
        shims[original_at].create(monthly("cq"));
        for shim in &mut shims {
            assert!(shim.process.stop().unwrap().success());
            shim.process.options.args.clear();
        }
        let catalog = |node: usize| shims[node].process.data_dir().join("catalog.sqlite");
        fs::copy(catalog(original_at), catalog(copy_at)).unwrap();

        rig.clock.set(at("2024-03-15"));
        shims[original_at].restart();
        assert_eq!(rig.windows("cq", 2), months(1..3));
        shims[copy_at].process.restart().unwrap();
        let (original, copy) = (&shims[original_at], &shims[copy_at]);
        wait_for_front(original, copy_at, Front::OtherShim);
        wait_until("the copy to give way", || {
            let error = copy.status().catalog_error;
            error.is_some_and(|error| error.contains("a copy of this catalog"))
        });
        rig.pass_hours(24 * 31, copy);
        assert_eq!(rig.settled_windows("cq", original), months(1..4));
    }
}
