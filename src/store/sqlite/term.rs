//! One term's use of the file.

use std::sync::Arc;

use rusqlite::Transaction;
use tokio::sync::OnceCell;

use super::SqliteBackend;
use super::checkpoint::Checkpoint;
use super::fault::Fault;
use super::file::CatalogFile;
use crate::store::StoreError;
use crate::store::term_end::TermEnd;

#[derive(Clone)]
pub(super) struct Term {
    backend: SqliteBackend,
    pub end: TermEnd,
    migrated: Arc<OnceCell<()>>,
    checkpoint: Arc<Checkpoint>,
}

impl Term {
    pub fn new(backend: SqliteBackend) -> Self {
        Self {
            backend,
            end: TermEnd::default(),
            migrated: Arc::default(),
            checkpoint: Arc::default(),
        }
    }

    /// Commits all of `work` or none, in a file that has been brought up to date.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.migrate_once().await?;
        self.fenced(|file| file.transact(work)).await
    }

    pub async fn view<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.migrate_once().await?;
        self.fenced(|file| file.read(work)).await
    }

    async fn migrate_once(&self) -> Result<(), StoreError> {
        let migrate = || self.fenced(CatalogFile::migrate);
        self.migrated.get_or_try_init(migrate).await.copied()
    }

    pub fn checkpoint_soon(&self) {
        self.checkpoint.soon(&self.backend.file);
    }

    async fn fenced<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CatalogFile) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let end = self.end.clone();
        let fenced = move |file: &mut CatalogFile| {
            // Checked at the head of the queue, so that nothing lands after a later term's load.
            end.check()?;
            let outcome = work(file);
            if let Some(loss) = file.loss() {
                end.declare(&loss.to_string());
                end.check()?;
            }
            outcome
        };
        self.backend.with_file(fenced).await
    }
}
