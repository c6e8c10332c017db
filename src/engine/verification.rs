//! What `verify` asks and is told. These types are the HTTP API's JSON.

use serde::{Deserialize, Serialize};

use crate::calendar::{Precision, Timestamp};
use crate::cq::{Tally, TimeRange};

/// Compares a few periods. Repeat it with `at` set to the reply's `next`, until that is null.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    pub id: String,
    /// By default, the first period that the timeline knows. Times are read in the CQ's zone.
    pub from: Option<String>,
    pub to: Option<String>,
    pub at: Option<Timestamp>,
    /// Has the periods with findings run again.
    pub repair: bool,
    /// Compares only where the summaries have changed.
    pub quick: bool,
    /// Leaves even the timeline and the log as they are.
    pub dry_run: bool,
    /// If there are any, only these source devices are compared and repaired.
    pub only: Vec<String>,
    /// For the plan: leaves out the CQs that it reads.
    pub shallow: bool,
    /// The IoTDB user who gets the reply, and must be allowed to read the rows.
    pub viewer: Option<String>,
    /// These two go into the change log.
    pub user: Option<String>,
    pub reason: Option<String>,
    /// That of the reply before, so that all steps of a repair are one revision.
    pub revision: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    pub zone: String,
    pub precision: Precision,
    /// All the finished periods that were asked for.
    pub range: TimeRange,
    pub next: Option<Timestamp>,
    /// Those that this request has compared.
    pub checked: Option<TimeRange>,
    /// By time.
    pub findings: Vec<Finding>,
    /// The same for closed periods, where they are no fault.
    #[serde(default)]
    pub adjustments: Vec<Finding>,
    pub left_out: Vec<LeftOut>,
    /// Targets with differences that another CQ may write too. None of their rows counts as extra.
    pub shared: Vec<String>,
    /// The targets that were not compared, since these periods have a query that doesn't write them.
    #[serde(default)]
    pub newer_targets: Vec<String>,
    /// Which target has a row that is NaN, and what helps.
    #[serde(default)]
    pub nan: Option<String>,
    /// What a repair does with the values that differ. Those that it keeps are no findings.
    pub tally: Tally,
    /// The number under which the repair is logged, once it has found something to repair.
    pub revision: Option<u64>,
}

/// One value that is not the right one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The period that holds the row.
    pub start: Timestamp,
    pub end: Timestamp,
    pub time: Timestamp,
    pub series: String,
    pub kind: FindingKind,
    pub stored: Option<serde_json::Value>,
    pub right: Option<serde_json::Value>,
    /// A repair would log it, and not change it.
    #[serde(default)]
    pub is_held: bool,
    #[serde(default)]
    pub is_adjustment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Differs,
    Missing,
    /// The query no longer gives this row.
    Extra,
}

impl FindingKind {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Differs => "differs",
            Self::Missing => "missing",
            Self::Extra => "extra",
        }
    }
}

/// A finding's value as a person reads it.
pub fn show_value(value: &serde_json::Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

/// Periods that were not compared, which is no failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub start: Timestamp,
    pub end: Timestamp,
    pub reason: Unchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unchecked {
    Expired,
    /// Only some of the series: those whose rows have outlived their points.
    Purged,
    EarlierStatement,
    Acknowledged,
    NeverRun,
}

impl Unchecked {
    pub fn cause(self) -> &'static str {
        match self {
            Self::Expired => "a TTL has removed some of its points",
            Self::Purged => "some of its rows seem to have outlived their points, and are kept",
            Self::EarlierStatement => "an earlier statement wrote it",
            Self::Acknowledged => "it is a gap that was accepted",
            Self::NeverRun => "the CQ has never run it",
        }
    }
}

/// Asks whether a CQ and those that read it have periods before `until` left to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    pub id: String,
    pub until: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settling {
    pub running: Vec<String>,
    /// Those that have work, and can't do it for now.
    pub held: Vec<String>,
    /// All the CQs that depend on it.
    pub followers: Vec<String>,
}
