//! Runs periods once more whose source may not have been whole: points were on their way, or a
//! replica was down or behind.

use std::time::Duration;

use super::Job;
use super::lane::{Attempt, Task};
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Doubt, Fact, Ranges, Reason, Reasons, RunKind, Shape, TimeRange, Timeline, overlap,
};
use crate::engine::clock::Now;
use crate::iotdb::Replicas;
use crate::sql;

/// Periods gather for one call for so many times the time that points are given.
const GATHERING_FACTOR: u32 = 2;

pub(super) struct SecondPass {
    /// The uptime at which the next one begins.
    at: Option<Duration>,
    /// The one under way has the periods before this.
    until: Timestamp,
    /// A replica that is running may lack points before this.
    doubted_until: Timestamp,
}

impl SecondPass {
    /// What an earlier term has left owed has waited long enough.
    pub fn new(timeline: &Timeline) -> Self {
        Self {
            at: (!timeline.owed().is_empty()).then_some(Duration::ZERO),
            until: ALL_TIME.start,
            doubted_until: timeline.lost_points_until(),
        }
    }
}

/// Why the periods of a step from some time on must run again.
pub(super) type Unsure = (Reason, Timestamp);

impl Job {
    /// The start of the first window whose points may still be on their way, if one ends by `end`.
    fn first_unripe(&self, end: Timestamp, grace: Duration, now: Now) -> Option<Timestamp> {
        let ticks = grace.as_nanos() as i64 / self.cq.precision().nanos_per_tick();
        let arrived = Some(Timestamp(now.wall.0.saturating_sub(ticks)))
            .filter(|time| ticks > 0 && *time < end)?;
        let window = (self.cq.schedule().first_ending_after(arrived))
            .and_then(|index| self.cq.schedule().occurrence(index).ok());
        // A backfill's windows may precede BOUNDARY.
        Some(
            window
                .map_or(arrived, |window| window.start)
                .min(self.period_at(arrived)),
        )
    }

    /// For a step that reads up to `end`.
    pub(super) fn unsure(
        &self,
        task: &Task,
        end: Timestamp,
        grace: Duration,
        now: Now,
    ) -> Option<Unsure> {
        match (self.replicas, task) {
            (_, Task::Refresh) => None,
            (Replicas::Behind, _) => Some((Reason::Replica, ALL_TIME.start)),
            (Replicas::NodeDown, _) => Some((Reason::SecondPass, ALL_TIME.start)),
            (_, Task::Scheduled) => Some((Reason::SecondPass, self.first_unripe(end, grace, now)?)),
            // Beyond the windows that are due, a live run is yet to come.
            _ => Some((
                Reason::SecondPass,
                self.first_unripe(end.min(self.due_until(now)?), grace, now)?,
            )),
        }
    }

    /// Call it after a step has been entered. Later windows answer for the periods from `settled` on.
    pub(super) fn expect_second_pass(
        &mut self,
        periods: &TimeRange,
        settled: Timestamp,
        unsure: Option<Unsure>,
    ) {
        let (reason, from) = unsure.unwrap_or((Reason::SecondPass, periods.end));
        if from > periods.start && !self.timeline().owed().is_empty() {
            self.apply(Fact::Passed(
                periods.start..from.min(periods.end).min(settled),
            ));
        }

        let owed = overlap(periods, &(from.max(self.cq.unrunnable().end)..ALL_TIME.end));
        if let Some(owed) = owed.filter(|_| !self.may_read_own_rows) {
            self.second_pass.until = self.second_pass.until.min(owed.start);
            self.apply(Fact::Owed(owed, reason.into()));
        }
    }

    /// Sets the time of the next pass, and begins it at that time.
    pub fn plan_second_pass(&mut self, grace: Duration, now: Now) {
        if self
            .second_pass
            .at
            .take_if(|at| *at <= now.uptime)
            .is_some()
        {
            let unripe = self
                .due_until(now)
                .and_then(|end| self.first_unripe(end, grace, now));
            self.second_pass.until = unripe.unwrap_or(ALL_TIME.end);
        }
        let is_later = |(periods, why): (TimeRange, Reasons)| {
            why.has(Reason::SecondPass) && periods.end > self.second_pass.until
        };
        if self.second_pass.at.is_none() && self.timeline().owed().iter().any(is_later) {
            self.second_pass.at = Some(now.uptime + grace * GATHERING_FACTOR);
        }
    }

    pub(super) fn second_pass_at(&self) -> Option<Duration> {
        self.second_pass.at
    }

    /// Those of some owed periods that may run now.
    pub(super) fn runnable(
        &self,
        periods: TimeRange,
        reasons: Reasons,
        now: Now,
    ) -> Option<TimeRange> {
        let may_be_late = (self.unanswered.as_ref()).is_some_and(|late| late.1 > now.uptime);
        let end = match reasons {
            _ if self.replicas == Replicas::Behind => return None,
            _ if !reasons.is_precaution() => periods.end,
            _ if !self.replicas.are_whole() => return None,
            _ if reasons.has(Reason::Replica)
                || (reasons.has(Reason::LateCall) && !may_be_late) =>
            {
                periods.end
            }
            _ if reasons.has(Reason::SecondPass) => self.second_pass.until,
            _ => return None,
        };
        Some(periods.start..periods.end.min(end)).filter(|rest| !rest.is_empty())
    }

