//! Routes requests through the writer, and applies them once the store has them.

use super::{Action, Core};
use crate::cq::{Cause, Fact, LoggedClosing};
use crate::engine::clock::Now;
use crate::engine::durability::{AfterSaving, Waiting, Writer, Writing, flushed_paths};
use crate::engine::job::{Change, NewJobs};
use crate::engine::key::JobKey;
use crate::engine::requests::{Decision, PendingCreates, Requests};
use crate::engine::{Caller, Needs, Refusal, Reply, Request};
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
        let own = |(write, writing)| (Action::Write(write), writing);
        let next = (is_rested
            .then(|| self.writer.progress(&mut self.catalog).map(own))
            .flatten())
        .or_else(|| self.write_request(now))
        .or_else(|| {
            is_rested
                .then(|| Writer::entry(&mut self.catalog).map(own))
                .flatten()
        })
        .or_else(|| Writer::histories(&mut self.catalog, is_stopping, now).map(own));
        next.into_iter().for_each(|next| self.write(next));
    }

    fn write(&mut self, (action, writing): (Action, Writing)) {
        self.writer.writing = Some(writing);
        self.actions.push(action);
    }

    fn write_request(&mut self, now: Now) -> Option<(Action, Writing)> {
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
    fn begin(&mut self, waiting: Waiting, now: Now) -> Option<(Action, Writing)> {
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
            Decision::NoteStop(node) => {
                self.note_stop(node, now);
                waiting.caller.send(Ok(().into())).ok();
                None
            }
            Decision::Insert(jobs) => self.insert_with_others(waiting, jobs, now),
            // Its timeline may call rows safe, and nothing would mark its readers for them again.
            Decision::Change(key, ..) | Decision::Rename(key, _)
                if !waiting.was_put_back && self.has_unsaved_readers(key) =>
            {
                self.writer.put_back(waiting);
                let (write, writing) = self.writer.progress(&mut self.catalog)?;
                Some((Action::Write(write), writing))
            }
            Decision::Change(key, change, reply) => {
                if let Change::Replace(_) = change {
                    (self.catalog.get_mut(key)?).expect_live_call(self.settings.min_timeout, now);
                    self.set_halted(key, true, now);
                }
                self.change(waiting.caller, key, change, reply)
            }
            Decision::Log(key, entry, change) => {
                // No call may begin in periods that are about to be closed.
                let job = self.catalog.get_mut(key)?;
                job.is_halted = true;
                // The timeline doesn't know of every write, such as that of a call without an answer.
                let unflushed = match entry.cause {
                    Cause::Close => flushed_paths(&job.footprint()).collect(),
                    _ => Vec::new(),
                };
                let closing =
                    LoggedClosing::of(&entry.origin, entry.cause, entry.at, entry.closing.clone());
                Some((
                    Action::Log(entry, unflushed),
                    Writing::Log(waiting.caller, key, closing, change),
                ))
            }
            Decision::NoteClosings(closings) => {
                closings.iter().for_each(|one| self.note_closing(one));
                waiting.caller.send(Ok(().into())).ok();
                None
            }
            Decision::DueClosings(errors, reply) => {
                self.catalog.closing_errors = errors.into_iter().collect();
                waiting.caller.send(Ok(reply)).ok();
                None
            }
            Decision::Rename(key, renaming) => {
                let write = Writer::renaming(&self.catalog, key, &renaming)?;
                Some((
                    Action::Write(write),
                    Writing::Rename(waiting.caller, key, renaming),
                ))
            }
            Decision::Remove(id, readers_wait) => {
                let key = self.catalog.keys.get(&id).copied();
                key.inspect(|key| self.set_halted(*key, true, now));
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
                Some((
                    Action::Write(write),
                    Writing::Remove(waiting.caller, id, stops),
                ))
            }
        }
    }

    fn change(
        &self,
        caller: Caller,
        key: JobKey,
        change: Change,
        reply: Option<Reply>,
    ) -> Option<(Action, Writing)> {
        let job = self.catalog.get(key)?;
        let (mut record, cq) = (job.record.clone(), change.cq().unwrap_or(&job.cq));
        record.apply(cq, &change);
        let write = Write::Update(Box::new(record.into_entry(cq, job.token)));
        Some((
            Action::Write(write),
            Writing::Change(caller, key, change, reply),
        ))
    }

    fn logged(
        &mut self,
        caller: Caller,
        key: JobKey,
        change: Option<Change>,
        now: Now,
    ) -> Option<()> {
        match change {
            Some(change) => self.write(self.change(caller, key, change, None)?),
            None => drop(
                caller.send(Ok(self
                    .reports()
                    .status(key, self.catalog.get(key)?, now)
                    .into())),
            ),
        }
        Some(())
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
    ) -> Option<(Action, Writing)> {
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
        Some((
            Action::Write(Write::Insert(entries.collect())),
            Writing::Insert(group),
        ))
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
                change.cq().inspect(|_| self.set_halted(key, false, now));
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
                    .inspect(|key| self.set_halted(*key, false, now));
                refuse(caller, cause);
            }
            (Some(Writing::Rename(caller, key, renaming)), Ok(())) => {
                self.rename(key, &renaming);
                caller.send(Ok(().into())).ok();
            }
            (Some(Writing::Rename(caller, ..)), Err(cause)) => refuse(caller, cause),
            (Some(Writing::Log(caller, key, closing, change)), result) => {
                self.catalog
                    .get_mut(key)
                    .into_iter()
                    .for_each(|job| job.is_halted = false);
                self.catalog.to_review.insert(key);
                match result {
                    Ok(()) => {
                        closing.inspect(|closing| self.note_closing(closing));
                        self.logged(caller, key, change, now);
                    }
                    Err(cause) => match self.catalog.get(key).zip(closing) {
                        Some((
                            job,
                            LoggedClosing {
                                reopened_at: None, ..
                            },
                        )) => {
                            caller
                                .send(Err(Refusal::NotYetClosable(job.id().to_owned(), cause)))
                                .ok();
                        }
                        _ => refuse(caller, cause),
                    },
                }
            }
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
