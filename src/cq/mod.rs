//! The one model of a CQ, and the calls that a window needs.

mod error;
mod history;
mod model;
mod plan;
mod steering;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod ttl;
mod windows;

pub use error::Invalid;
pub use history::{History, Run, RunKind, RunResult};
pub use model::{CQS_MAX, Definition, Entry, MonthlyGrouping, Policy, Progress, State, Token};
pub use plan::{BUCKETS_MAX, Call, Plan};
pub use steering::{AFTER_MAX, Backfill, Steering, find_cycle};
pub use text::printable;
pub use ttl::Ttl;
pub use windows::{PastWindows, WINDOWS_MAX};
