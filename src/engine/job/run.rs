//! Takes a lane's work through the planner's steps, and enters what comes of them in the ledger.

use std::sync::Arc;
use std::time::Duration;

use tracing::{debug, info, warn};

use super::Job;
use super::lane::{Attempt, Flight, Task};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    BackfillState, Expiry, PeriodState, Reason, Run, RunKind, RunResult, TimeRange, Ttls, overlap,
};
use crate::engine::clock::Now;
use crate::engine::nodes::Ticket;
use crate::iotdb::Outcome;
use crate::wire::{Endpoint, TExecuteCQ};

const BACKOFF_FIRST: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(20);
/// Somebody is waiting for a backfill, so unlike other runs it gives up.
const BACKFILL_ATTEMPTS_MAX: u32 = 6;
/// A call of this long makes its CQ a slow one.
const SLOW_CALL: Duration = Duration::from_secs(1);
/// For a call that isn't a live one, whose rows stay in doubt for as long as it may run.
const SIDE_TIMEOUT_MAX: Duration = Duration::from_secs(3_600);
/// Runs of CQs that fire more often than this are logged at debug level only.
const LOGGED_INTERVAL_MIN_MS: u64 = 60_000;

/// How a call ended.
pub struct Ending {
    pub outcome: Outcome,
    pub node: (Endpoint, Arc<str>),
    pub took: Duration,
    /// In [0, 1).
    pub jitter: f64,
}

/// What the rest of the engine must know of a step.
#[derive(Default)]
pub struct Progressed {
    pub expired: Option<Run>,
    pub ended: Option<Run>,
    /// The kind of run, the periods and the rows' times of a call that succeeded.
    pub wrote: Option<(RunKind, TimeRange, TimeRange)>,
    /// Those of its periods that had been acknowledged as a gap.
    pub acknowledged: Vec<TimeRange>,
    /// Those that may have rows from an earlier run, which this one need not have replaced.
    pub ran_before: Vec<TimeRange>,
}

impl Job {
    pub fn expiry(&self, force: bool, now: Now) -> Expiry {
        let mut ttls = self.notes().ttls;
        ttls.source_ms.take_if(|_| force);
        // A clock that has stepped back doesn't bring expired points back.
        let ran = (ttls != Ttls::default()).then(|| self.last_due()).flatten();
        let now = ran.map_or(now.wall, |due| due.max(now.wall));
        Expiry { ttls, now }
    }

    pub(super) fn is_forced(&self, task: &Task) -> bool {
        matches!(task, Task::Backfill(range) if self.record.backfill(range).is_some_and(|one| one.force))
    }

    pub fn timeout(&self, kind: RunKind, window_ms: u64, min_timeout: Duration) -> Duration {
        let window = Duration::from_millis(window_ms);
        let pace = self.record.steering.refresh_ms.map(Duration::from_millis);
        min_timeout.max(match kind {
            RunKind::Scheduled => window,
            RunKind::Refresh => pace.unwrap_or_default().min(SIDE_TIMEOUT_MAX),
            RunKind::Backfill | RunKind::Rerun => window.min(SIDE_TIMEOUT_MAX),
        })
    }

