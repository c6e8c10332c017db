//! Relays one client's calls, one at a time.
//!
//! IoTDB's servers also take a connection's calls in turn, and answer every one. So a pipelined
//! call loses nothing by waiting in its socket, and replies can't overtake each other.

use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::port::{Port, Restate, Verdict};
use super::relay::Relay;
use super::side::{Ended, SMALL_BYTES, Side};
use crate::wire::{LENGTH_BYTES, Message, Stream, code};

/// Enough of a frame for the header of any method that a port inspects.
const HEAD_BYTES: usize = 64;

/// How long a call that is held in memory may take to arrive.
const ARRIVAL_TIME_MAX: Duration = Duration::from_secs(30);

/// How long an answer of the shim's own may take to be read. A DataNode waits no longer for it.
const READING_TIME_MAX: Duration = Duration::from_secs(60);

/// The largest reply that is held to be restated. A larger one passes unchanged.
const RESTATED_BYTES_MAX: usize = 4 << 20;

pub(super) struct Connection<'a, P: Port> {
    relay: &'a Relay<P>,
    client: Side,
    accepted: Instant,
    /// Opened for the first call that is forwarded.
    upstream: Option<Side>,
    state: P::State,
}

impl<'a, P: Port> Connection<'a, P> {
    pub(super) fn new(relay: &'a Relay<P>, client: Stream, accepted: Instant) -> Self {
        Self {
            relay,
            client: Side::new(client),
            accepted,
            upstream: None,
            state: P::State::default(),
        }
    }

    /// Serves until a side closes, or until `stop` finds it between calls.
    pub(super) async fn serve(&mut self, stop: CancellationToken) -> Result<(), Ended> {
        let mut stopped = pin!(stop.cancelled());
        let mut is_first_call = true;
        loop {
            if self.client.bytes().is_empty() {
                tokio::select! {
                    biased;
                    () = &mut stopped => return Ok(()),
                    read = self.read_call(1) => read?,
                }
            }
            self.read_call(LENGTH_BYTES).await?;
            // A TLS record would pass for the start of a 369 MB frame, and both ends would wait.
            if is_first_call && self.client.bytes().starts_with(&[0x16, 0x03]) {
                return Err(Ended::Tls);
            }
            is_first_call = false;
            let frame_bytes = self.client.frame_bytes()?.ok_or(Ended::Closed)?;
            self.exchange(frame_bytes).await?;
        }
    }

    /// Takes one call from the client and gives it one reply.
    async fn exchange(&mut self, frame_bytes: usize) -> Result<(), Ended> {
        let (verdict, room) = self.decide(frame_bytes).await?;
        match verdict {
            Verdict::Abandon => return Err(Ended::Abandoned),
            Verdict::Answer(_) => self.relay.traffic.answered.inc(),
            Verdict::Forward | Verdict::Observe(_) | Verdict::Replace(..) => {
                if self.upstream.is_none() {
                    let stream = self.relay.dial().await.map_err(Ended::Unreachable)?;
                    self.upstream = Some(Side::new(stream));
                }
                // It has then made this call again, past the shim.
                if self.relay.port.may_have_reset(self.accepted) {
                    return Err(Ended::Abandoned);
                }
                self.relay.traffic.forwarded.inc()
            }
        };
        let forwards = matches!(verdict, Verdict::Forward | Verdict::Observe(_));
        self.consume_call(frame_bytes, forwards).await?;
        match verdict {
            Verdict::Abandon => Err(Ended::Abandoned),
            Verdict::Forward => {
                drop(room);
                self.pass_reply(None).await
            }
            Verdict::Observe(restate) => {
                drop(room);
                self.pass_reply(Some(restate)).await
            }
            Verdict::Answer(reply) => {
                let written = timeout(READING_TIME_MAX, self.client.write(&reply)).await;
                Ok(written.map_err(|_| Ended::Unread)??)
            }
            Verdict::Replace(call, restate) => {
                drop(room);
                let upstream = self.upstream.as_mut().ok_or(Ended::Closed)?;
                upstream.write(&call).await?;
                self.pass_reply(Some(restate)).await
            }
        }
    }

