//! `verify`. Each request compares the next few periods, and the first of a quick one reads the summaries.

use super::checker::{Checks, Purpose, Verification};
use super::plan::read_only;
use crate::cq::{ALL_TIME, Pattern, Shape, Tally, TimeRange, overlap};
use crate::engine::catalog::Catalog;
use crate::engine::checks::Operation;
use crate::engine::clock::Now;
use crate::engine::cluster::ClusterState;
use crate::engine::dependencies::Dependencies;
use crate::engine::{Caller, LeftOut, Refusal, Verified, Verify};
use crate::sql;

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
        dependencies: &Dependencies,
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
        let only = read_only(job, &request.only, &(from..to))?;
        let start = job.cq.period_of(from).start;
        let range = overlap(&(start..to), &job.settled()).unwrap_or(start..start);
        let mut reply = Verified {
            zone: job.cq.definition().zone.clone(),
            precision: catalog.precision,
            next: Some(request.at.map_or(range.start, |at| at.max(range.start))),
            range,
            checked: None,
            findings: Vec::new(),
            adjustments: Vec::new(),
            left_out: Vec::new(),
            shared: Vec::new(),
            newer_targets: Vec::new(),
            nan: None,
            tally: Tally::default(),
            revision: request.revision,
        };
        // Summaries don't see tags and lookups.
        let is_quick = request.quick
            && only.is_empty()
            && *job.cq.shape() != Shape::Total
            && !sql::grouping(&job.cq.definition().query_body).has_no_history;
        let step = |operation, scope, reply| Verification {
            key,
            operation,
            scope,
            request: request.clone(),
            reply,
        };
        if is_quick
            && request.at.is_none()
            && let Some(mut summarize) = job.summarize(&reply.range, now)
        {
            summarize.viewer.clone_from(&request.viewer);
            return Ok(Ok(step(
                Operation::Summarize(Box::new(summarize)),
                None,
                reply,
            )));
        }
        while let Some(at) = reply.next.take()
            && let Some(mut segment) = job.segment(&(at..reply.range.end), true, now)
        {
            let TimeRange { start, end } = segment.periods;
            if let Err(reason) = segment.query {
                reply.left_out.push(LeftOut { start, end, reason });
            } else if is_quick {
                match job.first_suspect(&segment) {
                    Some(suspect) if suspect.periods.start == start => segment = suspect,
                    later => {
                        let end = later.map_or(end, |one| one.periods.start);
                        (reply.checked, reply.next) = (
                            Some(start..end),
                            Some(end).filter(|end| *end < reply.range.end),
                        );
                        break;
                    }
                }
            }
            reply.next = Some(segment.periods.end);
            if let Some((mut compare, mut scope)) =
                self.comparison((catalog, dependencies), (key, job), &segment, now)
            {
                scope.only = only.iter().map(Pattern::to_string).collect();
                compare.only.extend(only);
                (compare.viewer, reply.next) = (request.viewer.clone(), Some(at));
                return Ok(Ok(step(
                    Operation::Compare(Box::new(compare)),
                    Some(scope),
                    reply,
                )));
            }
        }
        Ok(Err(reply))
    }

    pub fn start_verify(&mut self, caller: Caller, one: Verification, now: Now) {
        let purpose = Purpose::Verify(caller, Box::new((one.request, one.reply)));
        self.start(one.key, purpose, one.operation, one.scope, now);
    }
}
