//! What the shim asks of IoTDB: its nodes, users and TTLs, its own CQs, executeCQ and flush.

mod connections;
mod discovery;
mod execute;
mod flush;
mod hosts;
mod inquiries;
mod link;
mod metadata;
mod node;
mod pattern_tree;
mod read_only;
mod reader;
mod release;
mod replicas;
mod rows;
mod session;
mod settings;
#[cfg(feature = "testing")]
pub mod stand_in;
mod stock;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use self::connections::Connections;
use self::discovery::Routes;
pub use self::discovery::{Facts, Topology};
pub use self::execute::Outcome;
use self::link::Link;
pub use self::node::{DataNodes, Members, Node, NodeState, Replicas};
pub use self::reader::{Read, ReadError, Reader};
pub use self::release::Release;
pub use self::replicas::Lag;
#[cfg(feature = "testing")]
pub use self::rows::Column;
pub use self::rows::{Row, Table};
pub use self::session::{Login, Session, SessionError};
pub use self::settings::DEFAULT_FLOAT_PRECISION;
pub use self::stock::{ClusterError, StockCall};
pub use self::survey::{Owner, Privilege, Readable, Survey, User};
pub use crate::cq::Value;
use crate::wire::{Client, Dialer, Endpoint, Protocol, WireError};

/// The way to a ConfigNode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Route {
    /// `--upstream`, which no shim stands in front of.
    #[default]
    Own,
    /// A registered endpoint, where a peer shim may answer.
    Registered(Endpoint),
}

/// This shim's knowledge of its cluster, kept fresh by [`Cluster::run`].
pub struct Cluster {
    upstream: Endpoint,
    own: Connections,
    others: Connections,
    topology: watch::Sender<Topology>,
    routes: watch::Sender<Routes>,
    data_nodes: watch::Sender<DataNodes>,
    lag: watch::Sender<Lag>,
    /// By the DataNode's internal endpoint.
    links: watch::Sender<BTreeMap<Endpoint, Link>>,
}

impl Cluster {
    /// `dialer` is for `upstream` alone: its mark would let other calls bypass a shim.
    pub fn new(upstream: Endpoint, dialer: Dialer) -> Arc<Self> {
        Arc::new(Self {
            upstream,
            own: Connections::new(dialer),
            others: Connections::new(Dialer::default()),
            topology: watch::Sender::default(),
            routes: watch::Sender::default(),
            data_nodes: watch::Sender::default(),
            lag: watch::Sender::default(),
            links: watch::Sender::default(),
        })
    }

    /// Never returns.
    pub async fn run(&self) {
        self.keep_discovering().await;
    }

    pub fn upstream(&self) -> &Endpoint {
        &self.upstream
    }

    pub fn topology(&self) -> watch::Receiver<Topology> {
        self.topology.subscribe()
    }

    /// Until the cluster has answered, this is the oldest release, which can do the least.
    pub fn release(&self) -> Release {
        Release::of(&self.topology.borrow().members)
    }

    /// The last known DataNodes. They stay while no ConfigNode answers.
    pub fn data_nodes(&self) -> watch::Receiver<DataNodes> {
        self.data_nodes.subscribe()
    }

    /// Makes a call to a DataNode or a peer shim, on a kept connection if there is one.
    pub async fn call<T>(
        &self,
        endpoint: &Endpoint,
        call: impl for<'a> FnOnce(&'a mut Client) -> BoxFuture<'a, Result<T, WireError>>,
    ) -> Result<T, WireError> {
        let protocol = self.wait_for_protocol().await;
        self.others.call(endpoint, protocol, call).await
    }

    fn protocol(&self) -> Result<Protocol, ClusterError> {
        let topology = self.topology.borrow();
        let facts = topology.facts.as_ref().ok_or(ClusterError::NotReached)?;
        Ok(facts.protocol)
    }

    async fn wait_for_protocol(&self) -> Protocol {
        let mut topology = self.topology();
        loop {
            if let Ok(protocol) = self.protocol() {
                return protocol;
            }
            // The sender lives as long as `self`.
            topology.changed().await.ok();
        }
    }

    fn way<'a>(&'a self, route: &'a Route) -> (&'a Connections, &'a Endpoint) {
        match route {
            Route::Own => (&self.own, &self.upstream),
            Route::Registered(endpoint) => (&self.others, endpoint),
        }
    }
}

/// Bounds a call in time. The connection of one that runs out is dropped with it.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, WireError>>,
) -> Result<T, WireError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let cause = format!("no answer in {} s", limit.as_secs());
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, cause).into())
    })
}
