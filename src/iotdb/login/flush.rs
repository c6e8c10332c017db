//! Has the DataNodes write rows to disk, through SQL.

use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout};

use super::link::Link;
use super::{SqlLogin, unknown_layout};
use crate::iotdb::cluster::{Database, FLUSH_LIMIT};
use crate::iotdb::{DataNodes, Node, Read, ReadError};

impl SqlLogin {
    pub(super) async fn flush(&self, targets: &[String]) -> Result<(), String> {
        let DataNodes {
            nodes, restarts, ..
        } = self.directory.data_nodes.borrow().clone();
        let databases = self
            .databases(targets)
            .await
            .map_err(|error| error.to_string())?;
        if databases.is_empty() {
            return Ok(());
        }
        let links = self.links.borrow().clone();
        let up =
            (nodes.iter()).filter(|node| links.contains_key(&node.id) || !node.status.is_unknown());
        let linked = Option::<Vec<_>>::from_iter(up.map(|node| Some((node, links.get(&node.id)?))));
        let flush = async {
            match linked.filter(|all| !all.is_empty()) {
                Some(all) => {
                    let flushes = all
                        .into_iter()
                        .map(|(node, link)| self.flush_node(node, link, &databases));
                    try_join_all(flushes).await.map(drop)
                }
                None => self.flush_cluster(&databases).await,
            }
        };
        let late = |_| format!("no answer to a flush in {} s", FLUSH_LIMIT.as_secs());
        timeout(FLUSH_LIMIT, flush).await.map_err(late)??;
        self.directory.require_no_restart(restarts)
    }

    async fn databases(&self, targets: &[String]) -> Result<Vec<Database>, ReadError> {
        let sql = "SHOW DATABASES";
        let table = self.ask(sql).await?;
        self.require_system().await?;
        let names = table.texts("Database").ok_or_else(|| unknown_layout(sql))?;
        Ok(Database::holding(targets, names))
    }

    /// A node whose disk is full drops the rows, turns ReadOnly and answers with success.
    async fn flush_node(
        &self,
        node: &Node,
        link: &Link,
        databases: &[Database],
    ) -> Result<(), String> {
        let cause = match link.flush(databases.to_vec()).await {
            Ok(true) if node.is_running() => self.directory.note_read_only(node),
            Ok(_) => return Ok(()),
            Err(cause) => cause,
        };
        Err(format!("DataNode {}: {cause}", node.internal))
    }

    /// Its answer may come from a node's next process, which only a later look can rule out.
    async fn flush_cluster(&self, databases: &[Database]) -> Result<(), String> {
        for alike in databases.chunk_by(|a, b| a.model == b.model) {
            let names = Vec::from_iter(alike.iter().map(Database::quoted));
            let read = Read {
                sql: &format!("FLUSH {} ON CLUSTER", names.join(", ")),
                model: alike[0].model,
                zone: "UTC",
                timeout: FLUSH_LIMIT,
                cells_max: 0,
            };
            self.reader
                .read_once(read)
                .await
                .map_err(|error| error.to_string())?;
        }
        let (ended, mut looked) = (Some(Instant::now()), self.looked.subscribe());
        // The sender lives as long as `self`.
        drop(looked.wait_for(|began| *began >= ended).await);
        Ok(())
    }
}
