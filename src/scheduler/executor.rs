//! Sends executeCQ to a DataNode.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use crate::iotdb::Cluster;
use crate::wire::{Endpoint, TExecuteCQ, WireError, code};

/// How a call ended. No failure is permanent: IoTDB has no status that says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    /// The node lacked the memory for the query.
    OutOfMemory(String),
    /// The node gave no answer.
    Unreachable(String),
    Failed(String),
}

impl Outcome {
    pub(super) fn into_error(self) -> Option<String> {
        match self {
            Self::Succeeded => None,
            Self::OutOfMemory(cause) | Self::Unreachable(cause) | Self::Failed(cause) => {
                Some(cause)
            }
        }
    }
}

#[async_trait]
pub trait Executor: Send + Sync {
    /// Has no time limit of its own. Once the future is dropped, nothing more is sent.
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome;
}

pub struct ThriftExecutor(pub Arc<Cluster>);

#[async_trait]
impl Executor for ThriftExecutor {
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome {
        let reply = self.0.call(node, |client| {
            async move { client.execute_cq(&request).await }.boxed()
        });
        match reply.await {
            Ok(status) if status.is_success() => Outcome::Succeeded,
            Ok(status) if status.code == code::QUERY_MEMORY_NOT_ENOUGH => {
                Outcome::OutOfMemory(status.to_string())
            }
            Ok(status) => Outcome::Failed(status.to_string()),
            Err(error @ WireError::Remote(_)) => Outcome::Failed(error.to_string()),
            Err(error) => Outcome::Unreachable(format!("DataNode {node}: {error}")),
        }
    }
}
