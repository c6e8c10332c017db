//! Two shims with `--connect` and etcd, which reach two DataNodes through haproxy alone.

use std::fs;
use std::slice;

use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Etcd, Process, Scratch, Session, Shim, ShimOptions, free_endpoint,
};
use iotdb_cq_shim::internals::wire::{Endpoint, PeerCqShimSubmitArgs};

use crate::months::{self, MONTHLY};
use crate::network::converse;
use crate::operator::{assert_doctor_passes, caller, status};
use crate::support::stand_in::{Clock, at};
use crate::support::{BINARY, haproxy, wait_for, wait_until};

fn balance(cluster: &Cluster, scratch: &Scratch) -> (Process, Endpoint) {
    let [a, b] = [0, 1].map(|node| cluster.data_nodes[node].endpoint());
    let settings = format!(
        "balance roundrobin\n option redispatch\n timeout connect 2s\n timeout client 10s\n \
         timeout server 60s\n server a {a} check\n server b {b} check"
    );
    haproxy::start(scratch, &settings)
}

#[test]
#[ignore = "needs haproxy and etcd"]
fn rows_outlive_a_crash_of_each_data_node_and_of_the_leading_shim() {
    let _turn = crate::one_cluster_at_a_time();
    let options = ClusterOptions {
        data_nodes: 2,
        ..ClusterOptions::default()
    };
    let (mut cluster, scratch) = (Cluster::start(&options).unwrap(), Scratch::new().unwrap());
    let ((_haproxy, front), etcd) = (
        balance(&cluster, &scratch),
        Etcd::start(scratch.path()).unwrap(),
    );
    let (root, clock) = (
        cluster.root("UTC"),
        Clock::showing(at("2024-01-15T00:10:00")),
    );
    let open = |port: &Endpoint| wait_for("a login", || Session::open(port, &root).ok());
    months::load(&mut open(&front));
    open(&front).execute("FLUSH").unwrap();
    let peer_ports = [0, 1].map(|_| free_endpoint().unwrap());
    let [mut first, second] = peer_ports.each_ref().map(|own| {
        let options = ShimOptions {
            args: vec![format!("--etcd={}", etcd.url()), format!("--listen={own}")],
            env: vec![clock.variable()],
            ..ShimOptions::new(BINARY)
        };
        let mut shim =
            Shim::connect(options, slice::from_ref(&front), "root", &root.password).unwrap();
        shim.wait_for_open_gate().unwrap();
        shim
    });
    assert!(status(&first).leading);
    open(second.sql_endpoint())
        .execute(&format!("CREATE CQ m {MONTHLY}"))
        .unwrap();

    // Whoever can't read etcd gets nothing done at the port for other shims.
    let request = br#"{"Drop":"m"}"#;
    let call = PeerCqShimSubmitArgs {
        pass: status(&first).catalog_id.unwrap(),
        request_id: "1".into(),
        total_bytes: request.len() as i64,
        part: request.into(),
    };
    let reply = converse(&peer_ports[0], async |client| client.submit(&call).await);
    assert_eq!(reply.unwrap().json, None);
    assert_eq!(caller(&peer_ports[0]).try_drop("m").unwrap().code, 803);

    for (node, month) in [(0, "2024-02-01T00:10:00"), (1, "2024-03-01T00:10:00")] {
        clock.set(at(month));
        wait_until("a row", || months::rows(&mut open(&front)).len() > node);
        for crashed in &mut cluster.data_nodes {
            crashed.kill();
            fs::remove_dir_all(crashed.home().join("data/datanode/wal")).unwrap();
            crashed.start().unwrap();
        }
        cluster.wait_until_running().unwrap();
        first.kill();
        wait_until("the other shim to lead", || status(&second).leading);
        assert_doctor_passes(&second);
        wait_until("the row again", || {
            months::rows(&mut open(&front)).len() > node
        });
    }
    assert_eq!(
        months::rows(&mut open(second.sql_endpoint())),
        months::sums(15.0)
    );
}
