//! Answers one step of a `verify`, and begins its repair.

use super::findings::{Context, Findings};
use super::judge::{cover, periods_of, tally};
use crate::cq::{Cause, Origin, Shape, Value, Verdict};
use crate::engine::catalog::Catalog;
use crate::engine::checks::CheckError;
use crate::engine::clock::Now;
use crate::engine::durability::AfterSaving;
use crate::engine::key::JobKey;
use crate::engine::{Caller, Finding, FindingKind, LeftOut, Refusal, Unchecked, Verified, Verify};
use crate::sql;

pub(super) fn send(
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
    if request.dry_run {
        return drop(caller.send(Ok(reply.into())));
    }
    // An adjustment changes no row, so it is logged without being asked for.
    let has_adjustments = findings.unlogged(&context.catalog.jobs[&key]).is_some();
    let is_owed = (request.repair && !reply.findings.is_empty()) || has_adjustments;
    let repair = is_owed.then(|| {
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
    match reply.findings.is_empty() && !has_adjustments {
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
            .filter(|one| one.verdict != Verdict::Keep)
        {
            let period = match cq.shape() {
                Shape::Total => checked.clone(),
                _ => cq.period_of(one.time),
            };
            let list = match one.verdict {
                Verdict::Adjust => &mut reply.adjustments,
                _ => &mut reply.findings,
            };
            list.push(Finding {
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
                is_held: one.verdict != Verdict::Change,
                is_adjustment: one.verdict == Verdict::Adjust,
            });
        }
    }
    reply.findings.sort_by_key(|one| one.time);
    reply.adjustments.sort_by_key(|one| one.time);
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
    let written = sql::footprint(&cq.definition().query_body).targets;
    let newer = catalog.jobs[&key].footprint().targets_outside(&written);
    reply.newer_targets = newer.iter().map(ToString::to_string).collect();
    reply.nan.clone_from(&found.nan);
    reply.tally = tally(found);
    reply.checked = Some(intact_from..checked.end).filter(|periods| !periods.is_empty());
    reply.next = Some(checked.end).filter(|end| *end < reply.range.end);
}
