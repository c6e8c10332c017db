//! Taking over the registered endpoint of a running ConfigNode with nftables.
//!
//! The shim can't take the cluster down with it. If it dies, the kernel removes its table, and
//! calls are held back for a few seconds. If it hangs, its lease in that table runs out. Either
//! way, clients then reach the ConfigNode again.

mod hold;
mod lease;
mod name;
mod nft;
mod rules;
mod sockets;
mod watchdog;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::wire::Endpoint;
pub use lease::Lease;
pub use name::wait_for_name;
use nft::Table;
use rules::Rules;
pub use watchdog::Engaged;

/// Exempts a connection from interception. The marks stay in the lowest byte, since container
/// networks and VPNs claim the higher bits.
pub const INTERCEPT_MARK: u32 = 0x51;

/// A connection to the registered endpoint with this mark renews the lease.
const RENEWAL_MARK: u32 = 0x52;

/// One with this mark renews the hold as well.
const HOLD_MARK: u32 = 0x53;

/// How long the kernel goes on diverting after the relay last proved itself alive.
const LEASE: Duration = Duration::from_secs(5);

/// How long after that it keeps calls from the ConfigNode if the shim is gone. It covers a restart
/// of 3 s, and with a DataNode's pause between tries it stays below 5 s.
const HOLD: Duration = Duration::from_millis(3_800);

#[derive(Debug, thiserror::Error)]
pub enum InterceptError {
    #[error("--intercept needs Linux; on this system, use `cq-shim install`")]
    NotLinux,
    #[error(
        "--intercept needs CAP_NET_ADMIN: run as root, give the service \
         AmbientCapabilities=CAP_NET_ADMIN, or use `cq-shim install` instead"
    )]
    NoPrivilege,
    #[error("--intercept needs the program nft, which is not on PATH: install nftables")]
    NoNft,
    #[error(
        "--intercept needs what this kernel lacks: load it with `modprobe -a {}`, or use \
         `cq-shim install` instead. nft said: {answer}",
        modules.join(" ")
    )]
    NoModule {
        modules: Vec<&'static str>,
        answer: String,
    },
    #[error("nft refused `{command}` (--intercept needs Linux 5.12 and nft 1.0): {answer}")]
    Refused { command: String, answer: String },
    #[error("another shim intercepts this endpoint: the nftables table {0} exists")]
    Taken(String),
    #[error("with --intercept, --listen must be a loopback address on a port of its own, not {0}")]
    BadListen(SocketAddr),
    #[error("{0} is not on this host, and a shim must be on its ConfigNode's host")]
    NotLocal(Endpoint),
    #[error("no greeting from the shim at {address}: {cause}")]
    NoGreeting { address: SocketAddr, cause: String },
    #[error("can't {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

impl InterceptError {
    /// For `map_err`.
    fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        let action = action.into();
        move |cause| Self::Io { action, cause }
    }
}

/// Everything is in place, and nothing is diverted yet.
#[derive(Debug)]
pub struct Intercept {
    listeners: Vec<TcpListener>,
    registered: Endpoint,
    rules: Rules,
    table: Table,
    lease: Lease,
    error: watch::Sender<Option<String>>,
}

impl Intercept {
    /// Listens on `listen`, and on the other IP version's loopback address if the host has one.
    pub async fn bind(listen: SocketAddr, registered: &Endpoint) -> Result<Self, InterceptError> {
        if !listen.ip().is_loopback() || listen.port() == registered.port {
            return Err(InterceptError::BadListen(listen));
        }
        let addresses = sockets::local_addresses(registered).await?;
        let (listeners, targets) = sockets::listen_on_loopback(listen)?.into_iter().unzip();
        let rules = Rules {
            addresses,
            port: registered.port,
            targets,
        };
        let registered = registered.clone();
        let loading = tokio::task::spawn_blocking(move || {
            Ok(Self {
                listeners,
                registered,
                table: Table::load(&rules)?,
                rules,
                lease: Lease::default(),
                error: watch::Sender::default(),
            })
        });
        let outcome = loading.await.map_err(io::Error::other);
        outcome.map_err(InterceptError::io("run nft"))?
    }

    /// The first is the one on `listen`.
    pub fn take_listeners(&mut self) -> Vec<TcpListener> {
        std::mem::take(&mut self.listeners)
    }

    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// Why calls to the registered endpoint may not be reaching the shim, once it is engaged.
    pub fn error(&self) -> watch::Receiver<Option<String>> {
        self.error.subscribe()
    }

    /// Call it once the listeners are served. It returns when the shim has answered a greeting
    /// sent to the registered endpoint.
    pub async fn engage(self) -> Result<Engaged, InterceptError> {
        watchdog::start(self).await
    }
}
