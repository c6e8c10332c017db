//! What the change log needs of a store.

use std::ops::Range;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::page::head_of;
use crate::store::{StoreError, checksum};

const TOTALS_LABEL: &[&str] = &["log/totals"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// A copy of a page's first line, by which pages are found without reading them.
    Head,
    Page,
}

/// One change to the stored log.
#[derive(Debug, Default)]
pub struct Commit {
    /// By number. They count only once `totals` is written, and may replace pages that never did.
    pub added: Vec<(u64, Vec<u8>)>,
    /// Few enough for one transaction.
    pub removed: Vec<u64>,
    pub totals: Vec<u8>,
}

impl Commit {
    /// Each added page's number, head and bytes.
    pub fn rows(&self) -> impl Iterator<Item = (u64, &[u8], &[u8])> {
        (self.added.iter()).map(|(number, page)| (*number, head_of(page), page.as_slice()))
    }
}

#[async_trait]
pub trait LogStorage: Send + Sync {
    async fn totals(&self) -> Result<Option<Vec<u8>>, StoreError>;

    /// The first `limit` values in a range of numbers. One that can't be read is empty.
    async fn read(
        &self,
        column: Column,
        numbers: Range<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, Vec<u8>)>, StoreError>;

    /// Durable and fenced. It removes pages in the transaction that writes the totals, the last.
    async fn commit(&self, commit: Commit) -> Result<(), StoreError>;
}

/// All that a start reads of the log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::store) struct Totals {
    /// Random. It tells this log's revisions from imported ones with the same numbers.
    pub id: u32,
    /// Pages from this number on were never committed.
    pub next_page: u64,
    pub bytes: u64,
    pub last_revision: u64,
}

impl Totals {
    pub fn encode(&self) -> Result<Vec<u8>, StoreError> {
        checksum::seal(TOTALS_LABEL, self)
    }

    pub fn decode(stored: &[u8]) -> Option<Self> {
        serde_json::from_slice(checksum::verified(TOTALS_LABEL, stored)?).ok()
    }
}
