//! Where a job's timeline meets its schedule: which periods have ended, are final or are owed.

use super::Job;
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Cut, Doubt, Expiry, Fact, Pattern, PeriodState, Query, Ranges, Reason, Reasons, Rows,
    RunKind, Shape, TimeRange, Ttls, overlap,
};
use crate::engine::Unchecked;
use crate::engine::clock::Now;

/// Finished periods that are alike.
#[derive(Clone, Debug)]
pub struct Segment {
    pub periods: TimeRange,
    /// The query to compare them with, or why they are not compared.
    pub query: Result<Query, Unchecked>,
    /// The start of the neighbouring periods that are alike too.
    pub from: Timestamp,
    /// If there are any, the rows of all other devices are known to be right.
    pub devices: Vec<Pattern>,
}

impl Job {
    /// The end of the last window that needs no live run, as one from before its creation doesn't.
    pub fn covered_until(&self) -> Timestamp {
        self.record.covered_until(&self.cq)
    }

    /// The start of the periods that live runs have yet to write.
    fn open_from(&self) -> Timestamp {
        let start = self.pending().map_or(self.covered_until(), |one| one.start);
        start.max(self.cq.first_period())
    }

    /// The time from which the timeline knows about its periods.
    pub fn known_from(&self) -> Timestamp {
        let open = self.open_from();
        self.timeline()
            .start()
            .map_or(open, |start| start.min(open))
    }

    /// The past from `start` on of which its timeline says nothing.
    pub fn unknown_past(&self, start: Timestamp) -> Ranges<()> {
        let (timeline, mut unknown) = (self.timeline(), Ranges::default());
        unknown.set(&(start..self.open_from().min(self.covered_until())), ());
        (timeline.states().iter()).for_each(|(periods, _)| unknown.clear(&periods));
        let owed = timeline.owed().iter().map(|(periods, _)| periods);
        let begun = self
            .attempts()
            .map(|(_, attempt)| attempt.work.settles.clone());
        // Closed periods get no rows, even if they are owed.
        let coming = owed
            .chain(begun)
            .filter_map(|one| overlap(&one, &(self.closed_until()..ALL_TIME.end)));
        coming.for_each(|periods| unknown.clear(&periods));
        unknown
    }

    /// The start of the first period that holds `time`. All before it have ended by then.
    pub fn period_at(&self, time: Timestamp) -> Timestamp {
        self.first_holding(time.max(self.cq.first_period()))
    }

    /// The same, as if it had always existed.
    pub(super) fn first_holding(&self, time: Timestamp) -> Timestamp {
        let open = (self.cq).periods_holding(&(time..Timestamp(time.0.saturating_add(1))));
        open.map_or(time, |open| open.start.min(time))
    }

    /// The periods that hold `times`, and that no live run is going to write.
    pub fn finished_periods(&self, times: &TimeRange) -> Option<TimeRange> {
        // A refresh finishes nothing, and a mark on its window would hold up others until that is due.
        let begun = self
            .attempts()
            .filter(|(kind, _)| *kind != RunKind::Refresh);
        let begun = begun.map(|(_, attempt)| attempt.work.window.end);
        let finished = (begun.chain(self.timeline().written_until()))
            .fold(self.covered_until(), Timestamp::max);
        let times = overlap(times, &(ALL_TIME.start..finished))?;
        let periods = self.cq.periods_holding(&times)?;
        let end = periods.end.max(self.cq.looked_back_until(times.end));
        Some(periods.start..end.min(finished))
    }

    /// The periods whose rows no live run or refresh is going to add to.
    pub fn settled(&self) -> TimeRange {
        let (cq, covered) = (&self.cq, self.covered_until());
        let written = self.timeline().written_until();
        let refreshes = self.record.steering.refresh_ms.is_some();
        let end = match self.pending() {
            _ if *cq.shape() == Shape::Total => {
                let last = self
                    .ahead(-1)
                    .filter(|_| !refreshes && written <= Some(covered));
                return last.map_or(covered..covered, |last| last.start..last.end);
            }
            Some(open) if refreshes && !cq.has_one_grid() => open.start.min(covered),
            Some(open) if cq.has_sliding_buckets() => cq.first_new_period(&open).min(covered),
            _ => written.map_or(covered, |written| written.max(covered)),
        };
        ALL_TIME.start..end
    }

