//! What each request comes to. Deciding one changes no CQ.

mod backfill;
mod close;
mod create;
mod decide;
mod decision;
mod effective;
mod options;
mod rename;
mod replace;
mod watch;

pub use self::create::PendingCreates;
pub use self::decision::{Decision, Requests, Settings, Watchers};
