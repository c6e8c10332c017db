//! A statement whose caller has gone is not carried out.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use iotdb_cq_shim::internals::lab::Signal;
use iotdb_cq_shim::internals::wire::*;
use socket2::SockRef;

use crate::owner::owned_by;
use crate::support::resources::descriptors;
use crate::support::stand_in::*;
use crate::support::wait_until;

/// Sends a DROP of `kept` and a CREATE of `unwanted`, and reads no answer.
fn send_statements(shim: &Shim) -> [TcpStream; 2] {
    let drop = ConfigNodeDropCQArgs {
        req: TDropCQReq::new("kept".to_owned()),
    };
    let create = ConfigNodeCreateCQArgs {
        req: monthly("unwanted"),
    };
    let calls = [
        Protocol::Binary.call("dropCQ", 1, &drop),
        Protocol::Binary.call("createCQ", 1, &create),
    ];
    calls.map(|call| {
        let mut client = TcpStream::connect(shim.endpoint.to_string()).unwrap();
        client.write_all(&call.unwrap()).unwrap();
        client
    })
}

#[track_caller]
fn wait_until_given_up(shim: &Shim, calls: usize) {
    let counts = |line: &str| {
        line.contains(r#"port="config""#)
            && line.contains("broken")
            && line.ends_with(&format!(" {calls}"))
    };
    wait_until("the calls to be given up", || {
        shim.get("/metrics").body().lines().any(counts)
    });
}

#[test]
fn a_shim_that_wakes_ignores_callers_that_closed_or_reset() {
    let (_rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("kept"));
    shim.process.signal(Signal::STOP);
    drop(send_statements(&shim));
    for client in send_statements(&shim) {
        SockRef::from(&client)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    }
    shim.process.signal(Signal::CONT);
    wait_until_given_up(&shim, 4);
    assert_eq!(shim.owned(), ["kept"]);
}

#[test]
fn a_statement_under_way_ends_with_its_caller() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("kept"));
    let (pid, hung) = (shim.contact().pid, rig.config_nodes.raft());
    let at_rest = descriptors(pid);
    let clients = send_statements(&shim);
    // Each has its socket, a copy of it, and soon a connection to the ConfigNode.
    wait_until("the statements to begin", || {
        descriptors(pid) >= at_rest + 4
    });
    drop(clients);
    wait_until_given_up(&shim, 2);
    drop(hung);
    assert_eq!(shim.shown(), ["kept"]);
}

#[test]
fn a_leader_that_wakes_ignores_a_follower_that_gave_up() {
    let rig = Rig::new(2, 1);
    rig.config_nodes.raft().leader = 1;
    let mut shims = owned_by(&rig, 0);
    shims[1].create(monthly("kept"));
    shims[0].process.signal(Signal::STOP);
    let follower = &shims[1];
    std::thread::scope(|scope| {
        scope.spawn(|| assert!(!follower.try_drop("kept").unwrap().is_success()));
        assert!(
            !follower
                .try_create(monthly("unwanted"))
                .unwrap()
                .is_success()
        );
    });
    shims[0].process.signal(Signal::CONT);
    wait_until("the calls to be given up", || {
        shims[0].process.log().contains("no longer waits")
    });
    assert_eq!(shims[1].listed().len(), 1);
    assert_eq!(shims[0].owned(), ["kept"]);
}
