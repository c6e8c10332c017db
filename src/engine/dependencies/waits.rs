//! What holds a CQ back, and what casts doubt on the rows that it has.

use std::collections::{BTreeMap, VecDeque};

use super::links::Dependencies;
use crate::calendar::{Occurrence, Timestamp};
use crate::cq::{ALL_TIME, Owed, Ranges, Rows, TimeRange, overlap};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::job::{Blocker, Hold, Job, SLACK_MS};
use crate::engine::key::JobKey;
use crate::engine::{Gap, Outdated};

/// A status names no more ranges of one kind.
const RANGES_MAX: usize = 128;

/// What a CQ's rows owe to the rows that they were computed from.
#[derive(Default)]
pub struct Inherited {
    pub outdated: Vec<Outdated>,
    pub over_accepted_gaps: Ranges<()>,
}

impl Dependencies {
    /// A CQ that has yet to write in the `times` that one would read.
    pub fn blocker<'a>(
        &'a self,
        catalog: &'a Catalog,
        key: JobKey,
        times: &TimeRange,
    ) -> Option<Blocker<'a>> {
        let job = catalog.get(key)?;
        let blocker = |id: &'a str, hold: Option<Hold>| Some(Blocker { id, hold: hold? });
        let mut stopped = job.timeline().stopped_writers().iter();
        let stopped = stopped.find(|one| one.owed.within(times).next().is_some());
        let named = job.record.steering.after.iter().filter_map(|id| {
            let hold_of = |one: &Job| hold(one, one.covered_until() < times.end, times);
            blocker(id, catalog.job(id).map_or(Some(Hold::Stopped), hold_of))
        });
        // The last of many writers is mostly the last to run, which keeps each search short.
        let inferred = self.links(key).upstream.iter().rev().filter_map(|other| {
            let other = catalog.get(*other)?;
            let is_behind = other
                .pending()
                .is_some_and(|window| window.end <= times.end);
            blocker(other.id(), hold(other, is_behind, times))
        });
        let stopped = stopped.and_then(|one| blocker(&one.id, Some(Hold::Stopped)));
        stopped.into_iter().chain(named).chain(inferred).next()
    }

    /// The CQ that holds back any of the work that one has now.
    pub fn blocker_now<'a>(
        &'a self,
        catalog: &'a Catalog,
        key: JobKey,
        now: Now,
    ) -> Option<Blocker<'a>> {
        (catalog.get(key)?.wants_to_read(now)).find_map(|times| self.blocker(catalog, key, &times))
    }

    /// When a window is due, or the last that it needs of the CQs below it, which may have a delay.
    pub fn can_run_at(&self, catalog: &Catalog, key: JobKey, window: &Occurrence) -> Timestamp {
        let needed = self
            .ancestors(catalog, key)
            .into_iter()
            .filter_map(|(_, other)| {
                let schedule = other.cq.schedule();
                schedule
                    .occurrence(schedule.last_ending_by(window.end)?)
                    .ok()
            });
        needed
            .map(|one| one.execution)
            .fold(window.execution, Timestamp::max)
    }

    /// A period is no better than the periods that it has read, all the way down.
    pub fn inherited(&self, catalog: &Catalog, key: JobKey, now: Now) -> Inherited {
        let mut found = Inherited::default();
        let Some(job) = catalog.get(key) else {
            return found;
        };
        let with_rows = |times: &TimeRange| {
            let periods = job.finished_periods(times)?;
            let states = job.timeline().states().within(&periods);
            let with_rows = states
                .filter(|(_, state)| state.has_rows())
                .map(|(one, _)| one);
            with_rows.reduce(|first, last| first.start..last.end)
        };
        let ancestors = BTreeMap::from_iter(self.ancestors(catalog, key));
        let open_from = self.open_from(catalog, key);
        for (&from, other) in &ancestors {
            let overdue = self
                .overdue(catalog, from, now)
                .map(|times| (times, Fault::Outdated));
            for (times, fault) in faults(other, now).into_iter().chain(overdue) {
                let Some(times) = overlap(&times, &(open_from[&from]..ALL_TIME.end)) else {
                    continue;
                };
                let times = self.first_row_with(&ancestors, from, &times)..times.end;
                match (with_rows(&times), fault) {
                    (Some(TimeRange { start, end }), Fault::Outdated) => {
                        let cq = other.id().to_owned();
                        found.outdated.push(Outdated { start, end, cq });
                    }
                    (Some(periods), Fault::Accepted) => found.over_accepted_gaps.set(&periods, ()),
                    (None, _) => {}
                }
            }
            found.outdated.truncate(RANGES_MAX);
            found
                .over_accepted_gaps
                .join_closest(RANGES_MAX, |(), ()| ());
        }
        found
    }

    /// The new periods of a window that should have run by now. A reader may have run them before.
    fn overdue(&self, catalog: &Catalog, key: JobKey, now: Now) -> Option<TimeRange> {
        let (job, ticks_per_ms) = (
            catalog.get(key)?,
            catalog.precision.ticks_per_second() / 1_000,
        );
        let late = Timestamp(now.wall.0.saturating_sub(SLACK_MS as i64 * ticks_per_ms));
        let window = job.pending().filter(|window| window.execution < late)?;
        (self.can_run_at(catalog, key, &window) < late).then(|| job.covered_until()..window.end)
    }

    /// The time of the first row, in any of these CQs, that the rows of `from` in `times` go into.
    fn first_row_with(
        &self,
        among: &BTreeMap<JobKey, &Job>,
        from: JobKey,
        times: &TimeRange,
    ) -> Timestamp {
        let (mut starts, mut open) = (
            BTreeMap::from([(from, times.start)]),
            VecDeque::from([from]),
        );
        while let Some(key) = open.pop_front() {
            let instant = starts[&key]..Timestamp(starts[&key].0.saturating_add(1));
            for (&reader, job) in
                (self.links(key).dependants.iter()).filter_map(|one| among.get_key_value(one))
            {
                let start = (job.cq.periods_holding(&instant))
                    .map_or(instant.start, |periods| periods.start);
                open.extend((!starts.contains_key(&reader)).then_some(reader));
                starts
                    .entry(reader)
                    .and_modify(|old| *old = start.min(*old))
                    .or_insert(start);
            }
        }
        starts.into_values().fold(times.start, Timestamp::min)
    }
}

