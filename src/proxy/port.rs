//! What tells one port from the other.

use std::io;
use std::time::Instant;

use tokio::runtime::Handle;

use super::side::Side;
use crate::wire::{Identity, Message, Stream, WireError};

/// Turns the upstream's reply into the client's. `None` leaves it as it is.
pub(super) type Restate = Box<dyn FnOnce(&Message) -> Option<Vec<u8>> + Send>;

/// What becomes of a call.
pub(super) enum Verdict {
    /// It goes upstream unchanged.
    Forward,
    /// It goes upstream unchanged, and its reply is read.
    Observe(Restate),
    /// The client gets this frame, and the upstream nothing.
    Answer(Vec<u8>),
    /// This frame goes upstream in its place.
    Replace(Vec<u8>, Restate),
    /// The client has gone, and the connection is closed.
    Abandon,
}

/// The rules of a port.
pub(super) trait Port: Send + Sync + 'static {
    /// What is remembered of one connection.
    type State: Default + Send + Sync;

    /// For logs and metrics.
    const NAME: &str;

    /// The largest frame that is held in memory for [`Port::judge`].
    const CALL_BYTES_MAX: usize;

    /// The runtimes that take the connections in turn. With none, the listener's keeps them.
    fn runtimes(&self) -> &[Handle] {
        &[]
    }

    /// With one, the port takes only TLS.
    fn identity(&self) -> Option<&Identity> {
        None
    }

    /// Opens the upstream connection for one client. The error names whom it tried.
    fn dial(&self) -> impl Future<Output = io::Result<Stream>> + Send;

    /// Whether calls of this method are judged. All others are streamed through unread.
    /// It is asked once for each call.
    fn inspects(&self, method: &str, state: &Self::State) -> bool;

    /// Whether a client that was accepted then may have been reset, with no sign on its socket.
    fn may_have_reset(&self, _accepted: Instant) -> bool {
        false
    }

    /// Decides on a whole call from `client`. It may first make calls of its own to `upstream`.
    fn judge(
        &self,
        call: &Message,
        client: &Side,
        accepted: Instant,
        upstream: Option<&mut Side>,
        state: &Self::State,
    ) -> impl Future<Output = Result<Verdict, WireError>> + Send;

    /// The answer to a call that is too large to judge, from its header; `None` forwards it.
    fn refuse_oversized(&self, call: &Message) -> Result<Option<Vec<u8>>, WireError>;

    /// The frame that fails `call` with IoTDB's `code`.
    fn refuse(call: &Message, code: i32, cause: &str) -> Result<Vec<u8>, WireError>;
}
