//! What the engine tells about the CQs. Most of these types are the HTTP API's JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calendar::{Occurrence, Precision, Span, TimeOfUse, Timestamp, Zone};
use crate::cq::{
    Backfill, BackfillState, PeriodState, Policy, Reason, Run, State, Tally, TimeRange,
};
use crate::sql::{Options, full_statement};
use crate::store::LogUsage;

/// The one judgement of a CQ that every command, page and metric shows. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// The store's copy fails its checksum.
    Damaged,
    Failing,
    /// Its progress has passed windows that aren't due, as after a clock that was fast.
    Ahead,
    /// A TTL will cut a coming run, its statement writes wrong rows or none, or its recheck has stopped.
    AtRisk,
    /// It has a gap that nobody has acknowledged, or a backfill that stopped short.
    Incomplete,
    Behind,
    /// For a CQ that it depends on.
    Waiting,
    Paused,
    Ok,
}

impl Health {
    pub const ALL: [Self; 9] = [
        Self::Damaged,
        Self::Failing,
        Self::Ahead,
        Self::AtRisk,
        Self::Incomplete,
        Self::Behind,
        Self::Waiting,
        Self::Paused,
        Self::Ok,
    ];

    /// In any letter case, and with a space or a hyphen for `_`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace([' ', '-'], "_");
        (Self::ALL.into_iter().find(|health| health.name() == name)).ok_or_else(|| {
            format!(
                "a health is one of {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }

    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::Failing => "failing",
            Self::Ahead => "ahead",
            Self::AtRisk => "at_risk",
            Self::Incomplete => "incomplete",
            Self::Behind => "behind",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Ok => "ok",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CqStatus {
    pub id: String,
    pub sql: String,
    pub zone: String,
    pub user: String,
    pub state: State,
    pub health: Health,
    pub policy: Policy,
    pub calendar: bool,
    pub precision: Precision,
    pub every: Span,
    pub start_offset: Span,
    pub end_offset: Span,
    /// If one was written.
    pub boundary: Option<Timestamp>,
    pub next_index: u64,
    /// When the first occurrence that hasn't succeeded is, or was, due.
    pub next_execution: Option<Timestamp>,
    /// Occurrences that are due and haven't succeeded.
    pub due: u64,
    /// How long the oldest of them has been due, or other periods have been to do.
    pub lag_ms: u64,
    pub skipped: u64,
    pub failures: u32,
    pub error: Option<String>,
    pub after: Vec<String>,
    /// The CQs that write what it reads, and that it waits for.
    pub reads_from: Vec<String>,
    /// Those that it doesn't wait for, because they also read what it writes.
    pub cycle: Vec<String>,
    /// The CQs that it depends on, and that no longer write what it reads.
    pub gone: Vec<String>,
    pub waits_for: Option<String>,
    /// That of the other CQ, if it is paused or failing.
    #[serde(default)]
    pub waits_for_health: Option<Health>,
    /// The gap in that CQ, if that is the cause.
    pub waits_for_gap: Option<Gap>,
    /// Whether it waits for the CQs that write what it reads.
    pub infer: bool,
    /// The option `cross_grid`.
    #[serde(default)]
    pub cross_grid: bool,
    pub refresh_ms: Option<u64>,
    pub delay_ms: Option<u64>,
    /// From when its history is to be loaded.
    pub since: Option<Timestamp>,
    /// How far back it verifies and repairs its rows by itself.
    pub recheck: Option<Span>,
    pub pause_cause: Option<String>,
    /// The latest one.
    pub backfill: Option<BackfillStatus>,
    /// The unfinished ones.
    pub backfills: Vec<BackfillStatus>,
    pub gaps: Vec<Gap>,
    pub to_do: Vec<ToDo>,
    /// The periods whose rows were written by a query that has been replaced.
    pub by_earlier_query: Vec<TimeRange>,
    /// The periods whose rows come from rows that are not right.
    pub outdated: Vec<Outdated>,
    /// Those that hold a gap which was accepted in a CQ below.
    pub over_accepted_gaps: Vec<TimeRange>,
    /// The periods before this are final, and right as far as is known, in the CQs below too.
    pub final_to: Option<Timestamp>,
    /// Nothing changes the rows before this.
    #[serde(default)]
    pub closed_to: Option<Timestamp>,
    /// How many values of closed periods differ from the right ones.
    #[serde(default)]
    pub adjustments: u64,
    /// The closed periods whose source has changed, and that could not be compared.
    #[serde(default)]
    pub adjusted_without_values: Vec<TimeRange>,
    #[serde(default)]
    pub close_after: Option<Span>,
    /// The option, and the time before which its periods keep their query for good.
    #[serde(default)]
    pub effective: Option<Timestamp>,
    #[serde(default)]
    pub keeps_queries_to: Option<Timestamp>,
    /// It has no query for the periods before this.
    #[serde(default)]
    pub no_query_to: Option<Timestamp>,
    #[serde(default)]
    pub time_of_use: Option<Box<TimeOfUse>>,
    /// Why the shim's login can't check this CQ.
    pub check_error: Option<String>,
    /// The rows before this have the periods of an earlier schedule.
    pub schedule_from: Option<Timestamp>,
    /// Why its coming rows will be missing or wrong.
    pub risk: Option<String>,
    /// Another CQ that may write a series that this one writes.
    pub shares_target_with: Option<String>,
    /// A CQ that it reads, and whose open period its refresh therefore leaves out.
    #[serde(default)]
    pub source_without_refresh: Option<String>,
}

impl CqStatus {
    /// The CREATE that would make it as it is now.
    pub fn statement(&self) -> String {
        full_statement(
            &self.sql,
            &self.options(),
            self.boundary.map(|time| (time, self.precision)),
        )
    }

    /// What its statement would have in WITH.
    pub fn options(&self) -> Options {
        let zone = Zone::for_display(&self.zone);
        let (time, span) = (
            |time| zone.format(time, self.precision),
            |span: Span| span.display(self.precision).to_string(),
        );
        Options {
            zone: Some(self.zone.clone()),
            delay_ms: self.delay_ms,
            refresh_ms: self.refresh_ms,
            recheck: self.recheck.map(span),
            after: Some(self.after.clone()),
            infer: Some(self.infer),
            since: self.since.map(time),
            close_after: self.close_after.map(span),
            effective: self.effective.map(time),
            crosses_grid: self.cross_grid,
            time_of_use: self.time_of_use.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outdated {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The CQ below that has a gap there, or periods that it can't run for now.
    pub cq: String,
}

/// Periods that lack a right row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
    pub state: PeriodState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToDo {
    pub start: Timestamp,
    pub end: Timestamp,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillStatus {
    pub from: Timestamp,
    pub to: Timestamp,
    pub total: u64,
    pub done: u64,
    pub running: bool,
    /// Why it gave up.
    pub error: Option<String>,
}

impl From<&Backfill> for BackfillStatus {
    fn from(backfill: &Backfill) -> Self {
        Self {
            from: backfill.from,
            to: backfill.to,
            total: backfill.total,
            done: backfill.done,
            running: backfill.is_running(),
            error: match &backfill.state {
                BackfillState::GaveUp(cause) => Some(cause.clone()),
                _ => None,
            },
        }
    }
}

/// What a backfill would run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackfillPlan {
    pub zone: String,
    pub precision: Precision,
    /// The first 100,000.
    pub windows: Vec<Window>,
    pub total: u64,
    /// How many of them an unfinished backfill has run already.
    pub done_before: u64,
    /// Windows in the range that are left out because they haven't ended.
    pub not_ended: u64,
    /// The CQs that would then run again.
    pub followers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillEvent {
    /// It reaches `total` only when the rows are safe and the followers have run.
    pub done: u64,
    pub total: u64,
    pub done_before: u64,
    pub not_ended: u64,
    pub waits_for: Option<String>,
    #[serde(default)]
    pub waits_for_replica: bool,
    /// The CQs that run again after it. At the end, those that have.
    pub followers: Vec<String>,
    /// Those that can't for now, and that it doesn't wait for.
    pub held: Vec<String>,
    /// Those that have left out periods of which only a part has been loaded.
    pub partly_loaded: Vec<String>,
    /// The number under which its changes are logged.
    pub revision: u64,
    /// What it has done to the values of periods that had rows. `None` without a login.
    pub tally: Option<Tally>,
    /// The end of the closed periods in its range, which stay as they are.
    #[serde(default)]
    pub closed_to: Option<String>,
    /// Why it stopped short.
    pub error: Option<String>,
}

impl From<BackfillPlan> for BackfillEvent {
    /// As it is before its first call.
    fn from(plan: BackfillPlan) -> Self {
        Self {
            done: plan.done_before,
            total: plan.total,
            done_before: plan.done_before,
            not_ended: plan.not_ended,
            followers: plan.followers,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub execution: Timestamp,
    pub start: Timestamp,
    pub end: Timestamp,
}

impl From<Occurrence> for Window {
    fn from(occurrence: Occurrence) -> Self {
        Self {
            execution: occurrence.execution,
            start: occurrence.start,
            end: occurrence.end,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CqHistory {
    pub cq: CqStatus,
    /// By the leading shim's clock.
    pub now: Timestamp,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// From the first that hasn't succeeded.
    pub coming: Vec<Window>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    /// Of all CQs, whatever was searched for.
    pub tally: BTreeMap<Health, usize>,
    pub backfilling: usize,
    pub matching: usize,
    pub cqs: Vec<(CqStatus, Calendar)>,
}

/// All about one CQ.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub history: CqHistory,
    pub calendar: Calendar,
    /// Why the time that was asked for is ignored.
    pub unreadable_time: Option<String>,
    /// The CQs whose rows it reads, and those that read its own.
    pub reads: Vec<String>,
    pub feeds: Vec<String>,
    /// Those and their neighbours in turn, from the raw points up.
    pub chain: Vec<Vec<(String, Health)>>,
    pub targets: Vec<String>,
    pub figures: Vec<Figures>,
    pub has_more_series: bool,
    pub figures_error: Option<String>,
}

/// The stored numbers of one series.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    pub series: String,
    pub points: Vec<(Timestamp, f64)>,
}

/// What the timeline says of some neighbouring windows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calendar {
    /// Oldest first.
    pub cells: Vec<Cell>,
    pub has_earlier: bool,
    /// A time in the last of the next windows, unless these are the latest.
    pub later: Option<Timestamp>,
}

/// The time that one window adds to those before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cell {
    pub times: TimeRange,
    pub outcome: Outcome,
    /// Whether the present lies in it.
    pub is_open: bool,
    pub is_revised: bool,
}

/// Where several apply to a cell, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Failed,
    Paused,
    Waiting,
    Backfilling,
    OutOfDate,
    Wrong,
    Held,
    Expired,
    Skipped,
    Partial,
    Due,
    Accepted,
    /// It holds a gap that was accepted in a CQ below.
    OverGap,
    EarlierQuery,
    /// It has rows that a later run will add to.
    SoFar,
    Coming,
    Provisional,
    Final,
    Revised,
    Closed,
    /// It is closed, and has an adjustment.
    Adjusted,
    /// It has run, over a source that doesn't exist.
    Empty,
    /// It has run, and the login finds no row.
    Blank,
    NotRun,
    Unknown,
}

impl Outcome {
    /// Whether that is all that there is to say of it.
    pub fn has_run(self) -> bool {
        matches!(
            self,
            Self::Provisional | Self::Final | Self::Revised | Self::Closed
        )
    }
}

/// The CQs that write what a query reads, and those that read what it writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Neighbours {
    pub reads_from: Vec<String>,
    pub read_by: Vec<String>,
    /// Whether it would write series that have closed periods.
    #[serde(default)]
    pub has_closed_targets: bool,
    /// As in [`CqStatus`].
    #[serde(default)]
    pub source_without_refresh: Option<String>,
}

/// A row of SHOW CQS: the id, the statement, and whether it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed(pub String, pub String, pub bool);

/// Counts since the term began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    /// Windows that succeeded, in any kind of run.
    pub runs: u64,
    /// Attempts that failed.
    pub failures: u64,
    pub skips: u64,
    /// Ranges of periods that were found out of date, and deletions.
    pub corrections: u64,
}

/// The whole catalog in a bounded number of figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// Has every kind of health.
    pub cqs: BTreeMap<Health, usize>,
    /// How many of the paused ones the shim paused, because their owner is gone.
    pub ownerless: usize,
    /// How many that aren't paused depend on a CQ that is gone.
    pub upstream_gone: usize,
    pub adjustments: u64,
    pub totals: Totals,
    /// Among the CQs that aren't paused.
    pub lag_ms_max: u64,
    /// How far the watch for late data is behind.
    pub watch_lag_ms: u64,
    /// The first few of those that aren't well, by health and then by lag.
    pub worst: Vec<CqStatus>,
    /// The size of the change log, and its limit.
    pub log: LogUsage,
    /// Why the shim's login can't read rows.
    pub login_error: Option<String>,
}