    /// Takes the lane's next step, and returns its call if it has one, which is to go as `ticket`.
    pub fn step(
        &mut self,
        kind: RunKind,
        new: Option<Box<Attempt>>,
        (ticket, min_timeout): (Ticket, Duration),
        now: Now,
    ) -> (Progressed, Option<TExecuteCQ>) {
        let mut progressed = Progressed::default();
        let begun = self.lane_mut(kind).attempt.take().or(new.map(|new| *new));
        let Some(mut attempt) = begun.or_else(|| self.begin(kind, self.record.progress.next, now))
        else {
            self.rest_refresh(now.wall, now);
            return (progressed, None);
        };
        let until = match &attempt.task {
            // Also in a window that has ended, whose sliding buckets the open one takes further.
            Task::Refresh => now.wall,
            task => self.until(task, now),
        };
        // A retry keeps its window, even if the clock or the ledger has gone back since.
        let until = until.max(attempt.periods.end);
        let reach = self.record.progress.ledger.reach;
        let until = (reach.filter(|_| kind != RunKind::Refresh)).map_or(until, |at| at.max(until));
        let expiry = self.expiry(self.is_forced(&attempt.task), now);
        attempt.work.span_ticks_max = self.pace.span_in_window();
        let step = self.cq.plan(&attempt.work, until, expiry);
        if step.expired_until > attempt.work.periods.start {
            progressed.expired = self.expire(&mut attempt, step.expired_until, expiry, now);
        }
        let Some(call) = step.call else {
            progressed.ended = self.advance(kind, attempt, step.end, now);
            return (progressed, None);
        };
        let periods = step.start..step.end;
        let may_be_undone = kind != RunKind::Refresh && self.late_call_may_write(&call.rows, now);
        let timeout = self.timeout(kind, attempt.work.window.timeout_ms, min_timeout);
        // Its rows stay in doubt for as long as it may run.
        let timeout = match call.is_partial && self.cq.has_sliding_buckets() {
            true => timeout.min(min_timeout.max(SIDE_TIMEOUT_MAX)),
            false => timeout,
        };
        let timeout = call.time_left.map_or(timeout, |left| left.min(timeout));
        if self.cq.has_sliding_buckets() && call.end > self.covered_until() {
            self.record.progress.ledger.reach = reach.max(Some(call.end));
        }
        self.sent_until = self.sent_until.max(call.end);
        attempt.flight = Some(Flight {
            ticket,
            periods,
            rows: call.rows,
            is_partial: call.is_partial,
            is_merged: call.is_merged,
            span_ticks: call.end.0.saturating_sub(call.start.0),
            until,
            may_be_undone,
            deadline: now.uptime.saturating_add(timeout),
        });
        let zone_id = attempt.work.zone().wire_id().to_owned();
        self.lane_mut(kind).attempt = Some(attempt);
        let definition = self.cq.definition();
        let request = TExecuteCQ {
            query_body: call.query_body,
            start_time: call.start.0,
            end_time: call.end.0,
            timeout: i64::try_from(timeout.as_millis()).unwrap_or(i64::MAX),
            zone_id,
            cq_id: definition.id.clone(),
            username: definition.user.clone(),
        };
        (progressed, Some(request))
    }

    fn begin(&self, kind: RunKind, next: Index, now: Now) -> Option<Attempt> {
        Some(match kind {
            RunKind::Refresh => Attempt::new(Task::Refresh, self.cq.open(next, now.wall)?),
            _ => Attempt::new(Task::Scheduled, self.cq.scheduled(self.pending()?)),
        })
    }

