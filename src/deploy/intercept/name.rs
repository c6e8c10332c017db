//! The addresses that the ConfigNode's name has on this host, now and later.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::InterceptError;
use super::sockets::local_addresses;
use crate::wire::Endpoint;

const LOOKUP_PAUSE: Duration = Duration::from_secs(1);

fn is_name(endpoint: &Endpoint) -> bool {
    endpoint.host.parse::<IpAddr>().is_err()
}

/// A new pod's name may have no address yet, or still that of the last pod.
pub async fn wait_for_name(registered: &Endpoint) {
    let mut has_warned = false;
    while is_name(registered)
        && let Err(error) = local_addresses(registered).await
    {
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(%error, "waiting for the ConfigNode's name to have an address on this host");
        }
        sleep(LOOKUP_PAUSE).await;
    }
}

/// Keeps `found` current. It is empty while the name is another host's.
pub(super) async fn follow(
    registered: &Endpoint,
    found: &watch::Sender<Vec<IpAddr>>,
) -> Infallible {
    while is_name(registered) {
        sleep(LOOKUP_PAUSE).await;
        match local_addresses(registered).await {
            Ok(addresses) => drop(found.send_replace(addresses)),
            Err(InterceptError::NotLocal(_)) => drop(found.send_replace(Vec::new())),
            // A name server that is down moves no ConfigNode.
            Err(_) => {}
        }
    }
    std::future::pending().await
}
