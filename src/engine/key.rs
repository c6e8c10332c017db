//! The engine's names for a CQ and for a call.

/// Never used twice, so nothing meant for a dropped CQ can reach a namesake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobKey(pub u64);

/// Names one call, or one revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// Which calls take turns with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Punctual,
    /// A backlog, a retry or any run but a live one, of quick calls.
    Late,
    /// Calls that are slow, or late and not yet known to be quick.
    Heavy,
}
