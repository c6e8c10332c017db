//! Asks a DataNode whether it has turned ReadOnly. A ConfigNode lists that only seconds later.
//!
//! A heartbeat would tell it too, but it also renews the node's lease and sets its schema quota.

use std::time::Duration;

use futures_util::FutureExt;
use tracing::{debug, warn};

use super::{Cluster, Node, NodeState, within};
use crate::wire::{Client, Fields, Value, WireError};

const ASK_LIMIT: Duration = Duration::from_secs(2);

impl Cluster {
    /// Whether a node that was listed as Running says that it is ReadOnly. It is then listed so,
    /// which has the rows that were not flushed written again.
    pub(super) async fn has_turned_read_only(&self, node: &Node) -> bool {
        let Some(at) = node.client.as_ref().filter(|_| node.is_running()) else {
            return false;
        };
        let ask = self.call(at, |client| client.is_read_only().boxed());
        // Its SQL port may be closed to this host. The ConfigNode's list then has to do.
        let is_read_only = within(ASK_LIMIT, ask).await.unwrap_or_else(|error| {
            debug!(node = %at, %error, "can't ask the DataNode whether it is ReadOnly");
            false
        });
        if is_read_only {
            warn!(node = %node.internal, "the DataNode has turned ReadOnly, and may have dropped rows");
            self.data_nodes.send_modify(|known| {
                let listed = known.nodes.iter_mut().filter(|one| one.id == node.id);
                listed.for_each(|one| one.status = NodeState::ReadOnly(None));
            });
        }
        is_read_only
    }
}

impl Client {
    /// On a DataNode's SQL port, with no login. `isReadOnly` is found as the reply's only boolean,
    /// so its number doesn't matter.
    async fn is_read_only(&mut self) -> Result<bool, WireError> {
        let result: Fields = self.call("getProperties", &Fields::default()).await?;
        let mut properties = result.fields(0).into_iter().flat_map(|all| &all.0);
        let flag = properties.find_map(|(_, value)| match value {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        });
        flag.ok_or_else(|| WireError::Malformed("getProperties has no isReadOnly".to_owned()))
    }
}
