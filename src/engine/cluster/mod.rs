//! What is known of the cluster: its DataNodes, its users and its TTLs.

mod losses;
mod owners;
mod state;
mod stops;
mod ttls;

pub use self::state::ClusterState;
pub use self::ttls::ttls_of;
