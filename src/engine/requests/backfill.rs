//! Chooses the windows of a backfill, or of an undo.

use uuid::Uuid;

use super::close::require_open;
use super::decision::{Decision, Requests};
use crate::calendar::Occurrence;
use crate::cq::{
    ALL_TIME, BACKFILLS_MAX, Backfill, BackfillRevision, BackfillState, Invalid, Pattern,
    TimeRange, WINDOWS_MAX, Windows,
};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Job, Replacement};
use crate::engine::revisions::read_only;
use crate::engine::{BackfillEvent, BackfillPlan, BackfillRequest, Refusal, Watch, Window};

impl Requests<'_> {
    /// With the statement that the CQ gets first, if the backfill is forced over periods that can't run.
    fn plan_backfill(
        &self,
        request: &BackfillRequest,
        now: Now,
    ) -> Result<(Backfill, BackfillPlan, Windows, Option<Replacement>), Refusal> {
        let (key, job) = self.catalog.find(&request.id)?;
        if request.undo.is_some() && !self.checks.has_login {
            return Err(Refusal::NoLogin);
        }
        let (mut found, mut regridded) = (windows(job, request, now), None);
        if request.force && request.undo.is_none() && matches!(found, Err(Refusal::OtherPeriods(_)))
        {
            let (replacement, job) = self.without_unrunnable(job)?;
            (found, regridded) = (windows(&job, request, now), Some((replacement, job)));
        }
        let ((windows, not_ended), (replacement, regridded)) = (found?, regridded.unzip());
        self.cluster.require_owner(job, false)?;
        let job = regridded.as_ref().unwrap_or(job);
        // Force that was asked for to replace old periods must not also write partial figures.
        // An undo reads no source.
        let force = (request.force && regridded.is_none()) || request.undo.is_some();
        let times = windows.times().unwrap_or(ALL_TIME);
        if request.undo.is_some() {
            require_open(job, times.start)?;
        } else if times.start < job.without_query_until() {
            return Err(Refusal::Invalid(format!(
                "CQ {} has no query for {}, which is before its `effective`; begin later, or give it an earlier one",
                request.id,
                job.describe(&(times.start..job.without_query_until()))
            )));
        }
        let only = read_only(job, &request.only, &times)?;
        let revision = BackfillRevision {
            undoes: request.undo,
            only: only.iter().map(Pattern::to_string).collect(),
            ..BackfillRevision::default()
        };
        let backfill = match self.backfill_of(
            job,
            windows.clone(),
            (force, revision),
            request.restart,
            now,
        ) {
            Err(Refusal::BackfillExpired(cut)) if request.force => {
                Err(Refusal::Invalid(format!("{cut}; begin later")))
            }
            backfill => backfill,
        }?;
        let plan = BackfillPlan {
            zone: job.cq.definition().zone.clone(),
            precision: self.catalog.precision,
            windows: Vec::new(),
            total: backfill.total,
            done_before: backfill.done,
            not_ended,
            followers: self.catalog.ids(&self.dependencies.graph.followers(key)),
        };
        Ok((backfill, plan, windows, replacement))
    }

    /// Checks that these windows can be run rightly.
    pub(super) fn backfill_of(
        &self,
        job: &Job,
        windows: Windows,
        (force, revision): (bool, BackfillRevision),
        restart: bool,
        now: Now,
    ) -> Result<Backfill, Refusal> {
        let TimeRange {
            start: from,
            end: to,
        } = (windows.times())
            .ok_or_else(|| Refusal::invalid("the number of windows must be 1 or more"))?;
        let total = windows.count();
        // The same request may reach further by now, as one that ends at `now` does.
        let continued = (job.timeline().backfills().iter())
            .filter(|old| old.from == from && old.to <= to && old.done < total)
            .rfind(|old| !old.is_finished() && !restart && old.revision.is_like(&revision));
        let first = job.cq.with_neighbours(from..to).start;
        let (at, done) = continued.map_or((first, 0), |old| (old.at, old.done));
        // CREATE has looked only ahead. A CQ that is wrong there too says so already.
        let fault = job.cq.past_grid_fault(&(from..to));
        if let Some(fault) = fault.filter(|_| job.flaw.is_none()) {
            return Err(Refusal::Invalid(format!(
                "in {}, {fault}; backfill the time before and after that zone's clock changes, or \
                 use a CQ without this fault for the rest",
                job.describe(&(from..to))
            )));
        }
        if let Some(cause) = self.cluster.why_no_ttls()?.filter(|_| !force) {
            return Err(Refusal::TtlsUnknown(cause.clone()));
        }
        let left = windows.without_first(done);
        let older = |oldest| left.starting_before(oldest);
        // The target's TTL comes first, since `force` is no help against it.
        if let Some(cut) = self.cluster.cut_by_ttl(job, older, true, now) {
            return Err(Refusal::Invalid(format!(
                "{cut}; IoTDB takes no rows that old"
            )));
        }
        if let Some(cut) = self.cluster.cut_by_ttl(job, older, force, now) {
            return Err(Refusal::BackfillExpired(cut));
        }
        Ok(Backfill {
            from,
            to,
            at,
            total,
            done,
            force,
            state: BackfillState::Running,
            is_detached: false,
            revision: continued.map_or(revision, |old| old.revision.clone()),
        })
    }

    /// The plan with its windows, for a dry run.
    pub(super) fn list_backfill(
        &self,
        request: &BackfillRequest,
        now: Now,
    ) -> Result<BackfillPlan, Refusal> {
        let (_, mut plan, windows, _) = self.plan_backfill(request, now)?;
        let listed = windows.iter().take(WINDOWS_MAX as usize);
        plan.windows = listed.map(Window::from).collect();
        Ok(plan)
    }

    pub(super) fn start_backfill(
        &mut self,
        request: &BackfillRequest,
        watcher: Option<Uuid>,
        now: Now,
    ) -> Result<Decision, Refusal> {
        let (mut new, plan, _, regridded) = self.plan_backfill(request, now)?;
        new.is_detached = watcher.is_none();
        let (key, job) = self.catalog.find(&request.id)?;
        let (range, backfills) = (new.range(), job.timeline().backfills());
        let is_watched = |old: &Backfill| self.is_watched(key, &old.range());
        let is_replaced = |old: &&Backfill| {
            let is_continued = old.from == new.from && old.to <= new.to && !old.is_running();
            old.range() == range
                || is_continued
                || ((old.is_finished() || old.is_void()) && !is_watched(old))
        };
        let is_lost = |old: &Backfill| {
            !old.is_finished()
                && !old.is_void()
                && !new.revision.only.is_empty()
                && old.revision.only != new.revision.only
        };
        if backfills.iter().filter(is_replaced).any(is_lost) {
            return Err(Refusal::invalid(
                "a backfill of other devices is unfinished in that range; let it finish, or cancel it",
            ));
        }
        let replaced = Vec::from_iter(backfills.iter().filter(is_replaced).map(Backfill::range));
        if backfills.len() - replaced.len() >= BACKFILLS_MAX {
            return Err(Refusal::TooManyBackfills(request.id.clone(), BACKFILLS_MAX));
        }
        // The same request joins the one that runs.
        let same = job.timeline().backfill(&range);
        let joins = same.is_some_and(|old| {
            old.is_running()
                && old.revision.is_like(&new.revision)
                && old.force >= new.force
                && old.is_detached >= new.is_detached
        }) && !request.restart;
        let (user, reason) = (request.user.clone(), request.reason.clone());
        // One that goes on with another is the same revision, unless it is given another reason.
        let origin = new
            .revision
            .origin
            .take()
            .filter(|old| reason.is_none() || old.reason == reason);
        let origin = origin.unwrap_or_else(|| self.revisions.new_origin(user, reason));
        let event = BackfillEvent {
            revision: origin.revision,
            ..plan.into()
        };
        new.revision.origin = Some(origin);
        let (id, token) = (request.id.clone(), job.token);
        let reply = match watcher {
            Some(watcher) => {
                let watch = Watch {
                    id,
                    token,
                    range,
                    watcher,
                };
                self.note_watcher(key, &watch, true);
                (watch, event).into()
            }
            None => event.into(),
        };
        let change = match regridded {
            Some(regridded) => Change::Replace(Box::new(Replacement {
                backfill: Some(new),
                ..regridded
            })),
            None if joins => return Ok(Decision::Reply(reply)),
            None => Change::StartBackfill(new, replaced),
        };
        Ok(Decision::Change(key, change, Some(reply)))
    }
}

