//! Keeps every kind of run out of closed periods.

use std::time::Duration;

use super::ending::Wrote;
use super::lane::{Attempt, Task};
use super::{Job, Revised};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Closed, Closings, Fact, PeriodState, Query, Ranges, Shape, overlap};
use crate::engine::clock::Now;
use crate::sql;

/// Each closing is an entry in the change log, so `close_after` lets periods gather: for this part
/// of its length, and at least for so long.
const GATHERING_DIVISOR: i64 = 10;
const GATHERING_MIN_S: i64 = 10;

impl Job {
    /// Nothing writes or deletes its rows before this.
    pub fn closed_until(&self) -> Timestamp {
        self.closed.until
    }

    /// Returns whether its timeline has changed.
    pub fn follow_closings(&mut self, closings: &Closings) -> bool {
        if closings.is_empty() && self.timeline().adjusted().is_empty() {
            return false;
        }
        self.closed = self.closed_by(closings);
        let (before, until) = (self.timeline().clone(), self.closed.until);
        self.apply(Fact::Closed(match until == ALL_TIME.start {
            true => until,
            false => self.cq.period_of(until).start,
        }));
        *self.timeline() != before
    }

    fn closed_by(&self, closings: &Closings) -> Closed {
        if *self.cq.shape() == Shape::Total {
            return Closed::NOTHING;
        }
        let of = |query| {
            closings.of(&sql::footprint(&self.cq_for(query).definition().query_body).targets)
        };
        // An earlier query may write other series, but only in its own periods.
        let earlier = self
            .timeline()
            .earlier_queries()
            .iter()
            .filter_map(|(periods, number)| {
                let until = of(Query::Earlier(number?)).until.min(periods.end);
                (until > periods.start).then_some(Closed {
                    until,
                    reopened_at: None,
                })
            });
        earlier.fold(of(Query::Current), Ord::max)
    }

    /// The start of the first period that isn't closed. Another schedule's closing may lie inside one.
    pub(super) fn first_open(&self) -> Timestamp {
        match self.cq.period_of(self.closed.until) {
            period if period.start < self.closed.until => period.end,
            period => period.start,
        }
    }

    /// The end of the periods that have ended by `time`.
    pub fn ended_by(&self, time: Timestamp) -> Timestamp {
        let schedule = self.cq.schedule().reaching_back_to(time);
        match self.cq.shape() {
            Shape::Buckets { .. } if !self.cq.has_sliding_buckets() => {
                Some(self.cq.period_of(time).start)
            }
            Shape::Window => (schedule.last_ending_by(time))
                .and_then(|last| Some(schedule.occurrence(last).ok()?.end)),
            _ => None,
        }
        .unwrap_or_else(|| self.first_holding(time))
    }

    /// How far `close_after` would close its periods now. `final_to` is told how far it wants to.
    pub fn closing_due(
        &self,
        final_to: impl FnOnce(Timestamp) -> Option<Timestamp>,
        now: Now,
    ) -> Option<Timestamp> {
        let after = self.record.steering.close_after?;
        let (zone, precision) = (self.cq.schedule().zone(), self.cq.precision());
        let ended = zone.apply(now.wall, after, -1, precision).ok()?;
        let gathering = (now.wall.0.saturating_sub(ended.0) / GATHERING_DIVISOR)
            .max(GATHERING_MIN_S * precision.ticks_per_second());
        let is_due = |to: &Timestamp| to.0.saturating_sub(self.closed.until.0) >= gathering;
        // Whoever has reopened periods gets as long to deal with them.
        let is_free =
            self.record.state.runs() && self.closed.reopened_at.is_none_or(|at| at <= ended);
        let to = Some(self.ended_by(ended)).filter(|to| is_free && is_due(to))?;
        Some(to.min(final_to(to)?)).filter(is_due)
    }

    /// For how long a call that has been sent may still write before `end`.
    pub fn may_write_for(&self, end: Timestamp, now: Now) -> Option<Duration> {
        let flights = self.attempts().filter_map(|(_, one)| one.flight.as_ref());
        let all = flights
            .map(|one| (one.rows.clone(), one.deadline))
            .chain(self.late_call());
        let before = all.filter(|(rows, _)| rows.start < end && rows.end > self.closed.until);
        before
            .filter_map(|(_, until)| until.checked_sub(now.uptime))
            .max()
    }

    /// Where the first periods of `attempt` end, if it is to pass over them.
    pub(super) fn leave_out(&mut self, attempt: &Attempt) -> Option<Timestamp> {
        let periods = &attempt.work.periods;
        let compares = matches!(attempt.task, Task::Rerun(..) | Task::Backfill(_))
            && self.undoes(&attempt.task).is_none();
        if compares || periods.start >= self.closed.until {
            return self.without_query(attempt);
        }
        let cut = self.cq.period_of(self.closed.until).start..self.first_open();
        if let Some(cut) = overlap(&cut, periods).filter(|_| attempt.task == Task::Scheduled) {
            self.apply(Fact::Missed(cut, PeriodState::Skipped));
        }
        Some(self.first_open().min(periods.end))
    }

    /// The periods stay as they are. Only those that it has never run are new to it.
    pub(super) fn record_adjustments(
        &mut self,
        attempt: &Attempt,
        revised: &Revised,
    ) -> Option<Wrote> {
        let periods = &revised.periods;
        if let Some(found) = &revised.adjusted {
            self.apply(Fact::Adjusted(periods.clone(), found.clone()));
        }
        self.apply(Fact::Amended(periods.clone()));
        let mut new = Ranges::default();
        new.set(periods, ());
        let known = self.timeline().states().iter().map(|(one, _)| one);
        known
            .chain(revised.kept.iter().map(|(one, ())| one))
            .for_each(|one| new.clear(&one));
        let hull = new.hull().filter(|_| attempt.only.is_empty())?;
        let wrote = self.wrote(&attempt.task, hull.clone(), hull);
        new.iter()
            .for_each(|(one, ())| self.apply(Fact::Revised(one, attempt.query)));
        Some(wrote)
    }
}