enum Fault {
    Outdated,
    Accepted,
}

/// The times in which a CQ's own rows are not right.
fn faults(job: &Job, now: Now) -> Vec<(TimeRange, Fault)> {
    let (timeline, mut all) = (job.timeline(), Vec::new());
    for (times, trust) in timeline.trusts().iter() {
        let is_stuck =
            trust.owed.is_some_and(|owed| owed >= Owed::Rerun) && !job.is_catching_up(now);
        if trust.needs_operator() || is_stuck {
            all.push((times, Fault::Outdated));
        } else if trust.rows == Rows::Accepted {
            all.push((times, Fault::Accepted));
        }
    }
    if !job.record.state.runs() || job.error(None, now).is_some() {
        let unpassed = timeline
            .owed()
            .iter()
            .filter(|(_, why)| why.is_precaution());
        all.extend(unpassed.map(|(times, _)| (times, Fault::Outdated)));
    }
    // It ran these before their input, whose writer has stopped since.
    let lacking = timeline
        .stopped_writers()
        .iter()
        .flat_map(|one| one.owed.iter());
    let ran = lacking.filter_map(|(times, _)| job.finished_periods(&times));
    for periods in ran {
        let with_rows = timeline
            .states()
            .within(&periods)
            .filter(|(_, state)| state.has_rows());
        all.extend(with_rows.map(|(times, _)| (times, Fault::Outdated)));
    }
    all
}

/// Why `upstream` has yet to write in `times`. `is_behind` says so for its live runs.
fn hold(upstream: &Job, is_behind: bool, times: &TimeRange) -> Option<Hold> {
    let (timeline, runs) = (upstream.timeline(), upstream.record.state.runs());
    // As with a live window, nobody waits for one that ends later.
    let has_ended = |(periods, _): (TimeRange, Owed)| {
        let first = upstream.cq.again(&periods, upstream.covered_until());
        overlap(&periods, times).is_some() && first.is_some_and(|work| work.window.end <= times.end)
    };
    let trust = timeline.trust(times);
    let is_awaited = match trust.owed {
        Some(Owed::Stopped) => return Some(Hold::Stopped),
        Some(Owed::Backfill) => return Some(Hold::Running),
        Some(Owed::Rerun) => true,
        Some(Owed::RerunWhenDue) => timeline.owing().any(has_ended),
        None => false,
    };
    if is_behind || is_awaited {
        return Some(if runs { Hold::Running } else { Hold::Stopped });
    }
    let gap = timeline
        .gaps()
        .find(|(periods, _)| overlap(periods, times).is_some());
    gap.map(|(TimeRange { start, end }, state)| Hold::Gap(Gap { start, end, state }))
}
