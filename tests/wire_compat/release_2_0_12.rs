//! The frames and the snapshot that IoTDB 2.0.12 wrote, beside those of 2.0.1-beta.

use std::fs;

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::iotdb::{Node, Release};
use iotdb_cq_shim::internals::snapshot;
use iotdb_cq_shim::internals::wire::{Client, Message};

use crate::discovery::given;
use crate::fixtures::{PROTOCOLS, file, inner_fields};
use crate::recapture::{COMMITTED, DISCOVERY, committed, lasting_cqs, lasting_part};
use crate::recorded::through_the_bindings;

fn frame(name: &str) -> Vec<u8> {
    committed(&format!("2.0.12/frames/{name}"))
}

fn names() -> Vec<String> {
    let files = fs::read_dir(format!("{COMMITTED}/2.0.12/frames")).unwrap();
    let names = Vec::from_iter(files.map(|file| file.unwrap().file_name().into_string().unwrap()));
    assert_eq!(names.len(), 44);
    names
}

#[test]
fn the_bindings_write_the_same_bytes_as_java() {
    for name in names() {
        assert_eq!(through_the_bindings(&frame(&name)), frame(&name), "{name}");
    }
}

#[test]
fn the_cq_calls_and_replies_are_unchanged() {
    let is_discovery = |name: &str| DISCOVERY.iter().any(|method| name.contains(method));
    for name in names().iter().filter(|name| !is_discovery(name)) {
        assert_eq!(
            lasting_part(&frame(name)),
            lasting_part(&file(name)),
            "{name}"
        );
    }
}

#[tokio::test]
async fn the_members_and_their_release_are_read() {
    for protocol in PROTOCOLS {
        let reply = inner_fields(&frame(&format!("{protocol}_ms_showCluster_reply.bin")));
        let members = given(protocol, reply, Client::show_cluster).await;
        let members = members.unwrap().unwrap();
        let summary = |nodes: &[Node]| {
            let summary = |node: &Node| (node.id, node.is_running(), node.client.is_some());
            Vec::from_iter(nodes.iter().map(summary))
        };
        assert_eq!(summary(&members.config_nodes), [(0, true, false)]);
        assert_eq!(summary(&members.data_nodes), [(1, true, true)]);
        assert_eq!(Release::of(&members), Release::oldest(["2.0.12"]));
    }
}

#[tokio::test]
async fn the_precisions_are_read() {
    for (name, precision) in [
        ("binary_ms", Precision::Ms),
        ("binary_ns", Precision::Ns),
        ("compact_ms", Precision::Ms),
    ] {
        let frame = frame(&format!("{name}_showVariables_reply.bin"));
        let protocol = Message::read(&frame).unwrap().protocol;
        let read = given(protocol, inner_fields(&frame), Client::precision).await;
        assert_eq!(read.unwrap(), Ok(precision));
    }
}

#[test]
fn the_snapshot_gives_the_same_cqs() {
    let path = "snapshots/many/cq_info.snapshot";
    let written = committed(&format!("2.0.12/{path}"));
    assert_eq!(lasting_cqs(&written), lasting_cqs(&committed(path)));
    let entries = snapshot::read(&written).unwrap().restore("", Precision::Ms);
    assert_eq!(entries.unwrap().len(), 18);
}
