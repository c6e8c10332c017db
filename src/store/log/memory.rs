//! A log's storage in memory, for tests.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use super::page::head_of;
use super::storage::{Column, Commit, LogStorage};
use crate::store::StoreError;

/// Its clones share their pages, as the terms of one catalog do.
#[derive(Clone, Debug, Default)]
pub struct MemoryLog(Arc<Mutex<Stored>>);

#[derive(Debug, Default)]
struct Stored {
    pages: BTreeMap<u64, Vec<u8>>,
    totals: Option<Vec<u8>>,
}

impl MemoryLog {
    fn stored(&self) -> MutexGuard<'_, Stored> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl LogStorage for MemoryLog {
    async fn totals(&self) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.stored().totals.clone())
    }

    async fn read(
        &self,
        column: Column,
        numbers: Range<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let stored = self.stored();
        let pages = stored.pages.range(numbers).take(limit);
        let found = pages.map(|(number, page)| match column {
            Column::Head => (*number, head_of(page).to_vec()),
            Column::Page => (*number, page.clone()),
        });
        Ok(found.collect())
    }

    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        let mut stored = self.stored();
        stored.pages.extend(commit.added);
        (stored.pages).retain(|number, _| !commit.removed.contains(number));
        stored.totals = Some(commit.totals);
        Ok(())
    }
}
