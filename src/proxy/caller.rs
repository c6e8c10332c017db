//! Whether the sender of a statement still waits for its answer.
//!
//! One that has gone may have asked elsewhere and got another answer, which its user believes.

use std::io;
use std::mem::MaybeUninit;
use std::time::Instant;

use socket2::{SockRef, Socket};
use tokio::net::TcpStream;

/// The sender of a call that changes something. Any thread may ask about it.
#[derive(Debug)]
pub struct Caller {
    socket: Socket,
    /// When its connection was accepted.
    pub accepted: Instant,
}

impl Caller {
    pub(super) fn on(stream: &TcpStream, accepted: Instant) -> io::Result<Self> {
        let socket = SockRef::from(stream).try_clone()?;
        Ok(Self { socket, accepted })
    }

    /// Asks the kernel, since after a freeze the runtime's own news comes too late.
    pub fn has_gone(&self) -> bool {
        has_ended(&self.socket)
    }
}

/// A peer that has only shut down its sending half looks just like one that has given up.
pub(super) fn has_ended(socket: &Socket) -> bool {
    match socket.peek(&mut [MaybeUninit::uninit()]) {
        Ok(0) => true,
        // Further calls hide a close, but not a reset.
        Ok(_) => socket.peer_addr().is_err(),
        Err(error) => error.kind() != io::ErrorKind::WouldBlock,
    }
}
