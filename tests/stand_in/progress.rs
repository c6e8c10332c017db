//! Which windows run after downtime, clock steps, pauses and DROP.

use iotdb_cq_shim::internals::engine::Health;

use crate::assert_says;
use crate::support::stand_in::*;

#[test]
fn after_months_of_downtime_blocked_runs_every_window_and_discard_none() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("blocked"));
    shim.create(discarding(monthly("discard")));
    shim.process.kill();
    rig.clock.set(at("2024-06-10"));
    shim.restart();

    let missed = months(1..6);
    assert_eq!(rig.settled_windows("blocked", &shim), missed);
    assert_eq!(rig.settled_windows("discard", &shim), []);
    assert_eq!(shim.cq("discard").skipped, 5);

    // Only the shim's own timer can notice this step.
    rig.clock.set(at("2024-07-02"));
    assert_eq!(rig.windows("discard", 1), months(6..7));
    assert_eq!(rig.windows("blocked", 6)[5..], months(6..7));
    shim.restart_cleanly();
    assert_eq!(shim.cq("discard").skipped, 5);
}

#[test]
fn discard_still_runs_a_window_whose_successor_is_not_due() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(discarding(monthly("discard")));
    shim.process.kill();
    rig.clock.set(at("2024-02-28"));
    shim.restart();
    assert_eq!(rig.settled_windows("discard", &shim), months(1..2));
    assert_eq!(shim.cq("discard").skipped, 0);
}

#[test]
fn a_daily_cq_restarted_five_minutes_early_runs_once_on_time() {
    let (rig, mut shim) = Rig::solo(&[]);
    let daily = |id| fixed(id, "1d", 24 * HOUR_MS);
    shim.create(daily("blocked"));
    shim.create(discarding(daily("discard")));
    shim.create(hourly("witness"));
    shim.process.kill();
    rig.clock.set(at("2024-01-15T23:55:00"));
    shim.restart();
    assert_eq!(rig.settled_windows("witness", &shim), hours(0..23));
    assert_eq!(rig.data_nodes.calls().len(), 23);

    rig.clock.set(at("2024-01-15T23:59:59.700"));
    let day = [(at("2024-01-15"), at("2024-01-16"))];
    assert_eq!(rig.windows("blocked", 1), day);
    assert_eq!(rig.windows("discard", 1), day);
    shim.restart_cleanly();
    assert_eq!(rig.settled_windows("blocked", &shim), day);
    assert_eq!(rig.settled_windows("discard", &shim), day);
}

#[test]
fn windows_that_ran_early_run_again_when_they_are_due() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    rig.pass_hours(3, &shim);
    assert_eq!(rig.settled_windows("cq", &shim), hours(0..3));
    rig.pass_hours(-3, &shim);
    for hour in 1..=4 {
        rig.pass_hours(1, &shim);
        assert_eq!(rig.windows("cq", 3 + hour as usize)[3..], hours(0..hour));
    }
    assert_eq!(rig.settled_windows("cq", &shim).len(), 7);
}

#[test]
fn january_runs_again_after_a_clock_that_was_three_days_fast() {
    for is_corrected_while_down in [false, true] {
        let rig = Rig::new(1, 1);
        rig.clock.set(at("2024-01-30"));
        let mut shim = rig.leading_shim(&[]);
        shim.create(monthly("cq"));
        rig.pass_hours(3 * 24, &shim);
        assert_eq!(rig.settled_windows("cq", &shim), months(1..2));
        if is_corrected_while_down {
            assert!(shim.process.stop().unwrap().success());
        }
        rig.clock.set(at("2024-01-30T01:00:00"));
        if is_corrected_while_down {
            shim.restart();
        }
        assert_eq!(shim.cq("cq").health, Health::Ahead);
        let note = "will run 2024-01-01 to 2024-02-01 again";
        assert_says(shim.succeeds(&["list"]), note);
        assert_eq!(rig.windows("cq", 0).len(), 1);

        rig.clock.set(at("2024-01-31T23:59:59.700"));
        assert_eq!(rig.settled_windows("cq", &shim), months(1..2).repeat(2));
        assert_eq!(shim.cq("cq").health, Health::Ok);
    }
}

#[test]
fn a_reply_held_over_drop_and_create_leaves_the_namesake_alone() {
    let (rig, mut shim) = Rig::solo(&[]);
    rig.data_nodes.script(|_| Reply::Hold);
    shim.create(hourly("cq"));
    rig.pass_hours(1, &shim);
    let old = rig.data_nodes.wait_for_held(1);

    // With the clock set back, the namesake waits for the very same index.
    shim.drop_cq("cq");
    rig.pass_hours(-1, &shim);
    shim.create(hourly("cq"));
    let first = shim.cq("cq").next_index;
    rig.pass_hours(1, &shim);
    rig.data_nodes.wait_for_held(2);
    rig.data_nodes.release(&old, Reply::Succeed);
    rig.data_nodes.script(|call| match &*call.request.cq_id {
        "cq" => Reply::Hold,
        _ => Reply::Succeed,
    });
    shim.create(hourly("witness"));
    rig.pass_hours(2, &shim);
    rig.windows("witness", 2);
    assert_eq!(shim.cq("cq").next_index, first);

    rig.data_nodes.script(|_| Reply::Succeed);
    shim.restart();
    assert_eq!(rig.settled_windows("cq", &shim)[2..], hours(0..3));
}

#[test]
fn drop_stops_a_backlog_at_once() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(hourly("behind"));
    rig.data_nodes.script(|call| match call.number {
        20 => Reply::Hold,
        _ => Reply::Succeed,
    });
    rig.pass_hours(1020, &shim);
    let in_flight = rig.data_nodes.wait_for_held(1);
    assert_eq!(shim.cq("behind").due, 1000);

    shim.drop_cq("behind");
    rig.data_nodes.release(&in_flight, Reply::Succeed);
    shim.create(hourly("witness"));
    rig.pass_hours(20, &shim);
    rig.windows("witness", 20);
    assert_eq!(rig.windows("behind", 0), hours(0..21));
}

#[test]
fn a_pause_outlasts_a_restart_and_resume_catches_up_by_policy() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(hourly("blocked"));
    shim.create(discarding(hourly("discard")));
    shim.create(hourly("witness"));
    assert_eq!(shim.succeeds(&["pause", "blocked"]), "Paused blocked.\n");
    shim.succeeds(&["pause", "discard"]);
    assert_says(shim.refuses(&["pause", "other"]), "CQ other doesn't exist");
    shim.restart();
    rig.pass_hours(3, &shim);
    rig.windows("witness", 3);
    assert_eq!(rig.data_nodes.calls().len(), 3);
    let states = shim.show().cq_list.into_iter().map(|entry| entry.state);
    assert_eq!(Vec::from_iter(states), [0, 0, 1]);

    assert_eq!(shim.succeeds(&["resume", "blocked"]), "Resumed blocked.\n");
    shim.succeeds(&["resume", "discard"]);
    assert_eq!(rig.settled_windows("blocked", &shim), hours(0..3));
    assert_eq!(rig.settled_windows("discard", &shim), []);
    assert_eq!(shim.cq("discard").skipped, 3);
}
