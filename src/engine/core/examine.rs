//! Keeps asking whether each CQ has a source, and targets that its result fits.

use std::time::Duration;

use tracing::warn;

use super::Core;
use super::checks::Purpose;
use crate::cq::Pattern;
use crate::engine::checks::{CheckError, Errand, Examination};
use crate::engine::clock::Now;
use crate::engine::queues::JobKey;
use crate::iotdb::ReadError;

const INTERVAL: Duration = Duration::from_secs(60);
/// For a CQ that has a fault, or that could not be examined.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);

impl Core {
    pub(super) fn want_examination(&mut self, key: JobKey, at: Duration) {
        if self.checks.has_login {
            self.checks.examinations.want(key, at);
        }
    }

    pub(super) fn start_examination(&mut self, now: Now) {
        while let Some((key, _)) = self.checks.examinations.pop(now.uptime) {
            let Some(job) = self.jobs.get(&key) else {
                continue;
            };
            // What it finds is shown to all who manage CQs, so the owner must be able to see it.
            let window = job.pending().filter(|_| job.notes().denial.is_none());
            let Some(call) = window.and_then(|window| job.cq.calls(&window).into_iter().next())
            else {
                self.want_examination(key, now.uptime + INTERVAL);
                continue;
            };
            let zone = job.cq.schedule().zone().wire_id().to_owned();
            self.checks.examinations.begin();
            self.start_check(
                key,
                Purpose::Examine,
                Errand::Examine { call, zone },
                None,
                now,
            );
        }
    }

    pub(super) fn end_examination(
        &mut self,
        key: JobKey,
        found: Option<Examination>,
        failure: Option<CheckError>,
        now: Now,
    ) {
        let is_passing = matches!(failure, Some(CheckError::Read(ReadError::Unusable(_))));
        let has_no_rows = found.as_ref().is_some_and(|found| found.has_no_rows);
        let fault = found.and_then(|found| {
            let is_written =
                |patterns: &&Vec<Pattern>| self.graph.writers(patterns).any(|other| other != key);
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
            unmatched.or(found.fault)
        });
        let has_no_rows = has_no_rows && fault.is_some();
        let interval = if fault.is_some() || failure.is_some() {
            SHORT_INTERVAL
        } else {
            INTERVAL
        };
        self.want_examination(key, now.uptime + interval);
        if let Some(job) = self.jobs.get_mut(&key).filter(|job| {
            !is_passing
                && (&job.notes().schema_fault, job.notes().has_no_rows) != (&fault, has_no_rows)
        }) {
            fault
                .iter()
                .for_each(|cause| warn!(cq = ?job.id(), ?cause, "it can't write right rows"));
            (job.notes_mut().schema_fault, job.notes_mut().has_no_rows) = (fault, has_no_rows);
        }
    }
}