    /// Records the periods before `until` as expired, where that leaves them without a right row.
    fn expire(
        &mut self,
        attempt: &mut Attempt,
        mut until: Timestamp,
        expiry: Expiry,
        now: Now,
    ) -> Option<Run> {
        let (work, oldest) = (&mut attempt.work, self.cq.oldest(expiry));
        let (from, covered) = (work.periods.start, self.covered_until());
        let is_all = until >= work.periods.end && work.window.end <= oldest;
        // The periods whose rows are known to be out of date, and those that may have no row.
        let (outdated, owed) = match attempt.task.clone() {
            Task::Refresh => return None,
            Task::Scheduled => {
                let first = self.cq.first_new_period(&work.window);
                // Years of windows may have expired, and all go at once.
                let intact = self
                    .cq
                    .schedule()
                    .first_ending_after(oldest)
                    .filter(|_| is_all);
                if let Some(next) = intact
                    .zip(self.first_after(now.wall))
                    .map(|(a, b)| a.min(b))
                {
                    self.record.progress.next =
                        Index(next.0.saturating_sub(1)).max(work.window.index);
                    until = self.pending().map_or(until, |last| last.end.max(until));
                }
                // Even a backfill has only begun the buckets that slide.
                let begun_until = match self.cq.has_sliding_buckets() {
                    true => until,
                    false => covered.min(until),
                };
                (first.max(from)..begun_until, covered.max(from)..until)
            }
            // Whoever asked for it doubts the rows that are there.
            Task::Backfill(range) => {
                let periods = from.max(range.start)..until.min(range.end);
                (periods.clone(), periods)
            }
            Task::Rerun(reason, end) => {
                if let Some(intact) = self.cq.first_intact_start(oldest).filter(|_| is_all) {
                    work.settles.end = work.settles.end.max(intact.min(end));
                    until = until.max(work.settles.end);
                }
                let periods = from..until.min(end);
                match reason.doubts_rows() {
                    true => (periods.clone(), periods),
                    false => (from..from, periods),
                }
            }
        };
        let ledger = &mut self.record.progress.ledger;
        ledger.record(&outdated, PeriodState::Expired);
        ledger.record_unwritten(&owed, PeriodState::Expired);
        let both = if outdated.is_empty() {
            owed.start
        } else {
            outdated.start
        }..owed.end.max(outdated.end);
        let lost = ledger
            .ranges(PeriodState::Expired)
            .find_map(|one| overlap(&one, &both))?;
        warn!(cq = ?self.id(), periods = %self.describe(&lost), "not run, because a TTL has removed points");
        Some(Run::without_call(
            attempt.task.kind(),
            RunResult::Expired,
            &lost,
            now.wall,
        ))
    }

    pub fn end_call(&mut self, ticket: Ticket, ending: Ending, now: Now) -> Option<Progressed> {
        let is_it =
            |attempt: &Attempt| (attempt.flight.as_ref()).is_some_and(|one| one.ticket == ticket);
        let (kind, _) = self.attempts().find(|(_, attempt)| is_it(attempt))?;
        let mut attempt = self.lane_mut(kind).attempt.take()?;
        let flight = attempt.flight.take()?;
        attempt.took += ending.took;
        let is_slow = ending.took >= SLOW_CALL;
        if matches!(ending.outcome, Outcome::Unreachable(_)) {
            self.note_unanswered(kind, &flight);
        }
        if let Some(cause) = ending.outcome.into_error() {
            // A quick failure doesn't show that the query is quick.
            self.is_slow = self.is_slow.max(Some(is_slow));
            self.notes_mut().avoid = Some(ending.node.0);
            let mut run = attempt.run(RunResult::Failed, Some(ending.node.1), now);
            run.error = Some(cause.as_str().into());
            self.fail(attempt, &flight, cause, ending.jitter, now);
            let ended = Some(run);
            return Some(Progressed {
                ended,
                ..Progressed::default()
            });
        }
        self.is_slow = Some(is_slow);
        self.pace.succeeded(flight.span_ticks, ending.took);
        if let Some(notes) = &mut self.notes {
            notes.avoid = None;
        }
        let acknowledged = self
            .record
            .progress
            .ledger
            .ranges(PeriodState::Acknowledged);
        let acknowledged = acknowledged
            .filter_map(|one| overlap(&one, &flight.periods))
            .collect();
        let ran_before = match attempt.task {
            // A DataNode that has lost rows may have lost their points too.
            Task::Refresh | Task::Rerun(Reason::Crash | Reason::LateCall, _) => Vec::new(),
            Task::Rerun(Reason::Repair, _) => vec![flight.periods.clone()],
            Task::Scheduled | Task::Rerun(Reason::Replace, _)
                if self.record.steering.refresh_ms.is_some() =>
            {
                vec![flight.periods.clone()]
            }
            _ => self.ran_before(&flight.periods),
        };
        if kind != RunKind::Refresh {
            self.record_rows(kind, &flight);
            // A refresh that was held up must not overwrite these rows with older figures.
            if let Some(refresh) = &mut self.lanes[RunKind::Refresh as usize] {
                refresh.attempt.take_if(|attempt| attempt.flight.is_none());
                refresh
                    .attempt
                    .iter_mut()
                    .for_each(|attempt| attempt.is_stale = true);
            }
        }
        attempt.node = Some(ending.node.1);
        let ended = self.advance(kind, attempt, flight.periods.end, now);
        if flight.may_be_undone {
            self.mark(flight.periods.clone(), Reason::LateCall);
        }
        Some(Progressed {
            expired: None,
            ended,
            wrote: Some((kind, flight.periods, flight.rows)),
            acknowledged,
            ran_before,
        })
    }

