//! One CQ in the engine.

mod calendar;
mod checking;
mod choice;
mod health;
mod lane;
mod late_calls;
mod pace;
mod record;
mod replacement;
mod run;

use std::time::Duration;

use uuid::Uuid;

pub use self::checking::Stretch;
pub use self::choice::Next;
pub use self::health::{Blocker, Condition, Hold};
use self::lane::{Attempt, Flight, KINDS, Lane};
use self::pace::Pace;
pub use self::record::{Change, Record};
pub use self::replacement::{Move, Replacement};
pub use self::run::{Ending, Progressed};
use crate::calendar::{Index, Occurrence, Timestamp};
use crate::cq::{
    ALL_TIME, Cq, Entry, Footprint, History, Invalid, Pattern, Ranges, Reason, RunKind, TimeRange,
    Token, Ttls, overlap,
};
use crate::engine::Refusal;
use crate::sql::{self, Flaw};
use crate::wire::Endpoint;

/// A CQ whose windows are at least this far apart is a rare one.
const RARE_EVERY_MIN_S: i64 = 3_600;

/// When to look at a waiting job again: whichever comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alarm {
    pub wall: Option<Timestamp>,
    pub uptime: Option<Duration>,
}

pub struct Job {
    pub cq: Cq,
    pub token: Token,
    /// It may be ahead of the store's.
    pub record: Record,
    pub history: History,
    /// `None` while it is queued.
    pub alarm: Option<Alarm>,
    /// It is being dropped or replaced, and sends nothing meanwhile.
    pub is_leaving: bool,
    /// By [`RunKind`].
    lanes: [Option<Box<Lane>>; 4],
    is_slow: Option<bool>,
    pace: Pace,
    /// The furthest that a call of this term has reached, with or without an answer.
    sent_until: Timestamp,
    notes: Option<Box<Notes>>,
}

/// What few CQs have, and none needs stored.
#[derive(Debug, Default)]
pub struct Notes {
    pub ttls: Ttls,
    /// Why nothing may be sent for its owner.
    pub denial: Option<String>,
    pub short_ttl: Option<String>,
    pub flaw: Option<Flaw>,
    /// Where its last call failed.
    pub avoid: Option<Endpoint>,
    /// The rows that a call without an answer may still write, and the uptime until which it may.
    pub unanswered: Option<(TimeRange, Duration)>,
    /// The uptime since which it has had periods to do.
    pub to_do_since: Option<Duration>,
    pub watchers: Vec<(TimeRange, Uuid)>,
    /// Its source matches nothing, or its result doesn't fit its targets.
    pub schema_fault: Option<String>,
    /// Neither its source nor its targets exist, whatever its ledger says.
    pub has_no_rows: bool,
    /// Why the login can't check it.
    pub check_error: Option<String>,
    /// The time that one comparison may cover. It starts at none, which means one window.
    pub check_span_ticks: i64,
    /// The number of its recheck's pass, and how far that has come.
    pub recheck: (usize, Option<Timestamp>),
    /// The end of its latest repair. The sweeps before that don't wait for their turn.
    pub repaired_until: Option<Timestamp>,
    /// Its last sweep could not be finished. Nobody waits for the next.
    pub is_sweep_stuck: bool,
    pub sweeps_rest_until: Duration,
    /// Why rows that its query no longer gives are still there.
    pub undeleted: Option<String>,
    /// No period runs again until the deletion has ended.
    pub is_deleting: bool,
    /// The first row of its last deletion, until the sweep after that.
    pub last_deleted: Option<(Pattern, Timestamp)>,
}

static NO_NOTES: std::sync::LazyLock<Notes> = std::sync::LazyLock::new(Notes::default);