/// The requested windows that have ended, and how many have not.
fn windows(job: &Job, request: &BackfillRequest, now: Now) -> Result<(Windows, u64), Refusal> {
    let (cq, refuse) = (&job.cq, |cause| job.refusal_of(cause));
    let describe = |start, end| cq.schedule().describe(start, end);
    let (from, to) = match (&request.from, &request.to, request.last, &request.touching) {
        (Some(from), Some(to), None, None) => {
            (job.read_time(from, now.wall)?, job.read_time(to, now.wall)?)
        }
        (None, None, Some(count), None) => {
            return Ok((cq.latest_windows(count, now.wall).map_err(refuse)?, 0));
        }
        (None, None, None, Some(date)) => return touching(job, date, now),
        _ => {
            return Err(Refusal::invalid(
                "give one of `from` with `to`, `last` and `touching`",
            ));
        }
    };
    if request.undo.is_some() {
        let latest = cq.latest_windows(1, now.wall).map_err(refuse)?.last();
        let window = latest
            .filter(|_| from >= cq.unrunnable().end)
            .ok_or_else(|| refuse(Invalid::Unrunnable))?;
        return Ok((
            Windows::Listed(vec![Occurrence {
                start: from,
                end: to,
                ..window
            }]),
            0,
        ));
    }
    let range = describe(from, to);
    if from >= to {
        return Err(Refusal::Invalid(format!("the range {range} is empty")));
    }
    let within = |to| cq.windows_within(from, to).map_err(refuse);
    let in_range = within(to)?.count();
    // A partial window would write a row that looks final.
    let windows = within(to.min(now.wall))?;
    if windows.count() == 0 {
        let latest = cq.latest_windows(1, now.wall).map_err(refuse)?;
        let latest = String::from_iter(latest.iter().map(|one| describe(one.start, one.end)));
        return Err(Refusal::Invalid(format!(
            "no window that has ended lies wholly inside {range}; the latest is {latest}"
        )));
    }
    let not_ended = in_range - windows.count();
    Ok((windows, not_ended))
}

/// The periods that hold a time, a day or a month, as if they were one window.
fn touching(job: &Job, date: &str, now: Now) -> Result<(Windows, u64), Refusal> {
    let (cq, start) = (&job.cq, job.read_time(date, now.wall)?);
    if cq.unrunnable().contains(&start) {
        return Err(job.refusal_of(Invalid::Unrunnable));
    }
    let times = start
        ..cq.schedule()
            .zone()
            .end_of_date(date, start, cq.precision());
    let latest = cq.latest_windows(1, now.wall).map_err(Refusal::invalid)?;
    let found = cq.periods_holding(&times).zip(latest.last());
    let window = found.map(|(periods, latest)| Occurrence {
        start: periods.start,
        end: periods.end.min(latest.end),
        ..latest
    });
    match window.filter(|window| start < window.end && window.start < window.end) {
        Some(window) => Ok((Windows::Listed(vec![window]), 0)),
        None => Err(Refusal::Invalid(format!(
            "no period that has ended holds {date}"
        ))),
    }
}