    /// How far the windows that have run reach.
    pub fn ran_until(&self) -> Timestamp {
        self.covered_until().max(self.settled().end)
    }

    /// Makes final what has had its last window, is on disk and is not owed, as far as the rows
    /// that it reads are final. Returns whether anything has become so.
    pub fn finalize(&mut self, read_until: Option<Timestamp>) -> bool {
        let (timeline, old) = (self.timeline(), self.timeline().final_until());
        let owed = timeline.owed().iter().map(|(periods, _)| periods);
        let unsafe_ones = timeline.ranges(PeriodState::Written).chain(owed);
        let starts = unsafe_ones.filter(|one| one.end > old).map(|one| one.start);
        let open = self.open_from().min(self.covered_until());
        let read = read_until.filter(|time| *time < open && *time > old);
        let new = starts
            .chain(read.map(|time| self.period_at(time)))
            .fold(open, Timestamp::min);
        let has_moved = new > old && read_until.is_none_or(|time| time > old);
        if has_moved {
            self.apply(Fact::Final(new));
        }
        has_moved
    }

    /// Whatever ran before the CQ came here may have left final rows.
    pub fn arrive(&mut self, is_restored: bool, now: Now) {
        let ended = self.period_at(now.wall);
        if is_restored {
            let start = match self.pending() {
                // The provisional row of its open window is its own.
                Some(window) if self.record.steering.refresh_ms.is_some() => window.end,
                Some(window) => self.cq.first_new_period(&window).min(self.covered_until()),
                None => self.covered_until(),
            };
            self.apply(Fact::Doubted(start..ended, Doubt::Restored));
            if let Some(ran) = self.timeline().states().hull() {
                let revisable = ran.start..ran.end.min(self.timeline().final_until());
                self.apply(Fact::Doubted(revisable, Doubt::Chosen));
            }
        }
        self.apply(Fact::Final(ended));
    }

    /// A crash may have cost the points from `since` on. Returns whether final rows may have outlived their points.
    pub fn doubt_last_points(&mut self, since: Timestamp) -> bool {
        let flushed = self.timeline().ranges(PeriodState::Done).last();
        let Some(flushed) = flushed.filter(|flushed| flushed.end > since) else {
            return false;
        };
        self.apply(Fact::Doubted(
            self.period_at(since)..flushed.end,
            Doubt::LostPoints,
        ));
        true
    }

