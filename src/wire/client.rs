//! The calling side of one connection.

use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use futures_util::TryFutureExt;
use socket2::SockRef;
use thrift::protocol::TSerializable;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::generated::{common::*, cq::*, peer::*};
use super::{
    Dialer, Endpoint, Fields, Kind, Message, Method, Protocol, Stream, WireError, read_frame,
    socket,
};

/// How long `detect_protocol` waits for each reply.
const PROBE_TIME_MAX: Duration = Duration::from_secs(3);

/// A connection that makes one call at a time. Callers set their own time limits: a call that
/// is dropped half-way spoils the connection, so its late reply is never taken for another's.
#[derive(Debug)]
pub struct Client {
    stream: BufReader<Stream>,
    protocol: Protocol,
    seqid: i32,
    reply_owed: bool,
}

impl Client {
    /// Takes over a connection.
    pub fn new(stream: TcpStream, protocol: Protocol) -> Self {
        Self::over(Stream::Left(stream), protocol)
    }

    /// The same for one that may have TLS.
    pub fn over(stream: Stream, protocol: Protocol) -> Self {
        Self {
            stream: BufReader::new(stream),
            protocol,
            seqid: 0,
            reply_owed: false,
        }
    }

    /// Whether a call could succeed, as far as can be told without waiting.
    pub fn is_open(&self) -> bool {
        // Between calls a good connection has nothing to read: neither bytes nor its end.
        let peeked =
            SockRef::from(socket(self.stream.get_ref())).peek(&mut [MaybeUninit::uninit()]);
        let quiet = peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        quiet && !self.reply_owed && self.stream.buffer().is_empty()
    }

    /// Waits, between calls, until the connection closes, breaks or brings bytes unasked.
    pub async fn closed(&mut self) {
        self.stream.fill_buf().await.ok();
    }

