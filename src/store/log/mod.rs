//! The change log, the same in every store: numbered pages that are only added, or trimmed.

mod backup;
mod closings;
mod columns;
mod index;
#[cfg(any(test, feature = "testing"))]
mod memory;
mod page;
mod read;
mod renames;
mod split;
mod storage;
mod trim;
mod write;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, watch};

pub use self::backup::LogBatch;
pub use self::closings::Adjustments;
use self::index::Index;
#[cfg(any(test, feature = "testing"))]
pub use self::memory::MemoryLog;
pub use self::read::LogQuery;
use self::renames::Renames;
pub(super) use self::storage::Totals;
pub use self::storage::{Column, Commit, LogStorage};
pub use self::trim::Trimmed;
use super::StoreError;
use crate::test_hooks;

/// An eighth of etcd's default quota, and half of what a snapshot may have.
pub const LOG_BYTES_MAX: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogUsage {
    pub bytes: u64,
    pub bytes_max: u64,
}

/// The change log during one term.
#[derive(Clone)]
pub struct Log {
    storage: Arc<dyn LogStorage>,
    /// Read at the first use. Whoever holds it may write.
    state: Arc<Mutex<Option<State>>>,
    usage: watch::Sender<LogUsage>,
    renames: Renames,
}

struct State {
    totals: Totals,
    /// Whether the storage has `totals`.
    is_saved: bool,
    /// Built at the first search, so that a start doesn't wait for it.
    index: Option<Index>,
}

impl Log {
    pub fn new(storage: impl LogStorage + 'static) -> Self {
        let bytes_max = test_hooks::log_bytes_max().unwrap_or(LOG_BYTES_MAX);
        Self::with_limit(storage, bytes_max)
    }

    pub fn with_limit(storage: impl LogStorage + 'static, bytes_max: u64) -> Self {
        Self {
            storage: Arc::new(storage),
            state: Arc::default(),
            renames: Renames::default(),
            usage: watch::Sender::new(LogUsage {
                bytes: 0,
                bytes_max,
            }),
        }
    }

    pub fn usage(&self) -> LogUsage {
        *self.usage.borrow()
    }

    pub fn watch_usage(&self) -> watch::Receiver<LogUsage> {
        self.usage.subscribe()
    }

    /// The highest number that was ever logged, or imported.
    pub async fn last_revision(&self) -> Result<u64, StoreError> {
        Ok(self.state().await?.totals.last_revision)
    }

    async fn state(&self) -> Result<MappedMutexGuard<'_, State>, StoreError> {
        let mut guard = self.state.lock().await;
        let state = match guard.take() {
            Some(state) => state,
            None => self.open().await?,
        };
        self.publish(&state.totals);
        Ok(MutexGuard::map(guard, |empty| empty.insert(state)))
    }

    async fn open(&self) -> Result<State, StoreError> {
        let stored = self.storage.totals().await?;
        if let Some(totals) = stored.as_deref().and_then(Totals::decode) {
            return Ok(State {
                totals,
                is_saved: true,
                index: None,
            });
        }
        if stored.is_some() {
            tracing::warn!("the totals of the change log are damaged; counting its pages again");
        }
        let index = Index::build(&*self.storage, u64::MAX).await?;
        Ok(State {
            totals: index.totals(),
            is_saved: false,
            index: Some(index),
        })
    }

    async fn index<'a>(&self, state: &'a mut State) -> Result<&'a mut Index, StoreError> {
        let index = match state.index.take() {
            Some(index) => index,
            None => {
                let index = Index::build(&*self.storage, state.totals.next_page).await?;
                // A trim frees what the index says, which damage may have changed.
                state.totals.bytes = index.bytes();
                index
            }
        };
        Ok(state.index.insert(index))
    }

    fn publish(&self, totals: &Totals) {
        let renew =
            |usage: &mut LogUsage| std::mem::replace(&mut usage.bytes, totals.bytes) != usage.bytes;
        self.usage.send_if_modified(renew);
    }
}

/// Runs a write to its end even if its caller leaves, so that the state stays that of the storage.
async fn to_the_end<T: Send + 'static>(
    write: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::spawn(write).await.map_err(task_ended)?
}

/// Takes work on many values off the async threads. A few aren't worth the hand-over.
async fn compute<T: Send + 'static>(
    values: u64,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    match values < 2_000 {
        true => Ok(work()),
        false => tokio::task::spawn_blocking(work).await.map_err(task_ended),
    }
}

fn task_ended(error: tokio::task::JoinError) -> StoreError {
    StoreError::Failed(format!("the change log's task ended: {error}"))
}
