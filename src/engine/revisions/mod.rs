//! All that compares stored rows with their query: revisions, `verify`, `recheck` and examinations.

mod agenda;
mod amendment;
mod checker;
mod examine;
mod findings;
mod judge;
mod recheck;
mod repeats;
mod reviser;
mod sizes;
mod verify;
mod verify_reply;

pub use self::checker::{CheckId, Checks, Verification};
pub use self::findings::Context;
pub use self::reviser::{Next, Revisions};
