//! Learns the protocol, the precision and the nodes from whichever ConfigNode leads.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::stock::ClusterError;
use super::view::Facts;
use super::{Cluster, FIRST_ROUNDS, ROUND, Route};
use crate::store::Binding;
use crate::wire::{Endpoint, Members, Node, detect_protocol};

const DISCOVERY_LIMIT: Duration = Duration::from_secs(5);

impl Cluster {
    pub(super) async fn keep_discovering(&self) {
        loop {
            let (known, last_error) =
                self.read(|view| (view.facts.clone(), view.discovery_error.clone()));
            // After any failure, it may be another cluster that answers, or one set up anew.
            match self
                .discover(known.clone().filter(|_| last_error.is_none()))
                .await
            {
                Ok((facts, members)) => {
                    if last_error.is_some() || known.as_ref() != Some(&facts) {
                        let (protocol, precision) = (facts.protocol, facts.binding.precision);
                        let config_nodes = members.config_nodes.len();
                        info!(%protocol, %precision, config_nodes, "reached the cluster");
                    }
                    self.publish(facts, members).await;
                }
                Err(error) => {
                    if last_error.is_none() {
                        warn!(cause = ?error.to_string(), "can't ask the cluster about its nodes; still trying");
                    }
                    self.view
                        .send_modify(|view| view.discovery_error = Some(error.to_string()));
                }
            }
            let serving = self.read(|view| view.members.data_nodes.iter().any(Node::is_running));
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
            let (connections, endpoint) = self.way(&route);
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
        let own = match self.read(|view| view.own.clone()) {
            Some(own) if members.config_nodes.iter().any(|node| node.internal == own) => Some(own),
            _ => self.find_own(&members.config_nodes).await,
        };
        self.data_nodes.send_if_modified(|known| {
            for node in members
                .data_nodes
                .iter()
                .filter(|node| !known.contains(node))
            {
                info!(node = %node.internal, status = ?node.status, "DataNode");
            }
            std::mem::replace(known, members.data_nodes.clone()) != members.data_nodes
        });
        self.view.send_modify(|view| {
            let config_nodes = members.config_nodes.iter();
            view.remembered.config_nodes = config_nodes.map(|node| node.internal.clone()).collect();
            // A greeting may have found it meanwhile.
            let greeted = view
                .own
                .take()
                .filter(|own| view.remembered.config_nodes.contains(own));
            view.own = greeted.or(own);
            view.facts = Some(facts);
            view.members = members;
            view.discovery_error = None;
        });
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
        self.read(|view| {
            let others = view
                .remembered
                .config_nodes
                .iter()
                .filter(|at| Some(*at) != view.own.as_ref());
            let all = std::iter::once(Route::Own).chain(others.cloned().map(Route::Registered));
            let rest = all.filter(|route| *route != view.raft_leader);
            std::iter::once(view.raft_leader.clone())
                .chain(rest)
                .collect()
        })
    }
}

async fn addresses(endpoint: &Endpoint) -> Vec<SocketAddr> {
    match timeout(
        DISCOVERY_LIMIT,
        lookup_host((endpoint.host.as_str(), endpoint.port)),
    )
    .await
    {
        Ok(Ok(addresses)) => addresses.collect(),
        _ => Vec::new(),
    }
}
