//! The two Thrift ports, and dealings with the ConfigNode's own CQs.
//!
//! One relay passes frames on; a [`port::Port`] says which it looks into.

mod backup;
mod caller;
mod closing;
mod config_port;
mod connection;
mod cqs;
mod create;
mod failure;
mod listener;
mod port;
mod relay;
mod side;
mod sql_port;
mod statements;
mod strays;
mod throttle;
mod traffic;
mod transfer;
mod typed;
mod typed_table;

pub use caller::Caller;
pub use config_port::{Statements, serve_config_port};
pub use cqs::{Cqs, Manage, Options};
pub use failure::status_of;
pub use sql_port::{SqlRoute, Task, serve_sql_port};
pub use strays::Stray;
#[cfg(feature = "testing")]
pub use strays::StrayKind;
pub use traffic::register_metrics;
pub use transfer::Transfer;
