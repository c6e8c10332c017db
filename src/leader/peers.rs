//! Keeps this shim's view of the cluster and of the other shims fresh.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::{Notify, watch};
use uuid::Uuid;

use super::memory::Memory;
use super::view::{Mode, View};
use crate::iotdb::Cluster;

/// This shim's knowledge of the other shims, kept fresh by [`Peers::run`].
pub struct Peers {
    pub(super) cluster: Arc<Cluster>,
    pub(super) view: watch::Sender<View>,
    pub(super) greet_now: Notify,
    /// Grows whenever a CQ may have been added through this shim.
    pub(super) additions: AtomicU64,
    memory: Memory,
}

impl Peers {
    /// Call it before `cluster` runs, which then knows the ConfigNodes of the last process.
    pub fn new(cluster: Arc<Cluster>, mode: Mode, data_dir: &Path) -> Arc<Self> {
        let memory = Memory::new(data_dir);
        let remembered = memory.recall();
        cluster.recall_config_nodes(remembered.config_nodes.clone());
        let view = View::new(mode, Uuid::new_v4().to_string(), remembered);
        Arc::new(Self {
            cluster,
            view: watch::Sender::new(view),
            greet_now: Notify::new(),
            additions: AtomicU64::new(0),
            memory,
        })
    }

    /// Never returns. Greetings go on while a ConfigNode hangs, so it can't hide a new leader.
    pub async fn run(&self) {
        let remember = self.memory.keep(self.watch());
        tokio::join!(self.follow_cluster(), self.keep_greeting(), remember);
    }

    async fn follow_cluster(&self) {
        let mut topology = self.cluster.topology();
        loop {
            let found = topology.borrow_and_update().clone();
            self.view.send_modify(|view| view.discovered(found));
            // The sender lives as long as `self`.
            topology.changed().await.ok();
        }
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

    /// Records that the leader may have a new CQ, whatever the greetings under way say.
    pub(super) fn expect_addition(&self) {
        self.additions.fetch_add(1, Ordering::SeqCst);
        self.set_catalog_is_empty(false);
    }

    /// Starts the next round of greetings without its usual wait.
    pub fn greet_soon(&self) {
        self.greet_now.notify_one();
    }
}
