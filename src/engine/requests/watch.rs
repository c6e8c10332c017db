//! Tells how far a backfill or a repair has come, also in the CQs that follow it.

use std::collections::BTreeSet;

use std::collections::BTreeMap;

use super::decision::{Decision, Requests};
use crate::calendar::Timestamp;
use crate::cq::{Backfill, BackfillState, PeriodState, Reason, RunKind, Tally, TimeRange, overlap};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Hold, Job};
use crate::engine::key::JobKey;
use crate::engine::{BackfillEvent, BackfillStatus, Refusal, Settle, Settling, Watch};

use crate::iotdb::Replicas;

/// A follower that has failed this often is not waited for.
const FOLLOWER_FAILURES_MAX: u32 = 6;

impl<'a> Requests<'a> {
    fn find_watched(&self, watch: &Watch) -> Result<(JobKey, &'a Job, &'a Backfill), Refusal> {
        let dropped = |_| Refusal::Invalid(format!("CQ {} was dropped", watch.id));
        let (key, job) = self
            .catalog
            .find_exact(&watch.id, watch.token)
            .map_err(dropped)?;
        let backfill = job.timeline().backfill(&watch.range);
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
            waits_for: self
                .dependencies
                .blocker_now(self.catalog, key, now)
                .map(|one| one.id.to_owned()),
            waits_for_replica: job.replicas == Replicas::Behind,
            error: BackfillStatus::from(backfill).error,
            revision: backfill
                .revision
                .origin
                .as_ref()
                .map_or(0, |origin| origin.revision),
            tally: self.checks.has_login.then_some(backfill.revision.tally),
            closed_to: (watch.range.start < job.closed_until())
                .then(|| (job.cq.schedule().zone()).format(job.closed_until(), job.cq.precision())),
            ..BackfillEvent::default()
        };
        match backfill.state {
            BackfillState::Running => event.error.clone_from(&job.standing().denial),
            BackfillState::Interrupted => {
                event.error = Some("the backfill was interrupted".to_owned())
            }
            BackfillState::GaveUp(_) => {}
            BackfillState::Finished => self.watch_ending(key, job, &watch.range, &mut event, now),
        }
        let is_over = event.done == event.total;
        if is_over && backfill.revision.undoes.is_none() {
            event.error = shortfall(job, &watch.range, &event);
        }
        // What runs again after a crash would wait for the next lazy flush.
        if backfill.is_finished() && !is_over {
            self.flushes.hurry(key, now);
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
        let timeline = job.timeline();
        let has = |state| timeline.ranges(state).find_map(|one| overlap(&one, range));
        let mut to_do = timeline.owed().within(range);
        let lost = to_do.find(|(_, reason)| reason.has(Reason::Crash));
        let is_out_of_date = (timeline.out_of_date()).any(|one| overlap(&one, range).is_some());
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
        } else if !is_out_of_date || !job.record.state.runs() {
            let followers = self.dependencies.graph.followers(key);
            let (running, held) = self.to_run(&followers, range.end, now);
            event.waits_for = self.catalog.ids(&running).into_iter().next();
            event.done += u64::from(running.is_empty());
            // A row can start before the time that it holds, and so be in its reader's period before.
            let mut first_rows = BTreeMap::new();
            for key in followers {
                let upstream = self.dependencies.links(key).upstream.iter();
                let starts = upstream.filter_map(|other| first_rows.get(other).copied());
                let times = starts.fold(range.start, Timestamp::min)..range.end;
                let periods = self.catalog.jobs[&key].cq.periods_holding(&times);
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
        let job = &self.catalog.jobs[&key];
        let Some(periods) = job.finished_periods(times) else {
            return;
        };
        let id = || job.id().to_owned();
        if is_held {
            return event.held.push(id());
        }
        let mut states = job.timeline().states().within(&periods);
        (event.followers).extend(states.any(|(_, state)| state.has_rows()).then(id));
        (event.partly_loaded).extend(
            self.dependencies
                .has_left_out(self.catalog, key, &periods)
                .then(id),
        );
    }

    /// Those of `keys` with work before `end`: those that will do it, and those that can't. A CQ
    /// comes after those that it reads.
    fn to_run(&self, keys: &[JobKey], end: Timestamp, now: Now) -> (Vec<JobKey>, Vec<JobKey>) {
        let (mut running, mut held) = (Vec::new(), Vec::new());
        for &key in keys {
            let job = &self.catalog.jobs[&key];
            if (job.timeline().out_of_date()).all(|one| one.start >= end) {
                continue;
            }
            let blocker = self.dependencies.blocker_now(self.catalog, key, now);
            let is_blocked = blocker.is_some_and(|one| {
                one.hold != Hold::Running
                    || self
                        .catalog
                        .keys
                        .get(one.id)
                        .is_none_or(|other| !running.contains(other))
            });
            let is_failing = job.standing().denial.is_some()
                || job.failures(RunKind::Rerun) >= FOLLOWER_FAILURES_MAX;
            match is_blocked || is_failing || !job.record.state.runs() || !job.owes_now() {
                true => held.push(key),
                false => running.push(key),
            }
        }
        let behind = Vec::from_iter(
            held.iter()
                .flat_map(|key| self.dependencies.graph.followers(*key)),
        );
        let mut seen = BTreeSet::from_iter(held.iter().copied());
        held.extend(behind.into_iter().filter(|key| seen.insert(*key)));
        (running, held)
    }

    pub(super) fn leave(&mut self, watch: &Watch, now: Now) -> Result<Decision, Refusal> {
        let (key, ..) = self.find_watched(watch)?;
        self.note_watcher(key, watch, false);
        let job = &self.catalog.jobs[&key];
        Ok(match self.is_watched(key, &watch.range) {
            true => Decision::Reply(self.reports().status(key, job, now).into()),
            false => Decision::Change(key, Change::InterruptBackfill(watch.range.clone()), None),
        })
    }

    pub(super) fn note_watcher(&mut self, key: JobKey, watch: &Watch, is_watching: bool) {
        let (mut watchers, timeline) = (
            self.watchers.remove(&key).unwrap_or_default(),
            self.catalog.jobs[&key].timeline(),
        );
        watchers
            .retain(|(of, watcher)| *watcher != watch.watcher && timeline.backfill(of).is_some());
        watchers.extend(is_watching.then(|| (watch.range.clone(), watch.watcher)));
        if !watchers.is_empty() {
            self.watchers.insert(key, watchers);
        }
    }

    pub(super) fn is_watched(&self, key: JobKey, range: &TimeRange) -> bool {
        self.watchers
            .get(&key)
            .is_some_and(|all| all.iter().any(|(of, _)| of == range))
    }

    pub(super) fn settling(&self, request: &Settle, now: Now) -> Result<Settling, Refusal> {
        let (key, _) = self.catalog.find(&request.id)?;
        let keys = Vec::from_iter(
            [key]
                .into_iter()
                .chain(self.dependencies.graph.followers(key)),
        );
        let (running, held) = self.to_run(&keys, request.until, now);
        Ok(Settling {
            running: self.catalog.ids(&running),
            held: self.catalog.ids(&held),
            followers: self.catalog.ids(&keys[1..]),
        })
    }
}

/// Why a backfill that has run all of its windows has left some without right rows.
fn shortfall(job: &Job, range: &TimeRange, event: &BackfillEvent) -> Option<String> {
    let first = |state| {
        let periods = (job.timeline().ranges(state)).find_map(|one| overlap(&one, range));
        periods.map(|periods| job.describe(&periods))
    };
    let held = first(PeriodState::Held).map(|periods| {
        format!(
            "changes to {periods} are held, since the stored rows may be the better ones; see \
             `cq-shim changes`, and make them with --force, or keep the rows with `cq-shim acknowledge`"
        )
    });
    let partial = first(PeriodState::Partial).map(|periods| {
        format!(
            "the rows of {periods} are partial, since a series has no tag or a CQ that it reads has \
             not run all of that time; set the tag or backfill that CQ, or accept the rows with \
             `cq-shim acknowledge`"
        )
    });
    let cause = held.or(partial)?;
    Some(match event.tally {
        Some(tally) if tally != Tally::default() => {
            format!("{cause}. Revision {} {tally}", event.revision)
        }
        _ => cause,
    })
}
