//! The statements that the shim carries out itself, since no DataNode has a part in them.

use std::panic::resume_unwind;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::findings::Findings;
use super::readers::Reader;
use super::{changes, listings};
use crate::engine::{
    Acknowledge, BackfillRequest, Changes, ChangesQuery, Close, CqStatus, Filter, FinalityQuery,
    Health, OneCq, Query, Refusal, Reopen, Reply, Request, Resume, Set, Settle, Settling, Verified,
    Verify,
};
use crate::iotdb::StockCall;
use crate::proxy::Cqs;
use crate::proxy::failure::Failure;
use crate::proxy::typed::Typed;
use crate::sql::{Command, Creation, Explanation, Periods, Statement};
use crate::wire::{ResultSet, TSStatus, code};

/// How many runs EXPLAIN shows.
const RUNS_SHOWN: usize = 6;
const SETTLE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub enum Task {
    /// A change to the CQ with this id.
    Steer(String, Request),
    Rename {
        id: String,
        to: String,
    },
    Close(Close),
    Details(Filter),
    History(String),
    Final(FinalityQuery),
    /// For a user who may not manage CQs, as `denial` says.
    AsReader {
        task: Box<Task>,
        user: String,
        denial: String,
    },
    Changes(ChangesQuery),
    Verify(Verify),
    /// Also one that is only explained.
    Create(Typed),
    Drop {
        id: String,
        if_exists: bool,
    },
    Show,
}

impl Task {
    /// The error is for a CREATE, or a statement that names no health.
    pub(super) fn of(command: Command, user: &str) -> Result<Self, String> {
        let user = Some(user.to_owned());
        Ok(match command {
            Command::Alter { id, options } => {
                Self::Steer(id.clone(), Request::Set(Set::of(id, options)))
            }
            Command::Rename { id, to } => Self::Rename { id, to },
            Command::Pause { id } => Self::Steer(id.clone(), Request::Pause(OneCq { id })),
            Command::Resume { id, from, force } => {
                Self::Steer(id.clone(), Request::Resume(Resume { id, from, force }))
            }
            Command::Backfill {
                id,
                periods,
                only,
                force,
                reason,
            } => {
                let mut request = BackfillRequest {
                    id: id.clone(),
                    only,
                    force,
                    user,
                    reason,
                    ..BackfillRequest::default()
                };
                match periods {
                    Periods::Between { from, to } => {
                        (request.from, request.to) = (Some(from), Some(to))
                    }
                    Periods::Last(count) => request.last = Some(count),
                    Periods::Touching(time) => request.touching = Some(time),
                }
                Self::Steer(id, Request::StartBackfill(request))
            }
            Command::Verify {
                id,
                from,
                to,
                only,
                shallow,
                quick,
                repair,
                dry_run,
                reason,
            } => Self::Verify(Verify {
                id,
                from,
                to,
                only,
                shallow,
                quick,
                repair,
                dry_run,
                viewer: user.clone(),
                user,
                reason,
                ..Verify::default()
            }),
            Command::Close {
                id,
                to,
                force,
                reason,
            } => Self::Close(Close {
                id,
                to,
                force,
                user,
                reason,
            }),
            Command::Reopen { id, from, reason } => Self::Steer(
                id.clone(),
                Request::Reopen(Reopen {
                    id,
                    from,
                    user,
                    reason,
                }),
            ),
            Command::Acknowledge {
                id,
                from,
                to,
                reason,
            } => Self::Steer(
                id.clone(),
                Request::Acknowledge(Acknowledge {
                    id,
                    from,
                    to,
                    user,
                    reason,
                }),
            ),
            Command::ShowDetails { like, health } => Self::Details(Filter {
                like,
                health: health.as_deref().map(Health::parse).transpose()?,
            }),
            Command::ShowHistory { id } => Self::History(id),
            Command::ShowFinal { id, to } => Self::Final(FinalityQuery { id, to }),
            Command::ShowChanges {
                id,
                from,
                to,
                adjustments,
            } => Self::Changes(ChangesQuery {
                id,
                from,
                to,
                adjustments,
                viewer: user,
                ..ChangesQuery::default()
            }),
            Command::Drop { id, if_exists, .. } => Self::Drop { id, if_exists },
            Command::Show { .. } => Self::Show,
            Command::Create(_) | Command::Explain(_) => {
                return Err("this statement needs its session's zone".to_owned());
            }
        })
    }

    pub(super) fn only_shows(&self) -> bool {
        matches!(self, Self::Details(_)) || self.shown_cq().is_some()
    }

    fn shown_cq(&self) -> Option<&str> {
        match self {
            Self::History(id)
            | Self::Final(FinalityQuery { id, .. })
            | Self::Changes(ChangesQuery { id, .. }) => Some(id),
            _ => None,
        }
    }
}

impl Cqs {
    /// The caller has checked that the user may. A listing gives rows.
    pub async fn carry_out(&self, task: Task) -> Result<Option<ResultSet>, TSStatus> {
        self.perform(task).await.map_err(|Failure(status)| *status)
    }

