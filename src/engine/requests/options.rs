//! A CQ's options, as `set`, ALTER CQ and WITH give them.

use std::collections::BTreeSet;
use std::time::Duration;

use super::decision::{Decision, Requests, STEADY, require_state};
use crate::calendar::{Span, Timestamp};
use crate::cq::{
    AFTER_MAX, BACKFILLS_MAX, Backfill, BackfillRevision, DELAY_MS_MAX, Entry, Shape, Steering,
    find_cycle,
};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Job};
use crate::engine::{Refusal, Set};
use crate::sql;

impl Requests<'_> {
    pub(super) fn set(&self, request: &Set, now: Now) -> Result<Decision, Refusal> {
        let (key, job) = require_state(self.catalog.find(&request.id)?, STEADY)?;
        if request.effective.is_some() {
            return Err(Refusal::invalid(
                "effective is a part of the statement: change it with CREATE OR REPLACE CQ",
            ));
        }
        let (old, steering) = (&job.record.steering, self.steering(job, request, now)?);
        let draft = self.draft(&Entry {
            steering: steering.clone(),
            ..job.entry()
        })?;
        if steering.delay_ms > old.delay_ms
            && let Some(cause) = &draft.standing().short_ttl
        {
            return Err(Refusal::Invalid(format!("with that delay, {cause}")));
        }
        let history = self.history_backfill(&draft, old.since, now)?;
        let change = Change::Options(Box::new(steering), history);
        Ok(Decision::Change(key, change, None))
    }

    /// The options of `job`, with those that `request` names changed.
    pub(super) fn steering(&self, job: &Job, request: &Set, now: Now) -> Result<Steering, Refusal> {
        let (old, min_every) = (&job.record.steering, self.settings.min_every);
        if (request.refresh_ms).is_some_and(|ms| ms > 0 && Duration::from_millis(ms) < min_every) {
            return Err(Refusal::RefreshTooFrequent(min_every.as_millis() as u64));
        }
        let refresh_ms = request.refresh_ms.or(old.refresh_ms).filter(|ms| *ms > 0);
        if refresh_ms.is_some() && sql::grouping(&job.cq.definition().query_body).may_rename_rows {
            return Err(Refusal::invalid(
                "with GROUP BY TAGS, or a tag that is computed or looked up, a refresh would leave rows \
                 under a tag that no longer applies: unset refresh, and write a CQ with shorter periods",
            ));
        }
        if request.delay_ms > Some(DELAY_MS_MAX) {
            return Err(Refusal::invalid("a delay can be 366d at most"));
        }
        let after = (request.after.as_ref())
            .map(|ids| Vec::from_iter(BTreeSet::from_iter(ids.iter().cloned())));
        if let Some(after) = &after {
            self.check_after(job.id(), after)?;
        }
        let infer = request.infer.or(after.as_ref().map(|ids| !ids.is_empty()));
        Ok(Steering {
            no_inferred: infer.map_or(old.no_inferred, |infer| !infer),
            after: after.unwrap_or_else(|| old.after.clone()),
            refresh_ms,
            delay_ms: request.delay_ms.or(old.delay_ms).filter(|ms| *ms > 0),
            since: match request.since.as_deref() {
                None => old.since,
                Some("") => None,
                Some(text) => Some(job.read_time(text, now.wall)?),
            },
            recheck: match request.recheck.as_deref().map(str::trim) {
                None => old.recheck,
                Some("") => None,
                Some(text) => match self.horizon(job, text, now)? {
                    new @ Some(_) if !self.checks.has_login && new != old.recheck => {
                        return Err(Refusal::NoLogin);
                    }
                    new => new,
                },
            },
            close_after: match request.close_after.as_deref().map(str::trim) {
                None => old.close_after,
                Some("") => None,
                Some(_) if *job.cq.shape() == Shape::Total => {
                    return Err(Refusal::invalid(
                        "close_after needs a query with periods; give it GROUP BY time",
                    ));
                }
                Some(text) => self.horizon(job, text, now)?,
            },
            effective: match request.effective.as_deref() {
                None => old.effective,
                Some("") => None,
                Some(text) => Some(self.read_effective(job, text, now)?),
            },
            ..old.clone()
        })
    }

    fn horizon(&self, job: &Job, text: &str, now: Now) -> Result<Option<Span>, Refusal> {
        let horizon = Span::parse(text, self.catalog.precision).map_err(Refusal::invalid)?;
        let zone = job.cq.schedule().zone();
        (zone.apply(now.wall, horizon, -1, self.catalog.precision)).map_err(Refusal::invalid)?;
        Ok(Some(horizon).filter(|horizon| *horizon != Span::ZERO))
    }

    /// The backfill that a new `since` asks for. It ends with the last period that has never run.
    pub(super) fn history_backfill(
        &self,
        job: &Job,
        old_since: Option<Timestamp>,
        now: Now,
    ) -> Result<Option<Backfill>, Refusal> {
        let Some(since) = (job.record.steering.since).filter(|since| Some(*since) != old_since)
        else {
            return Ok(None);
        };
        let since = since.max(job.without_query_until());
        let Some((never_run, ())) = job.unknown_past(since).iter().next_back() else {
            return Ok(None);
        };
        let windows = job.cq.windows_within(since, now.wall);
        let windows = windows.map_err(|cause| job.refusal_of(cause))?;
        let windows = windows.starting_before(never_run.end);
        if windows.count() == 0 {
            return Ok(None);
        }
        let backfills = job.timeline().backfills().iter();
        if backfills.filter(|one| !one.is_finished()).count() >= BACKFILLS_MAX {
            return Err(Refusal::TooManyBackfills(
                job.id().to_owned(),
                BACKFILLS_MAX,
            ));
        }
        match self.backfill_of(
            job,
            windows,
            (false, BackfillRevision::default()),
            true,
            now,
        ) {
            Ok(backfill) => Ok(Some(Backfill {
                is_detached: true,
                ..backfill
            })),
            Err(Refusal::BackfillExpired(cut)) => {
                Err(Refusal::Invalid(format!("{cut}; give a later since")))
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn check_after(&self, id: &str, after: &[String]) -> Result<(), Refusal> {
        if after.len() > AFTER_MAX {
            return Err(Refusal::Invalid(format!(
                "a CQ can run after {AFTER_MAX} others at most"
            )));
        }
        refuse_cycle(id, |of| if of == id { after } else { self.after(of) })?;
        match after
            .iter()
            .find(|other| !self.catalog.keys.contains_key(*other))
        {
            Some(unknown) => Err(Refusal::Invalid(format!(
                "the shim runs no CQ {unknown}, and can't wait for one that the ConfigNode runs"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn after(&self, id: &str) -> &[String] {
        self.catalog
            .job(id)
            .map_or(&[], |job| &job.record.steering.after)
    }
}

pub(super) fn refuse_cycle<'a>(
    id: &'a str,
    after: impl Fn(&str) -> &'a [String],
) -> Result<(), Refusal> {
    find_cycle(id, after).map_or(Ok(()), |cycle| {
        let cycle = cycle.join(" after ");
        Err(Refusal::Invalid(format!(
            "that would be a cycle, in which nothing runs: {cycle}"
        )))
    })
}
