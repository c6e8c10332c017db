//! What the shim asks of IoTDB: its nodes, users and TTLs, its own CQs, a query's run and a flush.
//!
//! There are two ways to a [`Cluster`]: its [`InternalPorts`], or a [`SqlLogin`] alone.

mod cluster;
mod connections;
mod directory;
mod internal;
mod login;
mod node;
mod outcome;
mod privileges;
mod read_only;
mod reader;
mod release;
mod rows;
mod session;
mod survey;

use std::time::Duration;

pub use self::cluster::{Cluster, ClusterError, DEFAULT_FLOAT_PRECISION, StockCall, Way};
pub use self::directory::{Directory, Facts, Lag, Topology};
pub use self::internal::InternalPorts;
#[cfg(feature = "testing")]
pub use self::internal::stand_in;
pub use self::login::SqlLogin;
pub use self::node::{DataNodes, Members, Node, NodeState, Replicas};
pub use self::outcome::Outcome;
pub use self::privileges::{Privilege, missing_grants};
pub use self::reader::{Read, ReadError, Reader};
pub use self::release::Release;
pub use self::rows::{Column, Row, Table};
pub use self::session::{Login, Session, SessionError, first_rows};
pub use self::survey::{Owner, Readable, Survey, User};
pub use crate::cq::Value;
use crate::wire::WireError;

/// Bounds a call in time. The connection of one that runs out is dropped with it.
pub async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, WireError>>,
) -> Result<T, WireError> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let cause = format!("no answer in {} s", limit.as_secs());
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, cause).into())
    })
}
