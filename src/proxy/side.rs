//! One socket of a relayed connection, and the bytes read from it but not yet passed on.

use std::future::pending;
use std::io;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use super::caller::{self, Caller};
use crate::wire::{self, Stream, WireError, socket};

/// The buffer between frames. Nearly every call and reply fits, and takes one read and one write.
pub(super) const SMALL_BYTES: usize = 8 << 10;

/// The buffer while a larger frame streams through.
const CHUNK_BYTES: usize = 64 << 10;

/// How long a client that has stopped sending may wait for replies. It looks just like one that
/// has gone, whose sockets a hung upstream must not hold for ever. A ConfigNode can take a minute.
const HALF_CLOSED_TIME_MAX: Duration = Duration::from_secs(120);

/// Why a relayed connection ends.
#[derive(Debug, thiserror::Error)]
pub(super) enum Ended {
    /// The ordinary ways: a side closed or was reset, or the shim stops.
    #[error("closed")]
    Closed,
    #[error(transparent)]
    Unreachable(io::Error),
    #[error("the client began a TLS handshake, and this port speaks plain Thrift only")]
    Tls,
    #[error(transparent)]
    Handshake(io::Error),
    #[error("the client took too long to send a call")]
    Stalled,
    #[error("the client took too long to read an answer")]
    Unread,
    #[error("the client no longer waits for its call, so the call is given up")]
    Abandoned,
    #[error("the upstream sent bytes that answer no call")]
    Unasked,
    #[error(transparent)]
    Wire(#[from] WireError),
}

impl From<io::Error> for Ended {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

pub(super) struct Side {
    stream: Stream,
    buffer: Vec<u8>,
    ended_at: Option<Instant>,
}

impl Side {
    pub(super) fn new(stream: Stream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            ended_at: None,
        }
    }

    /// What has been read and not consumed.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// The size of the frame that the buffer starts with, once its length is there.
    pub(super) fn frame_bytes(&self) -> Result<Option<usize>, WireError> {
        let length = self.buffer.first_chunk().copied();
        length.map(wire::frame_bytes).transpose()
    }

    /// Whether the peer has stopped sending, and all that it sent is consumed.
    pub(super) fn is_spent(&self) -> bool {
        self.ended_at.is_some() && self.buffer.is_empty()
    }

    /// Whether the peer has stopped sending, as the kernel knows it now.
    pub(super) fn has_gone(&self) -> bool {
        caller::has_ended(&SockRef::from(socket(&self.stream)))
    }

    /// Waits for that, unless the peer sends more first. Cancel safe.
    pub(super) async fn gone(&self) {
        if matches!(socket(&self.stream).peek(&mut [0]).await, Ok(1..)) {
            pending().await
        }
    }

    pub(super) fn caller(&self, accepted: std::time::Instant) -> io::Result<Caller> {
        Caller::on(socket(&self.stream), accepted)
    }

    /// Reads once, towards `wanted_bytes` in all, which must be more than it has. Cancel safe.
    pub(super) async fn read(&mut self, wanted_bytes: usize) -> Result<(), Ended> {
        if self.ended_at.is_some() {
            return Err(Ended::Closed);
        }
        // Room grows with what is held, never with what a length promises. A frame that streams
        // through leaves nothing held, and so stays at one chunk.
        let held_bytes = self.buffer.len();
        let room_bytes = wanted_bytes.clamp(SMALL_BYTES, CHUNK_BYTES.max(2 * held_bytes));
        self.buffer.reserve_exact(room_bytes - held_bytes);
        if self.stream.read_buf(&mut self.buffer).await? == 0 {
            self.ended_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Reads a little ahead of a client that waits for a reply, to see it leave. Cancel safe.
    pub(super) async fn watch(&mut self) -> Result<(), Ended> {
        match self.ended_at {
            Some(ended_at) => {
                sleep_until(ended_at + HALF_CLOSED_TIME_MAX).await;
                Err(Ended::Closed)
            }
            None if self.buffer.len() < SMALL_BYTES => self.read(SMALL_BYTES).await,
            None => pending().await,
        }
    }

    /// Waits until an upstream that owes nothing closes or misbehaves. Cancel safe.
    pub(super) async fn broken(&mut self) -> Ended {
        while self.buffer.is_empty() {
            if let Err(ended) = self.read(SMALL_BYTES).await {
                return ended;
            }
        }
        Ended::Unasked
    }

    /// Drops up to `bytes_max` from the buffer, after writing them to `sink` if there is one.
    /// Returns how many.
    pub(super) async fn pass(
        &mut self,
        bytes_max: usize,
        sink: Option<&mut Side>,
    ) -> io::Result<usize> {
        let count = bytes_max.min(self.buffer.len());
        if let Some(sink) = sink {
            sink.write(&self.buffer[..count]).await?;
        }
        self.buffer.drain(..count);
        if count == bytes_max {
            self.buffer.shrink_to(SMALL_BYTES);
        }
        Ok(count)
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Tells the peer that nothing more will be written.
    pub(super) async fn finish(&mut self) {
        // This fails if the peer has gone, which the next read reports.
        let _ = self.stream.shutdown().await;
    }
}
