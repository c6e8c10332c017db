//! Takes a revision through its steps: compare, decide, log, write.
//!
//! Its periods, and those of its readers, are stored as owed before it writes. So after a crash it
//! is finished, and no reader misses it.

use std::collections::BTreeMap;

use tracing::{info, warn};

use super::amendment::{amendment, logged};
use super::blind::go_on_live;
use super::judge::{Judge, cover, name_series, periods_of, reads_zeros, tally};
use super::repeats::{FirstChange, Repeats};
use super::sizes::Sizes;
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Asked, Cause, Check, Fact, LogEntry, Narrowed, Origin, Pattern, Query, Ranges,
    Reason, Reasons, Run, RunKind, RunResult, TimeRange, Verdict,
};
use crate::engine::catalog::Catalog;
use crate::engine::checks::{
    Amendment, CheckError, Compare, Comparison, Difference, Found, Operation, Vacancy, Writes,
};
use crate::engine::clock::Now;
use crate::engine::cluster::ClusterState;
use crate::engine::dependencies::{Dependencies, Invalidation};
use crate::engine::job::{Job, Revise, Revised, RevisionEnd, Task, WRITE_LIMIT};
use crate::engine::key::{JobKey, Ticket};
use crate::test_hooks::crash_point;
use crate::wire::Endpoint;

/// What is to become of a revision.
pub enum Next {
    Do(Operation),
    /// It goes on once the store has the catalog's progress.
    Save,
    End(RevisionEnd),
}

pub struct Revisions {
    has_login: bool,
    last_number: u64,
    under_way: BTreeMap<Ticket, Revision>,
    sizes: Sizes,
    pub(super) repeats: Repeats,
}

pub(super) struct Revision {
    pub key: JobKey,
    node: Endpoint,
    pub step: Revise,
    check: Option<Check>,
    amendment: Option<Box<Amendment>>,
    /// How it ends once that has been carried out, and what the history is told.
    then: Option<(RevisionEnd, Option<Run>)>,
    /// The first value that `recheck` has it change.
    first_change: Option<FirstChange>,
    correction: Option<Correction>,
}

/// What a revision's readers are told.
struct Correction {
    changed: Ranges<()>,
    reasons: Reasons,
    origin: Origin,
    series: Vec<Pattern>,
}

impl Correction {
    fn tell(&self, mut readers: impl FnMut(&Invalidation<'_>)) {
        for (rows, ()) in self.changed.iter() {
            readers(&Invalidation {
                rows: &rows,
                is_live: false,
                reasons: self.reasons,
                origin: Some(&self.origin),
                series: &self.series,
            });
        }
    }
}

impl Revisions {
    pub fn new(has_login: bool) -> Self {
        Self {
            has_login,
            last_number: 0,
            under_way: BTreeMap::new(),
            sizes: Sizes::default(),
            repeats: Repeats::default(),
        }
    }

    /// The log or a timeline has this number.
    pub fn note_number(&mut self, number: u64) {
        self.last_number = self.last_number.max(number);
    }

    pub fn new_origin(&mut self, user: Option<String>, reason: Option<String>) -> Origin {
        self.last_number += 1;
        Origin {
            revision: self.last_number,
            user,
            reason,
        }
    }

    pub fn has_given(&self, number: u64) -> bool {
        (1..=self.last_number).contains(&number)
    }

    pub fn last_number(&self) -> u64 {
        self.last_number
    }

    pub fn forget(&mut self, key: JobKey) {
        self.sizes.forget(key);
        self.repeats.forget(key);
    }

    /// Forgets those that were given up.
    pub fn retain(&mut self, is_flying: impl Fn(Ticket) -> bool) {
        self.under_way.retain(|ticket, _| is_flying(*ticket));
    }

    /// Those that have read rows, or are reading them.
    pub fn reading(&self) -> Vec<Ticket> {
        let reading = self.under_way.iter().filter(|(_, one)| one.check.is_some());
        reading.map(|(ticket, _)| *ticket).collect()
    }

