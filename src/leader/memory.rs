//! What a restarted shim can't learn again from nodes that are down: `cluster.json`.
//!
//! It is a cache. Without it the gate stays closed until those nodes are back, and nothing is lost.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tracing::warn;

use super::view::View;
use crate::atomic_file;
use crate::wire::Endpoint;

const FILE_NAME: &str = "cluster.json";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    /// The registered endpoints of the ConfigNodes.
    pub config_nodes: Vec<Endpoint>,
    /// The catalog of the shim that last answered at each endpoint.
    pub catalogs: BTreeMap<Endpoint, String>,
    /// What the leading shim last said. `None` if it isn't known.
    pub catalog_is_empty: Option<bool>,
}

/// Whether the catalog held CQs when the shim on `data_dir` last heard of it.
pub fn catalog_was_in_use(data_dir: &Path) -> bool {
    Memory::new(data_dir).recall().catalog_is_empty == Some(false)
}

pub struct Memory {
    data_dir: PathBuf,
}

impl Memory {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            data_dir: data_dir.to_owned(),
        }
    }

    pub fn recall(&self) -> Remembered {
        let bytes = std::fs::read(self.data_dir.join(FILE_NAME)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Writes every change, and tries again until the disk takes it. Never returns.
    pub async fn keep(&self, mut view: watch::Receiver<View>) {
        let (mut written, mut failing) = (self.recall(), false);
        loop {
            // The sender outlives this task.
            drop(view.wait_for(|view| view.remembered != written).await);
            let current = view.borrow().remembered.clone();
            let (data_dir, remembered) = (self.data_dir.clone(), current.clone());
            let write = tokio::task::spawn_blocking(move || write(&data_dir, &remembered));
            match write.await.map_err(io::Error::other).flatten() {
                Ok(()) => (written, failing) = (current, false),
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        warn!(%error, "can't write {FILE_NAME}; still trying");
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }
}

fn write(data_dir: &Path, remembered: &Remembered) -> io::Result<()> {
    let json = serde_json::to_vec_pretty(remembered)?;
    atomic_file::replace(&data_dir.join(FILE_NAME), &json)
}
