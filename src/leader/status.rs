//! What a shim tells about itself and its cluster. These types are the HTTP API's JSON.

use serde::{Deserialize, Serialize};

use super::Leader;
use super::view::{Presence, View};
use crate::calendar::{self, Precision};
use crate::iotdb::{Lag, Node, NodeState, Release, Way};
use crate::wire::Endpoint;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub release: String,
    pub way: Way,
    /// Its ConfigNode, or the first address of `--connect`.
    pub upstream: Endpoint,
    /// Whether it speaks TLS to the DataNodes' SQL ports.
    pub iotdb_tls: bool,
    /// `solo`, `owner HOST:PORT` or `etcd`.
    pub mode: String,
    pub protocol: Option<String>,
    pub precision: Option<Precision>,
    pub cluster_id: Option<String>,
    /// While it is set, the lists of nodes are the last known ones.
    pub discovery_error: Option<String>,
    /// The registered endpoint of this shim's ConfigNode.
    pub registered: Option<Endpoint>,
    /// Under `--intercept`, why calls to that endpoint may not be reaching this shim.
    pub intercept_error: Option<String>,
    pub config_nodes: Vec<NodeStatus>,
    pub data_nodes: Vec<NodeStatus>,
    /// The DataNodes that may lack points which another replica has, and for how long any has.
    #[serde(default)]
    pub replicas_behind: Vec<Endpoint>,
    #[serde(default)]
    pub replica_lag_ms: u64,
    /// Why the shim can't tell whether some replica is behind.
    pub replica_error: Option<String>,
    pub catalog_id: Option<String>,
    pub leading: bool,
    /// The registered endpoint at which the leading shim stands.
    pub leader: Option<Endpoint>,
    /// Why no shim leads, or why this one can't use its store.
    pub catalog_error: Option<String>,
    /// Unknown while no shim leads.
    pub cq_count: Option<u64>,
    pub gate_open: bool,
    pub gate_cause: Option<String>,
    pub zone_source: String,
    pub zone_version: Option<String>,
}

impl Status {
    pub fn are_data_nodes_running(&self) -> bool {
        self.data_nodes.iter().all(|node| node.status.is_running())
    }

    /// Which replicas are behind, in words.
    pub fn replica_lag(&self) -> Option<String> {
        let nodes = Vec::from_iter(self.replicas_behind.iter().map(Endpoint::to_string));
        let (seconds, nodes) = (self.replica_lag_ms / 1_000, nodes.join(", "));
        (!nodes.is_empty())
            .then(|| format!("for {seconds} s, points have been on their way to {nodes}"))
    }

    pub fn iotdb_release(&self) -> Release {
        let nodes = self.config_nodes.iter().chain(&self.data_nodes);
        Release::oldest(nodes.filter_map(|node| node.version.as_deref()))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub endpoint: Endpoint,
    /// Where this shim sends SQL for a DataNode.
    pub client: Option<Endpoint>,
    pub status: NodeState,
    pub version: Option<String>,
    /// What answers at a ConfigNode's registered endpoint.
    pub front: Option<Front>,
    /// How far the clock of the shim there is ahead of this one's.
    pub skew_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Front {
    ThisShim,
    OtherShim,
    NoShim,
    Unreachable,
}

impl Leader {
    pub fn status(&self) -> Status {
        let catalog = self.engine().map(|engine| engine.vitals.borrow().clone());
        let catalog_error = match &catalog {
            Some(vitals) => vitals.write_error.clone(),
            None if self.peers.read(|view| view.leading_peer().is_some()) => self.failure(),
            None => Some(self.why_no_leader()),
        };
        let Lag { behind, error } = self.peers.cluster.directory().lag();
        let (behind, since) = behind.unzip();
        let zone_data = calendar::zone_data();
        let view = self.peers.read(View::clone);
        let (gate, binding) = (view.gate(), view.facts.as_ref().map(|facts| &facts.binding));
        let describe = |nodes: &[Node]| nodes.iter().map(|node| node_status(node, &view)).collect();
        Status {
            release: env!("CARGO_PKG_VERSION").to_owned(),
            upstream: self.peers.cluster.upstream().clone(),
            way: view.way,
            iotdb_tls: self.peers.cluster.directory().has_tls(),
            mode: view.mode.to_string(),
            protocol: view.facts.as_ref().map(|facts| facts.protocol.to_string()),
            precision: binding.map(|binding| binding.precision),
            cluster_id: binding.map(|binding| binding.cluster_id.clone()),
            discovery_error: view.discovery_error.clone(),
            registered: view.own.clone(),
            intercept_error: (self.intercept_error.as_ref()).and_then(|why| why.borrow().clone()),
            config_nodes: describe(&view.members.config_nodes),
            data_nodes: describe(&view.members.data_nodes),
            replicas_behind: behind.unwrap_or_default(),
            replica_lag_ms: since.map_or(0, |since| since.elapsed().as_millis() as u64),
            replica_error: error,
            catalog_id: view.catalog_id().map(str::to_owned),
            leading: catalog.is_some(),
            leader: catalog
                .as_ref()
                .map_or(view.leading_peer(), |_| view.own.as_ref())
                .cloned(),
            catalog_error,
            cq_count: catalog
                .map(|vitals| vitals.cq_count as u64)
                .or(view.leading_peers_cq_count()),
            gate_open: gate.cause().is_none(),
            gate_cause: gate.cause().map(str::to_owned),
            zone_source: zone_data.source,
            zone_version: zone_data.version,
        }
    }
}

fn node_status(node: &Node, view: &View) -> NodeStatus {
    let (front, skew_ms) = match view.peers.get(&node.internal) {
        Some(Presence::ThisShim) => (Some(Front::ThisShim), None),
        Some(Presence::Shim { skew_ms, .. }) => (Some(Front::OtherShim), Some(*skew_ms)),
        Some(Presence::Stock) => (Some(Front::NoShim), None),
        Some(Presence::Down(_)) => (Some(Front::Unreachable), None),
        None => (None, None),
    };
    NodeStatus {
        endpoint: node.internal.clone(),
        client: node.client.clone(),
        status: node.status.clone(),
        version: node.version.clone(),
        front,
        skew_ms,
    }
}
