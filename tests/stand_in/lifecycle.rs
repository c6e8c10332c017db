//! Starting, stopping, and what a shim refuses to start on.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::admin::Contact;
use iotdb_cq_shim::internals::lab::{Scratch, Signal, free_endpoint};
use iotdb_cq_shim::internals::wire::code;

use crate::support::stand_in::*;
use crate::support::{BINARY, wait_for, wait_until};
use crate::{assert_refusal, assert_says};

/// How long a stopping shim waits for a reply. A stalled machine can miss it.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

/// `serve` on a new data directory, with no ConfigNode behind it.
fn serve(scratch: &Scratch, args: &[&str]) -> Running {
    let mut command = Command::new(BINARY);
    command.args(["serve", "--data-dir"]).arg(scratch.path());
    command.args(["--upstream", &free_endpoint().unwrap().to_string()]);
    Running::spawn(command.args(args))
}

#[test]
fn a_second_shim_on_the_data_directory_is_refused_and_harms_nothing() {
    let (_rig, shim) = Rig::solo(&[]);
    let upstream = shim.status().upstream.to_string();
    let second = shim.refuses(&["serve", "--listen", "127.0.0.1:0", "--upstream", &upstream]);
    assert_says(second, "another cq-shim is using the data directory");
    shim.create(hourly("cq"));
    assert_eq!(shim.owned(), ["cq"]);
}

#[test]
fn a_taken_port_is_named() {
    let (rig, scratch) = (Rig::new(1, 0), Scratch::new().unwrap());
    let taken = rig.config_nodes.registered(0).to_string();
    let (_, refusal) = serve(&scratch, &["--listen", &taken]).output(1);
    assert_says(refusal, format!("can't listen on {taken} for --listen"));
}

#[test]
fn the_sql_port_leaves_loopback_only_when_allowed() {
    let scratch = Scratch::new().unwrap();
    let args = ["--listen", "127.0.0.1:0", "--sql-listen", "0.0.0.0:0"];
    let (_, refusal) = serve(&scratch, &args).output(1);
    assert_says(refusal, "add --sql-allow-remote");

    let _allowed = serve(&scratch, &[&args[..], &["--sql-allow-remote"]].concat());
    let contact = wait_for("the shim", || Contact::read(scratch.path()).ok());
    assert!(contact.sql_listen.unwrap().ip().is_unspecified());
}

#[test]
fn it_starts_while_the_confignode_is_down_and_outlasts_its_restart() {
    let rig = Rig::new(1, 1);
    rig.config_nodes.stop(0);
    let shim = rig.shim(0, &[]);
    wait_until("the report", || shim.status().discovery_error.is_some());
    assert_says(shim.refuses(&["list"]), "the cluster doesn't answer");
    assert!(!shim.relays());
    // It names the ConfigNode, so it hasn't held the DataNode until its wait for the cluster ran out.
    let answer = shim.try_drop("cq").unwrap();
    assert_eq!(answer.code, code::REDIRECT);
    assert!(answer.message.unwrap().starts_with("ConfigNode "));

    rig.config_nodes.restart(0);
    assert!(shim.relays());
    shim.wait_until_leading();
    shim.create(hourly("cq"));

    // Runs need no ConfigNode, and a DataNode repeats a statement that gets 400.
    rig.config_nodes.stop(0);
    assert_eq!(shim.try_drop("cq").unwrap().code, code::REDIRECT);
    rig.pass_hours(2, &shim);
    assert_eq!(rig.settled_windows("cq", &shim), hours(0..2));
    rig.config_nodes.restart(0);
    shim.drop_cq("cq");
}

#[test]
fn a_signal_stops_it_cleanly_and_the_call_in_flight_is_not_repeated() {
    for signal in [Signal::TERM, Signal::INT] {
        let (rig, mut shim) = Rig::solo(&[]);
        rig.data_nodes.script(|_| Reply::Hold);
        shim.create(hourly("cq"));
        rig.pass_hours(3, &shim);
        let in_flight = rig.data_nodes.wait_for_held(1);
        rig.data_nodes.script(|_| Reply::Succeed);
        let signalled = Instant::now();
        shim.process.signal(signal);
        wait_until("the stop", || shim.process.log().contains("stopping"));
        rig.data_nodes.release(&in_flight, Reply::Succeed);
        wait_until("the end", || !shim.process.is_running());
        let answered_in_time = signalled.elapsed() < DRAIN_LIMIT;
        assert!(shim.process.stop().unwrap().success());
        assert_says(shim.refuses(&["list"]), "no cq-shim is running");

        shim.restart();
        let windows = rig.settled_windows("cq", &shim);
        assert!(windows.ends_with(&hours(0..3)), "{windows:?}");
        assert!(windows.len() == 3 || !answered_in_time, "{windows:?}");
    }
}

#[test]
fn a_hung_call_does_not_hold_up_the_stop_and_is_repeated() {
    let (rig, mut shim) = Rig::solo(&[]);
    rig.data_nodes.script(|_| Reply::Hold);
    shim.create(hourly("cq"));
    rig.pass_hours(1, &shim);
    rig.data_nodes.wait_for_held(1);
    shim.restart_cleanly();
    assert_eq!(rig.windows("cq", 2), hours(0..1).repeat(2));
}

/// The shim has a catalog that it must not use, for a reason that includes `cause`.
#[track_caller]
pub fn assert_only_relays(shim: &Shim, cause: &str) {
    wait_until(cause, || {
        let error = shim.status().catalog_error;
        error.is_some_and(|error| error.contains(cause))
    });
    let refusal = shim.try_create(monthly("new")).unwrap();
    assert_refusal(&refusal, code::EXECUTE_STATEMENT_ERROR, cause);
    assert!(shim.relays() && !shim.status().leading);
}

#[test]
fn a_catalog_runs_only_on_its_own_cluster_and_precision() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    let original = rig.config_nodes.raft().cluster.clone();

    // Under a running shim, as when a cluster is wiped and set up again.
    rig.config_nodes.stop(0);
    wait_until("the outage", || shim.status().discovery_error.is_some());
    rig.config_nodes.raft().cluster.id = "second cluster".to_owned();
    rig.config_nodes.restart(0);
    assert_only_relays(&shim, "second cluster");
    rig.pass_hours(2, &shim);

    shim.process.kill();
    rig.config_nodes.raft().cluster = original.clone();
    rig.config_nodes.raft().cluster.precision = Precision::Us;
    shim.process.restart().unwrap();
    assert_only_relays(&shim, "precision");
    assert!(rig.data_nodes.calls().is_empty());

    shim.process.kill();
    rig.config_nodes.raft().cluster = original;
    shim.restart();
    assert_eq!(rig.settled_windows("cq", &shim), hours(0..2));
}

#[test]
fn a_file_that_is_no_catalog_is_left_as_it_is() {
    let (_rig, mut shim) = Rig::solo(&[]);
    assert!(shim.process.stop().unwrap().success());
    let file = shim.process.data_dir().join("catalog.sqlite");
    let other = "somebody's notes\n".repeat(100);
    fs::write(&file, &other).unwrap();
    shim.process.restart().unwrap();
    assert_only_relays(&shim, "not a cq-shim catalog");
    assert_eq!(fs::read_to_string(file).unwrap(), other);
}
