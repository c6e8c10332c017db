//! The work that needs a login: starts it, and judges what it finds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::{info, warn};

use super::agenda::Agenda;
use super::{Action, Caller, Core};
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Pattern, Ranges, Reason, Run, RunKind, RunResult, Shape, TimeRange, overlap,
};
use crate::engine::checks::{
    CELLS_MAX, CheckError, Compare, Comparison, Deletion, Difference, Errand, Found,
};
use crate::engine::clock::Now;
use crate::engine::job::{Job, Stretch};
use crate::engine::queues::JobKey;
use crate::engine::{Refusal, Reply, Verified};
use crate::iotdb::ReadError;

/// Short enough that runs soon have the DataNode to themselves again.
const CHECK_TIME: Duration = Duration::from_secs(2);
const GROWTH_MAX: f64 = 64.0;
/// A comparison ends with the row time at which it has found so many differences.
const DIFFERENCES_MAX: usize = 10_000;
/// With more ranges than this to repair in one comparison, all between them runs again too.
const REPAIRS_MAX: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId(u64);

pub(super) enum Purpose {
    /// With the reply so far, and whether to repair.
    Verify(Caller, Box<Verified>, bool),
    /// With whether it was urgent.
    Sweep(bool),
    Recheck,
    Examine,
    Delete(Vec<Deletion>),
}

/// A comparison's part of the ledger.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub periods: TimeRange,
    ran_from: Timestamp,
    can_split: bool,
    /// The periods that no run has written since the comparison began.
    pub untouched: Ranges<()>,
}

pub(super) struct Checking {
    pub key: JobKey,
    pub purpose: Purpose,
    pub scope: Option<Scope>,
    began: Duration,
}

/// What waits until the store has a CQ's new periods to do.
pub(super) enum AfterSaving {
    Reply(Caller, Reply),
    /// With when the rows were found to be extra.
    Delete(JobKey, Vec<Deletion>, Duration),
}

#[derive(Default)]
pub(super) struct Checks {
    pub has_login: bool,
    /// Why no statement ran at the last try.
    pub error: Option<String>,
    last_id: CheckId,
    pub under_way: BTreeMap<CheckId, Checking>,
    /// Each with the number of the progress write that it waits for.
    pub after_saving: Vec<(u64, AfterSaving)>,
    pub sweeps: Agenda,
    pub rechecks: Agenda,
    pub examinations: Agenda,
}

/// A comparison, without what the CQ isn't to blame for.
pub(super) struct Judged {
    pub scope: Scope,
    /// By series, and then by time.
    pub differences: Vec<Difference>,
    /// The targets among them that another CQ may write too.
    pub shared: BTreeSet<Pattern>,
    /// Periods that a TTL turned out to have cut into.
    pub expired: Option<TimeRange>,
    pub no_deleting: Option<String>,
    /// A difference is left out, because a run wrote its period during the comparison.
    pub was_overtaken: bool,
}

impl Checks {
    pub fn new(has_login: bool) -> Self {
        Self {
            has_login,
            ..Self::default()
        }
    }

    pub fn is_deleting(&self) -> bool {
        (self.under_way.values()).any(|one| matches!(one.purpose, Purpose::Delete(_)))
    }

    pub fn note_write(&mut self, key: JobKey, rows: &TimeRange) {
        let own = self.under_way.values_mut().filter(|one| one.key == key);
        own.filter_map(|one| one.scope.as_mut())
            .for_each(|scope| scope.untouched.clear(rows));
    }
}

impl Core {
    /// Why no rows can be read for now. A cluster that lacks a node may lack its points.
    pub(super) fn check_outage(&self) -> Option<&str> {
        let ttls = self.surveys.why_no_ttls();
        match ttls {
            _ if !self.nodes.all_running() => Some("a DataNode is not Running"),
            Ok(cause) => cause.map(String::as_str),
            Err(_) => Some("IoTDB's TTLs are not known yet"),
        }
    }

    /// Why a job's rows can't be checked, if the cause is its own or it has checks to wait for.
    pub(super) fn check_error(&self, job: &Job) -> Option<String> {
        let rechecks = job.record.steering.recheck.is_some();
        if !self.checks.has_login {
            return rechecks.then(|| Refusal::NoLogin.to_string());
        }
        let common = self.check_outage().or(self.checks.error.as_deref());
        let common = common.filter(|_| rechecks || !job.to_sweep().is_empty());
        common
            .or(job.notes().check_error.as_deref())
            .map(str::to_owned)
    }

