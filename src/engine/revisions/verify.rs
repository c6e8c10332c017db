//! `verify`. Each request compares the next few periods, so no state is kept between them.

use super::checker::{Checks, Context, Findings, Purpose, Verification};
use super::judge::{cover, periods_of, tally};
use crate::cq::{ALL_TIME, Cause, Origin, Shape, Tally, Value, Verdict, overlap};
use crate::engine::catalog::Catalog;
use crate::engine::checks::{CheckError, Errand};
use crate::engine::clock::Now;
use crate::engine::cluster::ClusterState;
use crate::engine::durability::AfterSaving;
use crate::engine::key::JobKey;
use crate::engine::{Caller, Finding, FindingKind, LeftOut, Refusal, Unchecked, Verified, Verify};

/// Further requests wait for their turn.
const VERIFIES_MAX: usize = 4;

impl Checks {
    pub fn has_room_to_verify(&self) -> bool {
        let under_way = self.under_way.values();
        under_way
            .filter(|one| matches!(one.purpose, Purpose::Verify(..)))
            .count()
            < VERIFIES_MAX
    }

    /// The next comparison, or the reply if none is left.
    pub fn plan_verify(
        &self,
        catalog: &Catalog,
        cluster: &ClusterState,
        request: &Verify,
        now: Now,
    ) -> Result<Result<Verification, Verified>, Refusal> {
        let (key, job) = catalog.find(&request.id)?;
        if !self.has_login {
            return Err(Refusal::NoLogin);
        }
        let reads_own_rows = job.flaw.as_ref().filter(|flaw| flaw.reads_own_rows);
        let obstacle = cluster.why_not_whole().or(job.standing().denial.as_deref());
        if let Some(cause) = obstacle.or(reads_own_rows.map(|flaw| &*flaw.cause)) {
            return Err(Refusal::Unverifiable(request.id.clone(), cause.to_owned()));
        }
        let read = |text: &Option<String>, or| {
            text.as_ref()
                .map_or(Ok(or), |text| job.read_time(text, now.wall))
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
        let mut reply = Verified {
            zone: job.cq.definition().zone.clone(),
            precision: catalog.precision,
            next: Some(request.at.map_or(range.start, |at| at.max(range.start))),
            range,
            checked: None,
            findings: Vec::new(),
            left_out: Vec::new(),
            shared: Vec::new(),
            tally: Tally::default(),
            revision: request.revision,
        };
        while let Some(at) = reply.next.take()
            && let Some(segment) = job.segment(&(at..reply.range.end), true, now)
        {
            reply.next = Some(segment.periods.end);
            if let Err(reason) = segment.query {
                let (start, end) = (segment.periods.start, segment.periods.end);
                reply.left_out.push(LeftOut { start, end, reason });
            } else if let Some((mut compare, scope)) = self.comparison(key, job, &segment) {
                (compare.viewer, reply.next) = (request.viewer.clone(), Some(at));
                return Ok(Ok(Verification {
                    key,
                    compare,
                    scope,
                    request: request.clone(),
                    reply,
                }));
            }
        }
        Ok(Err(reply))
    }

    pub fn start_verify(&mut self, caller: Caller, one: Verification, now: Now) {
        let purpose = Purpose::Verify(caller, Box::new((one.request, one.reply)));
        self.start(
            one.key,
            purpose,
            Errand::Compare(Box::new(one.compare)),
            Some(one.scope),
            now,
        );
    }
}

pub(super) fn end(
    context: &mut Context<'_>,
    key: JobKey,
    caller: Caller,
    (request, mut reply): (Verify, Verified),
    result: Result<Option<Findings>, CheckError>,
    now: Now,
) {
    let unverifiable = |cause: String| Refusal::Unverifiable(request.id.clone(), cause);
    let findings = match result {
        // The next request compares them again, unless retries would overtake that too.
        Ok(Some(findings)) if findings.was_overtaken => {
            let error = context.catalog.jobs[&key].error(None, now);
            let refusal = error.map(|cause| unverifiable(cause.to_owned()));
            return drop(caller.send(refusal.map_or(Ok(reply.into()), Err)));
        }
        Ok(Some(findings)) => findings,
        Ok(None) => return drop(caller.send(Ok(reply.into()))),
        Err(CheckError::Denied(cause)) => return drop(caller.send(Err(Refusal::Denied(cause)))),
        Err(cause) => return drop(caller.send(Err(unverifiable(cause.to_string())))),
    };
    report(context.catalog, key, &findings, &mut reply);
    let repair = (request.repair && !reply.findings.is_empty()).then(|| {
        let (user, reason) = (request.user, request.reason);
        match request
            .revision
            .filter(|number| context.revisions.has_given(*number))
        {
            Some(revision) => Origin {
                revision,
                user,
                reason,
            },
            None => context.revisions.new_origin(user, reason),
        }
    });
    reply.revision = repair
        .as_ref()
        .map(|origin| origin.revision)
        .or(reply.revision);
    findings.enter(
        context.catalog,
        key,
        repair.map(|origin| (Cause::Repair, origin)),
        now,
    );
    // What it has found must outlast a restart.
    match reply.findings.is_empty() {
        true => drop(caller.send(Ok(reply.into()))),
        false => context
            .writer
            .after_saving(AfterSaving::Reply(caller, reply.into())),
    }
}

fn report(catalog: &Catalog, key: JobKey, findings: &Findings, reply: &mut Verified) {
    let (found, checked) = (&findings.found, &findings.scope.check.periods);
    let cq = catalog.jobs[&key].cq_for(findings.scope.query);
    let json = |value: &Value| (*value != Value::Null).then(|| value.to_json());
    for series in &found.series {
        for one in series
            .differences
            .iter()
            .filter(|one| Findings::is_finding(one))
        {
            let period = match cq.shape() {
                Shape::Total => checked.clone(),
                _ => cq.period_of(one.time),
            };
            reply.findings.push(Finding {
                start: period.start,
                end: period.end,
                time: one.time,
                series: series.name.to_string(),
                kind: match one {
                    _ if one.is_missing() => FindingKind::Missing,
                    _ if one.is_extra() => FindingKind::Extra,
                    _ => FindingKind::Differs,
                },
                stored: json(&one.stored),
                right: json(&one.right),
            });
        }
    }
    reply.findings.sort_by_key(|one| one.time);
    let intact_from = findings
        .judged
        .intact_from
        .clamp(checked.start, checked.end);
    let expired = Some(checked.start..intact_from).filter(|periods| !periods.is_empty());
    let purged = cover(&periods_of(cq, found, |one| one.verdict == Verdict::Keep)).hull();
    for (periods, reason) in [(expired, Unchecked::Expired), (purged, Unchecked::Purged)] {
        reply.left_out.extend(periods.map(|periods| LeftOut {
            start: periods.start,
            end: periods.end,
            reason,
        }));
    }
    reply.shared = findings
        .judged
        .shared
        .iter()
        .map(ToString::to_string)
        .collect();
    reply.tally = tally(found);
    reply.checked = Some(intact_from..checked.end).filter(|periods| !periods.is_empty());
    reply.next = Some(checked.end).filter(|end| *end < reply.range.end);
}
