//! Which of a job's steps may be a plain call, and which must be a revision.

use std::time::Duration;

use super::Job;
use super::ending::{Ending, Progressed, Wrote};
use super::lane::{Attempt, Phase, Task};
use crate::calendar::{Occurrence, Timestamp};
use crate::cq::{
    ALL_TIME, Adjusted, Backfill, BackfillState, Fact, Pattern, PeriodState, Permit, Query, Ranges,
    Reason, RunKind, Shape, Tally, TimeRange, Why, overlap,
};
use crate::engine::clock::Now;
use crate::engine::key::Ticket;

/// A DataNode is taken to have carried out or forgotten an INSERT or a DELETE after this long.
pub const WRITE_LIMIT: Duration = Duration::from_secs(120);
/// Somebody may import rows while a backfill waits.
const VACANCY_AGE_MAX: Duration = Duration::from_secs(60);

/// Times in which a task may go on with plain calls: they have no rows, or the run has been logged.
pub struct Clearance {
    task: Task,
    times: TimeRange,
    /// An uptime.
    until: Duration,
    /// The rows can't be compared.
    is_blind: bool,
}

pub(super) enum Passage {
    /// With the time that its rows must stay before.
    Run(Timestamp),
    Revise(TimeRange),
}

/// A step that may meet final rows.
#[derive(Clone, Debug)]
pub struct Revise {
    pub task: Task,
    pub query: Query,
    /// A revision takes as many of these as it can.
    pub periods: TimeRange,
    /// All that the task has left, from those on.
    pub rest: TimeRange,
    /// If these times have no rows, a plain call can go on.
    pub first_rows: TimeRange,
    /// No row is computed further than this.
    pub until: Timestamp,
    pub timeout: Duration,
    /// A replica may give the periods with fewer points than their rows have.
    pub may_copy_a_loss: bool,
    /// A plain call would write rows that must be left alone.
    pub is_fenced: bool,
    /// If there are any, only these devices are compared.
    pub only: Vec<Pattern>,
    /// The same, where all the others are known to be right.
    pub owed_devices: Vec<Pattern>,
}

pub enum RevisionEnd {
    /// The targets have no rows from the step's first on, up to this time.
    Vacant(Timestamp),
    /// The values can't be compared, so the rest of the task is a plain run.
    Blind,
    /// It is to be tried again, with fewer periods or more devices.
    TooLarge,
    /// A failure that doesn't count against a backfill.
    Waits(String),
    Failed(String),
    /// A backfill gives up at once.
    Hopeless(String),
    Revised(Box<Revised>),
}

#[derive(Clone, Debug)]
pub struct Revised {
    pub periods: TimeRange,
    pub changed: Ranges<()>,
    pub held: Ranges<()>,
    pub kept: Ranges<()>,
    /// Those that a TTL turned out to have cut into, and whose rows are out of date or missing.
    pub expired: Ranges<()>,
    /// After an undo, the queries that periods had before.
    pub earlier_queries: Ranges<u32>,
    /// All the adjustments of its periods, if those are closed and were compared.
    pub adjusted: Option<Vec<Adjusted>>,
    pub tally: Tally,
    pub read_time: Duration,
}

impl Job {
    pub fn backfill_of(&self, task: &Task) -> Option<&Backfill> {
        match task {
            Task::Backfill(range) => self.timeline().backfill(range),
            _ => None,
        }
    }

    pub fn undoes(&self, task: &Task) -> Option<u64> {
        self.backfill_of(task)?.revision.undoes
    }