    pub fn begin(
        &mut self,
        catalog: &mut Catalog,
        (dependencies, cluster): (&Dependencies, &ClusterState),
        (key, ticket, node): (JobKey, Ticket, Endpoint),
        step: Revise,
        now: Now,
    ) -> Next {
        let job = &catalog.jobs[&key];
        let (cq, undoes) = (job.cq_for(step.query), job.undoes(&step.task));
        let mut revision = Revision {
            key,
            node,
            step,
            check: None,
            amendment: None,
            then: None,
            first_change: None,
            correction: None,
        };
        let step = &revision.step;
        if !self.has_login || (job.reads_own_rows() && undoes.is_none()) {
            return self.go_blind(catalog, ticket, revision, now);
        } else if let Some(cause) = cluster.why_not_whole() {
            let waits = RevisionEnd::Waits(format!("its rows can't be compared: {cause}"));
            return Next::End(go_on_live(catalog, key, step).unwrap_or(waits));
        }
        let ran_from = job
            .timeline()
            .states()
            .iter()
            .find(|(periods, state)| state.has_rows() && periods.end >= step.periods.start);
        let ran_from = ran_from.map_or(step.periods.start, |(periods, _)| {
            periods.start.min(step.periods.start)
        });
        let Some(check) = cq.check(
            &step.periods,
            self.sizes
                .span_ticks((key, !step.owed_devices.is_empty()), &step.periods),
            (ran_from, step.until),
        ) else {
            return Next::End(RevisionEnd::Revised(Box::new(Revised::unchanged(
                step.periods.clone(),
            ))));
        };
        let backfill = job.backfill_of(&step.task);
        // A call with FILL can't write its window's first row, which a revision before it has left.
        let before = Timestamp(step.periods.start.0.saturating_sub(1));
        let is_first_load = never_run_until(job, step) >= step.first_rows.end
            && !step.may_copy_a_loss
            && !step.is_fenced
            && step.only.is_empty()
            && !((cq.needs_neighbours() || cq.looks_back())
                && job.timeline().states().contains(before));
        let compare = Compare {
            cq: cq.clone(),
            check: check.clone(),
            only: step.compared_devices().clone(),
            is_closed: step.periods.start < job.closed_until(),
            timeout: step.timeout,
            owner: job.cq.definition().user.clone(),
            viewer: None,
            vacancy: is_first_load.then(|| Vacancy {
                times: step.first_rows.clone(),
                // `since` may come before its source.
                needs_source: backfill.is_some_and(|one| one.revision.origin.is_some()),
            }),
            undoes,
            ignores_purges: job.is_forced(&step.task) && step.periods.start >= job.closed_until(),
            purged_until: job.timeline().purged_until(),
            deleted_by: job
                .origin_of(&step.task, &step.periods)
                .filter(|_| has_reason(&step.task, Reason::Deletion))
                .map(|origin| origin.revision),
            reads_zeros: reads_zeros(catalog, dependencies, cq),
            unfinished: job.timeline().unfinished_revisions(&step.periods),
        };
        revision.check = Some(check);
        self.under_way.insert(ticket, revision);
        Next::Do(Operation::Compare(Box::new(compare)))
    }

    pub(super) fn only_log(
        &mut self,
        ticket: Ticket,
        mut revision: Revision,
        entry: LogEntry,
        end: RevisionEnd,
    ) -> Next {
        let amendment = Amendment {
            entry: Some(entry),
            is_retry: false,
            node: revision.node.clone(),
            calls: Vec::new(),
            writes: Writes::default(),
            targets: Vec::new(),
        };
        (revision.check, revision.then) = (None, Some((end, None)));
        // Only the store tells the next term that these periods, and so their readers, are owed.
        let next = match revision.step.task {
            Task::Rerun(..) => {
                revision.amendment = Some(Box::new(amendment));
                Next::Save
            }
            _ => Next::Do(Operation::Amend(Box::new(amendment))),
        };
        self.under_way.insert(ticket, revision);
        next
    }

