//! Who the DataNodes, ConfigNodes and peer shims are, the gate, and who leads.

mod connections;
mod discovery;
mod greeting;
mod memory;
mod stock;
mod view;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};
use uuid::Uuid;

use self::connections::Connections;
use self::memory::Memory;
pub use self::memory::catalog_was_in_use;
pub use self::stock::{ClusterError, StockCall};
pub use self::view::{Gate, Mode, Presence, View};
use crate::wire::{Client, Dialer, Endpoint, Node, WireError};

/// How often the ConfigNode and the peer shims are asked.
const ROUND: Duration = Duration::from_secs(1);
/// The same, until the first answer.
const FIRST_ROUNDS: Duration = Duration::from_millis(200);

/// The way to a ConfigNode.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Route {
    /// `--upstream`, which no shim stands in front of.
    Own,
    /// A registered endpoint, where a peer shim may answer.
    Registered(Endpoint),
}

/// This shim's knowledge of its cluster, kept fresh by [`Cluster::run`].
pub struct Cluster {
    upstream: Endpoint,
    own: Connections,
    others: Connections,
    view: watch::Sender<View>,
    data_nodes: watch::Sender<Vec<Node>>,
    greet_now: Notify,
    memory: Memory,
}

impl Cluster {
    /// `dialer` is for `upstream` alone: its mark would let other calls bypass a shim.
    pub fn new(upstream: Endpoint, dialer: Dialer, mode: Mode, data_dir: &Path) -> Arc<Self> {
        let memory = Memory::new(data_dir);
        let view = View::new(mode, Uuid::new_v4().to_string(), memory.recall());
        Arc::new(Self {
            upstream,
            own: Connections::new(dialer),
            others: Connections::new(Dialer::default()),
            view: watch::Sender::new(view),
            data_nodes: watch::Sender::default(),
            greet_now: Notify::new(),
            memory,
        })
    }

    /// Never returns. The parts are separate so that a hung ConfigNode can't hide a new leader.
    pub async fn run(&self) {
        let remember = self.memory.keep(self.watch());
        tokio::join!(self.keep_discovering(), self.keep_greeting(), remember);
    }

    pub fn upstream(&self) -> &Endpoint {
        &self.upstream
    }

    pub fn read<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        read(&self.view.borrow())
    }

    pub fn watch(&self) -> watch::Receiver<View> {
        self.view.subscribe()
    }

    /// Waits until `read` finds what it looks for.
    pub async fn wait_for<T>(&self, read: impl Fn(&View) -> Option<T>) -> T {
        let mut view = self.watch();
        loop {
            if let Some(found) = read(&view.borrow_and_update()) {
                return found;
            }
            // The sender lives as long as `self`.
            view.changed().await.ok();
        }
    }

    /// The last known DataNodes. They stay while no ConfigNode answers.
    pub fn data_nodes(&self) -> watch::Receiver<Vec<Node>> {
        self.data_nodes.subscribe()
    }

    /// Records the catalog that this shim's store holds.
    pub fn set_catalog(&self, catalog: Option<Uuid>) {
        self.view
            .send_modify(|view| view.catalog = catalog.map(|id| id.to_string()));
        self.greet_soon();
    }

    /// Records what this shim knows of the catalog ahead of any greeting.
    pub fn set_catalog_is_empty(&self, is_empty: bool) {
        self.view.send_if_modified(|view| {
            view.remembered.catalog_is_empty.replace(is_empty) != Some(is_empty)
        });
    }

    /// Starts the next round of greetings without its usual wait.
    pub fn greet_soon(&self) {
        self.greet_now.notify_one();
    }

    /// Makes a call to a DataNode or a peer shim, on a kept connection if there is one.
    pub async fn call<T>(
        &self,
        endpoint: &Endpoint,
        call: impl for<'a> FnOnce(&'a mut Client) -> BoxFuture<'a, Result<T, WireError>>,
    ) -> Result<T, WireError> {
        let protocol = self
            .wait_for(|view| Some(view.facts.as_ref()?.protocol))
            .await;
        self.others.call(endpoint, protocol, call).await
    }

    fn way<'a>(&'a self, route: &'a Route) -> (&'a Connections, &'a Endpoint) {
        match route {
            Route::Own => (&self.own, &self.upstream),
            Route::Registered(endpoint) => (&self.others, endpoint),
        }
    }
}

/// Bounds a call in time. The connection of one that runs out is dropped with it.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, WireError>>,
) -> Result<T, WireError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let cause = format!("no answer in {} s", limit.as_secs());
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, cause).into())
    })
}