    /// How the next periods of `attempt`, from `start` on, may be written.
    pub(super) fn passage(
        &self,
        attempt: &Attempt,
        start: Timestamp,
        rows: &TimeRange,
        now: Now,
    ) -> Passage {
        let (task, end) = (&attempt.task, attempt.work.settles.end);
        if start < self.closed_until() {
            return Passage::Revise(start..end.min(self.first_open()));
        }
        // Only a revision can write a part of what such a call does.
        let is_blind = (self.clearances.iter()).any(|one| one.is_blind && one.task == *task);
        if self.is_fenced(attempt, start, rows) && !is_blind && *task != Task::Refresh {
            return Passage::Revise(start..end);
        }
        match (
            self.may_copy_a_loss(attempt, start),
            self.permitted(attempt, start, rows, now),
        ) {
            (None, passage) => passage,
            (Some(lost), _) if lost.start <= start => Passage::Revise(start..lost.end),
            (Some(lost), Passage::Run(end)) => Passage::Run(end.min(lost.start)),
            (Some(lost), Passage::Revise(periods)) => {
                Passage::Revise(periods.start..periods.end.min(lost.start))
            }
        }
    }

    /// Whether a call for the periods from `start` on would write `rows` that it must leave alone.
    pub(super) fn is_fenced(&self, attempt: &Attempt, start: Timestamp, rows: &TimeRange) -> bool {
        let cq = self.cq_for(attempt.query);
        rows.start < self.fence(start) && !cq.has_separate_periods() && *cq.shape() != Shape::Total
    }

    /// How they may be written, as far as that depends on which rows are final.
    fn permitted(
        &self,
        attempt: &Attempt,
        start: Timestamp,
        rows: &TimeRange,
        now: Now,
    ) -> Passage {
        let (task, work, cq) = (&attempt.task, &attempt.work, self.cq_for(attempt.query));
        let why = match task {
            // Every run overwrites its one row.
            _ if *cq.shape() == Shape::Total => return Passage::Run(ALL_TIME.end),
            Task::Refresh => return Passage::Run(ALL_TIME.end),
            Task::Scheduled => Why::Live,
            Task::Rerun(reasons, _) => Why::Owed(*reasons),
            Task::Backfill(_) => Why::Backfill,
        };
        let (timeline, first) = (self.timeline(), start.min(rows.start));

        let end = match timeline.permit(&(first..work.periods.end), why) {
            Permit::Run if attempt.query == Query::Unknown => work.periods.end,
            Permit::Run if self.may_lose_rows(attempt) => work.periods.end.min(self.settled().end),
            Permit::Run => return Passage::Run(ALL_TIME.end),
            Permit::Revise(end) if self.undoes(task).is_some() => end,
            Permit::Revise(end) => end.min(self.settled().end.max(timeline.final_until())),
        };
        if end <= first {
            return Passage::Run(ALL_TIME.end);
        }
        let mut own = self
            .clearances
            .iter()
            .filter(|one| one.task == *task && one.until > now.uptime);
        let needed = self.first_rows(attempt, start, rows).end;
        if let Some(one) = own.find(|one| one.times.start <= start && needed <= one.times.end) {
            return Passage::Run(one.times.end);
        }
        // A call for the rest of such a window would write these rows too.
        let end = if cq.has_separate_periods() {
            end
        } else {
            work.settles.end
        };
        let (_, query_end) = self.query_at(start);
        let query_end = if cq.has_separate_periods() {
            query_end
        } else {
            ALL_TIME.end
        };
        Passage::Revise(start..end.min(work.settles.end).min(query_end))
    }

    /// The rows that a plain call writes at least.
    fn first_rows(&self, attempt: &Attempt, start: Timestamp, rows: &TimeRange) -> TimeRange {
        let cq = self.cq_for(attempt.query);
        match cq.has_separate_periods() && !cq.has_sliding_buckets() {
            true => rows.start..cq.period_of(rows.start).end.min(attempt.work.periods.end),
            false => start.min(rows.start)..rows.end,
        }
    }

