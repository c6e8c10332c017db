//! Accepts a port's connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::connection::Connection;
use super::port::Port;
use super::relay::Relay;
use super::side::Ended;
use crate::wire::{self, Stream};

/// A ConfigNode takes 3,000 by default, and a DataNode 1,000.
const CONNECTIONS_MAX: usize = 10_000;

/// The pause after a failed accept. Out of descriptors, it would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// How long calls under way may take once the shim stops.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(3);

/// Serves `port` until `stop`, then lets the calls under way finish.
pub(super) async fn serve<P: Port>(listener: TcpListener, port: P, stop: CancellationToken) {
    let relay = Arc::new(Relay::new(port));
    let mut connections = JoinSet::new();
    let (own, mut runtimes) = (Handle::current(), relay.port.runtimes().iter().cycle());
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            // A task that panicked has cost its own connection and no more.
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        // A socket is polled by the runtime that it is registered with, so it leaves this one.
        let accepted = accepted.and_then(|(client, peer)| Ok((client.into_std()?, peer)));
        let error = match accepted {
            Ok((client, peer)) if connections.len() < CONNECTIONS_MAX => {
                // A token of its own, since each look at a token takes its lock.
                let stop = stop.child_token();
                let attend = attend(Arc::clone(&relay), client, peer, Instant::now(), stop);
                connections.spawn_on(attend, runtimes.next().unwrap_or(&own));
                continue;
            }
            Ok(_) => io::Error::other(format!("the limit of {CONNECTIONS_MAX} is reached")),
            Err(error) => {
                sleep(ACCEPT_PAUSE).await;
                error
            }
        };
        relay.turn_away(&error);
    }
    drop(listener);
    let drained = async { while connections.join_next().await.is_some() {} };
    if timeout(DRAIN_TIME_MAX, drained).await.is_err() {
        let calls = connections.len();
        warn!(port = P::NAME, calls, "stopping with calls unanswered");
        connections.shutdown().await;
    }
}

async fn attend<P: Port>(
    relay: Arc<Relay<P>>,
    client: std::net::TcpStream,
    peer: SocketAddr,
    accepted: Instant,
    stop: CancellationToken,
) {
    let client = match TcpStream::from_std(client) {
        Ok(client) => client,
        Err(error) => return relay.turn_away(&error),
    };
    // This fails only on a connection that is already reset, which the first read reports.
    let _ = wire::tune(&client);
    let _open = relay.traffic.open();
    let serve = async {
        let client = match relay.port.identity() {
            None => Stream::Left(client),
            // A probe that only connects is no fault.
            Some(_)
                if !matches!(
                    stop.run_until_cancelled(client.peek(&mut [0])).await,
                    Some(Ok(1..))
                ) =>
            {
                return Ok(());
            }
            Some(identity) => identity.accept(client).await.map_err(Ended::Handshake)?,
        };
        Connection::new(&relay, client, accepted).serve(stop).await
    };
    if let Err(cause) = serve.await {
        relay.report(&cause, peer);
    }
}
