//! Keeps this shim's view of the cluster and of the other shims fresh.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use uuid::Uuid;

use super::candidate::Candidate;
use super::memory::Memory;
use super::view::{Mode, View};
use crate::iotdb::{Cluster, Way};
use crate::store::Backend;

const ELECTION_POLL: Duration = Duration::from_millis(500);

/// This shim's knowledge of the other shims, kept fresh by [`Peers::run`].
pub struct Peers {
    pub(super) cluster: Arc<dyn Cluster>,
    pub(super) view: watch::Sender<View>,
    pub(super) greet_now: Notify,
    /// Grows whenever a CQ may have been added through this shim.
    pub(super) additions: AtomicU64,
    /// See [`Candidate::secret`].
    pub(super) secret: Option<String>,
    memory: Memory,
}

impl Peers {
    /// Call it before `cluster` runs, which then knows the ConfigNodes of the last process.
    pub fn new(cluster: Arc<dyn Cluster>, mode: Mode, data_dir: &Path) -> Arc<Self> {
        let memory = Memory::new(data_dir);
        let remembered = memory.recall();
        cluster.recall_config_nodes(remembered.config_nodes.clone());
        let view = View::new(mode, cluster.way(), Uuid::new_v4().to_string(), remembered);
        Arc::new(Self {
            secret: (cluster.way() == Way::Login).then(|| Uuid::new_v4().simple().to_string()),
            cluster,
            view: watch::Sender::new(view),
            greet_now: Notify::new(),
            additions: AtomicU64::new(0),
            memory,
        })
    }

    /// Never returns. Greetings go on while a ConfigNode hangs, so it can't hide a new leader.
    pub async fn run(&self, backend: &dyn Backend) {
        let remember = self.memory.keep(self.watch());
        tokio::join!(
            self.follow_cluster(),
            self.follow_election(backend),
            self.keep_greeting(),
            remember
        );
    }

    /// In front of ConfigNodes, the greetings find the leader.
    async fn follow_election(&self, backend: &dyn Backend) {
        while self.read(|view| view.mode == Mode::Etcd && view.way == Way::Login) {
            if let Ok(elected) = backend.elected().await {
                let elected = elected.as_deref().and_then(Candidate::read);
                let note = |view: &mut View| {
                    std::mem::replace(&mut view.elected, elected.clone()) != elected
                };
                if self.view.send_if_modified(note) {
                    self.greet_soon();
                }
            }
            tokio::time::sleep(ELECTION_POLL).await;
        }
    }

    async fn follow_cluster(&self) {
        let mut topology = self.cluster.directory().topology();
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
