//! CREATE, DROP and SHOW as a DataNode sends them, over both the shim's CQs and the ConfigNode's.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};

use super::create::Taken;
use crate::calendar::Timestamp;
use crate::engine::{self, Clock, Edge, Listed, Refusal, SystemClock, show_bytes};
use crate::iotdb::{Cluster, ClusterError, StockCall};
use crate::leader::{Leader, Mode, View};
use crate::store::Binding;
use crate::wire::{self, LegacyCalendar, Request, Response, TCQEntry, TSStatus, TShowCQResp, code};

/// How long a statement waits for a shim that has only just started.
const START_WAIT: Duration = Duration::from_secs(5);
/// The frame limit of a DataNode with a heap of 256 MiB.
const SMALL_HEAP_FRAME_BYTES_MAX: usize = 4 << 20;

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
    pub(super) cluster: Arc<Cluster>,
    pub(super) options: Options,
    /// One adopt, handback or import at a time.
    pub(super) transfers: Mutex<()>,
    /// How many the last search found.
    pub(super) stray_count: AtomicUsize,
}

/// A statement's failure, as its user gets it.
pub(super) struct Failure(Box<TSStatus>);

impl Cqs {
    pub fn new(cluster: Arc<Cluster>, leader: Arc<Leader>, options: Options) -> Arc<Self> {
        Arc::new(Self {
            leader,
            cluster,
            options,
            transfers: Mutex::new(()),
            stray_count: AtomicUsize::new(0),
        })
    }

    /// `None` means that the ConfigNode gets the call as it came. Safe to drop.
    pub async fn answer(&self, request: Request) -> Option<Response> {
        let has_peers = self.leader.peers.read(|view| view.mode != Mode::Solo);
        Some(match request {
            Request::CreateCq(request) => match self.create(&request).await {
                Ok(Taken::ByConfigNode) => return None,
                Ok(Taken::ByShim) => {
                    Response::Status(TSStatus::of(code::SUCCESS, "Executed successfully."))
                }
                Err(Failure(status)) => {
                    if status.code != code::REDIRECT {
                        info!(user = ?request.username, answer = ?status.to_string(), "refused a CQ");
                    }
                    Response::Status(*status)
                }
            },
            Request::DropCq(id) => status(self.drop_cq(id).await),
            Request::ShowCq => list(self.show().await),
            Request::Greet => Response::Greeting(self.leader.greeting()),
            _ if !has_peers => Response::Status(TSStatus::of(
                code::EXECUTE_STATEMENT_ERROR,
                "this cq-shim has no peers; start every shim with the same --owner or --etcd",
            )),
            Request::Submit(call) => match self.leader.serve_peer(call).await {
                Ok(json) => Response::Json(json),
                Err(refusal) => Response::Status(status_of(&refusal)),
            },
            Request::StockCreate(request) => {
                status(self.ask_own(StockCall::Create(Box::new(request))).await)
            }
            Request::StockDrop(id) => status(self.ask_own(StockCall::Drop(id)).await),
            Request::StockShow => list(self.ask_own(StockCall::Show).await),
        })
    }

    /// Whether a calendar CQ could be created now.
    pub async fn admit_calendar(&self) -> Result<(), Refusal> {
        let gate = self.leader.gate().await;
        gate.cause()
            .map_or(Ok(()), |cause| Err(Refusal::Gate(cause.to_owned())))
    }

    async fn drop_cq(&self, id: String) -> Result<(), Failure> {
        // That the DataNode has sent it is all that the SQL port wants to know.
        if crate::sql::wrapper::is_probe_id(&id) {
            return Ok(());
        }
        let is_stock = self
            .stock_cqs()
            .await?
            .iter()
            .any(|entry| entry.cq_id == id);
        // Ours goes first: after a crash in between, the DataNode's repeat still finds the other.
        match self.leader.submit(engine::Request::Drop(id.clone())).await {
            Ok(()) | Err(Refusal::NoSuchCq(_)) if is_stock => {}
            dropped => return Ok(dropped?),
        }
        self.ask_own(StockCall::Drop(id.clone())).await?;
        self.warn_of_last_run(&id);
        Ok(())
    }

