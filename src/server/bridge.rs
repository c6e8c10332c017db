//! Hands the relay's calls to the catalog, on the runtime that CQs use.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::catalog::{CatalogError, Service};
use crate::iotdb::{Cluster, DataNodes};
use crate::proxy::{SqlRoute, Statements};
use crate::wire::{Endpoint, Request, Response, TSStatus, code};

pub struct Bridge {
    service: Arc<Service>,
    control: Handle,
    data_nodes: watch::Receiver<DataNodes>,
    sql_clients: AtomicUsize,
}

impl Bridge {
    /// Call it on the control runtime.
    pub fn new(service: Arc<Service>, cluster: &Cluster) -> Self {
        Self {
            service,
            control: Handle::current(),
            data_nodes: cluster.data_nodes(),
            sql_clients: AtomicUsize::new(0),
        }
    }
}

#[async_trait]
impl Statements for Bridge {
    async fn answer(&self, request: Request) -> Option<Response> {
        // The watchdog judges the relay by this call, so it must not wait for anything else.
        if request == Request::Greet {
            return self.service.answer(request).await;
        }
        let service = Arc::clone(&self.service);
        let answer = self
            .control
            .spawn(async move { service.answer(request).await });
        answer.await.unwrap_or_else(|error| {
            let message = format!("cq-shim failed on this statement: {error}");
            Some(Response::Status(TSStatus::of(
                code::INTERNAL_SERVER_ERROR,
                message,
            )))
        })
    }
}

#[async_trait]
impl SqlRoute for Bridge {
    fn data_nodes(&self) -> Vec<Endpoint> {
        let mut nodes = self.data_nodes.borrow().nodes.clone();
        let turn = self.sql_clients.fetch_add(1, Ordering::Relaxed) % nodes.len().max(1);
        nodes.rotate_left(turn);
        nodes.sort_by_key(|node| !node.is_running());
        nodes.into_iter().filter_map(|node| node.client).collect()
    }

    async fn admit_calendar(&self) -> Result<(), TSStatus> {
        let admitted = self.service.admit_calendar().await;
        admitted.map_err(CatalogError::status)
    }
}
