//! Keeps up with IoTDB's users, privileges and TTLs, and what they mean for each CQ.
//!
//! A DataNode runs a query for whatever name it is given, and leaves out expired points silently.

use std::collections::BTreeSet;
use std::time::Duration;

use tracing::{info, warn};

use super::{Action, Core};
use crate::calendar::{Occurrence, Precision, Span, Timestamp};
use crate::cq::{BackfillState, Footprint, Shape, State, Ttl, Ttls, shortest_ttl};
use crate::engine::clock::Now;
use crate::engine::job::{Job, JobKey};
use crate::engine::{Refusal, Request};
use crate::iotdb::{Owner, Readable, Survey, User};
use crate::sql;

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
    known: Option<Survey>,
    /// The owners that it asked about.
    covered: Vec<Owner>,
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

    fn known(&self) -> Result<&Survey, Refusal> {
        let unknown = || Refusal::Cluster(self.error.clone().unwrap_or_default());
        self.known.as_ref().ok_or_else(unknown)
    }

    pub fn why_no_ttls(&self) -> Result<Option<&String>, Refusal> {
        Ok(self.known()?.ttls.as_ref().err())
    }

    fn ttls(&self) -> &[Ttl] {
        let known = self
            .known
            .as_ref()
            .and_then(|known| known.ttls.as_deref().ok());
        known.unwrap_or_default()
    }

    fn users(&self) -> Option<&[User]> {
        self.known.as_ref()?.users.as_deref()
    }

    /// A user who has been renamed is known by the id, and a new user of the old name is another.
    fn user(&self, name: &str, id: Option<i64>) -> Option<&User> {
        self.users()?.iter().find(|user| match id.zip(user.id) {
            Some((wanted, found)) => wanted == found,
            None => user.name == name,
        })
    }

    /// Why `user` may not run this CQ.
    fn denial(&self, user: &User, job: &Job) -> Option<String> {
        let is_it =
            |owner: &Owner| owner.name == user.name || (owner.id.is_some() && owner.id == user.id);
        let grants = match &user.readable {
            Some(Readable::All) => return None,
            Some(Readable::Paths(paths)) => {
                Vec::from_iter(paths.iter().flat_map(|path| sql::pattern(path)))
            }
            // This release can't tell.
            None if self.covered.iter().any(is_it) => return None,
            None => {
                return Some(format!(
                    "the privileges of the user {} are not known yet",
                    user.name
                ));
            }
        };
        let mut sources = job.footprint().sources.into_iter();
        let source = sources.find(|source| !grants.iter().any(|grant| grant.covers(source)))?;
        Some(format!(
            "No permissions for this operation, please add privilege READ_DATA on [{source}] for the user {}",
            user.name
        ))
    }

    /// The shortest TTLs on the sources and on the targets.
    fn ttls_on(&self, footprint: &Footprint) -> [Option<&Ttl>; 2] {
        [&footprint.sources, &footprint.targets].map(|series| shortest_ttl(series, self.ttls()))
    }

    /// A job's TTLs, and how they would cut its live runs.
    fn judge_ttls(&self, job: &Job) -> (Ttls, Option<String>) {
        if !self.ttls().iter().any(|ttl| ttl.ms < i64::MAX) {
            return (Ttls::default(), None);
        }
        let [source, target] = self.ttls_on(&job.footprint());
        let ttls = Ttls {
            source_ms: source.map(|ttl| ttl.ms),
            target_ms: target.map(|ttl| ttl.ms),
        };
        let needed_ms =
            (ttls != Ttls::default()).then(|| job.cq.ttl_needed_ms(job.record.progress.next));
        let is_short = |ttl: &&Ttl| needed_ms.is_some_and(|needed| ttl.ms < needed);
        let enough = || length(round_up(needed_ms.unwrap_or(0)));
        let cause = if let Some(ttl) = target.filter(|_| *job.cq.shape() == Shape::Total) {
            Some(format!(
                "{} refuses this CQ's row, which is at time 0; add GROUP BY, or write elsewhere",
                name(ttl)
            ))
        } else if let Some(ttl) = target.filter(is_short) {
            Some(format!(
                "{} refuses a row that is as old as this CQ's are when they are written; raise it to {} or more, or write elsewhere",
                name(ttl),
                enough()
            ))
        } else {
            let source = source.filter(|_| *job.cq.shape() != Shape::Points);
            source.filter(is_short).map(|ttl| format!(
                "{} removes points before this CQ reads them; raise it to {} or more, or roll the points up into days with another CQ, keep those longer, and read them",
                name(ttl), enough()
            ))
        };
        (ttls, cause)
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
            self.assess(key);
            self.prune(key, now);
        }
    }

    /// Applies the last survey to a job.
    pub(super) fn assess(&mut self, key: JobKey) -> Option<()> {
        let job = self.jobs.get_mut(&key)?;
        let (ttls, short_ttl) = self.surveys.judge_ttls(job);
        let (name, id) = (&job.cq.definition().user, job.record.steering.user_id);
        let user = self.surveys.user(name, id).cloned();
        let is_gone = user.is_none() && self.surveys.users().is_some();
        let denial = match &user {
            Some(user) => self.surveys.denial(user, job),
            None => is_gone.then(|| owner_is_gone(name)),
        };
        let has_changed = match &user {
            Some(user) if user.name != *name || user.id.is_some_and(|known| id != Some(known)) => {
                if user.name != *name {
                    info!(cq = ?job.id(), from = ?name, to = ?user.name, "its owner was renamed");
                }
                job.cq.rename_owner(&user.name);
                job.record.steering.user_id = user.id;
                true
            }
            _ => {
                is_gone
                    && denial
                        .as_ref()
                        .is_some_and(|cause| pause_ownerless(job, cause))
            }
        };
        if let Some(user) = user.filter(|user| has_changed || user.readable.is_none()) {
            self.surveys.include(&user.name, user.id);
        }
        let notes = job.notes();
        if (notes.ttls, &notes.short_ttl, &notes.denial) != (ttls, &short_ttl, &denial) {
            let notes = job.notes_mut();
            (notes.ttls, notes.short_ttl, notes.denial) = (ttls, short_ttl, denial);
            self.to_recheck.insert(key);
        }
        if has_changed {
            self.writer.unsaved_entries.insert(key);
            self.to_recheck.insert(key);
        }
        Some(())
    }

    /// Refuses a new CQ whose owner may not read its source, or whose rows a TTL would spoil.
    pub(super) fn vet(&self, job: &mut Job) -> Result<(), Refusal> {
        self.surveys.known()?;
        let user = self.surveys.user(&job.cq.definition().user, None);
        if let Some(error) = self.surveys.error.as_ref().filter(|_| user.is_none()) {
            return Err(Refusal::Cluster(error.clone()));
        }
        if let Some(denial) = user.and_then(|user| self.surveys.denial(user, job)) {
            return Err(Refusal::Denied(denial));
        }
        job.record.steering.user_id = user.and_then(|user| user.id);
        self.surveys
            .judge_ttls(job)
            .1
            .map_or(Ok(()), |cause| Err(Refusal::Invalid(cause)))
    }

    /// The id of a CQ's owner. With `takes_namesake`, a new user of a dropped one's name will do.
    pub(super) fn require_owner(
        &self,
        job: &Job,
        takes_namesake: bool,
    ) -> Result<Option<i64>, Refusal> {
        let (name, id) = (&job.cq.definition().user, job.record.steering.user_id);
        let namesake = || self.surveys.user(name, None).filter(|_| takes_namesake);
        match (
            self.surveys.user(name, id).or_else(namesake),
            &job.notes().denial,
        ) {
            (Some(_), Some(denial)) if !takes_namesake => Err(Refusal::Denied(denial.clone())),
            (Some(user), _) => Ok(user.id),
            (None, _) if self.surveys.users().is_none() => Ok(id),
            (None, _) => Err(Refusal::Invalid(format!(
                "{}; create that user again and resume the CQ, or drop the CQ and create it as another",
                owner_is_gone(name)
            ))),
        }
    }

    /// Says which of `windows` the planner would leave out, given the oldest time that each needs.
    pub(super) fn cut_by_ttl(
        &self,
        job: &Job,
        windows: impl Iterator<Item = (Timestamp, Occurrence)>,
        force: bool,
        now: Now,
    ) -> Option<String> {
        let expiry = job.expiry(force, now);
        let (ms, oldest) = (job.cq.limiting_ttl_ms(expiry.ttls)?, job.cq.oldest(expiry));
        let (count, (_, last)) = (1..)
            .zip(windows.filter(|(needed, _)| *needed < oldest))
            .last()?;
        let ttl = self
            .surveys
            .ttls_on(&job.footprint())
            .into_iter()
            .flatten()
            .find(|ttl| ttl.ms == ms)?;
        Some(format!(
            "{} cuts into {count} window(s), up to {}",
            name(ttl),
            job.describe(&(last.start..last.end))
        ))
    }
}

