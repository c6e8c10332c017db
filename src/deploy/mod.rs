//! Taking over an endpoint.

mod error;
mod home;
mod installation;
mod intercept;
mod port_move;
mod properties;
mod service;
mod snapshots;

pub use error::HomeError;
use home::ConfigNodeHome;
pub use installation::Installation;
pub use intercept::{INTERCEPT_MARK, Intercept, InterceptError, Lease, wait_for_name};
pub use port_move::{PortMove, move_port};
pub use service::Service;
pub use snapshots::find_snapshot;
