//! Real IoTDB nodes for the demo, the rehearsal and the tests.
//!
//! Everything here blocks, and no process or file of it outlives the process that made it.

mod cluster;
mod demo;
mod error;
mod etcd;
mod jars;
mod node;
mod ports;
mod process;
mod rehearse;
mod service;
mod session;
mod shim;

pub use cluster::{Cluster, ClusterOptions};
pub use demo::{Comparison, Demo};
pub use error::LabError;
pub use etcd::Etcd;
#[cfg(feature = "testing")]
pub use jars::{client_jars, iotdb_jars};
#[cfg(feature = "testing")]
pub use node::Node;
pub use ports::{free_endpoint, free_port};
pub use process::{Process, Scratch, poll};
pub use rehearse::{Leadership, Report, StepReport, rehearse};
pub use rustix::process::Signal;
pub use session::Session;
pub use shim::{Shim, ShimOptions};

pub use crate::iotdb::{Login, Row, Value};
