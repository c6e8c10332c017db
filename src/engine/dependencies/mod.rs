//! CQs that read what others write: when they wait, when they run again, and how far they can be
//! trusted.

mod finality;
mod following;
mod graph;
mod links;
mod nesting;
mod refresh;
mod stopped;
mod waits;

pub use self::following::Invalidation;
pub use self::links::Dependencies;
pub use self::nesting::Nesting;
pub use self::refresh::without_refresh;
pub use self::stopped::Stops;
