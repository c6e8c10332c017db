//! Why a request was not carried out. These words suit any caller; each edge adds its own advice.

use serde::{Deserialize, Serialize};

use crate::cq::State;
use crate::iotdb::ClusterError;
use crate::store::StoreError;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    // These two are worded as a stock ConfigNode words them, since programs match on them.
    #[error("CQ {0} has already been created.")]
    Exists(String),
    #[error("CQ {0} doesn't exist.")]
    NoSuchCq(String),
    /// The request breaks a rule, and the text says how to keep it.
    #[error("{0}")]
    Invalid(String),
    /// The CQ's owner may not read its source.
    #[error("{0}")]
    Denied(String),
    #[error("CQ {0} is {state}", state = match .1 {
        State::Active => "running here",
        State::Paused => "paused",
        State::Adopting => "half adopted",
        State::HandingBack => "half handed back",
    })]
    WrongState(String, State),
    #[error("CQ {0} can't run: {1}; drop it and create it again")]
    Broken(String, String),
    #[error("{0}; running them would write figures that are too small, even over right ones")]
    BackfillExpired(String),
    #[error(
        "the rows before {0} have the periods of an earlier statement, and new ones among them \
         would count time twice"
    )]
    OtherPeriods(String),
    #[error("{0}; they won't be run")]
    ResumeExpired(String),
    #[error("can't tell whether a TTL has removed source points ({0})")]
    TtlsUnknown(String),
    #[error("CQ {0} has {1} unfinished backfills, which is the limit")]
    TooManyBackfills(String, usize),
    #[error("a refresh can't be more frequent than every {0} ms")]
    RefreshTooFrequent(u64),
    #[error("the list of CQs is longer than the limit of {0} MiB for SHOW CQS")]
    TooLongToShow(usize),
    #[error("cq-shim has no IoTDB login, and can't read rows or match targets by name without one")]
    NoLogin,
    #[error("can't verify CQ {0}: {1}")]
    Unverifiable(String, String),
    #[error("CQ {0} can't be closed: {1}")]
    NotClosable(String, String),
    /// It may succeed in a moment.
    #[error("CQ {0} can't be closed yet: {1}")]
    NotYetClosable(String, String),
    #[error("the periods of CQ {0} before {1} are closed")]
    Closed(String, String),
    #[error("cq-shim takes no new CQ for now: {0}")]
    Gate(String),
    /// Another shim may be able to do it.
    #[error("{0}")]
    NotLeading(String),
    #[error("cq-shim's catalog is unavailable: {0}")]
    Unavailable(String),
    #[error("cq-shim can't ask IoTDB: {0}")]
    Cluster(String),
    #[error("cq-shim can't write its catalog: {0}")]
    Store(String),
}

impl From<ClusterError> for Refusal {
    fn from(error: ClusterError) -> Self {
        Self::Cluster(error.to_string())
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Deposed(_) => Self::NotLeading(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl Refusal {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}
