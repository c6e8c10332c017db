//! The ConfigNode's port, with peers that behave.

use iotdb_cq_shim::internals::wire::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::allocations::Meter;
use crate::fixtures::*;
use crate::peers::*;

#[tokio::test]
async fn relayed_frames_may_be_split_at_every_byte() {
    for protocol in PROTOCOLS {
        let (_relay, mut client, mut upstream) = Relay::connected(protocol).await;
        let reply = frame(protocol, "showCluster_reply");
        for call in [plain_call(protocol, 1), drop_call(protocol, 1, "stock")] {
            for at in 0..reply.len() {
                client.send_split(&call, at % call.len()).await;
                assert_eq!(upstream.receive().await, call);
                upstream.send_split(&reply, at).await;
                assert_eq!(client.receive().await, reply);
            }
        }
    }
}

#[tokio::test]
async fn answered_frames_may_be_split_at_every_byte() {
    let [binary, compact] = PROTOCOLS.map(|protocol| frame(protocol, "createCQ_monthly_call"));
    let expected = request(&binary).unwrap();
    for (protocol, call) in [
        (Protocol::Binary, with_old_header(&binary)),
        (Protocol::Binary, binary),
        (Protocol::Compact, compact),
    ] {
        let (relay, mut client, mut upstream) = Relay::connected(protocol).await;
        for at in 0..call.len() {
            client.send_split(&call, at).await;
            let reply = client.receive().await;
            let reply = Message::read(&reply).unwrap();
            assert_eq!((reply.protocol, reply.kind), (protocol, Kind::Reply));
            assert_eq!((reply.method, reply.seqid), ("createCQ", 18));
        }
        assert_relays(&mut client, &mut upstream).await;
        let requests = relay.script.requests.lock().unwrap();
        assert_eq!(*requests, vec![expected.clone(); call.len()]);
    }
}

#[tokio::test]
async fn what_the_shim_does_not_answer_passes_unchanged() {
    let (_relay, mut client, mut upstream) = Relay::connected(Protocol::Binary).await;
    let odd_fields = Fields(vec![
        (5, Value::Bool(true)),
        (
            -1,
            stand_in::record([(9, Value::I8(1)), (1, "stock".into())]),
        ),
    ]);
    for call in [
        Protocol::Compact.call("dropCQ", 3, &odd_fields).unwrap(),
        with_old_header(&drop_call(Protocol::Binary, 1, "stock")),
        with_old_header(&plain_call(Protocol::Binary, 1)),
        raw_call(Protocol::Binary, "createCQV2", b"\xff not a struct"),
        raw_call(Protocol::Binary, &"longName".repeat(100), &[0]),
        framed(b"\xff"),
    ] {
        client.send(&call).await;
        assert_eq!(upstream.receive().await, call);
        upstream.send(&call).await;
        assert_eq!(client.receive().await, call);
    }
}

#[tokio::test]
async fn pipelined_calls_are_answered_in_order() {
    for protocol in PROTOCOLS {
        let (_relay, mut client, mut upstream) = Relay::connected(protocol).await;
        let call = |seqid| match seqid % 3 {
            0 => plain_call(protocol, seqid),
            1 => drop_call(protocol, seqid, "own"),
            _ => drop_call(protocol, seqid, "stock"),
        };
        let calls: Vec<u8> = (0..300).flat_map(call).collect();
        client.send(&calls).await;
        for seqid in 0..300 {
            if seqid % 3 != 1 {
                assert_eq!(upstream.answer(&Fields::default()).await, call(seqid));
            }
            assert_eq!(Message::read(&client.receive().await).unwrap().seqid, seqid);
        }
    }
}

#[tokio::test]
async fn after_a_half_close_all_is_answered_up_to_a_statement_that_changes_something() {
    for (protocol, id) in PROTOCOLS.into_iter().zip(["own", "stock"]) {
        let (relay, mut client, mut upstream) = Relay::connected(protocol).await;
        let show = protocol
            .call("showCQ", 2, &ConfigNodeShowCQArgs {})
            .unwrap();
        let calls = [plain_call(protocol, 1), show, drop_call(protocol, 3, id)];
        client.send(&calls.concat()).await;
        client.0.shutdown().await.unwrap();
        assert_eq!(upstream.answer(&Fields::default()).await, calls[0]);
        for seqid in [1, 2] {
            assert_eq!(Message::read(&client.receive().await).unwrap().seqid, seqid);
        }
        client.assert_closed().await;
        upstream.assert_closed().await;
        assert_eq!(*relay.script.requests.lock().unwrap(), [Request::ShowCq]);
    }
}

#[tokio::test]
async fn an_answer_is_dropped_when_its_caller_goes() {
    let (relay, mut client, mut upstream) = Relay::connected(Protocol::Binary).await;
    client.send(&drop_call(Protocol::Binary, 1, "slow")).await;
    soon(relay.script.started.notified()).await;
    drop(client);
    // Nothing lets the answer go on, and it holds the connection for as long as it lives.
    upstream.assert_closed().await;
}

#[tokio::test]
async fn large_frames_pass_both_ways_in_constant_memory() {
    let (_relay, mut client, mut upstream) = Relay::connected(Protocol::Binary).await;
    let head = plain_call(Protocol::Binary, 1);
    let meter = Meter::start();
    stream_large(&mut client, &mut upstream, &head, 100 << 20).await;
    stream_large(&mut upstream, &mut client, &head, 100 << 20).await;
    meter.assert_peak_below(256 << 10);
    assert_relays(&mut client, &mut upstream).await;
}

#[tokio::test]
async fn a_close_on_either_side_closes_the_other() {
    let call = plain_call(Protocol::Binary, 1);
    // Between calls, within one, and while its reply is owed.
    for sent in [&call[..0], &call[..2], &call[..100], &call[..]] {
        for client_closes in [true, false] {
            let (_relay, mut client, mut upstream) = Relay::connected(Protocol::Binary).await;
            client.send(sent).await;
            if sent.len() >= 100 {
                let mut arrived = vec![0; sent.len()];
                soon(upstream.0.read_exact(&mut arrived)).await.unwrap();
            }
            let (closing, mut other) = match client_closes {
                true => (client, upstream),
                false => (upstream, client),
            };
            drop(closing);
            other.assert_closed().await;
        }
    }
}

#[tokio::test]
async fn stopping_closes_idle_connections_and_finishes_calls() {
    let (relay, mut relayed, mut upstream) = Relay::connected(Protocol::Binary).await;
    let mut idle = Peer::connect(&relay.endpoint).await;
    let mut answered = Peer::connect(&relay.endpoint).await;
    answered.send(&drop_call(Protocol::Binary, 1, "slow")).await;
    soon(relay.script.started.notified()).await;
    relayed.send(&plain_call(Protocol::Binary, 2)).await;
    upstream.receive().await;

    relay.stop.cancel();
    idle.assert_closed().await;
    assert!(!relay.task.is_finished());
    let reply = frame(Protocol::Binary, "showCluster_reply");
    upstream.send(&reply).await;
    relay.script.resume.notify_one();
    assert_eq!(relayed.receive().await, reply);
    assert!(answered.receive_status().await.is_success());
    soon(relay.task).await.unwrap();
}
