//! The catalog in one SQLite file, for a shim that leads for good.

mod checkpoint;
mod fault;
mod file;
mod migration;
mod presence;
mod rows;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::Transaction;
use tokio::sync::{Mutex, OnceCell};
use uuid::Uuid;

use self::checkpoint::Checkpoint;
use self::file::CatalogFile;
use super::term_end::TermEnd;
use super::{Backend, Binding, Contents, Store, StoreError, Write};

/// How often a leader that writes nothing looks whether its file is still there.
const PRESENCE_POLL: Duration = Duration::from_millis(500);

/// Has no election: the [`DataDirLock`](super::DataDirLock) is what keeps other shims out.
#[derive(Clone, Debug)]
pub struct SqliteBackend {
    file: Arc<Mutex<CatalogFile>>,
}

impl SqliteBackend {
    /// Touches nothing until it is used, so that no state of the file can keep a shim from starting.
    ///
    /// With `held_cqs`, a missing file is refused as lost. Without it, one is created.
    pub fn new(data_dir: &Path, held_cqs: bool) -> Self {
        Self {
            file: Arc::new(Mutex::new(CatalogFile::in_directory(data_dir, held_cqs))),
        }
    }

    /// Callers queue on the async lock, so a slow disk ties up one thread at most.
    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut CatalogFile) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let mut file = Arc::clone(&self.file).lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut file))
            .await
            .map_err(|error| StoreError::Failed(format!("the catalog's thread ended: {error}")))?
    }

    /// Declares the `end` once the file is lost. Stops looking when the result is dropped.
    fn watch(&self, end: TermEnd) -> Result<mpsc::Sender<()>, StoreError> {
        let (file, (watching, dropped)) = (Arc::downgrade(&self.file), mpsc::channel());
        let watch = move || {
            while dropped.recv_timeout(PRESENCE_POLL) == Err(mpsc::RecvTimeoutError::Timeout)
                && end.check().is_ok()
                && let Some(file) = file.upgrade()
            {
                if let Err(loss) = file.blocking_lock().check_present() {
                    end.declare(&loss.to_string());
                }
            }
        };
        let thread = std::thread::Builder::new().name("catalog-watch".into());
        match thread.spawn(watch) {
            Ok(_) => Ok(watching),
            Err(error) => Err(StoreError::Failed(format!("can't start a thread: {error}"))),
        }
    }
}

#[async_trait]
impl Backend for SqliteBackend {
    async fn bind(&self, cluster: &Binding) -> Result<Uuid, StoreError> {
        let cluster = cluster.clone();
        let bind = move |file: &mut CatalogFile| {
            let identity = file.transact(|db| rows::bind(db, &cluster))?;
            identity.id_for(&cluster, &file.place())
        };
        self.with_file(bind).await
    }

    async fn lead(&self, _candidate: &str) -> Result<Arc<dyn Store>, StoreError> {
        self.with_file(CatalogFile::check_present).await?;
        let end = TermEnd::default();
        Ok(Arc::new(SqliteStore {
            backend: self.clone(),
            _watching: self.watch(end.clone())?,
            end,
            migrated: OnceCell::new(),
            checkpoint: Checkpoint::default(),
        }))
    }
}

struct SqliteStore {
    backend: SqliteBackend,
    _watching: mpsc::Sender<()>,
    end: TermEnd,
    migrated: OnceCell<()>,
    checkpoint: Checkpoint,
}

impl SqliteStore {
    async fn in_term<T: Send + 'static>(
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

    async fn migrate_once(&self) -> Result<(), StoreError> {
        let migrate = || self.in_term(CatalogFile::migrate);
        self.migrated.get_or_try_init(migrate).await.copied()
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn load(&self) -> Result<Contents, StoreError> {
        self.migrate_once().await?;
        let load = |file: &mut CatalogFile| {
            let contents = file.transact(rows::load)?;
            if !contents.damaged.is_empty()
                && let Err(cause) = file.transact(|db| rows::restore_order(db, &contents))
            {
                tracing::warn!(%cause, "can't rebuild the tables of a damaged catalog");
            }
            Ok(contents)
        };
        let contents = self.in_term(load).await?;
        // The last process may have died before its checkpoint.
        self.checkpoint.soon(&self.backend.file);
        Ok(contents)
    }

    async fn write(&self, write: Write) -> Result<(), StoreError> {
        self.migrate_once().await?;
        // The loss of these would only repeat some runs.
        let is_routine = matches!(write, Write::Progress(_) | Write::Histories(_));
        let write = move |file: &mut CatalogFile| file.transact(|db| rows::write(db, &write));
        self.in_term(write).await?;
        if !is_routine {
            self.checkpoint.soon(&self.backend.file);
        }
        Ok(())
    }

    fn holds_lease(&self) -> bool {
        self.end.check().is_ok()
    }

    async fn deposed(&self) -> String {
        self.end.cause().await
    }

    async fn resign(&self) {
        self.end.resign();
    }
}

/// Reads the catalog in `data_dir` and changes nothing, whether or not a shim is running on it.
/// Returns `None` where there is no catalog, or one that was never bound.
pub fn read_offline(data_dir: &Path) -> Result<Option<(Binding, Contents)>, StoreError> {
    let read = |db: &Transaction| {
        let Some(identity) = rows::identity(db)? else {
            return Ok(None);
        };
        let contents = match migration::is_due(db)? {
            true => migration::load_format_1(db)?,
            false => rows::load(db)?,
        };
        Ok(Some((identity.cluster, contents)))
    };
    let file = CatalogFile::in_directory(data_dir, false);
    Ok(file.inspect(read)?.flatten())
}