    /// Succeeds if a Thrift server answers. No server has this method, so it does nothing.
    pub async fn probe(&mut self) -> Result<(), WireError> {
        match self.call::<Fields>("cqShimProbe", &Fields::default()).await {
            Ok(_) | Err(WireError::UnknownMethod | WireError::Remote(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Calls `method` with its generated `*Args` struct, and returns its `*Result` struct.
    pub async fn call<R: TSerializable>(
        &mut self,
        method: &str,
        args: &impl TSerializable,
    ) -> Result<R, WireError> {
        if self.reply_owed {
            return Err(io::Error::other("an earlier call on this connection never ended").into());
        }
        self.seqid = self.seqid.wrapping_add(1);
        let call = self.protocol.call(method, self.seqid, args)?;
        self.reply_owed = true;
        self.stream.write_all(&call).await?;
        self.stream.flush().await?;
        let frame = read_frame(&mut self.stream).await?;
        let reply = Message::read(&frame)?;
        if reply.kind == Kind::Call || reply.seqid != self.seqid || reply.method != method {
            return Err(WireError::Malformed(format!("not the reply to {method}")));
        }
        self.reply_owed = false;
        reply.decode()
    }

    /// Calls a method that returns `T`. The `*Result` structs of all such methods are alike.
    async fn ask<T: Returned>(
        &mut self,
        method: &str,
        args: &impl TSerializable,
    ) -> Result<T, WireError> {
        T::unpack(self.call(method, args).await?)
            .ok_or_else(|| WireError::Malformed(format!("{method}'s reply has no result")))
    }

    /// `createCQ`, on a ConfigNode.
    pub async fn create_cq(&mut self, request: &TCreateCQReq) -> Result<TSStatus, WireError> {
        let req = request.clone();
        let args = ConfigNodeCreateCQArgs { req };
        self.ask(Method::CreateCq.name(), &args).await
    }

    /// `dropCQ`, on a ConfigNode.
    pub async fn drop_cq(&mut self, id: &str) -> Result<TSStatus, WireError> {
        let req = TDropCQReq::new(id.to_owned());
        let args = ConfigNodeDropCQArgs { req };
        self.ask(Method::DropCq.name(), &args).await
    }

    /// `showCQ`, on a ConfigNode.
    pub async fn show_cq(&mut self) -> Result<TShowCQResp, WireError> {
        let args = ConfigNodeShowCQArgs {};
        self.ask(Method::ShowCq.name(), &args).await
    }

    /// `executeCQ`, on a DataNode.
    pub async fn execute_cq(&mut self, request: &TExecuteCQ) -> Result<TSStatus, WireError> {
        let req = request.clone();
        self.ask("executeCQ", &DataNodeExecuteCQArgs { req }).await
    }

    /// Asks a shim who it is. A stock ConfigNode gives [`WireError::UnknownMethod`].
    pub async fn greet(&mut self) -> Result<TShimGreeting, WireError> {
        let args = PeerCqShimGreetArgs {};
        self.ask(Method::Greet.name(), &args).await
    }

    /// Passes a request, or a part of one, to the leading shim.
    pub async fn submit(
        &mut self,
        args: &PeerCqShimSubmitArgs,
    ) -> Result<TShimSubmitResp, WireError> {
        self.ask(Method::Submit.name(), args).await
    }

    /// Creates a CQ in the ConfigNode behind a shim.
    pub async fn stock_create(&mut self, request: &TCreateCQReq) -> Result<TSStatus, WireError> {
        let req = request.clone();
        let args = PeerCqShimStockCreateArgs { req };
        self.ask(Method::StockCreate.name(), &args).await
    }

    /// Drops a CQ from the ConfigNode behind a shim.
    pub async fn stock_drop(&mut self, id: &str) -> Result<TSStatus, WireError> {
        let req = TDropCQReq::new(id.to_owned());
        let args = PeerCqShimStockDropArgs { req };
        self.ask(Method::StockDrop.name(), &args).await
    }

    /// Lists the CQs of the ConfigNode behind a shim.
    pub async fn stock_show(&mut self) -> Result<TShowCQResp, WireError> {
        let args = PeerCqShimStockShowArgs {};
        self.ask(Method::StockShow.name(), &args).await
    }
}

/// A struct that methods return, and the `*Result` struct that carries it.
trait Returned: Sized {
    type Result: TSerializable;

    fn unpack(result: Self::Result) -> Option<Self>;
}

macro_rules! returned {
    ($($value:ty => $result:ty),*) => {$(
        impl Returned for $value {
            type Result = $result;

            fn unpack(result: $result) -> Option<Self> {
                result.result_value
            }
        }
    )*};
}

returned!(
    TSStatus => ConfigNodeCreateCQResult,
    TShowCQResp => ConfigNodeShowCQResult,
    TShimSubmitResp => PeerCqShimSubmitResult,
    TShimGreeting => PeerCqShimGreetResult
);

/// Finds the protocol that a ConfigNode speaks. It hangs up on the other one.
pub async fn detect_protocol(dialer: Dialer, endpoint: &Endpoint) -> Result<Protocol, WireError> {
    detect_protocol_with(|| dialer.connect(endpoint).map_ok(Stream::Left)).await
}

/// The same for any Thrift server that `connect` leads to.
pub async fn detect_protocol_with<F: Future<Output = io::Result<Stream>>>(
    connect: impl Fn() -> F,
) -> Result<Protocol, WireError> {
    for protocol in [Protocol::Binary, Protocol::Compact] {
        let mut client = Client::over(connect().await?, protocol);
        // A shim relays the probe, and a ConfigNode in any state refuses it at once.
        match timeout(PROBE_TIME_MAX, client.probe()).await {
            Ok(Ok(())) => return Ok(protocol),
            Ok(Err(_)) => {}
            Err(_) => return Err(io::Error::new(io::ErrorKind::TimedOut, "no reply").into()),
        }
    }
    Err(io::Error::other("it answers in neither the binary nor the compact protocol").into())
}