    pub(super) fn start_checks(&mut self, now: Now) {
        let is_left = |one: &Checking| matches!(&one.purpose, Purpose::Verify(caller, ..) if caller.is_closed());
        self.give_up_checks(is_left, "its caller has left", now);
        if self.checks.has_login && self.stopping_since.is_none() && self.check_outage().is_none() {
            self.start_examination(now);
            self.start_sweep(now);
            self.start_recheck(now);
        }
    }

    /// The comparison of the first periods of a stretch, if any query gives rows there.
    pub(super) fn comparison(&self, job: &Job, stretch: &Stretch) -> Option<(Compare, Scope)> {
        let span_ticks = job.notes().check_span_ticks;
        let check = (job.cq).check(
            &stretch.periods,
            span_ticks,
            (stretch.from, job.ran_until()),
        )?;
        let mut untouched = Ranges::default();
        untouched.set(&check.periods, ());
        let scope = Scope {
            periods: check.periods.clone(),
            ran_from: stretch.from,
            can_split: check.can_split,
            untouched,
        };
        let (definition, window_ms) = (
            job.cq.definition(),
            job.pending().map_or(0, |one| one.timeout_ms),
        );
        let compare = Compare {
            check,
            query_body: definition.query_body.clone(),
            shape: job.cq.shape().clone(),
            timeout: job.timeout(RunKind::Rerun, window_ms, self.settings.min_timeout),
            owner: definition.user.clone(),
            viewer: None,
        };
        Some((compare, scope))
    }

    pub(super) fn start_check(
        &mut self,
        key: JobKey,
        purpose: Purpose,
        errand: Errand,
        scope: Option<Scope>,
        now: Now,
    ) {
        let (checks, began) = (&mut self.checks, now.uptime);
        checks.last_id.0 += 1;
        checks.under_way.insert(
            checks.last_id,
            Checking {
                key,
                purpose,
                scope,
                began,
            },
        );
        self.actions
            .push(Action::Check(checks.last_id, Box::new(errand)));
    }

    pub(super) fn give_up_checks(
        &mut self,
        is_unwanted: impl Fn(&Checking) -> bool,
        cause: &str,
        now: Now,
    ) {
        let unwanted = self
            .checks
            .under_way
            .iter()
            .filter(|(_, one)| is_unwanted(one));
        for id in Vec::from_iter(unwanted.map(|(id, _)| *id)) {
            self.actions.push(Action::AbandonCheck(id));
            self.end_check(
                id,
                Err(CheckError::Impossible(cause.to_owned())),
                false,
                now,
            );
        }
    }

    /// Nothing that was found out about a CQ's old statement may be acted on.
    pub(super) fn stop_checks(&mut self, key: JobKey, now: Now) {
        self.give_up_checks(
            |one| one.key == key,
            "the CQ was dropped or replaced meanwhile",
            now,
        );
        self.call_off_deletions(|of| of == key);
    }

    /// A DataNode is down, or may have restarted.
    pub(super) fn distrust_checks(&mut self, now: Now) {
        self.give_up_checks(
            |one| one.scope.is_some(),
            "a DataNode was down meanwhile",
            now,
        );
        self.call_off_deletions(|_| true);
    }

    pub(super) fn checked(&mut self, id: CheckId, result: Result<Found, CheckError>, now: Now) {
        let error = match &result {
            Err(CheckError::Read(ReadError::Unusable(cause))) => Some(cause.clone()),
            Err(CheckError::Impossible(_) | CheckError::Denied(_)) => self.checks.error.clone(),
            _ => None,
        };
        match (&error, &self.checks.error) {
            (Some(cause), None) => {
                warn!(?cause, "can't read rows; CQs run on, and none is verified")
            }
            (None, Some(_)) => info!("rows can be read again"),
            _ => {}
        }
        self.checks.error = error;
        self.end_check(id, result, true, now);
    }

