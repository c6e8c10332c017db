//! The store's one writer. A request is decided, written, and only then applied and answered.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tracing::{error, info};

use super::agenda::URGENT;
use super::catalog::text_bytes;
use super::decide::{Decision, NewJob};
use super::{Action, Caller, Core, TICK};
use crate::cq::{Dropped, RunKind};
use crate::engine::clock::Now;
use crate::engine::job::Change;
use crate::engine::queues::JobKey;
use crate::engine::{Needs, Refusal, Reply, Request};
use crate::store::Write;

/// The pause between progress writes, in which runs gather for the next. No run waits for one.
const GATHERING_TIME: Duration = Duration::from_millis(100);

/// A request that waits for its turn. There is at most one for each connection.
pub(super) struct Waiting {
    pub request: Request,
    caller: Caller,
    /// The survey that it needs must have begun at this uptime or later.
    pub survey_since: Option<Duration>,
    /// It has been put back once: after a shared write that failed, or to let progress go first.
    was_put_back: bool,
}

enum Writing {
    Insert(Vec<(Waiting, Vec<NewJob>)>),
    Change(Caller, JobKey, Change, Option<Reply>),
    Remove(Caller, String, Option<(Dropped, Vec<JobKey>)>),
    Progress(BTreeSet<JobKey>),
    Entry(JobKey),
    Histories(BTreeSet<JobKey>),
}

#[derive(Default)]
pub(super) struct Writer {
    pub waiting: VecDeque<Waiting>,
    writing: Option<Writing>,
    /// The CQs whose progress the store lacks.
    pub unsaved: BTreeSet<JobKey>,
    /// Those that the core has changed otherwise, of its own accord.
    pub unsaved_entries: BTreeSet<JobKey>,
    /// How many have begun.
    pub progress_writes: u64,
    rests_until: Duration,
    pub error: Option<String>,
}

impl Writer {
    pub fn alarm(&self) -> Option<Duration> {
        let has_unsaved = !self.unsaved.is_empty() || !self.unsaved_entries.is_empty();
        (has_unsaved && self.writing.is_none()).then_some(self.rests_until)
    }

    pub fn is_idle(&self) -> bool {
        self.writing.is_none() && (self.alarm().is_none() || self.error.is_some())
    }
}

impl Core {
    pub(super) fn take_request(&mut self, request: Request, caller: Caller, now: Now) {
        let needs = request.needs();
        let waiting = Waiting {
            survey_since: (needs == Needs::Survey).then(|| self.survey_needed_since(&request, now)),
            request,
            caller,
            was_put_back: false,
        };
        match needs {
            Needs::Nothing => drop(self.begin(waiting, now)),
            Needs::Turn | Needs::Survey => self.writer.waiting.push_back(waiting),
        }
    }

    pub(super) fn start_write(&mut self, now: Now) {
        if self.writer.writing.is_some() {
            return;
        }
        let is_stopping = self.stopping_since.is_some() && self.writer.error.is_none();
        let is_rested = is_stopping || now.uptime >= self.writer.rests_until;
        let next = (is_rested.then(|| self.write_progress()).flatten())
            .or_else(|| self.write_request(now))
            .or_else(|| is_rested.then(|| self.write_entry()).flatten())
            .or_else(|| self.write_histories(now));
        if let Some((write, writing)) = next {
            self.writer.writing = Some(writing);
            self.actions.push(Action::Write(write));
        }
    }

    fn write_progress(&mut self) -> Option<(Write, Writing)> {
        let keys = std::mem::take(&mut self.writer.unsaved);
        let jobs = keys.iter().filter_map(|key| self.jobs.get(key));
        let all =
            Vec::from_iter(jobs.map(|job| (job.id().to_owned(), job.record.progress.clone())));
        let is_wanted = !all.is_empty() || !self.checks.after_saving.is_empty();
        self.writer.progress_writes += u64::from(is_wanted);
        is_wanted.then(|| (Write::Progress(all), Writing::Progress(keys)))
    }

    fn write_entry(&mut self) -> Option<(Write, Writing)> {
        let mut keys = std::iter::from_fn(|| self.writer.unsaved_entries.pop_first());
        let (key, job) = keys.find_map(|key| Some((key, self.jobs.get(&key)?)))?;
        Some((Write::Update(Box::new(job.entry())), Writing::Entry(key)))
    }

    fn write_histories(&mut self, now: Now) -> Option<(Write, Writing)> {
        let keys = self.histories_due(now);
        let jobs = keys.iter().filter_map(|key| self.jobs.get(key));
        let all = Vec::from_iter(jobs.map(|job| (job.id().to_owned(), job.history.clone())));
        (!all.is_empty()).then(|| (Write::Histories(all), Writing::Histories(keys)))
    }

    fn write_request(&mut self, now: Now) -> Option<(Write, Writing)> {
        loop {
            let position = self
                .writer
                .waiting
                .iter()
                .position(|one| self.is_ready(one))?;
            let waiting = self.writer.waiting.remove(position)?;
            if let Some(next) = self.begin(waiting, now) {
                return Some(next);
            }
        }
    }