/// Returns whether it had anything to stop. A CQ that is half moved is left to the move.
fn pause_ownerless(job: &mut Job, cause: &str) -> bool {
    let backfills = job.record.progress.ledger.backfills.iter();
    let running = Vec::from_iter(
        backfills
            .filter(|one| one.is_running())
            .map(|one| one.range()),
    );
    for range in &running {
        job.end_backfill(range, BackfillState::GaveUp(cause.to_owned()));
    }
    let is_active = job.record.state == State::Active;
    if is_active {
        (job.record.state, job.record.steering.pause_cause) =
            (State::Paused, Some(cause.to_owned()));
        warn!(cq = ?job.id(), user = ?job.cq.definition().user, "paused, because its owner no longer exists");
    }
    is_active || !running.is_empty()
}

fn owner_is_gone(user: &str) -> String {
    format!("its owner, the user {user}, no longer exists")
}

fn name(ttl: &Ttl) -> String {
    format!("the TTL of {} on {}", length(ttl.ms), ttl.pattern)
}

fn length(ms: i64) -> String {
    Span::fixed(ms).display(Precision::Ms).to_string()
}

/// To whole days, hours, minutes or seconds, whichever it has.
fn round_up(ms: i64) -> i64 {
    let unit = [86_400_000, 3_600_000, 60_000]
        .into_iter()
        .find(|unit| ms >= *unit);
    let unit = unit.unwrap_or(1_000);
    ms.saturating_add(unit - 1) / unit * unit
}
