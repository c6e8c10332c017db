//! Learns the protocol, the precision and the nodes from whichever ConfigNode leads.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::hosts::{Hosts, addresses};
use super::replicas::Backlogs;
use super::{InternalPorts, Route};
use crate::iotdb::{Cluster, ClusterError, Facts, Members, Node, Topology};
use crate::store::Binding;
use crate::wire::{Endpoint, detect_protocol};

const DISCOVERY_LIMIT: Duration = Duration::from_secs(5);
/// How often the ConfigNode is asked.
const ROUND: Duration = Duration::from_secs(1);
/// The same, until a DataNode runs.
const FIRST_ROUNDS: Duration = Duration::from_millis(200);

/// Where to look for the Raft leader.
#[derive(Default)]
pub(super) struct Routes {
    pub last_leader: Route,
    pub config_nodes: Vec<Endpoint>,
}

impl InternalPorts {
    pub(super) fn own(&self) -> Option<Endpoint> {
        self.directory.topology.borrow().own.clone()
    }

    pub(super) async fn keep_discovering(&self) {
        let (mut hosts, mut backlogs) = (Hosts::default(), Backlogs::default());
        loop {
            let Topology {
                facts: known,
                error: last_error,
                ..
            } = self.directory.topology.borrow().clone();
            // After any failure, it may be another cluster that answers, or one set up anew.
            match self
                .discover(known.clone().filter(|_| last_error.is_none()))
                .await
            {
                Ok((facts, mut members)) => {
                    hosts.correct_clients(&mut members.data_nodes).await;
                    // First, so that no call goes to a replica that nobody has asked.
                    self.ask_replicas(&mut backlogs, &members.data_nodes, facts.protocol)
                        .await;
                    self.publish(facts, members).await;
                }
                Err(error) => {
                    self.directory.note_failure(error.to_string());
                    if let Some(facts) = known {
                        let nodes = self.directory.data_nodes.borrow().nodes.clone();
                        self.ask_replicas(&mut backlogs, &nodes, facts.protocol)
                            .await;
                    }
                }
            }
            let serving = self
                .directory
                .topology
                .borrow()
                .members
                .data_nodes
                .iter()
                .any(Node::is_running);
            sleep(if serving { ROUND } else { FIRST_ROUNDS }).await;
        }
    }

    async fn discover(&self, known: Option<Facts>) -> Result<(Facts, Members), ClusterError> {
        let facts = match known {
            Some(facts) => facts,
            None => self.learn_facts().await?,
        };
        let members = self.ask_raft_leader(facts.protocol, DISCOVERY_LIMIT, |client, _| {
            client.show_cluster().boxed()
        });
        Ok((facts.clone(), members.await?))
    }

    async fn learn_facts(&self) -> Result<Facts, ClusterError> {
        let mut first_error = None;
        for route in self.routes() {
            let (connections, endpoint) = self.way_to(&route);
            let protocol = match detect_protocol(connections.dialer, endpoint).await {
                Ok(protocol) => protocol,
                Err(error) => {
                    first_error.get_or_insert(ClusterError::Unreachable(endpoint.clone(), error));
                    continue;
                }
            };
            let precision = self
                .ask_raft_leader(protocol, DISCOVERY_LIMIT, |client, _| {
                    client.precision().boxed()
                })
                .await?;
            let cluster_id = self
                .ask_raft_leader(protocol, DISCOVERY_LIMIT, |client, _| {
                    client.cluster_id().boxed()
                })
                .await?;
            let binding = Binding {
                cluster_id,
                precision,
            };
            return Ok(Facts { protocol, binding });
        }
        Err(first_error.unwrap_or(ClusterError::NotReached))
    }

    async fn publish(&self, facts: Facts, members: Members) {
        let own = match self.own() {
            Some(own) if members.config_nodes.iter().any(|node| node.internal == own) => Some(own),
            _ => self.find_own(&members.config_nodes).await,
        };
        let data_nodes = members.data_nodes.clone();
        let config_nodes = members.config_nodes.iter();
        let registered = Vec::from_iter(config_nodes.map(|node| node.internal.clone()));
        self.directory.note_members(facts, members, own);
        self.recall_config_nodes(registered);
        // A process that takes rows before it has a link could end unnoticed.
        self.link_to(&data_nodes).await;
        self.directory.note_data_nodes(&data_nodes);
    }

    /// Behind a moved port it can't be told from here; the shim then finds itself by greeting.
    async fn find_own(&self, config_nodes: &[Node]) -> Option<Endpoint> {
        if let [only] = config_nodes {
            return Some(only.internal.clone());
        }
        let upstream = addresses(&self.upstream).await;
        for node in config_nodes
            .iter()
            .filter(|node| node.internal.port == self.upstream.port)
        {
            if addresses(&node.internal)
                .await
                .iter()
                .any(|address| upstream.contains(address))
            {
                return Some(node.internal.clone());
            }
        }
        None
    }

    /// Every way to a ConfigNode, the likeliest leader first.
    pub(super) fn routes(&self) -> Vec<Route> {
        let (own, known) = (self.own(), self.routes.borrow());
        let others = known
            .config_nodes
            .iter()
            .filter(|at| Some(*at) != own.as_ref());
        let all = std::iter::once(Route::Own).chain(others.cloned().map(Route::Registered));
        let rest = all.filter(|route| *route != known.last_leader);
        std::iter::once(known.last_leader.clone())
            .chain(rest)
            .collect()
    }
}
