//! Why an operation failed, and the one mapping from that to IoTDB's status codes.

use crate::iotdb::ClusterError;
use crate::scheduler::Stopped;
use crate::store::StoreError;
use crate::wire::{Refusal, TSStatus, code};

#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    // These two are worded as a stock ConfigNode words them, since programs match on them.
    #[error("CQ {0} has already been created.")]
    Exists(String),
    #[error("CQ {0} doesn't exist.")]
    NoSuchCq(String),
    /// The request breaks a rule.
    #[error("{0}")]
    Invalid(String),
    #[error("cq-shim takes no new CQ for now: {0}")]
    Gate(String),
    /// Another shim may be able to do it.
    #[error("{0}")]
    NotLeading(String),
    #[error("cq-shim's catalog is unavailable: {0}")]
    Unavailable(String),
    #[error("cq-shim can't write its catalog: {0}")]
    Store(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    /// A status that is passed on as it came.
    #[error("{0}")]
    Status(Box<TSStatus>),
    /// One of these errors, as the leading shim sent it.
    #[error("{}", .0.message.as_deref().unwrap_or_default())]
    Leaders(Box<TSStatus>),
}

impl CatalogError {
    pub fn status(self) -> TSStatus {
        match self {
            Self::Status(status)
            | Self::Leaders(status)
            | Self::Cluster(ClusterError::Refused(status)) => *status,
            _ => TSStatus::of(self.code(), self.to_string()),
        }
    }

    pub fn code(&self) -> i32 {
        match self {
            Self::Status(status)
            | Self::Leaders(status)
            | Self::Cluster(ClusterError::Refused(status)) => status.code,
            Self::Exists(_) => code::CQ_ALREADY_EXIST,
            Self::NoSuchCq(_) => code::NO_SUCH_CQ,
            Self::Invalid(_) => code::SEMANTIC_ERROR,
            Self::Gate(_) | Self::Unavailable(_) | Self::Store(_) => code::EXECUTE_STATEMENT_ERROR,
            // The caller tries again, and elsewhere.
            Self::NotLeading(_) | Self::Cluster(_) => code::REDIRECT,
        }
    }

    pub(super) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}

impl From<StoreError> for CatalogError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Exists(id) => Self::Exists(id),
            StoreError::Deposed(_) => Self::NotLeading(error.to_string()),
            StoreError::Failed(cause) | StoreError::Mismatch(cause) => Self::Store(cause),
        }
    }
}

impl From<Stopped> for CatalogError {
    fn from(error: Stopped) -> Self {
        Self::NotLeading(error.to_string())
    }
}

impl From<Refusal> for CatalogError {
    fn from(refusal: Refusal) -> Self {
        refusal.status().into()
    }
}

impl From<TSStatus> for CatalogError {
    fn from(status: TSStatus) -> Self {
        Self::Status(Box::new(status))
    }
}
