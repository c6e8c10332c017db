//! Refusals as IoTDB's status codes.

use crate::engine::{Edge, Refusal};
use crate::iotdb::ClusterError;
use crate::wire::{self, TSStatus, code};

/// A statement's failure, as its user gets it.
pub(super) struct Failure(pub(super) Box<TSStatus>);

/// The one mapping from a refusal to IoTDB's status codes.
pub fn status_of(refusal: &Refusal) -> TSStatus {
    use Refusal::*;
    let code = match refusal {
        Exists(_) => code::CQ_ALREADY_EXIST,
        NoSuchCq(_) => code::NO_SUCH_CQ,
        Denied(_) => code::NO_PERMISSION,
        Invalid(_)
        | WrongState(..)
        | Broken(..)
        | BackfillExpired(_)
        | ResumeExpired(_)
        | OtherPeriods(_)
        | TtlsUnknown(_)
        | TooManyBackfills(..)
        | RefreshTooFrequent(_)
        | NoLogin
        | NotClosable(..)
        | Closed(..)
        | TooLongToShow(_) => code::SEMANTIC_ERROR,
        Gate(_) | Unavailable(_) | Cluster(_) | Store(_) | Unverifiable(..)
        | NotYetClosable(..) => code::EXECUTE_STATEMENT_ERROR,
        // The DataNode tries again, and elsewhere.
        NotLeading(_) => code::REDIRECT,
    };
    TSStatus::of(code, Edge::Sql.refusal(refusal))
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(Box::new(status_of(&refusal)))
    }
}

impl From<wire::Refusal> for Failure {
    fn from(refusal: wire::Refusal) -> Self {
        Self(Box::new(refusal.status()))
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Refused(status) => Self(status),
            error => Self(Box::new(TSStatus::of(code::REDIRECT, error.to_string()))),
        }
    }
}
