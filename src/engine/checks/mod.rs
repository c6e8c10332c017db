//! What the engine does with a login: it compares rows, examines sources and amends rows.
//!
//! These only find things out or carry them out. The core decides what follows.

mod adjustments;
mod aggregates;
mod amend;
mod batches;
mod call;
mod compare;
mod comparing;
mod comparison;
mod computed;
mod devices;
mod dialect;
mod examine;
mod figures;
mod heads;
mod line_up;
mod logged;
mod nan;
mod purge;
mod rounding;
mod schema;
mod statements;
mod stored;
mod summaries;
mod sums;
mod suspicion;
mod table;
mod tags;
mod totals;
mod tree;
mod undo;
mod values;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::RwLock;

pub use self::amend::{Amendment, Writes};
pub use self::comparison::{Compare, Comparison, Difference, Vacancy};
use self::dialect::dialect;
pub use self::examine::Examination;
pub use self::summaries::{SLICE_DAYS, SharedSums, Summaries, Summarize, Summarized};
pub use self::table::{Tables, needs, needs_of_login};
use super::Refusal;
use super::ports::{Iotdb, Sql};
use crate::calendar::Timestamp;
use crate::cq::{Call, Footprint, Model, Pattern};
use crate::iotdb::{Outcome, Owner, Privilege, Read, ReadError, Survey, Table};
use crate::sql::MappingError;
use crate::store::Log;
use crate::wire::{Endpoint, TExecuteCQ};

/// The most values of one result, and of one comparison.
pub const CELLS_MAX: usize = 600_000;
const ASK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Operation {
    Compare(Box<Compare>),
    Examine { call: Call, zone: String },
    Summarize(Box<Summarize>),
    Amend(Box<Amendment>),
}

#[derive(Debug)]
pub enum Found {
    Comparison(Box<Comparison>),
    /// The targets have no rows up to this time, so nothing was compared.
    Vacant(Timestamp),
    Examination(Examination),
    Summaries(Summarized),
    Amended,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Read(#[from] ReadError),
    /// It holds for this CQ until somebody changes something.
    #[error("{0}")]
    Impossible(String),
    /// No login could tell which series the query writes, or what it reads.
    #[error("{0}")]
    Unmappable(String),
    #[error("its source {0} matches no series")]
    Unmatched(Pattern),
    /// The change log, a call or a flush has failed.
    #[error("{0}")]
    Unwritten(String),
    /// The user who asked may not see the rows.
    #[error("{0}")]
    Denied(String),
}

impl From<MappingError> for CheckError {
    fn from(error: MappingError) -> Self {
        match error {
            // A plain run would fail in the same way.
            MappingError::Unnamed(_) | MappingError::Shared(_) => {
                Self::Impossible(error.to_string())
            }
            _ => Self::Unmappable(error.to_string()),
        }
    }
}

impl From<CheckError> for Outcome {
    fn from(error: CheckError) -> Self {
        match error {
            CheckError::Read(error) => error.into(),
            error => Self::Failed(error.to_string()),
        }
    }
}

fn unusable(cause: String) -> CheckError {
    ReadError::Unusable(cause).into()
}

fn first_uncovered<'a>(
    grants: &[Pattern],
    series: impl IntoIterator<Item = &'a Pattern>,
) -> Option<&'a Pattern> {
    (series.into_iter()).find(|one| !grants.iter().any(|grant| grant.covers(one)))
}

#[derive(Clone)]
pub struct Checker {
    pub login: Option<Arc<dyn Sql>>,
    pub iotdb: Arc<dyn Iotdb>,
    pub log: Log,
    /// Held for writing while rows of a table are deleted and written again.
    pub rewriting: Arc<RwLock<()>>,
    pub shared_sums: SharedSums,
}

impl Checker {
    pub async fn carry_out(self, operation: Operation) -> Result<Found, CheckError> {
        match operation {
            Operation::Compare(compare) => self.compare(&compare).await,
            Operation::Examine { call, zone } => {
                let dialect = dialect(Model::of(&call.query_body));
                dialect
                    .examine(&self, &call, &zone)
                    .await
                    .map(Found::Examination)
            }
            Operation::Summarize(asked) => self.summarize(&asked).await.map(Found::Summaries),
            Operation::Amend(amendment) => self.amend(*amendment).await.map(|()| Found::Amended),
        }
    }

    pub async fn call(&self, node: &Endpoint, call: TExecuteCQ) -> Outcome {
        dialect(Model::of(&call.query_body))
            .call(self, node, call)
            .await
    }

    /// The login may fail to tell the TTLs of tables, which is no matter to the other CQs.
    pub async fn survey(&self, owners: &[Owner], model: Model) -> Result<Survey, String> {
        let of_tables = async {
            let login = self
                .login
                .as_deref()
                .ok_or_else(|| Refusal::NoLogin.to_string())?;
            Tables(login)
                .ttls()
                .await
                .map_err(|error| error.to_string())
        };
        let of_tables = OptionFuture::from((model == Model::Table).then_some(of_tables));
        let (survey, of_tables) = tokio::join!(self.iotdb.survey(owners), of_tables);
        let mut survey = survey?;
        survey.tables = of_tables.map(|found| {
            found.map(|new| {
                survey
                    .ttls
                    .iter_mut()
                    .for_each(|all| all.extend(new.clone()))
            })
        });
        Ok(survey)
    }

    fn sql(&self) -> Result<&dyn Sql, ReadError> {
        (self.login.as_deref()).ok_or_else(|| ReadError::Unusable("there is no login".to_owned()))
    }

    /// A statement that reads no points.
    async fn ask(&self, sql: &str) -> Result<Table, ReadError> {
        self.ask_in(Model::Tree, sql).await
    }

    async fn ask_in(&self, model: Model, sql: &str) -> Result<Table, ReadError> {
        let read = Read {
            sql,
            model,
            zone: "UTC",
            timeout: ASK_TIMEOUT,
            cells_max: CELLS_MAX,
        };
        self.sql()?.read(read).await
    }

    /// The first of `series` on which `user` may lack a privilege, in words.
    async fn lack<'a>(
        &self,
        user: &str,
        privilege: Privilege,
        series: impl IntoIterator<Item = &'a Pattern>,
    ) -> Result<Option<String>, CheckError> {
        let grants = self
            .sql()?
            .grants(user, privilege)
            .await
            .map_err(unusable)?;
        let lacking = first_uncovered(&grants, series);
        Ok(lacking.map(|one| format!("the user {user} lacks the privilege {privilege} on {one}")))
    }

    /// IoTDB silently leaves out what a user may not see.
    async fn require_readable(&self, footprint: &Footprint) -> Result<(), CheckError> {
        for privilege in [Privilege::ReadData, Privilege::ReadSchema] {
            let series = Vec::from_iter(footprint.sources.iter().chain(&footprint.targets));
            if let Some(lack) = self.lack(self.sql()?.user(), privilege, series).await? {
                return Err(CheckError::Impossible(lack));
            }
        }
        Ok(())
    }
}
