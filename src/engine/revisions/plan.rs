//! Which CQs a `verify` goes through to reach the raw points, and with which of their devices.

use std::collections::BTreeSet;

use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Pattern, Query, TimeRange};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::dependencies::Dependencies;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::engine::{Refusal, Verify};
use crate::sql::{self, OnlyError};

fn refusal(job: &Job, error: OnlyError) -> Refusal {
    Refusal::Invalid(format!(
        "CQ {} can't be restricted to some devices: {error}",
        job.id()
    ))
}

/// The paths of ONLY, if each query of these periods can be restricted to them.
pub fn read_only(
    job: &Job,
    paths: &[String],
    periods: &TimeRange,
) -> Result<Vec<Pattern>, Refusal> {
    let only = sql::read_only(paths).map_err(Refusal::invalid)?;
    let earlier = job.timeline().earlier_queries().within(periods);
    let earlier = earlier.filter_map(|(_, number)| number.map(Query::Earlier));
    for query in earlier.chain([Query::Current]).filter(|_| !only.is_empty()) {
        let query_body = &job.cq_for(query).definition().query_body;
        sql::narrowed(query_body, &only).map_err(|error| refusal(job, error))?;
    }
    // A path with a typing error must not pass among others.
    for path in only.chunks(1) {
        match sql::narrowed(&job.cq.definition().query_body, path) {
            Err(error @ OnlyError::NoMatch(_)) => {
                return Err(Refusal::Invalid(format!(
                    "{}: {}",
                    path[0],
                    refusal(job, error)
                )));
            }
            _ => continue,
        }
    }
    Ok(only)
}

/// A request for each CQ, which comes after those whose rows it reads.
pub fn plan_verify(
    catalog: &Catalog,
    dependencies: &Dependencies,
    request: &Verify,
    now: Now,
) -> Result<Vec<Verify>, Refusal> {
    let (key, job) = catalog.find(&request.id)?;
    let read = |text: &Option<String>, or| {
        (text.as_ref()).map_or(Ok(or), |text| job.read_time(text, now.wall))
    };
    let start = job
        .cq
        .period_of(read(&request.from, job.known_from())?)
        .start;
    let end = read(&request.to, ALL_TIME.end)?.min(job.settled().end);
    let chain = match request.shallow || start >= end {
        true => vec![job],
        false => chain(catalog, dependencies, key),
    };
    // The last period may reach past `to`.
    let last = job.cq.period_of(Timestamp(end.0.saturating_sub(1)));
    let times = [start, last.end.max(end)].map(|time| format!("{:+}", time.0));
    let steps = (chain.iter().zip(devices(&chain, &request.only)?)).filter_map(|(one, only)| {
        let (from, to) = match one.id() == job.id() {
            true => (request.from.clone(), request.to.clone()),
            false => (Some(times[0].clone()), Some(times[1].clone())),
        };
        Some(Verify {
            id: one.id().to_owned(),
            from,
            to,
            only: only?,
            ..request.clone()
        })
    });
    Ok(steps.collect())
}

/// Whether or not a CQ waits for a writer, it reads that one's rows.
fn chain<'a>(catalog: &'a Catalog, dependencies: &Dependencies, key: JobKey) -> Vec<&'a Job> {
    let (mut open, mut seen, mut chain) = (vec![(key, false)], BTreeSet::new(), Vec::new());
    while let Some((key, is_done)) = open.pop() {
        let job = &*catalog.jobs[&key];
        if is_done {
            chain.push(job);
        } else if seen.insert(key) {
            let sources = job.footprint().sources;
            let writers = BTreeSet::from_iter(dependencies.graph.writers(&sources));
            open.push((key, true));
            open.extend(writers.into_iter().rev().map(|writer| (writer, false)));
        }
    }
    chain
}

/// The `only` of each CQ in a chain, or `None` for one that has no part in those devices. The
/// paths may name the source devices of any of them.
fn devices(chain: &[&Job], paths: &[String]) -> Result<Vec<Option<Vec<String>>>, Refusal> {
    let mut devices = sql::read_only(paths).map_err(Refusal::invalid)?;
    let Some((top, below)) = chain.split_last().filter(|_| !devices.is_empty()) else {
        return Ok(vec![Some(Vec::new()); chain.len()]);
    };
    let body = |job: &Job| job.cq.definition().query_body.clone();
    let is_read = |path: &&[Pattern]| {
        (chain.iter())
            .any(|job| !matches!(sql::narrowed(&body(job), path), Err(OnlyError::NoMatch(_))))
    };
    if let Some(path) = devices.chunks(1).find(|path| !is_read(path)) {
        read_only(top, &[path[0].to_string()], &ALL_TIME)?;
    }
    for job in below.iter().rev() {
        let behind = devices
            .iter()
            .flat_map(|one| sql::devices_behind(&body(job), one));
        devices.extend(Vec::from_iter(behind));
    }
    let mut written = Vec::<Pattern>::new();
    let each = chain.iter().map(|job| {
        let (only, query_body) = match sql::narrowed(&body(job), &devices) {
            Ok(left) => {
                let query_body = sql::restricted(&body(job), &left);
                (left, query_body.map_err(|error| refusal(job, error))?)
            }
            // A total takes in nothing but the rows that are there.
            Err(_) if written.iter().any(|one| job.footprint().reads_from(one)) => {
                (Vec::new(), body(job))
            }
            Err(OnlyError::NoMatch(_)) if job.id() != top.id() => return Ok(None),
            Err(error) => return Err(refusal(job, error)),
        };
        let targets = sql::footprint(&query_body).targets;
        devices.extend(targets.iter().map(|one| Pattern::of(&[one.split_last().0])));
        written.extend(targets);
        Ok(Some(only.iter().map(Pattern::to_string).collect()))
    });
    each.collect()
}
