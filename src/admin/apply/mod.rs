//! `apply` and `dump`: a cluster's CQs as files, through the SQL port.

mod files;
mod members;
mod plan;

use std::io;
use std::time::{Duration, SystemTime};

use tokio::time::timeout;

pub use self::files::{Files, Mistake};
pub use self::plan::{Action, Step};
use self::plan::{Plan, plan};
use crate::calendar::Precision;
use crate::engine::{Obstacle, Outlook};
use crate::iotdb::{Login, Row, Session, SessionError};
use crate::sql::{Clash, Creation, IfExists, Options, quote_id, wrapper};
use crate::wire::{Endpoint, WireError, code};

/// A statement may wait for an election, and a listing may be long.
const STATEMENT_LIMIT: Duration = Duration::from_secs(120);

/// Of SHOW CQS DETAILS, whose later columns are newer.
const DEFINITION_COLUMN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("this is a DataNode's own port; connect to the one of `cq-shim serve --sql-listen`")]
    NoSqlPort,
    #[error(transparent)]
    Refused(Mistake),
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
                definition: text(DEFINITION_COLUMN)?,
            })
        };
        let all = Option::<Vec<_>>::from_iter(rows.iter().map(running));
        let mut all = all.ok_or(ApplyError::NoSqlPort)?;
        // They never run, and are no CQ of anyone's.
        all.retain(|cq| !wrapper::is_wrapped_id(&cq.id));
        Ok(all)
    }

    /// The end of the periods that end by `to`, and what keeps them from being final.
    pub async fn finality(
        &mut self,
        id: &str,
        to: &str,
    ) -> Result<(String, Option<Obstacle>), ApplyError> {
        let sql = format!(
            "SHOW CQ {} FINAL TO '{}'",
            quote_id(id),
            to.replace('\'', "''")
        );
        let rows = match in_time(self.0.execute(&sql)).await {
            Err(SessionError::Refused {
                code: code::SQL_PARSE_ERROR,
                message,
            }) if !message.contains(", column ") => return Err(ApplyError::NoSqlPort),
            rows => rows?,
        };
        let text = |column: usize| Some(rows.first()?.values.get(column)?.text()?.to_owned());
        let outlook = match text(1).ok_or(ApplyError::NoSqlPort)?.as_str() {
            "stuck" => Outlook::Never,
            _ => Outlook::Later,
        };
        Ok((
            text(0).unwrap_or_default(),
            text(2).map(|cause| Obstacle { outlook, cause }),
        ))
    }

    /// The steps that make `running` equal to the files, or all that is wrong with those, in
    /// their order. It changes nothing.
    pub async fn plan<'a>(
        &mut self,
        files: &'a Files,
        running: &'a [Running],
        prunes: bool,
    ) -> Result<Result<Vec<Step<'a>>, Vec<Mistake>>, ApplyError> {
        let precision = self.0.precision.unwrap_or(Precision::Ms);
        let creation = Creation {
            zone: "UTC",
            user: "",
            precision,
            now: precision.timestamp(SystemTime::now()),
            min_every: None,
        };
        let Plan {
            steps,
            mut mistakes,
        } = plan(files, running, prunes, &creation);
        mistakes.extend(files.mistakes.iter().cloned());
        for step in &steps {
            if step
                .wanted
                .is_some_and(|wanted| !files.has_mistake_in(wanted))
            {
                mistakes.extend(self.check(step).await?);
            }
        }
        mistakes.sort();
        Ok(if mistakes.is_empty() {
            Ok(steps)
        } else {
            Err(mistakes)
        })
    }

    /// Has the shim and a DataNode check a statement.
    async fn check(&mut self, step: &Step<'_>) -> Result<Option<Mistake>, ApplyError> {
        let (Some(wanted), Action::Create | Action::Replace(_)) = (step.wanted, &step.action)
        else {
            return Ok(None);
        };
        // The CQs that it names may be among those that are yet to be created.
        let options = Options {
            after: None,
            infer: None,
            ..wanted.options.clone()
        };
        let id = step.running_id.unwrap_or(&step.id);
        let sql = (wanted.statement()).rewritten_as(id, IfExists::Replace, &options.in_full());
        match in_time(self.0.execute(&format!("EXPLAIN {sql}"))).await {
            // The shim knows the other CQs as they are. The plan has judged them as they will be.
            Err(SessionError::Refused { message, .. }) if Clash::is_in(&message) => Ok(None),
            Err(refusal @ SessionError::Refused { .. }) => Ok(Some(wanted.mistake(refusal))),
            result => Ok(result.map(|_| None)?),
        }
    }

    pub async fn carry_out(&mut self, step: &Step<'_>) -> Result<(), ApplyError> {
        let Some(sql) = statement(step) else {
            return Ok(());
        };
        match (in_time(self.0.execute(&sql)).await, step.wanted) {
            (Err(refusal @ SessionError::Refused { .. }), Some(wanted)) => {
                Err(ApplyError::Refused(wanted.mistake(refusal)))
            }
            (result, _) => Ok(result.map(drop)?),
        }
    }
}

fn statement(step: &Step<'_>) -> Option<String> {
    let id = quote_id(&step.id);
    let typed = step
        .wanted
        .map(|wanted| (wanted.statement(), &wanted.options));
    match &step.action {
        Action::Keep => None,
        Action::Drop => Some(format!("DROP CQ IF EXISTS {id}")),
        Action::Rename(old) => Some(format!("ALTER CQ {} RENAME TO {id}", quote_id(old))),
        Action::Create => typed.map(|(sql, options)| sql.rewritten(IfExists::Refuse, options)),
        // A CQ would keep the options that its file no longer has.
        Action::Replace(_) => {
            typed.map(|(sql, options)| sql.rewritten(IfExists::Replace, &options.in_full()))
        }
        Action::Loosen => typed.map(|(sql, options)| {
            let options = Options {
                zone: options.zone.clone(),
                crosses_grid: true,
                time_of_use: options.time_of_use.clone(),
                effective: options.effective.clone(),
                ..Options::default()
            };
            sql.rewritten(IfExists::Replace, &options)
        }),
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, SessionError>>,
) -> Result<T, SessionError> {
    let late = |_| WireError::from(io::Error::from(io::ErrorKind::TimedOut));
    timeout(STATEMENT_LIMIT, call).await.map_err(late)?
}
