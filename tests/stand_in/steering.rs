//! `cq-shim set` and `resume --from`, and the CQs of dropped users.

use iotdb_cq_shim::internals::cq::RunKind;
use iotdb_cq_shim::internals::engine::Health;

use crate::assert_says;
use crate::health::set_ttl_days;
use crate::history::{runs, windows};
use crate::owner::owned_by;
use crate::support::stand_in::*;
use crate::support::wait_until;

/// `quarter` runs after `month`.
fn chained() -> (Rig, Shim) {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("month"));
    shim.create(fixed("quarter", "3mo", 90 * 24 * HOUR_MS));
    let said = shim.succeeds(&["set", "quarter", "--after", "month"]);
    assert_eq!(said, "quarter runs after month.\n");
    (rig, shim)
}

#[test]
fn a_window_waits_visibly_until_the_other_cq_has_covered_it() {
    let (rig, mut shim) = chained();
    let march = months(3..4)[0];
    rig.data_nodes
        .script(move |call| match call.window() == march {
            true => Reply::Fail(803),
            false => Reply::Succeed,
        });
    shim.restart();
    rig.clock.set(at("2024-04-02"));
    shim.wait_for_health("month", Health::Failing);
    assert_eq!(shim.cq("quarter").health, Health::Waiting);
    assert_says(
        shim.succeeds(&["list"]),
        "quarter: waits for CQ month, which is failing",
    );
    assert_eq!(rig.windows("quarter", 0), []);

    rig.data_nodes.script(|_| Reply::Succeed);
    let quarter = (at("2024-01-01"), at("2024-04-01"));
    assert_eq!(rig.settled_windows("quarter", &shim), [quarter]);
    assert_eq!(rig.data_nodes.calls().last().unwrap().window(), quarter);
}

#[test]
fn a_dropped_cq_holds_its_followers_until_they_are_released() {
    let (rig, shim) = chained();
    shim.drop_cq("month");
    assert_says(shim.succeeds(&["list"]), "quarter: CQ month is gone");
    rig.clock.set(at("2024-04-02"));
    shim.wait_for_health("quarter", Health::Waiting);
    assert!(rig.data_nodes.calls().is_empty());
    shim.succeeds(&["set", "quarter", "--no-after"]);
    assert_eq!(rig.settled_windows("quarter", &shim).len(), 1);
}

#[test]
fn a_wrong_option_is_refused_and_changes_nothing() {
    let (_rig, shim) = chained();
    for (option, cause) in [
        (["--after", "quarter"], "month after quarter after month"),
        (["--after", "month"], "month after month"),
        (["--after", "nobody"], "no CQ nobody"),
        (["--refresh", "10ms"], "--min-every"),
    ] {
        assert_says(shim.refuses(&[["set", "month"], option].concat()), cause);
    }
    let month = shim.cq("month");
    assert_eq!((month.after, month.refresh_ms), (vec![], None));
}

#[test]
fn a_refresh_runs_the_open_window_up_to_now_and_the_final_run_comes_last() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    shim.succeeds(&["set", "cq", "--refresh", "1s"]);
    shim.restart();
    let (january, february) = (at("2024-01-01"), at("2024-02-01"));
    for (start, end) in rig.windows("cq", 3) {
        assert_eq!(start, january);
        assert!((at(START)..at(START) + HOUR_MS).contains(&end));
    }
    rig.clock.set(at("2024-02-02"));
    wait_until("February's refresh", || {
        rig.windows("cq", 0).last().unwrap().0 == february
    });
    let mut sent = rig.windows("cq", 0).into_iter();
    assert_eq!(sent.rfind(|w| w.0 == january), Some((january, february)));

    shim.succeeds(&["set", "cq", "--no-refresh"]);
    assert_eq!(shim.cq("cq").refresh_ms, None);
    let refreshes = runs(&shim, "cq").into_iter();
    assert_eq!(refreshes.filter(|r| r.kind == RunKind::Refresh).count(), 1);
}

#[test]
fn resume_from_fixes_progress_that_ran_ahead_of_the_clock() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    rig.clock.set(at("2024-06-02"));
    assert_eq!(rig.settled_windows("cq", &shim), months(1..6));
    rig.clock.set(at("2024-03-10"));
    assert_eq!(rig.windows("cq", 7)[5..], months(1..3));
    wait_until("the repeats to end", || {
        shim.cq("cq").to_do[0].start.0 == at("2024-03-01")
    });
    assert_eq!(shim.cq("cq").health, Health::Ahead);
    assert_says(shim.succeeds(&["list"]), "resume --from");
    assert_says(
        shim.refuses(&["resume", "cq", "--from", "2024-05"]),
        "beyond the next run",
    );

    let said = shim.succeeds(&["resume", "cq", "--from", "now"]);
    assert_says(said, "due at 2024-04-01 00:00:00");
    shim.restart_cleanly();
    assert_eq!(shim.cq("cq").health, Health::Ok);
    rig.clock.set(at("2024-05-02"));
    assert_eq!(rig.settled_windows("cq", &shim)[7..], months(3..5));
}

