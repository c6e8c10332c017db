//! Putting the shim into a real cluster, and taking it out again.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "etcd")]
mod balancer;
mod fixing;
mod full_disk;
mod getting_started;
mod intercept;
mod login;
mod months;
mod moved_port;
mod names;
mod network;
mod operator;
mod rehearse;
mod replicas;
mod restarts;
mod snapshot_files;
mod sql_port;
mod supervisor;
mod tls;
mod transfers;
mod workload;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Hold it while a cluster runs. Several at once would starve each other on a small machine.
fn one_cluster_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