    /// Reads as much of a call as its verdict needs. The permit accounts for the memory of a
    /// large call that goes upstream, or of a large answer.
    async fn decide(
        &mut self,
        frame_bytes: usize,
    ) -> Result<(Verdict, Option<SemaphorePermit<'a>>), Ended> {
        let relay = self.relay;
        let head_bytes = frame_bytes.min(HEAD_BYTES);
        self.read_call(head_bytes).await?;
        let head = match Message::read(&self.client.bytes()[..head_bytes]) {
            Ok(head) if relay.port.inspects(head.method, &self.state) => head,
            _ => return Ok((Verdict::Forward, None)),
        };
        if frame_bytes > P::CALL_BYTES_MAX {
            let refusal = relay.port.refuse_oversized(&head)?;
            return Ok((refusal.map_or(Verdict::Forward, Verdict::Answer), None));
        }

        let arrival = async {
            let room = match frame_bytes {
                ..=SMALL_BYTES => None,
                _ => relay.held_bytes.acquire_many(frame_bytes as u32).await.ok(),
            };
            self.read_call(frame_bytes).await.map(|()| room)
        };
        let arrived = timeout(ARRIVAL_TIME_MAX, arrival).await;
        let room = arrived.map_err(|_| Ended::Stalled)??;

        let call = Message::read(&self.client.bytes()[..frame_bytes])?;
        let (client, upstream) = (&self.client, self.upstream.as_mut());
        let judged = (relay.port).judge(&call, client, self.accepted, upstream, &self.state);
        let judged = AssertUnwindSafe(judged).catch_unwind();
        let verdict = judged.await.unwrap_or_else(|_| {
            tracing::error!(method = call.method, "a call's handler panicked");
            let cause = "cq-shim failed while handling this statement; see its log";
            P::refuse(&call, code::INTERNAL_SERVER_ERROR, cause).map(Verdict::Answer)
        })?;
        let answer_bytes = match &verdict {
            Verdict::Answer(reply) if reply.len() > SMALL_BYTES => reply.len(),
            Verdict::Answer(_) => return Ok((verdict, None)),
            _ => return Ok((verdict, room)),
        };
        let Some(room) = relay.room_for_answer(answer_bytes) else {
            let cause = "cq-shim is still sending other long answers; try again";
            let refusal = P::refuse(&call, code::EXECUTE_STATEMENT_ERROR, cause)?;
            return Ok((Verdict::Answer(refusal), None));
        };
        Ok((verdict, Some(room)))
    }

    /// Waits until `wanted_bytes` from the client are at hand.
    async fn read_call(&mut self, wanted_bytes: usize) -> Result<(), Ended> {
        while self.client.bytes().len() < wanted_bytes {
            unless_broken(&mut self.upstream, self.client.read(wanted_bytes)).await?;
        }
        Ok(())
    }

    /// Streams a call upstream, or into nothing.
    async fn consume_call(&mut self, frame_bytes: usize, forwards: bool) -> Result<(), Ended> {
        let mut left_bytes = frame_bytes;
        loop {
            let sink = self.upstream.as_mut().filter(|_| forwards);
            left_bytes -= self.client.pass(left_bytes, sink).await?;
            if left_bytes == 0 {
                return Ok(());
            }
            unless_broken(&mut self.upstream, self.client.read(left_bytes)).await?;
        }
    }

    /// Streams the upstream's next frame to the client.
    async fn pass_reply(&mut self, restate: Option<Restate>) -> Result<(), Ended> {
        let client = &mut self.client;
        let upstream = self.upstream.as_mut().ok_or(Ended::Closed)?;
        let frame_bytes = loop {
            match upstream.frame_bytes()? {
                Some(frame_bytes) => break frame_bytes,
                None => read_reply(client, upstream, LENGTH_BYTES).await?,
            }
        };
        if let Some(restate) = restate.filter(|_| frame_bytes <= RESTATED_BYTES_MAX) {
            while upstream.bytes().len() < frame_bytes {
                read_reply(client, upstream, frame_bytes).await?;
            }
            if let Some(reply) = restate(&Message::read(&upstream.bytes()[..frame_bytes])?) {
                upstream.pass(frame_bytes, None).await?;
                return Ok(client.write(&reply).await?);
            }
        }
        let mut left_bytes = frame_bytes;
        loop {
            left_bytes -= upstream.pass(left_bytes, Some(client)).await?;
            if left_bytes == 0 {
                return Ok(());
            }
            read_reply(client, upstream, left_bytes).await?;
        }
    }
}

/// Runs a read from the client, but gives up if the idle upstream closes meanwhile.
async fn unless_broken(
    upstream: &mut Option<Side>,
    read: impl Future<Output = Result<(), Ended>>,
) -> Result<(), Ended> {
    let broken = async {
        match upstream {
            Some(upstream) => upstream.broken().await,
            None => pending().await,
        }
    };
    tokio::select! {
        biased;
        ended = broken => Err(ended),
        read = read => read,
    }
}

/// Reads once from the upstream, and passes on the client's close if that comes first.
async fn read_reply(
    client: &mut Side,
    upstream: &mut Side,
    wanted_bytes: usize,
) -> Result<(), Ended> {
    loop {
        if client.is_spent() {
            upstream.finish().await;
        }
        tokio::select! {
            biased;
            read = upstream.read(wanted_bytes) => return read,
            watched = client.watch() => watched?,
        }
    }
}
