//! Sends executeCQ to a DataNode.

use std::sync::Arc;

use async_trait::async_trait;

use crate::iotdb::Cluster;
pub use crate::iotdb::Outcome;
use crate::wire::{Endpoint, TExecuteCQ};

#[async_trait]
pub trait Executor: Send + Sync {
    /// Has no time limit of its own. Once the future is dropped, nothing more is sent.
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome;
}

pub struct ThriftExecutor(pub Arc<Cluster>);

#[async_trait]
impl Executor for ThriftExecutor {
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome {
        self.0.execute(node, request).await
    }
}
