//! All that can be asked of the engine. SQL, HTTP and peers make the same values.
//!
//! A repeat must do no harm, since a request that meets a change of leader is sent again.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    BackfillEvent, BackfillPlan, Changes, Close, CqHistory, CqStatus, Details, Finality,
    FinalityQuery, Health, Listed, Neighbours, Overview, Reopen, Settle, Settling, Summary,
    Verified, Verify,
};
use crate::calendar::Timestamp;
use crate::cq::{Definition, Entry, LoggedClosing, State, TimeRange, Token, matches_stars};
use crate::sql::Options;
use crate::store::{LogBatch, Trimmed};

/// Where a request's reply goes. A request whose caller has gone is not carried out.
pub type Caller = tokio::sync::oneshot::Sender<Result<Reply, super::Refusal>>;

/// Each says what its reply is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `()`.
    Create(Box<NewCq>),
    /// Adds CQs that have run elsewhere, all or none. `()`.
    Insert(Vec<Entry>),
    /// `()`.
    Drop(String),
    /// From the first id to the second. `()`.
    Rename(String, String),
    /// Takes a step in an adoption or a handback. [`CqStatus`].
    Move(String, Token, State),
    /// Removes a CQ that the ConfigNode now runs. `()`.
    HandBack(String, Token),
    /// [`CqStatus`], as for the next four.
    Pause(OneCq),
    Resume(Resume),
    Set(Set),
    Acknowledge(Acknowledge),
    CancelBackfills(OneCq),
    /// [`BackfillPlan`].
    PlanBackfill(BackfillRequest),
    /// With an id for its watcher. ([`Watch`], [`BackfillEvent`]).
    Backfill(BackfillRequest, Uuid),
    /// Answered once it is recorded. It needs no watcher, and none can interrupt it. [`BackfillEvent`].
    StartBackfill(BackfillRequest),
    /// [`BackfillEvent`].
    Watch(Watch),
    /// Interrupts the backfill, unless it has another watcher. [`CqStatus`].
    Leave(Watch),
    /// [`Verified`].
    Verify(Verify),
    /// The requests that verify a CQ down to the raw points, in order. `Vec<`[`Verify`]`>`.
    PlanVerify(Verify),
    /// Its sender has verified the rows. [`CqStatus`], as for the next one.
    Close(Close),
    Reopen(Reopen),
    /// [`Finality`].
    Finality(FinalityQuery),
    /// Tells by id why those of the last reply have failed. `Vec<`[`Close`]`>`.
    DueClosings(Vec<(String, String)>),
    /// Tells of those that an import has brought. `()`.
    NoteClosings(Vec<LoggedClosing>),
    /// [`Settling`].
    Settle(Settle),
    /// For SHOW CQS. `Vec<`[`Listed`]`>`.
    Show,
    /// `Vec<`[`CqStatus`]`>`, sorted by id.
    List,
    /// The same for some of them.
    Find(Filter),
    /// [`CqStatus`].
    Status(String),
    /// [`CqHistory`].
    History(OneCq),
    /// [`Overview`].
    Overview(OverviewQuery),
    /// [`Details`].
    Details(DetailsQuery),
    /// [`Summary`].
    Summary,
    /// How a CQ with this query would stand among the others. [`Neighbours`].
    Neighbours(Query),
    /// The states of these CQs, and of all that are half moved. `Vec<(String, State)>`.
    States(Vec<String>),
    /// Tells of all the CQs that the ConfigNode runs, by id and statement. `()`.
    NoteStock(Vec<(String, String)>),
    /// Tells that the DataNode with this id has flushed everything, and is exiting. `()`.
    NoteStop(i32),
    /// `Vec<`[`Entry`]`>`, sorted by id.
    Entries,
    /// [`Changes`].
    Changes(ChangesQuery),
    /// [`Trimmed`].
    TrimLog(TrimLog),
    /// The log's pages after this one, for a backup. [`LogBatch`].
    ExportLog(Option<u64>),
    /// Adds those that the log lacks. `()`.
    ImportLog(LogBatch),
}

