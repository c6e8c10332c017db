//! The port that stands in for a ConfigNode's: it answers CQ statements and peers.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::port::{Port, Verdict};
use super::side::Side;
use super::{Caller, listener};
use crate::wire::{
    Dialer, Endpoint, Message, Method, Request, Response, Stream, TSStatus, WireError, code,
};

/// Whoever answers the calls that the relay takes out of the stream.
#[async_trait]
pub trait Statements: Send + Sync {
    /// `None` forwards the call's original bytes.
    ///
    /// A call that may change something comes with its `caller`. Once that has gone, this is
    /// dropped and its result isn't used.
    async fn answer(&self, request: Request, caller: Option<Caller>) -> Option<Response>;

    /// Whether a client that was accepted then may have been reset, with no sign on its socket.
    fn may_have_reset(&self, _accepted: Instant) -> bool {
        false
    }
}

/// Relays `listener`'s connections to the ConfigNode at `upstream`. Returns after `stop`,
/// once the calls under way are answered or a few seconds have passed.
///
/// Without an `upstream` it only answers.
///
/// The `runtimes` take the connections in turn. With none, the caller's keeps them.
pub async fn serve_config_port(
    listener: TcpListener,
    upstream: Option<Endpoint>,
    dialer: Dialer,
    statements: Arc<dyn Statements>,
    runtimes: Vec<Handle>,
    stop: CancellationToken,
) {
    let port = ConfigPort {
        upstream,
        dialer,
        statements,
        runtimes,
    };
    listener::serve(listener, port, stop).await;
}

struct ConfigPort {
    upstream: Option<Endpoint>,
    dialer: Dialer,
    statements: Arc<dyn Statements>,
    runtimes: Vec<Handle>,
}

impl Port for ConfigPort {
    type State = ();

    const NAME: &str = "config";

    /// A wrapped statement makes a request of five times its own size.
    const CALL_BYTES_MAX: usize = 4 << 20;

    fn runtimes(&self) -> &[Handle] {
        &self.runtimes
    }

    async fn dial(&self) -> io::Result<Stream> {
        let Some(upstream) = &self.upstream else {
            return Err(io::Error::other("this port is only for other shims"));
        };
        self.dialer
            .connect(upstream)
            .await
            .map(Stream::Left)
            .map_err(|error| {
                io::Error::other(format!(
                    "the ConfigNode at {upstream} is unreachable: {error}"
                ))
            })
    }

    fn inspects(&self, method: &str, (): &()) -> bool {
        Method::named(method).is_some()
    }

    fn may_have_reset(&self, accepted: Instant) -> bool {
        self.statements.may_have_reset(accepted)
    }

    async fn judge(
        &self,
        call: &Message<'_>,
        client: &Side,
        accepted: Instant,
        _: Option<&mut Side>,
        (): &(),
    ) -> Result<Verdict, WireError> {
        let reply = match Method::named(call.method).map(|method| method.request(call)) {
            None => None,
            Some(Ok(request @ (Request::Greet | Request::ShowCq | Request::ReportStop(_)))) => {
                let response = self.statements.answer(request, None).await;
                response.map(|response| response.reply_to(call))
            }
            Some(Ok(request)) => {
                let has_gone = || client.has_gone() || self.may_have_reset(accepted);
                if has_gone() {
                    return Ok(Verdict::Abandon);
                }
                let caller = client.caller(accepted)?;
                let response = tokio::select! {
                    biased;
                    () = client.gone() => return Ok(Verdict::Abandon),
                    response = self.statements.answer(request, Some(caller)) => response,
                };
                if has_gone() {
                    return Ok(Verdict::Abandon);
                }
                response.map(|response| response.reply_to(call))
            }
            // What the shim can't read may have months, which the ConfigNode would flatten.
            Some(Err(error)) => {
                let cause = format!("cq-shim cannot read this {} call: {error}", call.method);
                Some(Self::refuse(call, code::SQL_PARSE_ERROR, &cause))
            }
        };
        Ok(reply.transpose()?.map_or(Verdict::Forward, Verdict::Answer))
    }

    fn refuse_oversized(&self, call: &Message) -> Result<Option<Vec<u8>>, WireError> {
        let (method, limit) = (call.method, Self::CALL_BYTES_MAX >> 20);
        let cause = format!("this {method} call is larger than cq-shim's limit of {limit} MiB");
        Self::refuse(call, code::SEMANTIC_ERROR, &cause).map(Some)
    }

    fn refuse(call: &Message, code: i32, cause: &str) -> Result<Vec<u8>, WireError> {
        Response::Status(TSStatus::of(code, cause)).reply_to(call)
    }
}
