//! CREATE as a DataNode sends it, which may replace a CQ of the shim or of the ConfigNode.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::cqs::{Cqs, Manage};
use super::failure::Failure;
use crate::cq::{Definition, Entry, State, Token};
use crate::engine::{
    CqHistory, CqStatus, IfExists, Neighbours, NewCq, OneCq, Query, Refusal, Request, Set,
};
use crate::iotdb::StockCall;
use crate::leader::Gate;
use crate::sql::{self, Clash, Creation, Statement, wrapper};
use crate::test_hooks::crash_point;
use crate::wire::{self, Rules, TCQEntry, TCreateCQReq, code};

/// How long a CQ for the ConfigNode waits for the leader to say whether its id is free.
const LOOKUP_LIMIT: Duration = Duration::from_secs(6);

pub(super) enum Taken {
    ByShim,
    ByConfigNode,
}

impl Cqs {
    pub(super) async fn create(&self, request: &TCreateCQReq) -> Result<Taken, Failure> {
        let stock = self.stock_cqs().await?;
        let legacy_calendar = self.options.legacy_calendar;
        let gate = self.leader.gate().await;
        let is_wrapped = wrapper::is_wrapped_id(&request.cq_id);
        let may_relay = self.options.manage == Manage::Calendar || matches!(gate, Gate::Closed(_));
        if may_relay && !is_wrapped && !wire::is_calendar(request, legacy_calendar)? {
            // The cluster's own CQs don't wait for a shim that is down. A clash shows as a stray.
            let (id, deadline) = (request.cq_id.clone(), Instant::now() + LOOKUP_LIMIT);
            let lookup = self.leader.submit(Request::History(OneCq { id }));
            if let Ok(Ok(CqHistory { cq, .. })) = timeout_at(deadline, lookup).await {
                return Err(Refusal::Exists(cq.id).into());
            }
            // A ConfigNode knows nothing of closed periods, so the shim runs such a CQ.
            let is_for_shim = timeout_at(deadline, self.concerns_ours(request)).await;
            if !is_for_shim.ok().flatten().transpose()?.unwrap_or(false) {
                return Ok(Taken::ByConfigNode);
            }
        }
        let typed = is_wrapped.then(|| wrapper::unwrap(&request.cq_id, &request.sql).ok());
        let (typed, mut request) = (typed.flatten(), request.clone());
        if let Some(typed) = &typed {
            request.zone_id = self.zone_for(typed, request.zone_id).await?;
        }
        let rules = self.rules()?;
        let definition = wire::normalize(&request, &rules)?;
        self.store(definition, typed.as_ref(), &stock, (&gate, &rules))
            .await?;
        Ok(Taken::ByShim)
    }

    /// Makes it a CQ of the shim. `all_stock` has the ConfigNode's.
    pub(super) async fn store(
        &self,
        definition: Definition,
        typed: Option<&Statement>,
        all_stock: &[TCQEntry],
        (gate, rules): (&Gate, &Rules),
    ) -> Result<(), Failure> {
        let mut new = NewCq::new(definition, Token::fresh(), rules.now);
        let id = new.definition.id.clone();
        if let Some(typed) = typed {
            new.options = Set::of(id.clone(), typed.options().clone());
            new.is_dry_run = typed.is_explained();
            new.if_exists = match typed.if_exists() {
                sql::IfExists::Refuse if !new.is_dry_run => IfExists::Refuse,
                sql::IfExists::Keep if !new.is_dry_run => IfExists::Keep,
                _ => IfExists::Replace,
            };
        }
        let replaces = matches!(new.if_exists, IfExists::Replace) && !new.is_dry_run;
        let stock = all_stock.iter().find(|entry| entry.cq_id == id);
        match (stock, &new.if_exists) {
            (None, _) => {}
            (Some(_), IfExists::Refuse) => return Err(Refusal::Exists(id).into()),
            (Some(_), IfExists::Keep) => return Ok(()),
            (Some(stock), _) => {
                let stock = Statement::read_stock(&stock.sql).ok();
                let stock = stock.and_then(|one| stock_definition(&one, &new.definition, rules));
                new.if_exists = IfExists::TakeOver(stock.map(Box::new));
            }
        }
        if let Some(cause) = gate.cause() {
            return Err(Refusal::Gate(cause.to_owned()).into());
        }
        if let Err(clash) = require_nesting(&new.definition, all_stock, rules) {
            // IF NOT EXISTS makes no CQ where there is one.
            let exists = async || {
                self.leader
                    .submit::<CqStatus>(Request::Status(id.clone()))
                    .await
            };
            if !matches!(new.if_exists, IfExists::Keep) || exists().await.is_err() {
                return Err(clash.into());
            }
        }
        let create = Request::Create(Box::new(new));
        self.leader.submit::<()>(create).await?;
        if replaces && stock.is_some() {
            crash_point("takeover-stored");
            self.drop_stock(&id).await?;
            self.warn_of_last_run(&id);
            crash_point("takeover-dropped");
        }
        // Also where an earlier attempt has dropped the ConfigNode's CQ.
        if replaces {
            let status: CqStatus = self.leader.submit(Request::Status(id)).await?;
            if status.state == State::Adopting {
                self.finish_takeovers().await?;
            }
        }
        Ok(())
    }

