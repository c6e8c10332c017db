//! The port that stands in for a ConfigNode's: it answers CQ statements and peers.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

use super::listener;
use super::port::{Port, Verdict};
use crate::wire::{
    Dialer, Endpoint, Message, Method, Request, Response, TSStatus, WireError, code,
};

/// Whoever answers the calls that the relay takes out of the stream.
#[async_trait]
pub trait Statements: Send + Sync {
    /// `None` forwards the call's original bytes. A client that leaves doesn't cancel this.
    async fn answer(&self, request: Request) -> Option<Response>;
}

/// Relays `listener`'s connections to the ConfigNode at `upstream`. Returns after `stop`,
/// once the calls under way are answered or a few seconds have passed.
pub async fn serve_config_port(
    listener: TcpListener,
    upstream: Endpoint,
    dialer: Dialer,
    statements: Arc<dyn Statements>,
    stop: CancellationToken,
) {
    let port = ConfigPort {
        upstream,
        dialer,
        statements,
    };
    listener::serve(listener, port, stop).await;
}

struct ConfigPort {
    upstream: Endpoint,
    dialer: Dialer,
    statements: Arc<dyn Statements>,
}

impl Port for ConfigPort {
    const NAME: &str = "config";

    /// A wrapped statement makes a request of five times its own size.
    const CALL_BYTES_MAX: usize = 4 << 20;

    async fn dial(&self) -> io::Result<TcpStream> {
        let upstream = &self.upstream;
        self.dialer.connect(upstream).await.map_err(|error| {
            io::Error::other(format!(
                "the ConfigNode at {upstream} is unreachable: {error}"
            ))
        })
    }

    fn inspects(&self, method: &str) -> bool {
        Method::named(method).is_some()
    }

    async fn judge(&self, call: &Message<'_>) -> Result<Verdict, WireError> {
        let reply = match Method::named(call.method).map(|method| method.request(call)) {
            None => None,
            Some(Ok(request)) => {
                let response = self.statements.answer(request).await;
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
