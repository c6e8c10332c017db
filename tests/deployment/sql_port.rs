//! The SQL port, with a DataNode on another host.

use iotdb_cq_shim::internals::wire::{Fields, Protocol};

use crate::network::isolated;
use crate::support::stand_in::{Caller, Rig};
use crate::support::wait_until;

#[test]
#[ignore = "needs root and ip"]
fn a_loopback_client_address_is_used_only_for_a_datanode_on_this_host() {
    isolated(|network| {
        network.shell("ip address add 10.9.0.1/32 dev lo");
        let (rig, shim) = Rig::solo(&[]);
        let here = rig.data_nodes.endpoints().remove(0);
        let sql_port = Caller::to(shim.process.sql_endpoint(), Protocol::Binary);
        for (host, dialled) in [("10.9.0.1", "127.0.0.1"), ("10.9.0.2", "10.9.0.2")] {
            let mut raft = rig.config_nodes.raft();
            let node = &mut raft.cluster.members.data_nodes[0];
            (node.internal.host, node.client) = (host.to_owned(), Some(here.clone()));
            drop(raft);
            wait_until("the node", || {
                shim.status().data_nodes[0].endpoint.host == host
            });
            let client = shim.status().data_nodes.remove(0).client.unwrap();
            assert_eq!((client.host.as_str(), client.port), (dialled, here.port));
        }
        let call = Protocol::Binary.call("openSession", 1, &Fields::default());
        wait_until("the port to refuse", || {
            sql_port.exchange(call.as_ref().unwrap()).is_err()
        });
        wait_until("the cause", || {
            shim.process.log().contains("dn_rpc_address")
        });
    });
}
