//! The other way of running the shim, in which `login-only.sh` runs these tests again.

use std::env;
use std::process::Command;

use iotdb_cq_shim::internals::lab::{Cluster, Session, Shim, ShimOptions};

use crate::fixture::{UTC, ok};
use crate::support::BINARY;

/// Holds the group whose connections the script's firewall refuses.
const GROUP: &str = "CQ_SHIM_TEST_FENCED_GROUP";
const PASSWORD: &str = "Long-enough-1";

pub fn has_only_a_login() -> bool {
    env::var_os(GROUP).is_some()
}

/// Starts a shim that can reach the first DataNode's SQL port, and nothing else.
pub fn connect(cluster: &Cluster) -> Shim {
    let port = cluster.data_nodes[0].endpoint();
    let allow = format!("add element inet fence open {{ {} }}", port.port);
    assert!(Command::new("nft").arg(allow).status().unwrap().success());
    let mut root = ok(Session::open(port, &cluster.root(UTC)));
    ok(root.execute(&format!("CREATE USER client '{PASSWORD}'")));
    ok(root.execute("GRANT SYSTEM, SECURITY, READ, WRITE ON root.** TO USER client"));
    let options = ShimOptions {
        group: Some(env::var(GROUP).unwrap().parse().unwrap()),
        ..ShimOptions::new(BINARY)
    };
    ok(Shim::connect(
        options,
        std::slice::from_ref(port),
        "client",
        PASSWORD,
    ))
}
