//! Chooses how a revision's changes are written.

use crate::cq::{Check, CheckQuery, Reason, SeriesChanges, ValueChange, Verdict};
use crate::engine::checks::{Amendment, Comparison, Writes};
use crate::engine::durability::flushed_paths;
use crate::engine::job::{Job, Revise, Revised};
use crate::sql;
use crate::wire::Endpoint;

/// From so many values, or so many series, the query writes them sooner than INSERT does.
const BY_QUERY_VALUES_MIN: u64 = 10_000;
const BY_QUERY_SERIES_MIN: usize = 500;

/// How the changes are made. The error says why they can't be.
pub fn amendment(
    job: &Job,
    (step, check, node): (&Revise, Option<&Check>, &Endpoint),
    found: &Comparison,
    revised: &Revised,
) -> Result<Amendment, String> {
    let tally = revised.tally;
    let body = &job.cq_for(step.query).definition().query_body;
    let queries = check
        .into_iter()
        .flat_map(|check| check.queries.iter().map(move |query| (check, query)));
    let stays_inside = |(check, query): (&Check, &CheckQuery)| {
        !query.is_optional
            && check.rows.start <= query.call.rows.start
            && query.call.rows.end <= check.rows.end
    };
    let may_run = tally.kept + tally.held == 0
        && !step.is_fenced
        && job.undoes(&step.task).is_none()
        && queries.clone().all(stays_inside);
    let is_large =
        tally.changed >= BY_QUERY_VALUES_MIN || found.series.len() >= BY_QUERY_SERIES_MIN;
    let by_query = may_run && tally.changed > 0 && (is_large || Writes::has_infinity(found));
    let no_writing = (found.no_writing.as_ref()).filter(|_| tally.changed + tally.deleted > 0);
    let no_deleting = found.no_deleting.as_ref().filter(|_| tally.deleted > 0);
    if let Some(cause) = no_writing.or(no_deleting) {
        return Err(format!("its rows can't be changed: {cause}"));
    }
    let (calls, writes) = if by_query {
        let parts = match &found.device_groups[..] {
            [] => std::slice::from_ref(step.compared_devices()),
            groups => groups,
        };
        let calls = queries.flat_map(|(_, query)| {
            let calls = parts
                .iter()
                .map(|only| query.call.clone().restricted_to(only));
            calls.map(|call| job.execute_cq(call, &query.zone, step.timeout))
        });
        (calls.collect(), Writes::deleting(body, found))
    } else {
        let (calls, writes) = Writes::inserting(body, found);
        let calls = calls
            .into_iter()
            .map(|call| job.execute_cq(call, "UTC", step.timeout));
        (calls.collect(), writes)
    };
    let footprint = sql::footprint(body);
    let targets = flushed_paths(&footprint).filter(|_| !revised.changed.is_empty());
    Ok(Amendment {
        entry: None,
        is_retry: (job.timeline().owed().within(&revised.periods))
            .any(|(_, why)| why.has(Reason::Revision)),
        node: node.clone(),
        calls,
        writes,
        targets: targets.collect(),
    })
}

pub fn logged(found: Comparison) -> Vec<SeriesChanges> {
    let all = found.series.into_iter().map(|series| {
        let changes = series
            .differences
            .into_iter()
            .filter(|one| one.verdict != Verdict::Keep);
        let changes = changes.map(|one| ValueChange {
            time: one.time,
            old: one.stored,
            new: one.right,
            is_held: one.verdict == Verdict::Hold,
        });
        SeriesChanges {
            series: series.name.to_string(),
            changes: changes.collect(),
        }
    });
    all.filter(|one| !one.changes.is_empty()).collect()
}
