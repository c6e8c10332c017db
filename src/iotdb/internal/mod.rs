//! The way to a cluster through its internal ports, which need no login.

mod discovery;
mod flush;
mod hosts;
mod inquiries;
mod link;
mod metadata;
mod pattern_tree;
mod replicas;
mod settings;
#[cfg(feature = "testing")]
pub mod stand_in;
mod stock;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::sync::watch;

use self::discovery::Routes;
use self::link::Link;
use super::connections::Connections;
use super::{Cluster, ClusterError, Directory, Outcome, Owner, Privilege, StockCall, Survey, Way};
use crate::wire::{Dialer, Endpoint, TCQEntry, TExecuteCQ, TShowCQResp, Trust, WireError};

/// The way to a ConfigNode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Route {
    /// `--upstream`, which no shim stands in front of.
    #[default]
    Own,
    /// A registered endpoint, where a peer shim may answer.
    Registered(Endpoint),
}

pub struct InternalPorts {
    directory: Arc<Directory>,
    upstream: Endpoint,
    own: Connections,
    routes: watch::Sender<Routes>,
    /// By the DataNode's internal endpoint.
    links: watch::Sender<BTreeMap<Endpoint, Link>>,
}

impl InternalPorts {
    /// `dialer` is for `upstream` alone: its mark would let other calls bypass a shim. `trust` is
    /// for the DataNodes' SQL ports.
    pub fn new(upstream: Endpoint, dialer: Dialer, trust: Option<Trust>) -> Self {
        Self {
            directory: Directory::new(Vec::new(), trust),
            upstream,
            own: Connections::new(dialer),
            routes: watch::Sender::default(),
            links: watch::Sender::default(),
        }
    }

    fn way_to<'a>(&'a self, route: &'a Route) -> (&'a Connections, &'a Endpoint) {
        match route {
            Route::Own => (&self.own, &self.upstream),
            Route::Registered(endpoint) => (&self.directory.connections, endpoint),
        }
    }
}

#[async_trait]
impl Cluster for InternalPorts {
    fn way(&self) -> Way {
        Way::ConfigNode
    }

    fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    fn upstream(&self) -> &Endpoint {
        &self.upstream
    }

    fn recall_config_nodes(&self, registered: Vec<Endpoint>) {
        self.routes
            .send_modify(|routes| routes.config_nodes = registered);
    }

    async fn run(&self) {
        self.keep_discovering().await;
    }

    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome {
        let reply = self.directory.call(node, |client| {
            async move { client.execute_cq(&request).await }.boxed()
        });
        match reply.await {
            Ok(status) => status.into(),
            Err(error @ WireError::Remote(_)) => Outcome::Failed(error.to_string()),
            Err(error) => Outcome::Unreachable(format!("DataNode {node}: {error}")),
        }
    }

    async fn flush(&self, targets: &[String]) -> Result<(), String> {
        self.flush(targets).await
    }

    async fn survey(&self, owners: &[Owner]) -> Result<Survey, ClusterError> {
        self.survey(owners).await
    }

    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<String>, String> {
        self.grants(user, privilege).await
    }

    async fn float_precision(&self) -> Result<u8, ClusterError> {
        self.float_precision().await
    }

    async fn ask_stock(&self, call: StockCall) -> Result<Vec<TCQEntry>, ClusterError> {
        self.ask_stock(call).await
    }

    async fn ask_own(&self, call: StockCall) -> Result<TShowCQResp, ClusterError> {
        self.ask_own(call).await
    }

    async fn probe_own(&self) -> Result<(), ClusterError> {
        self.probe_own().await
    }
}