    /// `has_run` is false for one that was given up, which tells nothing about its CQ.
    fn end_check(
        &mut self,
        id: CheckId,
        result: Result<Found, CheckError>,
        has_run: bool,
        now: Now,
    ) -> Option<()> {
        let Checking {
            key,
            purpose,
            scope,
            began,
        } = self.checks.under_way.remove(&id)?;
        let took = now.uptime.saturating_sub(began);
        let failure = result.as_ref().err().cloned();
        let (comparison, examination) = match result {
            Ok(Found::Comparison(comparison)) => (Some(comparison), None),
            Ok(Found::Examination(examination)) => (None, Some(examination)),
            Ok(Found::Deleted) | Err(_) => (None, None),
        };
        let is_split = has_run
            && (scope.as_ref()).is_some_and(|scope| {
                self.resize(key, scope, comparison.as_ref(), failure.as_ref(), took)
            });
        let failure = failure.filter(|_| !is_split).or_else(|| {
            let outage = self.check_outage().filter(|_| scope.is_some())?;
            Some(ReadError::Unusable(outage.to_owned()).into())
        });
        let judged = (scope.zip(comparison).filter(|_| failure.is_none()))
            .and_then(|(scope, comparison)| self.judge(key, scope, comparison, now));
        if has_run && !matches!(purpose, Purpose::Verify(..)) {
            self.note_check_error(key, failure.as_ref());
        }
        match purpose {
            Purpose::Verify(caller, reply, repairs) => self.end_verify(
                key,
                caller,
                *reply,
                repairs,
                failure.map_or(Ok(judged), Err),
                now,
            ),
            Purpose::Sweep(is_urgent) => {
                self.checks.sweeps.end(took, now.uptime);
                self.end_sweep(key, is_urgent, failure.map_or(Ok(judged), Err), now);
            }
            Purpose::Recheck => {
                self.checks.rechecks.end(took, now.uptime);
                self.end_recheck(key, failure.map_or(Ok(judged), Err), now);
            }
            Purpose::Examine => {
                self.checks.examinations.end(took, now.uptime);
                self.end_examination(key, examination, failure, now);
            }
            Purpose::Delete(deletions) => self.end_deletion(key, &deletions, failure, now),
        }
        Some(())
    }

    fn note_check_error(&mut self, key: JobKey, failure: Option<&CheckError>) -> Option<()> {
        let job = self.jobs.get_mut(&key)?;
        let cause = match failure {
            Some(CheckError::Read(ReadError::Unusable(_))) => return None,
            failure => failure.map(ToString::to_string),
        };
        if cause != job.notes().check_error {
            cause
                .iter()
                .for_each(|cause| warn!(cq = ?job.id(), ?cause, "can't check its rows"));
            job.notes_mut().check_error = cause;
        }
        Some(())
    }

    /// Sizes a job's next comparison by this one. Returns whether a failed one is to be split.
    fn resize(
        &mut self,
        key: JobKey,
        scope: &Scope,
        found: Option<&Comparison>,
        failure: Option<&CheckError>,
        took: Duration,
    ) -> bool {
        let Some(job) = self.jobs.get_mut(&key) else {
            return false;
        };
        let span_ticks = scope.periods.end.0.saturating_sub(scope.periods.start.0);
        let next = &mut job.notes_mut().check_span_ticks;
        if let Some(found) = found {
            let room = 0.8 * CELLS_MAX as f64 / found.cells as f64;
            let factor = CHECK_TIME.div_duration_f64(took).min(room).min(GROWTH_MAX);
            let fits = ((span_ticks as f64 * factor) as i64).max(1);
            *next = if factor < 1.0 { fits } else { fits.max(*next) };
            return false;
        }
        let is_split = scope.can_split
            && matches!(failure, Some(CheckError::Read(error)) if error.may_be_size());
        if is_split {
            *next = (span_ticks / 4).max(1);
        }
        is_split
    }

    fn judge(&self, key: JobKey, mut scope: Scope, found: Comparison, now: Now) -> Option<Judged> {
        let (job, mut differences) = (self.jobs.get(&key)?, found.differences);
        let ttls = super::ttls::ttls_of(&job.footprint(), &found.ttls);
        let intact_from = match differences.is_empty() {
            true => ALL_TIME.start,
            false => job.intact_from(ttls, found.clock, now),
        };
        let is_total = *job.cq.shape() == Shape::Total;
        let period = |one: &Difference| {
            if is_total {
                scope.periods.start
            } else {
                one.time
            }
        };
        let mut times = Vec::from_iter(differences.iter().map(period));
        let end = match times.len() > DIFFERENCES_MAX && !is_total {
            true => job
                .cq
                .period_of(*times.select_nth_unstable(DIFFERENCES_MAX).1)
                .end
                .min(scope.periods.end),
            false => scope.periods.end,
        };
        let is_sure = |time: Timestamp| {
            let mut untouched = scope.untouched.iter();
            (intact_from..end).contains(&time) && untouched.any(|(range, ())| range.contains(&time))
        };
        let mut intact = times
            .iter()
            .filter(|time| (intact_from..end).contains(time));
        let was_overtaken = intact.any(|time| !is_sure(*time));
        let series = BTreeSet::from_iter(differences.iter().map(|one| &one.series));
        let is_shared = |series: &&Pattern| {
            self.graph
                .writers(std::slice::from_ref(*series))
                .any(|other| other != key)
                || found
                    .stock_targets
                    .iter()
                    .any(|target| target.overlaps(series))
                || self.broken.values().any(|broken| broken.may_write(series))
        };
        let shared = BTreeSet::from_iter(series.into_iter().filter(is_shared).cloned());
        keep(&mut differences, |one| {
            is_sure(period(one)) && (one.right.is_some() || !shared.contains(&one.series))
        });
        scope.periods.end = end;
        Some(Judged {
            expired: overlap(&scope.periods, &(ALL_TIME.start..intact_from)),
            scope,
            differences,
            shared,
            no_deleting: found.no_deleting,
            was_overtaken,
        })
    }

