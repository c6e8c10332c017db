//! The catalog in one SQLite file, for a shim that leads for good.

mod checkpoint;
mod fault;
mod file;
mod log;
mod migration;
mod presence;
mod rows;
mod term;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::Transaction;
use tokio::sync::Mutex;
use uuid::Uuid;

use self::file::CatalogFile;
use self::term::Term;
use super::term_end::TermEnd;
use super::{Backend, Binding, Contents, Log, LogBatch, Store, StoreError, Write};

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
        let term = Term::new(self.clone());
        Ok(Arc::new(SqliteStore {
            _watching: self.watch(term.end.clone())?,
            log: Log::new(term.clone()),
            term,
        }))
    }
}

struct SqliteStore {
    term: Term,
    log: Log,
    _watching: mpsc::Sender<()>,
}

#[async_trait]
impl Store for SqliteStore {
    async fn load(&self) -> Result<Contents, StoreError> {
        let mut contents = self.term.transact(rows::load).await?;
        if !contents.damaged.is_empty() {
            let ids = Vec::from_iter(contents.damaged.keys().cloned());
            let restore = self.term.transact(move |db| rows::restore_order(db, &ids));
            if let Err(cause) = restore.await {
                tracing::warn!(%cause, "can't rebuild the tables of a damaged catalog");
            }
        }
        contents.last_revision = self.log.last_revision().await?;
        // The last process may have died before its checkpoint.
        self.term.checkpoint_soon();
        Ok(contents)
    }

    async fn write(&self, write: Write) -> Result<(), StoreError> {
        // The loss of these would only repeat some runs.
        let is_routine = matches!(write, Write::Progress(_) | Write::Histories(_));
        (self.term.transact(move |db| rows::write(db, &write))).await?;
        if !is_routine {
            self.term.checkpoint_soon();
        }
        Ok(())
    }

    fn log(&self) -> &Log {
        &self.log
    }

    fn holds_lease(&self) -> bool {
        self.term.end.check().is_ok()
    }

    async fn deposed(&self) -> String {
        self.term.end.cause().await
    }

    async fn resign(&self) {
        self.term.end.resign();
    }
}

/// Reads the catalog in `data_dir` and changes nothing, whether or not a shim is running on it.
/// Returns `None` where there is no catalog, or one that was never bound.
pub fn read_offline(data_dir: &Path) -> Result<Option<(Binding, Contents)>, StoreError> {
    let read = |db: &Transaction| {
        let Some(identity) = rows::identity(db)? else {
            return Ok(None);
        };
        let mut contents = match migration::format(db)? {
            1 => migration::load_format_1(db)?,
            _ => rows::load(db)?,
        };
        contents.last_revision = log::saved_totals(db)?.map_or(0, |totals| totals.last_revision);
        Ok(Some((identity.cluster, contents)))
    };
    let file = CatalogFile::in_directory(data_dir, false);
    Ok(file.inspect(read)?.flatten())
}

/// The same for the pages of its change log that come after a number.
pub fn read_log_offline(data_dir: &Path, after: Option<u64>) -> Result<LogBatch, StoreError> {
    let file = CatalogFile::in_directory(data_dir, false);
    let batch = file.inspect(|db| log::batch(db, after))?;
    batch.ok_or_else(|| StoreError::Failed(format!("the catalog in {} is gone", file.place())))
}