    pub(super) fn revise(
        &self,
        attempt: &Attempt,
        (periods, rows): (TimeRange, &TimeRange),
        until: Timestamp,
        timeout: Duration,
    ) -> Revise {
        let end = match &attempt.task {
            Task::Backfill(range) => range.end,
            Task::Rerun(_, end) => *end,
            Task::Scheduled | Task::Refresh => self.timeline().final_until(),
        };
        Revise {
            task: attempt.task.clone(),
            query: attempt.query,
            rest: periods.start..end.max(periods.end),
            first_rows: self.first_rows(attempt, periods.start, rows),
            is_fenced: periods.start < self.closed_until()
                || self.is_fenced(attempt, periods.start, rows),
            only: attempt.only.clone(),
            owed_devices: match attempt.task {
                Task::Rerun(..) if attempt.only.is_empty() => {
                    self.owed_devices(&periods, attempt.query)
                }
                _ => Vec::new(),
            },
            may_copy_a_loss: self
                .may_copy_a_loss(attempt, periods.start)
                .is_some_and(|lost| lost.start <= periods.start),
            periods,
            until,
            timeout,
        }
    }

    /// A task has dealt with the periods before `time`, and a later one must look at them anew.
    pub(super) fn use_clearance(&mut self, task: &Task, time: Timestamp, has_ended: bool) {
        self.clearances.retain_mut(|one| {
            if one.task == *task && *task != Task::Scheduled {
                one.times.start = one.times.start.max(time);
            }
            one.task != *task || !has_ended
        });
    }

    /// Times in which one task has written are no longer vacant for another.
    pub(super) fn narrow_clearances(&mut self, task: &Task, rows: &TimeRange) {
        for one in &mut self.clearances {
            let is_vacancy = one.until != Duration::MAX;
            if is_vacancy && one.task != *task && overlap(&one.times, rows).is_some() {
                one.times.end = rows.start;
            }
        }
    }

    pub fn forget_clearances(&mut self) {
        self.clearances = Vec::new();
    }

    /// From now on the revision may write, also after it is given up.
    pub fn begin_writing(&mut self, ticket: Ticket, changed: &Ranges<()>, deadline: Duration) {
        for lane in self.lanes.iter_mut().flatten() {
            let flight = lane.attempt.as_mut().and_then(|one| one.flight.as_mut());
            if let Some(flight) = flight.filter(|one| one.ticket == ticket) {
                (flight.phase, flight.deadline) = (Phase::Amending, deadline);
                flight.rows = changed.hull().unwrap_or(flight.rows.clone());
            }
        }
        for (periods, ()) in changed.iter() {
            self.apply(Fact::Owed(periods, Reason::Revision.into()));
        }
    }

    pub fn end_revision(
        &mut self,
        ticket: Ticket,
        end: RevisionEnd,
        ending: Ending,
        now: Now,
    ) -> Option<Progressed> {
        let (kind, mut attempt, flight) = self.land(ticket, &ending)?;
        let (task, start) = (attempt.task.clone(), flight.periods.start);
        let is_blind = matches!(end, RevisionEnd::Blind);
        let clearance = match end {
            RevisionEnd::Revised(revised) => {
                let span = revised.periods.end.0.saturating_sub(start.0);
                self.pace.succeeded(span, revised.read_time);
                let wrote = self.record_revision(&attempt, &revised);
                self.narrow_clearances(&task, &revised.periods);
                let end = match revised.periods.end >= attempt.work.settles.end {
                    true => attempt.work.periods.end,
                    false => revised.periods.end,
                };
                attempt.node = Some(ending.node.1);
                let is_whole = attempt.only.is_empty();
                let ended = self.advance(kind, attempt, end, now);
                if is_whole {
                    self.revise_on_from(revised.periods.end, kind);
                }
                if self.undoes(&task).is_none() && start >= self.closed_until() {
                    if is_whole {
                        self.expect_second_pass(
                            &revised.periods,
                            revised.periods.end,
                            flight.unsure,
                        );
                    }
                    if flight.may_be_undone {
                        self.mark(revised.periods, Reason::LateCall);
                    }
                }
                return Some(Progressed {
                    expired: None,
                    ended,
                    wrote,
                });
            }
            RevisionEnd::Hopeless(cause) if let Task::Backfill(range) = &task => {
                self.lanes[kind as usize] = None;
                self.end_backfill(range, BackfillState::GaveUp(cause));
                return Some(Progressed::default());
            }
            RevisionEnd::Waits(cause) => {
                self.note_unanswered(kind, &flight);
                self.back_off(attempt, cause, ending.jitter, now);
                return Some(Progressed::default());
            }
            RevisionEnd::Failed(cause) | RevisionEnd::Hopeless(cause) => {
                self.note_unanswered(kind, &flight);
                return Some(self.fail(attempt, &flight, cause, ending, now));
            }
            RevisionEnd::TooLarge => None,
            // The rows that later windows of a long RANGE meet there are its own.
            RevisionEnd::Vacant(end) if task == Task::Scheduled => Some((end, Duration::MAX)),
            RevisionEnd::Vacant(end) => Some((end, now.uptime + VACANCY_AGE_MAX)),
            RevisionEnd::Blind => Some((ALL_TIME.end, Duration::MAX)),
        };
        if let Some((end, until)) = clearance {
            self.clearances.retain(|one| one.task.kind() != kind);
            self.clearances.reserve_exact(1);
            self.clearances.push(Clearance {
                task,
                times: start..end,
                until,
                is_blind,
            });
        }
        self.lane_mut(kind).attempt = Some(attempt);
        Some(Progressed::default())
    }

