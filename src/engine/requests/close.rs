//! CLOSE, REOPEN and ACKNOWLEDGE, and whether periods are ready to be billed.

use std::collections::BTreeSet;
use std::slice;

use super::decision::{Decision, Requests, STEADY, reply, require_state};
use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Cause, Closing, LogEntry, Owed, Pattern, PeriodState, Ranges, Reason, Shape,
    TimeRange,
};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Job};
use crate::engine::key::JobKey;
use crate::engine::{
    Acknowledge, Close, Finality, FinalityQuery, Obstacle, Outlook, Refusal, Reopen,
};
use crate::sql;

impl Requests<'_> {
    /// Whoever asks is waiting, so the rows are flushed at once.
    pub(super) fn finality(
        &mut self,
        request: &FinalityQuery,
        now: Now,
    ) -> Result<Finality, Refusal> {
        let (key, job) = self.catalog.find(&request.id)?;
        if *job.cq.shape() == Shape::Total {
            return Err(Refusal::Invalid(format!(
                "CQ {} has no periods, but one row that each run overwrites; give it GROUP BY",
                request.id
            )));
        }
        let to = job.ended_by(job.read_time(&request.to, now.wall)?);
        for key in self.dependencies.unflushed(self.catalog, key, to) {
            self.flushes.hurry(key, now);
        }
        let risk = self
            .reports()
            .fault(key, job)
            .filter(|_| to > job.closed_until());
        let risk = risk.map(|cause| Obstacle {
            outlook: Outlook::Never,
            cause: format!("CQ {}: {cause}", request.id),
        });
        Ok(Finality {
            zone: job.cq.definition().zone.clone(),
            precision: self.catalog.precision,
            from: job.closed_until().max(job.known_from()).min(to),
            to,
            obstacle: risk.or_else(|| self.dependencies.obstacle(self.catalog, key, to)),
        })
    }

    pub(super) fn close(&mut self, request: &Close, now: Now) -> Result<Decision, Refusal> {
        let (id, to) = (request.id.clone(), request.to.clone());
        let Finality {
            from, to, obstacle, ..
        } = self.finality(&FinalityQuery { id, to }, now)?;
        let (key, job) = require_state(self.catalog.find(&request.id)?, STEADY)?;
        if to <= job.closed_until() {
            return Ok(reply(self.reports().status(key, job, now)));
        }
        let obstacle = obstacle.filter(|_| !request.force);
        match obstacle.or_else(|| self.obstacle_to_force(key, job, to, now)) {
            Some(Obstacle {
                outlook: Outlook::Soon,
                cause,
            }) => Err(Refusal::NotYetClosable(request.id.clone(), cause)),
            Some(Obstacle { cause, .. }) => Err(Refusal::NotClosable(request.id.clone(), cause)),
            None => {
                let who = (request.user.clone(), request.reason.clone());
                let entry = LogEntry {
                    closing: Some(closing(&job.footprint().targets, to, request.force)),
                    ..self.decision(
                        job,
                        Cause::Close,
                        from.min(Timestamp(to.0 - 1))..to,
                        who,
                        now,
                    )
                };
                Ok(Decision::Log(key, Box::new(entry), None))
            }
        }
    }

    fn other_writer(&self, key: JobKey, targets: &[Pattern]) -> Option<&str> {
        let other = self
            .dependencies
            .graph
            .writers(targets)
            .find(|other| *other != key);
        Some(self.catalog.get(other?)?.id())
    }

    /// What would cost rows, or break the promise that they stay as they are.
    fn obstacle_to_force(
        &self,
        key: JobKey,
        job: &Job,
        to: Timestamp,
        now: Now,
    ) -> Option<Obstacle> {
        let timeline = job.timeline();
        let unwritten = (timeline.owed().iter())
            .filter(|(_, why)| why.has(Reason::Crash) || why.has(Reason::Revision));
        let is_unflushed = (timeline.ranges(PeriodState::Written))
            .chain(unwritten.map(|(periods, _)| periods))
            .any(|one| one.start < to && one.end > job.closed_until());
        let mut unrun = Ranges::default();
        let owing = timeline.owing().filter(|(_, owed)| *owed != Owed::Stopped);
        (owing
            .map(|(periods, _)| periods)
            .chain([job.ran_until().min(now.wall)..ALL_TIME.end]))
        .for_each(|periods| unrun.set(&periods, ()));
        (timeline
            .states()
            .within(&(ALL_TIME.start..job.ran_until().min(now.wall))))
        .for_each(|(periods, _)| unrun.clear(&periods));
        let unrun = unrun.within(&(job.closed_until()..to)).next();
        let (outlook, cause) = if let Some(other) = self.other_writer(key, &job.footprint().targets)
        {
            let cause = format!(
                "CQ {other} may write the same series, and would be closed with it; give one of them another target"
            );
            (Outlook::Never, cause)
        } else if let Some((periods, ())) = unrun {
            let cause = format!(
                "it has yet to run {}, which would never get rows",
                job.describe(&periods)
            );
            (Outlook::Later, cause)
        } else if is_unflushed {
            (Outlook::Soon, "its rows are not on disk yet".to_owned())
        } else {
            let seconds = job.may_write_for(to, now)?.as_secs() + 1;
            (
                Outlook::Soon,
                format!("a call may still write its rows, for up to {seconds} s"),
            )
        };
        Some(Obstacle { outlook, cause })
    }

    pub(super) fn reopen(&mut self, request: &Reopen, now: Now) -> Result<Decision, Refusal> {
        let (key, job) = self.catalog.find(&request.id)?;
        let from = job.ended_by(job.read_time(&request.from, now.wall)?);
        if request.reason.trim().is_empty() {
            return Err(Refusal::invalid("give a reason for reopening"));
        } else if from >= job.closed_until() {
            return Ok(reply(self.reports().status(key, job, now)));
        }
        // Its earlier queries may have other targets, which keep its periods closed too.
        let bodies = job
            .queries()
            .map(|query| &job.cq_for(query).definition().query_body);
        let targets = BTreeSet::from_iter(bodies.flat_map(|body| sql::footprint(body).targets));
        let is_closed =
            |target: &Pattern| self.catalog.closings.of(slice::from_ref(target)).until > from;
        let targets = Vec::from_iter(targets.into_iter().filter(is_closed));
        if let Some(other) = self.other_writer(key, &targets) {
            return Err(Refusal::Invalid(format!(
                "CQ {other} may write the same series, and would be reopened with CQ {}; drop one of them, or give it another target",
                request.id
            )));
        }
        let who = (request.user.clone(), Some(request.reason.clone()));
        let entry = LogEntry {
            closing: Some(closing(&targets, from, false)),
            ..self.decision(job, Cause::Reopen, from..job.closed_until(), who, now)
        };
        Ok(Decision::Log(key, Box::new(entry), None))
    }

    pub(super) fn acknowledge(
        &mut self,
        request: &Acknowledge,
        now: Now,
    ) -> Result<Decision, Refusal> {
        let (key, job) = self.catalog.find(&request.id)?;
        let read = |text: &Option<String>, or| {
            (text.as_ref()).map_or(Ok(or), |text| job.read_time(text, now.wall))
        };
        let range = read(&request.from, ALL_TIME.start)?..read(&request.to, ALL_TIME.end)?;
        if range.is_empty() {
            return Err(Refusal::Invalid(format!(
                "the range {} is empty",
                job.describe(&range)
            )));
        }
        let gaps = job
            .timeline()
            .states()
            .within(&range)
            .filter(|(_, state)| state.is_gap());
        let gaps = gaps
            .map(|(periods, _)| periods)
            .reduce(|first, last| first.start..last.end);
        let is_stranded = range == ALL_TIME && !job.timeline().stopped_writers().is_empty();
        let open = job.covered_until()..job.covered_until().max(Timestamp(now.wall.0 + 1));
        let (accepted, change) = (
            gaps.or(is_stranded.then_some(open)),
            Change::Acknowledge(range),
        );
        Ok(match accepted.filter(|_| request.reason.is_some()) {
            Some(periods) => {
                let who = (request.user.clone(), request.reason.clone());
                let entry = self.decision(job, Cause::Acknowledge, periods, who, now);
                Decision::Log(key, Box::new(entry), Some(change))
            }
            None => Decision::Change(key, change, None),
        })
    }

    /// What `close_after` would close now.
    pub(super) fn due_closings(&mut self, now: Now) -> Vec<Close> {
        let due = self.catalog.closers.iter().filter_map(|key| {
            let job = self.catalog.get(*key)?;
            let final_to = |wanted| {
                for key in self.dependencies.unflushed(self.catalog, *key, wanted) {
                    self.flushes.hurry(key, now);
                }
                self.dependencies.final_to(self.catalog, *key)
            };
            let to = job.closing_due(final_to, now)?;
            Some(Close {
                id: job.id().to_owned(),
                // With its sign, no number is taken for a mistyped date.
                to: format!("{:+}", to.0),
                reason: Some("close_after".to_owned()),
                ..Close::default()
            })
        });
        due.collect()
    }

    fn decision(
        &mut self,
        job: &Job,
        cause: Cause,
        periods: TimeRange,
        (user, reason): (Option<String>, Option<String>),
        now: Now,
    ) -> LogEntry {
        let origin = self.revisions.new_origin(user, reason);
        LogEntry::new(job.cq.definition(), origin, cause, now.wall, periods)
    }
}

fn closing(targets: &[Pattern], to: Timestamp, is_forced: bool) -> Closing {
    let targets = targets.iter().map(Pattern::to_string).collect();
    Closing {
        targets,
        to,
        is_forced,
    }
}

/// Refuses to change the periods from `start` on, if some of them are closed.
pub(super) fn require_open(job: &Job, start: Timestamp) -> Result<(), Refusal> {
    match start < job.closed_until() {
        true => {
            let until = (job.cq.schedule().zone()).format(job.closed_until(), job.cq.precision());
            Err(Refusal::Closed(job.id().to_owned(), until))
        }
        false => Ok(()),
    }
}
