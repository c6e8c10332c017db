//! All that compares stored rows with their query: revisions, `verify`, `recheck` and examinations.

mod agenda;
mod checker;
mod examine;
mod judge;
mod recheck;
mod reviser;
mod sizes;
mod verify;

pub use self::checker::{CheckId, Checks, Context, Verification};
pub use self::reviser::{Next, Revisions};