    pub fn mark(&mut self, periods: TimeRange, reasons: impl Into<Reasons>) {
        let reasons = reasons.into();
        if self.reads_own_rows() && !reasons.has(Reason::Resume) {
            return;
        }
        let mut periods = self.cq.with_neighbours(periods);
        // A row of such a window comes from earlier points, but none from before the CQ's first.
        if *self.cq.shape() == Shape::Window && self.cq.looks_back() {
            let first = self.first_holding(periods.start).max(self.known_from());
            periods.start = periods.start.min(first);
        }
        self.record.mark(&self.cq, periods.clone(), reasons);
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

    /// Marks the periods whose rows were not flushed. Returns whether there were any.
    pub fn distrust_written(&mut self) -> bool {
        let written = Vec::from_iter(self.timeline().ranges(PeriodState::Written));
        for periods in &written {
            self.apply(Fact::Lost(periods.clone()));
            self.mark(periods.clone(), Reason::Crash);
        }
        !written.is_empty()
    }

    pub fn expiry(&self, query: Query, force: bool, now: Now) -> Expiry {
        let (mut ttls, cut) = (self.standing().ttls(query), self.timeline().cut(query));
        ttls.source_ms.take_if(|_| force);
        // A clock that has stepped back doesn't bring expired points back.
        let ran = (ttls != Ttls::default()).then(|| self.last_due()).flatten();
        Expiry {
            ttls,
            now: ran.map_or(now.wall, |due| due.max(now.wall)),
            cut_before: cut.before.filter(|_| !force),
        }
    }

    /// Points don't come back when their TTL is raised. Returns whether the timeline has changed.
    pub fn remember_ttls(&mut self, now: Now) -> bool {
        let mut has_changed = false;
        for query in Vec::from_iter(self.queries()) {
            let (old, ttl_ms) = (
                self.timeline().cut(query),
                self.standing().ttls(query).source_ms,
            );
            if old.ttl_ms != ttl_ms {
                let clock = self.last_due().map_or(now.wall, |due| due.max(now.wall));
                let expiry = Expiry {
                    now: clock,
                    ..Expiry::NEVER
                };
                let raised = old.ttl_ms.filter(|old| ttl_ms.is_none_or(|ms| ms > *old));
                let before = raised.map(|old| expiry.oldest(old, self.cq.precision()));
                self.apply(Fact::Cut(
                    query,
                    Cut {
                        ttl_ms,
                        before: before.max(old.before),
                    },
                ));
                has_changed = true;
            }
        }
        has_changed
    }

    /// The start of the first period that a TTL has left whole.
    pub fn intact_from(&self, query: Query, expiry: Expiry) -> Timestamp {
        let intact_from = self.cq_for(query).intact_from(expiry);
        match self.cq.shape() {
            Shape::Total if intact_from > self.settled().start => ALL_TIME.end,
            _ => intact_from,
        }
    }

    /// The first segment in `range`. Unless `is_asked`, it leaves out what only an operator can fix.
    pub fn segment(&self, range: &TimeRange, is_asked: bool, now: Now) -> Option<Segment> {
        use PeriodState::{Expired, Failed, Held, Skipped};
        let range = overlap(range, &self.settled())?;
        let (query, query_end) = self.query_at(range.start);
        // No comparison has both closed and open periods.
        let query_end = match range.start < self.closed_until() {
            true => query_end.min(self.first_open()),
            false => query_end,
        };
        let (timeline, mut all) = (self.timeline(), Ranges::default());
        for (periods, trust) in timeline.trusts().iter() {
            let unchecked = match trust.rows {
                Rows::Gap(Expired) => Some(Unchecked::Expired),
                Rows::Gap(Skipped | Failed | Held) if !is_asked => Some(Unchecked::NeverRun),
                Rows::Discarded | Rows::Accepted => Some(Unchecked::Acknowledged),
                Rows::NeverRun if !timeline.owed().contains(periods.start) => {
                    Some(Unchecked::NeverRun)
                }
                _ => None,
            };
            all.set(&periods, unchecked);
        }
        let expired = ALL_TIME.start..self.intact_from(query, self.expiry(query, false, now));
        let unknown = match query {
            Query::Unknown => ALL_TIME,
            _ => self.cq.unrunnable(),
        };
        // What was accepted has been billed, and can have an adjustment like any other figure.
        let closed = ALL_TIME.start..self.closed_until();
        all.change(&closed, |old| {
            old.map(|old| old.filter(|why| *why != Unchecked::Acknowledged))
        });
        for (periods, cause) in [
            (unknown, Unchecked::EarlierStatement),
            (expired, Unchecked::Expired),
        ] {
            all.change(&periods, |old| old.map(|old| old.or(Some(cause))));
        }
        let (alike, unchecked) = all.iter().find(|(alike, _)| alike.contains(&range.start))?;
        Some(Segment {
            periods: range.start..alike.end.min(range.end).min(query_end),
            query: unchecked.map_or(Ok(query), Err),
            from: alike.start,
            devices: Vec::new(),
        })
    }
}