    fn is_ready(&self, waiting: &Waiting) -> bool {
        (waiting.survey_since).is_none_or(|since| self.surveys.has_tried_since(since))
            && (!matches!(waiting.request, Request::Verify(_)) || self.has_room_to_verify())
    }

    /// Answers a request, or gives the write that must come first.
    fn begin(&mut self, waiting: Waiting, now: Now) -> Option<(Write, Writing)> {
        let (waiting, decision) = self.decide_for(waiting, now)?;
        match decision {
            Decision::Reply(reply) => {
                waiting.caller.send(Ok(reply)).ok();
                None
            }
            Decision::Verify(verification) => {
                self.start_verify(waiting.caller, *verification, now);
                None
            }
            Decision::Insert(jobs) => self.insert_with_others(waiting, jobs, now),
            // Its ledger may call rows safe, and nothing would mark its dependants for them again.
            Decision::Change(key, ..)
                if !waiting.was_put_back && self.has_unsaved_dependants(key) =>
            {
                self.put_back(waiting);
                self.write_progress()
            }
            Decision::Change(key, change, reply) => {
                if let Change::Replace(_) = change {
                    (self.jobs.get_mut(&key)?).expect_live_call(self.settings.min_timeout, now);
                    self.set_leaving(Some(key), true, now);
                }
                let job = self.jobs.get(&key)?;
                let (mut record, cq) = (job.record.clone(), change.cq().unwrap_or(&job.cq));
                record.apply(cq, &change);
                let write = Write::Update(Box::new(record.into_entry(cq, job.token)));
                Some((write, Writing::Change(waiting.caller, key, change, reply)))
            }
            Decision::Remove(id, leaves_debt) => {
                let key = self.keys.get(&id).copied();
                self.set_leaving(key, true, now);
                let debt = key
                    .filter(|_| leaves_debt)
                    .and_then(|key| self.debt_of(key));
                let dependants = debt.iter().flat_map(|(dropped, keys)| {
                    keys.iter().filter_map(|key| self.jobs.get(key)).map(|job| {
                        let mut progress = job.record.progress.clone();
                        progress.ledger.dropped.push(dropped.clone());
                        (job.id().to_owned(), progress)
                    })
                });
                let write = Write::Remove {
                    id: id.clone(),
                    dependants: dependants.collect(),
                };
                Some((write, Writing::Remove(waiting.caller, id, debt)))
            }
        }
    }

    fn has_unsaved_dependants(&self, key: JobKey) -> bool {
        (self.graph.links(key).dependants.iter()).any(|other| self.writer.unsaved.contains(other))
    }

    fn put_back(&mut self, mut waiting: Waiting) {
        waiting.was_put_back = true;
        self.writer.waiting.push_front(waiting);
    }

    fn decide_for(&mut self, waiting: Waiting, now: Now) -> Option<(Waiting, Decision)> {
        if waiting.caller.is_closed() {
            return None;
        }
        self.to_recheck.extend(self.graph.update(&self.keys));
        match self.decide(&waiting.request, now) {
            Ok(decision) => Some((waiting, decision)),
            Err(refusal) => {
                waiting.caller.send(Err(refusal)).ok();
                None
            }
        }
    }

    /// CREATE statements that wait together share a commit.
    fn insert_with_others(
        &mut self,
        mut first: Waiting,
        jobs: Vec<NewJob>,
        now: Now,
    ) -> Option<(Write, Writing)> {
        // An import is never decided again, and may be very large.
        if let Request::Insert(entries) = &mut first.request {
            *entries = Vec::new();
        }
        let shareable = |one: &Waiting| match &one.request {
            Request::Create(new) if !one.was_put_back => {
                Some((new.definition.id.clone(), text_bytes(&new.definition)))
            }
            _ => None,
        };
        let mut shared = shareable(&first).map(|(id, bytes)| (BTreeSet::from([id]), bytes));
        let mut group = vec![(first, jobs)];
        while let Some((ids, bytes)) = &mut shared
            && let Some(next) = self
                .writer
                .waiting
                .front()
                .filter(|next| self.is_ready(next))
            && let Some((id, more)) = shareable(next)
            && !self.has(&id)
            && self.require_room(ids.len() + 1, *bytes + more).is_ok()
            && ids.insert(id)
        {
            *bytes += more;
            let next = self.writer.waiting.pop_front()?;
            match self.decide_for(next, now) {
                Some((next, Decision::Insert(jobs))) => group.push((next, jobs)),
                // It is only checked.
                Some((next, _)) => drop(next.caller.send(Ok(().into()))),
                None => {}
            }
        }
        let entries = group
            .iter()
            .flat_map(|(_, jobs)| jobs)
            .map(|job| job.entry());
        Some((Write::Insert(entries.collect()), Writing::Insert(group)))
    }

    /// Stops a CQ while its removal or replacement is being written, or starts it again.
    fn set_leaving(&mut self, key: Option<JobKey>, is_leaving: bool, now: Now) {
        if let Some((key, job)) = key.and_then(|key| Some((key, self.jobs.get_mut(&key)?))) {
            job.is_leaving = is_leaving;
            self.stop(key);
            self.stop_checks(key, now);
            self.to_recheck.insert(key);
        }
    }

