//! Keeps up with IoTDB's users, privileges and TTLs.
//!
//! A DataNode runs a query for whatever name it is given, and leaves out expired points silently.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Action, Core};
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::queues::JobKey;
use crate::engine::{Refusal, Request};
use crate::iotdb::{Owner, Readable, Survey, User};

const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const BUSY_INTERVAL: Duration = Duration::from_millis(900);
/// A call waits for a new survey if the last is older than this, but not for one that hangs.
const AGE_MAX: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(1);
/// No statement could be carried out, and followed by a CREATE, in so short a time.
const SHARED_AGE_MAX: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Surveys {
    /// The names and ids to ask about.
    owners: BTreeSet<(String, Option<i64>)>,
    /// While no ConfigNode answers, nothing can change, so the last one holds.
    pub known: Option<Survey>,
    /// The owners that it asked about.
    pub covered: Vec<Owner>,
    pub error: Option<String>,
    /// When the last one that has ended began, or when it failed.
    tried: Option<Duration>,
    asking: Option<(Duration, Vec<Owner>)>,
    /// One from before the clock stepped may be much older than it seems.
    valid_from: Duration,
}

impl Surveys {
    pub fn include(&mut self, name: &str, id: Option<i64>) {
        self.owners.insert((name.to_owned(), id));
    }

    pub fn expire(&mut self, now: Now) {
        self.valid_from = now.uptime;
    }

    pub fn has_tried_since(&self, since: Duration) -> bool {
        self.tried.is_some_and(|at| at >= since)
    }

    pub fn is_fresh(&self, now: Now) -> bool {
        let hangs = (self.asking.as_ref()).is_some_and(|(at, _)| now.uptime >= *at + PATIENCE);
        let since = now.uptime.saturating_sub(AGE_MAX).max(self.valid_from);
        self.known.is_some() && (self.has_tried_since(since) || hangs)
    }

    /// Why no run can start.
    pub fn outage(&self) -> Option<&str> {
        self.error.as_deref().filter(|_| self.known.is_none())
    }

    pub fn known(&self) -> Result<&Survey, Refusal> {
        let unknown = || Refusal::Cluster(self.error.clone().unwrap_or_default());
        self.known.as_ref().ok_or_else(unknown)
    }
}

impl Core {
    pub(super) fn survey_needed_since(&mut self, request: &Request, now: Now) -> Duration {
        let surveys = &mut self.surveys;
        match request {
            Request::Create(new) => {
                let user = surveys.user(&new.definition.user, None);
                if user.is_some_and(|user| user.readable == Some(Readable::All)) {
                    return now.uptime.saturating_sub(SHARED_AGE_MAX);
                }
                surveys.include(&new.definition.user, None);
            }
            Request::Insert(entries) => {
                (entries.iter())
                    .for_each(|one| surveys.include(&one.definition.user, one.steering.user_id));
            }
            Request::Resume(resume) => {
                let job = self.keys.get(&resume.id).and_then(|key| self.jobs.get(key));
                job.inspect(|job| surveys.include(&job.cq.definition().user, None));
            }
            _ => {}
        }
        // Not one that began at this very moment, but before the request.
        now.uptime + Duration::from_nanos(1)
    }

    pub(super) fn start_survey(&mut self, now: Now) {
        let surveys = &mut self.surveys;
        let mut waiting = self
            .writer
            .waiting
            .iter()
            .filter_map(|one| one.survey_since);
        let is_awaited = waiting.any(|since| !surveys.has_tried_since(since));
        let interval = if self.queues.is_empty() && surveys.known.is_some() {
            IDLE_INTERVAL
        } else {
            BUSY_INTERVAL
        };
        let is_due =
            (surveys.tried).is_none_or(|at| now.uptime >= at + interval || at < surveys.valid_from);
        if surveys.asking.is_none() && (is_awaited || (is_due && !self.jobs.is_empty())) {
            let owners = surveys.owners.iter().cloned();
            let owners = Vec::from_iter(owners.map(|(name, id)| Owner { name, id }));
            surveys.asking = Some((now.uptime + Duration::from_nanos(1), owners.clone()));
            self.actions.push(Action::Survey(owners));
        }
    }

    pub(super) fn surveyed(&mut self, result: Result<Survey, String>, now: Now) {
        let surveys = &mut self.surveys;
        let Some((began, owners)) = surveys.asking.take() else {
            return;
        };
        let mut survey = match result {
            Ok(survey) => survey,
            Err(cause) => {
                surveys.error = Some(format!("its users and TTLs can't be read: {cause}"));
                surveys.tried = Some(now.uptime + Duration::from_nanos(1));
                return;
            }
        };
        (surveys.error, surveys.tried) = (None, Some(began));
        if survey.users.is_some() {
            surveys.covered = owners;
        } else {
            survey.users = surveys.users().map(<[User]>::to_vec);
        }
        if surveys.known.as_ref() == Some(&survey) {
            return;
        }
        surveys.known = Some(survey);
        let missing = surveys
            .covered
            .iter()
            .filter(|one| surveys.user(&one.name, one.id).is_none());
        for Owner { name, id } in Vec::from_iter(missing.cloned()) {
            surveys.owners.remove(&(name, id));
        }
        for key in Vec::from_iter(self.jobs.keys().copied()) {
            self.assess(key, now);
            self.prune(key, now);
        }
    }

    /// Applies the last survey to a job.
    pub(super) fn assess(&mut self, key: JobKey, now: Now) -> Option<()> {
        let job = self.jobs.get_mut(&key)?;
        if self.surveys.follow_owner(job) {
            self.writer.unsaved_entries.insert(key);
            self.to_recheck.insert(key);
        }
        let ((ttls, short_ttl), denial) = (self.surveys.judge_ttls(job), self.surveys.denial(job));
        if matches!(self.surveys.why_no_ttls(), Ok(None))
            && job.follow_source_ttl(ttls.source_ms, now)
        {
            self.writer.unsaved.insert(key);
        }
        let notes = job.notes();
        if (notes.ttls, &notes.short_ttl, &notes.denial) != (ttls, &short_ttl, &denial) {
            let notes = job.notes_mut();
            (notes.ttls, notes.short_ttl, notes.denial) = (ttls, short_ttl, denial);
            self.to_recheck.insert(key);
        }
        Some(())
    }

    /// Refuses a new CQ whose owner may not read its source, or whose rows a TTL would spoil.
    pub(super) fn vet(&self, job: &Job) -> Result<(), Refusal> {
        let surveys = &self.surveys;
        surveys.known()?;
        match (surveys.owner_of(job), &surveys.error) {
            (None, Some(error)) => return Err(Refusal::Cluster(error.clone())),
            (None, None) => {}
            (Some(_), _) => surveys
                .denial(job)
                .map_or(Ok(()), |cause| Err(Refusal::Denied(cause)))?,
        }
        (job.notes().short_ttl.clone()).map_or(Ok(()), |cause| Err(Refusal::Invalid(cause)))
    }
}
