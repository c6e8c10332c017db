//! What only a DataNode's properties file tells.

use futures_util::FutureExt;

use super::InternalPorts;
use super::stock::LOOKUP_LIMIT;
use crate::iotdb::{ClusterError, DEFAULT_FLOAT_PRECISION};
use crate::wire::{Fields, Value, WireError};

impl InternalPorts {
    pub(super) async fn float_precision(&self) -> Result<u8, ClusterError> {
        let node = {
            let known = self.directory.data_nodes.borrow();
            let up = known.nodes.iter().find(|node| !node.status.is_unknown());
            up.ok_or(ClusterError::NotReached)?.id
        };
        self.ask_raft_leader(self.directory.protocol()?, LOOKUP_LIMIT, |client, _| {
            let ask = async move {
                let args = Fields(vec![(-1, Value::I32(node))]);
                let read = |reply: &Fields| reply.text(2).map(float_precision);
                match client.inquire("showConfiguration", &args, read).await {
                    Err(WireError::UnknownMethod) => Ok(Ok(DEFAULT_FLOAT_PRECISION)),
                    answer => answer,
                }
            };
            ask.boxed()
        })
        .await
    }
}

/// Of several lines for one key, the last counts.
fn float_precision(properties: &str) -> u8 {
    let value = properties.lines().rev().find_map(|line| {
        let (key, value) = line.split_once(['=', ':'])?;
        (key.trim() == "float_precision").then(|| value.trim().parse().ok())?
    });
    value.unwrap_or(DEFAULT_FLOAT_PRECISION)
}
