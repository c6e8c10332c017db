//! Makes rows outlive their DataNode, and the catalog its shim.

mod flushes;
mod writer;

pub use self::flushes::{Flushes, flushed_paths};
pub use self::writer::{AfterSaving, Waiting, Writer, Writing};
