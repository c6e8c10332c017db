//! Runs Apache IoTDB continuous queries by the real calendar, on an unmodified cluster.
//!
//! The product is the `cq-shim` program. The library offers [`calendar`] and nothing else.

pub mod calendar;

mod admin;
mod atomic_file;
mod cli;
mod cq;
mod deploy;
mod engine;
mod iotdb;
mod lab;
mod leader;
mod proxy;
mod server;
mod snapshot;
mod sql;
mod store;
mod test_hooks;
mod wire;

#[doc(hidden)]
pub use cli::main;

/// The private modules, for this repository's tests. Not an interface: it changes freely.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod internals {
    macro_rules! expose {
        ($($module:ident)*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    expose!(admin cq deploy engine iotdb lab leader proxy server snapshot sql store wire);
}