    fn record_rows(&mut self, kind: RunKind, flight: &Flight) {
        let TimeRange { start, mut end } = flight.periods;
        // Live windows have moved on meanwhile, and have recorded what became of the cut buckets.
        let schedule = self.cq.schedule();
        if flight.is_partial
            && self.covered_until() > flight.until
            && let Some(index) = schedule.first_ending_after(flight.until)
            && let Ok(window) = schedule.occurrence(index)
        {
            end = self.cq.first_new_period(&window).clamp(start, end);
        }
        // Near a month's end, windows of several days start in what follows a trailing window's
        // last row. A crash loses nothing there, and must not have them all run again.
        let rows_end = (self.ahead(1).map(|following| following.start))
            .filter(|_| kind == RunKind::Scheduled && self.cq.schedule().is_trailing())
            .filter(|following| (flight.rows.end..end).contains(following))
            .unwrap_or(end);
        let ledger = &mut self.record.progress.ledger;
        let done =
            |old: Option<PeriodState>| old.filter(|old| old.has_rows()).or(Some(PeriodState::Done));
        ledger.periods.change(&(rows_end..end), done);
        ledger.by_earlier_query.clear(&(start..end));
        ledger.record(&(start..rows_end), PeriodState::Written);
    }

    fn fail(&mut self, attempt: Attempt, flight: &Flight, cause: String, jitter: f64, now: Now) {
        let (kind, window) = (attempt.task.kind(), self.describe(&attempt.periods));
        let failures = self.lane_mut(kind).failures.saturating_add(1);
        if failures.is_power_of_two() {
            warn!(cq = ?self.id(), ?kind, %window, failures, ?cause, "a run failed");
        }
        if flight.is_merged {
            self.pace.split(flight.span_ticks);
        } else if let Task::Backfill(range) = &attempt.task
            && failures >= BACKFILL_ATTEMPTS_MAX
        {
            let periods = overlap(&attempt.work.settles, range).unwrap_or(range.start..range.start);
            self.record
                .progress
                .ledger
                .record_unwritten(&periods, PeriodState::Failed);
            self.lanes[kind as usize] = None;
            let cause = format!("window {window} failed {failures} times: {cause}");
            return self.end_backfill(range, BackfillState::GaveUp(cause));
        }
        let doubled = BACKOFF_FIRST.saturating_mul(2u32.saturating_pow(failures - 1));
        let lane = self.lane_mut(kind);
        lane.rests_until = now.uptime + doubled.min(BACKOFF_MAX).mul_f64(0.5 + jitter / 2.0);
        (lane.failures, lane.error, lane.rests_until_wall) = (failures, Some(cause), None);
        // The next refresh reaches further, and merged windows are merged anew.
        lane.attempt =
            Some(attempt).filter(|one| kind != RunKind::Refresh && one.work.windows == 1);
    }

