//! Routes requests through the writer, and applies them once the store has them.

use super::{Action, Core};
use crate::cq::Fact;
use crate::engine::clock::Now;
use crate::engine::durability::{AfterSaving, Waiting, Writer, Writing};
use crate::engine::job::{Change, NewJobs};
use crate::engine::key::JobKey;
use crate::engine::requests::{Decision, PendingCreates, Requests};
use crate::engine::{Caller, Needs, Refusal, Request};
use crate::store::Write;

impl Core {
    pub(super) fn take_request(&mut self, request: Request, caller: Caller, now: Now) {
        let needs = request.needs();
        let survey_since = (needs == Needs::Survey).then(|| {
            self.cluster
                .survey_needed_since(&self.catalog, &request, now)
        });
        let waiting = Waiting {
            request,
            caller,
            survey_since,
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
        let is_stopping = self.stopping_since.is_some();
        let is_rested = self.writer.is_rested(is_stopping, now);
        let next = (is_rested
            .then(|| self.writer.progress(&mut self.catalog))
            .flatten())
        .or_else(|| self.write_request(now))
        .or_else(|| {
            is_rested
                .then(|| Writer::entry(&mut self.catalog))
                .flatten()
        })
        .or_else(|| Writer::histories(&mut self.catalog, is_stopping, now));
        if let Some((write, writing)) = next {
            self.writer.writing = Some(writing);
            self.actions.push(Action::Write(write));
        }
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
        (waiting.survey_since).is_none_or(|since| self.cluster.has_tried_since(since))
            && (!matches!(waiting.request, Request::Verify(_)) || self.checks.has_room_to_verify())
    }

    fn decide(&mut self, waiting: Waiting, now: Now) -> Option<(Waiting, Decision)> {
        if waiting.caller.is_closed() {
            return None;
        }
        self.dependencies.update(&mut self.catalog);
        let mut requests = Requests {
            settings: self.settings,
            catalog: &self.catalog,
            dependencies: &self.dependencies,
            cluster: &self.cluster,
            checks: &self.checks,
            revisions: &mut self.revisions,
            flushes: &mut self.flushes,
            watchers: &mut self.watchers,
        };
        match requests.decide(&waiting.request, now) {
            Ok(decision) => Some((waiting, decision)),
            Err(refusal) => {
                waiting.caller.send(Err(refusal)).ok();
                None
            }
        }
    }

    /// Answers a request, or gives the write that must come first.
    fn begin(&mut self, waiting: Waiting, now: Now) -> Option<(Write, Writing)> {
        let (waiting, decision) = self.decide(waiting, now)?;
        match decision {
            Decision::Reply(reply) => {
                waiting.caller.send(Ok(reply)).ok();
                None
            }
            Decision::Verify(verification) => {
                self.checks.start_verify(waiting.caller, *verification, now);
                None
            }
            Decision::NoteStock(cqs) => {
                self.dependencies.note_stock(&mut self.catalog, cqs);
                waiting.caller.send(Ok(().into())).ok();
                None
            }
            Decision::Insert(jobs) => self.insert_with_others(waiting, jobs, now),
            // Its timeline may call rows safe, and nothing would mark its readers for them again.
            Decision::Change(key, ..) | Decision::Rename(key, _)
                if !waiting.was_put_back && self.has_unsaved_readers(key) =>
            {
                self.writer.put_back(waiting);
                self.writer.progress(&mut self.catalog)
            }
            Decision::Change(key, change, reply) => {
                if let Change::Replace(_) = change {
                    (self.catalog.get_mut(key)?).expect_live_call(self.settings.min_timeout, now);
                    self.set_leaving(key, true, now);
                }
                let job = self.catalog.get(key)?;
                let (mut record, cq) = (job.record.clone(), change.cq().unwrap_or(&job.cq));
                record.apply(cq, &change);
                let write = Write::Update(Box::new(record.into_entry(cq, job.token)));
                Some((write, Writing::Change(waiting.caller, key, change, reply)))
            }
            Decision::Rename(key, renaming) => {
                let write = Writer::renaming(&self.catalog, key, &renaming)?;
                Some((write, Writing::Rename(waiting.caller, key, renaming)))
            }
            Decision::Remove(id, readers_wait) => {
                let key = self.catalog.keys.get(&id).copied();
                key.inspect(|key| self.set_leaving(*key, true, now));
                let stops = key
                    .filter(|_| readers_wait)
                    .map(|key| self.dependencies.stops(&self.catalog, key, None));
                let stops = stops.unwrap_or_default();
                let dependants = stops.iter().filter_map(|(reader, stopped)| {
                    let job = self.catalog.get(*reader)?;
                    let mut progress = job.record.progress.clone();
                    progress
                        .timeline
                        .apply(Fact::WriterStopped(stopped.clone()));
                    Some((job.id().to_owned(), progress))
                });
                let write = Write::Remove {
                    id: id.clone(),
                    dependants: dependants.collect(),
                };
                Some((write, Writing::Remove(waiting.caller, id, stops)))
            }
        }
    }

    fn has_unsaved_readers(&self, key: JobKey) -> bool {
        (self.dependencies.links(key).dependants.iter())
            .any(|other| self.catalog.unsaved.contains(other))
    }

    /// CREATE statements that wait together share a commit.
    fn insert_with_others(
        &mut self,
        mut first: Waiting,
        jobs: NewJobs,
        now: Now,
    ) -> Option<(Write, Writing)> {
        // An import is never decided again, and may be very large.
        if let Request::Insert(entries) = &mut first.request {
            *entries = Vec::new();
        }
        let mut pending = PendingCreates::default();
        let mut joins = |core: &Self, one: &Waiting| match &one.request {
            Request::Create(new) => {
                !one.was_put_back && pending.admit(&core.catalog, &new.definition)
            }
            _ => false,
        };
        let is_shared = !self.writer.waiting.is_empty() && joins(self, &first);
        let mut group = vec![(first, jobs)];
        while is_shared
            && (self.writer.waiting.front())
                .is_some_and(|next| self.is_ready(next) && joins(self, next))
        {
            let next = self.writer.waiting.pop_front()?;
            match self.decide(next, now) {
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
                refuse(group.remove(0).0.caller, cause)
            }
            (Some(Writing::Insert(group)), Err(_)) => {
                // One that is refused must not take the others with it.
                group
                    .into_iter()
                    .rev()
                    .for_each(|(waiting, _)| self.writer.put_back(waiting));
            }
            (Some(Writing::Change(caller, key, change, reply)), Ok(())) => {
                self.apply(key, &change, now);
                let status = || {
                    Some(
                        self.reports()
                            .status(key, self.catalog.get(key)?, now)
                            .into(),
                    )
                };
                reply.or_else(status).map(|reply| caller.send(Ok(reply)));
            }
            (Some(Writing::Change(caller, key, change, _)), Err(cause)) => {
                change.cq().inspect(|_| self.set_leaving(key, false, now));
                refuse(caller, cause);
            }
            (Some(Writing::Remove(caller, id, stops)), Ok(())) => {
                self.remove(&id, now);
                self.dependencies.stop(&mut self.catalog, stops);
                self.dependencies.release(&mut self.catalog);
                caller.send(Ok(().into())).ok();
            }
            (Some(Writing::Remove(caller, id, _)), Err(cause)) => {
                (self.catalog.keys.get(&id).copied())
                    .inspect(|key| self.set_leaving(*key, false, now));
                refuse(caller, cause);
            }
            (Some(Writing::Rename(caller, key, renaming)), Ok(())) => {
                self.rename(key, &renaming);
                caller.send(Ok(().into())).ok();
            }
            (Some(Writing::Rename(caller, ..)), Err(cause)) => refuse(caller, cause),
            (Some(Writing::Progress(keys)), result) => {
                for then in
                    self.writer
                        .progress_written(&mut self.catalog, keys, result.clone(), now)
                {
                    match then {
                        AfterSaving::Reply(caller, reply) => drop(
                            caller.send(result.clone().map(|()| reply).map_err(Refusal::Store)),
                        ),
                        AfterSaving::Amend(ticket) => {
                            let next = self.revisions.saved(ticket, result.clone());
                            self.revise(ticket, next, now);
                        }
                    }
                }
            }
            (Some(Writing::Entry(key)), result) => {
                self.writer
                    .entry_written(&mut self.catalog, key, result, now)
            }
            (Some(Writing::Histories(keys)), Err(_)) if self.stopping_since.is_none() => {
                self.catalog.journal.retry(keys)
            }
            (Some(Writing::Histories(_)), _) => {}
        }
    }
}
