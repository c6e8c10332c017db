//! What a port's connections share.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::{info, warn};

use super::port::Port;
use super::side::Ended;
use super::throttle::Throttle;
use super::traffic::Traffic;
use crate::wire::Stream;

/// Memory for the large calls that a port's connections hold at one time. More have to wait.
const HELD_BYTES_MAX: usize = 64 << 20;

/// The same for large answers of the shim's own that clients have yet to read. More are refused,
/// since one that waited would hold its memory too.
const UNREAD_BYTES_MAX: usize = 128 << 20;

pub(super) struct Relay<P> {
    pub(super) port: P,
    pub(super) held_bytes: Semaphore,
    unread_bytes: Semaphore,
    pub(super) traffic: Traffic,
    outage_is_logged: AtomicBool,
    unreachable: Throttle,
    tls_clients: Throttle,
    faults: Throttle,
    turned_away: Throttle,
}

impl<P: Port> Relay<P> {
    pub(super) fn new(port: P) -> Self {
        Self {
            port,
            held_bytes: Semaphore::new(HELD_BYTES_MAX),
            unread_bytes: Semaphore::new(UNREAD_BYTES_MAX),
            traffic: Traffic::of(P::NAME),
            outage_is_logged: AtomicBool::new(false),
            unreachable: Throttle::default(),
            tls_clients: Throttle::default(),
            faults: Throttle::default(),
            turned_away: Throttle::default(),
        }
    }

    pub(super) async fn dial(&self) -> io::Result<Stream> {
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

    /// Counts and logs a connection that gets no service.
    pub(super) fn turn_away(&self, error: &io::Error) {
        self.traffic.turned_away.inc();
        if let Some(times) = self.turned_away.admit() {
            warn!(port = P::NAME, times, %error, "cannot accept a connection");
        }
    }

    /// Counts and logs the end of a connection.
    pub(super) fn report(&self, cause: &Ended, peer: SocketAddr) {
        let (throttle, count) = match cause {
            Ended::Closed => return,
            Ended::Unreachable(_) => (&self.unreachable, &self.traffic.unreachable),
            Ended::Tls | Ended::Handshake(_) => (&self.tls_clients, &self.traffic.broken),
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