    async fn show(&self) -> Result<Vec<TCQEntry>, Failure> {
        let mut all = self.stock_cqs().await?;
        let ours: Vec<Listed> = self.leader.submit(engine::Request::Show).await?;
        // A DataNode knows two states: 0 INACTIVE and 1 ACTIVE.
        all.extend(
            ours.into_iter()
                .map(|Listed(id, sql, runs)| TCQEntry::new(id, sql, runs.into())),
        );
        // Stock sorts as Java compares strings.
        all.sort_by(|a, b| a.cq_id.encode_utf16().cmp(b.cq_id.encode_utf16()));
        all.dedup_by(|a, b| a.cq_id == b.cq_id && a.sql == b.sql);
        // The shim can't learn a DataNode's limit, so it warns of a list that only some can take.
        let bytes = show_bytes(all.iter().map(|entry| [&*entry.cq_id, &*entry.sql]))?;
        if bytes > SMALL_HEAP_FRAME_BYTES_MAX {
            warn!(
                bytes,
                "SHOW CQS has a long answer; if it fails, raise the DataNodes' \
                 dn_thrift_max_frame_size above this, or use `cq-shim list`"
            );
        }
        Ok(all)
    }

    /// Only the shim in front of the Raft leader gets past this; the others pass on the redirect.
    pub(super) async fn stock_cqs(&self) -> Result<Vec<TCQEntry>, Failure> {
        let stock = self.ask_own(StockCall::Show).await?;
        match self.leader.peers.read(View::mixed_releases) {
            Some(cause) => Err(Refusal::Unavailable(cause).into()),
            None => Ok(stock),
        }
    }

    async fn ask_own(&self, call: StockCall) -> Result<Vec<TCQEntry>, Failure> {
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
        if self.cluster.release().dropped_cqs_fire_again() {
            warn!(
                cq = ?id,
                "dropped from the ConfigNode, which will still run it once more (with a wrong \
                 window, if it has months); restart the leading ConfigNode to prevent that"
            );
        }
    }
}

/// The one mapping from a refusal to IoTDB's status codes.
pub fn status_of(refusal: &Refusal) -> TSStatus {
    use Refusal::*;
    let code = match refusal {
        Exists(_) => code::CQ_ALREADY_EXIST,
        NoSuchCq(_) => code::NO_SUCH_CQ,
        Denied(_) => code::NO_PERMISSION,
        Invalid(_)
        | WrongState(..)
        | Broken(..)
        | BackfillExpired(_)
        | ResumeExpired(_)
        | OtherPeriods(_)
        | TtlsUnknown(_)
        | TooManyBackfills(..)
        | RefreshTooFrequent(_)
        | NoLogin
        | TooLongToShow(_) => code::SEMANTIC_ERROR,
        Gate(_) | Unavailable(_) | Cluster(_) | Store(_) | Unverifiable(..) => {
            code::EXECUTE_STATEMENT_ERROR
        }
        // The DataNode tries again, and elsewhere.
        NotLeading(_) => code::REDIRECT,
    };
    TSStatus::of(code, Edge::Sql.refusal(refusal))
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(Box::new(status_of(&refusal)))
    }
}

impl From<wire::Refusal> for Failure {
    fn from(refusal: wire::Refusal) -> Self {
        Self(Box::new(refusal.status()))
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Refused(status) => Self(status),
            error => Self(Box::new(TSStatus::of(code::REDIRECT, error.to_string()))),
        }
    }
}

fn status<T>(result: Result<T, Failure>) -> Response {
    Response::Status(result.map_or_else(|failure| *failure.0, |_| TSStatus::bare(code::SUCCESS)))
}

fn list(result: Result<Vec<TCQEntry>, Failure>) -> Response {
    Response::List(match result {
        Ok(entries) => TShowCQResp::new(TSStatus::bare(code::SUCCESS), entries),
        Err(Failure(status)) => TShowCQResp::new(*status, Vec::new()),
    })
}
