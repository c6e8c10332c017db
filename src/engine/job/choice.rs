//! Which of a job's lanes calls next, and with what work.

use std::time::Duration;

use tracing::warn;

use super::lane::{Attempt, Task};
use super::{Alarm, Job};
use crate::calendar::{Index, Occurrence, Timestamp};
use crate::cq::{
    PeriodState, Policy, Query, Reason, Reasons, Run, RunKind, RunResult, Shape, TimeRange, Work,
};
use crate::engine::clock::Now;
use crate::engine::key::Class;
use crate::wire::Endpoint;

impl Alarm {
    fn add(&mut self, wall: Option<Timestamp>, uptime: Option<Duration>) {
        self.wall = self.wall.into_iter().chain(wall).min();
        self.uptime = self.uptime.into_iter().chain(uptime).min();
    }
}

pub enum Next {
    /// With the attempt, if it is a new one that had to be searched for.
    Call(RunKind, Class, Option<Box<Attempt>>),
    Wait(Alarm),
}

/// The time whose points some work reads.
pub(super) fn reads(work: &Work) -> TimeRange {
    work.periods.start.max(work.window.start)..work.window.end
}

impl Job {
    /// `must_wait` says whether another CQ has yet to write in a range of time.
    pub fn next(&self, now: Now, must_wait: impl Fn(&TimeRange) -> bool) -> Next {
        let mut alarm = Alarm {
            wall: None,
            uptime: self.second_pass_at(),
        };
        let is_calling = |kind| self.flight(kind).is_some();
        if self.is_halted || self.standing().denial.is_some() || is_calling(RunKind::Scheduled) {
            return Next::Wait(alarm);
        }
        if let Some(pending) = self.pending().filter(|_| self.record.state.runs()) {
            let following = || self.ahead(1).map(|window| window.execution);
            let lane = self.lane(RunKind::Scheduled);
            let retry_at = lane
                .map(|lane| lane.rests_until)
                .filter(|at| *at > now.uptime);
            if pending.execution > now.wall {
                alarm.wall = Some(pending.execution);
            } else if retry_at.is_some()
                || self.must_wait_for_replicas(RunKind::Scheduled)
                || self.would_revise_twice(&pending)
                || must_wait(&(pending.start..pending.end))
            {
                alarm.add(
                    following().filter(|at| self.discards() && *at > now.wall),
                    retry_at,
                );
            } else {
                let is_retry = lane.is_some_and(|lane| lane.failures > 0);
                let is_behind = following().is_some_and(|at| at <= now.wall);
                let is_begun = self.attempt(RunKind::Scheduled).is_some();
                let merged = (is_behind && !is_begun && !self.discards()).then(|| {
                    let work = self.cq.scheduled(pending);
                    let (query, _) = self.query_for(&Task::Scheduled, work.periods.start);
                    let first = Attempt::new(Task::Scheduled, query, work);
                    self.merged(&first, now, &must_wait).map(Box::new)
                });
                let class = self.class(is_retry || is_behind);
                return Next::Call(RunKind::Scheduled, class, merged.flatten());
            }
        }
        let others = [RunKind::Refresh, RunKind::Rerun, RunKind::Backfill];
        if others.into_iter().any(is_calling) {
            return Next::Wait(alarm);
        }
        for kind in others
            .into_iter()
            .filter(|kind| self.has_work(*kind, now) && !self.must_wait_for_replicas(*kind))
        {
            if let Some(lane) = self.lane(kind)
                && lane.rests_until > now.uptime
                && lane.rests_until_wall.is_none_or(|at| at > now.wall)
            {
                alarm.add(lane.rests_until_wall, Some(lane.rests_until));
                continue;
            }
            let class = self.class(true);
            let is_free = |attempt: &Attempt| !must_wait(&reads(&attempt.work));
            match self.attempt(kind) {
                _ if kind == RunKind::Refresh => return Next::Call(kind, class, None),
                Some(attempt) if is_free(attempt) => return Next::Call(kind, class, None),
                // One that has begun, and must wait, doesn't hold up the others.
                _ => match self.possible(kind, now).find(is_free) {
                    Some(attempt) => {
                        let attempt = self.merged(&attempt, now, &must_wait).unwrap_or(attempt);
                        return Next::Call(kind, class, Some(Box::new(attempt)));
                    }
                    // It may be that its periods aren't due, or that a late call can still come.
                    None => {
                        let due = self
                            .first_after(now.wall)
                            .and_then(|at| self.cq.schedule().occurrence(at).ok());
                        let answered = self.unanswered.as_ref().map(|late| late.1);
                        alarm.add(
                            due.map(|one| one.execution),
                            answered.filter(|at| *at > now.uptime),
                        );
                        let early = self.first_works(kind, now);
                        alarm.add(early.filter_map(|one| one.waits_until(now)).min(), None);
                    }
                },
            }
        }
        Next::Wait(alarm)
    }

    fn has_work(&self, kind: RunKind, now: Now) -> bool {
        let (runs, timeline) = (self.record.state.runs(), self.timeline());
        match kind {
            RunKind::Scheduled => runs,
            RunKind::Refresh => runs && self.record.steering.refresh_ms.is_some(),
            RunKind::Rerun => {
                let is_idle = |(periods, why): (TimeRange, Reasons)| {
                    why.is_only(Reason::SecondPass) && self.runnable(periods, why, now).is_none()
                };
                runs && !timeline.owed().iter().all(is_idle)
            }
            RunKind::Backfill => timeline.running_backfills().next().is_some(),
        }
    }

    /// The first work of each backfill, or of each range that is to do, if its time has come.
    pub(super) fn possible(&self, kind: RunKind, now: Now) -> impl Iterator<Item = Attempt> {
        (self.first_works(kind, now)).filter(move |attempt| !attempt.is_early(now))
    }

