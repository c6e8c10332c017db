//! The addresses to take over, and the transparent sockets that their connections go to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, lookup_host};

use super::InterceptError;
use crate::wire::{Endpoint, tune};

/// All of a cluster's connections come back at once when they are reset.
const BACKLOG: i32 = 4096;

/// The addresses of `registered` that belong to this host: at least one, sorted.
pub async fn local_addresses(registered: &Endpoint) -> Result<Vec<IpAddr>, InterceptError> {
    let mut addresses: Vec<_> = lookup_host((registered.host.as_str(), registered.port))
        .await
        .map_err(InterceptError::io(format!("resolve {registered}")))?
        .map(|address| match address.ip().to_canonical() {
            any if any.is_unspecified() => loopback(any.is_ipv4()),
            other => other,
        })
        .filter(|&address| is_local(address))
        .collect();
    addresses.sort();
    addresses.dedup();
    if addresses.is_empty() {
        return Err(InterceptError::NotLocal(registered.clone()));
    }
    Ok(addresses)
}

/// `tproxy` can't change a packet's IP version, so each version needs a listener.
pub fn listen_on_loopback(
    listen: SocketAddr,
) -> Result<Vec<(TcpListener, SocketAddr)>, InterceptError> {
    let other = SocketAddr::new(loopback(!listen.is_ipv4()), 0);
    let other = is_local(other.ip()).then_some(other);
    [listen].into_iter().chain(other).map(listen_on).collect()
}

fn listen_on(address: SocketAddr) -> Result<(TcpListener, SocketAddr), InterceptError> {
    let failed = || InterceptError::io(format!("listen on {address}"));
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).map_err(failed())?;
    make_transparent(&socket, address).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => InterceptError::NoPrivilege,
        io::ErrorKind::Unsupported => InterceptError::NotLinux,
        _ => failed()(error),
    })?;
    let listen = || {
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Connections inherit it, so that those which a hung shim never accepts are probed too.
        tune(&socket)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let listener = TcpListener::from_std(socket.into())?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    listen().map_err(failed())
}

#[cfg(target_os = "linux")]
fn make_transparent(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    match address {
        SocketAddr::V4(_) => socket.set_ip_transparent_v4(true),
        SocketAddr::V6(_) => socket.set_ip_transparent_v6(true),
    }
}

#[cfg(not(target_os = "linux"))]
fn make_transparent(_: &Socket, _: SocketAddr) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

fn loopback(ipv4: bool) -> IpAddr {
    if ipv4 {
        Ipv4Addr::LOCALHOST.into()
    } else {
        Ipv6Addr::LOCALHOST.into()
    }
}

pub fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}
