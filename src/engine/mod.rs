//! Decides everything about CQs: a core without I/O, and a driver that carries out its actions.

mod advice;
mod catalog;
mod change_log;
mod checks;
mod clock;
mod closing;
mod cluster;
mod core;
mod dependencies;
mod driver;
mod durability;
mod job;
mod journal;
mod key;
mod ports;
mod refusal;
mod report;
mod reports;
mod request;
mod requests;
mod revisions;
mod scheduler;
mod verification;

pub use self::advice::{Edge, describe_gap, describe_past, time_of_use};
pub use self::change_log::{ChangeOutcome, Changes, LoggedChange};
pub use self::checks::{CheckError, Tables, needs, needs_of_login};
pub use self::clock::{Clock, SystemClock};
pub use self::closing::*;
pub use self::driver::{Engine, Surroundings};
#[cfg(feature = "testing")]
pub use self::ports::Iotdb;
pub use self::ports::{LoggedIn, Sql};
pub use self::refusal::Refusal;
pub use self::report::*;
pub use self::reports::show_bytes;
pub use self::request::*;
pub use self::requests::Settings;
pub use self::verification::*;
