//! `cq-shim backfill`.

use iotdb_cq_shim::internals::wire::code;

use crate::assert_says;
use crate::support::stand_in::*;
use crate::support::wait_until;

pub fn backfill<'a>(from: &'a str, to: &'a str) -> [&'a str; 6] {
    ["backfill", "cq", "--from", from, "--to", to]
}

/// A monthly CQ that was created in October 2024.
pub fn in_october() -> (Rig, Shim) {
    let (rig, shim) = Rig::solo(&[]);
    rig.clock.set(at("2024-10-15"));
    shim.create(monthly("cq"));
    (rig, shim)
}

#[test]
fn it_runs_the_ended_windows_that_lie_wholly_inside_the_range() {
    let (rig, shim) = in_october();
    let progress = shim.cq("cq").next_index;
    let (february, may) = (at("2024-02-01"), at("2024-05-01"));
    let ticks = [february, may, february + 1, may - 1].map(|time| time.to_string());
    let mut expected = Vec::new();
    for (from, to, inside) in [
        ("2024-02-01", "2024-05-01", 2..5),
        (&ticks[0], &ticks[1], 2..5),
        (&ticks[2], &ticks[3], 3..4),
    ] {
        let said = shim.succeeds(&backfill(from, to));
        assert_eq!(said, format!("Ran {} window(s) of cq.\n", inside.len()));
        expected.extend(months(inside));
    }
    assert_eq!(
        shim.succeeds(&backfill("2024-08-01", "2024-12-01")),
        "Ran 2 window(s) of cq.\nLeft out 2 that have not ended yet.\n"
    );
    expected.extend(months(8..10));
    assert_eq!(rig.windows("cq", 0), expected);
    assert_eq!(shim.cq("cq").next_index, progress);
}

#[test]
fn dates_are_read_in_the_cqs_zone() {
    let (rig, shim) = Rig::solo(&[]);
    let mut request = monthly("cq");
    request.zone_id = "America/New_York".to_owned();
    shim.create(request);
    shim.succeeds(&backfill("2023-11-01", "2023-12-01"));
    let november = (at("2023-11-01T04:00:00"), at("2023-12-01T05:00:00"));
    assert_eq!(rig.windows("cq", 0), [november]);
}

#[test]
fn a_range_with_nothing_to_run_is_refused_with_the_cause() {
    let (rig, shim) = in_october();
    for (from, to, cause) in [
        ("2024-05-01", "2024-02-01", "is empty"),
        ("2024-02-02", "2024-03-30", "no window that has ended"),
        ("2024-10-01", "2024-12-01", "no window that has ended"),
        ("yesterday", "2024-02-01", "yesterday"),
        ("2024", "now", "a timestamp in 1970"),
        ("2024-01", "20240301", "a timestamp in 1970"),
    ] {
        assert_says(shim.refuses(&backfill(from, to)), cause);
    }
    shim.drop_cq("cq");
    let range = backfill("2024-02-01", "2024-05-01");
    assert_says(shim.refuses(&range), "CQ cq doesn't exist");
    shim.create(hourly("cq"));
    assert_says(
        shim.refuses(&backfill("-400000000000000", "2024-01-01")),
        "in parts",
    );
    assert!(rig.data_nodes.calls().is_empty());
}

#[test]
fn a_window_that_keeps_failing_ends_it_and_is_named() {
    let (rig, shim) = in_october();
    let march = months(3..4);
    rig.data_nodes.script(move |call| match call.window() {
        window if window == march[0] => Reply::Fail(code::SEMANTIC_ERROR),
        _ => Reply::Succeed,
    });
    let refusal = shim.refuses(&backfill("2024-02-01", "2024-05-01"));
    assert_says(&refusal, "2024-03-01 00:00:00");
    assert_says(&refusal, "701: as scripted");
    let mut windows = rig.windows("cq", 0);
    windows.dedup();
    assert_eq!(windows, months(2..4));
    assert_eq!(shim.cq("cq").error, None);
}

#[test]
fn several_can_be_pending_and_each_ends_only_when_its_last_client_leaves() {
    let (rig, shim) = in_october();
    rig.data_nodes.script(|_| Reply::Hold);
    let [first, same, left, other] =
        [("02", "05"), ("02", "05"), ("05", "07"), ("07", "09")].map(|(from, to)| {
            let running = shim.spawn(&backfill(&format!("2024-{from}"), &format!("2024-{to}")));
            wait_until("its progress", || running.stderr().contains("0 of"));
            running
        });
    let are_running = || Vec::from_iter(shim.cq("cq").backfills.iter().map(|one| one.running));
    assert_eq!(are_running(), [true; 3]);

    drop((first, left));
    wait_until("one to stop", || are_running() != [true; 3]);
    assert_eq!(are_running(), [true, false, true]);
    rig.data_nodes.script(|_| Reply::Succeed);
    let held = rig.data_nodes.wait_for_held(1);
    rig.data_nodes.release(&held, Reply::Succeed);
    assert_eq!(same.output(0).0, "Ran 3 window(s) of cq.\n");
    assert_eq!(other.output(0).0, "Ran 2 window(s) of cq.\n");
    assert_eq!(rig.windows("cq", 0), [months(2..5), months(7..9)].concat());
    assert_eq!(are_running(), [false]);
}

