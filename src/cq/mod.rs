//! The one model of a CQ, its timeline, and the planner.

mod backfill;
mod buckets;
mod change_log;
mod check;
mod closing;
mod data_model;
mod earlier;
mod error;
mod expiry;
mod grid;
mod history;
mod merge;
mod model;
mod nesting;
mod pattern;
mod plan;
mod ranges;
mod renaming;
mod row_periods;
mod shape;
mod steering;
mod table_series;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod time_filter;
mod time_of_use;
mod timeline;
mod ttl;
mod valid;
mod value;
mod verdict;
mod windows;
mod work;

pub use backfill::{BACKFILLS_MAX, Backfill, BackfillRevision, BackfillState};
pub use buckets::BUCKETS_MAX;
#[cfg(any(test, feature = "testing"))]
pub use change_log::REASON_BYTES_MAX;
pub use change_log::{Cause, LogEntry, Origin, SeriesChanges, Tally, ValueChange, check_reason};
pub use check::{Check, CheckQuery};
pub use closing::{Closed, Closing, Closings, LoggedClosing};
pub use data_model::Model;
pub use earlier::{Earlier, Timing};
pub use error::Invalid;
pub use expiry::{Expiry, Ttls};
pub use grid::GridFault;
pub use history::{History, Run, RunKind, RunResult};
pub use model::{CQS_MAX, CalendarGrouping, Definition, Entry, Policy, Progress, State, Token};
pub use nesting::{Crossing, pairs_around};
pub(crate) use pattern::{ANY_LEVELS, is_wildcard, matches_stars};
pub use pattern::{Footprint, Pattern};
pub use plan::{Call, Step};
pub use ranges::{ALL_TIME, Ranges, TimeRange, overlap};
pub use renaming::Renaming;
pub use row_periods::RowPeriods;
pub use shape::Shape;
pub use steering::{AFTER_MAX, DELAY_MS_MAX, EarlierQuery, FormerId, Named, Steering, find_cycle};
pub use table_series::{TableName, TableSeries, Tags};
pub use text::printable;
pub use timeline::*;
pub use ttl::{Ttl, shortest_ttl};
pub use valid::Cq;
pub use value::Value;
pub use verdict::{Case, Verdict};
pub use windows::{WINDOWS_MAX, Windows};
pub use work::Work;

/// For fields that JSON leaves out while they say nothing.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
