//! One CQ in the engine.

mod calendar;
mod choice;
mod closed;
mod effective;
mod ending;
mod health;
mod lane;
mod late_calls;
mod narrowing;
mod pace;
mod parts;
mod periods;
mod planning;
mod record;
mod replacement;
mod revising;
mod run;
mod second_pass;
mod suspects;

use std::sync::LazyLock;
use std::time::Duration;

pub use self::choice::Next;
pub use self::effective::Effective;
pub use self::ending::{Ending, Progressed, Wrote};
pub use self::health::{Blocker, Circumstances, Condition, Hold, SLACK_MS};
pub use self::lane::Task;
use self::lane::{Attempt, Flight, KINDS, Lane};
use self::pace::Pace;
pub use self::pace::growth;
pub use self::periods::Segment;
pub use self::record::{Change, Record};
pub use self::replacement::{Move, Past, Replacement};
use self::revising::Clearance;
pub use self::revising::{Revise, Revised, RevisionEnd, WRITE_LIMIT};
pub use self::run::{Order, Room};
use self::second_pass::SecondPass;
use self::suspects::Suspects;
use crate::calendar::{Index, Occurrence, Timestamp};
use crate::cq::{
    ALL_TIME, Closed, Cq, Entry, Fact, Footprint, History, Invalid, Query, Renaming, RunKind,
    TimeRange, Timeline, Token, Ttls,
};
use crate::engine::Refusal;
use crate::iotdb::Replicas;
use crate::sql::{self, Flaw};

/// A CQ whose windows are at least this far apart is a rare one.
const RARE_EVERY_MIN_S: i64 = 3_600;

/// When to look at a waiting job again: whichever comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alarm {
    pub wall: Option<Timestamp>,
    pub uptime: Option<Duration>,
}

/// Boxed from the start, or a large import would hold each job twice.
pub type NewJobs = Vec<Box<Job>>;

pub struct Job {
    pub cq: Cq,
    /// The queries that it has replaced, by number.
    earlier: Box<[(u32, Cq)]>,
    pub flaw: Option<Box<Flaw>>,
    pub token: Token,
    /// It may be ahead of the store's.
    pub record: Record,
    pub history: History,
    /// `None` while it is queued.
    pub alarm: Option<Alarm>,
    /// It is being dropped, replaced or closed, and sends nothing meanwhile.
    pub is_halted: bool,
    /// What the change log says of its targets.
    closed: Closed,
    pub replicas: Replicas,
    second_pass: SecondPass,
    /// It would count them in a second pass.
    pub may_read_own_rows: bool,
    /// Its statement has months, and its schedule counts them as 30 days.
    has_flat_months: bool,
    standing: Option<Box<Standing>>,
    /// By [`RunKind`].
    lanes: [Option<Box<Lane>>; 4],
    clearances: Vec<Clearance>,
    is_slow: Option<bool>,
    pace: Pace,
    pub suspects: Option<Box<Suspects>>,
    /// The furthest that a call of this term has reached, with or without an answer.
    sent_until: Timestamp,
    /// The rows that a call without an answer may still write, and the uptime until which it may.
    unanswered: Option<Box<(TimeRange, Duration)>>,
    /// The rows of such calls that its readers have yet to learn of.
    unreported: Option<Box<TimeRange>>,
    /// An earlier term may have run more of its backfills than it has recorded.
    pub has_inherited_backfills: bool,
    /// The uptime since which it has had periods to do that are due, and the end of those that it had then.
    owed_since: Option<(Duration, Timestamp)>,
}

/// What the cluster's users and TTLs mean for one CQ.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// For each of its queries that has any.
    pub ttls: Vec<(Query, Ttls)>,
    /// How a TTL would cut its live runs.
    pub short_ttl: Option<String>,
    /// Why nothing may be sent for its owner.
    pub denial: Option<String>,
}

impl Standing {
    pub fn ttls(&self, query: Query) -> Ttls {
        let query = if query == Query::Unknown {
            Query::Current
        } else {
            query
        };
        let found = self.ttls.iter().find(|(of, _)| *of == query);
        found.map_or_else(Ttls::default, |(_, ttls)| *ttls)
    }
}

impl Job {
    pub fn new(cq: Cq, flaw: Option<Flaw>, token: Token, record: Record, history: History) -> Self {
        let mut job = Self {
            cq,
            earlier: Box::default(),
            flaw: flaw.map(Box::new),
            token,
            second_pass: SecondPass::new(&record.progress.timeline),
            record,
            history,
            alarm: Some(Alarm::default()),
            is_halted: false,
            closed: Closed::NOTHING,
            replicas: Replicas::Single,

            may_read_own_rows: false,
            has_flat_months: false,
            standing: None,
            lanes: Default::default(),
            clearances: Vec::new(),
            is_slow: None,
            pace: Pace::default(),
            suspects: None,
            sent_until: ALL_TIME.start,
            unanswered: None,
            unreported: None,
            has_inherited_backfills: false,
            owed_since: None,
        };
        job.apply(Fact::Loaded);
        job.read_statements();
        if let Some(run) = job.history.last_failure()
            && job
                .pending()
                .is_some_and(|window| window.start == run.start)
        {
            let error = run.error.as_deref().map(str::to_owned);
            job.lane_mut(RunKind::Scheduled).error = error;
        }
        job
    }

