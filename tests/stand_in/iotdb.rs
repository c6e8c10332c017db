//! What the shim asks of IoTDB: surveys, flushes, and the signs of a restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use futures_util::FutureExt;
use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::iotdb::{Readable, StockCall};
use iotdb_cq_shim::internals::wire::{Protocol, TCreateCQReq, TSStatus, code};

use crate::support::asker::{Asker, paths};
use crate::support::stand_in::*;
use crate::support::wait_until;
use crate::{assert_refusal, assert_says};

fn start(data_nodes: usize) -> (Rig, Asker) {
    let rig = Rig::new(1, data_nodes);
    let asker = Asker::start(&rig.config_nodes.registered(0));
    (rig, asker)
}

#[test]
fn a_survey_asks_only_about_the_owners_who_are_not_the_administrator() {
    let (rig, asker) = start(1);
    let mut raft = rig.config_nodes.raft();
    let cluster = &mut raft.cluster;
    let ada = cluster.create_user("ada", &["root.plant.**"]);
    cluster
        .roles
        .insert("clerks".into(), vec!["root.bills.d.s".into()]);
    cluster.user("ada").unwrap().roles.push("clerks".into());
    cluster.user("root").unwrap().name = "boss".into();
    cluster.create_user("root", &[]);
    cluster.create_user("idle", &["root.**"]);
    drop(raft);

    let users = asker
        .survey(&[("root", Some(0)), ("old_name", Some(ada))])
        .users;
    let readable = Vec::from_iter(users.unwrap().into_iter().map(|user| user.readable));
    let adas = paths(&["root.bills.d.s", "root.plant.**"]);
    assert_eq!(
        readable,
        [Some(Readable::All), Some(adas), Some(paths(&[])), None]
    );
    assert_eq!(rig.config_nodes.calls_of("fetchAuthizedPatternTree"), 2);
}

#[test]
fn a_reply_about_privileges_that_cannot_be_read_is_no_yes() {
    let (rig, shim) = Rig::solo(&[]);
    rig.config_nodes
        .raft()
        .cluster
        .create_user("ada", &["root.**"]);
    let of_ada = |id| TCreateCQReq {
        username: "ada".to_owned(),
        ..hourly(id)
    };
    shim.create(of_ada("before"));
    rig.config_nodes.raft().cluster.garbles_grants = true;
    let refusal = shim.try_create(of_ada("after")).unwrap();
    assert_refusal(&refusal, code::NO_PERMISSION, "can't be read");
    shim.wait_for_health("before", Health::Failing);
}

#[test]
fn a_list_without_the_administrator_is_no_list() {
    let (rig, asker) = start(1);
    for tells_user_ids in [true, false] {
        rig.config_nodes.raft().cluster.tells_user_ids = tells_user_ids;
        rig.config_nodes.raft().cluster.users.clear();
        assert_eq!(asker.survey(&[]).users, None);
        rig.config_nodes.raft().cluster.create_user("ada", &[]);
        assert_eq!(asker.survey(&[]).users, None);
    }
}

#[test]
fn a_release_that_cannot_list_users_is_not_asked_and_an_outage_is_an_error() {
    let (rig, asker) = start(1);
    rig.config_nodes.raft().cluster.set_version("1.2.2");
    wait_until("the release", || {
        !asker
            .cluster
            .directory()
            .release()
            .counts_months_in_request_zone()
    });
    assert_eq!(asker.survey(&[("root", None)]).users, None);
    assert_eq!(rig.config_nodes.calls_of("queryPermission"), 0);
    rig.config_nodes.stop(0);
    assert!(asker.runtime.block_on(asker.cluster.survey(&[])).is_err());
}

