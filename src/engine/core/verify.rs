//! `verify`. Each request compares the next few periods, so no state is kept between them.

use std::collections::BTreeMap;

use super::checks::{AfterSaving, Judged, Purpose, Scope};
use super::decide::{Decision, read_time, reply};
use super::{Caller, Core};
use crate::cq::{ALL_TIME, Shape, overlap};
use crate::engine::checks::{CheckError, Compare, Errand};
use crate::engine::clock::Now;
use crate::engine::queues::JobKey;
use crate::engine::{
    Finding, FindingKind, LeftOut, Refusal, Settle, Settling, Unchecked, Verified, Verify,
};
use crate::iotdb::Value;

/// Further requests wait for their turn.
const VERIFIES_MAX: usize = 4;

pub(super) struct Verification {
    key: JobKey,
    compare: Compare,
    scope: Scope,
    reply: Verified,
    repairs: bool,
}

impl Core {
    pub(super) fn has_room_to_verify(&self) -> bool {
        let under_way = self.checks.under_way.values();
        under_way
            .filter(|one| matches!(one.purpose, Purpose::Verify(..)))
            .count()
            < VERIFIES_MAX
    }

    pub(super) fn verify(&self, request: &Verify, now: Now) -> Result<Decision, Refusal> {
        let (key, job) = self.find(&request.id)?;
        if !self.checks.has_login {
            return Err(Refusal::NoLogin);
        }
        let unverifiable =
            |cause: &str| Refusal::Unverifiable(request.id.clone(), cause.to_owned());
        let reads_own_rows = job.notes().flaw.as_ref().filter(|flaw| flaw.reads_own_rows);
        let obstacle = self.check_outage().or(job.notes().denial.as_deref());
        if let Some(cause) = obstacle.or(reads_own_rows.map(|flaw| &*flaw.cause)) {
            return Err(unverifiable(cause));
        }
        let read = |text: &Option<String>, or| {
            text.as_ref()
                .map_or(Ok(or), |text| read_time(&job.cq, text, now))
        };
        let (from, to) = (
            read(&request.from, job.known_from())?,
            read(&request.to, ALL_TIME.end)?,
        );
        if request.from.is_some() && from >= to {
            return Err(Refusal::Invalid(format!(
                "the range {} is empty",
                job.describe(&(from..to))
            )));
        }
        let start = job.cq.period_of(from).start;
        let range = overlap(&(start..to), &job.settled()).unwrap_or(start..start);
        let mut verified = Verified {
            zone: job.cq.definition().zone.clone(),
            precision: self.precision,
            next: Some(request.at.map_or(range.start, |at| at.max(range.start))),
            range,
            checked: None,
            findings: Vec::new(),
            left_out: Vec::new(),
            shared: Vec::new(),
            tally: Default::default(),
            revision: request.revision,
        };
        while let Some(at) = verified.next.take()
            && let Some(stretch) = job.stretch(&(at..verified.range.end), true, now)
        {
            verified.next = Some(stretch.periods.end);
            if let Some(reason) = stretch.unchecked {
                let (start, end) = (stretch.periods.start, stretch.periods.end);
                verified.left_out.push(LeftOut { start, end, reason });
            } else if let Some((mut compare, scope)) = self.comparison(job, &stretch) {
                (compare.viewer, verified.next) = (request.viewer.clone(), Some(at));
                return Ok(Decision::Verify(Box::new(Verification {
                    key,
                    compare,
                    scope,
                    reply: verified,
                    repairs: request.repair,
                })));
            }
        }
        Ok(reply(verified))
    }

    pub(super) fn start_verify(&mut self, caller: Caller, one: Verification, now: Now) {
        let purpose = Purpose::Verify(caller, Box::new(one.reply), one.repairs);
        self.start_check(
            one.key,
            purpose,
            Errand::Compare(one.compare),
            Some(one.scope),
            now,
        );
    }

    /// `Ok(None)` is a comparison that was too large, and that the next request splits.
    pub(super) fn end_verify(
        &mut self,
        key: JobKey,
        caller: Caller,
        mut verified: Verified,
        repairs: bool,
        result: Result<Option<Judged>, CheckError>,
        now: Now,
    ) {
        let id = String::from_iter(self.ids(&[key]));
        let judged = match result {
            // The next request compares them again, unless retries would overtake that too.
            Ok(Some(judged)) if judged.was_overtaken => {
                let error = self.jobs[&key].error(None, now);
                let refusal = error.map(|cause| Refusal::Unverifiable(id, cause.to_owned()));
                return drop(caller.send(refusal.map_or(Ok(verified.into()), Err)));
            }
            Ok(Some(judged)) => judged,
            Ok(None) => return drop(caller.send(Ok(verified.into()))),
            Err(CheckError::Denied(cause)) => {
                return drop(caller.send(Err(Refusal::Denied(cause))));
            }
            Err(cause) => {
                return drop(caller.send(Err(Refusal::Unverifiable(id, cause.to_string()))));
            }
        };
        let (cq, mut periods) = (&self.jobs[&key].cq, BTreeMap::new());
        let checked = &judged.scope.periods;
        for one in &judged.differences {
            let period = periods.entry(one.time).or_insert_with(|| match cq.shape() {
                Shape::Total => checked.clone(),
                _ => cq.period_of(one.time),
            });
            verified.findings.push(Finding {
                start: period.start,
                end: period.end,
                time: one.time,
                series: one.series.to_string(),
                kind: match (&one.stored, &one.right) {
                    (None, _) => FindingKind::Missing,
                    (_, None) => FindingKind::Extra,
                    _ => FindingKind::Differs,
                },
                stored: one.stored.as_ref().map(Value::to_json),
                right: one.right.as_ref().map(Value::to_json),
            });
        }
        verified.findings.sort_by_key(|one| one.time);
        verified
            .left_out
            .extend(judged.expired.iter().map(|periods| LeftOut {
                start: periods.start,
                end: periods.end,
                reason: Unchecked::Expired,
            }));
        verified.shared = judged.shared.iter().map(ToString::to_string).collect();
        let intact_from = judged
            .expired
            .as_ref()
            .map_or(checked.start, |periods| periods.end);
        verified.checked = Some(intact_from..checked.end).filter(|periods| !periods.is_empty());
        verified.next = Some(checked.end).filter(|end| *end < verified.range.end);
        if repairs && !judged.differences.is_empty() {
            self.repair_found(key, &judged, "verify", now);
            self.changed(key);
            self.after_saving(AfterSaving::Reply(caller, verified.into()));
        } else {
            caller.send(Ok(verified.into())).ok();
        }
    }

    pub(super) fn settling(&mut self, request: &Settle, now: Now) -> Result<Settling, Refusal> {
        let (key, _) = self.find(&request.id)?;
        let keys = Vec::from_iter([key].into_iter().chain(self.graph.followers(key)));
        let (running, held) = self.to_run(&keys, request.until, now);
        self.hurry_sweeps(&running);
        Ok(Settling {
            running: self.ids(&running),
            held: self.ids(&held),
            followers: self.ids(&keys[1..]),
        })
    }
}
