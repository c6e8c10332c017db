//! Enters what has come of a call in the timeline, and moves its lane on.

use std::sync::Arc;
use std::time::Duration;

use tracing::{debug, info, warn};

use super::Job;
use super::lane::{Attempt, Flight, Task};
use crate::calendar::{Index, Timestamp};
use crate::cq::{
    ALL_TIME, BackfillState, Fact, Origin, PeriodState, Query, Reason, Run, RunKind, RunResult,
    Shape, TimeRange, overlap,
};
use crate::engine::clock::Now;
use crate::engine::key::Ticket;
use crate::iotdb::{Outcome, Replicas};
use crate::wire::Endpoint;

const BACKOFF_FIRST: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(20);
/// Somebody is waiting for a backfill, so unlike other runs it gives up.
const BACKFILL_ATTEMPTS_MAX: u32 = 6;
/// A call of this long makes its CQ a slow one.
const SLOW_CALL: Duration = Duration::from_secs(1);
/// Runs of CQs that fire more often than this are logged at debug level only.
const LOGGED_INTERVAL_MIN_MS: u64 = 60_000;

/// Where a call ended, and after how long.
pub struct Ending {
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
    pub wrote: Option<Wrote>,
}

/// A step that succeeded.
pub struct Wrote {
    pub kind: RunKind,
    pub periods: TimeRange,
    /// The times of the rows that its readers have yet to learn of.
    pub rows: TimeRange,
    /// Whether it corrects the past, so that its readers compare before they write.
    pub is_correction: bool,
    pub origin: Option<Origin>,
    pub is_forced: bool,
    /// Those of its periods that had been acknowledged as a gap.
    pub acknowledged: Vec<TimeRange>,
}

impl Job {
    /// Takes a call's attempt out of its lane.
    pub(super) fn land(
        &mut self,
        ticket: Ticket,
        ending: &Ending,
    ) -> Option<(RunKind, Attempt, Flight)> {
        let is_it =
            |attempt: &Attempt| (attempt.flight.as_ref()).is_some_and(|one| one.ticket == ticket);
        let (kind, _) = self.attempts().find(|(_, attempt)| is_it(attempt))?;
        let mut attempt = self.lane_mut(kind).attempt.take()?;
        attempt.took += ending.took;
        let flight = attempt.flight.take()?;
        Some((kind, attempt, flight))
    }

    pub fn end_call(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        ending: Ending,
        now: Now,
    ) -> Option<Progressed> {
        let (kind, mut attempt, flight) = self.land(ticket, &ending)?;
        if matches!(outcome, Outcome::Unreachable(_)) {
            self.note_unanswered(kind, &flight);
        } else if flight.has_parts && outcome != Outcome::Succeeded {
            self.note_unreported(&flight.rows);
        }
        if let Some(cause) = outcome.into_error() {
            return Some(self.fail(attempt, &flight, cause, ending, now));
        }
        self.is_slow = Some(ending.took >= SLOW_CALL);
        if attempt.work.windows == 1 && !flight.is_merged {
            self.pace.note_single(ending.took);
        }
        self.pace.succeeded(flight.span_ticks, ending.took);
        let wrote = self.wrote(&attempt.task, flight.periods.clone(), flight.rows.clone());
        self.narrow_clearances(&attempt.task, &flight.rows);
        let is_whole = attempt.only.is_empty();
        // A refresh, and FILL in a window's first bucket, write rows that other runs answer for.
        if attempt.query == Query::Current
            && is_whole
            && !self.timeline().earlier_queries().is_empty()
        {
            self.apply(Fact::QueryApplied(flight.rows.start..flight.periods.end));
        }
        if !is_whole {
            self.apply(Fact::Unflushed(flight.periods.clone()));
        } else if kind != RunKind::Refresh {
            self.record_rows(kind, attempt.query, &flight);
            self.doubt_first_fill(&attempt);
            self.overtake_refresh();
        }
        attempt.node = Some(ending.node.1);
        let settled = attempt.work.settles.end;
        let ended = self.advance(kind, attempt, flight.periods.end, now);
        if kind != RunKind::Refresh && is_whole {
            self.expect_second_pass(&flight.periods, settled, flight.unsure);
        }
        if flight.may_be_undone {
            self.mark(flight.periods, Reason::LateCall);
        }
        Some(Progressed {
            expired: None,
            ended,
            wrote: Some(wrote),
        })
    }

