//! How calls are limited, spread and retried.

use std::collections::BTreeSet;

use iotdb_cq_shim::internals::wire::code;

use crate::assert_says;
use crate::support::stand_in::*;
use crate::support::wait_until;

fn create_many(shim: &Shim, count: usize) {
    (0..count).for_each(|number| shim.create(hourly(&format!("cq{number}"))));
}

fn most_at_once(calls: &[Call]) -> usize {
    calls.iter().map(|call| call.found_held + 1).max().unwrap()
}

#[test]
fn slow_and_failing_cqs_do_not_delay_a_punctual_one() {
    let (rig, shim) = Rig::solo(&[]);
    rig.data_nodes.script(|call| match &*call.request.cq_id {
        "slow" => Reply::Hold,
        "failing" => Reply::Fail(code::INTERNAL_SERVER_ERROR),
        _ => Reply::Succeed,
    });
    for id in ["failing", "punctual", "slow"] {
        shim.create(hourly(id));
    }
    for hour in 1..=5 {
        rig.pass_hours(1, &shim);
        assert_eq!(rig.settled_windows("punctual", &shim), hours(0..hour));
    }
    assert_eq!(rig.windows("slow", 1), hours(0..1));
    let retried = BTreeSet::from_iter(rig.windows("failing", 2));
    assert_eq!(Vec::from_iter(retried), hours(0..1));

    rig.data_nodes.script(|_| Reply::Succeed);
    let slow = rig.data_nodes.wait_for_held(1);
    rig.data_nodes.release(&slow, Reply::Succeed);
    assert_eq!(rig.settled_windows("slow", &shim), hours(0..5));
    assert!(
        rig.settled_windows("failing", &shim)
            .ends_with(&hours(0..5))
    );
    assert_eq!(shim.cq("failing").error, None);
}

#[test]
fn hung_calls_give_up_their_slots_after_the_minimum_timeout() {
    let (rig, shim) = Rig::solo(&["--min-timeout", "500ms", "--concurrency", "2"]);
    rig.data_nodes.script(|_| Reply::Hold);
    create_many(&shim, 2);
    rig.pass_hours(1, &shim);
    rig.data_nodes.wait_for_held(2);

    rig.data_nodes.script(|_| Reply::Succeed);
    shim.create(hourly("punctual"));
    rig.pass_hours(1, &shim);
    assert_eq!(rig.settled_windows("punctual", &shim), hours(1..2));
    assert_eq!(rig.data_nodes.calls().len(), 3);
}

#[test]
fn each_node_gets_its_limit_of_calls_and_no_more() {
    let rig = Rig::new(1, 2);
    let shim = rig.leading_shim(&["--concurrency", "3", "--min-timeout", "1h"]);
    rig.data_nodes.script(|_| Reply::Hold);
    create_many(&shim, 16);
    rig.pass_hours(1, &shim);
    for _ in 0..10 {
        let held = rig.data_nodes.wait_for_held(6);
        rig.data_nodes.release(&held[..1], Reply::Succeed);
    }
    rig.data_nodes.wait_for_held(6);
    let calls = rig.data_nodes.calls();
    assert_eq!((calls.len(), most_at_once(&calls)), (16, 3));
}

#[test]
fn each_status_for_overload_halves_the_limit_once() {
    for status in [717, 719, 1707] {
        let (rig, shim) = Rig::solo(&["--min-timeout", "1h"]);
        rig.data_nodes.script(|_| Reply::Hold);
        create_many(&shim, 20);
        rig.pass_hours(1, &shim);
        let first = rig.data_nodes.wait_for_held(4);
        rig.data_nodes.release(&first, Reply::Fail(status));

        // Successes would let the limit recover, at a pace that depends on the machine.
        for _ in 0..5 {
            let held = rig.data_nodes.wait_for_held(2);
            let failure = Reply::Fail(code::INTERNAL_SERVER_ERROR);
            rig.data_nodes.release(&held, failure);
        }
        assert_eq!(most_at_once(&rig.data_nodes.calls()[4..]), 2, "{status}");
    }
}

#[test]
fn a_failed_call_is_retried_on_another_node() {
    for failure in [Reply::Fail(code::INTERNAL_SERVER_ERROR), Reply::HangUp] {
        let rig = Rig::new(1, 2);
        let shim = rig.leading_shim(&[]);
        rig.data_nodes.script(move |call| match call.number {
            0 => failure,
            _ => Reply::Succeed,
        });
        shim.create(hourly("cq"));
        rig.pass_hours(1, &shim);
        assert_eq!(rig.settled_windows("cq", &shim).len(), 2);
        let calls = rig.data_nodes.calls();
        assert_eq!(calls[0].request, calls[1].request);
        assert_ne!(calls[0].node, calls[1].node, "{failure:?}");
    }
}

#[test]
fn only_running_nodes_are_called_and_a_dead_one_costs_no_window() {
    let rig = Rig::new(1, 3);
    let set_status = |node: usize, status: &str| {
        rig.config_nodes.raft().cluster.members.data_nodes[node].status = status.into();
    };
    set_status(0, "ReadOnly(DiskFull)");
    set_status(1, "Unknown");
    set_status(2, "Unknown");
    let shim = rig.leading_shim(&[]);
    shim.create(hourly("cq"));
    rig.pass_hours(6, &shim);
    assert_says(shim.cq("cq").error.unwrap(), "no DataNode is Running");

    rig.data_nodes.stop(1);
    set_status(1, "Running");
    let dead = rig.data_nodes.endpoints()[1].to_string();
    wait_until("the dead node to be named", || {
        (shim.cq("cq").error).is_some_and(|error| error.contains(&dead))
    });
    set_status(2, "Running");
    assert_eq!(rig.settled_windows("cq", &shim), hours(0..6));
    assert!(rig.data_nodes.calls().iter().all(|call| call.node == 2));
}

#[test]
fn the_timeout_is_the_distance_to_the_next_run_but_at_least_the_minimum() {
    for (args, least_ms) in [(&[][..], 60_000), (&["--min-timeout", "5m"], 300_000)] {
        let (rig, shim) = Rig::solo(args);
        rig.data_nodes.script(|_| Reply::Hold);
        shim.create(fixed("frequent", "2s", 2000));
        shim.create(monthly("monthly"));
        rig.pass_hours(24 * 20, &shim);
        let timeout_ms = |id| rig.data_nodes.wait_for_calls(id, 1)[0].request.timeout;
        assert_eq!(timeout_ms("frequent"), least_ms);
        assert_eq!(timeout_ms("monthly"), 29 * 24 * HOUR_MS);
    }
}