    pub(super) fn rules(&self) -> Result<Rules, Refusal> {
        let (binding, now) = self.binding_and_time()?;
        Ok(Rules {
            legacy_calendar: self.options.legacy_calendar,
            precision: binding.precision,
            min_every: self.options.min_every,
            now,
            counts_months_in_request_zone: self
                .cluster
                .directory()
                .release()
                .counts_months_in_request_zone(),
        })
    }

    /// Whether a CQ for the ConfigNode would write series with closed periods. The error is how it would
    /// spoil the rows of one of the shim's, or get wrong ones.
    async fn concerns_ours(&self, request: &TCreateCQReq) -> Option<Result<bool, Refusal>> {
        let rules = self.rules().ok()?;
        let mut new = NewCq::new(
            wire::normalize(request, &rules).ok()?,
            Token::fresh(),
            rules.now,
        );
        let query = Query {
            id: new.definition.id.clone(),
            query_body: new.definition.query_body.clone(),
            refresh_ms: None,
        };
        // Most have none, and are spared the slower check.
        let neighbours: Neighbours = self.leader.submit(Request::Neighbours(query)).await.ok()?;
        if neighbours.has_closed_targets {
            return Some(Ok(true));
        }
        neighbours
            .reads_from
            .iter()
            .chain(&neighbours.read_by)
            .next()?;
        new.is_dry_run = true;
        let refusal = self
            .leader
            .submit::<()>(Request::Create(Box::new(new)))
            .await
            .err()?;
        Clash::is_in(&refusal.to_string()).then_some(Err(refusal))
    }

    /// The zone for a statement that names none. A CQ that is replaced keeps its own.
    pub(super) async fn zone_for(
        &self,
        typed: &Statement,
        session: String,
    ) -> Result<String, Refusal> {
        if typed.if_exists() != sql::IfExists::Replace || typed.options().zone.is_some() {
            return Ok(session);
        }
        let status = self.leader.submit(Request::Status(typed.id().to_owned()));
        match status.await {
            Ok(CqStatus { zone, .. }) if !zone.is_empty() => Ok(zone),
            Ok(_) | Err(Refusal::NoSuchCq(_)) => Ok(session),
            Err(refusal) => Err(refusal),
        }
    }

    /// Starts the CQs that replace one of the ConfigNode, once that is gone.
    pub(super) async fn finish_takeovers(&self) -> Result<(), Refusal> {
        let entries: Vec<Entry> = self.leader.submit(Request::Entries).await?;
        for entry in entries.iter().filter(|one| one.steering.is_taking_over) {
            self.drop_stock(&entry.definition.id).await?;
            self.move_to(entry, State::Active).await?;
            info!(cq = ?entry.definition.id, "taken over from the ConfigNode");
        }
        Ok(())
    }

    async fn drop_stock(&self, id: &str) -> Result<(), Refusal> {
        let drop = StockCall::Drop(id.to_owned());
        self.ask_stock_once(drop, code::NO_SUCH_CQ).await
    }
}

/// A ConfigNode's CQ as it runs there. Only its text is known, so its zone is taken to be the new one's.
fn stock_definition(stock: &Statement, new: &Definition, rules: &Rules) -> Option<Definition> {
    stock.define_as_stock(&Creation {
        zone: &new.zone,
        user: &new.user,
        precision: rules.precision,
        now: rules.now,
        min_every: None,
    })
}

/// The engine does the same for the shim's own CQs.
fn require_nesting(new: &Definition, stock: &[TCQEntry], rules: &Rules) -> Result<(), Refusal> {
    // A fixed CQ may stand to the ConfigNode's as it likes.
    if !new.is_calendar() || stock.is_empty() {
        return Ok(());
    }
    let ours = new.load(rules.precision).map_err(Refusal::invalid)?;
    let mut others = stock.iter().filter(|entry| entry.cq_id != new.id);
    let clash =
        others.find_map(|one| Clash::with_stock(&ours.cq, &ours.footprint, &one.sql, rules.now));
    clash.map_or(Ok(()), |clash| Err(Refusal::invalid(clash)))
}
