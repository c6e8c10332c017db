//! Why a definition can't be planned.

use super::BUCKETS_MAX;
use crate::calendar;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error(transparent)]
    Calendar(#[from] calendar::Error),
    #[error(
        "a window could hold more than {BUCKETS_MAX} GROUP BY buckets: \
         shorten RANGE or lengthen the step"
    )]
    TooManyBuckets,
    #[error("that is more than {0} windows; backfill them in parts")]
    TooManyWindows(u64),
    #[error("the range has periods of an earlier statement, which can't run again")]
    Unrunnable,
    #[error("the stored GROUP BY doesn't match the query body")]
    Grouping,
    #[error("cq-shim can't read the query, and so can't restrict it to some times")]
    NoFilter,
}
