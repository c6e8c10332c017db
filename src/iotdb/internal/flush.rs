//! Has the DataNodes write rows to disk. Until then, a crash may lose rows that they acknowledged.

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::InternalPorts;
use super::inquiries::{argument, status};
use super::link::{Flushed, Link};
use super::stock::LOOKUP_LIMIT;
use crate::iotdb::cluster::{Database, FLUSH_LIMIT};
use crate::iotdb::{ClusterError, DataNodes, Node};
use crate::wire::{Client, Endpoint, Fields, TSStatus, Value, WireError};

impl InternalPorts {
    pub(super) async fn flush(&self, targets: &[String]) -> Result<(), String> {
        if targets.is_empty() {
            return Ok(());
        }
        let DataNodes {
            nodes, restarts, ..
        } = self.directory.data_nodes.borrow().clone();
        let databases = match timeout(LOOKUP_LIMIT, self.databases()).await {
            Ok(Ok(of_tree)) => {
                let databases = Database::holding(targets, of_tree.iter().map(String::as_str));
                if databases.is_empty() {
                    return Ok(());
                }
                databases.into_iter().map(|one| one.name).collect()
            }
            // CQs run on while no ConfigNode answers. To a DataNode, no name means all.
            Ok(Err(_)) | Err(_) => Vec::new(),
        };
        let links = self.links.borrow().clone();
        let flushes = links.iter().map(|(at, link)| {
            let listed = nodes.iter().find(|node| node.internal == *at);
            self.flush_node(at, listed, link, &databases)
        });
        let flushed = join_all(flushes).await.into_iter();
        if !flushed.collect::<Result<Vec<_>, _>>()?.contains(&true) {
            return Err("no DataNode is up".to_owned());
        }
        self.directory.require_no_restart(restarts)
    }

    /// `false` if the node is down. `listed` is how it stood when the flush began.
    ///
    /// A node whose disk is full drops the rows, turns ReadOnly and answers with success. One that
    /// was listed as ReadOnly fails no flush: what it took before then has been distrusted already.
    async fn flush_node(
        &self,
        at: &Endpoint,
        listed: Option<&Node>,
        link: &Link,
        databases: &[String],
    ) -> Result<bool, String> {
        let cause = match timeout(FLUSH_LIMIT, link.flush(databases.to_vec())).await {
            Ok(Flushed::Answered(status)) if status.is_success() => match listed {
                Some(node) if self.directory.has_turned_read_only(node).await => {
                    self.directory.note_read_only(node)
                }
                _ => return Ok(true),
            },
            Ok(Flushed::Down) => return Ok(false),
            // A node that only this shim can't reach may have taken rows through another.
            Ok(Flushed::Failed(_)) if self.is_unknown(at) => return Ok(false),
            Ok(Flushed::Failed(error)) => error.to_string(),
            Ok(Flushed::Answered(status)) => status.to_string(),
            Err(_) => format!("no answer in {} s", FLUSH_LIMIT.as_secs()),
        };
        Err(format!("DataNode {at}: {cause}"))
    }

    fn is_unknown(&self, at: &Endpoint) -> bool {
        let known = self.directory.data_nodes.borrow();
        let mut nodes = known.nodes.iter();
        nodes.any(|node| node.internal == *at && node.status.is_unknown())
    }

    async fn databases(&self) -> Result<Vec<String>, ClusterError> {
        self.ask_raft_leader(self.directory.protocol()?, LOOKUP_LIMIT, |client, _| {
            client.databases().boxed()
        })
        .await
    }
}

impl Client {
    /// `flush`, on a DataNode. It seals both sequence and unsequence files before it answers, and
    /// passes over the databases that the node doesn't hold.
    pub(super) async fn flush(&mut self, databases: &[String]) -> Result<TSStatus, WireError> {
        let names = databases.iter().map(|name| name.as_str().into());
        // Up to 1.3.3 an empty list means none, and only a missing one means all.
        let names = (!databases.is_empty()).then(|| (2, Value::List(names.collect())));
        let request = argument(Vec::from_iter(names));
        let result: Fields = self.call("flush", &request).await?;
        let status = result.fields(0).and_then(status);
        status.ok_or_else(|| WireError::Malformed("flush's reply has no status".to_owned()))
    }
}