#[test]
fn resume_from_counts_what_it_skips_and_respects_a_ttl_on_the_way_back() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    shim.succeeds(&["pause", "cq"]);
    rig.clock.set(at("2024-06-02"));
    shim.succeeds(&["resume", "cq", "--from", "2024-05"]);
    assert_eq!(rig.settled_windows("cq", &shim), months(4..6));
    assert_eq!(shim.cq("cq").skipped, 3);

    set_ttl_days(&rig, 45);
    let back = ["resume", "cq", "--from", "2024-05", "--force"];
    assert_says(shim.refuses(&back[..4]), "the TTL of 45d on root.plant.**");
    shim.succeeds(&back);
    assert_eq!(rig.settled_windows("cq", &shim)[2..], months(5..6));
    // April keeps its row.
    let gaps = shim.cq("cq").gaps.into_iter();
    let gaps = Vec::from_iter(gaps.map(|gap| (gap.start.0, gap.end.0)));
    assert_eq!(gaps, [(at("2024-01-01"), at("2024-04-01"))]);

    shim.succeeds(&["pause", "cq"]);
    rig.clock.set(at("2024-08-02"));
    assert_says(shim.refuses(&["resume", "cq"]), "cuts into 1 window(s)");
    shim.succeeds(&["resume", "cq", "--from", "2024-08"]);
    assert_eq!(rig.settled_windows("cq", &shim)[3..], months(7..8));
}

#[test]
fn skipping_a_failing_window_clears_its_error_and_a_far_rewind_is_refused() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    rig.data_nodes.script(|_| Reply::Fail(803));
    rig.pass_hours(1, &shim);
    shim.wait_for_health("cq", Health::Failing);
    let rewind = shim.refuses(&["resume", "cq", "--from", "0"]);
    assert_says(rewind, "more than 100000 windows back");
    shim.succeeds(&["resume", "cq", "--from", "now"]);
    let cq = shim.cq("cq");
    assert_eq!((cq.health, cq.error), (Health::Incomplete, None));
}

#[test]
fn a_dropped_users_cq_stays_paused_until_the_user_is_back_and_it_is_resumed() {
    let (rig, mut shim) = Rig::solo(&[]);
    let create_ada = || {
        rig.config_nodes
            .raft()
            .cluster
            .create_user("ada", &["root.**"])
    };
    create_ada();
    let mut request = monthly("hers");
    request.username = "ada".to_owned();
    shim.create(request);
    shim.create(monthly("roots"));
    rig.config_nodes.raft().cluster.drop_user("ada");
    shim.wait_for_health("hers", Health::Paused);

    shim.restart();
    rig.clock.set(at("2024-02-02"));
    assert_eq!(rig.settled_windows("roots", &shim), months(1..2));
    let cause = "the user ada, no longer exists";
    assert_says(shim.succeeds(&["list"]), cause);
    assert_says(shim.refuses(&["resume", "hers"]), cause);
    assert_says(shim.refuses(&["backfill", "hers", "--last", "1"]), cause);
    assert_eq!(rig.windows("hers", 0), []);

    create_ada();
    shim.succeeds(&["resume", "hers"]);
    assert_eq!(rig.settled_windows("hers", &shim), months(1..2));
    assert_eq!(shim.cq("hers").pause_cause, None);
}

#[test]
fn a_list_of_users_that_is_plainly_incomplete_pauses_no_cq() {
    let (rig, mut shim) = Rig::solo(&[]);
    let create_user = |name| {
        let cluster = &mut rig.config_nodes.raft().cluster;
        cluster.create_user(name, &["root.**"]);
    };
    create_user("ada");
    let mut request = hourly("cq");
    request.username = "ada".to_owned();
    shim.create(request);

    rig.config_nodes.raft().cluster.users.clear();
    for (hour, stranger) in [(1, "bob"), (2, "eve"), (3, "kim")] {
        if hour == 3 {
            shim.restart_cleanly();
        }
        // This has the shim list the users.
        shim.succeeds(&["backfill", "cq", "--last", "1", "--dry-run"]);
        rig.pass_hours(1, &shim);
        assert_eq!(rig.settled_windows("cq", &shim), hours(0..hour));
        assert_eq!(shim.cq("cq").health, Health::Ok);
        create_user(stranger);
    }
}

#[test]
fn every_command_works_from_a_shim_that_does_not_lead() {
    let rig = Rig::new(2, 1);
    let shims = owned_by(&rig, 0);
    let (leader, follower) = (&shims[0], &shims[1]);
    leader.create(monthly("cq"));
    leader.create(monthly("other"));
    follower.succeeds(&["pause", "cq"]);
    assert_eq!(leader.cq("cq").health, Health::Paused);
    follower.succeeds(&["set", "cq", "--after", "other"]);
    assert_eq!(leader.cq("cq").after, ["other"]);
    rig.clock.set(at("2024-04-02"));
    assert_eq!(rig.settled_windows("other", follower), months(1..4));
    follower.succeeds(&["resume", "cq", "--from", "2024-04"]);
    follower.succeeds(&["acknowledge", "cq"]);
    assert_eq!(leader.cq("cq").gaps, []);
    assert_eq!(rig.settled_windows("cq", follower), months(3..4));
    follower.succeeds(&["backfill", "cq", "--from", "2024-01", "--to", "2024-03"]);
    assert_eq!(windows(&runs(follower, "cq"))[2..], months(1..3));
    assert_says(follower.refuses(&["pause", "none"]), "doesn't exist");
}

#[test]
fn a_plain_resume_takes_no_range_from_the_environment() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    shim.succeeds(&["pause", "cq"]);
    let mut resume = shim.process.command(&["resume", "cq"]);
    Running::spawn(resume.env("CQ_SHIM_FROM", "2023-01")).output(0);
    rig.pass_hours(24 * 20, &shim);
    assert_eq!(rig.settled_windows("cq", &shim), months(1..2));
}
