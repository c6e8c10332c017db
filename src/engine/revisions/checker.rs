//! The comparisons and examinations that only read: starts them, and enters what they find.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::{info, warn};

use super::agenda::Agenda;
use super::findings::{Context, Findings, Scope, findings};
use super::judge::reads_zeros;
use super::sizes::Sizes;
use super::verify_reply;
use super::watch::Watch;
use crate::calendar::Timestamp;
use crate::cq::{Ranges, RunKind, TimeRange};
use crate::engine::catalog::Catalog;
use crate::engine::checks::{CheckError, Compare, Found, Operation};
use crate::engine::clock::Now;
use crate::engine::dependencies::Dependencies;
use crate::engine::job::{Job, Segment};
use crate::engine::key::JobKey;
use crate::engine::{Caller, Refusal, Settings, Verified, Verify};
use crate::iotdb::ReadError;

/// Rechecks and examinations each keep one query running for at most a twentieth of the time.
const REST_FACTOR: u32 = 19;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId(u64);

/// One step of a `verify`.
pub struct Verification {
    pub(super) key: JobKey,
    pub(super) operation: Operation,
    pub(super) scope: Option<Scope>,
    pub(super) request: Verify,
    pub(super) reply: Verified,
}

pub(super) enum Purpose {
    /// With the reply so far.
    Verify(Caller, Box<(Verify, Verified)>),
    Recheck,
    Watch,
    Examine,
}

pub(super) struct Checking {
    key: JobKey,
    pub purpose: Purpose,
    scope: Option<Scope>,
    began: Duration,
}

#[derive(Default)]
pub struct Checks {
    pub has_login: bool,
    min_timeout: Duration,
    /// Why no statement ran at the last try.
    login_error: Option<String>,
    /// Why the login can't check a CQ.
    errors: BTreeMap<JobKey, String>,
    last_id: CheckId,
    pub(super) under_way: BTreeMap<CheckId, Checking>,
    sizes: Sizes,
    pub(super) rechecks: Agenda,
    /// The number of each recheck's pass, and how far that has come.
    pub(super) passes: BTreeMap<JobKey, (usize, Option<Timestamp>)>,
    pub(super) watch: Watch,
    pub(super) examinations: Agenda,
    /// The periods that were grouped by tags, which may have left a series out.
    pub(super) grouped: BTreeMap<JobKey, Ranges<()>>,
    /// Those for which the examination under way answers.
    pub(super) grouped_before: Ranges<()>,
    /// The operations since the last poll. One without work was given up.
    pub operations: Vec<(CheckId, Option<Operation>)>,
}

impl Checks {
    pub fn new(has_login: bool, settings: Settings) -> Self {
        Self {
            has_login,
            min_timeout: settings.min_timeout,
            watch: Watch::new(settings.watch_months),
            ..Self::default()
        }
    }

    pub fn login_error(&self) -> Option<&String> {
        self.login_error.as_ref()
    }

    /// Why a CQ's rows can't be checked, if the cause is its own or it has `recheck`.
    pub fn error(&self, key: JobKey, job: &Job) -> Option<String> {
        let rechecks = job.record.steering.recheck.is_some();
        match self.has_login {
            true => (self.login_error.as_ref().filter(|_| rechecks))
                .or(self.errors.get(&key))
                .cloned(),
            false => rechecks.then(|| Refusal::NoLogin.to_string()),
        }
    }

    pub fn note_write(&mut self, key: JobKey, rows: &TimeRange) {
        let own = self.under_way.values_mut().filter(|one| one.key == key);
        own.filter_map(|one| one.scope.as_mut())
            .for_each(|scope| scope.untouched.clear(rows));
    }

