//! What a ConfigNode tells about its cluster.
//!
//! IoTDB 1.3.3 renumbered fields of these replies, so they are found by id and type together.

use crate::calendar::Precision;
use crate::iotdb::{Members, Node};
use crate::wire::{Client, Endpoint, Fields, TEndPoint, TSStatus, Value, WireError};

/// Only the Raft leader answers these. The inner error is the refusal of any other node.
impl Client {
    /// The cluster's nodes.
    pub async fn show_cluster(&mut self) -> Result<Result<Members, TSStatus>, WireError> {
        self.discover("showCluster", members).await
    }

    /// The cluster's timestamp precision.
    pub async fn precision(&mut self) -> Result<Result<Precision, TSStatus>, WireError> {
        self.discover("showVariables", |reply| {
            // Up to 1.3.2 field 14 is a double, and the precision follows it.
            let variables = reply.fields(2)?;
            variables.text(14).or(variables.text(15))?.parse().ok()
        })
        .await
    }

    /// The cluster's id; empty before 1.3.1, which has none.
    pub async fn cluster_id(&mut self) -> Result<Result<String, TSStatus>, WireError> {
        let read = |reply: &Fields| Some(reply.text(2)?.to_owned());
        match self.discover("getClusterId", read).await {
            Err(WireError::UnknownMethod) => Ok(Ok(String::new())),
            other => other,
        }
    }

    async fn discover<T>(
        &mut self,
        method: &str,
        read: fn(&Fields) -> Option<T>,
    ) -> Result<Result<T, TSStatus>, WireError> {
        self.inquire(method, &Fields::default(), read).await
    }

    /// Calls a method whose reply starts with a status, and has `read` pick from the rest.
    pub(super) async fn inquire<T>(
        &mut self,
        method: &str,
        args: &Fields,
        read: fn(&Fields) -> Option<T>,
    ) -> Result<Result<T, TSStatus>, WireError> {
        let unknown = || WireError::Malformed(format!("{method}'s reply has an unknown layout"));
        let result: Fields = self.call(method, args).await?;
        let reply = result.fields(0).ok_or_else(unknown)?;
        let status = reply.fields(1).and_then(status).ok_or_else(unknown)?;
        if !status.is_success() {
            return Ok(Err(status));
        }
        read(reply).map(Ok).ok_or_else(unknown)
    }
}

/// IoTDB's calls name their argument by no id, which makes it -1.
pub(super) fn argument(fields: Vec<(i16, Value)>) -> Fields {
    Fields(vec![(-1, Value::Struct(Fields(fields)))])
}

pub(super) fn status(fields: &Fields) -> Option<TSStatus> {
    Some(TSStatus {
        message: fields.text(2).map(str::to_owned),
        redirect_node: end_point(fields, 4),
        ..TSStatus::bare(fields.i32(1)?)
    })
}

pub(super) fn end_point(parent: &Fields, id: i16) -> Option<TEndPoint> {
    let fields = parent.fields(id)?;
    Some(TEndPoint::new(fields.text(1)?.to_owned(), fields.i32(2)?))
}

fn members(reply: &Fields) -> Option<Members> {
    // From 1.3.3 field 4 lists the AINodes, and pushes both maps up by one.
    let (statuses, versions) = match reply.get(4) {
        Some(Value::Map(_)) => (reply.get(4)?, reply.get(5)),
        _ => (reply.get(5)?, reply.get(6)),
    };
    let nodes = |list_id, internal_id, client_id: Option<i16>| {
        let Value::List(locations) = reply.get(list_id)? else {
            return None;
        };
        let node = |location: &Value| {
            let location = location.fields()?;
            let id = location.i32(1)?;
            let internal = Endpoint::from(end_point(location, internal_id)?);
            let client = client_id.and_then(|id| end_point(location, id));
            let status = entry(statuses, id).map_or(Some("Unknown"), Value::text)?;
            let version = versions.and_then(|map| entry(map, id)?.fields()?.text(1));
            Some(Node {
                id,
                client: client.map(|client| Node::reachable(client.into(), &internal)),
                internal,
                status: status.into(),
                version: version.map(str::to_owned),
            })
        };
        locations.iter().map(node).collect()
    };
    Some(Members {
        config_nodes: nodes(2, 2, None)?,
        data_nodes: nodes(3, 3, Some(2))?,
    })
}

fn entry(map: &Value, node_id: i32) -> Option<&Value> {
    let Value::Map(pairs) = map else { return None };
    let (_, value) = pairs.iter().find(|(key, _)| *key == Value::I32(node_id))?;
    Some(value)
}