    /// Has the periods of the rows at these times run again. Returns those periods.
    pub(super) fn repair(
        &mut self,
        key: JobKey,
        scope: &Scope,
        times: BTreeSet<Timestamp>,
    ) -> Vec<TimeRange> {
        let (Some(job), mut ranges) = (self.jobs.get_mut(&key), Vec::<TimeRange>::new()) else {
            return Vec::new();
        };
        let allowed = scope.ran_from..job.settled().end;
        for time in times {
            let periods = match job.cq.shape() {
                Shape::Total => Some(scope.periods.clone()),
                _ => overlap(&job.cq.periods_writing(time), &allowed),
            };
            match (ranges.last_mut(), periods) {
                (Some(last), Some(periods)) if periods.start <= last.end => {
                    last.end = periods.end.max(last.end)
                }
                (_, periods) => ranges.extend(periods),
            }
        }
        if ranges.len() > REPAIRS_MAX {
            ranges[0].end = ranges[ranges.len() - 1].end;
            ranges.truncate(1);
        }
        (ranges.iter()).for_each(|periods| job.mark(periods.clone(), Reason::Repair));
        if let Some(last) = ranges.last() {
            let notes = job.notes_mut();
            notes.repaired_until = notes.repaired_until.max(Some(last.end));
            self.changed(key);
        }
        ranges
    }

    /// Repairs what a `verify` or a recheck has found, and says so in the history and the log.
    pub(super) fn repair_found(&mut self, key: JobKey, judged: &Judged, finder: &str, now: Now) {
        let times = judged.differences.iter().map(|one| one.time).collect();
        for periods in self.repair(key, &judged.scope, times) {
            let is_total = *self.jobs[&key].cq.shape() == Shape::Total;
            let own =
                (judged.differences.iter()).filter(|one| is_total || periods.contains(&one.time));
            let count =
                |is_it: fn(&Difference) -> bool| own.clone().filter(|one| is_it(one)).count();
            let counts = [
                (
                    count(|one| one.stored.is_some() && one.right.is_some()),
                    "wrong",
                ),
                (count(|one| one.stored.is_none()), "missing"),
                (count(|one| one.right.is_none()), "extra"),
            ];
            let counts = counts.iter().filter(|(count, _)| *count > 0);
            let counts =
                Vec::from_iter(counts.map(|(count, kind)| format!("{count} {kind}"))).join(", ");
            let note = format!(
                "{finder} found {counts} row(s) in {}",
                name_series(own.map(|one| &one.series))
            );
            let job = &self.jobs[&key];
            info!(cq = ?job.id(), periods = %job.describe(&periods), ?note, "out of date, and to run again");
            let run = Run {
                note: Some(note.into()),
                ..Run::without_call(RunKind::Rerun, RunResult::Outdated, &periods, now.wall)
            };
            self.record(key, run);
        }
    }

    pub(super) fn after_saving(&mut self, then: AfterSaving) {
        self.checks
            .after_saving
            .push((self.writer.progress_writes + 1, then));
    }

    /// The progress write that began last has ended.
    pub(super) fn progress_written(&mut self, result: &Result<(), String>, now: Now) {
        let written = self.writer.progress_writes;
        let ready = self
            .checks
            .after_saving
            .extract_if(.., |(needed, _)| *needed <= written);
        for (_, then) in Vec::from_iter(ready) {
            match then {
                AfterSaving::Reply(caller, reply) => {
                    drop(caller.send(result.clone().map(|()| reply).map_err(Refusal::Store)));
                }
                AfterSaving::Delete(key, deletions, found) => {
                    self.start_deletion(key, deletions, result.is_ok().then_some(found), now);
                }
            }
        }
    }
}

/// Like `retain`, but a row that is left out parts the extra rows on both sides of it.
pub(super) fn keep(differences: &mut Vec<Difference>, is_kept: impl Fn(&Difference) -> bool) {
    let mut follows_kept = true;
    differences.retain_mut(|one| {
        one.follows_extra &= follows_kept;
        follows_kept = is_kept(one);
        follows_kept
    });
}

/// The first of some series, and how many more there are.
pub(super) fn name_series<'a>(series: impl Iterator<Item = &'a Pattern>) -> String {
    let series = BTreeSet::from_iter(series);
    let first = String::from_iter(series.first().map(ToString::to_string));
    match series.len() {
        0 | 1 => first,
        count => format!("{first} and {} more series", count - 1),
    }
}
