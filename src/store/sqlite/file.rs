//! The database file: creating it, telling it from other files, and explaining its failures.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction};

use super::fault::Fault;

use super::migration;
use super::presence::{Change, Stamp, lost};
use super::rows::{IDENTITY_TABLE, LOG_TABLES, PART_TABLES};
use crate::store::StoreError;
use crate::store::identity::{FORMAT, check_format};

const FILE_NAME: &str = "catalog.sqlite";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"CQSH");
/// How long a write waits for another process's; rusqlite's default.
const BUSY_TIME_MAX: Duration = Duration::from_secs(5);

/// `fullfsync` is for macOS, whose plain fsync stops at the drive's cache. The size limit shrinks
/// the log again after a big import.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA journal_size_limit = 8388608;";

#[derive(Debug)]
pub(super) struct CatalogFile {
    directory: PathBuf,
    path: PathBuf,
    log_path: PathBuf,
    connection: Option<Connection>,
    /// Whether a missing file is a loss, and not a first start.
    held_cqs: bool,
    /// From the first connection on.
    stamp: Option<Stamp>,
    log_stamp: Option<Stamp>,
    /// Lasts until a restart, so that a file is never opened while somebody is putting it back.
    loss: Option<StoreError>,
}

impl CatalogFile {
    pub fn in_directory(directory: &Path, held_cqs: bool) -> Self {
        // SQLite would take a relative path that begins with "file:" for a URI.
        let directory = std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned());
        Self {
            path: directory.join(FILE_NAME),
            log_path: directory.join(format!("{FILE_NAME}-wal")),
            directory,
            connection: None,
            held_cqs,
            stamp: None,
            log_stamp: None,
            loss: None,
        }
    }

    pub fn place(&self) -> String {
        format!("{:?}", self.path)
    }

    /// Commits all of `work` or none. Blocks.
    pub fn transact<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        self.connected(|connection| {
            let transaction = connection.transaction()?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok(value)
        })
    }

    /// Commits nothing, since a commit fails once `work` has met damage, even if it could go on.
    pub fn read<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        self.connected(|connection| work(&connection.transaction()?))
    }

    /// Brings a file of an earlier format up to date. Blocks.
    pub fn migrate(&mut self) -> Result<(), StoreError> {
        let directory = self.directory.clone();
        self.connected(|connection| migration::run_if_due(connection, &directory))
    }

    /// Succeeds only if the file is in its place both before and after `work`.
    fn connected<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        self.check_present()?;
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let mut connection = connection.map_err(|fault| self.explain(fault))?;
        let result = work(&mut connection);
        // A file that was unwritable when opened stays so for that connection.
        if result.as_ref().err().and_then(Fault::code) != Some(ErrorCode::ReadOnly) {
            self.connection = Some(connection);
        }
        self.look(true)?;
        result.map_err(|fault| self.explain(fault))
    }

    /// Fails if the file is lost. Blocks.
    pub fn check_present(&mut self) -> Result<(), StoreError> {
        if self.held_cqs && self.stamp.is_none() && matches!(self.path.try_exists(), Ok(false)) {
            return Err(lost(&self.place(), "is missing, and it held CQs"));
        }
        self.look(self.connection.is_none())
    }

    /// Why the file can't be used until a restart, as of the last look.
    pub fn loss(&self) -> Option<&StoreError> {
        self.loss.as_ref()
    }

    fn look(&mut self, may_be_written: bool) -> Result<(), StoreError> {
        if self.loss.is_none()
            && let Err(what_happened) = self.follow_changes(may_be_written)
        {
            self.loss = Some(lost(&self.place(), what_happened));
            if let Some(connection) = self.connection.take() {
                // Closing would copy the log into whatever the file holds now.
                let keep_log = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
                connection.set_db_config(keep_log, true).ok();
            }
        }
        self.loss.clone().map_or(Ok(()), Err)
    }

    fn follow_changes(&mut self, may_be_written: bool) -> Result<(), &'static str> {
        let renew = |stamp: &mut Option<Stamp>, path| stamp.as_mut()?.renew(path);
        match renew(&mut self.stamp, &self.path) {
            Some(Change::Written) if !may_be_written => {
                return Err(
                    "was written by another program (if that did no harm, restart the shim)",
                );
            }
            Some(Change::Deleted | Change::Replaced) => {
                // The log goes into the file that it belongs to, and can't spoil another.
                self.checkpoint();
                return Err("was deleted or replaced while the shim ran");
            }
            Some(Change::Written) | None => {}
        }
        let log = renew(&mut self.log_stamp, &self.log_path);
        if self.connection.is_some() && matches!(log, Some(Change::Deleted | Change::Replaced)) {
            // The connection still has the log open, so nothing need be lost.
            if !self.checkpoint() {
                return Err("has lost its -wal file");
            }
            self.connection = None;
        }
        Ok(())
    }

    /// Copies the log into the file and cuts it off. A failure leaves the log as it was. Blocks.
    pub fn empty_log(&mut self) {
        if self.check_present().is_ok() {
            self.checkpoint();
            self.look(true).ok();
        }
    }

    /// Returns whether the log is empty now. A reader in another process is not waited for.
    fn checkpoint(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| {
            connection.busy_timeout(Duration::ZERO).ok();
            let busy =
                connection.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0));
            connection.busy_timeout(BUSY_TIME_MAX).ok();
            matches!(busy, Ok(false))
        })
    }

    /// Runs `work` on one consistent, read-only view. Returns `None` if there is no file.
    pub fn inspect<T>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T, Fault>,
    ) -> Result<Option<T>, StoreError> {
        let read = || {
            if !self.exists()? {
                return Ok(None);
            }
            work(&self.open_checked()?.transaction()?).map(Some)
        };
        read().map_err(|fault| self.explain(fault))
    }

    fn exists(&self) -> Result<bool, Fault> {
        if self.path.try_exists()? {
            return Ok(true);
        }
        let log = &self.log_path;
        if fs::metadata(log).is_ok_and(|log| log.len() > 0) {
            return Err(Fault::Damaged(format!(
                "only its log is left; put the file back, or delete {log:?} to start empty"
            )));
        }
        Ok(false)
    }

    fn connect(&mut self) -> Result<Connection, Fault> {
        if !self.held_cqs && self.stamp.is_none() && !self.exists()? {
            self.create()?;
        }
        // Merely closing a writable connection can rewrite a file, so look first.
        self.open_checked()?;
        let connection =
            Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.execute_batch(SETTINGS)?;
        // A read opens the log.
        migration::format(&connection)?;
        self.stamp = Some(Stamp::of(&self.path)?);
        self.log_stamp = Stamp::of(&self.log_path).ok();
        Ok(connection)
    }

    /// Opens the file read-only, provided that it is a catalog in a format that we know.
    fn open_checked(&self) -> Result<Connection, Fault> {
        if fs::metadata(&self.path)?.len() == 0 {
            return Err(Fault::Damaged("the file is empty".into()));
        }
        let connection = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        if pragma("application_id")? != APPLICATION_ID {
            return Err(Fault::Foreign);
        }
        check_format(pragma("user_version")?.into(), &self.place())?;
        Ok(connection)
    }

    /// The file appears whole or not at all. So an empty one is damage, never a fresh start.
    fn create(&self) -> Result<(), Fault> {
        fs::create_dir_all(&self.directory)?;
        let draft = tempfile::Builder::new()
            .prefix(FILE_NAME)
            .tempfile_in(&self.directory)?;
        Connection::open(draft.path())?.execute_batch(&format!(
            "BEGIN;
             PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {FORMAT};
             {IDENTITY_TABLE}
             {PART_TABLES}
             {LOG_TABLES}
             COMMIT;"
        ))?;
        draft.persist_noclobber(&self.path).map_err(|e| e.error)?;
        // The directory may be new as well.
        File::open(&self.directory)?.sync_all()?;
        if let Some(Ok(parent)) = self.directory.parent().map(File::open) {
            parent.sync_all()?;
        }
        Ok(())
    }

    fn explain(&self, fault: Fault) -> StoreError {
        let message = |cause| format!("can't use the catalog in {}: {cause}", self.place());
        match (fault.code(), fault) {
            (_, Fault::Refused(refusal)) => refusal,
            (Some(ErrorCode::NotADatabase), _) | (_, Fault::Foreign) => {
                StoreError::Mismatch(message(Fault::Foreign.to_string()))
            }
            (Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen), fault) => {
                StoreError::Failed(message(match self.probe_directory() {
                    Ok(()) => fault.to_string(),
                    Err(cause) => format!("{fault} ({cause})"),
                }))
            }
            (_, fault) => StoreError::Failed(message(fault.to_string())),
        }
    }

    /// SQLite says "disk I/O error" for many causes; a small write gets the system's own words.
    fn probe_directory(&self) -> io::Result<()> {
        tempfile::tempfile_in(&self.directory)?.write_all(&[0; 32 * 1024])
    }
}
