//! All that compares stored rows with their query: revisions, `verify`, `recheck`, the watch and examinations.

mod adjusting;
mod agenda;
mod amendment;
mod blind;
mod checker;
mod examine;
mod findings;
mod judge;
mod plan;
mod recheck;
mod repeats;
mod reviser;
mod sizes;
mod verify;
mod verify_reply;
mod watch;

pub use self::checker::{CheckId, Checks, Verification};
pub use self::findings::Context;
pub use self::plan::{plan_verify, read_only};
pub use self::reviser::{Next, Revisions};
