//! Keeps asking whether each CQ has a source, and targets that its result fits.

use std::time::Duration;

use tracing::warn;

use super::agenda::{SOON, URGENT};
use super::checker::{Checks, Purpose};
use super::findings::Context;
use crate::cq::{ALL_TIME, Fact, Pattern, PeriodState, Ranges, SchemaFault};
use crate::engine::catalog::Catalog;
use crate::engine::checks::{CheckError, Examination, Operation};
use crate::engine::clock::Now;
use crate::engine::job::{Job, Progressed};
use crate::engine::key::JobKey;
use crate::iotdb::ReadError;
use crate::sql;

const INTERVAL: Duration = Duration::from_secs(60);
/// For a CQ that has a fault, or that could not be examined.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);

impl Checks {
    fn examine_at(&mut self, key: JobKey, at: Duration) {
        if self.has_login {
            self.examinations.want(key, at);
        }
    }

    /// Somebody waits for what a new statement's examination finds.
    pub fn want_examination(&mut self, key: JobKey, job: &mut Job, is_new: bool, now: Now) {
        if !self.has_login {
            job.apply(Fact::Examined(None));
        }
        if is_new {
            job.apply(Fact::Counted(None, now.wall));
        }
        self.examine_at(key, if is_new { URGENT } else { now.uptime + SOON });
    }

    /// A run's failure may be for its schema, and its success may end a fault.
    pub fn note_run(&mut self, key: JobKey, job: &mut Job, progressed: &Progressed, now: Now) {
        let run = (progressed.ended.as_ref()).filter(|run| run.error.is_none());
        if let Some(run) = run
            && self.has_login
            && sql::groups_by_tags(&job.cq.definition().query_body)
        {
            (self.grouped.entry(key).or_default()).set(&(run.start..run.end), ());
            self.examine_at(key, if job.is_rare() { URGENT } else { SOON });
        }
        if (progressed.ended.as_ref()).is_some_and(|run| run.error.is_some()) {
            self.examine_at(key, now.uptime);
        } else if progressed.wrote.is_some()
            && job.timeline().fault().is_some_and(|fault| fault.fails_runs)
        {
            // A run over no points succeeds whatever the targets are.
            if job.is_rare() || job.history.0.last().is_some_and(|run| run.error.is_some()) {
                job.apply(Fact::Examined(None));
            }
            self.examine_at(key, if job.is_rare() { URGENT } else { SOON });
        } else if progressed.wrote.is_some() && job.is_rare() {
            // It may have written a NaN, or put one right.
            self.examine_at(key, now.uptime + SHORT_INTERVAL);
        }
    }

    pub(super) fn start_examination(&mut self, catalog: &Catalog, now: Now) {
        while let Some(key) = self.examinations.pop(now.uptime) {
            let Some(job) = catalog.get(key) else {
                self.grouped.remove(&key);
                continue;
            };
            // What it finds is shown to all who manage CQs, so the owner must be able to see it.
            let window = job.pending().filter(|_| job.standing().denial.is_none());
            let Some(call) = window.and_then(|window| job.cq.calls(&window).into_iter().next())
            else {
                self.examine_at(key, now.uptime + INTERVAL);
                continue;
            };
            let zone = job.cq.schedule().zone().wire_id().to_owned();
            self.examinations.begin();
            self.grouped_before = self.grouped.remove(&key).unwrap_or_default();
            self.start(
                key,
                Purpose::Examine,
                Operation::Examine { call, zone },
                None,
                now,
            );
        }
    }

    pub(super) fn end_examination(
        &mut self,
        context: &mut Context<'_>,
        key: JobKey,
        result: Result<Option<Examination>, CheckError>,
        now: Now,
    ) {
        let is_passing = matches!(result, Err(CheckError::Read(ReadError::Unusable(_))));
        let has_failed = result.is_err();
        let grouped = std::mem::take(&mut self.grouped_before);
        match (&result, context.catalog.get_mut(key)) {
            (Ok(Some(found)), Some(job)) if found.has_untagged => {
                mark_partial(job, &grouped);
                context.catalog.changed(key);
            }
            (Ok(Some(_)), _) | (_, None) => {}
            _ => {
                for (periods, ()) in grouped.iter() {
                    self.grouped.entry(key).or_default().set(&periods, ());
                }
            }
        }
        if let (Ok(Some(found)), Some(job)) = (&result, context.catalog.get_mut(key))
            && found.sources.is_some()
            && found.sources != job.timeline().sources()
        {
            job.apply(Fact::Counted(found.sources, now.wall));
            context.catalog.unsaved.insert(key);
        }
        let fault = result.ok().flatten().and_then(|found| {
            let graph = &context.dependencies.graph;
            let is_written =
                |patterns: &&Vec<Pattern>| graph.writers(patterns).any(|other| other != key);
            let unmatched = found
                .unmatched
                .iter()
                .find(|patterns| !is_written(patterns));
            let unmatched = unmatched.map(|patterns| {
                format!(
                    "its source {} matches no series, so it writes no rows; check the path",
                    patterns[0]
                )
            });
            Some(SchemaFault {
                fails_runs: unmatched.is_none() && found.fault.is_some(),
                cause: unmatched.or(found.fault).or(found.flaw)?,
                has_no_rows: found.has_no_rows,
            })
        });
        let interval = if fault.is_some() || has_failed {
            SHORT_INTERVAL
        } else {
            INTERVAL
        };
        self.examine_at(key, now.uptime + interval);
        if let Some(job) = context
            .catalog
            .get_mut(key)
            .filter(|job| !is_passing && job.timeline().fault() != fault.as_ref())
        {
            fault.iter().for_each(
                |fault| warn!(cq = ?job.id(), cause = ?fault.cause, "it can't write right rows"),
            );
            job.apply(Fact::Examined(fault));
            context.catalog.unsaved.insert(key);
        }
    }
}

fn mark_partial(job: &mut Job, periods: &Ranges<()>) {
    let open = job.closed_until()..ALL_TIME.end;
    let with_rows = (job.timeline().states().within(&open))
        .filter(|(_, state)| matches!(state, PeriodState::Written | PeriodState::Done));
    let partial = with_rows.flat_map(|(times, _)| Vec::from_iter(periods.within(&times)));
    for (periods, ()) in Vec::from_iter(partial) {
        job.apply(Fact::Became(periods, PeriodState::Partial));
    }
}
