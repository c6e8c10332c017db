//! All that is known of a CQ's periods.
//!
//! A period is what one row covers. It is named by its row's time, which is its start, so a range
//! here stands for the periods that start inside it.
//!
//! [`Timeline::apply`] is the only way to change it, [`Timeline::trust`] says whether rows are
//! right, and [`Timeline::permit`] how they may be written.

mod closed;
mod fact;
mod reasons;
mod state;
#[cfg(test)]
mod tests;
mod trust;

pub use self::fact::Fact;
pub use self::reasons::{Reason, Reasons};
pub use self::state::{
    Adjusted, Asked, Cut, Doubt, Narrowed, PeriodState, Query, SchemaFault, StoppedWriter,
    Timeline, WRITERS_MAX,
};
pub use self::trust::{Owed, Permit, Rows, Why};