    /// An entry without values.
    pub(super) fn entry(
        &mut self,
        catalog: &mut Catalog,
        revision: &Revision,
        periods: TimeRange,
        now: Now,
    ) -> LogEntry {
        let (key, task) = (revision.key, &revision.step.task);
        let job = &catalog.jobs[&key];
        let (cause, undoes) = (cause_of(job, task, &periods), job.undoes(task));
        let known = job.origin_of(task, &periods).cloned();
        let earlier_query = match (job.query_at(periods.start).0, revision.step.query) {
            (Query::Earlier(number), Query::Current) if undoes.is_none() => Some(number),
            _ => None,
        };
        let origin = known.unwrap_or_else(|| {
            let origin = self.new_origin(None, None);
            // The rest of its work is the same revision.
            if let Some(job) = catalog.get_mut(key) {
                job.apply(match job.backfill_of(task).cloned() {
                    Some(mut backfill) => {
                        backfill.revision.origin = Some(origin.clone());
                        Fact::Backfill(backfill)
                    }
                    None => Fact::Asked(Asked {
                        periods: revision.step.rest.clone(),
                        cause,
                        origin: origin.clone(),
                        only: revision.step.devices(),
                    }),
                });
            }
            origin
        });
        let cq = catalog.jobs[&key].cq.definition();
        LogEntry {
            undoes,
            earlier_query,
            ..LogEntry::new(cq, origin, cause, now.wall, periods)
        }
    }

    /// An operation of a revision has ended.
    pub fn resume(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        ticket: Ticket,
        result: Result<Found, CheckError>,
        now: Now,
    ) -> Option<Next> {
        let revision = self.under_way.remove(&ticket)?;
        let (key, step) = (revision.key, &revision.step);
        let (job, is_narrow) = (catalog.get(key)?, !step.owed_devices.is_empty());
        let error = match (result, &revision.check) {
            (Ok(Found::Vacant(end)), _) => {
                let end = end.min(never_run_until(job, step));
                return Some(Next::End(RevisionEnd::Vacant(end)));
            }
            (Ok(Found::Comparison(found)), Some(check)) => {
                self.sizes.succeeded((key, is_narrow), check, &found);
                crash_point("compared");
                return Some(self.decide(catalog, dependencies, (ticket, revision), *found, now));
            }
            (Ok(_), _) => return self.amended(catalog, dependencies, revision),
            (Err(error), _) if revision.then.is_some() => {
                return Some(Next::End(RevisionEnd::Failed(error.to_string())));
            }
            (Err(error), Some(check)) if self.sizes.split((key, is_narrow), check, &error) => {
                return Some(Next::End(RevisionEnd::TooLarge));
            }
            // Those devices may lack a series that the others have.
            (Err(_), _) if is_narrow => {
                catalog
                    .get_mut(key)?
                    .apply(Fact::Narrowed(Narrowed::default()));
                return Some(Next::End(RevisionEnd::TooLarge));
            }
            (Err(error), _) => error,
        };
        let is_forced = job.is_forced(&step.task);
        if let Some(end) = go_on_live(catalog, key, step) {
            return Some(Next::End(end));
        }
        let cause = format!("its rows can't be compared: {error}");
        Some(match error {
            CheckError::Unmappable(_) => self.go_blind(catalog, ticket, revision, now),
            CheckError::Impossible(_) if is_forced => self.go_blind(catalog, ticket, revision, now),
            CheckError::Unmatched(_) => Next::End(RevisionEnd::Hopeless(error.to_string())),
            CheckError::Impossible(_) => Next::End(RevisionEnd::Hopeless(cause)),
            _ => Next::End(RevisionEnd::Failed(cause)),
        })
    }

