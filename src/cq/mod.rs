//! The one model of a CQ, and the calls that a window needs.

mod error;
mod history;
mod model;
mod pattern;
mod plan;
mod shape;
mod steering;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod ttl;
mod windows;

pub use error::Invalid;
pub use history::{History, Run, RunKind, RunResult};
pub use model::{CQS_MAX, Definition, Entry, MonthlyGrouping, Policy, Progress, State, Token};
pub(crate) use pattern::{ANY_LEVELS, is_wildcard};
pub use pattern::{Footprint, Pattern};
pub use plan::{BUCKETS_MAX, Call, Plan};
pub use shape::Shape;
pub use steering::{AFTER_MAX, Backfill, Steering, find_cycle};
pub use text::printable;
pub use ttl::{Ttl, shortest_ttl};
pub use windows::{PastWindows, WINDOWS_MAX};