    /// A call with FILL also writes the next window's first row, and a revision doesn't. So the
    /// periods that are owed right after it are revised too.
    fn revise_on_from(&mut self, time: Timestamp, kind: RunKind) {
        if kind != RunKind::Rerun || !self.cq.needs_neighbours() {
            return;
        }
        let (timeline, first) = (self.timeline(), self.cq.period_of(time));
        // The next window may have run already, without that row.
        let is_left_out =
            !timeline.states().contains(time) && timeline.states().contains(first.end);
        let owed = timeline.out_of_date().find(|owed| owed.start == time);
        if let Some(next) = owed.or(is_left_out.then_some(time..first.end)) {
            self.apply(Fact::Owed(next, Reason::Repair.into()));
        }
    }

    fn record_revision(&mut self, attempt: &Attempt, revised: &Revised) -> Option<Wrote> {
        let (task, periods) = (&attempt.task, &revised.periods);
        (revised.changed.iter()).for_each(|(changed, ())| self.apply(Fact::Changed(changed)));
        if let Some(mut backfill) = self.backfill_of(task).cloned() {
            backfill.revision.tally += revised.tally;
            self.apply(Fact::Backfill(backfill));
        }
        if self.undoes(task).is_some() {
            for (changed, ()) in revised.changed.iter() {
                self.apply(Fact::Undone(changed.clone(), None));
                for (periods, number) in revised.earlier_queries.within(&changed) {
                    self.apply(Fact::Undone(periods, Some(number)));
                }
            }
            return None;
        } else if periods.start < self.closed_until() {
            return self.record_adjustments(attempt, revised);
        } else if !attempt.only.is_empty() {
            // It says nothing of the other devices' rows.
            self.apply(Fact::Amended(periods.clone()));
            (revised.held.iter()).for_each(|(held, ())| self.apply(Fact::Held(held)));
            return Some(self.wrote(task, periods.clone(), periods.start..periods.start));
        }
        // The readers know of the changes already, but not of periods that count only now.
        let mut new = Ranges::default();
        new.set(periods, ());
        let known = self.timeline().states().within(periods);
        known
            .filter(|(_, state)| state.has_rows())
            .for_each(|(one, _)| new.clear(&one));
        for wrong in self.timeline().ranges(PeriodState::Wrong) {
            (revised.changed.within(&wrong)).for_each(|(one, ())| new.clear(&one));
        }
        let rows = new.hull().unwrap_or(periods.start..periods.start);
        let wrote = self.wrote(task, periods.clone(), rows);

        let mut rest = Ranges::default();
        rest.set(periods, ());
        revised.held.iter().for_each(|(held, ())| rest.clear(&held));
        // A value that is kept is no better than it was.
        let mut lacking = Ranges::default();
        for (kept, ()) in revised.kept.iter() {
            let states = self.timeline().states().within(&kept);
            (states.filter(|(_, state)| !state.has_rows() && *state != PeriodState::Failed))
                .for_each(|(periods, state)| lacking.set(&periods, state));
        }
        // Nor does a period that has neither points nor rows any more become right by itself.
        if task.kind() == RunKind::Rerun {
            let expired = self.timeline().ranges(PeriodState::Expired);
            for one in expired.filter_map(|one| overlap(&one, periods)) {
                lacking.set(&one, PeriodState::Expired);
            }
        }
        // FILL gives a window's first row only in the window before.
        let before = Timestamp(periods.start.0.saturating_sub(1))..periods.start;
        if self.cq.looks_back()
            && (self.timeline().states().within(&before)).any(|(_, state)| !state.has_run())
        {
            let own = self.cq.period_of(periods.start);
            let first = self.timeline().states().within(&own).next();
            let first = first.filter(|(_, state)| {
                matches!(state, PeriodState::Skipped | PeriodState::Discarded)
            });
            first
                .iter()
                .for_each(|(first, state)| lacking.set(first, *state));
        }
        // But what was found wrong there is the value that has now been changed.
        for (changed, ()) in revised.changed.iter() {
            lacking.change(&changed, |old| old.filter(|old| *old != PeriodState::Wrong));
        }
        for (periods, ()) in rest.iter() {
            self.apply(Fact::Revised(periods, attempt.query));
        }
        // A call without an answer may have made provisional rows right, and only in memory.
        let provisional = self.timeline().final_until()..ALL_TIME.end;
        if let Some(periods) = overlap(periods, &provisional) {
            self.apply(Fact::Unflushed(periods));
        }
        for (periods, state) in lacking.iter() {
            self.apply(Fact::Became(periods, state));
        }
        for (periods, ()) in revised.held.iter() {
            self.apply(Fact::Held(periods));
        }
        // Or each refresh of its source would take the acknowledgement back.
        for accepted in wrote.acknowledged.iter().filter(|_| !wrote.is_correction) {
            for (held, ()) in revised.held.within(accepted) {
                self.apply(Fact::Became(held, PeriodState::Acknowledged));
            }
        }
        for (periods, ()) in revised.expired.iter() {
            self.apply(Fact::Became(periods, PeriodState::Expired));
        }
        if self.is_forced(task) {
            self.apply(Fact::Vouched(periods.clone()));
        }
        self.overtake_refresh();
        Some(wrote)
    }

