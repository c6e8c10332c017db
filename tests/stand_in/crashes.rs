//! A shim that dies at any moment loses no window and no acknowledged statement.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use iotdb_cq_shim::internals::proxy::StrayKind;
use iotdb_cq_shim::internals::wire::code;

use crate::backups::Backup;
use crate::support::stand_in::*;
use crate::support::wait_until;

const SEED: u64 = 0x6b69_6c6c;
const KILLS: i64 = 25;
const HOURS_BETWEEN_KILLS: i64 = 12;
const LIVE_CQS_MAX: usize = 4;

/// The hour in which each CQ was created, by id.
type Created = BTreeMap<String, i64>;

/// Creates and drops until the shim dies. Returns the id of the statement that got no answer.
fn churn(shim: &Caller, live: &mut Created, hour: i64, rng: &mut Rng) -> String {
    loop {
        let victim = live.keys().nth(rng.usize(..LIVE_CQS_MAX)).cloned();
        let id = victim.clone().unwrap_or_else(|| rng.u64(..).to_string());
        let answer = match victim {
            Some(_) => shim.try_drop(&id),
            None => shim.try_create(hourly(&id)),
        };
        let Ok(status) = answer else { return id };
        assert!(status.is_success(), "{status}");
        if live.remove(&id).is_none() {
            live.insert(id, hour);
        }
    }
}

#[test]
fn kills_at_random_moments_lose_nothing() {
    let (rig, mut shim) = Rig::solo(&[]);
    let mut rng = Rng::with_seed(SEED);
    let mut delays = rng.fork();
    rig.data_nodes
        .script(move |_| Reply::SucceedAfter(Duration::from_micros(delays.u64(..3000))));
    shim.create(hourly("backlog"));

    let mut live = Created::new();
    for kill in 0..KILLS {
        let (hour, caller) = (kill * HOURS_BETWEEN_KILLS, rig.caller(0));
        let moment = Duration::from_micros(rng.u64(..60_000));
        let unanswered = thread::scope(|scope| {
            let churning = scope.spawn(|| churn(&caller, &mut live, hour, &mut rng));
            thread::sleep(moment);
            shim.process.kill();
            churning.join().unwrap()
        });
        rig.clock.advance_hours(HOURS_BETWEEN_KILLS);
        shim.restart();

        let mut shown = shim.shown();
        assert_eq!(shown.pop().as_deref(), Some("backlog"));
        if shown.contains(&unanswered) {
            live.entry(unanswered).or_insert(hour);
        } else {
            live.remove(&unanswered);
        }
        assert_eq!(shown, Vec::from_iter(live.keys().cloned()), "kill {kill}");
    }

    live.insert("backlog".to_owned(), 0);
    for (id, created) in live {
        let mut windows = rig.settled_windows(&id, &shim);
        // A killed shim's last call can be read after the first ones of its successor.
        windows.sort();
        // Each process that found a window due may have sent it, but only once.
        for same in windows.chunk_by(|a, b| a == b) {
            let hour = (same[0].0 - hours(0..1)[0].0) / HOUR_MS;
            assert!(
                same.len() as i64 <= KILLS - hour / HOURS_BETWEEN_KILLS,
                "{id} {hour}"
            );
        }
        windows.dedup();
        assert_eq!(windows, hours(created..KILLS * HOURS_BETWEEN_KILLS), "{id}");
    }
}

#[test]
fn exactly_the_windows_that_were_not_flushed_run_again() {
    for event in ["kill", "crash of the DataNode", "restore"] {
        let (rig, mut shim) = Rig::solo(&[]);
        shim.create(hourly("cq"));
        rig.pass_hours(2, &shim);
        assert_eq!(rig.settled_windows("cq", &shim), hours(0..2));
        shim.wait_until_flushed();
        rig.data_nodes.answer_flushes(Reply::Fail(301));
        rig.pass_hours(3, &shim);
        assert_eq!(rig.settled_windows("cq", &shim), hours(0..5));
        match event {
            "kill" => shim.restart(),
            "restore" => {
                let backup = Backup::of(&shim, &[]);
                shim.drop_cq("cq");
                shim.succeeds(&backup.import());
            }
            _ => {
                rig.data_nodes.stop(0);
                wait_until("the shim to notice", || !shim.cq("cq").to_do.is_empty());
                rig.data_nodes.restart(0);
            }
        }
        // A call that overtakes the news of the node's return is not trusted.
        let again = BTreeSet::from_iter(rig.settled_windows("cq", &shim).split_off(5));
        assert_eq!(Vec::from_iter(again), hours(2..5), "{event}");
    }
}

