//! What every store promises. One conformance suite holds them all to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::log::{Log, LogUsage};
use crate::calendar::Precision;
use crate::cq::{Entry, History, Progress};

/// The cluster that a catalog belongs to, for good.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// Empty for releases that have no cluster id.
    pub cluster_id: String,
    pub precision: Precision,
}

/// One change to the catalog. The engine is the only writer, and has one under way at a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Adds all of these CQs or none. Their ids are new, and differ.
    Insert(Vec<Entry>),
    /// Replaces all of a CQ but its history, or nothing.
    Update(Box<Entry>),
    /// Removes a CQ, also a damaged one, but not before its dependants' progress is written.
    Remove {
        id: String,
        dependants: Vec<(String, Progress)>,
    },
    /// Gives a CQ the id of `entry`, which is new, and replaces the CQs that name it. All or nothing.
    Rename {
        from: String,
        entry: Box<Entry>,
        history: History,
        dependants: Vec<Entry>,
    },
    /// By id, in as few commits as possible. An error may leave some written.
    Progress(Vec<(String, Progress)>),
    /// The same for histories.
    Histories(Vec<(String, History)>),
}

/// All that a catalog holds, but for the entries of its change log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Sorted by id.
    pub entries: Vec<Entry>,
    /// The CQs that fail their checksum or can't be read, with the cause, by id.
    pub damaged: BTreeMap<String, String>,
    /// One that can't be read is left out, and is no reason not to run its CQ.
    pub histories: BTreeMap<String, History>,
    /// The highest number of a revision that was ever logged, also if it has been trimmed.
    pub last_revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// Nothing was written, and the store may be used again.
    #[error("{0}")]
    Failed(String),
    /// The term is over. The write may have been applied, but can't be once another term began.
    #[error("this shim no longer leads: {0}")]
    Deposed(String),
    /// The catalog belongs to another cluster or precision, or is in an unknown format.
    #[error("{0}")]
    Mismatch(String),
}

/// A place for a catalog, as any shim sees it.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Returns the catalog's UUID. The first call ever binds the catalog to `cluster`.
    async fn bind(&self, cluster: &Binding) -> Result<Uuid, StoreError>;

    /// Waits until this shim leads, and returns the store for that term. Cancel-safe.
    async fn lead(&self, candidate: &str) -> Result<Arc<dyn Store>, StoreError>;

    /// The `candidate` that leads now, where several shims share the catalog.
    async fn elected(&self) -> Result<Option<String>, StoreError> {
        Ok(None)
    }
}

/// The catalog during one term of leadership. Every write is durable once it returns.
#[async_trait]
pub trait Store: Send + Sync {
    /// Also brings a catalog of an older format up to date.
    async fn load(&self) -> Result<Contents, StoreError>;

    async fn write(&self, write: Write) -> Result<(), StoreError>;

    /// It may be appended to while a `write` is under way.
    fn log(&self) -> &Log;

    fn log_usage(&self) -> LogUsage {
        self.log().usage()
    }

    /// False from some time before another shim can lead. Asked before every call to a DataNode.
    fn holds_lease(&self) -> bool;

    /// Waits for the end of the term, and returns its cause.
    async fn deposed(&self) -> String;

    /// Ends the term, so that another shim can lead at once.
    async fn resign(&self);
}
