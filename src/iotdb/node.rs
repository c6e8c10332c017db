//! The nodes of a cluster, as a ConfigNode lists them.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::wire::Endpoint;

/// The registered nodes of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// In the ConfigNode's order.
    pub config_nodes: Vec<Node>,
    /// In the ConfigNode's order.
    pub data_nodes: Vec<Node>,
}

/// The DataNodes, and whether one of them may have lost rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DataNodes {
    pub nodes: Vec<Node>,
    /// Rises when a DataNode's process may have ended, and again when one is back. Rows that were
    /// written before a rise, and not flushed, may be gone.
    pub restarts: u64,
    /// The ids of those whose process may have ended, and is not back.
    pub lost: BTreeSet<i32>,
    pub replicas: Replicas,
}

/// How the copies of the data stand. The worst comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Replicas {
    /// There is one copy, or no copy can answer with less than the others.
    #[default]
    Single,
    Whole,
    /// The others answer for it.
    NodeDown,
    /// A query may miss points without an error.
    Behind,
}

impl Replicas {
    pub fn are_whole(self) -> bool {
        self <= Self::Whole
    }
}

/// A ConfigNode or a DataNode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Unique over both kinds.
    pub id: i32,
    /// Its registered Thrift endpoint.
    pub internal: Endpoint,
    /// Where a DataNode takes SQL from this host, if it does.
    pub client: Option<Endpoint>,
    pub status: NodeState,
    /// Its release; IoTDB tells it from 1.2 on.
    pub version: Option<String>,
}

impl Node {
    /// Whether it takes queries and writes.
    pub fn is_running(&self) -> bool {
        self.status.is_running()
    }

    /// A DataNode reports the address that it listens on, which may be "any".
    pub(super) fn reachable(mut client: Endpoint, internal: &Endpoint) -> Endpoint {
        if (client.host.parse()).is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            client.host.clone_from(&internal.host);
        }
        client
    }
}

/// A node's status, with the reason that IoTDB may add. As text: `ReadOnly(DiskFull)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum NodeState {
    Running(Option<String>),
    ReadOnly(Option<String>),
    Removing(Option<String>),
    /// The ConfigNode has had no heartbeat from it for a while.
    Unknown(Option<String>),
    /// The whole text of a status that the shim doesn't know.
    Other(String),
}

impl NodeState {
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running(_))
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }
}

impl From<&str> for NodeState {
    fn from(text: &str) -> Self {
        let explained = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let reason = explained.map(|(_, reason)| reason.to_owned());
        match explained.map_or(text, |(name, _)| name) {
            "Running" => Self::Running(reason),
            "ReadOnly" => Self::ReadOnly(reason),
            "Removing" => Self::Removing(reason),
            "Unknown" => Self::Unknown(reason),
            _ => Self::Other(text.to_owned()),
        }
    }
}

impl From<String> for NodeState {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<NodeState> for String {
    fn from(state: NodeState) -> Self {
        state.to_string()
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, reason) = match self {
            Self::Running(reason) => ("Running", reason),
            Self::ReadOnly(reason) => ("ReadOnly", reason),
            Self::Removing(reason) => ("Removing", reason),
            Self::Unknown(reason) => ("Unknown", reason),
            Self::Other(text) => (text.as_str(), &None),
        };
        match reason {
            Some(reason) => write!(f, "{name}({reason})"),
            None => f.write_str(name),
        }
    }
}