#[test]
fn drop_ends_it_and_a_namesake_does_not_inherit_it() {
    let (rig, shim) = in_october();
    rig.data_nodes.script(|_| Reply::Hold);
    let running = shim.spawn(&backfill("2024-02-01", "2024-05-01"));
    let first = rig.data_nodes.wait_for_held(1);
    shim.drop_cq("cq");
    shim.create(monthly("cq"));
    rig.data_nodes.release(&first, Reply::Succeed);
    assert_says(running.output(1).1, "CQ cq was dropped");
    assert_eq!(rig.windows("cq", 0), months(2..3));
}

#[test]
fn last_reaches_back_before_the_boundary_and_a_dry_run_sends_nothing() {
    let (rig, shim) = Rig::solo(&[]);
    rig.clock.set(at("2024-10-15"));
    let mut request = monthly("cq");
    request.sql = (request.sql).replace("BEGIN", "BOUNDARY 2024-12-01T00:00:00 BEGIN");
    shim.create(request);
    let plan = shim.succeeds(&["backfill", "cq", "--last", "3", "--dry-run"]);
    assert_says(&plan, "2024-07-01 00:00:00");
    assert_says(&plan, "Would run 3 window(s) of cq.");
    assert!(rig.data_nodes.calls().is_empty());
    shim.succeeds(&["backfill", "cq", "--last", "3"]);
    assert_eq!(rig.windows("cq", 0), months(7..10));
}

/// Starts on February to May, and holds the reply for April.
fn held_in_april(rig: &Rig, shim: &Shim) -> Running {
    let mut april = months(4..5).pop();
    rig.data_nodes.script(
        move |call| match april.take_if(|april| *april == call.window()) {
            Some(_) => Reply::Hold,
            None => Reply::Succeed,
        },
    );
    let running = shim.spawn(&backfill("2024-02", "2024-06"));
    rig.data_nodes.wait_for_held(1);
    running
}

#[test]
fn only_the_same_command_continues_an_interrupted_one() {
    let (rig, mut shim) = in_october();
    interrupt(held_in_april(&rig, &shim), &shim);
    shim.restart_cleanly();
    assert_says(shim.succeeds(&["list"]), "2 of 4 windows, was interrupted");
    let shorter = [&backfill("2024-02", "2024-05")[..], &["--dry-run"]].concat();
    assert_says(shim.succeeds(&shorter), "Would run 3 window(s)");

    let said = shim.succeeds(&backfill("2024-02", "2024-06"));
    assert_says(said, "Ran 2 window(s) of cq.\nLeft out 2 that an earlier");
    assert_eq!(rig.windows("cq", 0), [months(2..5), months(4..6)].concat());
}

fn interrupt(running: Running, shim: &Shim) {
    drop(running);
    wait_until("the backfill to stop", || {
        !shim.cq("cq").backfill.unwrap().running
    });
}

#[test]
fn an_interrupted_one_holds_followers_back_until_it_is_cancelled() {
    let (rig, shim) = in_october();
    shim.create(monthly("follower"));
    shim.succeeds(&["set", "follower", "--after", "cq"]);
    interrupt(held_in_april(&rig, &shim), &shim);
    assert_eq!(rig.settled_windows("follower", &shim), months(2..4));
    let follower = shim.spawn(&[
        "backfill", "follower", "--from", "2024-05", "--to", "2024-06",
    ]);
    wait_until("the wait", || shim.cq("follower").waits_for.is_some());
    assert_eq!(rig.windows("follower", 0), months(2..4));

    shim.succeeds(&["backfill", "cq", "--cancel"]);
    assert_says(follower.output(1).1, "are partial");
    assert_eq!(shim.cq("cq").backfill, None);
    assert_eq!(rig.windows("follower", 0)[2..], months(5..6));
}

#[test]
fn cancel_ends_the_command_that_watches() {
    let (rig, shim) = in_october();
    let running = held_in_april(&rig, &shim);
    shim.succeeds(&["backfill", "cq", "--cancel"]);
    assert_says(running.output(1).1, "cancelled");
    assert_eq!(rig.windows("cq", 0), months(2..5));
}

#[test]
fn it_goes_on_by_itself_after_a_crash() {
    let (rig, mut shim) = in_october();
    let _running = held_in_april(&rig, &shim);
    shim.restart();
    wait_until("the backfill to end", || shim.cq("cq").backfills.is_empty());
    let mut windows = rig.windows("cq", 0);
    windows.sort();
    windows.dedup();
    assert_eq!(windows, months(2..6));
}
