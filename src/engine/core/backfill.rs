//! Backfills as operators see them: choosing their windows, and watching them.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::Core;
use super::decide::{Decision, read_time};
use crate::calendar::{Occurrence, Timestamp};
use crate::cq::{
    BACKFILLS_MAX, Backfill, BackfillState, Invalid, PeriodState, Reason, RunKind, TimeRange,
    WINDOWS_MAX, Windows, overlap,
};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Hold, Job, Replacement};
use crate::engine::queues::JobKey;
use crate::engine::{
    BackfillEvent, BackfillPlan, BackfillRequest, BackfillStatus, Refusal, Watch, Window,
};

/// A follower that has failed this often is not waited for.
const FOLLOWER_FAILURES_MAX: u32 = 6;

impl Core {
    /// With the statement that the CQ gets first, if the backfill is forced over closed periods.
    fn plan_backfill(
        &self,
        request: &BackfillRequest,
        now: Now,
    ) -> Result<(Backfill, BackfillPlan, Windows, Option<Replacement>), Refusal> {
        let (key, job) = self.find(&request.id)?;
        let (mut found, mut reopened) = (windows(job, request, now), None);
        if request.force && matches!(found, Err(Refusal::OtherPeriods(_))) {
            let (replacement, job) = self.reopen(job)?;
            (found, reopened) = (windows(&job, request, now), Some((replacement, job)));
        }
        let ((windows, not_ended), (replacement, reopened)) = (found?, reopened.unzip());
        self.require_owner(job, false)?;
        let job = reopened.as_ref().unwrap_or(job);
        // Force that was asked for to replace old periods must not also write partial figures.
        let force = request.force && reopened.is_none();
        let backfill = match self.backfill_of(job, windows.clone(), force, request.restart, now) {
            Err(Refusal::BackfillExpired(cut)) if request.force => {
                Err(Refusal::Invalid(format!("{cut}; begin later")))
            }
            backfill => backfill,
        }?;
        let plan = BackfillPlan {
            zone: job.cq.definition().zone.clone(),
            precision: self.precision,
            windows: Vec::new(),
            total: backfill.total,
            done_before: backfill.done,
            not_ended,
            followers: self.ids(&self.graph.followers(key)),
        };
        Ok((backfill, plan, windows, replacement))
    }

