//! Checks the shim's addresses and listens on them.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, lookup_host};

use super::StartError;
use super::inherited::Inherited;
use crate::admin::Contact;
use crate::deploy::Intercept;
use crate::wire::Endpoint;

#[derive(Clone)]
pub struct Addresses {
    pub listen: Endpoint,
    pub upstream: Endpoint,
    pub intercept: bool,
    pub sql_listen: Option<Endpoint>,
    pub sql_allow_remote: bool,
    pub admin: Endpoint,
}

impl Addresses {
    /// The endpoint by which the cluster knows the ConfigNode.
    pub(super) fn registered(&self) -> &Endpoint {
        match self.intercept {
            true => &self.upstream,
            false => &self.listen,
        }
    }
}

/// The relay's listeners.
pub struct Ports {
    /// Two under `--intercept`, one for each IP version.
    pub config: Vec<TcpListener>,
    pub sql: Option<TcpListener>,
    pub intercept: Option<Intercept>,
}

impl Ports {
    pub async fn bind(addresses: Addresses, mut inherited: Inherited) -> Result<Self, StartError> {
        let own = resolve("--listen", &addresses.listen).await?;
        let mut sql = None;
        if let Some(address) = &addresses.sql_listen {
            let resolved = resolve("--sql-listen", address).await?;
            if !addresses.sql_allow_remote && !resolved.iter().all(|at| at.ip().is_loopback()) {
                return Err(StartError::RemoteSql(address.clone()));
            }
            sql = Some(match inherited.take(&resolved)? {
                Some(listener) => listener,
                None => listen("--sql-listen", address).await?,
            });
        }
        let held = inherited.take(&own)?;
        inherited.ensure_all_taken()?;
        let (config, intercept) = match own.first().filter(|_| addresses.intercept) {
            Some(first) => {
                let mut intercept = Intercept::bind(*first, &addresses.upstream).await?;
                (intercept.take_listeners(), Some(intercept))
            }
            None => {
                // The ConfigNode's name may not resolve yet, and that must not stop the shim.
                let upstream = resolve("--upstream", &addresses.upstream)
                    .await
                    .unwrap_or_default();
                if upstream
                    .iter()
                    .any(|upstream| own.iter().any(|own| reaches(upstream, own)))
                {
                    return Err(StartError::Loop(addresses.upstream));
                }
                let listener = match held {
                    Some(listener) => listener,
                    None => listen("--listen", &addresses.listen).await?,
                };
                (vec![listener], None)
            }
        };
        Ok(Self {
            config,
            sql,
            intercept,
        })
    }

    pub fn contact(&self, admin: SocketAddr) -> io::Result<Contact> {
        Ok(Contact {
            pid: std::process::id(),
            listen: self
                .config
                .first()
                .ok_or(io::ErrorKind::AddrNotAvailable)?
                .local_addr()?,
            sql_listen: self.sql.as_ref().map(TcpListener::local_addr).transpose()?,
            admin,
        })
    }
}

pub async fn listen(flag: &'static str, address: &Endpoint) -> Result<TcpListener, StartError> {
    let bound = TcpListener::bind((address.host.as_str(), address.port)).await;
    bound.map_err(cannot_listen(flag, address))
}

async fn resolve(flag: &'static str, address: &Endpoint) -> Result<Vec<SocketAddr>, StartError> {
    let resolved = lookup_host((address.host.as_str(), address.port)).await;
    Ok(resolved.map_err(cannot_listen(flag, address))?.collect())
}

fn cannot_listen(flag: &'static str, address: &Endpoint) -> impl FnOnce(io::Error) -> StartError {
    let address = address.clone();
    move |cause| StartError::Listen {
        flag,
        address,
        cause,
    }
}

/// Whether a connection to `target` would arrive at a listener on `listener`.
fn reaches(target: &SocketAddr, listener: &SocketAddr) -> bool {
    // Only an address of this host can be bound.
    let is_local = || std::net::UdpSocket::bind((target.ip(), 0)).is_ok();
    target == listener
        || (target.port() == listener.port() && listener.ip().is_unspecified() && is_local())
}
