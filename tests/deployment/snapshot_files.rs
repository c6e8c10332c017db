//! What a real ConfigNode makes of the files that the shim exports.

use std::fs;
use std::net::TcpStream;

use iotdb_cq_shim::internals::deploy::find_snapshot;
use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Node, Shim, ShimOptions};
use iotdb_cq_shim::internals::snapshot;

use crate::operator::caller;
use crate::support::stand_in::{HOUR_MS, discarding, fixed, hourly};
use crate::support::{BINARY, wait_until};

fn export(shim: &Shim, format: &str) -> Vec<u8> {
    let file = shim.data_dir().with_file_name("export");
    let args = ["snapshot", "export", file.to_str().unwrap(), "--format"];
    shim.run(&[&args[..], &[format]].concat()).unwrap();
    fs::read(file).unwrap()
}

fn assert_refuses_to_start(node: &mut Node, file: &[u8]) {
    let path = find_snapshot(node.home()).unwrap();
    fs::write(&path, file).unwrap();
    let logged_before = node.log().len();
    node.spawn().unwrap();
    // In 2.0.1 the JVM outlives its main thread, which is the one that would open the port.
    wait_until("the main thread's end", || {
        !node.is_running() || node.log()[logged_before..].contains("Exception in thread \"main\"")
    });
    let log = node.log().split_off(logged_before);
    assert!(log.contains("Unknown TimeoutPolicy"), "{log}");
    assert!(TcpStream::connect(node.endpoint().to_string()).is_err());
    node.kill();
    assert_eq!(fs::read(path).unwrap(), file);
}

#[test]
fn a_config_node_loads_a_legacy_export_and_refuses_any_v3_file() {
    let _turn = crate::one_cluster_at_a_time();
    let mut cluster = Cluster::start(&ClusterOptions {
        data_nodes: 0,
        ..ClusterOptions::default()
    })
    .unwrap();
    let mut shim = cluster
        .put_behind_shim(0, ShimOptions::new(BINARY))
        .unwrap();
    let node = &mut cluster.config_nodes[0];
    shim.wait_for_open_gate().unwrap();
    let empty_v3 = export(&shim, "v3");
    let (through_shim, stock) = (caller(node.registered()), caller(node.endpoint()));
    through_shim.create(hourly("hourly"));
    through_shim.create(discarding(fixed("每周 total", "1w", 168 * HOUR_MS)));
    let cqs = through_shim.listed();
    assert_eq!((cqs.len(), stock.listed().len()), (2, 0));
    let (legacy, v3) = (export(&shim, "legacy"), export(&shim, "v3"));
    drop(shim);
    node.stop().unwrap();

    assert_refuses_to_start(node, &empty_v3);
    assert_refuses_to_start(node, &v3);

    let ours = find_snapshot(node.home()).unwrap();
    fs::write(&ours, &legacy).unwrap();
    node.start().unwrap();
    assert_eq!(stock.listed(), cqs);

    // showCQ tells three fields. The ConfigNode's next snapshot tells what it made of the rest.
    node.stop().unwrap();
    let theirs = find_snapshot(node.home()).unwrap();
    assert_ne!(theirs, ours);
    let rewritten = snapshot::read(&fs::read(theirs).unwrap()).unwrap();
    assert_eq!(rewritten, snapshot::read(&legacy).unwrap());
}