    fn decide(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        (ticket, mut revision): (Ticket, Revision),
        mut found: Comparison,
        now: Now,
    ) -> Next {
        let (key, step) = (revision.key, revision.step.clone());
        if let Some((job, until)) = catalog.get_mut(key).zip(found.purged_until()) {
            job.apply(Fact::Purged(until));
        }
        let job = &catalog.jobs[&key];
        let periods =
            (revision.check.as_ref()).map_or(step.periods.clone(), |check| check.periods.clone());
        let (cq, is_undo) = (job.cq_for(step.query), job.undoes(&step.task).is_some());
        let mut revised = Revised::unchanged(periods.clone());
        let cause = cause_of(job, &step.task, &periods);
        if cause == Cause::Recheck {
            let first = found
                .series
                .first()
                .and_then(|series| Some((series, series.differences.first()?)));
            revision.first_change =
                first.map(|(series, one)| (series.name.clone(), one.time, one.right.clone()));
        }
        if !is_undo && !found.series.is_empty() {
            let is_endless = (revision.first_change.as_ref())
                .is_some_and(|change| self.repeats.is_endless(key, change));
            if is_endless {
                warn!(cq = ?job.id(), periods = %job.describe(&periods), "its repair doesn't converge, so it is held");
            }
            let judge = Judge {
                catalog,
                dependencies,
                key,
                query: step.query,
                is_forced: job.is_forced(&step.task),
                is_backfill: job.backfill_of(&step.task).is_some(),
                cause,
                is_endless,
            };
            revised.expired = judge.judge(&mut found, now).expired;
        }
        let is_made = |one: &Difference| one.verdict == Verdict::Change;
        (revised.tally, revised.read_time) = (tally(&found), found.read_time);
        if periods.start < job.closed_until() {
            return self.adjust(catalog, (ticket, revision), &found, revised, now);
        }
        revised.held = cover(&periods_of(cq, &found, |one| one.verdict == Verdict::Hold));
        revised.kept = cover(&periods_of(cq, &found, |one| one.verdict == Verdict::Keep));
        revised.changed = cover(&periods_of(cq, &found, is_made));
        revised.earlier_queries = std::mem::take(&mut found.earlier_queries);
        // What an earlier try has written may not be on disk.
        for (begun, _) in job
            .timeline()
            .owed()
            .within(&periods)
            .filter(|(_, why)| why.has(Reason::Revision))
        {
            revised.changed.set(&begun, ());
        }
        if revised.changed.is_empty() && revised.held.is_empty() {
            return Next::End(RevisionEnd::Revised(Box::new(revised)));
        }
        let mut amendment = match amendment(
            job,
            (&step, revision.check.as_ref(), &revision.node),
            &found,
            &revised,
        ) {
            Ok(amendment) => amendment,
            Err(cause) => return Next::End(RevisionEnd::Hopeless(cause)),
        };
        let is_deleted = |one: &Difference| is_made(one) && one.is_extra();
        let deletion = cover(&periods_of(cq, &found, is_deleted))
            .hull()
            .map(|periods| {
                let (rows, series) = (revised.tally.deleted, name_series(&found, is_deleted));
                let note = Some(
                    format!("deleted {rows} row(s) of {series}, which its query no longer gives")
                        .into(),
                );
                Run {
                    note,
                    ..Run::without_call(RunKind::Rerun, RunResult::Deleted, &periods, now.wall)
                }
            });
        let is_meant =
            is_undo || job.is_forced(&step.task) || has_reason(&step.task, Reason::Deletion);
        let row_periods = periods_of(cq, &found, |one| one.verdict != Verdict::Keep);
        // A query, or an earlier try, may write other series too.
        let series = found.series.iter().filter(|one| {
            amendment.calls.is_empty() && !amendment.is_retry && one.differences.iter().any(is_made)
        });
        let series = Vec::from_iter(series.map(|one| one.name.clone()));
        let entry = LogEntry {
            row_periods,
            series: logged(found),
            ..self.entry(catalog, &revision, periods, now)
        };
        let mut reasons = Reasons::from(Reason::Upstream).with(Reason::Correction);
        if is_meant && deletion.is_some() {
            reasons = reasons.with(Reason::Deletion);
        }
        if let Some(job) = catalog.get_mut(key) {
            job.begin_writing(
                ticket,
                &revised.changed,
                now.uptime + step.timeout + WRITE_LIMIT,
            );
            let (periods, origin) = (entry.periods.clone(), entry.origin.clone());
            info!(cq = ?job.id(), periods = %job.describe(&periods), revision = origin.revision, cause = ?entry.cause, tally = ?revised.tally, "revising");
            job.apply(Fact::Asked(Asked {
                periods,
                cause: entry.cause,
                origin,
                only: step.devices(),
            }));
        }
        let correction = revision.correction.insert(Correction {
            changed: revised.changed.clone(),
            reasons,
            origin: entry.origin.clone(),
            series,
        });
        correction.tell(|rows| dependencies.invalidate(catalog, key, rows));
        catalog.changed(key);
        amendment.entry = Some(entry).filter(|entry| !entry.series.is_empty());
        revision.amendment = Some(Box::new(amendment));
        revision.then = Some((
            RevisionEnd::Revised(Box::new(revised)),
            deletion.filter(|_| !is_undo),
        ));
        self.under_way.insert(ticket, revision);
        Next::Save
    }

