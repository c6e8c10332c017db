//! Answers the requests that only read.

mod overview;
mod status;

pub use self::status::{Reports, show_bytes};
