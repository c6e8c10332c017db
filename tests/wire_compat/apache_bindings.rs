//! Apache's own code on the other end: its clients call the shim, and its ConfigNode gets the
//! extended request.

use std::env;
use std::process::Command;

use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, ShimOptions, iotdb_jars};
use iotdb_cq_shim::internals::wire::{Protocol, TCQDuration, TCQEntry, TCreateCQReq};

use crate::fixtures::PROTOCOLS;
use crate::support::BINARY;
use crate::support::stand_in::{Caller, monthly};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wire_compat/clients");

/// Only a shim gives the 701, and only the ConfigNode behind it the role.
const TRANSCRIPT: &str = "\
200 Executed successfully.
1402 CQ 月度 has already been created.
701
Leader
月度 1 CREATE CQ 月度 RESAMPLE EVERY 1mo RANGE 1mo BEGIN SELECT sum(s) INTO root.a.b(t) FROM root.a.c END
200
1400 CQ 月度 doesn't exist.
0
";

fn lone_config_node(protocol: Protocol) -> Cluster {
    let options = ClusterOptions {
        data_nodes: 0,
        protocol,
        ..ClusterOptions::default()
    };
    Cluster::start(&options).unwrap()
}

fn assert_client_reads_the_shim(cluster: &mut Cluster, protocol: Protocol, mut client: Command) {
    let front = cluster.config_nodes[0].registered().clone();
    let mut shim = cluster
        .put_behind_shim(0, ShimOptions::new(BINARY))
        .unwrap();
    shim.wait_for_open_gate().unwrap();
    client.args([front.port.to_string(), protocol.to_string()]);
    let output = client.output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{complaints}");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), TRANSCRIPT);
}

fn assert_takes_the_extended_request(cluster: &Cluster, protocol: Protocol) {
    let request = TCreateCQReq {
        duration_encoding_version: Some(1),
        every_duration: Some(TCQDuration::new(1, 0)),
        start_offset_duration: Some(TCQDuration::new(1, 0)),
        end_offset_duration: Some(TCQDuration::new(0, 0)),
        boundary_explicit: Some(false),
        ..monthly("extended")
    };
    let stock = Caller::to(cluster.config_nodes[0].endpoint(), protocol);
    stock.create(request.clone());
    let active = TCQEntry::new(request.cq_id, request.sql, 1);
    assert_eq!(stock.listed(), [active]);
}

#[test]
fn the_java_client_reads_the_shim_and_the_java_server_takes_the_extended_request() {
    for protocol in PROTOCOLS {
        let mut cluster = lone_config_node(protocol);
        let mut java = Command::new("java");
        java.arg("-cp").arg(iotdb_jars().unwrap().join("*"));
        java.arg(format!("{CLIENTS}/CqCalls.java"));
        assert_client_reads_the_shim(&mut cluster, protocol, java);
        assert_takes_the_extended_request(&cluster, protocol);
    }
}

#[test]
#[ignore = "needs Python with apache-iotdb: CQ_SHIM_TEST_PYTHON, or else python3"]
fn the_python_client_reads_the_shim() {
    for protocol in PROTOCOLS {
        let interpreter = env::var_os("CQ_SHIM_TEST_PYTHON").unwrap_or("python3".into());
        let mut python = Command::new(interpreter);
        python.env("PYTHONUTF8", "1");
        python.arg(format!("{CLIENTS}/cq_calls.py"));
        assert_client_reads_the_shim(&mut lone_config_node(protocol), protocol, python);
    }
}
