//! Accepts a port's connections, and keeps what they share.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::connection::Connection;
use super::port::Port;
use super::side::Ended;
use super::throttle::Throttle;
use super::traffic::Traffic;
use crate::wire;

/// A ConfigNode takes 3,000 by default, and a DataNode 1,000.
const CONNECTIONS_MAX: usize = 10_000;

/// Memory for the large calls that a port's connections hold at one time. More have to wait.
const HELD_BYTES_MAX: usize = 64 << 20;

/// The same for large answers of the shim's own that clients have yet to read. More are refused,
/// since one that waited would hold its memory too.
const UNREAD_BYTES_MAX: usize = 128 << 20;

/// The pause after a failed accept. Out of descriptors, it would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// How long calls under way may take once the shim stops.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(3);

/// What a port's connections share.
pub(super) struct Relay<P> {
    pub(super) port: P,
    pub(super) held_bytes: Semaphore,
    unread_bytes: Semaphore,
    pub(super) traffic: Traffic,
    outage_is_logged: AtomicBool,
    unreachable: Throttle,
    tls_clients: Throttle,
    faults: Throttle,
}

/// Serves `port` until `stop`, then lets the calls under way finish.
pub(super) async fn serve<P: Port>(listener: TcpListener, port: P, stop: CancellationToken) {
    let relay = Arc::new(Relay {
        port,
        held_bytes: Semaphore::new(HELD_BYTES_MAX),
        unread_bytes: Semaphore::new(UNREAD_BYTES_MAX),
        traffic: Traffic::of(P::NAME),
        outage_is_logged: AtomicBool::new(false),
        unreachable: Throttle::default(),
        tls_clients: Throttle::default(),
        faults: Throttle::default(),
    });
    let turned_away = Throttle::default();
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            // A task that panicked has cost its own connection and no more.
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        let error = match accepted {
            Ok((client, peer)) if connections.len() < CONNECTIONS_MAX => {
                // A token of its own, since each look at a token takes its lock.
                let stop = stop.child_token();
                connections.spawn(Arc::clone(&relay).attend(client, peer, Instant::now(), stop));
                continue;
            }
            Ok(_) => io::Error::other(format!("the limit of {CONNECTIONS_MAX} is reached")),
            Err(error) => {
                sleep(ACCEPT_PAUSE).await;
                error
            }
        };
        relay.traffic.turned_away.inc();
        if let Some(times) = turned_away.admit() {
            warn!(port = P::NAME, times, %error, "cannot accept a connection");
        }
    }
    drop(listener);
    let drained = async { while connections.join_next().await.is_some() {} };
    if timeout(DRAIN_TIME_MAX, drained).await.is_err() {
        let calls = connections.len();
        warn!(port = P::NAME, calls, "stopping with calls unanswered");
        connections.shutdown().await;
    }
}

impl<P: Port> Relay<P> {
    pub(super) async fn dial(&self) -> io::Result<TcpStream> {
        let stream = self.port.dial().await?;
        if self.outage_is_logged.swap(false, Ordering::Relaxed) {
            info!(port = P::NAME, "the upstream is reachable again");
        }
        Ok(stream)
    }

    /// Room for an answer, unless slow readers have taken it. The very largest go one at a time.
    pub(super) fn room_for_answer(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        let share = bytes.min(UNREAD_BYTES_MAX) as u32;
        self.unread_bytes.try_acquire_many(share).ok()
    }

    async fn attend(
        self: Arc<Self>,
        client: TcpStream,
        peer: SocketAddr,
        accepted: Instant,
        stop: CancellationToken,
    ) {
        // This fails only on a connection that is already reset, which the first read reports.
        let _ = wire::tune(&client);
        let _open = self.traffic.open();
        let mut connection = Connection::new(&self, client, accepted);
        let Err(cause) = connection.serve(stop).await else {
            return;
        };
        let (throttle, count) = match cause {
            Ended::Closed => return,
            Ended::Unreachable(_) => (&self.unreachable, &self.traffic.unreachable),
            Ended::Tls => (&self.tls_clients, &self.traffic.broken),
            Ended::Abandoned | Ended::Stalled | Ended::Unread | Ended::Unasked | Ended::Wire(_) => {
                (&self.faults, &self.traffic.broken)
            }
        };
        count.inc();
        if let Some(times) = throttle.admit() {
            warn!(port = P::NAME, %peer, times, "closing a connection: {cause}");
            if matches!(cause, Ended::Unreachable(_)) {
                self.outage_is_logged.store(true, Ordering::Relaxed);
            }
        }
    }
}