/// What a request waits for before it is decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// It only reads.
    Nothing,
    /// The write before it.
    Turn,
    /// Also IoTDB's users and TTLs as they are now.
    Survey,
}

impl Request {
    pub fn needs(&self) -> Needs {
        match self {
            Self::Create(_)
            | Self::Insert(_)
            | Self::Resume(_)
            | Self::Set(_)
            | Self::PlanBackfill(_)
            | Self::StartBackfill(_)
            | Self::Verify(_)
            | Self::Backfill(..) => Needs::Survey,
            Self::Drop(_)
            | Self::Rename(..)
            | Self::Move(..)
            | Self::HandBack(..)
            | Self::Pause(_)
            | Self::Acknowledge(_)
            | Self::Close(_)
            | Self::Reopen(_)
            | Self::NoteClosings(_)
            | Self::CancelBackfills(_)
            | Self::TrimLog(_)
            | Self::ImportLog(_)
            | Self::Watch(_)
            | Self::Leave(_) => Needs::Turn,
            Self::Show
            | Self::List
            | Self::Find(_)
            | Self::PlanVerify(_)
            | Self::Finality(_)
            | Self::DueClosings(_)
            | Self::Status(_)
            | Self::History(_)
            | Self::Overview(_)
            | Self::Details(_)
            | Self::Summary
            | Self::Settle(_)
            | Self::Neighbours(_)
            | Self::States(_)
            | Self::NoteStock(_)
            | Self::NoteStop(_)
            | Self::Changes(_)
            | Self::ExportLog(_)
            | Self::Entries => Needs::Nothing,
        }
    }
}

macro_rules! replies {
    ($($variant:ident($value:ty),)*) => {
        /// Any reply. The caller takes out the kind that its request has.
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Reply {
            $($variant(Box<$value>),)*
        }

        $(impl From<$value> for Reply {
            fn from(value: $value) -> Self {
                Self::$variant(Box::new(value))
            }
        }

        impl TryFrom<Reply> for $value {
            type Error = Reply;

            fn try_from(reply: Reply) -> Result<Self, Reply> {
                match reply {
                    Reply::$variant(value) => Ok(*value),
                    other => Err(other),
                }
            }
        })*
    };
}

replies! {
    Done(()),
    Cq(CqStatus),
    Cqs(Vec<CqStatus>),
    Plan(BackfillPlan),
    Started((Watch, BackfillEvent)),
    Event(BackfillEvent),
    Verified(Verified), Verifies(Vec<Verify>), Finality(Finality), Closes(Vec<Close>),
    Settling(Settling),
    Listed(Vec<Listed>),
    History(CqHistory),
    Overview(Overview),
    Details(Details),
    Summary(Summary),
    Neighbours(Neighbours),
    States(Vec<(String, State)>),
    Entries(Vec<Entry>),
    Changes(Changes),
    Trimmed(Trimmed),
    LogBatch(LogBatch),
}

/// One CREATE statement, however many attempts it takes to reach a leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewCq {
    pub definition: Definition,
    pub token: Token,
    pub created: Timestamp,
    /// Those of WITH. A CQ that is replaced keeps the others.
    pub options: Set,
    pub if_exists: IfExists,
    /// It is only checked.
    pub is_dry_run: bool,
}

impl NewCq {
    /// A plain CREATE, with no options.
    pub fn new(definition: Definition, token: Token, created: Timestamp) -> Self {
        Self {
            definition,
            token,
            created,
            options: Set::default(),
            if_exists: IfExists::Refuse,
            is_dry_run: false,
        }
    }
}

