//! Discovery replies as each release numbers them. Those of 2.0.1-beta are recordings, and the
//! others here are built after the releases' IDL.

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::iotdb::stand_in::Cluster;
use iotdb_cq_shim::internals::iotdb::{Members, Node};
use iotdb_cq_shim::internals::wire::stand_in::record;
use iotdb_cq_shim::internals::wire::*;

use crate::client::{connected, lack_method};
use crate::fixtures::*;

/// What `ask` makes of a reply with these fields.
pub async fn given<T>(
    protocol: Protocol,
    reply: Vec<(i16, Value)>,
    ask: impl AsyncFnOnce(&mut Client) -> T,
) -> T {
    let (mut client, mut server) = connected(protocol).await;
    let result = Fields(vec![(0, record(reply))]);
    tokio::join!(ask(&mut client), server.answer(&result)).0
}

fn recorded_members() -> Members {
    let node = |id, internal: &str, client: Option<&str>| Node {
        id,
        internal: internal.parse().unwrap(),
        client: client.map(|client| client.parse().unwrap()),
        status: "Running".into(),
        version: Some("2.0.1-beta".into()),
    };
    Members {
        config_nodes: vec![node(0, "127.0.0.1:10710", None)],
        // The recording has 0.0.0.0 for the client address.
        data_nodes: vec![node(1, "127.0.0.1:10730", Some("127.0.0.1:6667"))],
    }
}

#[tokio::test]
async fn members_are_read_in_both_numberings() {
    for protocol in PROTOCOLS {
        // 1.3.3, 2.0.1 and 2.0.8 and later.
        let new = inner_fields(&frame(protocol, "showCluster_reply"));
        // 1.2 to 1.3.2 have no list of AINodes at 4, and the two maps at 4 and 5.
        let mut old = new.clone();
        old.remove(3);
        (old[3].0, old[4].0) = (4, 5);
        for reply in [new, old] {
            let members = given(protocol, reply, Client::show_cluster).await;
            assert_eq!(members.unwrap().unwrap(), recorded_members());
        }
    }
}

#[tokio::test]
async fn only_a_node_reported_as_running_counts_as_such() {
    for (status, is_running) in [
        (Some("Running"), true),
        (Some("Running(Recovered)"), true),
        (Some("ReadOnly(DiskFull)"), false),
        (Some("Removing"), false),
        (None, false),
    ] {
        let mut reply = inner_fields(&frame(Protocol::Compact, "showCluster_reply"));
        let entry = status.map(|status| (Value::I32(1), status.into()));
        reply[4].1 = Value::Map(entry.into_iter().collect());
        let members = given(Protocol::Compact, reply, Client::show_cluster).await;
        let node = &members.unwrap().unwrap().data_nodes[0];
        assert_eq!(node.status.to_string(), status.unwrap_or("Unknown"));
        assert_eq!(node.is_running(), is_running);
    }
}

#[tokio::test]
async fn the_recorded_precisions_are_read() {
    for (name, precision) in [
        ("binary_ms", Precision::Ms),
        ("binary_us", Precision::Us),
        ("binary_ns", Precision::Ns),
        ("compact_ms", Precision::Ms),
        ("compact_ns", Precision::Ns),
    ] {
        let frame = file(&format!("{name}_showVariables_reply.bin"));
        let protocol = Message::read(&frame).unwrap().protocol;
        let read = given(protocol, inner_fields(&frame), Client::precision).await;
        assert_eq!(read.unwrap(), Ok(precision));
    }
}

#[tokio::test]
async fn the_precision_is_found_in_each_release_and_never_guessed() {
    let (text, threshold) = (Value::from, || Value::Double(0.05));
    let hash = || text("BKDRHashExecutor");
    let in_1_3_3 = vec![threshold(), text("us"), text("Memory"), Value::I32(700)];
    let in_2_0_8 = [in_1_3_3.clone(), vec![Value::I32(-1), Value::I64(0)]].concat();
    for (release, from_field_13, expected) in [
        ("1.1", vec![hash(), threshold()], None),
        ("1.3.2", vec![hash(), threshold(), text("us")], Some("us")),
        ("1.3.3", in_1_3_3, Some("us")),
        ("2.0.8", in_2_0_8, Some("us")),
        ("renumbered again", vec![threshold(), text("Memory")], None),
    ] {
        for protocol in PROTOCOLS {
            let variables = record((13..).zip(from_field_13.clone()));
            let reply = vec![(1, record([(1, Value::I32(200))])), (2, variables)];
            let read = given(protocol, reply, Client::precision).await.ok();
            let read = read.map(|precision| precision.unwrap().to_string());
            assert_eq!(read.as_deref(), expected, "{release}");
        }
    }
}

#[tokio::test]
async fn a_release_without_cluster_ids_has_the_empty_one() {
    let (mut client, mut server) = connected(Protocol::Binary).await;
    let (id, ()) = tokio::join!(client.cluster_id(), lack_method(&mut server));
    assert_eq!(id.unwrap(), Ok(String::new()));
}

#[tokio::test]
async fn the_stand_in_is_understood_as_leader_and_as_follower() {
    let redirect = TSStatus {
        redirect_node: Some(TEndPoint::new("cn-2".into(), 10710)),
        ..TSStatus::of(code::REDIRECT, "not the leader")
    };
    for status in [TSStatus::bare(code::SUCCESS), redirect] {
        let outcome = Some(status.clone()).filter(|status| !status.is_success());
        let outcome = || outcome.clone().map_or(Ok(()), Err);
        let mut cluster = Cluster::default();
        (cluster.status, cluster.members) = (status, recorded_members());
        (cluster.precision, cluster.id) = (Precision::Ns, "cluster".into());
        let (mut client, mut server) = connected(Protocol::Compact).await;
        tokio::spawn(async move {
            while let Ok(call) = read_frame(&mut server.0).await {
                let reply = cluster.reply_to(&Message::read(&call).unwrap());
                server.send(&reply.unwrap()).await;
            }
        });
        let members = client.show_cluster().await.unwrap();
        assert_eq!(members, outcome().map(|()| recorded_members()));
        let precision = client.precision().await.unwrap();
        assert_eq!(precision, outcome().map(|()| Precision::Ns));
        let id = client.cluster_id().await.unwrap();
        assert_eq!(id, outcome().map(|()| "cluster".to_owned()));
    }
}