    /// Two revisions of one row at once would both log the value that was there before either.
    pub(super) fn would_revise_twice(&self, live: &Occurrence) -> bool {
        let revised = live.start..live.end.min(self.timeline().final_until());
        let mut flights = self.attempts().filter_map(|(_, one)| one.flight.as_ref());
        flights.any(|one| one.phase != Phase::Calling && overlap(&one.periods, &revised).is_some())
    }

    /// Whether this lane's step is a revision.
    pub fn is_revising(&self, kind: RunKind) -> bool {
        self.flight(kind)
            .is_some_and(|flight| flight.phase != Phase::Calling)
    }
}

impl Revise {
    /// There are none if it compares all.
    pub fn compared_devices(&self) -> &Vec<Pattern> {
        if self.only.is_empty() {
            &self.owed_devices
        } else {
            &self.only
        }
    }

    /// `only`, as a timeline keeps it.
    pub fn devices(&self) -> Vec<String> {
        self.only.iter().map(Pattern::to_string).collect()
    }
}

impl Revised {
    pub fn unchanged(periods: TimeRange) -> Self {
        Self {
            periods,
            changed: Ranges::default(),
            held: Ranges::default(),
            kept: Ranges::default(),
            expired: Ranges::default(),
            earlier_queries: Ranges::default(),
            adjusted: None,
            tally: Tally::default(),
            read_time: Duration::ZERO,
        }
    }
}
