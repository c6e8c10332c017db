//! What only a DataNode's properties file tells.

use futures_util::FutureExt;

use super::stock::LOOKUP_LIMIT;
use super::{Cluster, ClusterError};
use crate::wire::{Fields, Value, WireError};

pub const DEFAULT_FLOAT_PRECISION: u8 = 2;

impl Cluster {
    /// How many decimals the encodings RLE and TS_2DIFF keep. A release that doesn't show its
    /// settings is taken to have the default.
    pub async fn float_precision(&self) -> Result<u8, ClusterError> {
        let node = {
            let known = self.data_nodes.borrow();
            let up = known.nodes.iter().find(|node| !node.status.is_unknown());
            up.ok_or(ClusterError::NotReached)?.id
        };
        self.ask_raft_leader(self.protocol()?, LOOKUP_LIMIT, |client, _| {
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
