//! The ConfigNode's port, with clients that are slow, silent or gone.

use std::time::Duration;

use async_trait::async_trait;
use iotdb_cq_shim::internals::proxy::{Caller, Statements, serve_config_port};
use iotdb_cq_shim::internals::wire::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{pause, resume, sleep};
use tokio_util::sync::CancellationToken;

use crate::allocations::Meter;
use crate::peers::*;

const BINARY: Protocol = Protocol::Binary;

/// More than the kernel's buffers take.
const LARGE_BYTES: usize = 100 << 20;

async fn pass_seconds(seconds: u64) {
    pause();
    sleep(Duration::from_secs(seconds)).await;
    resume();
}

#[tokio::test]
async fn an_idle_connection_is_kept() {
    let (_relay, mut client, mut upstream) = Relay::connected(BINARY).await;
    pass_seconds(30 * 86_400).await;
    assert_relays(&mut client, &mut upstream).await;
}

#[tokio::test]
async fn a_reader_that_stalls_holds_back_its_upstream_and_nobody_else() {
    let (relay, mut slow, mut upstream) = Relay::connected(BINARY).await;
    let mut reply = vec![0; LENGTH_BYTES + LARGE_BYTES];
    reply[..LENGTH_BYTES].copy_from_slice(&(LARGE_BYTES as u32).to_be_bytes());
    let mut arrived = vec![1; reply.len()];
    slow.send(&plain_call(BINARY, 1)).await;
    upstream.receive().await;

    let meter = Meter::start();
    let mut other = Peer::connect(&relay.endpoint).await;
    let mut sent = 0;
    for _ in 0..1_000 {
        sent += upstream.0.try_write(&reply[sent..]).unwrap_or(0);
        other.send(&drop_call(BINARY, 1, "own")).await;
        assert!(other.receive_status().await.is_success());
    }
    assert!(sent < reply.len());
    pass_seconds(3_600).await;
    let (_, read) = tokio::join!(
        upstream.send(&reply[sent..]),
        soon(slow.0.read_exact(&mut arrived))
    );
    meter.assert_peak_below(1 << 20);
    assert!(read.is_ok() && arrived == reply);
}

#[tokio::test]
async fn a_client_that_vanishes_inside_a_frame_frees_its_upstream() {
    let (_relay, mut client, mut upstream) = Relay::connected(BINARY).await;
    let call = plain_call(BINARY, 1);
    client.send(&call[..call.len() - 1]).await;
    let mut arrived = vec![0; call.len() - 1];
    soon(upstream.0.read_exact(&mut arrived)).await.unwrap();
    // What keep-alive makes of a half-open connection is an error on the socket, as here.
    let socket = socket2::SockRef::from(&client.0);
    socket.set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    upstream.assert_closed().await;
}

#[tokio::test]
async fn keep_alive_finds_a_half_open_connection_in_a_minute() {
    let (_listener, endpoint) = listen().await;
    let peer = Peer::connect(&endpoint).await;
    let socket = socket2::SockRef::from(&peer.0);
    let probing =
        socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
    assert!(socket.keepalive().unwrap());
    assert_eq!(
        (socket.tcp_keepalive_time().unwrap() + probing).as_secs(),
        60
    );
}

struct LongAnswers;

#[async_trait]
impl Statements for LongAnswers {
    async fn answer(&self, _: Request, _: Option<Caller>) -> Option<Response> {
        let status = TSStatus::of(code::SUCCESS, "x".repeat(LARGE_BYTES));
        Some(Response::Status(status))
    }
}

#[tokio::test]
async fn an_answer_that_is_not_read_costs_its_connection() {
    let log = Log::capture();
    let ((listener, endpoint), (_closed, upstream)) = (listen().await, reserve());
    let (answers, stop) = (std::sync::Arc::new(LongAnswers), CancellationToken::new());
    let dialer = Dialer::default();
    tokio::spawn(serve_config_port(
        listener,
        Some(upstream),
        dialer,
        answers,
        Vec::new(),
        stop,
    ));
    let (mut slow, mut next) = (
        Peer::connect(&endpoint).await,
        Peer::connect(&endpoint).await,
    );
    let call = drop_call(BINARY, 1, "cq");
    slow.0.write_all(&call).await.unwrap();
    soon(slow.0.read_u32()).await.unwrap();
    next.send(&call).await;
    let refusal = next.receive_status().await;
    assert_eq!(refusal.code, code::EXECUTE_STATEMENT_ERROR);

    pass_seconds(61).await;
    assert_eq!(log.count("too long to read"), 1);
    next.send(&call).await;
    assert!(next.receive_status().await.is_success());
}
