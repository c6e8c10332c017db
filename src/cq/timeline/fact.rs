//! All that can happen to a timeline.

use super::reasons::{Reason, Reasons};
use super::state::{
    Adjusted, Asked, Context, Cut, Doubt, Narrowed, PeriodState, Query, SchemaFault, StoppedWriter,
    Timeline, WRITERS_MAX,
};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Backfill, BackfillState, Ranges, TimeRange, overlap};

/// The most ranges of each kind in a timeline.
pub(super) const RANGES_MAX: usize = 128;
const ASKED_MAX: usize = 16;

#[derive(Clone, Debug)]
pub enum Fact {
    /// It was read from a store or a file.
    Loaded,
    /// A call has written these periods. From the given time on they can have no row.
    Ran(TimeRange, Timestamp, Query),
    /// A revision has compared these periods, and flushed what it wrote.
    Revised(TimeRange, Query),
    /// The same for only some of their series, or for none.
    Amended(TimeRange),
    /// A revision has changed some of their values.
    Changed(TimeRange),
    /// The periods before this are closed, and the others are not.
    Closed(Timestamp),
    /// These closed periods have those adjustments.
    Adjusted(TimeRange, Vec<Adjusted>),
    /// Their rows were compared, and are right.
    Confirmed(TimeRange),
    /// Their rows were compared, and are wrong.
    Refuted(TimeRange),
    /// A revision has logged changes to them, and has not made those.
    Held(TimeRange),
    /// They have the figures of the source as it is for good, so nothing is in doubt any more.
    Vouched(TimeRange),
    /// They have their values and their query from before a revision again.
    Undone(TimeRange, Option<u32>),
    Flushed(TimeRange),
    /// That flush may have failed after all.
    Unflushed(TimeRange),
    /// Their rows were not flushed, and may be gone.
    Lost(TimeRange),
    Final(Timestamp),
    /// They are in this state, whatever they were in.
    Became(TimeRange, PeriodState),
    /// They did not run. A row that they have stays, and so does a gap that was accepted.
    Missed(TimeRange, PeriodState),
    /// No run will complete the rows that they have begun.
    Abandoned(TimeRange, PeriodState),
    Acknowledged(TimeRange),
    Owed(TimeRange, Reasons),
    /// These are all the periods that are owed only for some devices.
    Narrowed(Narrowed),
    /// They need no second pass any more.
    Passed(TimeRange),
    /// They are no longer owed.
    Settled(TimeRange),
    Asked(Asked),
    Doubted(TimeRange, Doubt),
    /// The periods from this time on are live ones again.
    Rewound(Timestamp),
    /// Those of the periods that have the current query keep it, under this number.
    QueryReplaced(TimeRange, u32),
    /// Only the earlier queries with these numbers are still known.
    QueriesKept(Vec<u32>),
    /// They get the current query, without having run.
    QueryApplied(TimeRange),
    /// They get the earlier query with this number, or none, without having run.
    QueryAssigned(TimeRange, Option<u32>),
    /// The periods before this keep their query for good.
    Effective(Timestamp),
    /// The CQ writes to other series, where it has never run.
    Retargeted,
    /// A CQ whose place it takes has run before.
    Inherited,
    Cut(Query, Cut),
    Reached(Option<Timestamp>),
    /// It takes the place of one with the same range, or else comes last.
    Backfill(Backfill),
    BackfillRemoved(TimeRange),
    BackfillsCancelled,
    Writers(Vec<String>),
    WriterStopped(StoppedWriter),
    /// The CQ no longer waits for the stopped writer with this id.
    WriterReleased(String),
    Examined(Option<SchemaFault>),
    /// Its totals are made of so many series at that time. `None` begins the count anew.
    Counted(Option<u64>, Timestamp),
    /// A comparison has found rows before this time that have outlived their points.
    Purged(Timestamp),
}