/// Runs `act` on a shim that dies at `point`, and starts the shim again.
fn crash_at(point: &str, shim: &mut Shim, act: impl FnOnce(&Shim)) {
    let variable = ("CQ_SHIM_TEST_CRASH".to_owned(), point.to_owned());
    shim.process.options.env.push(variable);
    shim.restart();
    act(shim);
    wait_until(point, || !shim.process.is_running());
    shim.process.options.env.pop();
    shim.restart();
}

fn first_stray(shim: &Shim) -> Option<StrayKind> {
    Some(shim.admin().strays().unwrap().first()?.kind)
}

#[test]
fn a_statement_repeated_after_a_crash_finds_its_work_done() {
    let (rig, mut shim) = Rig::solo(&[]);
    crash_at("inserted", &mut shim, |shim| {
        shim.try_create(hourly("cq")).unwrap_err();
    });
    let repeated = shim.try_create(hourly("cq")).unwrap();
    assert_eq!(repeated.code, code::CQ_ALREADY_EXIST);
    rig.pass_hours(2, &shim);
    assert_eq!(rig.settled_windows("cq", &shim), hours(0..2));

    // On both sides, so that the repeat has something left to do.
    rig.config_nodes.hold_cq(hourly("cq"));
    crash_at("removed", &mut shim, |shim| {
        shim.try_drop("cq").unwrap_err();
    });
    assert!(shim.owned().is_empty());
    shim.drop_cq("cq");
    assert_eq!(shim.try_drop("cq").unwrap().code, code::NO_SUCH_CQ);
}

#[test]
fn adopt_can_die_after_each_step_and_be_run_again() {
    let snapshot = Backup::of_config_node(hourly("cq"));
    let file = snapshot.path.as_str();

    let half = Some(StrayKind::HalfAdopted);
    for (point, stray) in [
        ("inserted", half),
        ("adopt-stored", half),
        ("adopt-dropped", half),
        ("adopt-resumed", None),
    ] {
        let (rig, mut shim) = Rig::solo(&[]);
        rig.config_nodes.hold_cq(hourly("cq"));
        crash_at(point, &mut shim, |shim| {
            shim.refuses(&["adopt", file]);
        });
        assert_eq!(shim.shown(), ["cq"], "{point}");
        assert_eq!(first_stray(&shim), stray, "{point}");
        rig.pass_hours(3, &shim);
        shim.succeeds(&["adopt", file]);
        assert!(rig.config_nodes.cq_ids().is_empty(), "{point}");
        assert_eq!(rig.settled_windows("cq", &shim), hours(0..3), "{point}");
    }
}

#[test]
fn handback_can_die_after_each_step_and_be_run_again() {
    let half = Some(StrayKind::HalfHandedBack);
    for (point, stray) in [
        ("handback-marked", half),
        ("handback-created", half),
        ("handback-finished", half),
        ("removed", None),
        ("handback-removed", None),
    ] {
        let (rig, mut shim) = Rig::solo(&[]);
        shim.create(hourly("cq"));
        crash_at(point, &mut shim, |shim| {
            rig.clock.advance_hours(10);
            shim.refuses(&["handback"]);
        });
        assert_eq!(shim.shown(), ["cq"], "{point}");
        assert_eq!(first_stray(&shim), stray, "{point}");
        shim.succeeds(&["handback"]);
        assert_eq!(rig.config_nodes.cq_ids(), ["cq"], "{point}");
        assert!(shim.owned().is_empty(), "{point}");
        let mut windows = rig.windows("cq", 0);
        windows.sort();
        windows.dedup();
        assert_eq!(windows, hours(0..10), "{point}");
    }
}
