//! Decides everything about CQs: a core without I/O, and a driver that carries out its actions.

mod advice;
mod change_log;
mod checks;
mod clock;
mod core;
mod driver;
mod graph;
mod job;
mod nodes;
mod queues;
mod refusal;
mod report;
mod request;
mod verification;

pub use self::advice::{Edge, describe_gap, describe_past};
pub use self::change_log::{ChangeOutcome, Changes, LoggedChange};
pub use self::checks::Sql;
pub use self::clock::{Clock, SystemClock};
pub use self::core::{Settings, show_bytes};
#[cfg(feature = "testing")]
pub use self::driver::Iotdb;
pub use self::driver::{Engine, Surroundings};
pub use self::refusal::Refusal;
pub use self::report::*;
pub use self::request::*;
pub use self::verification::*;
