//! Listeners that a supervisor such as systemd holds, so that callers queue while the shim restarts.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use listenfd::ListenFd;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::StartError;
use crate::iotdb::DataNodes;

/// With the ConfigNode down, SQL clients are turned away after this long.
const DISCOVERY_WAIT_MAX: Duration = Duration::from_secs(3);

pub struct Inherited(Vec<(SocketAddr, std::net::TcpListener)>);

impl Inherited {
    /// It changes the environment, so call it before any thread that may look up a name.
    pub fn from_env() -> Result<Self, StartError> {
        let mut passed = ListenFd::from_env();
        let listeners = (0..passed.len())
            .filter_map(|index| passed.take_tcp_listener(index).transpose())
            .map(|listener| {
                let listener = listener?;
                listener.set_nonblocking(true)?;
                Ok((listener.local_addr()?, listener))
            });
        let listeners = listeners.collect::<io::Result<_>>();
        listeners.map(Self).map_err(StartError::BadSocket)
    }

    /// The listener on one of `addresses`, if there is one. The calling runtime will poll it.
    pub fn take(&mut self, addresses: &[SocketAddr]) -> io::Result<Option<TcpListener>> {
        let found = self.0.iter().position(|(at, _)| addresses.contains(at));
        let listener = found.map(|index| self.0.remove(index).1);
        listener.map(TcpListener::from_std).transpose()
    }

    /// The callers of a listener that nobody serves would hang.
    pub fn ensure_all_taken(self) -> Result<(), StartError> {
        match self.0.first() {
            Some((address, _)) => Err(StartError::UnservedSocket(*address)),
            None => Ok(()),
        }
    }
}

/// The clients that have queued at the SQL port stay there until it knows where to take them.
pub async fn discovered(mut data_nodes: watch::Receiver<DataNodes>, stop: CancellationToken) {
    let known = data_nodes.wait_for(|known| !known.nodes.is_empty());
    let _ = stop
        .run_until_cancelled(timeout(DISCOVERY_WAIT_MAX, known))
        .await;
}
