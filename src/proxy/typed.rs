//! A CREATE that no DataNode has seen, so that its checks fall to the shim.

use std::time::Duration;

use super::cqs::Cqs;
use super::failure::Failure;
use crate::calendar::Timestamp;
use crate::cq::{Footprint, Model};
use crate::engine::Refusal;
use crate::iotdb::{
    ClusterError, Privilege, Read, ReadError, Reader, StockCall, Way, missing_grants,
};
use crate::sql::wrapper::Wrapped;
use crate::sql::{self, Statement};
use crate::wire::{self, TSStatus, code};

const PLANNING_LIMIT: Duration = Duration::from_secs(30);

/// A CREATE as a client of the SQL port has sent it.
#[derive(Debug)]
pub struct Typed {
    pub statement: Box<Statement>,
    /// The session's.
    pub zone: String,
    pub user: String,
    /// Whether a DataNode has taken it the whole way already.
    pub is_checked: bool,
}

impl Cqs {
    /// A statement of the table model is bound to its tables afterwards.
    pub(super) async fn create_typed(&self, typed: &mut Typed) -> Result<(), Failure> {
        if typed.statement.model() == Model::Table {
            let binding = self.bind(&typed.statement, &typed.user).await?;
            typed.statement.bind(binding);
        }
        let Typed {
            statement, user, ..
        } = &*typed;
        let (gate, rules) = (self.leader.gate().await, self.rules()?);
        let zone = self.zone_for(statement, typed.zone.clone()).await?;
        let definition = wire::normalize_typed(statement, (&zone, user), &rules)?;
        if definition.model() == Model::Tree {
            self.check_tree_query(statement, user).await?;
        }
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        self.store(definition, Some(statement), &stock, (&gate, &rules))
            .await
    }

    async fn check_tree_query(&self, statement: &Statement, user: &str) -> Result<(), Failure> {
        let login = self.login.as_ref().ok_or(Refusal::NoLogin)?;

        let footprint = sql::footprint(statement.query_body());
        let needs = [
            (Privilege::ReadData, &*footprint.sources),
            (Privilege::WriteData, &*footprint.targets),
        ];
        let own = missing_grants(&*self.cluster, user, &needs).await;
        require_none("you lack", own.map_err(Refusal::Unavailable)?)?;
        require_none(
            "cq-shim's login lacks",
            self.grants_for_login(login, &footprint).await?,
        )?;
        have_planned(login, statement).await
    }

    /// The GRANT statements without which the login can't serve CQs with this footprint.
    pub async fn grants_for_login(
        &self,
        login: &Reader,
        footprint: &Footprint,
    ) -> Result<Vec<String>, Refusal> {
        let on_schema = match self.cluster.way() {
            Way::ConfigNode => Privilege::ReadSchema,
            Way::Login => Privilege::WriteSchema,
        };
        let needs = [
            (Privilege::ReadData, &*footprint.sources),
            (Privilege::ReadSchema, &*footprint.sources),
            (Privilege::WriteData, &*footprint.targets),
            (on_schema, &*footprint.targets),
        ];
        let missing = missing_grants(&*self.cluster, &login.user, &needs).await;
        missing.map_err(Refusal::Unavailable)
    }
}

pub(super) fn require_none(who_lacks: &str, grants: Vec<String>) -> Result<(), Refusal> {
    match grants.is_empty() {
        true => Ok(()),
        false => Err(Refusal::Denied(format!(
            "{who_lacks} privileges that this CQ needs: {}",
            grants.join("; ")
        ))),
    }
}

/// Has a DataNode check the query against the series that exist, without writing. Some releases
/// let only root EXPLAIN, so a SELECT without INTO runs over one tick.
async fn have_planned(login: &Reader, statement: &Statement) -> Result<(), Failure> {
    let (wrapped, times) = (Wrapped::new(statement.clone()), Timestamp(0)..Timestamp(1));
    let queries = match sql::parts_by_name(wrapped.body()) {
        Some(parts) => Vec::from_iter(parts.iter().map(|part| sql::select_of(part, &times))),
        None => vec![sql::select_into(wrapped.body(), &times).map(|sql| format!("EXPLAIN {sql}"))],
    };
    let refuse = |code, cause| Failure(Box::new(TSStatus::of(code, cause)));
    for query in queries {
        let planned = match query {
            Some(query) => Some(ask(login, &query).await),
            None => None,
        };
        match planned {
            Some(Ok(())) => {}
            None
            | Some(Err(ReadError::Refused {
                code: code::SQL_PARSE_ERROR,
                ..
            })) => {
                return Err(refuse(
                    code::SQL_PARSE_ERROR,
                    syntax_error(login, &wrapped).await,
                ));
            }
            Some(Err(ReadError::Refused { code, message })) => return Err(refuse(code, message)),
            Some(Err(error)) => return Err(ClusterError::Sql(error).into()),
        }
    }
    Ok(())
}

/// Says where the statement as typed goes wrong.
async fn syntax_error(login: &Reader, wrapped: &Wrapped) -> String {
    /// With it, the wrapper is a syntax error at the latest there, and so creates nothing.
    const STOP: &str = "cq_shim_stop";
    if let Some(mistake) = wrapped.typed().mistake_in_body() {
        return mistake.to_string();
    }
    match ask(login, &format!("{}\n{STOP}", wrapped.sql())).await {
        Err(ReadError::Refused { message, .. }) if !message.contains(STOP) => {
            wrapped.restate(&message)
        }
        _ => "the query between BEGIN and END can't be read".to_owned(),
    }
}

async fn ask(login: &Reader, sql: &str) -> Result<(), ReadError> {
    let read = Read {
        sql,
        model: Model::Tree,
        zone: "UTC",
        timeout: PLANNING_LIMIT,
        cells_max: usize::MAX,
    };
    login.read(read).await.map(drop)
}