    /// With `is_busy`, runs are waiting.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        (may_start, is_busy): (bool, bool),
        now: Now,
    ) {
        let is_left = |one: &Checking| matches!(&one.purpose, Purpose::Verify(caller, _) if caller.is_closed());
        self.give_up(context, is_left, "its caller has left", now);
        if self.has_login && may_start && context.cluster.why_not_whole().is_none() {
            self.start_examination(context.catalog, now);
            if !is_busy && self.under_way.is_empty() {
                self.start_recheck(context, now);
            }
            if !is_busy && self.under_way.is_empty() {
                self.start_watch(context, now);
            }
        }
    }

    /// The comparison of the first periods of a segment, if any query gives rows there.
    pub(super) fn comparison(
        &self,
        (catalog, dependencies): (&Catalog, &Dependencies),
        (key, job): (JobKey, &Job),
        segment: &Segment,
        now: Now,
    ) -> Option<(Compare, Scope)> {
        let query = segment.query.ok()?;
        let span_ticks = self
            .sizes
            .span_ticks((key, !segment.devices.is_empty()), &segment.periods);
        let cq = job.cq_for(query);
        let check = cq.check(
            &segment.periods,
            span_ticks,
            (segment.from, job.ran_until()),
        )?;
        let mut untouched = Ranges::default();
        untouched.set(&check.periods, ());
        let window_ms = job.pending().map_or(0, |one| one.timeout_ms);
        let compare = Compare {
            cq: cq.clone(),
            check: check.clone(),
            only: segment.devices.clone(),
            is_closed: check.periods.start < job.closed_until(),
            timeout: job.timeout(RunKind::Rerun, window_ms, self.min_timeout),
            owner: job.cq.definition().user.clone(),
            viewer: None,
            vacancy: None,
            undoes: None,
            ignores_purges: false,
            purged_until: job.timeline().purged_until(),
            deleted_by: None,
            reads_zeros: reads_zeros(catalog, dependencies, cq),
            unfinished: Vec::new(),
        };
        Some((
            compare,
            Scope {
                check,
                only: Vec::new(),
                suspects: segment.devices.clone(),
                began: now.uptime,
                query,
                ran_from: segment.from,
                untouched,
            },
        ))
    }

    pub(super) fn start(
        &mut self,
        key: JobKey,
        purpose: Purpose,
        operation: Operation,
        scope: Option<Scope>,
        now: Now,
    ) {
        self.last_id.0 += 1;
        self.under_way.insert(
            self.last_id,
            Checking {
                key,
                purpose,
                scope,
                began: now.uptime,
            },
        );
        self.operations.push((self.last_id, Some(operation)));
    }

    fn give_up(
        &mut self,
        context: &mut Context<'_>,
        is_unwanted: impl Fn(&Checking) -> bool,
        cause: &str,
        now: Now,
    ) {
        let unwanted = self.under_way.iter().filter(|(_, one)| is_unwanted(one));
        for id in Vec::from_iter(unwanted.map(|(id, _)| *id)) {
            self.operations.push((id, None));
            self.end(
                context,
                id,
                Err(ReadError::Unusable(cause.to_owned()).into()),
                now,
            );
        }
    }

    /// Nothing that was found out about a CQ's old statement may be acted on.
    pub fn stop(&mut self, context: &mut Context<'_>, key: JobKey, now: Now) {
        self.give_up(
            context,
            |one| one.key == key,
            "the CQ was dropped or replaced meanwhile",
            now,
        );
        self.errors.remove(&key);
        self.passes.remove(&key);
        self.sizes.forget(key);
        self.watch.forget(key);
        if let Some(job) = context.catalog.get_mut(key) {
            job.suspects = None;
        }
    }

    /// A DataNode is down, or may have restarted.
    pub fn distrust(&mut self, context: &mut Context<'_>, now: Now) {
        self.give_up(
            context,
            |one| one.scope.is_some(),
            "a DataNode was down meanwhile",
            now,
        );
    }

    pub fn checked(
        &mut self,
        context: &mut Context<'_>,
        id: CheckId,
        result: Result<Found, CheckError>,
        now: Now,
    ) {
        let error = match &result {
            Err(CheckError::Read(ReadError::Unusable(cause))) => Some(cause.clone()),
            Ok(_) | Err(CheckError::Read(_)) => None,
            Err(_) => self.login_error.clone(),
        };
        match (&error, &self.login_error) {
            (Some(cause), None) => warn!(
                ?cause,
                "can't read rows; live runs go on, and no row is verified or revised"
            ),
            (None, Some(_)) => info!("rows can be read again"),
            _ => {}
        }
        self.login_error = error;
        self.end(context, id, result, now);
    }

    fn end(
        &mut self,
        context: &mut Context<'_>,
        id: CheckId,
        result: Result<Found, CheckError>,
        now: Now,
    ) -> Option<()> {
        let Checking {
            key,
            purpose,
            scope,
            began,
        } = self.under_way.remove(&id)?;
        let took = now.uptime.saturating_sub(began);
        let (mut examination, outage) = (None, context.cluster.why_not_whole());
        let is_narrow = scope.as_ref().is_some_and(|one| !one.suspects.is_empty());
        let job = context.catalog.get_mut(key);
        // After `Ok(None)`, the next step begins at the same period.
        let result = match (result, scope) {
            (Err(error), Some(scope))
                if self.sizes.split((key, is_narrow), &scope.check, &error) =>
            {
                Ok(None)
            }
            // Those devices may lack a series that the others have.
            (Err(_), _) if is_narrow => {
                job.into_iter().for_each(Job::suspect_all_devices);
                Ok(None)
            }
            // Without summaries, it compares every value.
            (Err(_), None) if matches!(purpose, Purpose::Verify(..)) => {
                job.into_iter().for_each(|job| job.suspects = None);
                Ok(None)
            }
            (Ok(Found::Summaries(found)), _) => {
                if let Some(job) = job {
                    job.take_summaries(found, now);
                }
                Ok(None)
            }
            (Err(error), _) => Err(error),
            (Ok(_), Some(_)) if let Some(cause) = outage => {
                Err(ReadError::Unusable(cause.to_owned()).into())
            }
            (Ok(Found::Comparison(found)), Some(scope)) => {
                self.sizes.succeeded((key, is_narrow), &scope.check, &found);
                let findings = findings(context, key, scope, *found, now);
                // A comparison that began earlier must not call these right.
                let found = findings.iter().flat_map(|one| one.found.differences());
                let times = found
                    .filter(|one| Findings::is_finding(one))
                    .map(|one| one.time);
                if let Some((first, last)) = times.clone().min().zip(times.max()) {
                    self.note_write(key, &(first..Timestamp(last.0 + 1)));
                }
                Ok(findings)
            }
            (Ok(Found::Examination(found)), _) => {
                examination = Some(found);
                Ok(None)
            }
            (Ok(_), _) => Ok(None),
        };
        if matches!(purpose, Purpose::Recheck | Purpose::Examine) {
            self.note_error(context.catalog, key, result.as_ref().err());
        }
        match purpose {
            Purpose::Verify(caller, step) => {
                verify_reply::send(context, key, caller, *step, result, now)
            }
            Purpose::Recheck => {
                self.rechecks.end(took * REST_FACTOR, now.uptime);
                self.end_recheck(context, key, result, now);
            }
            Purpose::Watch => {
                self.end_watch(context, (key, took), result, now);
            }
            Purpose::Examine => {
                self.examinations.end(took * REST_FACTOR, now.uptime);
                self.end_examination(context, key, result.map(|_| examination), now);
            }
        }
        Some(())
    }

    fn note_error(&mut self, catalog: &Catalog, key: JobKey, failure: Option<&CheckError>) {
        match (failure, catalog.get(key)) {
            (Some(CheckError::Read(ReadError::Unusable(_))), _) => {}
            (Some(failure), Some(job)) => {
                let cause = failure.to_string();
                if self.errors.insert(key, cause.clone()).as_ref() != Some(&cause) {
                    warn!(cq = ?job.id(), ?cause, "can't check its rows");
                }
            }
            _ => drop(self.errors.remove(&key)),
        }
    }
}
