//! How a CQ is doing: the one definition of health.

use std::time::Duration;

use super::Job;
use super::choice::reads;
use crate::calendar::{Occurrence, Timestamp};
use crate::cq::{ALL_TIME, Reason, Reasons, RunKind, TimeRange};
use crate::engine::clock::Now;
use crate::engine::{Gap, Health};

/// A lag up to this is ordinary, and so is a difference between the clocks of two leaders.
pub const SLACK_MS: u64 = 60_000;

/// A CQ that holds another back.
#[derive(Clone, Copy, Debug)]
pub struct Blocker<'a> {
    pub id: &'a str,
    pub hold: Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// It is about to write.
    Running,
    /// It is gone or paused, or its backfill has stopped.
    Stopped,
    Gap(Gap),
}

/// What is cheap enough to work out for every CQ of a large catalog.
#[derive(Clone, Copy, Debug)]
pub struct Condition {
    pub health: Health,
    pub lag_ms: u64,
}

/// What a job's health depends on besides the job.
pub struct Circumstances<'a> {
    /// Why no run can start.
    pub outage: Option<&'a str>,
    pub hold: Option<Hold>,
    /// A CQ that it depends on is gone, or rows that it has read are not right.
    pub has_bad_upstream: bool,
    pub is_at_risk: bool,
}

impl Job {
    fn due_window(&self, now: Now) -> Option<Occurrence> {
        let pending = self.pending().filter(|_| self.record.state.runs());
        pending.filter(|window| window.execution <= now.wall)
    }

    /// The times that it would read now, if no other CQ held it back.
    pub fn wants_to_read(&self, now: Now) -> impl Iterator<Item = TimeRange> {
        let others = [RunKind::Rerun, RunKind::Backfill].into_iter();
        let others = others.flat_map(move |kind| self.possible(kind, now));
        let live = self.due_window(now).map(|window| window.start..window.end);
        live.into_iter().chain(others.map(|one| reads(&one.work)))
    }

    /// What keeps it from running now, if that has not shown in a failed call.
    pub fn error<'a>(&'a self, outage: Option<&'a str>, now: Now) -> Option<&'a str> {
        let failed = [RunKind::Scheduled, RunKind::Rerun, RunKind::Refresh].into_iter();
        // The periods whose call has failed may be waiting out a late call by now.
        let has_work = |kind: &RunKind| {
            *kind != RunKind::Rerun
                || self.attempt(*kind).is_some()
                || self.possible(*kind, now).next().is_some()
        };
        let mut failed =
            (failed.filter(has_work)).filter_map(|kind| self.lane(kind)?.error.as_deref());
        let endless = "its schedule has reached the end of time";
        (self.standing().denial.as_deref())
            .or(outage.filter(|_| self.wants_to_read(now).next().is_some()))
            .or_else(|| failed.next())
            .or_else(|| self.pending().is_none().then_some(endless))
    }

    pub fn failures(&self, kind: RunKind) -> u32 {
        self.lane(kind).map_or(0, |lane| lane.failures)
    }

    /// Why its coming rows will be missing or wrong, as far as it can tell by itself.
    pub fn risk(&self) -> Option<&str> {
        let flat = "its months are 30 days long, as on stock IoTDB; send its statement again as CREATE OR REPLACE CQ, with its zone";
        (self.standing().short_ttl.as_deref())
            .or(self.flaw.as_ref().map(|flaw| &*flaw.cause))
            .or(self.timeline().fault().map(|fault| &*fault.cause))
            .or(self.has_flat_months.then_some(flat))
    }

    /// Whether what it owes will be written soon, and without help.
    pub fn is_catching_up(&self, now: Now) -> bool {
        let is_slow = |(since, _): (Duration, _)| {
            now.uptime.saturating_sub(since).as_millis() as u64 > SLACK_MS
        };
        self.record.state.runs()
            && self.standing().denial.is_none()
            && !self.owed_since.is_some_and(is_slow)
    }

    /// Whether it has periods to run again that are due.
    pub fn owes_now(&self) -> bool {
        self.owed_since.is_some()
    }

    /// `can_run_at` gives the time by which the CQs that it depends on are due to have covered a window.
    pub fn condition(
        &self,
        around: Circumstances<'_>,
        can_run_at: impl FnOnce(&Occurrence) -> Timestamp,
        now: Now,
    ) -> Condition {
        let ticks_per_ms = self.cq.precision().ticks_per_second() / 1_000;
        let ms_between = |from: Timestamp, to: Timestamp| {
            (to.0.saturating_sub(from.0).max(0) / ticks_per_ms).unsigned_abs()
        };
        let due = self.pending().filter(|one| one.execution <= now.wall);
        let live_lag_ms = due.map_or(0, |one| ms_between(can_run_at(&one), now.wall));
        let owed_since = self.owed_since.map_or(now.uptime, |(since, _)| since);
        let lag_ms = live_lag_ms.max(now.uptime.saturating_sub(owed_since).as_millis() as u64);
        let is_ahead = (self.last_due()).is_some_and(|due| ms_between(now.wall, due) > SLACK_MS);
        let waits = (around.hold).is_some_and(|hold| hold != Hold::Running || lag_ms > SLACK_MS);
        let health = if !self.record.state.runs() {
            Health::Paused
        } else if self.error(around.outage, now).is_some() {
            Health::Failing
        } else if is_ahead {
            Health::Ahead
        } else if around.is_at_risk {
            Health::AtRisk
        } else if self.timeline().trust(&ALL_TIME).needs_operator() {
            Health::Incomplete
        } else if waits || around.has_bad_upstream {
            Health::Waiting
        } else if lag_ms > SLACK_MS {
            Health::Behind
        } else {
            Health::Ok
        };
        Condition { health, lag_ms }
    }

    /// Keeps the time since which it has had periods to do that are due. A CQ that always has
    /// some, but newer ones, is keeping up.
    pub fn note_to_do(&mut self, now: Now) {
        let is_outdated = |why: &Reasons| !why.is_precaution() || why.has(Reason::Replica);
        let owed = self
            .timeline()
            .owed()
            .iter()
            .filter(|(_, why)| is_outdated(why));
        let all = owed
            .map(|(periods, _)| periods)
            .reduce(|first, last| first.start..last.end);
        let due = all.filter(|all| {
            all.start < now.wall
                && (!self.replicas.are_whole()
                    || self.possible(RunKind::Rerun, now).next().is_some())
        });
        self.owed_since = due.map(|due| {
            let earlier = self.owed_since.filter(|(_, end)| due.start < *end);
            earlier.unwrap_or((now.uptime, due.end))
        });
    }
}
