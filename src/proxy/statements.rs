//! CREATE, DROP and SHOW as a DataNode sends them, over both the shim's CQs and the ConfigNode's.

use tracing::{info, warn};

use super::cqs::Cqs;
use super::create::Taken;
use super::failure::{Failure, status_of};
use crate::engine::{self, Listed, Refusal, show_bytes};
use crate::iotdb::{StockCall, Way};
use crate::leader::Mode;
use crate::wire::{Request, Response, TCQEntry, TSStatus, TShowCQResp, code};

/// The frame limit of a DataNode with a heap of 256 MiB.
const SMALL_HEAP_FRAME_BYTES_MAX: usize = 4 << 20;

impl Cqs {
    /// `None` means that the ConfigNode gets the call as it came. Safe to drop.
    pub async fn answer(&self, request: Request) -> Option<Response> {
        let has_peers = self.leader.peers.read(|view| view.mode != Mode::Solo);
        let is_for_peers = matches!(request, Request::Greet | Request::Submit(_));
        Some(match request {
            // No DataNode has checked who sends these.
            _ if self.cluster.way() == Way::Login && !is_for_peers => Response::Status(
                TSStatus::of(code::NO_PERMISSION, "this port is only for other shims"),
            ),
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
            Request::ReportStop(node) => {
                // If no leader hears of it, the stop counts as a crash.
                let noted = self.leader.submit::<()>(engine::Request::NoteStop(node?));
                noted.await.ok();
                return None;
            }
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

    async fn drop_cq(&self, id: String) -> Result<(), Failure> {
        // That the DataNode has sent it is all that the SQL port wants to know.
        if crate::sql::wrapper::is_probe_id(&id) {
            return Ok(());
        }
        if self.drop_ours(&id, &self.stock_cqs().await?).await? {
            self.ask_own(StockCall::Drop(id.clone())).await?;
            self.warn_of_last_run(&id);
        }
        Ok(())
    }

    /// Returns whether the ConfigNode has a CQ of this id too. Ours goes first: after a crash in
    /// between, the DataNode's repeat still finds the other.
    pub(super) async fn drop_ours(&self, id: &str, stock: &[TCQEntry]) -> Result<bool, Refusal> {
        let is_stock = stock.iter().any(|entry| entry.cq_id == id);
        match self
            .leader
            .submit(engine::Request::Drop(id.to_owned()))
            .await
        {
            Ok(()) | Err(Refusal::NoSuchCq(_)) if is_stock => Ok(true),
            dropped => dropped.map(|()| false),
        }
    }

    async fn show(&self) -> Result<Vec<TCQEntry>, Failure> {
        self.list_with(self.stock_cqs().await?).await
    }

    /// `all` has the ConfigNode's.
    pub(super) async fn list_with(&self, mut all: Vec<TCQEntry>) -> Result<Vec<TCQEntry>, Failure> {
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
        if bytes > SMALL_HEAP_FRAME_BYTES_MAX && self.cluster.way() == Way::ConfigNode {
            warn!(
                bytes,
                "SHOW CQS has a long answer; if it fails, raise the DataNodes' \
                 dn_thrift_max_frame_size above this, or use `cq-shim list`"
            );
        }
        Ok(all)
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
