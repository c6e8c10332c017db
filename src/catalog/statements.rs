//! CREATE, DROP and SHOW as a DataNode sends them, over both the catalog and the ConfigNode's CQs.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::peers::{Operation, PEER_CALL_LIMIT};
use super::{CatalogError, GetHistory, Manage, NewCq, Service, Standing, listing};
use crate::cq::Token;
use crate::iotdb::{ClusterError, StockCall};
use crate::leader::{Gate, View};
use crate::wire::{
    self, Request, Response, Rules, TCQEntry, TCreateCQReq, TSStatus, TShowCQResp, code,
};

/// How long a statement waits for a shim that has only just started.
const START_WAIT: Duration = Duration::from_secs(5);

impl Service {
    /// `None` means that the ConfigNode gets the call as it came.
    pub async fn answer(&self, request: Request) -> Option<Response> {
        let created = || TSStatus::of(code::SUCCESS, "Executed successfully.");
        Some(match request {
            Request::CreateCq(request) => match self.create(&request).await {
                Ok(Taken::ByConfigNode) => return None,
                Ok(Taken::ByShim) => Response::Status(created()),
                Err(error) => {
                    let status = error.status();
                    if status.code != code::REDIRECT {
                        info!(user = ?request.username, answer = ?status.to_string(), "refused a CQ");
                    }
                    Response::Status(status)
                }
            },
            Request::DropCq(id) => status(self.drop_cq(id).await),
            Request::ShowCq => list(self.show().await),
            Request::Greet => {
                Response::Greeting(self.peers.greeting(self.catalog().map(|c| c.count())))
            }
            Request::ShimCreate(request) => status(self.create_for_peer(&request).await),
            Request::ShimDrop { catalog_id, id } => {
                status(self.do_for_peer(&catalog_id, Operation::Drop(id)).await)
            }
            Request::ShimShow { catalog_id } => {
                list(self.do_for_peer(&catalog_id, Operation::Show).await)
            }
            Request::Command(command) => match self.command_for_peer(&command).await {
                Ok(json) => Response::Json(json),
                Err(error) => Response::Status(error.status()),
            },
            Request::StockCreate(request) => {
                status(self.ask_own(StockCall::Create(Box::new(request))).await)
            }
            Request::StockDrop(id) => status(self.ask_own(StockCall::Drop(id)).await),
            Request::StockShow => list(self.ask_own(StockCall::Show).await),
        })
    }

    /// Whether a calendar CQ could be created now.
    pub async fn admit_calendar(&self) -> Result<(), CatalogError> {
        match self.gate().await.cause() {
            None => Ok(()),
            Some(cause) => Err(CatalogError::Gate(cause.to_owned())),
        }
    }

    async fn create(&self, request: &TCreateCQReq) -> Result<Taken, CatalogError> {
        // Only the shim before the Raft leader gets past this; the others pass on the redirect.
        let stock = self.ask_own(StockCall::Show).await?;
        let legacy_calendar = self.options.legacy_calendar;
        let gate = self.gate().await;
        let may_relay = self.options.manage == Manage::Calendar || matches!(gate, Gate::Closed(_));
        if may_relay && !wire::is_calendar(request, legacy_calendar)? {
            // The cluster's own CQs don't wait for a shim that is down. A clash shows as a stray.
            let id = request.cq_id.clone();
            let lookup = GetHistory { id };
            if let Ok(Ok(_)) = timeout(PEER_CALL_LIMIT, self.command(&lookup)).await {
                return Err(CatalogError::Exists(lookup.id));
            }
            return Ok(Taken::ByConfigNode);
        }

        let facts = self.peers.read(|view| view.facts.clone());
        let precision = facts.ok_or(ClusterError::NotReached)?.binding.precision;
        let rules = Rules {
            legacy_calendar,
            precision,
            min_every: self.options.min_every,
            now: precision.timestamp(self.surroundings.clock.now()),
        };
        let definition = wire::normalize(request, &rules)?;
        refuse_namesake(&stock, &definition.id)?;
        if let Some(cause) = gate.cause() {
            return Err(CatalogError::Gate(cause.to_owned()));
        }
        let new = NewCq {
            definition,
            token: Token::fresh(),
            created: rules.now,
        };
        self.ask_leader(&Operation::Create(Box::new(new))).await?;
        Ok(Taken::ByShim)
    }

    async fn drop_cq(&self, id: String) -> Result<(), CatalogError> {
        let stock = self.ask_own(StockCall::Show).await?;
        let drop_ours = Operation::Drop(id.clone());
        if !stock.iter().any(|entry| entry.cq_id == id) {
            return self.ask_leader(&drop_ours).await.map(drop);
        }
        // Ours goes first: after a crash in between, the DataNode's repeat still finds the other.
        if let Err(error @ CatalogError::Store(_)) = self.ask_leader_now(&drop_ours).await {
            return Err(error);
        }
        self.ask_own(StockCall::Drop(id.clone())).await?;
        self.warn_of_last_run(&id);
        Ok(())
    }

    async fn show(&self) -> Result<Vec<TCQEntry>, CatalogError> {
        let mut all = self.ask_own(StockCall::Show).await?;
        all.extend(self.ask_leader(&Operation::Show).await?);
        // Stock sorts as Java compares strings.
        all.sort_by(|a, b| a.cq_id.encode_utf16().cmp(b.cq_id.encode_utf16()));
        all.dedup_by(|a, b| a.cq_id == b.cq_id && a.sql == b.sql);
        listing::check_for_data_node(&all)?;
        Ok(all)
    }

    async fn ask_own(&self, call: StockCall) -> Result<Vec<TCQEntry>, CatalogError> {
        if !self.peers.read(View::is_settled) {
            // While its ConfigNode is down, waiting here only keeps the DataNode from the others.
            self.cluster.probe_own().await?;
        }
        if !self.wait_until_started().await {
            return Err(ClusterError::NotReached.into());
        }
        let reply = self.cluster.ask_own(call).await?;
        if reply.status.is_success() {
            Ok(reply.cq_list)
        } else {
            Err(reply.status.into())
        }
    }

    /// A shim that has only just started doesn't know its catalog, and would find the gate closed.
    async fn gate(&self) -> Gate {
        let ready = |view: &View| view.catalog_id().is_some() || view.may_lead().is_none();
        let mut standing = self.standing.subscribe();
        tokio::select! {
            () = self.peers.wait_for(|view| (view.is_settled() && ready(view)).then_some(())) => {}
            _ = standing.wait_for(|standing| matches!(standing, Standing::Failing(_))) => {}
            () = sleep(START_WAIT) => {}
        }
        self.peers.read(View::gate)
    }

    async fn wait_until_started(&self) -> bool {
        let settled = self.peers.wait_for(|view| view.is_settled().then_some(()));
        timeout(START_WAIT, settled).await.is_ok()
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

enum Taken {
    ByShim,
    ByConfigNode,
}

fn refuse_namesake(existing: &[TCQEntry], id: &str) -> Result<(), CatalogError> {
    if existing.iter().any(|entry| entry.cq_id == id) {
        return Err(CatalogError::Exists(id.to_owned()));
    }
    Ok(())
}

fn status<T>(result: Result<T, CatalogError>) -> Response {
    Response::Status(result.map_or_else(CatalogError::status, |_| TSStatus::bare(code::SUCCESS)))
}

fn list(result: Result<Vec<TCQEntry>, CatalogError>) -> Response {
    Response::List(match result {
        Ok(entries) => TShowCQResp::new(TSStatus::bare(code::SUCCESS), entries),
        Err(error) => TShowCQResp::new(error.status(), Vec::new()),
    })
}