impl Job {
    pub fn new(cq: Cq, flaw: Option<Flaw>, token: Token, record: Record, history: History) -> Self {
        let mut job = Self {
            cq,
            token,
            record,
            history,
            alarm: Some(Alarm::default()),
            is_leaving: false,
            lanes: Default::default(),
            is_slow: None,
            pace: Pace::default(),
            sent_until: ALL_TIME.start,
            notes: None,
        };
        if flaw.is_some() {
            job.notes_mut().flaw = flaw;
        }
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

    pub fn id(&self) -> &str {
        self.cq.id()
    }

    pub fn notes(&self) -> &Notes {
        self.notes.as_deref().unwrap_or(&NO_NOTES)
    }

    pub fn notes_mut(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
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
        match cause {
            Invalid::Closed => {
                let schedule = self.cq.schedule();
                Refusal::OtherPeriods(
                    schedule
                        .zone()
                        .format(self.cq.closed().end, schedule.precision()),
                )
            }
            cause => Refusal::invalid(cause),
        }
    }

    /// The first occurrence that isn't due at `time`.
    pub fn first_after(&self, time: Timestamp) -> Option<Index> {
        let later = Timestamp(time.0.saturating_add(1));
        self.cq.schedule().first_not_before(later).ok()
    }

    /// The end of the last window that needs no live run, as one from before its creation doesn't.
    pub fn covered_until(&self) -> Timestamp {
        self.record.covered_until(&self.cq)
    }

    /// The time from which the ledger knows about its periods.
    pub fn known_from(&self) -> Timestamp {
        let ledger = &self.record.progress.ledger;
        // Rows that a crash may have lost are only to do.
        let recorded = ledger.periods.iter().next().map(|(range, _)| range.start);
        let to_do = ledger.to_do.iter().next().map(|(range, _)| range.start);
        let pending = self.pending().map_or(self.covered_until(), |one| one.start);
        let pending = pending.max(self.cq.first_period());
        recorded
            .into_iter()
            .chain(to_do)
            .fold(pending, Timestamp::min)
    }

    pub fn mark(&mut self, periods: TimeRange, reason: Reason) {
        let reads_own_rows = (self.notes().flaw.as_ref()).is_some_and(|flaw| flaw.reads_own_rows);
        if reads_own_rows && reason != Reason::Resume {
            return;
        }
        let periods = self.cq.with_neighbours(periods);
        self.record.mark(&self.cq, periods.clone(), reason);
        // It may have read the points already.
        let rerun = self.lanes[RunKind::Rerun as usize].as_mut();
        if let Some(attempt) = rerun.and_then(|lane| lane.attempt.as_mut()) {
            let work = &mut attempt.work;
            match overlap(&work.settles, &periods) {
                // Or a long call would never count while its last periods keep changing.
                Some(stale) if work.windows > 1 && stale.start > work.settles.start => {
                    work.settles.end = stale.start;
                }
                stale => attempt.is_stale |= stale.is_some(),
            }
        }
    }

    /// The periods that hold `times`, and that no live run is going to write.
    pub fn finished_periods(&self, times: &TimeRange) -> Option<TimeRange> {
        // A refresh finishes nothing, and a mark on its window would hold up others until that is due.
        let begun = self
            .attempts()
            .filter(|(kind, _)| *kind != RunKind::Refresh);
        let begun = begun.map(|(_, attempt)| attempt.work.window.end);
        let written = self.record.progress.ledger.written_until();
        let finished = begun
            .chain(written)
            .fold(self.covered_until(), Timestamp::max);
        let times = overlap(times, &(ALL_TIME.start..finished))?;
        let periods = self.cq.periods_holding(&times)?;
        Some(periods.start..periods.end.min(finished))
    }

    /// The past from `start` on of which its ledger says nothing.
    pub fn unknown_past(&self, start: Timestamp) -> Ranges<()> {
        let ledger = &self.record.progress.ledger;
        let end = self.pending().map_or(ALL_TIME.end, |one| one.start);
        let end = end.max(self.cq.first_period());
        let mut unknown = Ranges::default();
        unknown.set(&(start..end.min(self.covered_until())), ());
        (ledger.periods.iter()).for_each(|(periods, _)| unknown.clear(&periods));
        (ledger.to_do.iter()).for_each(|(periods, _)| unknown.clear(&periods));
        (self.attempts()).for_each(|(_, attempt)| unknown.clear(&attempt.work.settles));
        unknown
    }

    /// Marks the periods whose rows were not flushed. Returns whether there were any.
    pub fn distrust_written(&mut self) -> bool {
        let written = self.record.progress.ledger.take_written();
        (written.iter()).for_each(|periods| self.mark(periods.clone(), Reason::Crash));
        !written.is_empty()
    }
}
