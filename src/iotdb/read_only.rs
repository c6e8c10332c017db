//! Asks a DataNode whether it has turned ReadOnly. A ConfigNode lists that only seconds later.
//!
//! A heartbeat would tell it too, but it also renews the node's lease and sets its schema quota.

use std::io;
use std::time::Duration;

use tracing::{debug, warn};

use super::{Directory, Node, NodeState, within};
use crate::wire::{Client, Fields, Value, WireError};

const ASK_LIMIT: Duration = Duration::from_secs(2);

impl Directory {
    /// Whether a node that was listed as Running says that it is ReadOnly.
    pub(super) async fn has_turned_read_only(&self, node: &Node) -> bool {
        let Some(at) = node.client.as_ref().filter(|_| node.is_running()) else {
            return false;
        };
        let ask = async {
            let protocol = self.protocol().map_err(io::Error::other)?;
            Client::over(self.connect_sql(at).await?, protocol)
                .is_read_only()
                .await
        };
        // Its SQL port may be closed to this host. The ConfigNode's list then has to do.
        within(ASK_LIMIT, ask).await.unwrap_or_else(|error| {
            debug!(node = %at, %error, "can't ask the DataNode whether it is ReadOnly");
            false
        })
    }

    /// Lists it so, which has the rows that were not flushed written again. Returns why its flush
    /// has failed.
    pub(super) fn note_read_only(&self, node: &Node) -> String {
        warn!(node = %node.internal, "the DataNode has turned ReadOnly, and may have dropped rows");
        self.data_nodes.send_modify(|known| {
            let listed = known.nodes.iter_mut().filter(|one| one.id == node.id);
            listed.for_each(|one| one.status = NodeState::ReadOnly(None));
        });
        "it was ReadOnly after the flush, so its disk may be full".to_owned()
    }
}

impl Client {
    /// On a DataNode's SQL port, with no login. `isReadOnly` is found as the reply's only boolean,
    /// so its number doesn't matter.
    pub(super) async fn is_read_only(&mut self) -> Result<bool, WireError> {
        let result: Fields = self.call("getProperties", &Fields::default()).await?;
        let mut properties = result.fields(0).into_iter().flat_map(|all| &all.0);
        let flag = properties.find_map(|(_, value)| match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        });
        flag.ok_or_else(|| WireError::Malformed("getProperties has no isReadOnly".to_owned()))
    }
}