impl Timeline {
    pub fn apply(&mut self, fact: Fact) {
        use PeriodState::{Acknowledged, Done, Failed, Held, Written, Wrong};
        match fact {
            Fact::Loaded => {
                for (periods, ()) in std::mem::take(&mut self.to_sweep).iter() {
                    self.apply(Fact::Owed(periods, Reason::Repair.into()));
                }
            }
            Fact::Ran(periods, rows_end, query) => {
                let done =
                    |old: Option<PeriodState>| old.filter(|old| old.has_rows()).or(Some(Done));
                self.periods.change(&(rows_end..periods.end), done);
                self.periods.set(&(periods.start..rows_end), Written);
                self.computed(&periods, query);
            }
            Fact::Revised(periods, query) => {
                // Rows that it has only now learnt of may not be on disk.
                let safe = |old: Option<_>| old.filter(|old| *old == Done).or(Some(Written));
                self.periods.change(&periods, safe);
                self.computed(&periods, query);
            }
            Fact::Amended(periods) => self
                .to_do
                .change(&periods, |old| old?.without(Reason::Revision)),
            Fact::Changed(periods) => {
                let revised = &mut self.context().revised;
                revised.set(&periods, ());
                let last_to_go = revised.iter().nth_back(RANGES_MAX).map(|(one, ())| one.end);
                last_to_go.inspect(|end| revised.clear(&(ALL_TIME.start..*end)));
            }
            Fact::Closed(until) => self.close(until),
            Fact::Adjusted(periods, found) => self.adjust(&periods, found),
            Fact::Confirmed(periods) => {
                self.replace_state(&periods, |old| matches!(old, Wrong | Held), Done);
                self.dispel(&periods, Doubt::Chosen);
            }
            Fact::Refuted(periods) => {
                self.widen(&periods);
                let wrong =
                    |old: Option<PeriodState>| old.filter(|old| old.is_gap()).or(Some(Wrong));
                self.periods.change(&periods, wrong);
            }
            Fact::Held(periods) => {
                self.periods.set(&periods, Held);
                self.to_do
                    .change(&periods, |old| old?.without(Reason::Revision));
            }
            Fact::Vouched(periods) => self.dispel(&periods, Doubt::LostPoints),
            Fact::Undone(periods, query) => {
                self.periods.set(&periods, Acknowledged);
                // These runs would only take the undo back.
                let moot = [
                    Reason::SecondPass,
                    Reason::LateCall,
                    Reason::Replica,
                    Reason::Revision,
                    Reason::Repair,
                ];
                self.to_do.change(&periods, |old| {
                    moot.into_iter().try_fold(old?, Reasons::without)
                });
                self.apply(Fact::Doubted(periods.clone(), Doubt::Chosen));
                query.inspect(|_| self.by_earlier_query.set(&periods, query));
            }
            Fact::Flushed(periods) => self.replace_state(&periods, |old| old == Written, Done),
            Fact::Unflushed(periods) => self.replace_state(&periods, |old| old == Done, Written),
            Fact::Lost(periods) => self.periods.clear(&periods),
            Fact::Final(time) => self.final_until = self.final_until.max(Some(time)),
            Fact::Became(periods, state) => self.periods.set(&periods, state),
            Fact::Missed(periods, gap) => {
                // Cancelling a backfill forgets its failures, and must not forget an older gap with them.
                let stays = |old: &PeriodState| {
                    !old.is_gap() || gap == Failed || matches!(old, Wrong | Held)
                };
                self.periods
                    .change(&periods, |old| old.filter(stays).or(Some(gap)));
            }
            Fact::Abandoned(periods, gap) => {
                self.periods.change(&periods, |old| old.map(|_| gap));
                for (lost, _) in Vec::from_iter(self.to_do.within(&periods)) {
                    self.periods.set(&lost, gap);
                }
            }
            Fact::Acknowledged(periods) => {
                self.replace_state(&periods, PeriodState::is_gap, Acknowledged);
                self.backfills.retain(|one| {
                    one.is_running()
                        || one.is_finished()
                        || overlap(&one.rest(), &periods).is_none()
                });
                self.stopped.retain(|_| periods != ALL_TIME);
            }
            Fact::Narrowed(new) => self.context().narrowed = Some(new),
            Fact::Owed(periods, new) => {
                self.widen(&periods);
                self.to_do
                    .change(&periods, |old| Some(old.map_or(new, |old| old.with(new))));
            }
            Fact::Passed(periods) => self
                .to_do
                .change(&periods, |old| old?.without(Reason::SecondPass)),
            Fact::Settled(periods) => self.to_do.clear(&periods),
            Fact::Asked(new) => {
                let asked = &mut self.context().asked;
                match asked.last_mut() {
                    Some(last) if (last.cause, &last.origin) == (new.cause, &new.origin) => {
                        last.periods = last.periods.start.min(new.periods.start)
                            ..last.periods.end.max(new.periods.end);
                    }
                    _ => asked.push(new),
                }
            }
            Fact::Doubted(periods, doubt) => {
                self.context().doubts.change(&periods, |old| {
                    Some(old.map_or(doubt, |old| old.with(doubt)))
                });
            }
            Fact::Rewound(time) => {
                let ahead = time..ALL_TIME.end;
                self.periods.clear(&ahead);
                self.to_do.clear(&ahead);
                self.by_earlier_query
                    .clear(&(time.max(self.effective())..ALL_TIME.end));
                (self.final_until, self.reach) = (self.final_until.min(Some(time)), None);
            }
            Fact::QueryReplaced(periods, number) => {
                self.by_earlier_query
                    .change(&periods, |old| old.or(Some(Some(number))));
                self.apply(Fact::Cut(Query::Earlier(number), self.cut(Query::Current)));
            }
            Fact::QueriesKept(numbers) => {
                let known = |number: Option<u32>| number.filter(|one| numbers.contains(one));
                self.by_earlier_query
                    .change(&ALL_TIME, |old| old.map(known));
                self.context()
                    .cuts
                    .retain(|(number, _)| numbers.contains(number));
            }
            Fact::QueryApplied(periods) => self.by_earlier_query.clear(&periods),
            Fact::QueryAssigned(periods, number) => self.by_earlier_query.set(&periods, number),
            Fact::Effective(time) => self.context().effective = Some(time),
            Fact::Retargeted => {
                (self.periods, self.to_do, self.by_earlier_query) = Default::default();
                (self.is_complete, self.reach) = (true, None);
                let context = self.context();
                (
                    context.doubts,
                    context.adjusted,
                    context.effective,
                    context.revised,
                ) = Default::default();
            }
            Fact::Inherited => self.is_complete = false,
            Fact::Cut(Query::Earlier(number), cut) => {
                let cuts = &mut self.context().cuts;
                cuts.retain(|(of, _)| *of != number);
                cuts.extend((cut != Cut::default()).then_some((number, cut)));
            }
            Fact::Cut(_, cut) => (self.source_ttl_ms, self.cut_before) = (cut.ttl_ms, cut.before),
            Fact::Reached(time) => self.reach = time,
            Fact::Backfill(new) => {
                match self
                    .backfills
                    .iter_mut()
                    .find(|old| old.range() == new.range())
                {
                    Some(old) => *old = new,
                    None => self.backfills.push(new),
                }
            }
            Fact::BackfillRemoved(range) => self.backfills.retain(|one| one.range() != range),
            Fact::BackfillsCancelled => {
                self.backfills
                    .retain(|one| one.state == BackfillState::Finished);
                self.periods
                    .change(&ALL_TIME, |old| old.filter(|old| *old != Failed));
            }
            Fact::Writers(ids) => self.context().writers = ids,
            Fact::WriterStopped(mut new) => {
                let is_full = self.stopped.len() >= WRITERS_MAX;
                // The oldest then waits for both.
                let place = self.stopped.iter().position(|old| old.id == new.id);
                match place
                    .or(is_full.then_some(0))
                    .map(|at| &mut self.stopped[at])
                {
                    Some(old) => {
                        new.owed
                            .iter()
                            .for_each(|(periods, state)| old.owed.set(&periods, state));
                        old.owed.join_closest(RANGES_MAX, Ord::max);
                        old.targets.append(&mut new.targets);
                        old.targets.truncate(WRITERS_MAX);
                        if (&old.id, &old.devices) != (&new.id, &new.devices) {
                            old.devices.clear();
                        }
                    }
                    None => self.stopped.push(new),
                }
            }
            Fact::WriterReleased(id) => self.stopped.retain(|one| one.id != id),
            Fact::Examined(fault) => self.context().fault = fault,
            Fact::Counted(count, time) => {
                let context = self.context();
                if count.is_some() && count < context.sources {
                    context.source_deleted = context.source_deleted.max(Some(time));
                }
                context.sources = count;
            }
            Fact::Purged(until) => {
                self.context().purged_until = self.purged_until().max(Some(until));
            }
        }
        self.bound();
    }

