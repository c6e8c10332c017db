//! What the change log holds. A stored figure changes only after its old value is in there.

use serde::{Deserialize, Serialize};

use super::{Closing, Definition, TimeRange, Value, is_default};
use crate::calendar::Timestamp;

/// The longest reason that a user can give.
pub const REASON_BYTES_MAX: usize = 1_000;

/// The error says what is wrong with it.
pub fn check_reason(reason: &str) -> Result<(), String> {
    match reason.len() {
        ..=REASON_BYTES_MAX => Ok(()),
        bytes => Err(format!(
            "the reason has {bytes} bytes, and the limit is {REASON_BYTES_MAX}"
        )),
    }
}

/// Why figures were computed again, or what else an entry tells of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Backfill,
    /// `verify --repair`.
    Repair,
    Recheck,
    /// A CQ that it reads has changed its rows.
    Upstream,
    /// After a restore, an adoption, a CREATE over old rows, or `resume --from`.
    CatchUp,
    /// After a crash, a late call or a clock that was fast.
    Recovery,
    Undo,
    /// A replacement has given its query to periods that had run.
    Effective,
    Close,
    Reopen,
    Acknowledge,
}

impl Cause {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Backfill => "backfill",
            Self::Repair => "repair",
            Self::Recheck => "recheck",
            Self::Upstream => "upstream",
            Self::CatchUp => "catch_up",
            Self::Recovery => "recovery",
            Self::Undo => "undo",
            Self::Effective => "effective",
            Self::Close => "close",
            Self::Reopen => "reopen",
            Self::Acknowledge => "acknowledge",
        }
    }
}

/// Who asked for a revision. The CQs that follow it log their changes under the same one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// The revision's number, which rises within a catalog.
    pub revision: u64,
    /// `None` if the shim began it by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

/// What one revision did to some periods of one CQ. A large revision has many entries.
#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    pub cq: String,
    /// The CQ's, so that the entry can be read after the CQ is gone.
    pub zone: String,
    pub origin: Origin,
    pub cause: Cause,
    pub at: Timestamp,
    /// It holds every time of `series`, but for that of a total, which is 0.
    pub periods: TimeRange,
    /// The revision whose old values it puts back.
    pub undoes: Option<u64>,
    /// The number of the query that the periods had before, if this entry gives them another.
    pub earlier_query: Option<u32>,
    /// Its periods are closed, so each change is held. One with the billed value as its new one withdraws
    /// an earlier adjustment.
    pub is_adjustment: bool,
    /// For a CLOSE or a REOPEN.
    pub closing: Option<Closing>,
    /// The period of each time in `series`, in order and once each.
    pub row_periods: Vec<TimeRange>,
    /// Empty for a plain run, whose values the shim couldn't read.
    pub series: Vec<SeriesChanges>,
}

impl LogEntry {
    /// One without values.
    pub fn new(
        cq: &Definition,
        origin: Origin,
        cause: Cause,
        at: Timestamp,
        periods: TimeRange,
    ) -> Self {
        Self {
            cq: cq.id.clone(),
            zone: cq.zone.clone(),
            origin,
            cause,
            at,
            periods,
            undoes: None,
            earlier_query: None,
            is_adjustment: false,
            closing: None,
            row_periods: Vec::new(),
            series: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SeriesChanges {
    pub series: String,
    /// By time.
    pub changes: Vec<ValueChange>,
}

/// [`Value::Null`] stands for no row.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueChange {
    pub time: Timestamp,
    pub old: Value,
    pub new: Value,
    /// It was not made, and the stored value is still `old`.
    pub is_held: bool,
}

/// What became of the values that differed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tally {
    /// Those that were missing count too.
    pub changed: u64,
    pub deleted: u64,
    pub kept: u64,
    pub held: u64,
    /// Those in closed periods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adjusted: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.changed += other.changed;
        self.deleted += other.deleted;
        self.kept += other.kept;
        self.held += other.held;
        self.adjusted += other.adjusted;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "changed {} value(s), deleted {}, kept {} and held {}",
            self.changed, self.deleted, self.kept, self.held
        )?;
        match self.adjusted {
            0 => Ok(()),
            count => write!(f, ", and found {count} adjustment(s) for closed periods"),
        }
    }
}

impl ValueChange {
    /// Of a value that a DELETE takes along with its row, and that is written again.
    pub fn rewrite(time: Timestamp, value: Value) -> Self {
        Self {
            time,
            old: value.clone(),
            new: value,
            is_held: false,
        }
    }

    pub fn is_rewrite(&self) -> bool {
        !self.is_held && self.old.is_identical(&self.new)
    }
}
