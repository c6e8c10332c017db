//! How a CQ is doing: the one definition of health.

use super::Job;
use super::choice::reads;
use crate::calendar::{Occurrence, Timestamp};
use crate::cq::{BackfillState, RunKind, TimeRange};
use crate::engine::clock::Now;
use crate::engine::{Gap, Health};

/// A lag up to this is ordinary, and so is a difference between the clocks of two leaders.
const SLACK_MS: u64 = 60_000;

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
        (self.notes().denial.as_deref())
            .or(outage.filter(|_| self.wants_to_read(now).next().is_some()))
            .or_else(|| failed.next())
            .or_else(|| self.pending().is_none().then_some(endless))
    }

    pub fn failures(&self, kind: RunKind) -> u32 {
        self.lane(kind).map_or(0, |lane| lane.failures)
    }

    pub fn risk(&self) -> Option<&String> {
        let notes = self.notes();
        let has_unswept = !self.record.progress.ledger.to_sweep.is_empty();
        (notes.short_ttl.as_ref())
            .or(notes.flaw.as_ref().map(|flaw| &flaw.cause))
            .or(notes.schema_fault.as_ref())
            .or(notes.undeleted.as_ref().filter(|_| has_unswept))
    }

    /// `has_lost_upstream` says whether a CQ that it depends on is gone. `can_run_at` gives
    /// the time by which the CQs that it depends on are due to have covered a window.
    pub fn condition(
        &self,
        outage: Option<&str>,
        hold: Option<Hold>,
        has_lost_upstream: bool,
        can_run_at: impl FnOnce(&Occurrence) -> Timestamp,
        now: Now,
    ) -> Condition {
        let ticks_per_ms = self.cq.precision().ticks_per_second() / 1_000;
        let ms_between = |from: Timestamp, to: Timestamp| {
            (to.0.saturating_sub(from.0).max(0) / ticks_per_ms).unsigned_abs()
        };
        let ledger = &self.record.progress.ledger;
        let due = self.pending().filter(|one| one.execution <= now.wall);
        let live_lag_ms = due.map_or(0, |one| ms_between(can_run_at(&one), now.wall));
        let to_do_since = self.notes().to_do_since.unwrap_or(now.uptime);
        let lag_ms = live_lag_ms.max(now.uptime.saturating_sub(to_do_since).as_millis() as u64);
        let gave_up =
            (ledger.backfills.iter()).any(|one| matches!(one.state, BackfillState::GaveUp(_)));
        let is_ahead = (self.last_due()).is_some_and(|due| ms_between(now.wall, due) > SLACK_MS);
        let waits = hold.is_some_and(|hold| hold != Hold::Running || lag_ms > SLACK_MS);
        let health = if !self.record.state.runs() {
            Health::Paused
        } else if self.error(outage, now).is_some() {
            Health::Failing
        } else if is_ahead {
            Health::Ahead
        } else if self.risk().is_some() {
            Health::AtRisk
        } else if gave_up || ledger.gaps().next().is_some() {
            Health::Incomplete
        } else if waits || has_lost_upstream {
            Health::Waiting
        } else if lag_ms > SLACK_MS {
            Health::Behind
        } else {
            Health::Ok
        };
        Condition { health, lag_ms }
    }

    /// Keeps the time since which it has had periods to do that are due.
    pub fn note_to_do(&mut self, now: Now) {
        let to_do = self.record.progress.ledger.out_of_date().next();
        let is_due = to_do.is_some_and(|periods| periods.start < now.wall)
            && self.possible(RunKind::Rerun, now).next().is_some();
        if is_due != self.notes().to_do_since.is_some() {
            self.notes_mut().to_do_since = is_due.then_some(now.uptime);
        }
    }
}