#[test]
fn calls_wait_for_a_leader_that_is_warming_up() {
    let (rig, Asker { cluster, runtime }) = start(1);
    let answer = |code| rig.config_nodes.raft().cluster.status = TSStatus::bare(code);
    let show = || cluster.ask_own(StockCall::Show);
    let create = StockCall::Create(Box::new(hourly("cq")));
    for (method, call) in [
        (
            "showTTL",
            cluster.survey(&[]).map(|survey| survey.is_ok()).boxed(),
        ),
        (
            "createCQ",
            cluster.ask_stock(create).map(|reply| reply.is_ok()).boxed(),
        ),
        (
            "showCQ",
            show()
                .map(|reply| reply.unwrap().cq_list.len() == 1)
                .boxed(),
        ),
    ] {
        answer(code::LEADER_WARMING_UP);
        thread::scope(|scope| {
            let succeeded = scope.spawn(|| runtime.block_on(call));
            wait_until("a second call", || rig.config_nodes.calls_of(method) > 1);
            answer(code::SUCCESS);
            assert!(succeeded.join().unwrap(), "{method}");
        });
    }
}

#[test]
fn a_restart_counts_when_the_node_goes_and_when_it_is_back() {
    let (rig, asker) = start(2);
    asker.flush(&["root"]).unwrap();
    assert_eq!(asker.restarts(), 0);
    rig.data_nodes.restart(0);
    asker.wait_for_restarts(2);

    rig.data_nodes.stop(1);
    asker.wait_for_restarts(3);
    // Like a port forwarder with nothing behind it.
    let attempts = Arc::new(AtomicUsize::new(0));
    let counted = attempts.clone();
    let forwarder = Server::at(
        rig.data_nodes.endpoints().remove(1),
        Protocol::Binary,
        Arc::new(move |_, _| {
            counted.fetch_add(1, Ordering::SeqCst);
            None
        }),
    );
    wait_until("three attempts", || attempts.load(Ordering::SeqCst) >= 3);
    assert_eq!(asker.restarts(), 3);
    drop(forwarder);
    rig.data_nodes.restart(1);
    asker.wait_for_restarts(4);
}

#[test]
fn a_node_that_was_down_at_the_start_counts_when_it_comes() {
    let rig = Rig::new(1, 1);
    rig.data_nodes.stop(0);
    let asker = Asker::start(&rig.config_nodes.registered(0));
    assert_says(asker.flush(&["root"]).unwrap_err(), "no DataNode is up");
    assert_eq!(asker.restarts(), 0);
    rig.data_nodes.restart(0);
    asker.wait_for_restarts(1);
}

#[test]
fn a_flush_reaches_the_targets_databases_on_each_node_that_is_up() {
    let (rig, asker) = start(3);
    let flushed = |targets: &[&str]| {
        let earlier = rig.data_nodes.flushes().len();
        asker.flush(targets).unwrap();
        let flushes = rig.data_nodes.flushes().split_off(earlier).into_iter();
        let mut flushes = Vec::from_iter(
            flushes.map(|flush| format!("{} {}", flush.node, flush.databases.join(","))),
        );
        flushes.sort();
        flushes
    };
    rig.data_nodes.stop(1);
    asker.wait_for_restarts(1);
    assert_eq!(
        flushed(&["root.rollup.m1.mean"]),
        ["0 root.rollup", "2 root.rollup"]
    );
    assert_eq!(flushed(&["root"])[0], "0 root.plant,root.rollup");
    assert!(flushed(&["root.none.d"]).is_empty());
    rig.config_nodes.stop(0);
    assert_eq!(flushed(&["root.rollup"]), ["0 ", "2 "]);
}

#[test]
fn a_flush_fails_with_its_node_and_may_be_abandoned() {
    let (rig, asker) = start(1);
    rig.data_nodes.answer_flushes(Reply::Fail(301));
    assert_says(asker.flush(&["root"]).unwrap_err(), "301: as scripted");

    rig.data_nodes.answer_flushes(Reply::Hold);
    let cluster = asker.cluster.clone();
    let abandoned = asker
        .runtime
        .spawn(async move { cluster.flush(&["root".into()]).await });
    wait_until("the flush", || rig.data_nodes.flushes().len() == 2);
    abandoned.abort();
    asker.runtime.block_on(abandoned).unwrap_err();
    rig.data_nodes.answer_flushes(Reply::Succeed);
    asker.flush(&["root"]).unwrap();
    assert_eq!(asker.restarts(), 0);

    rig.data_nodes.answer_flushes(Reply::HangUp);
    asker.flush(&["root"]).unwrap_err();
    assert!(asker.restarts() > 0);
}
