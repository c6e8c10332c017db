//! A full disk, played by a limit on the size of the shim's files, which binds root too.

use std::process::{Command, Stdio};

use iotdb_cq_shim::internals::admin::Client;
use iotdb_cq_shim::internals::lab::Process;
use iotdb_cq_shim::internals::wire::code;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::backfill::{backfill, in_october};
use crate::owner::owned_by;
use crate::support::stand_in::*;
use crate::support::{BINARY, wait_for, wait_until};
use crate::{assert_refusal, assert_says};

fn set_disk_full(pid: u32, full: bool) {
    let usual = getrlimit(Resource::Fsize);
    let current = if full { Some(0) } else { usual.current };
    let pid = Pid::from_raw(pid as i32);
    prlimit(pid, Resource::Fsize, Rlimit { current, ..usual }).unwrap();
}

#[test]
fn a_full_disk_fails_statements_and_nothing_else() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(hourly("kept"));
    rig.config_nodes.hold_cq(hourly("stock"));
    set_disk_full(shim.contact().pid, true);

    for refusal in [shim.try_create(hourly("new")), shim.try_drop("kept")] {
        assert_refusal(
            &refusal.unwrap(),
            code::EXECUTE_STATEMENT_ERROR,
            "File too large",
        );
    }
    assert_says(shim.refuses(&["pause", "kept"]), "can't write its catalog");
    assert!(shim.relays());
    shim.drop_cq("stock");
    assert_eq!(shim.shown(), ["kept"]);
    rig.pass_hours(3, &shim);
    assert_eq!(rig.settled_windows("kept", &shim), hours(0..3));
    wait_until("the report", || shim.status().catalog_error.is_some());

    set_disk_full(shim.contact().pid, false);
    wait_until("recovery", || shim.status().catalog_error.is_none());
    shim.create(hourly("new"));
    shim.restart_cleanly();
    assert_eq!(shim.shown(), ["kept", "new"]);
    assert_eq!(rig.settled_windows("kept", &shim), hours(0..3));
}

#[test]
fn a_shim_started_on_a_full_disk_relays_and_later_recovers() {
    for first_start in [true, false] {
        let (rig, mut earlier) = Rig::solo(&[]);
        earlier.create(hourly("kept"));
        assert!(earlier.process.stop().unwrap().success());
        let data_dir = earlier.process.data_dir();
        if first_start {
            std::fs::remove_dir_all(&data_dir).unwrap();
        }
        let upstream = rig.config_nodes.leave_registered_port(0).to_string();
        let mut serve = Command::new("sh");
        serve
            .args(["-c", r#"ulimit -S -f 0 && exec "$@""#, "sh", BINARY])
            .args(["serve", "--listen", &earlier.endpoint.to_string()])
            .args(["--upstream", &upstream, "--data-dir"])
            .arg(&data_dir)
            .envs([rig.clock.variable()])
            .stderr(Stdio::null());
        let process = Process::spawn(&mut serve).unwrap();
        let shim = rig.caller(0);
        wait_until("the relay", || shim.relays());
        let refusal = shim.try_create(monthly("new")).unwrap();
        assert_refusal(&refusal, code::EXECUTE_STATEMENT_ERROR, "File too large");

        set_disk_full(process.id(), false);
        let admin = wait_for("the contact file", || Client::open(&data_dir).ok());
        wait_until("the shim to lead", || admin.status().unwrap().leading);
        shim.create(monthly("new"));
        admin.pause("new").unwrap();
        assert_eq!(shim.shown(), ["kept", "new"][usize::from(first_start)..]);
        wait_until("the cache", || data_dir.join("cluster.json").exists());
    }
}

#[test]
fn a_backfill_reports_a_full_disk_or_is_finished_for_good() {
    let (rig, mut shim) = in_october();
    rig.data_nodes.script(|_| Reply::Hold);
    let running = shim.spawn(&backfill("2024-02", "2024-05"));
    let held = rig.data_nodes.wait_for_held(1);
    rig.data_nodes.script(|_| Reply::Succeed);
    set_disk_full(shim.contact().pid, true);
    rig.data_nodes.release(&held, Reply::Succeed);
    let (_, failure) = running.output(1);
    assert_says(&failure, "can't write its catalog");
    assert_says(&failure, "a restart may run the backfill again");

    set_disk_full(shim.contact().pid, false);
    shim.succeeds(&backfill("2024-02", "2024-05"));
    shim.process.kill();
    rig.clock.set(at("2024-11-02"));
    shim.restart();
    let expected = [months(2..5), months(2..5), months(10..11)].concat();
    assert_eq!(rig.settled_windows("cq", &shim), expected);
    assert_eq!(shim.cq("cq").backfills, []);
}

#[test]
fn a_drop_on_both_sides_fails_while_the_leader_is_full_or_down() {
    let rig = Rig::new(2, 1);
    rig.config_nodes.raft().leader = 1;
    let mut shims = owned_by(&rig, 0);
    let (follower, mut leader) = (shims.remove(1), shims.remove(0));
    follower.create(monthly("cq"));
    rig.config_nodes.hold_cq(hourly("cq"));
    wait_until("a greeting", || follower.status().cq_count == Some(1));
    let assert_refused = |cause| {
        let refusal = follower.try_drop("cq").unwrap();
        assert_refusal(&refusal, code::EXECUTE_STATEMENT_ERROR, cause);
        assert_eq!(rig.config_nodes.cq_ids(), ["cq"]);
    };
    set_disk_full(leader.contact().pid, true);
    assert_refused("can't write its catalog");
    leader.process.kill();
    assert_refused("is unreachable");

    leader.restart();
    assert_eq!(leader.owned(), ["cq"]);
    follower.drop_cq("cq");
    assert!(follower.shown().is_empty());
}
