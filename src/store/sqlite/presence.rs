//! Tells whether the files that SQLite has open are still those in the data directory.
//!
//! SQLite goes on writing to a file that was deleted, and reports success.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::store::StoreError;

/// A file as it was when we last looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    inode: (u64, u64),
    modified: (i64, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Deleted,
    Replaced,
    /// The same file, but written to since.
    Written,
}

impl Stamp {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        let file = fs::metadata(path)?;
        Ok(Self {
            inode: (file.dev(), file.ino()),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }

    /// Brings the stamp up to date, and returns what has become of the file.
    pub fn renew(&mut self, path: &Path) -> Option<Change> {
        match Self::of(path) {
            Ok(now) if now.inode != self.inode => Some(Change::Replaced),
            Ok(now) => (std::mem::replace(self, now) != now).then_some(Change::Written),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Some(Change::Deleted),
                // A disk that fails says nothing of the file, and fails the writes by itself.
                _ => None,
            },
        }
    }
}

pub(super) fn lost(place: &str, what_happened: &str) -> StoreError {
    StoreError::Mismatch(format!(
        "the catalog in {place} {what_happened}. To restore it, stop the shim, put back a copy of \
         the file, delete any -wal and -shm files that are not from that copy, and start the shim. \
         To start empty, stop the shim, delete cluster.json and what is left of catalog.sqlite*, \
         and start the shim; `cq-shim snapshot import` can then load a backup"
    ))
}