    /// Whether running again may take away a row, which a plain call would leave.
    pub(super) fn may_lose_rows(&self, attempt: &Attempt) -> bool {
        let Task::Rerun(reasons, _) = attempt.task else {
            return false;
        };
        let query_body = &self.cq_for(attempt.query).definition().query_body;
        let (filters, grouping) = (sql::filters(query_body), sql::grouping(query_body));
        // Raw points are added, the rows of another CQ change, and tags move.
        filters.has_having
            || (filters.has_where && reasons.has(Reason::Upstream))
            || grouping.has_no_history
            || grouping.may_rename_rows
    }

    /// A call would put what a replica that is behind gives over rows that are there.
    pub(super) fn must_wait_for_replicas(&self, kind: RunKind) -> bool {
        let overlaps = || {
            self.pending()
                .is_some_and(|window| window.start < self.covered_until())
        };
        self.replicas == Replicas::Behind
            && (kind != RunKind::Scheduled
                || self.may_read_own_rows
                || (!self.can_leave_rows_out() && overlaps()))
    }

    fn can_leave_rows_out(&self) -> bool {
        self.cq.has_separate_periods() && !self.cq.has_sliding_buckets()
    }

    /// A live window leaves the rows of earlier windows for later, where a replica may lack points.
    pub(super) fn spare_earlier_rows(&mut self, attempt: &mut Attempt) {
        if self.replicas == Replicas::Single
            || attempt.task != Task::Scheduled
            || !self.can_leave_rows_out()
        {
            return;
        }
        let (first, periods) = (
            self.cq.first_new_period(&attempt.work.window),
            &mut attempt.work.periods,
        );
        let spared = periods.start..first.clamp(periods.start, periods.end);
        if self.replicas == Replicas::Behind || self.timeline().lost_points(&spared).is_some() {
            periods.start = spared.end;
            self.expect_second_pass(
                &spared,
                spared.end,
                Some((Reason::SecondPass, spared.start)),
            );
        }
    }

    /// The first periods from `start` on that a replica may give with fewer points than their rows have.
    pub(super) fn may_copy_a_loss(&self, attempt: &Attempt, start: Timestamp) -> Option<TimeRange> {
        let (task, work, cq) = (&attempt.task, &attempt.work, self.cq_for(attempt.query));
        let is_repeat =
            matches!(task, Task::Rerun(..) | Task::Backfill(_)) && !self.is_forced(task);
        // While a node is down, the others have what it has lost, but not what they lost earlier.
        let end = match self.replicas {
            _ if !is_repeat || *cq.shape() == Shape::Total => return None,
            Replicas::Whole => work.periods.end,
            Replicas::NodeDown => work.periods.end.min(self.second_pass.doubted_until),
            Replicas::Single | Replicas::Behind => return None,
        };
        let lost = self.timeline().lost_points(&(start..end.max(start)))?;
        Some(match cq.has_separate_periods() {
            true => {
                // The doubt may be from another schedule, and begin inside a period.
                let first = cq.period_of(lost.start);
                let start = first.start.max(start);
                start
                    ..lost
                        .end
                        .max(first.end)
                        .min(work.settles.end)
                        .min(self.query_at(start).1)
            }
            false => start..work.settles.end,
        })
    }

    pub fn note_returned_replica(&mut self) {
        self.second_pass.doubted_until = self.timeline().lost_points_until();
    }

    /// Takes back the doubts of the last outage. Returns whether there were any.
    pub fn trust_stopped_replica(&mut self) -> bool {
        let latest = self.second_pass.doubted_until..ALL_TIME.end;
        let is_doubted = self.timeline().lost_points(&latest).is_some();
        if is_doubted {
            self.apply(Fact::Vouched(latest));
        }
        is_doubted
    }

    /// Has the rows that a crash may have cost compared, and not written over.
    pub fn doubt_unflushed_points(&mut self) {
        let owed = self.timeline().owed().iter();
        let lost = owed.filter(|(_, why)| why.has(Reason::Crash) && !why.has(Reason::Replica));
        for (periods, _) in Vec::from_iter(lost) {
            self.apply(Fact::Doubted(periods, Doubt::LostPoints));
        }
    }

    /// The node that is down may lack points from before this term. After a clean stop it has none
    /// that the others lack, so a second pass could only make these rows worse.
    pub fn doubt_unseen_past(
        &mut self,
        term_start: Timestamp,
        written: &TimeRange,
        is_clean: bool,
        grace: Duration,
        now: Now,
    ) {
        let end = self.period_at(term_start).min(written.end);
        let past = written.start
            ..self
                .first_unripe(end, grace, now)
                .map_or(end, |time| time.min(end));
        if !past.is_empty() && self.doubt_replicas_points(&past, &past) && is_clean {
            self.apply(Fact::Passed(past));
        }
    }

    /// A replica may come back without the points of the `lost` times. The rows that are computed
    /// before then are the better ones. Returns whether there may be any `among` these periods.
    pub fn doubt_replicas_points(&mut self, lost: &TimeRange, among: &TimeRange) -> bool {
        let mut doubted = Ranges::default();
        let holding = overlap(lost, &(among.start..ALL_TIME.end))
            .and_then(|times| self.cq.periods_holding(&times));
        (holding.and_then(|periods| overlap(&periods, among)).iter())
            .for_each(|periods| doubted.set(periods, ()));
        doubted.clear(&(ALL_TIME.start..self.known_from()));
        for (stale, _) in
            (self.timeline().owed().iter()).filter(|(_, why)| why.has(Reason::Replica))
        {
            doubted.clear(&stale);
        }
        doubted
            .iter()
            .for_each(|(periods, ())| self.apply(Fact::Doubted(periods, Doubt::LostPoints)));
        !doubted.is_empty()
    }
}
