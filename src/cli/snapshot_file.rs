//! Reads the snapshot that a command is given.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::deploy;
use crate::snapshot::{self, Snapshot};

const FILE_BYTES_MAX: u64 = snapshot::FILE_BYTES_MAX as u64;

pub struct SnapshotFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub snapshot: Snapshot,
}

/// Reads the file at `path`, or the newest one under a ConfigNode's folder, and says which it was.
pub fn load(path: &Path) -> anyhow::Result<SnapshotFile> {
    let path = deploy::find_snapshot(path)?;
    let unreadable = || format!("can't read {}", path.display());
    let bytes = read_bounded(&path).with_context(unreadable)?;
    let snapshot = snapshot::read(&bytes).with_context(unreadable)?;
    Ok(SnapshotFile {
        path,
        bytes,
        snapshot,
    })
}

fn read_bounded(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    // A pipe tells its size only by being read.
    let fits = file.metadata()?.len() <= FILE_BYTES_MAX
        && file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 <= FILE_BYTES_MAX;
    ensure!(fits, "a snapshot is at most {} MiB", FILE_BYTES_MAX >> 20);
    Ok(bytes)
}
