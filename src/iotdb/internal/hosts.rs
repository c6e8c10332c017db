//! Tells this host from others, since a DataNode may report the client address 127.0.0.1.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::iotdb::Node;
use crate::wire::Endpoint;

const LOOKUP_LIMIT: Duration = Duration::from_secs(5);

/// Whether each name that has been resolved is this host.
#[derive(Default)]
pub struct Hosts(HashMap<String, bool>);

impl Hosts {
    /// A loopback address is the node's own host. Where that is not ours, its internal address is
    /// the one to try: some releases listen on every interface, whatever they report.
    pub async fn correct_clients(&mut self, nodes: &mut [Node]) {
        for node in nodes {
            let client = node
                .client
                .as_mut()
                .filter(|client| is_loopback(&client.host));
            if let Some(client) = client
                && !self.is_this_host(&node.internal).await
            {
                client.host.clone_from(&node.internal.host);
            }
        }
    }

    async fn is_this_host(&mut self, endpoint: &Endpoint) -> bool {
        if let Some(known) = self.0.get(&endpoint.host) {
            return *known;
        }
        let addresses = addresses(endpoint).await;
        let is_ours = addresses.iter().any(is_local);
        if !addresses.is_empty() {
            self.0.insert(endpoint.host.clone(), is_ours);
        }
        is_ours
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Sends nothing. With `ip_nonlocal_bind` any address can be bound, but only ours has a route.
fn is_local(address: &SocketAddr) -> bool {
    UdpSocket::bind((address.ip(), 0)).is_ok_and(|socket| socket.connect(address).is_ok())
}

/// Empty if the name can't be resolved.
pub async fn addresses(endpoint: &Endpoint) -> Vec<SocketAddr> {
    match timeout(
        LOOKUP_LIMIT,
        lookup_host((endpoint.host.as_str(), endpoint.port)),
    )
    .await
    {
        Ok(Ok(addresses)) => addresses.collect(),
        _ => Vec::new(),
    }
}
