//! The operations on CQs, for both servers.
//!
//! A [`Catalog`] exists on the leading shim, for one term. A [`Service`] exists on every shim: it
//! seeks leadership, and takes each statement to the catalog or to the ConfigNode.

mod backfill;
mod capacity;
mod commands;
mod creation;
mod error;
mod leadership;
mod listing;
mod owners;
mod peers;
mod reports;
mod statements;
mod status;
mod steering;
mod strays;
mod term;
mod transfer;
mod ttl;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

pub use self::backfill::{
    BackfillEvent, BackfillPlan, BackfillRequest, CancelBackfill, PlanBackfill,
};
pub use self::commands::Command;
pub use self::creation::NewCq;
pub use self::error::CatalogError;
use self::leadership::Standing;
pub use self::reports::{
    CqHistory, CqStatus, GetHistory, List, ListStrays, Overview, OverviewQuery, Summary, Window,
};
pub use self::status::{Front, NodeStatus, Status};
pub use self::steering::{Pause, Resume, Set};
pub use self::strays::Stray;
#[cfg(feature = "testing")]
pub use self::strays::StrayKind;
pub use self::term::Catalog;
pub use self::transfer::Transfer;
use crate::iotdb::Cluster;
use crate::leader::Peers;
use crate::scheduler::Surroundings;
use crate::wire::LegacyCalendar;

/// Which new CQs the shim takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Manage {
    /// Every new CQ.
    All,
    /// Calendar CQs only; the ConfigNode gets the others.
    Calendar,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub legacy_calendar: LegacyCalendar,
    pub manage: Manage,
    pub min_every: Duration,
}

/// An operation that writes must not be dropped half-way, so callers give it a task of its own.
pub struct Service {
    cluster: Arc<Cluster>,
    peers: Arc<Peers>,
    options: Options,
    surroundings: Surroundings,
    /// Where the scheduler's driver runs.
    scheduling: Handle,
    standing: watch::Sender<Standing>,
    /// One adopt, handback or import at a time.
    transfers: Mutex<()>,
}

impl Service {
    pub fn new(
        cluster: Arc<Cluster>,
        peers: Arc<Peers>,
        options: Options,
        surroundings: Surroundings,
        scheduling: Handle,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster,
            peers,
            options,
            surroundings,
            scheduling,
            standing: watch::Sender::new(Standing::Waiting),
            transfers: Mutex::new(()),
        })
    }
}