    async fn perform(&self, task: Task) -> Result<Option<ResultSet>, Failure> {
        let (task, reader) = match task {
            Task::AsReader { task, user, denial } => {
                (*task, Some(self.reader(&user, denial).await?))
            }
            task => (task, None),
        };
        if let Some((reader, id)) = reader.as_ref().zip(task.shown_cq()) {
            self.require_visible(reader, id).await?;
        }
        Ok(Some(match task {
            Task::Steer(id, request) => {
                self.ask_about::<Reply>(&id, request).await?;
                return Ok(None);
            }
            Task::Rename { id, to } => return Ok(self.rename(id, to).await.map(|()| None)?),
            Task::Close(request) => {
                self.ask_about::<CqStatus>(&request.id, Request::Status(request.id.clone()))
                    .await?;
                return Ok(self.close(request).await.map(|_| None)?);
            }
            Task::Details(filter) => self.details(filter, reader).await?,
            Task::History(id) => {
                let request = Request::History(OneCq { id: id.clone() });
                listings::history(&self.ask_about(&id, request).await?)
            }
            Task::Final(query) => listings::finality(
                &self
                    .ask_about(&query.id, Request::Finality(query.clone()))
                    .await?,
            ),
            Task::Changes(query) => self.changes(query).await?,
            Task::Verify(request) => self.verify(request).await?,
            Task::Create(mut typed) => {
                if !typed.is_checked {
                    self.create_typed(&mut typed).await?;
                }
                match typed.statement.is_explained() {
                    true => {
                        self.explain(*typed.statement, typed.zone, &typed.user)
                            .await?
                    }
                    false => return Ok(None),
                }
            }
            Task::Drop { id, if_exists } => match self.drop_either(id).await {
                Err(failure) if !(if_exists && failure.0.code == code::NO_SUCH_CQ) => {
                    return Err(failure);
                }
                _ => return Ok(None),
            },
            Task::Show => listings::stock(
                &self
                    .list_with(self.cluster.ask_stock(StockCall::Show).await?)
                    .await?,
            ),
            Task::AsReader { denial, .. } => return Err(Refusal::Denied(denial).into()),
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

    /// Unlike a DataNode, a client can't go on to the ConfigNode that leads.
    async fn drop_either(&self, id: String) -> Result<(), Failure> {
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        if self.drop_ours(&id, &stock).await? {
            self.cluster.ask_stock(StockCall::Drop(id.clone())).await?;
            self.warn_of_last_run(&id);
        }
        Ok(())
    }

    async fn rename(&self, id: String, to: String) -> Result<(), Refusal> {
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        if stock.iter().any(|entry| entry.cq_id == to) {
            return Err(Refusal::Exists(to));
        }
        self.ask_about(&id, Request::Rename(id.clone(), to)).await
    }

    async fn details(&self, filter: Filter, reader: Option<Reader>) -> Result<ResultSet, Refusal> {
        let mut stock = self.cluster.ask_stock(StockCall::Show).await?;
        // The ConfigNode's CQs have no health.
        stock.retain(|cq| filter.health.is_none() && filter.matches_id(&cq.cq_id));
        let mut ours: Vec<CqStatus> = self.leader.submit(Request::Find(filter)).await?;
        // Each statement is read again, which takes long in a large catalog.
        let rows = spawn_blocking(move || {
            if let Some(reader) = reader {
                ours.retain(|cq| reader.may_see(&cq.sql));
                stock.retain(|cq| reader.may_see(&cq.sql));
            }
            listings::details(&ours, &stock)
        });
        rows.await
            .unwrap_or_else(|error| resume_unwind(error.into_panic()))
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

    async fn verify(&self, whole: Verify) -> Result<ResultSet, Refusal> {
        let plan: Vec<Verify> = self
            .ask_about(&whole.id, Request::PlanVerify(whole.clone()))
            .await?;
        let (mut rows, repairs) = (Findings::default(), whole.repair && !whole.dry_run);
        for mut request in plan {
            let mut owed_until = None;
            loop {
                let step: Verified = self.leader.submit(Request::Verify(request.clone())).await?;
                rows.add(&request.id, &step, repairs);
                // A repair goes on, however much of it can be listed.
                request.at = step.next.filter(|_| repairs || !rows.is_full());
                request.revision = step.revision;
                owed_until = step.revision.map(|_| step.range.end).or(owed_until);
                if request.at.is_none() {
                    break;
                }
            }
            rows.end_cq(&request.id, request.revision.filter(|_| repairs));
            // The next CQ, and the client's next SELECT, must find the repaired rows.
            if let Some(until) = owed_until {
                self.settle(Settle {
                    id: request.id,
                    until,
                })
                .await?;
            }
        }
        Ok(rows.finish())
    }

    async fn settle(&self, request: Settle) -> Result<(), Refusal> {
        loop {
            let settling: Settling = self.leader.submit(Request::Settle(request.clone())).await?;
            if settling.running.is_empty() {
                return Ok(());
            }
            sleep(SETTLE_INTERVAL).await;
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