    pub(super) fn written(&mut self, result: Result<(), String>, now: Now) {
        let refuse = |caller: Caller, cause| drop(caller.send(Err(Refusal::Store(cause))));
        match (self.writer.writing.take(), result) {
            (None, _) => {}
            (Some(Writing::Insert(group)), Ok(())) => {
                for (waiting, jobs) in group {
                    jobs.into_iter().for_each(|job| self.admit(job, now));
                    waiting.caller.send(Ok(().into())).ok();
                }
            }
            (Some(Writing::Insert(mut group)), Err(cause)) if group.len() == 1 => {
                refuse(group.remove(0).0.caller, cause);
            }
            (Some(Writing::Insert(group)), Err(_)) => {
                // One that is refused must not take the others with it.
                group
                    .into_iter()
                    .rev()
                    .for_each(|(waiting, _)| self.put_back(waiting));
            }
            (Some(Writing::Change(caller, key, change, reply)), Ok(())) => {
                self.apply(key, &change, now);
                let status = || Some(self.status(key, self.jobs.get(&key)?, now).into());
                reply.or_else(status).map(|reply| caller.send(Ok(reply)));
            }
            (Some(Writing::Change(caller, key, change, _)), Err(cause)) => {
                self.set_leaving(change.cq().map(|_| key), false, now);
                refuse(caller, cause);
            }
            (Some(Writing::Remove(caller, id, debt)), Ok(())) => {
                info!(cq = ?id, "dropped");
                self.remove(&id, now);
                debt.into_iter()
                    .for_each(|(dropped, keys)| self.leave_debt(&dropped, &keys));
                caller.send(Ok(().into())).ok();
            }
            (Some(Writing::Remove(caller, id, _)), Err(cause)) => {
                self.set_leaving(self.keys.get(&id).copied(), false, now);
                refuse(caller, cause);
            }
            (Some(Writing::Progress(keys)), result) => {
                self.writer
                    .unsaved
                    .extend(keys.into_iter().filter(|_| result.is_err()));
                self.progress_written(&result, now);
                self.rest(result, GATHERING_TIME, now);
            }
            (Some(Writing::Entry(key)), result) => {
                self.writer
                    .unsaved_entries
                    .extend(result.is_err().then_some(key));
                self.rest(result, Duration::ZERO, now);
            }
            (Some(Writing::Histories(keys)), Err(_)) if self.stopping_since.is_none() => {
                self.journal.retry(keys);
            }
            (Some(Writing::Histories(_)), _) => {}
        }
    }

    /// Runs go on without the store: a repeat does less harm than a late result.
    fn rest(&mut self, result: Result<(), String>, pause: Duration, now: Now) {
        match (&result, &self.writer.error) {
            (Err(cause), None) => error!(
                ?cause,
                "can't record progress; a restart would repeat windows"
            ),
            (Ok(()), Some(_)) => info!("progress is being recorded again"),
            _ => {}
        }
        self.writer.rests_until = now.uptime + if result.is_ok() { pause } else { TICK };
        self.writer.error = result.err();
    }

    fn admit(&mut self, job: NewJob, now: Now) {
        let (cq, user) = (job.id(), &job.cq.definition().user);
        let (zone, next) = (job.cq.schedule().zone(), job.pending());
        let first_run = next.map(|window| zone.format(window.execution, self.precision));
        info!(?cq, ?user, first_run = %first_run.unwrap_or_default(), "created");
        let footprint = job.footprint();
        self.add(job, &footprint, now);
        self.want_examination(self.last_key, URGENT);
        self.forget_replaced_upstream();
    }

    fn apply(&mut self, key: JobKey, change: &Change, now: Now) {
        if let Change::Replace(new) = change {
            self.set_leaving(Some(key), false, now);
            self.swap_statement(key, new, now);
            self.want_examination(key, URGENT);
        }
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        change.log(job);
        let (next, pace) = (job.record.progress.next, job.record.steering.refresh_ms);
        let horizon = job.record.steering.recheck;
        job.record.apply(&job.cq, change);
        let has_new_horizon = job.record.steering.recheck != horizon || change.cq().is_some();
        job.cq.set_delay(job.record.steering.delay_ms);
        let skip = job
            .skipped_since(next, now)
            .filter(|_| change.cq().is_none());
        let steering = &job.record.steering;
        self.graph.steer(key, &steering.after, steering.no_inferred);
        let has_moved = job.record.progress.next != next;
        let restarted = [
            (RunKind::Scheduled, has_moved),
            (RunKind::Refresh, has_moved || steering.refresh_ms != pace),
        ];
        let restarted = restarted.into_iter().filter(|(_, restarts)| *restarts);
        let tickets = Vec::from_iter(restarted.filter_map(|(kind, _)| job.empty(kind)));
        self.abandon(tickets);
        skip.into_iter().for_each(|skip| self.record(key, skip));
        self.assess(key, now);
        if has_new_horizon {
            self.want_recheck(key, now);
        }
        self.prune(key, now);
        self.changed(key);
        self.to_recheck.extend(self.graph.update(&self.keys));
    }
}
