//! The shim's CQs and the ConfigNode's, and what every dealing with them needs.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::warn;

use super::failure::Failure;
use crate::calendar::Timestamp;
use crate::engine::{Clock, Refusal, SystemClock};
use crate::iotdb::{Cluster, ClusterError, Reader, StockCall};
use crate::leader::{Leader, View};
use crate::store::Binding;
use crate::wire::{LegacyCalendar, TCQEntry};

/// How long a statement waits for a shim that has only just started.
const START_WAIT: Duration = Duration::from_secs(5);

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

/// All of a cluster's CQs, as one shim deals with them: the engine's, and the ConfigNode's own.
pub struct Cqs {
    pub leader: Arc<Leader>,
    pub cluster: Arc<dyn Cluster>,
    pub login: Option<Arc<Reader>>,
    pub options: Options,
    /// One adopt, handback or import at a time.
    pub(super) transfers: Mutex<()>,
    /// How many the last search found.
    pub(super) stray_count: AtomicUsize,
}

impl Cqs {
    pub fn new(
        cluster: Arc<dyn Cluster>,
        login: Option<Arc<Reader>>,
        leader: Arc<Leader>,
        options: Options,
    ) -> Arc<Self> {
        Arc::new(Self {
            leader,
            cluster,
            login,
            options,
            transfers: Mutex::new(()),
            stray_count: AtomicUsize::new(0),
        })
    }

    /// Whether a calendar CQ could be created now.
    pub async fn admit_calendar(&self) -> Result<(), Refusal> {
        let gate = self.leader.gate().await;
        gate.cause()
            .map_or(Ok(()), |cause| Err(Refusal::Gate(cause.to_owned())))
    }

    /// Only the shim in front of the Raft leader gets past this; the others pass on the redirect.
    pub(super) async fn stock_cqs(&self) -> Result<Vec<TCQEntry>, Failure> {
        let stock = self.ask_own(StockCall::Show).await?;
        match self.leader.peers.read(View::mixed_releases) {
            Some(cause) => Err(Refusal::Unavailable(cause).into()),
            None => Ok(stock),
        }
    }

    pub(super) async fn ask_own(&self, call: StockCall) -> Result<Vec<TCQEntry>, Failure> {
        let peers = &self.leader.peers;
        if !peers.read(View::is_settled) {
            // While its ConfigNode is down, waiting here only keeps the DataNode from the others.
            self.cluster.probe_own().await?;
            let settled = peers.wait_for(|view| view.is_settled().then_some(()));
            timeout(START_WAIT, settled)
                .await
                .map_err(|_| ClusterError::NotReached)?;
        }
        let reply = self.cluster.ask_own(call).await?;
        match reply.status.is_success() {
            true => Ok(reply.cq_list),
            false => Err(Failure(Box::new(reply.status))),
        }
    }

    pub(super) fn binding_and_time(&self) -> Result<(Binding, Timestamp), ClusterError> {
        let facts = self.leader.peers.read(|view| view.facts.clone());
        let binding = facts.ok_or(ClusterError::NotReached)?.binding;
        let now = binding.precision.timestamp(SystemClock.now());
        Ok((binding, now))
    }

    pub(super) fn warn_of_last_run(&self, id: &str) {
        if self.cluster.directory().release().dropped_cqs_fire_again() {
            warn!(
                cq = ?id,
                "dropped from the ConfigNode, which will still run it once more (with a wrong \
                 window, if it has months); restart the leading ConfigNode to prevent that"
            );
        }
    }
}
