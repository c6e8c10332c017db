//! The statements that the shim carries out itself, since no DataNode has a part in them.

use std::panic::resume_unwind;

use tokio::task::spawn_blocking;

use super::{changes, listings};
use crate::engine::{
    BackfillRequest, Changes, ChangesQuery, CqStatus, OneCq, Query, Refusal, Reply, Request,
    Resume, Set, Verified, Verify,
};
use crate::iotdb::StockCall;
use crate::proxy::Cqs;
use crate::sql::{Creation, Explanation, Options, Periods, Statement};
use crate::wire::ResultSet;

/// How many runs EXPLAIN shows.
const RUNS_SHOWN: usize = 6;

#[derive(Debug)]
pub enum Task {
    /// A change to the CQ with this id.
    Steer(String, Request),
    Rename {
        id: String,
        to: String,
    },
    Details,
    History(String),
    Changes(ChangesQuery),
    Verify(Verify),
    Explain {
        statement: Box<Statement>,
        /// The session's.
        zone: String,
        user: String,
    },
}

impl Task {
    pub(super) fn alter(id: String, options: Options) -> Self {
        Self::Steer(id.clone(), Request::Set(Set::of(id, options)))
    }

    pub(super) fn pause(id: String) -> Self {
        Self::Steer(id.clone(), Request::Pause(OneCq { id }))
    }

    pub(super) fn resume(id: String, from: Option<String>, force: bool) -> Self {
        Self::Steer(id.clone(), Request::Resume(Resume { id, from, force }))
    }

    pub(super) fn backfill(
        id: String,
        periods: Periods,
        force: bool,
        user: String,
        reason: Option<String>,
    ) -> Self {
        let mut request = BackfillRequest {
            id: id.clone(),
            force,
            user: Some(user),
            reason,
            ..BackfillRequest::default()
        };
        match periods {
            Periods::Between { from, to } => (request.from, request.to) = (Some(from), Some(to)),
            Periods::Last(count) => request.last = Some(count),
            Periods::Touching(time) => request.touching = Some(time),
        }
        Self::Steer(id, Request::StartBackfill(request))
    }
}

impl Cqs {
    /// The caller has checked that the user may. A listing gives rows.
    pub async fn carry_out(&self, task: Task) -> Result<Option<ResultSet>, Refusal> {
        Ok(Some(match task {
            Task::Steer(id, request) => {
                return self.ask_about::<Reply>(&id, request).await.map(|_| None);
            }
            Task::Rename { id, to } => return self.rename(id, to).await.map(|()| None),
            Task::Details => self.details().await?,
            Task::History(id) => {
                let request = Request::History(OneCq { id: id.clone() });
                listings::history(&self.ask_about(&id, request).await?)
            }
            Task::Changes(query) => self.changes(query).await?,
            Task::Verify(request) => self.verify(request).await?,
            Task::Explain {
                statement,
                zone,
                user,
            } => self.explain(*statement, zone, &user).await?,
        }))
    }

    /// SHOW CQS lists the ConfigNode's CQs too, so they must not be said not to exist.
    async fn ask_about<T: TryFrom<Reply>>(&self, id: &str, request: Request) -> Result<T, Refusal> {
        let reply = self.leader.submit(request).await;
        if matches!(&reply, Err(Refusal::NoSuchCq(missing)) if missing == id) {
            let stock = self.cluster.ask_stock(StockCall::Show).await?;
            if stock.iter().any(|entry| entry.cq_id == id) {
                return Err(Refusal::Invalid(format!(
                    "the ConfigNode runs CQ {id}, and can neither steer it nor tell its history: \
                     send its statement as CREATE OR REPLACE CQ, and cq-shim takes it over"
                )));
            }
        }
        reply
    }

    async fn rename(&self, id: String, to: String) -> Result<(), Refusal> {
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        if stock.iter().any(|entry| entry.cq_id == to) {
            return Err(Refusal::Exists(to));
        }
        self.ask_about(&id, Request::Rename(id.clone(), to)).await
    }

    async fn details(&self) -> Result<ResultSet, Refusal> {
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        let ours: Vec<CqStatus> = self.leader.submit(Request::List).await?;
        // Each statement is read again, which takes long in a large catalog.
        let rows = spawn_blocking(move || listings::details(&ours, &stock)).await;
        rows.unwrap_or_else(|error| resume_unwind(error.into_panic()))
    }

    async fn changes(&self, mut query: ChangesQuery) -> Result<ResultSet, Refusal> {
        let mut rows = changes::no_rows();
        loop {
            let request = Request::Changes(query.clone());
            let part: Changes = self.ask_about(&query.id, request).await?;
            query.after = part.next;
            if !changes::add(&mut rows, &part) || query.after.is_none() {
                return Ok(rows);
            }
        }
    }

    async fn verify(&self, mut request: Verify) -> Result<ResultSet, Refusal> {
        let mut rows = listings::Findings::default();
        loop {
            let step: Verified = self
                .ask_about(&request.id, Request::Verify(request.clone()))
                .await?;
            rows.add(&step, request.repair);
            // A repair goes on, however much of it can be listed.
            request.at = step.next.filter(|_| request.repair || !rows.is_full());
            request.revision = step.revision;
            if request.at.is_none() {
                return Ok(rows.finish(request.revision));
            }
        }
    }

    async fn explain(
        &self,
        statement: Statement,
        zone: String,
        user: &str,
    ) -> Result<ResultSet, Refusal> {
        let (binding, now) = self.binding_and_time()?;
        let zone = self.zone_for(&statement, zone).await?;
        let creation = Creation {
            zone: &zone,
            user,
            precision: binding.precision,
            now,
            min_every: Some(self.options.min_every),
        };
        let explanation = Explanation::of(statement, &creation, RUNS_SHOWN);
        let explanation = explanation.map_err(Refusal::invalid)?;
        let definition = explanation.cq.definition();
        let query = Query {
            id: definition.id.clone(),
            query_body: definition.query_body.clone(),
            refresh_ms: explanation.statement.options().refresh_ms,
        };
        let neighbours = self.leader.submit(Request::Neighbours(query)).await?;
        Ok(listings::explanation(&explanation, &neighbours))
    }
}
