//! CQs that read what others write: when they wait, when they run again, and how far they can be
//! trusted.

mod following;
mod graph;
mod links;
mod stopped;
mod waits;

pub use self::following::Invalidation;
pub use self::links::Dependencies;
pub use self::stopped::Stops;