    fn context(&mut self) -> &mut Context {
        self.context.get_or_insert_default()
    }

    fn replace_state(
        &mut self,
        periods: &TimeRange,
        is_it: fn(PeriodState) -> bool,
        new: PeriodState,
    ) {
        self.periods.change(periods, |old| {
            old.map(|old| if is_it(old) { new } else { old })
        });
    }

    fn computed(&mut self, periods: &TimeRange, query: Query) {
        match query {
            Query::Current => self.by_earlier_query.clear(periods),
            Query::Earlier(number) => self.by_earlier_query.set(periods, Some(number)),
            Query::Unknown => {}
        }
        self.to_do
            .change(periods, |old| old?.without(Reason::Revision));
        self.dispel(periods, Doubt::Restored);
        self.dispel(periods, Doubt::Chosen);
    }

    fn widen(&mut self, periods: &TimeRange) {
        if let Some(narrowed) = self.context.as_mut().and_then(|one| one.narrowed.as_mut()) {
            narrowed.periods.clear(periods);
        }
    }

    fn dispel(&mut self, periods: &TimeRange, doubt: Doubt) {
        if let Some(context) = &mut self.context {
            context.doubts.change(periods, |old| old?.without(doubt));
        }
    }

    /// Stays within its size by knowing less, and always errs towards more work and more gaps.
    fn bound(&mut self) {
        while self.periods.len() > RANGES_MAX {
            self.join_oldest_states();
        }
        self.to_do.join_closest(RANGES_MAX, Reasons::with);
        (self.by_earlier_query).join_closest(RANGES_MAX, |a, b| a.filter(|_| a == b));
        if let Some(context) = &mut self.context {
            context.doubts.join_closest(RANGES_MAX, Doubt::with);
            context.narrowed.take_if(|one| {
                let mut owed = Ranges::default();
                for (periods, ()) in one.periods.iter() {
                    (self.to_do.within(&periods)).for_each(|(part, _)| owed.set(&part, ()));
                }
                one.periods = owed;
                !(1..=RANGES_MAX).contains(&one.periods.len())
            });
            context
                .asked
                .retain(|one| self.to_do.within(&one.periods).next().is_some());
            context
                .asked
                .drain(..context.asked.len().saturating_sub(ASKED_MAX));
        }
        self.context
            .take_if(|context| **context == Context::default());
    }

    fn join_oldest_states(&mut self) {
        let oldest = Vec::from_iter(self.periods.iter().take(2));
        let [(first, older), (second, newer)] = &oldest[..] else {
            return;
        };
        let (both, states) = (first.start..second.end, [*older, *newer]);
        if older.has_rows() && newer.has_rows() && first.end == second.start {
            return self.periods.set(&both, PeriodState::Written);
        } else if states.contains(&PeriodState::Written) {
            self.to_do
                .change(&both, |old| Some(old.unwrap_or(Reason::Crash.into())));
        }
        let is_lacking = |state: &PeriodState| state.is_gap() || *state == PeriodState::Discarded;
        match states.into_iter().filter(is_lacking).min() {
            Some(gap) => self.periods.set(&both, gap),
            None => {
                self.periods.clear(&(ALL_TIME.start..first.end));
                self.is_complete = false;
            }
        }
    }
}
