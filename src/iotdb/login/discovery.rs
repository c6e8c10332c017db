//! Learns the protocol, the precision and the nodes through SQL.

use std::time::Duration;

use tokio::time::sleep;

use super::{SqlLogin, unknown_layout};
use crate::iotdb::{Facts, Members, Node, ReadError, Row, Table, Value};
use crate::store::Binding;
use crate::wire::{Endpoint, code};

const ROUND: Duration = Duration::from_secs(1);

impl SqlLogin {
    pub(super) async fn keep_discovering(&self) {
        let mut known = None;
        loop {
            // After any failure, it may be another cluster that answers, or one set up anew.
            match self.discover(known.take()).await {
                Ok((facts, members)) => {
                    known = Some(facts.clone());
                    self.directory
                        .note_members(facts, members, self.own.clone());
                }
                Err(error) => self.directory.note_failure(error.to_string()),
            }
            sleep(ROUND).await;
        }
    }

    async fn discover(&self, known: Option<Facts>) -> Result<(Facts, Members), ReadError> {
        self.require_system().await?;
        let facts = match known {
            Some(facts) => facts,
            None => self.learn_facts().await?,
        };
        Ok((facts, self.members().await?))
    }

    pub(super) async fn members(&self) -> Result<Members, ReadError> {
        let sql = "SHOW CLUSTER DETAILS";
        members(&self.ask(sql).await?).ok_or_else(|| unknown_layout(sql))
    }

    async fn learn_facts(&self) -> Result<Facts, ReadError> {
        let session = self
            .reader
            .log_in("UTC")
            .await
            .map_err(ReadError::Unusable)?;
        let precision = session.precision.ok_or_else(|| unknown_layout("a login"))?;
        let cluster_id = match self.ask("SHOW CLUSTERID").await {
            // Before 1.3.1 there is none.
            Err(ReadError::Refused {
                code: code::SQL_PARSE_ERROR,
                ..
            }) => String::new(),
            table => String::from_iter(table?.texts("ClusterId").into_iter().flatten()),
        };
        let may_lag = may_lag(&self.ask("SHOW VARIABLES").await?);
        self.may_lag
            .send_replace(may_lag.ok_or_else(|| unknown_layout("SHOW VARIABLES"))?);
        Ok(Facts {
            protocol: session.protocol,
            binding: Binding {
                cluster_id,
                precision,
            },
        })
    }
}

/// Ratis reads nothing stale.
fn may_lag(variables: &Table) -> Option<bool> {
    let value = |name| {
        let mut all = variables.texts("Variable")?.zip(variables.texts("Value")?);
        Some(all.find(|(variable, _)| *variable == name)?.1)
    };
    Some(
        value("DataReplicationFactor")? != "1"
            && !value("DataRegionConsensusProtocolClass")?.contains("Ratis"),
    )
}

fn members(table: &Table) -> Option<Members> {
    let mut members = Members::default();
    for (row, kind) in table.rows.iter().zip(table.texts("NodeType")?) {
        match kind {
            "ConfigNode" => members.config_nodes.push(node(table, row)?),
            "DataNode" => members.data_nodes.push(node(table, row)?),
            _ => {}
        }
    }
    Some(members)
}

fn node(table: &Table, row: &Row) -> Option<Node> {
    let text = |name| match &row.values[table.position(name)?] {
        Value::Int(number) => Some(number.to_string()),
        other => other.text().map(str::to_owned),
    };
    let endpoint = |host, port| {
        Some(Endpoint {
            host: text(host)?,
            port: text(port)?.parse().ok()?,
        })
    };
    let internal = endpoint("InternalAddress", "InternalPort")?;
    Some(Node {
        id: text("NodeID")?.parse().ok()?,
        client: endpoint("RpcAddress", "RpcPort").map(|client| Node::reachable(client, &internal)),
        internal,
        status: text("Status")?.into(),
        version: text("Version"),
    })
}
