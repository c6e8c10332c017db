//! Why a snapshot can't be read, restored or written.

use super::{FILE_BYTES_MAX, Format};
use crate::calendar::Precision;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("bad snapshot at offset {offset}: {problem}")]
    Malformed { offset: usize, problem: String },
    #[error("the snapshot's times are in {found}, not in {wanted}")]
    Precision { found: Precision, wanted: Precision },
    #[error("CQ {id:?}: {cause}")]
    Entry { id: String, cause: String },
    #[error(
        "the legacy format can't hold months, calendar days or tables, which these CQs have: {0:?}"
    )]
    CalendarCqs(Vec<String>),
    #[error("the {0} format can only be read; write v3")]
    ReadOnlyFormat(Format),
    #[error("a snapshot is at most {} MiB", FILE_BYTES_MAX >> 20)]
    TooLarge,
    #[error("a text or a list is too long for a snapshot")]
    TooLong,
}

impl SnapshotError {
    pub(super) fn malformed(offset: usize, problem: impl Into<String>) -> Self {
        let problem = problem.into();
        Self::Malformed { offset, problem }
    }

    pub(super) fn entry(id: &str, cause: impl ToString) -> Self {
        Self::Entry {
            id: id.to_owned(),
            cause: cause.to_string(),
        }
    }
}
