//! What can go wrong in the calendar.

use super::Precision;

/// Why a value could not be read or computed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A duration is misspelt, too long, or finer than the precision.
    #[error("{0}")]
    Duration(String),
    /// A time is misspelt or doesn't exist.
    #[error("{0}")]
    Time(String),
    /// A zone is unknown, or its rules can't be read.
    #[error("{0}")]
    Zone(String),
    /// The spans make no schedule.
    #[error("{0}")]
    Cadence(String),
    /// The spans or dates of a time of use are misspelt, ambiguous or too many.
    #[error("{0}")]
    TimeOfUse(String),
    /// The result lies outside the times that can be represented.
    #[error("a time lies outside {}", years_of(*.0))]
    OutOfRange(Precision),
}

fn years_of(precision: Precision) -> &'static str {
    match precision {
        Precision::Ns => "the years 1677 to 2262, which are all that ns timestamps hold",
        _ => "the range of 64-bit timestamps, or of the calendar (262,000 years either way)",
    }
}

/// Users' text for a message: quoted, escaped and short.
pub(crate) fn excerpt(text: &str) -> String {
    const CHARS_MAX: usize = 64;
    match text.char_indices().nth(CHARS_MAX) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}
