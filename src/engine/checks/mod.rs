//! What the engine does with a login: it compares rows, examines sources and deletes rows.
//!
//! These only find things out or carry them out. The core decides what follows.

mod compare;
mod delete;
mod examine;
mod schema;
mod values;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::compare::{Compare, Comparison, Difference};
pub use self::delete::{DELETE_LIMIT, Deletion};
pub use self::examine::Examination;
use super::driver::Iotdb;
use crate::cq::{Call, Footprint, Pattern};
use crate::iotdb::{Privilege, Read, ReadError, Reader, StockCall, Table};
use crate::sql::{self, MappingError, Statement};

/// The most values of one result, and of one comparison.
pub const CELLS_MAX: usize = 600_000;

/// What the engine asks of IoTDB with a login.
#[async_trait]
pub trait Sql: Send + Sync {
    fn user(&self) -> &str;

    async fn read(&self, read: Read<'_>) -> Result<Table, ReadError>;

    /// The series on which a user has a privilege, as the ConfigNode knows them now.
    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<Pattern>, String>;

    /// What the CQs that the ConfigNode runs may write.
    async fn stock_targets(&self) -> Result<Vec<Pattern>, String>;
}

#[async_trait]
impl Sql for Reader {
    fn user(&self) -> &str {
        &self.user
    }

    async fn read(&self, read: Read<'_>) -> Result<Table, ReadError> {
        self.read(read).await
    }

    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<Pattern>, String> {
        let paths = self.cluster.grants(user, privilege).await?;
        Ok(paths.iter().flat_map(|path| sql::pattern(path)).collect())
    }

    async fn stock_targets(&self) -> Result<Vec<Pattern>, String> {
        let cqs = self.cluster.ask_stock(StockCall::Show).await;
        let targets = |sql: &str| match Statement::read_stock(sql) {
            Ok(statement) => sql::footprint(statement.query_body()).targets,
            Err(_) => sql::footprint(sql).targets,
        };
        let cqs = cqs.map_err(|error| error.to_string())?;
        Ok(cqs.iter().flat_map(|cq| targets(&cq.sql)).collect())
    }
}

#[derive(Debug)]
pub enum Errand {
    Compare(Compare),
    Examine { call: Call, zone: String },
    Delete(Vec<Deletion>),
}

#[derive(Debug)]
pub enum Found {
    Comparison(Comparison),
    Examination(Examination),
    Deleted,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Read(#[from] ReadError),
    /// It holds for this CQ until somebody changes something.
    #[error("{0}")]
    Impossible(String),
    /// The user who asked may not see the rows.
    #[error("{0}")]
    Denied(String),
}

impl From<MappingError> for CheckError {
    fn from(error: MappingError) -> Self {
        Self::Impossible(error.to_string())
    }
}

fn unusable(cause: String) -> CheckError {
    ReadError::Unusable(cause).into()
}

#[derive(Clone)]
pub struct Checker {
    pub sql: Arc<dyn Sql>,
    pub iotdb: Arc<dyn Iotdb>,
}

impl Checker {
    pub async fn carry_out(self, errand: Errand) -> Result<Found, CheckError> {
        match errand {
            Errand::Compare(compare) => self.compare(&compare).await.map(Found::Comparison),
            Errand::Examine { call, zone } => {
                self.examine(&call, &zone).await.map(Found::Examination)
            }
            Errand::Delete(deletions) => self.delete(&deletions).await.map(|()| Found::Deleted),
        }
    }

    /// A statement that reads no points.
    async fn ask(&self, sql: &str) -> Result<Table, ReadError> {
        let read = Read {
            sql,
            zone: "UTC",
            timeout: Duration::from_secs(60),
            cells_max: CELLS_MAX,
        };
        self.sql.read(read).await
    }

    /// The first of `series` on which `user` may lack a privilege, in words.
    async fn lack<'a>(
        &self,
        user: &str,
        privilege: Privilege,
        series: impl IntoIterator<Item = &'a Pattern>,
    ) -> Result<Option<String>, CheckError> {
        let grants = self.sql.grants(user, privilege).await.map_err(unusable)?;
        let lacking =
            (series.into_iter()).find(|one| !grants.iter().any(|grant| grant.covers(one)));
        Ok(lacking.map(|one| format!("the user {user} lacks the privilege {privilege} on {one}")))
    }

    /// IoTDB silently leaves out what a user may not see.
    async fn require_sight(&self, footprint: &Footprint) -> Result<(), CheckError> {
        for privilege in [Privilege::ReadData, Privilege::ReadSchema] {
            let series = Vec::from_iter(footprint.sources.iter().chain(&footprint.targets));
            if let Some(lack) = self.lack(self.sql.user(), privilege, series).await? {
                return Err(CheckError::Impossible(lack));
            }
        }
        Ok(())
    }
}