    /// The store has the periods as owed, or has failed.
    pub fn saved(&mut self, ticket: Ticket, result: Result<(), String>) -> Option<Next> {
        let amendment = self.under_way.get_mut(&ticket)?.amendment.take()?;
        Some(match result {
            Ok(()) => Next::Do(Operation::Amend(amendment)),
            Err(cause) => Next::End(RevisionEnd::Failed(format!(
                "can't write the catalog: {cause}"
            ))),
        })
    }

    fn amended(
        &mut self,
        catalog: &mut Catalog,
        dependencies: &Dependencies,
        revision: Revision,
    ) -> Option<Next> {
        let (end, run) = revision.then?;
        if let Some(correction) = &revision.correction {
            correction.tell(|rows| dependencies.invalidate_former(catalog, revision.key, rows));
        }
        run.into_iter()
            .for_each(|run| catalog.record(revision.key, run));
        if let Some(change) = revision.first_change {
            self.repeats.note(revision.key, change);
        }
        Some(Next::End(end))
    }
}

/// Only a first load goes unlogged. A period that has run and got no row is changed by getting one.
fn never_run_until(job: &Job, step: &Revise) -> Timestamp {
    let later = step.first_rows.start..ALL_TIME.end;
    let mut states = job.timeline().states().within(&later);
    let first = states.find(|(_, state)| state.has_run());
    first.map_or(later.end, |(periods, _)| periods.start)
}

fn has_reason(task: &Task, reason: Reason) -> bool {
    matches!(task, Task::Rerun(reasons, _) if reasons.has(reason))
}

fn cause_of(job: &Job, task: &Task, periods: &TimeRange) -> Cause {
    match (task, job.timeline().asked_for(periods)) {
        (Task::Backfill(_), _) if job.undoes(task).is_some() => Cause::Undo,
        (Task::Backfill(_), _) => Cause::Backfill,
        (Task::Scheduled | Task::Refresh, _) => Cause::CatchUp,
        (_, Some(asked)) if asked.cause != Cause::Undo => asked.cause,
        (Task::Rerun(reasons, _), _) => match reasons.gravest() {
            Reason::Upstream => Cause::Upstream,
            Reason::Repair | Reason::SomeDevices => Cause::Repair,
            Reason::Resume | Reason::Replace => Cause::CatchUp,
            _ => Cause::Recovery,
        },
    }
}