    fn read_statements(&mut self) {
        let (definition, precision) = (self.cq.definition(), self.cq.precision());
        self.has_flat_months = !definition.is_calendar() && sql::flattened_months(&definition.sql);
        let earlier = self.record.steering.earlier_queries.iter();
        self.earlier = earlier
            .filter_map(|one| Some((one.number, one.definition.to_cq(precision).ok()?)))
            .collect();
    }

    pub fn rename(&mut self, renaming: &Renaming) {
        renaming.apply_to_cq(&mut self.cq);
        renaming.apply_to_steering(&mut self.record.steering);
        self.read_statements();
    }

    pub fn id(&self) -> &str {
        self.cq.id()
    }

    pub fn timeline(&self) -> &Timeline {
        &self.record.progress.timeline
    }

    pub fn apply(&mut self, fact: Fact) {
        self.record.progress.timeline.apply(fact);
    }

    pub fn standing(&self) -> &Standing {
        static NONE: LazyLock<Standing> = LazyLock::new(Standing::default);
        self.standing.as_deref().unwrap_or(&NONE)
    }

    /// Returns whether it has changed.
    pub fn set_standing(&mut self, new: Standing) -> bool {
        let has_changed = *self.standing() != new;
        self.standing = (new != Standing::default()).then(|| Box::new(new));
        has_changed
    }

    pub fn queries(&self) -> impl Iterator<Item = Query> {
        let earlier = self
            .earlier
            .iter()
            .map(|(number, _)| Query::Earlier(*number));
        earlier.chain([Query::Current])
    }

    /// The query of the period at `time`, and the end of the periods that have it too.
    pub fn query_at(&self, time: Timestamp) -> (Query, Timestamp) {
        let (query, end) = self.timeline().query_at(time);
        (
            self.queries()
                .find(|one| *one == query)
                .unwrap_or(Query::Unknown),
            end,
        )
    }

    /// The current query stands in for one that isn't known.
    pub fn cq_for(&self, query: Query) -> &Cq {
        let mut earlier = self.earlier.iter();
        let found = earlier.find(|(number, _)| Query::Earlier(*number) == query);
        found.map_or(&self.cq, |(_, cq)| cq)
    }

    /// A period that runs again would count its own results.
    pub fn reads_own_rows(&self) -> bool {
        self.flaw.as_ref().is_some_and(|flaw| flaw.reads_own_rows)
    }

    pub fn has_flat_months(&self) -> bool {
        self.has_flat_months
    }

    fn lane(&self, kind: RunKind) -> Option<&Lane> {
        self.lanes[kind as usize].as_deref()
    }

    fn lane_mut(&mut self, kind: RunKind) -> &mut Lane {
        self.lanes[kind as usize].get_or_insert_default()
    }

    fn attempt(&self, kind: RunKind) -> Option<&Attempt> {
        self.lane(kind)?.attempt.as_ref()
    }

    fn attempts(&self) -> impl Iterator<Item = (RunKind, &Attempt)> {
        (KINDS.into_iter()).filter_map(|kind| Some((kind, self.attempt(kind)?)))
    }

    fn flight(&self, kind: RunKind) -> Option<&Flight> {
        self.attempt(kind)?.flight.as_ref()
    }

    pub fn entry(&self) -> Entry {
        self.record.clone().into_entry(&self.cq, self.token)
    }

    /// Read anew each time, which is quick, since keeping it for every CQ would not be cheap.
    pub fn footprint(&self) -> Footprint {
        sql::footprint(&self.cq.definition().query_body)
    }

    pub fn is_rare(&self) -> bool {
        let every = self.cq.definition().every;
        every.is_calendar()
            || every.ticks / self.cq.precision().ticks_per_second() >= RARE_EVERY_MIN_S
    }

    /// The first occurrence that has neither succeeded nor been skipped.
    pub fn pending(&self) -> Option<Occurrence> {
        self.ahead(0)
    }

    pub fn ahead(&self, by: i64) -> Option<Occurrence> {
        let index = Index(self.record.progress.next.0.checked_add_signed(by)?);
        self.cq.schedule().occurrence(index).ok()
    }

    /// The earliest that its last live window can have run, whatever its delay was then.
    pub fn last_due(&self) -> Option<Timestamp> {
        let due = self.ahead(-1)?.execution;
        let due = Timestamp(due.0.saturating_sub(self.cq.schedule().delay_ticks()));
        // A new schedule has run no window before its first period.
        Some(due).filter(|_| self.cq.first_period() < self.covered_until())
    }

    pub fn refusal_of(&self, cause: Invalid) -> Refusal {
        let schedule = self.cq.schedule();
        match cause {
            Invalid::Unrunnable => Refusal::OtherPeriods(
                schedule
                    .zone()
                    .format(self.cq.unrunnable().end, schedule.precision()),
            ),
            cause => Refusal::invalid(cause),
        }
    }

    /// An integer, a date-time in the CQ's zone, or `now`.
    pub fn read_time(&self, text: &str, now: Timestamp) -> Result<Timestamp, Refusal> {
        let time = (self.cq.schedule().zone()).parse_flag_time(text, self.cq.precision(), now);
        time.map_err(Refusal::invalid)
    }

    /// The first occurrence that isn't due at `time`.
    pub fn first_after(&self, time: Timestamp) -> Option<Index> {
        let later = Timestamp(time.0.saturating_add(1));
        self.cq.schedule().first_not_before(later).ok()
    }

    pub fn describe(&self, range: &TimeRange) -> String {
        self.cq.schedule().describe(range.start, range.end)
    }
}
