//! Why a snapshot can't be read, restored or written.

use crate::calendar::Precision;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("bad snapshot at offset {offset}: {problem}")]
    Malformed { offset: usize, problem: String },
    #[error("the snapshot's times are in {found}, not in {wanted}")]
    Precision { found: Precision, wanted: Precision },
    #[error("CQ {id:?}: {cause}")]
    Entry { id: String, cause: String },
    #[error("the legacy format can't hold months or calendar days, which these CQs have: {0:?}")]
    CalendarCqs(Vec<String>),
    #[error(
        "the v1 format can't hold all the options or earlier schedules of these CQs, so use v2: {0:?}"
    )]
    NewerOptions(Vec<String>),
    #[error("the v1 format can't hold `day` or `week`, which these CQs have, so use v2: {0:?}")]
    Days(Vec<String>),
    #[error("the calendar-tail format can only be read")]
    ReadOnlyFormat,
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
