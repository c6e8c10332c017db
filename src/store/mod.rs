//! Where the catalog is kept: SQLite for one host, etcd for several.

mod checksum;
mod contract;
mod documents;
#[cfg(feature = "etcd")]
mod etcd;
mod etcd_options;
mod format_1;
mod identity;
mod lock;
mod log;
mod sqlite;
mod term_end;

pub use contract::{Backend, Binding, Contents, Store, StoreError, Write};
#[cfg(feature = "etcd")]
pub use etcd::open_etcd;
pub use etcd_options::EtcdOptions;
#[cfg(not(feature = "etcd"))]
pub use etcd_options::without_etcd::open_etcd;
pub use lock::{DataDirLock, LockError};
pub use log::{Adjustments, Log, LogBatch, LogQuery, LogUsage, Trimmed};
#[cfg(feature = "testing")]
pub use log::{Column, Commit, LOG_BYTES_MAX, LogStorage, MemoryLog};
pub use sqlite::{SqliteBackend, read_log_offline, read_offline};
