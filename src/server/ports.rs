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
pub enum Upstream {
    ConfigNode {
        endpoint: Endpoint,
        intercept: bool,
    },
    /// At least one.
    SqlPorts(Vec<Endpoint>),
}

#[derive(Clone)]
pub struct Addresses {
    /// For DataNodes and other shims.
    pub listen: Option<Endpoint>,
    pub upstream: Upstream,
    pub sql_listen: Option<Endpoint>,
    pub sql_allow_remote: bool,
    pub admin: Endpoint,
}

impl Addresses {
    /// The endpoint by which the cluster knows the ConfigNode, or else other shims this one.
    pub(super) fn registered(&self) -> Option<&Endpoint> {
        self.config_node()
            .filter(|_| self.intercepts())
            .or(self.listen.as_ref())
    }

    pub(super) fn config_node(&self) -> Option<&Endpoint> {
        match &self.upstream {
            Upstream::ConfigNode { endpoint, .. } => Some(endpoint),
            Upstream::SqlPorts(_) => None,
        }
    }

    pub(super) fn intercepts(&self) -> bool {
        matches!(
            self.upstream,
            Upstream::ConfigNode {
                intercept: true,
                ..
            }
        )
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
        let own = match &addresses.listen {
            Some(address) => resolve("--listen", address).await?,
            None => Vec::new(),
        };
        let mut sql = None;
        if let Some(address) = &addresses.sql_listen {
            let resolved = resolve("--sql-listen", address).await?;
            if !addresses.sql_allow_remote && !resolved.iter().all(|at| at.ip().is_loopback()) {
                return Err(StartError::RemoteSql(address.clone()));
            }
            if let Upstream::SqlPorts(ports) = &addresses.upstream {
                for port in ports {
                    refuse_loop(("--connect", port), ("--sql-listen", &resolved)).await?;
                }
            }
            sql = Some(match inherited.take(&resolved)? {
                Some(listener) => listener,
                None => listen("--sql-listen", address).await?,
            });
        }
        let held = inherited.take(&own)?;
        inherited.ensure_all_taken()?;
        let (mut config, mut intercept) = (Vec::new(), None);
        match (addresses.config_node(), own.first()) {
            (Some(upstream), Some(first)) if addresses.intercepts() => {
                config = intercept
                    .insert(Intercept::bind(*first, upstream).await?)
                    .take_listeners();
            }
            (Some(upstream), _) => {
                refuse_loop(("--upstream", upstream), ("--listen", &own)).await?
            }
            (None, Some(first)) if first.ip().is_unspecified() || first.port() == 0 => {
                return Err(StartError::Unfindable(*first));
            }
            (None, _) => {}
        }
        if let Some(address) = addresses.listen.as_ref().filter(|_| intercept.is_none()) {
            config.push(match held {
                Some(listener) => listener,
                None => listen("--listen", address).await?,
            });
        }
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
                .map(TcpListener::local_addr)
                .transpose()?,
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

async fn refuse_loop(
    (flag, target): (&'static str, &Endpoint),
    (own_flag, own): (&'static str, &[SocketAddr]),
) -> Result<(), StartError> {
    // Its name may not resolve yet, and that must not stop the shim.
    let resolved = resolve(flag, target).await.unwrap_or_default();
    match resolved
        .iter()
        .any(|target| own.iter().any(|own| reaches(target, own)))
    {
        true => Err(StartError::Loop {
            flag,
            target: target.clone(),
            own_flag,
        }),
        false => Ok(()),
    }
}

/// Whether a connection to `target` would arrive at a listener on `listener`.
fn reaches(target: &SocketAddr, listener: &SocketAddr) -> bool {
    // Only an address of this host can be bound.
    let is_local = || std::net::UdpSocket::bind((target.ip(), 0)).is_ok();
    target == listener
        || (target.port() == listener.port() && listener.ip().is_unspecified() && is_local())
}
