//! `apply` and `dump`: a cluster's CQs as files, through the SQL port.

mod plan;

use std::io;
use std::time::Duration;

use tokio::time::timeout;

pub use self::plan::{Action, Step, Wanted, check_files, plan};
use crate::iotdb::{Login, Row, Session, SessionError};
use crate::sql::{IfExists, Options, quote_id, wrapper};
use crate::wire::{Endpoint, WireError, code};

/// A statement may wait for an election, and a listing may be long.
const STATEMENT_LIMIT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("this is a DataNode's own port; connect to the one of `cq-shim serve --sql-listen`")]
    NoSqlPort,
    /// With the file and the place.
    #[error("{0}")]
    File(String),
}

/// A row of SHOW CQS DETAILS.
#[derive(Clone, Debug)]
pub struct Running {
    pub id: String,
    pub is_stock: bool,
    pub is_calendar: bool,
    /// A CREATE statement. It is empty for a CQ that is damaged.
    pub definition: String,
}

pub struct SqlPort(Session);

impl SqlPort {
    pub async fn connect(endpoint: &Endpoint, login: &Login) -> Result<Self, ApplyError> {
        Ok(Self(in_time(Session::open(endpoint, login)).await?))
    }

    /// Sorted by id.
    pub async fn list(&mut self) -> Result<Vec<Running>, ApplyError> {
        let rows = match in_time(self.0.execute("SHOW CQS DETAILS")).await {
            Err(SessionError::Refused {
                code: code::SQL_PARSE_ERROR,
                ..
            }) => return Err(ApplyError::NoSqlPort),
            rows => rows?,
        };
        let running = |row: &Row| {
            let text = |column: usize| Some(row.values.get(column)?.text()?.to_owned());
            Some(Running {
                id: text(0)?,
                is_stock: text(1)? == "ConfigNode",
                is_calendar: text(2)? == "calendar",
                definition: text(row.values.len() - 1)?,
            })
        };
        let all = Option::<Vec<_>>::from_iter(rows.iter().map(running));
        let mut all = all.ok_or(ApplyError::NoSqlPort)?;
        // They never run, and are no CQ of anyone's.
        all.retain(|cq| !wrapper::is_wrapped_id(&cq.id));
        Ok(all)
    }

    /// Has the shim and a DataNode check a step, and changes nothing.
    pub async fn check(&mut self, step: &Step<'_>) -> Result<(), ApplyError> {
        let Some(wanted) = step.wanted.filter(|_| step.action != Action::Keep) else {
            return Ok(());
        };
        // The CQs that it names may be among those that are yet to be created.
        let options = Options {
            after: None,
            infer: None,
            ..wanted.options.clone()
        };
        let sql = format!("EXPLAIN {}", statement(wanted, &step.action, &options));
        self.execute(&sql, step.wanted).await
    }

    pub async fn carry_out(&mut self, step: &Step<'_>) -> Result<(), ApplyError> {
        let sql = match (&step.action, step.wanted) {
            (Action::Keep, _) => return Ok(()),
            (action, Some(wanted)) => statement(wanted, action, &wanted.options),
            (_, None) => format!("DROP CQ IF EXISTS {}", quote_id(&step.id)),
        };
        self.execute(&sql, step.wanted).await
    }

    async fn execute(&mut self, sql: &str, wanted: Option<&Wanted>) -> Result<(), ApplyError> {
        match (in_time(self.0.execute(sql)).await, wanted) {
            (Err(refusal @ SessionError::Refused { .. }), Some(wanted)) => {
                Err(wanted.error(refusal))
            }
            (result, _) => Ok(result.map(drop)?),
        }
    }
}

fn statement(wanted: &Wanted, action: &Action, options: &Options) -> String {
    let statement = &wanted.placed.statement;
    match action {
        // A CQ would keep the options that its file no longer has.
        Action::Replace(_) => statement.rewritten(IfExists::Replace, &options.in_full()),
        _ => statement.rewritten(IfExists::Refuse, options),
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, SessionError>>,
) -> Result<T, SessionError> {
    let late = |_| WireError::from(io::Error::from(io::ErrorKind::TimedOut));
    timeout(STATEMENT_LIMIT, call).await.map_err(late)?
}
