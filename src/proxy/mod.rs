//! The two Thrift ports. One engine relays frames; a [`port::Port`] says which it looks into.

mod caller;
mod config_port;
mod connection;
mod listener;
mod port;
mod side;
mod sql_port;
mod throttle;
mod traffic;

pub use caller::Caller;
pub use config_port::{Statements, serve_config_port};
pub use sql_port::{SqlRoute, serve_sql_port};
pub use traffic::register_metrics;
