//! Which query a task gives each period, where a replacement has named the first of its own.

use super::lane::{Attempt, Task};
use super::{Job, Record};
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Asked, Cause, Cq, Fact, Origin, Query, Ranges, Reason, Reasons, overlap,
};

#[derive(Clone, Debug)]
pub struct Effective {
    pub from: Timestamp,
    /// No period before this gets another query.
    pub closed_until: Timestamp,
    /// On whose behalf the periods that have run are revised.
    pub origin: Option<Origin>,
}

impl Record {
    /// The current query is in force from then on, and the one before it up to then.
    pub fn take_effect(&mut self, cq: &Cq, effective: &Effective) {
        let (timeline, from) = (&mut self.progress.timeline, effective.from);
        let (earlier, later) = (timeline.earlier_queries().clone(), from..ALL_TIME.end);
        let mut moved = Ranges::default();
        earlier
            .within(&later)
            .for_each(|(periods, _)| moved.set(&periods, ()));
        timeline.apply(Fact::QueryApplied(later));
        // The time before the timeline has the first query, if there is one.
        let first = earlier.iter().next();
        let known_from = (first.iter().map(|(periods, _)| periods.start)).chain(timeline.start());
        let known_from = known_from.fold(from, Timestamp::min);
        timeline.apply(Fact::QueryAssigned(
            ALL_TIME.start..known_from,
            first.and_then(|(_, number)| number),
        ));
        if let Some((last, number @ Some(_))) = earlier.iter().next_back() {
            let between = last.end.max(effective.closed_until)..from;
            moved.set(&between, ());
            timeline.apply(Fact::QueryAssigned(between, number));
        }
        timeline.apply(Fact::Effective(from));

        let ran = timeline
            .states()
            .iter()
            .filter(|(_, state)| state.has_run());
        let owed = ran.flat_map(|(ran, _)| {
            Vec::from_iter(moved.iter().filter_map(|(one, ())| overlap(&one, &ran)))
        });
        for periods in Vec::from_iter(owed) {
            self.mark(
                cq,
                cq.with_neighbours(periods.clone()),
                Reasons::from(Reason::Repair).with(Reason::Correction),
            );
            if let Some(origin) = effective.origin.clone() {
                let (cause, only) = (Cause::Effective, Vec::new());
                self.progress.timeline.apply(Fact::Asked(Asked {
                    periods,
                    cause,
                    origin,
                    only,
                }));
            }
        }
    }

    /// A query that was to begin later gives way to the current one.
    pub(super) fn take_effect_at_once(&mut self, covered_until: Timestamp) {
        let timeline = &mut self.progress.timeline;
        let open = timeline
            .written_until()
            .map_or(covered_until, |end| end.max(covered_until));
        if timeline.effective() > open {
            timeline.apply(Fact::QueryApplied(open..ALL_TIME.end));
            timeline.apply(Fact::Effective(open));
        }
    }
}

impl Job {
    /// The query with which a task runs the period at `time`, and the end of those that have it too.
    pub fn query_for(&self, task: &Task, time: Timestamp) -> (Query, Timestamp) {
        let kept_until = match (task, self.backfill_of(task)) {
            (Task::Rerun(..), _) => ALL_TIME.end,
            (_, Some(backfill)) if !backfill.revision.only.is_empty() => ALL_TIME.end,
            (_, Some(backfill)) if backfill.revision.undoes.is_some() => ALL_TIME.start,
            _ => self.timeline().effective().max(self.closed_until()),
        };
        match time < kept_until {
            true => {
                let (query, end) = self.query_at(time);
                (query, end.min(kept_until))
            }
            false => (Query::Current, ALL_TIME.end),
        }
    }

    /// The end of the time before `effective` for which it has no query.
    pub fn without_query_until(&self) -> Timestamp {
        match self.query_at(ALL_TIME.start) {
            (Query::Unknown, end) => end.min(self.timeline().effective()),
            _ => ALL_TIME.start,
        }
    }

    /// Where the first periods of `attempt` end, if they have no query and have never run.
    pub(super) fn without_query(&self, attempt: &Attempt) -> Option<Timestamp> {
        let periods = &attempt.work.periods;
        let unknown = periods.start..periods.end.min(self.without_query_until());
        let ran = self.timeline().states().within(&unknown).next();
        Some(ran.map_or(unknown.end, |(ran, _)| ran.start)).filter(|end| *end > periods.start)
    }

    /// No call for the periods from `start` on may write a row before this.
    pub(super) fn fence(&self, start: Timestamp) -> Timestamp {
        let timeline = self.timeline();
        let edges = timeline
            .earlier_queries()
            .iter()
            .flat_map(|(periods, _)| [periods.start, periods.end]);
        let query_start = match timeline.effective() {
            effective if effective <= start => Some(effective),
            _ => edges.filter(|edge| *edge <= start).max(),
        };
        query_start
            .unwrap_or(ALL_TIME.start)
            .max(self.closed_until())
    }
}
