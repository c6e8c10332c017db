//! Where a cluster's nodes are, and how they stand.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};

use super::connections::Connections;
use super::{ClusterError, DataNodes, Members, Node, Release, Replicas};
use crate::store::Binding;
use crate::wire::{self, Client, Dialer, Endpoint, Protocol, Stream, Trust, WireError};

/// What doesn't change while a cluster runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    pub protocol: Protocol,
    pub binding: Binding,
}

/// What the last round of discovery found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    pub facts: Option<Facts>,
    pub members: Members,
    /// Why the last round failed. The rest is then the last that was known.
    pub error: Option<String>,
    /// The registered endpoint of this shim's own ConfigNode, or else where its peers reach it.
    pub own: Option<Endpoint>,
}

/// What an operator should know of the replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lag {
    /// The internal endpoints of the DataNodes that may lack points, and since when any has.
    pub behind: Option<(Vec<Endpoint>, Instant)>,
    /// Why some replica can't be asked.
    pub error: Option<String>,
}

/// A [`super::Cluster`] keeps it fresh.
pub struct Directory {
    pub(super) topology: watch::Sender<Topology>,
    pub(super) data_nodes: watch::Sender<DataNodes>,
    lag: watch::Sender<Lag>,
    pub(super) connections: Connections,
    /// The SQL ports to use in place of those that the DataNodes report.
    pub(super) given: Vec<Endpoint>,
    /// For the SQL ports.
    pub(super) trust: Option<Trust>,
    turn: AtomicUsize,
}

impl Directory {
    pub fn new(given: Vec<Endpoint>, trust: Option<Trust>) -> Arc<Self> {
        Arc::new(Self {
            topology: watch::Sender::default(),
            data_nodes: watch::Sender::default(),
            lag: watch::Sender::default(),
            connections: Connections::new(Dialer::default()),
            given,
            trust,
            turn: AtomicUsize::new(0),
        })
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

    pub fn lag(&self) -> Lag {
        self.lag.borrow().clone()
    }

    pub fn has_tls(&self) -> bool {
        self.trust.is_some()
    }

    /// The DataNodes' SQL ports, the best first. They take turns at that.
    pub fn sql_ports(&self) -> Vec<Endpoint> {
        self.sql_ports_of(|_| true)
    }

    pub(super) fn sql_ports_of(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<Endpoint> {
        let mut ports = Vec::from_iter(self.given.iter().map(|port| (true, port.clone())));
        if ports.is_empty() {
            let known = self.data_nodes.borrow();
            let wanted = known.nodes.iter().filter(|node| is_wanted(node));
            ports.extend(wanted.filter_map(|node| Some((node.is_running(), node.client.clone()?))));
        }
        let turn = self.turn.fetch_add(1, Ordering::Relaxed) % ports.len().max(1);
        ports.rotate_left(turn);
        ports.sort_by_key(|(is_running, _)| !is_running);
        ports.into_iter().map(|(_, port)| port).collect()
    }

    pub async fn connect_sql(&self, port: &Endpoint) -> io::Result<Stream> {
        wire::connect(port, self.trust.as_ref()).await
    }

    /// Makes a call to a DataNode or a peer shim, on a kept connection if there is one.
    pub async fn call<T>(
        &self,
        endpoint: &Endpoint,
        call: impl for<'a> FnOnce(&'a mut Client) -> BoxFuture<'a, Result<T, WireError>>,
    ) -> Result<T, WireError> {
        let protocol = self.wait_for_protocol().await;
        self.connections.call(endpoint, protocol, call).await
    }

    pub(super) fn protocol(&self) -> Result<Protocol, ClusterError> {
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

    /// Records the endpoint at which this shim's peers find it.
    pub fn set_own(&self, own: Endpoint) {
        self.topology
            .send_if_modified(|topology| topology.own.replace(own.clone()) != Some(own));
    }

    pub(super) fn note_members(&self, facts: Facts, members: Members, own: Option<Endpoint>) {
        self.topology.send_modify(|topology| {
            if topology.error.is_some() || topology.facts.as_ref() != Some(&facts) {
                let (protocol, precision) = (facts.protocol, facts.binding.precision);
                let config_nodes = members.config_nodes.len();
                info!(%protocol, %precision, config_nodes, "reached the cluster");
            }
            // A greeting may have found it meanwhile.
            let is_registered =
                |own: &Endpoint| (members.config_nodes.iter()).any(|node| node.internal == *own);
            *topology = Topology {
                own: topology.own.take().filter(is_registered).or(own),
                facts: Some(facts),
                members,
                error: None,
            };
        });
    }

    pub(super) fn note_failure(&self, cause: String) {
        self.topology.send_modify(|topology| {
            if topology.error.is_none() {
                warn!(
                    ?cause,
                    "can't ask the cluster about its nodes; still trying"
                );
            }
            topology.error = Some(cause);
        });
    }

    pub(super) fn note_data_nodes(&self, nodes: &[Node]) {
        self.data_nodes.send_if_modified(|known| {
            for node in nodes.iter().filter(|node| !known.nodes.contains(node)) {
                info!(node = %node.internal, status = ?node.status.to_string(), "DataNode");
            }
            std::mem::replace(&mut known.nodes, nodes.to_vec()) != nodes
        });
    }

    /// These nodes may have gone down.
    pub(super) fn count_loss(&self, ids: impl IntoIterator<Item = i32>) {
        self.count_restart(Replicas::NodeDown, |lost| lost.extend(ids));
    }

    pub(super) fn count_return(&self, ids: &[i32]) {
        self.count_restart(Replicas::Behind, |lost| lost.retain(|id| !ids.contains(id)));
    }

    /// The replicas are no better than `at_best` until they have been asked again.
    fn count_restart(&self, at_best: Replicas, change: impl FnOnce(&mut BTreeSet<i32>)) {
        self.data_nodes.send_modify(|known| {
            known.restarts += 1;
            change(&mut known.lost);
            if known.replicas != Replicas::Single {
                known.replicas = known.replicas.max(at_best);
            }
        });
    }

    /// `restarts` is the count at which a flush began.
    pub(super) fn require_no_restart(&self, restarts: u64) -> Result<(), String> {
        match self.data_nodes.borrow().restarts == restarts {
            true => Ok(()),
            false => Err("a DataNode may have restarted during the flush".to_owned()),
        }
    }

    pub(super) fn note_lag(&self, nodes: Vec<Endpoint>, error: Option<String>) {
        self.lag.send_modify(|lag| {
            match (&lag.behind, nodes.first()) {
                (None, Some(node)) => {
                    warn!(%node, "a replica is behind; no stored row is computed again meanwhile")
                }
                (Some(_), None) => info!("no replica is behind any more"),
                _ => {}
            }
            let since = lag
                .behind
                .take()
                .map_or_else(Instant::now, |(_, since)| since);
            *lag = Lag {
                behind: (!nodes.is_empty()).then_some((nodes, since)),
                error,
            };
        });
    }
}
