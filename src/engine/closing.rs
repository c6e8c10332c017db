//! What closing, reopening and waiting ask and are told. These types are the HTTP API's JSON.

use serde::{Deserialize, Serialize};

use crate::calendar::{Precision, Timestamp};

/// Closes the periods that end by `to`, which is read in the CQ's zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Close {
    pub id: String,
    pub to: String,
    /// Even if they are not final or not right.
    #[serde(default)]
    pub force: bool,
    /// These two go into the change log.
    pub user: Option<String>,
    pub reason: Option<String>,
}

/// Reopens the period that holds `from`, and all after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reopen {
    pub id: String,
    pub from: String,
    pub user: Option<String>,
    pub reason: String,
}

/// Asks whether the periods that end by `to` are final and right.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinalityQuery {
    pub id: String,
    pub to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finality {
    pub zone: String,
    pub precision: Precision,
    /// From the first of those periods that is known and not closed, to the end of the last.
    pub from: Timestamp,
    pub to: Timestamp,
    /// `None` if they are.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub outlook: Outlook,
    pub cause: String,
}

/// When an obstacle ends by itself. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    Never,
    /// After a run that is still to come.
    Later,
    Soon,
}
