//! What is known of the cluster: its DataNodes, its users and its TTLs.

mod outage;
mod owners;
mod state;
mod ttls;

pub use self::state::ClusterState;
pub use self::ttls::ttls_of;