    /// Checks that these windows can be run rightly.
    pub(super) fn backfill_of(
        &self,
        job: &Job,
        windows: Windows,
        force: bool,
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
        let continued = (job.record.progress.ledger.backfills.iter())
            .filter(|old| old.from == from && old.to <= to && old.done < total)
            .rfind(|old| !old.is_finished() && !restart);
        let first = job.cq.with_neighbours(from..to).start;
        let (at, done) = continued.map_or((first, 0), |old| (old.at, old.done));
        // CREATE has looked only ahead. A CQ that is wrong there too says so already.
        let fault = job.cq.past_grid_fault(&(from..to));
        if let Some(fault) = fault.filter(|_| job.notes().flaw.is_none()) {
            return Err(Refusal::Invalid(format!(
                "in {}, {fault}; backfill the time before and after that zone's clock changes, or \
                 use a CQ without this fault for the rest",
                job.describe(&(from..to))
            )));
        }
        if let Some(cause) = self.surveys.why_no_ttls()?.filter(|_| !force) {
            return Err(Refusal::TtlsUnknown(cause.clone()));
        }
        let left = windows.without_first(done);
        let older = |oldest| left.starting_before(oldest);
        // The target's TTL comes first, since `force` is no help against it.
        if let Some(cut) = self.cut_by_ttl(job, older, true, now) {
            return Err(Refusal::Invalid(format!(
                "{cut}; IoTDB takes no rows that old"
            )));
        }
        if let Some(cut) = self.cut_by_ttl(job, older, force, now) {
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
        let (mut new, plan, _, reopened) = self.plan_backfill(request, now)?;
        new.is_detached = watcher.is_none();
        let (key, job) = self.find(&request.id)?;
        let (range, backfills) = (new.range(), &job.record.progress.ledger.backfills);
        let is_watched = |old: &Backfill| {
            job.notes()
                .watchers
                .iter()
                .any(|(of, _)| *of == old.range())
        };
        let is_replaced = |old: &&Backfill| {
            let is_continued = old.from == new.from && old.to <= new.to && !old.is_running();
            old.range() == range || is_continued || (old.is_finished() && !is_watched(old))
        };
        let replaced = Vec::from_iter(backfills.iter().filter(is_replaced).map(Backfill::range));
        if backfills.len() - replaced.len() >= BACKFILLS_MAX {
            return Err(Refusal::TooManyBackfills(request.id.clone(), BACKFILLS_MAX));
        }
        // The same request joins the one that runs.
        let same = job.record.backfill(&range);
        let joins = same.is_some_and(|old| {
            old.is_running() && old.force >= new.force && old.is_detached >= new.is_detached
        }) && !request.restart;
        let (id, token, event) = (request.id.clone(), job.token, BackfillEvent::from(plan));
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
        let change = match reopened {
            Some(reopened) => Change::Replace(Box::new(Replacement {
                backfill: Some(new),
                ..reopened
            })),
            None if joins => return Ok(Decision::Reply(reply)),
            None => Change::StartBackfill(new, replaced),
        };
        Ok(Decision::Change(key, change, Some(reply)))
    }

    fn find_watched(&self, watch: &Watch) -> Result<(JobKey, &Job, &Backfill), Refusal> {
        let dropped = |_| Refusal::Invalid(format!("CQ {} was dropped", watch.id));
        let (key, job) = self.find_exact(&watch.id, watch.token).map_err(dropped)?;
        let backfill = job.record.backfill(&watch.range);
        Ok((
            key,
            job,
            backfill.ok_or_else(|| Refusal::invalid("the backfill was cancelled or replaced"))?,
        ))
    }

    pub(super) fn watch(&mut self, watch: &Watch, now: Now) -> Result<Decision, Refusal> {
        let (key, job, backfill) = self.find_watched(watch)?;
        let mut event = BackfillEvent {
            done: backfill.done.min(backfill.total.saturating_sub(1)),
            total: backfill.total,
            waits_for: self.blocker_now(key, job, now).map(|one| one.id.to_owned()),
            error: BackfillStatus::from(backfill).error,
            ..BackfillEvent::default()
        };
        match backfill.state {
            BackfillState::Running => event.error.clone_from(&job.notes().denial),
            BackfillState::Interrupted => {
                event.error = Some("the backfill was interrupted".to_owned())
            }
            BackfillState::GaveUp(_) => {}
            BackfillState::Finished => self.watch_ending(key, job, &watch.range, &mut event, now),
        }
        let is_over = event.done == event.total;
        // What runs again after a crash would wait for the next lazy flush.
        if backfill.is_finished() && !is_over {
            self.flushes.hurry(key, now);
            self.hurry_sweeps(&[vec![key], self.graph.followers(key)].concat());
        }
        self.note_watcher(key, watch, !is_over && event.error.is_none());
        // Success is reported only once a restart can't bring the backfill back.
        Ok(match is_over {
            true => Decision::Change(key, Change::Nothing, Some(event.into())),
            false => Decision::Reply(event.into()),
        })
    }

    /// A backfill is over once no crash can undo it, and the CQs that read it have followed.
    fn watch_ending(
        &self,
        key: JobKey,
        job: &Job,
        range: &TimeRange,
        event: &mut BackfillEvent,
        now: Now,
    ) {
        let ledger = &job.record.progress.ledger;
        let has = |state| ledger.ranges(state).find_map(|one| overlap(&one, range));
        let mut to_do = ledger.to_do.within(range);
        let lost = to_do.find(|(_, reason)| *reason == Reason::Crash);
        let is_out_of_date = (ledger.out_of_date()).any(|one| overlap(&one, range).is_some());
        if let Some(expired) = has(PeriodState::Expired) {
            event.error = Some(format!(
                "the periods in {} expired before they could run",
                job.describe(&expired)
            ));
        } else if let Some((lost, _)) = lost.filter(|_| !job.record.state.runs()) {
            event.error = Some(format!(
                "a DataNode may have lost the rows of {}; resume the CQ, or repeat the command",
                job.describe(&lost)
            ));
        } else if has(PeriodState::Written).is_some() {
            event.error = self.flushes.lasting_error().map(|cause| {
                format!("the rows are written, but can't be flushed to disk: {cause}")
            });
        } else if !(is_out_of_date || self.will_sweep(job, range.end)) || !job.record.state.runs() {
            let followers = self.graph.followers(key);
            let (running, held) = self.to_run(&followers, range.end, now);
            event.waits_for = self.ids(&running).into_iter().next();
            event.done += u64::from(running.is_empty());
            // A row can start before the time that it holds, and so be in its reader's period before.
            let mut first_rows = BTreeMap::new();
            for key in followers {
                let upstream = self.graph.links(key).upstream.iter();
                let starts = upstream.filter_map(|other| first_rows.get(other).copied());
                let times = starts.fold(range.start, Timestamp::min)..range.end;
                let periods = self.jobs[&key].cq.periods_holding(&times);
                first_rows.extend(periods.map(|periods| (key, periods.start)));
                self.report_follower(key, held.contains(&key), &times, event);
            }
        }
    }

    fn report_follower(
        &self,
        key: JobKey,
        is_held: bool,
        times: &TimeRange,
        event: &mut BackfillEvent,
    ) {
        let job = &self.jobs[&key];
        let Some(periods) = job.finished_periods(times) else {
            return;
        };
        let id = || job.id().to_owned();
        if is_held {
            return event.held.push(id());
        }
        let mut states = job.record.progress.ledger.periods.within(&periods);
        (event.followers).extend(states.any(|(_, state)| state.has_rows()).then(id));
        (event.partly_loaded).extend(self.has_left_out(key, job, &periods).then(id));
    }

    /// Those of `keys` with work before `end`: those that will do it, and those that can't. A CQ
    /// comes after those that it reads.
    pub(super) fn to_run(
        &self,
        keys: &[JobKey],
        end: Timestamp,
        now: Now,
    ) -> (Vec<JobKey>, Vec<JobKey>) {
        let (mut running, mut held) = (Vec::new(), Vec::new());
        for &key in keys {
            let job = &self.jobs[&key];
            if (job.record.progress.ledger.out_of_date()).all(|one| one.start >= end) {
                running.extend(self.will_sweep(job, end).then_some(key));
                continue;
            }
            let blocker = self.blocker_now(key, job, now);
            let is_blocked = blocker.is_some_and(|one| {
                one.hold != Hold::Running
                    || self
                        .keys
                        .get(one.id)
                        .is_none_or(|other| !running.contains(other))
            });
            let is_failing = job.notes().denial.is_some()
                || job.failures(RunKind::Rerun) >= FOLLOWER_FAILURES_MAX;
            match is_blocked
                || is_failing
                || !job.record.state.runs()
                || job.notes().to_do_since.is_none()
            {
                true => held.push(key),
                false => running.push(key),
            }
        }
        let behind = Vec::from_iter(held.iter().flat_map(|key| self.graph.followers(*key)));
        held.extend(behind);
        (running, held)
    }

    pub(super) fn leave(&mut self, watch: &Watch, now: Now) -> Result<Decision, Refusal> {
        let (key, ..) = self.find_watched(watch)?;
        self.note_watcher(key, watch, false);
        let job = &self.jobs[&key];
        Ok(
            match job
                .notes()
                .watchers
                .iter()
                .any(|(of, _)| *of == watch.range)
            {
                true => Decision::Reply(self.status(key, job, now).into()),
                false => {
                    Decision::Change(key, Change::InterruptBackfill(watch.range.clone()), None)
                }
            },
        )
    }

    fn note_watcher(&mut self, key: JobKey, watch: &Watch, is_watching: bool) {
        if let Some(job) = self.jobs.get_mut(&key) {
            let mut watchers = std::mem::take(&mut job.notes_mut().watchers);
            watchers.retain(|(of, watcher)| {
                *watcher != watch.watcher && job.record.backfill(of).is_some()
            });
            watchers.extend(is_watching.then(|| (watch.range.clone(), watch.watcher)));
            job.notes_mut().watchers = watchers;
        }
    }
}

/// The requested windows that have ended, and how many have not.
fn windows(job: &Job, request: &BackfillRequest, now: Now) -> Result<(Windows, u64), Refusal> {
    let (cq, refuse) = (&job.cq, |cause| job.refusal_of(cause));
    let describe = |start, end| cq.schedule().describe(start, end);
    let (from, to) = match (&request.from, &request.to, request.last, &request.touching) {
        (Some(from), Some(to), None, None) => (read_time(cq, from, now)?, read_time(cq, to, now)?),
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
    let (cq, start) = (&job.cq, read_time(&job.cq, date, now)?);
    if cq.closed().contains(&start) {
        return Err(job.refusal_of(Invalid::Closed));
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