    /// Call it before the timeline learns of the step.
    pub(super) fn wrote(&self, task: &Task, periods: TimeRange, rows: TimeRange) -> Wrote {
        let acknowledged = self.timeline().ranges(PeriodState::Acknowledged);
        let is_correction = match task {
            Task::Backfill(_) => true,
            Task::Rerun(reasons, _) => reasons.need_revision(),
            Task::Scheduled | Task::Refresh => false,
        };
        Wrote {
            kind: task.kind(),
            origin: self
                .origin_of(task, &periods)
                .filter(|_| is_correction)
                .cloned(),
            is_forced: self.is_forced(task),
            acknowledged: acknowledged
                .filter_map(|one| overlap(&one, &periods))
                .collect(),
            is_correction,
            periods,
            rows,
        }
    }

    /// Who has asked for a task's work on these periods.
    pub fn origin_of(&self, task: &Task, periods: &TimeRange) -> Option<&Origin> {
        match self.backfill_of(task) {
            Some(backfill) => backfill.revision.origin.as_ref(),
            None => Some(&self.timeline().asked_for(periods)?.origin),
        }
    }

    /// A refresh that was held up must not overwrite final rows with older figures.
    pub(super) fn overtake_refresh(&mut self) {
        if let Some(refresh) = &mut self.lanes[RunKind::Refresh as usize] {
            refresh.attempt.take_if(|attempt| attempt.flight.is_none());
            refresh
                .attempt
                .iter_mut()
                .for_each(|attempt| attempt.is_stale = true);
        }
    }

    fn record_rows(&mut self, kind: RunKind, query: Query, flight: &Flight) {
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
        let query = if query == Query::Unknown {
            Query::Current
        } else {
            query
        };
        self.apply(Fact::Ran(start..end, rows_end, query));
        // While a node is down, another may give points that it will be without.
        if ![flight.replicas, self.replicas].contains(&Replicas::NodeDown) {
            self.apply(Fact::Vouched(start..end));
        }
        if *self.cq.shape() == Shape::Total {
            self.apply(Fact::Confirmed(ALL_TIME));
        }
    }

    /// The window that would fill the first row of a rerun had another query, and stopped short of it.
    fn doubt_first_fill(&mut self, attempt: &Attempt) {
        let start = attempt.periods.start;
        let Task::Rerun(reasons, _) = attempt.task else {
            return;
        };
        let before = self.query_at(Timestamp(start.0.saturating_sub(1))).0;
        let is_cut_off = matches!(before, Query::Earlier(_)) && before != attempt.query;
        if is_cut_off
            && (reasons.has(Reason::Clock) || reasons.has(Reason::Crash))
            && self.cq.looks_back()
            && attempt.work.window.start == start
        {
            self.apply(Fact::Became(self.cq.period_of(start), PeriodState::Partial));
        }
    }

    pub(super) fn fail(
        &mut self,
        mut attempt: Attempt,
        flight: &Flight,
        cause: String,
        ending: Ending,
        now: Now,
    ) -> Progressed {
        // A quick failure doesn't show that the query is quick.
        self.is_slow = self.is_slow.max(Some(ending.took >= SLOW_CALL));
        let mut run = attempt.run(RunResult::Failed, Some(ending.node.1), now);
        run.error = Some(cause.as_str().into());
        let (kind, window) = (attempt.task.kind(), self.describe(&attempt.periods));
        let lane = self.lane_mut(kind);
        lane.avoid = Some(ending.node.0);
        let failures = lane.failures.saturating_add(1);
        if failures.is_power_of_two() {
            warn!(cq = ?self.id(), ?kind, %window, failures, ?cause, "a run failed");
        }
        if flight.is_merged {
            self.pace.split(flight.span_ticks);
        }
        match &attempt.task {
            Task::Backfill(range) if !flight.is_merged && failures >= BACKFILL_ATTEMPTS_MAX => {
                let periods = overlap(&attempt.work.settles, range);
                let periods = periods.filter(|_| self.undoes(&attempt.task).is_none());
                periods
                    .into_iter()
                    .for_each(|one| self.apply(Fact::Missed(one, PeriodState::Failed)));
                self.lanes[kind as usize] = None;
                let cause = format!("window {window} failed {failures} times: {cause}");
                self.end_backfill(range, BackfillState::GaveUp(cause));
            }
            _ => {
                self.lane_mut(kind).failures = failures;
                self.back_off(attempt, cause, ending.jitter, now);
            }
        }
        Progressed {
            ended: Some(run),
            ..Progressed::default()
        }
    }