/// What a CREATE does if its id is taken.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IfExists {
    Refuse,
    /// IF NOT EXISTS.
    Keep,
    /// OR REPLACE.
    Replace,
    /// The same where the ConfigNode has the id, with its CQ if that can be read.
    TakeOver(Option<Box<Definition>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OneCq {
    pub id: String,
}

/// Without `from`, the CQ catches up by its policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resume {
    pub id: String,
    /// It goes on with the first run that is due at or after this time.
    pub from: Option<String>,
    /// Go on although some periods have expired.
    #[serde(default)]
    pub force: bool,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Set {
    pub id: String,
    /// Replaces the list. An empty one also ends the inferred dependencies, unless `infer` is set.
    pub after: Option<Vec<String>>,
    /// Whether it waits for the CQs that write what it reads.
    pub infer: Option<bool>,
    /// 0 ends the refreshes.
    pub refresh_ms: Option<u64>,
    /// How much later than its schedule says each window runs. 0 ends the delay.
    pub delay_ms: Option<u64>,
    /// Loads the history from this time, which is read in the CQ's zone. An empty text unsets it.
    pub since: Option<String>,
    /// How far back it verifies and repairs by itself, such as `3mo`. An empty text ends that.
    pub recheck: Option<String>,
    /// How long after its end a period is closed, such as `10day`. An empty text ends that.
    pub close_after: Option<String>,
    /// Only in a CREATE: the first period of its query. An empty text unsets it.
    pub effective: Option<String>,
}

impl Set {
    pub fn of(id: String, options: Options) -> Self {
        Self {
            id,
            after: options.after,
            infer: options.infer,
            refresh_ms: options.refresh_ms,
            delay_ms: options.delay_ms,
            since: options.since,
            recheck: options.recheck,
            close_after: options.close_after,
            effective: options.effective,
        }
    }
}

/// Accepts the gaps in a range. Without a range it accepts all, and that other CQs are gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acknowledge {
    pub id: String,
    pub from: Option<String>,
    pub to: Option<String>,
    /// With a reason, these two go into the change log.
    pub user: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Of the whole id, in any letter case. `*` and `%` are any text.
    pub like: Option<String>,
    pub health: Option<Health>,
}

impl Filter {
    pub fn matches_id(&self, id: &str) -> bool {
        (self.like.as_ref()).is_none_or(|like| {
            matches_stars(&like.replace('%', "*").to_lowercase(), &id.to_lowercase())
        })
    }
}

/// Has one of a range, `last` and `touching`. Times are read in the CQ's zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackfillRequest {
    pub id: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub last: Option<u64>,
    pub touching: Option<String>,
    /// Run even periods that a TTL on the source has cut into, or that can't run on the schedule
    /// that wrote them.
    #[serde(default)]
    pub force: bool,
    /// Don't continue an unfinished backfill that began with the same window.
    #[serde(default)]
    pub restart: bool,
    /// If there are any, only these source devices are read.
    #[serde(default)]
    pub only: Vec<String>,
    /// Put back the values that this revision has replaced, in place of running the query.
    pub undo: Option<u64>,
    /// These two go into the change log.
    pub user: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub id: String,
    pub query_body: String,
    pub refresh_ms: Option<u64>,
}

/// The changes to the periods that overlap a range. Times are read in the CQ's zone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChangesQuery {
    /// It may have been dropped.
    pub id: String,
    pub from: Option<String>,
    pub to: Option<String>,
    pub revision: Option<u64>,
    /// Only the adjustments that stand, one for each row.
    #[serde(default)]
    pub adjustments: bool,
    /// The `next` of the reply before.
    pub after: Option<u64>,
    /// An IoTDB user, who needs READ_DATA on every series in the reply.
    pub viewer: Option<String>,
}

/// Removes the revisions that were logged before a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrimLog {
    /// Only this CQ's.
    pub id: Option<String>,
    /// It is read in the CQ's zone, and without a CQ in UTC.
    pub before: String,
}

/// One watcher of one backfill.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub id: String,
    pub token: Token,
    pub range: TimeRange,
    pub watcher: Uuid,
}

/// A page of the CQs whose id, statement or error holds `search` in any letter case, or that
/// read or write it.
///
/// The one whose id it is comes first, and then the worst.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverviewQuery {
    pub search: String,
    pub health: Option<Health>,
    pub is_backfilling: bool,
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DetailsQuery {
    pub id: String,
    /// The calendar has this year, month or day, or ends at this time. It is read in the CQ's zone.
    pub until: Option<String>,
    pub reading: Reading,
}

/// What the login is to tell of a CQ's stored rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Presence,
    Values,
}
