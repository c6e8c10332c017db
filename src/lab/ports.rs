//! Ports for servers that must be told their port in advance, or keep it over a restart.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use socket2::{Domain, Socket, Type};

use crate::wire::Endpoint;

pub(super) const HOST: &str = "127.0.0.1";

/// Above IoTDB's default ports and below the ephemeral ones of Linux and macOS, so that no
/// outgoing connection takes a port while its server is down.
const PORTS: Range<u16> = 12_000..32_000;
const BLOCK_PORTS: u16 = 20;

/// A process owns a block of TCP ports by holding the block's first number as a UDP port. That
/// excludes other processes of any user, and the kernel frees it however the owner ends.
struct Blocks {
    claims: Vec<UdpSocket>,
    unused: Range<u16>,
}

impl Blocks {
    const fn new() -> Self {
        Self {
            claims: Vec::new(),
            unused: 0..0,
        }
    }

    fn take(&mut self) -> io::Result<u16> {
        loop {
            if let Some(port) = self.unused.find(|&port| is_free(port)) {
                return Ok(port);
            }
            let mut firsts: Vec<u16> = PORTS.step_by(BLOCK_PORTS.into()).collect();
            fastrand::shuffle(&mut firsts);
            let (first, claim) = firsts
                .into_iter()
                .find_map(|first| {
                    Some((first, UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?))
                })
                .ok_or_else(|| io::Error::other(format!("no free port in {PORTS:?}")))?;
            self.claims.push(claim);
            self.unused = first..first + BLOCK_PORTS;
        }
    }
}

/// A free TCP port that neither this process nor another that uses this function gets again.
pub fn free_port() -> io::Result<u16> {
    static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks::new());
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// A [`free_port`] on loopback.
pub fn free_endpoint() -> io::Result<Endpoint> {
    Ok(Endpoint {
        host: HOST.into(),
        port: free_port()?,
    })
}

/// The probe never listens, so a copy of it in a child that is being forked blocks nobody.
fn is_free(port: u16) -> bool {
    let bind = |host: Ipv4Addr| {
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        probe.set_reuse_address(true)?;
        probe.bind(&SocketAddr::from((host, port)).into())
    };
    bind(Ipv4Addr::UNSPECIFIED).is_ok() && bind(Ipv4Addr::LOCALHOST).is_ok()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn no_port_is_given_twice_by_separate_owners() {
        let mut owners: Vec<_> = (0..50).map(|_| Blocks::new()).collect();
        let mut given = HashSet::new();
        for _ in 0..2 * BLOCK_PORTS {
            for owner in &mut owners {
                assert!(given.insert(owner.take().unwrap()));
            }
        }
    }

    #[test]
    fn a_port_with_a_listener_is_not_free() {
        let port = free_port().unwrap();
        let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        assert!(!is_free(port));
    }
}
