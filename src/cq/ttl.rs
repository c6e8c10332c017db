//! TTL rules.

/// A rule of `SHOW ALL TTL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ttl {
    /// A device, or a prefix followed by `.**`.
    pub pattern: String,
    /// In milliseconds at any precision; `i64::MAX` for `INF`.
    pub ms: i64,
}
