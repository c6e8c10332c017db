//! What a restarted shim can't learn again from nodes that are down: `cluster.json`.
//!
//! Without it the gate stays closed until those nodes are back, and a lost catalog goes unnoticed.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;

use super::view::{Remembered, View};
use crate::atomic_file;

const FILE_NAME: &str = "cluster.json";
const RETRY_PAUSE: Duration = Duration::from_secs(1);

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