    pub(super) fn back_off(&mut self, attempt: Attempt, cause: String, jitter: f64, now: Now) {
        let kind = attempt.task.kind();
        // An older window would write over the total of a newer one.
        let takes_latest = *self.cq.shape() == Shape::Total && kind != RunKind::Scheduled;
        let lane = self.lane_mut(kind);
        let doubled =
            BACKOFF_FIRST.saturating_mul(2u32.saturating_pow(lane.failures.saturating_sub(1)));
        lane.rests_until = now.uptime + doubled.min(BACKOFF_MAX).mul_f64(0.5 + jitter / 2.0);
        (lane.error, lane.rests_until_wall) = (Some(cause), None);
        // The next refresh reaches further, and merged windows are merged anew.
        lane.attempt = Some(attempt)
            .filter(|one| kind != RunKind::Refresh && one.work.windows == 1 && !takes_latest);
    }

    /// Moves the work on to `end`. Returns its run if it has ended, and has made a call.
    pub(super) fn advance(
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
            Task::Rerun(..) | Task::Refresh if attempt.is_stale => {
                self.use_clearance(&attempt.task, end, true);
                return None;
            }
            Task::Rerun(reasons, owed_end) => {
                self.use_clearance(&attempt.task, settled.end, settled.end >= *owed_end);
                self.apply(Fact::Settled(settled));
                if has_ended && attempt.node.is_some() {
                    let (cq, execution, reason) =
                        (self.id(), window.execution.0, reasons.gravest());
                    match reason {
                        Reason::SecondPass => {
                            debug!(?cq, window = %self.describe(&attempt.periods), "made its second pass")
                        }
                        _ => {
                            debug!(?cq, execution, ?reason, window = %self.describe(&attempt.periods), "ran again")
                        }
                    }
                }
            }
            Task::Backfill(range) => {
                let is_over = settled.end >= range.end;
                self.use_clearance(&attempt.task, settled.end, is_over);
                if let Some(mut backfill) = self.timeline().backfill(range).cloned() {
                    backfill.at = settled.end;
                    if is_over {
                        backfill.done = backfill.total;
                    } else if has_ended && window.end > range.start {
                        backfill.done =
                            (backfill.done + windows).min(backfill.total.saturating_sub(1));
                    }
                    self.apply(Fact::Backfill(backfill));
                    if is_over {
                        self.end_backfill(range, BackfillState::Finished);
                    }
                }
            }
            Task::Scheduled if has_ended => {
                self.record.progress.next.0 += windows;
                if !self.clearances.is_empty() {
                    let is_over = self
                        .pending()
                        .is_none_or(|next| next.start >= self.timeline().final_until());
                    self.use_clearance(&attempt.task, settled.end, is_over);
                }
                if self
                    .timeline()
                    .reach()
                    .is_some_and(|reach| reach <= self.covered_until())
                {
                    self.apply(Fact::Reached(None));
                }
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

    pub(super) fn rest_refresh(&mut self, refreshed_until: Timestamp, now: Now) {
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
        if let Some(mut backfill) = self.timeline().backfill(range).cloned() {
            info!(cq = ?self.id(), done = backfill.done, ?state, "a backfill has ended");
            backfill.state = state;
            self.apply(Fact::Backfill(backfill));
        }
    }
}
