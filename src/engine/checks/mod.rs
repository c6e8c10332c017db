//! What the engine does with a login: it compares rows, examines sources and amends rows.
//!
//! These only find things out or carry them out. The core decides what follows.

mod adjustments;
mod amend;
mod call;
mod compare;
mod comparison;
mod computed;
mod devices;
mod examine;
mod heads;
mod line_up;
mod logged;
mod nan;
mod purge;
mod rounding;
mod schema;
mod stored;
mod suspicion;
mod tags;
mod undo;
mod values;

use std::sync::Arc;
use std::time::Duration;

pub use self::amend::{Amendment, Writes};
pub use self::comparison::{Compare, Comparison, Difference, Vacancy};
pub use self::examine::Examination;
use super::ports::{Iotdb, Sql};
use crate::calendar::Timestamp;
use crate::cq::{Call, Footprint, Pattern};
use crate::iotdb::{Privilege, Read, ReadError, Table};
use crate::sql::MappingError;
use crate::store::Log;

/// The most values of one result, and of one comparison.
pub const CELLS_MAX: usize = 600_000;

#[derive(Debug)]
pub enum Errand {
    Compare(Box<Compare>),
    Examine { call: Call, zone: String },
    Amend(Box<Amendment>),
}

#[derive(Debug)]
pub enum Found {
    Comparison(Comparison),
    /// The targets have no rows up to this time, so nothing was compared.
    Vacant(Timestamp),
    Examination(Examination),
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
}

impl Checker {
    pub async fn carry_out(self, errand: Errand) -> Result<Found, CheckError> {
        match errand {
            Errand::Compare(compare) => self.compare(&compare).await,
            Errand::Examine { call, zone } => {
                self.examine(&call, &zone).await.map(Found::Examination)
            }
            Errand::Amend(amendment) => self.amend(*amendment).await.map(|()| Found::Amended),
        }
    }

    fn sql(&self) -> Result<&dyn Sql, ReadError> {
        (self.login.as_deref()).ok_or_else(|| ReadError::Unusable("there is no login".to_owned()))
    }

    /// A statement that reads no points.
    async fn ask(&self, sql: &str) -> Result<Table, ReadError> {
        let read = Read {
            sql,
            zone: "UTC",
            timeout: Duration::from_secs(60),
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