    fn first_works(&self, kind: RunKind, now: Now) -> impl Iterator<Item = Attempt> {
        let timeline = self.timeline();

        // A backfill finishes its own revision, by its own query.
        let is_backfilled = |start| {
            timeline
                .running_backfills()
                .any(|one| one.rest().contains(&start))
        };
        let owed = timeline.owed().iter().filter(move |(periods, reasons)| {
            kind == RunKind::Rerun
                && !(reasons.has(Reason::Revision) && is_backfilled(periods.start))
        });
        let owed = owed.filter_map(move |(periods, reasons)| {
            let periods = self.runnable(periods, reasons, now)?;
            let (query, end) = self.query_at(periods.start);
            let periods = periods.start..periods.end.min(end);
            Some((Task::Rerun(reasons, periods.end), query, periods))
        });
        let backfills = timeline
            .running_backfills()
            .filter(move |_| kind == RunKind::Backfill);
        let backfills = backfills.map(|one| {
            let task = Task::Backfill(one.range());
            let (query, end) = self.query_for(&task, one.at);
            (task, query, one.at..one.to.min(end))
        });
        owed.chain(backfills)
            .filter_map(move |(task, query, periods)| {
                let work = |query| {
                    Some((
                        query,
                        self.cq_for(query).again(&periods, self.until(&task, now))?,
                    ))
                };
                let (query, work) = work(query).or_else(|| work(Query::Unknown))?;
                Some(Attempt::new(task, query, work))
            })
    }

    /// Where the lane's last call failed.
    pub fn avoids(&self, kind: RunKind) -> Option<&Endpoint> {
        self.lane(kind)?.avoid.as_ref()
    }

    /// How far any run may have computed this CQ's rows. A run that stopped sooner would shrink them.
    pub(super) fn until(&self, task: &Task, now: Now) -> Timestamp {
        let wanted = match task {
            _ if self.record.steering.refresh_ms.is_some() => Some(now.wall),
            Task::Backfill(range) => Some(range.end.min(now.wall)),
            Task::Scheduled | Task::Rerun(..) | Task::Refresh => None,
        };
        // The clock may have stepped back since those ran.
        let written = self.timeline().written_until();
        // Any call without an answer may have written the one row of a total.
        let sent = (*self.cq.shape() == Shape::Total).then_some(self.sent_until);
        let ends = [self.due_until(now), wanted, written, sent]
            .into_iter()
            .flatten();
        ends.fold(self.covered_until(), Timestamp::max)
    }

    /// The end of the last window that is due.
    pub(super) fn due_until(&self, now: Now) -> Option<Timestamp> {
        self.cq
            .schedule()
            .end_before(self.first_after(now.wall)?)
            .ok()
    }

    fn class(&self, is_late: bool) -> Class {
        match (self.is_slow.unwrap_or(is_late), is_late) {
            (true, _) => Class::Heavy,
            (false, true) => Class::Late,
            (false, false) => Class::Punctual,
        }
    }

    fn discards(&self) -> bool {
        self.cq.definition().policy == Policy::Discard
    }

    /// Under DISCARD, the occurrence after the pending one, once it is due.
    pub fn successor_if_due(&self, now: Now) -> Option<Occurrence> {
        let following = (self.discards() && self.record.state.runs()).then(|| self.ahead(1))?;
        following.filter(|one| one.execution <= now.wall)
    }

    /// Applies DISCARD: the pending occurrence is missed once the next has been due for `wait` ticks.
    pub fn skip_missed(&mut self, wait: i64, now: Now) -> Option<Run> {
        let time = Timestamp(now.wall.0.saturating_sub(wait));
        // The remaining buckets of a window that is going well are not to be cut off.
        let lane = self.lane(RunKind::Scheduled);
        let is_going_well = lane.is_some_and(|lane| lane.attempt.is_some() && lane.failures == 0);
        let (pending, following) = (self.pending()?, self.ahead(1)?.execution);
        if following > time || is_going_well || self.flight(RunKind::Scheduled).is_some() {
            return None;
        }
        // A timer never fires on the very tick, and that must not cost the occurrence it is for.
        let second = self.cq.precision().ticks_per_second();
        let lateness = (following.0.saturating_sub(pending.execution.0) / 2).min(second);
        let on_time = Timestamp(time.0.saturating_sub(lateness));
        let next = self.cq.schedule().first_not_before(on_time).ok()?;

        let gap = match self.cq.definition().is_calendar() {
            true => PeriodState::Skipped,
            false => PeriodState::Discarded,
        };
        self.record.skip_to(&self.cq, next, gap);
        // The error stays on show until a call succeeds.
        if let Some(lane) = &mut self.lanes[RunKind::Scheduled as usize] {
            (lane.attempt, lane.rests_until) = (None, Duration::ZERO);
        }
        let skip = self.skipped_since(pending.index, now)?;
        warn!(cq = ?self.id(), skipped = skip.windows, "DISCARD skipped missed windows");
        Some(skip)
    }

    /// The skip from `first` to the pending occurrence, for the history.
    pub fn skipped_since(&self, first: Index, now: Now) -> Option<Run> {
        let windows = self
            .record
            .progress
            .next
            .0
            .checked_sub(first.0)
            .filter(|count| *count > 0)?;
        let start = self.cq.schedule().occurrence(first).ok()?.start;
        let periods = start.max(self.cq.first_period())..self.covered_until();
        Some(Run {
            windows,
            ..Run::without_call(RunKind::Scheduled, RunResult::Skipped, &periods, now.wall)
        })
    }
}