    /// Moves the work on to `end`. Returns its run if it has ended, and has made a call.
    fn advance(
        &mut self,
        kind: RunKind,
        mut attempt: Attempt,
        end: Timestamp,
        now: Now,
    ) -> Option<Run> {
        let failures = self.lanes[kind as usize]
            .take()
            .map_or(0, |lane| lane.failures);
        let work = &mut attempt.work;
        work.periods.start = end;
        let has_ended = work.periods.is_empty();
        let settled = work.settles.start..match has_ended {
            true => work.settles.end,
            false if work.periods.end <= work.settles.end => end.max(work.settles.start),
            false => work.settles.start,
        };
        work.settles.start = settled.end;
        let (window, windows) = (work.window, work.windows);
        match &attempt.task {
            Task::Rerun(..) | Task::Refresh if attempt.is_stale => return None,
            Task::Rerun(reason, _) => {
                self.record.progress.ledger.to_do.clear(&settled);
                if has_ended && attempt.node.is_some() {
                    let (cq, execution) = (self.id(), window.execution.0);
                    debug!(?cq, execution, ?reason, window = %self.describe(&attempt.periods), "ran again");
                }
            }
            Task::Backfill(range) => {
                if let Some(backfill) = self.record.backfill_mut(range) {
                    backfill.at = settled.end;
                    if has_ended && window.end > range.start {
                        backfill.done =
                            (backfill.done + windows).min(backfill.total.saturating_sub(1));
                    }
                    if settled.end >= range.end {
                        backfill.done = backfill.total;
                        self.end_backfill(range, BackfillState::Finished);
                    }
                }
            }
            Task::Scheduled if has_ended => {
                self.record.progress.next.0 += windows;
                let covered = self.covered_until();
                (self.record.progress.ledger.reach).take_if(|reach| *reach <= covered);
                let (cq, index) = (self.id(), window.index.0);
                if attempt.node.is_some()
                    && (failures > 0 || window.timeout_ms >= LOGGED_INTERVAL_MIN_MS)
                {
                    info!(?cq, index, window = %self.describe(&attempt.periods), failures, "ran");
                } else if attempt.node.is_some() {
                    debug!(?cq, index, window = %self.describe(&attempt.periods), "ran");
                }
            }
            Task::Refresh if has_ended => match self.begin(kind, Index(window.index.0 + 1), now) {
                Some(open) => self.lane_mut(kind).attempt = Some(open),
                None => self.rest_refresh(attempt.periods.end, now),
            },
            Task::Scheduled | Task::Refresh => {}
        }
        if !has_ended {
            self.lane_mut(kind).attempt = Some(attempt);
            return None;
        }
        let node = attempt.node.take()?;
        Some(Run {
            windows,
            ..attempt.run(RunResult::Succeeded, Some(node), now)
        })
    }

    fn rest_refresh(&mut self, refreshed_until: Timestamp, now: Now) {
        let ms = self.record.steering.refresh_ms.unwrap_or(0);
        let ticks_per_ms = self.cq.precision().ticks_per_second() / 1_000;
        let ticks = i64::try_from(ms)
            .ok()
            .and_then(|ms| ms.checked_mul(ticks_per_ms));
        let lane = self.lane_mut(RunKind::Refresh);
        lane.rests_until = now.uptime.saturating_add(Duration::from_millis(ms));
        lane.rests_until_wall = ticks
            .and_then(|ticks| refreshed_until.0.checked_add(ticks))
            .map(Timestamp);
    }

    pub fn end_backfill(&mut self, range: &TimeRange, state: BackfillState) {
        if let Some(backfill) = self.record.backfill_mut(range) {
            info!(cq = ?self.cq.id(), done = backfill.done, ?state, "a backfill has ended");
            backfill.state = state;
        }
    }

    pub fn describe(&self, range: &TimeRange) -> String {
        self.cq.schedule().describe(range.start, range.end)
    }
}

impl Task {
    fn kind(&self) -> RunKind {
        match self {
            Self::Scheduled => RunKind::Scheduled,
            Self::Backfill(_) => RunKind::Backfill,
            Self::Rerun(..) => RunKind::Rerun,
            Self::Refresh => RunKind::Refresh,
        }
    }
}

impl Attempt {
    fn run(&mut self, result: RunResult, node: Option<Arc<str>>, now: Now) -> Run {
        Run {
            node,
            attempts: 1,
            duration_ms: std::mem::take(&mut self.took).as_millis() as u64,
            ..Run::without_call(self.task.kind(), result, &self.periods, now.wall)
        }
    }
}
