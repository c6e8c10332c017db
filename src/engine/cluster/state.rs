//! Keeps up with IoTDB's DataNodes, users, privileges and TTLs.
//!
//! A DataNode runs a query for whatever name it is given, and leaves out expired points silently.

use std::collections::BTreeSet;
use std::time::Duration;

use super::losses::Losses;
use super::stops::Stops;
use crate::cq::{Definition, Model};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::job::{Job, Standing};
use crate::engine::key::JobKey;
use crate::engine::{Refusal, Request};
use crate::iotdb::{DataNodes, NodeState, Owner, Readable, Replicas, Survey, User};

const IDLE_INTERVAL: Duration = Duration::from_secs(5);
const BUSY_INTERVAL: Duration = Duration::from_millis(900);
/// A call waits for a new survey if the last is older than this, but not for one that hangs.
const AGE_MAX: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(1);
/// No statement could be carried out, and followed by a CREATE, in so short a time.
const SHARED_AGE_MAX: Duration = Duration::from_millis(10);

/// What a new list of DataNodes means for rows and points.
pub struct Upset {
    /// Rows that were not flushed may be gone.
    pub has_restarted: bool,
    /// So may points, since no clean stop explains it.
    pub has_crashed: bool,
    /// A DataNode that was down may answer queries again.
    pub has_returned: bool,
    /// A DataNode has turned ReadOnly, as it does after a flush that it wrongly called a success.
    pub may_be_full: bool,
    pub has_new_replicas: bool,
}

#[derive(Default)]
pub struct ClusterState {
    /// How many DataNodes are Running, and how many are not.
    running: usize,
    not_running: usize,
    restarts: Option<u64>,
    read_only: BTreeSet<i32>,
    pub replicas: Replicas,
    pub losses: Losses,
    pub stops: Stops,

    /// The names and ids to ask about.
    owners: BTreeSet<(String, Option<i64>)>,
    /// The table model is asked about once a CQ of it has been seen.
    pub model: Model,
    /// While no ConfigNode answers, nothing can change, so the last one holds.
    pub(super) known: Option<Survey>,
    /// The owners that it asked about.
    pub(super) covered: Vec<Owner>,
    error: Option<String>,
    /// When the last one that has ended began, or when it failed.
    tried: Option<Duration>,
    asking: Option<(Duration, Vec<Owner>)>,
    /// One from before the clock stepped may be much older than it seems.
    valid_from: Duration,
}

impl ClusterState {
    pub fn note_nodes(&mut self, nodes: &DataNodes, now: Now) -> Upset {
        self.running = nodes.nodes.iter().filter(|node| node.is_running()).count();
        self.not_running = nodes.nodes.len() - self.running;
        let is_first = self.restarts.is_none();
        let rise =
            (self.restarts.replace(nodes.restarts)).map_or(0, |old| nodes.restarts.abs_diff(old));
        let before = std::mem::replace(&mut self.replicas, nodes.replicas);
        // What was written meanwhile is on the other replicas.
        let is_back = before == Replicas::NodeDown && self.replicas != before;
        let has_restarted = rise > 0 && !is_back;
        let has_returned = !self.stops.lost().is_subset(&nodes.lost)
            || (before != self.replicas
                && self.replicas != Replicas::NodeDown
                && nodes.lost.is_empty());
        let is_explained = self.stops.note_nodes(nodes, rise, now.uptime);

        let read_only = nodes
            .nodes
            .iter()
            .filter(|node| matches!(node.status, NodeState::ReadOnly(_)));
        let old = std::mem::replace(&mut self.read_only, read_only.map(|node| node.id).collect());
        Upset {
            has_restarted,
            has_returned,
            has_crashed: has_restarted && !is_explained,
            may_be_full: !is_first && !self.read_only.is_subset(&old),
            has_new_replicas: before != self.replicas,
        }
    }

    /// Why rows can't be compared for now. A cluster that lacks a node may lack its points.
    pub fn why_not_whole(&self) -> Option<&str> {
        match self.why_no_ttls() {
            _ if self.running == 0 || self.not_running > 0 => Some("a DataNode is not Running"),
            _ if self.replicas == Replicas::NodeDown => Some("a DataNode is down"),
            _ if self.replicas == Replicas::Behind => Some("a replica is behind"),
            Ok(cause) => cause.map(String::as_str),
            Err(_) => Some("IoTDB's TTLs are not known yet"),
        }
    }

    pub fn include(&mut self, name: &str, id: Option<i64>) {
        self.owners.insert((name.to_owned(), id));
    }

    pub fn include_cq(&mut self, definition: &Definition, owner_id: Option<i64>) {
        self.model = self.model.max(definition.model());
        self.include(&definition.user, owner_id);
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
        let unknown = self.error.as_deref().filter(|_| self.known.is_none());
        (self.running == 0)
            .then_some("no DataNode is Running")
            .or(unknown)
    }

    pub fn known(&self) -> Result<&Survey, Refusal> {
        let unknown = || Refusal::Cluster(self.error.clone().unwrap_or_default());
        self.known.as_ref().ok_or_else(unknown)
    }

    /// The uptime at which the survey that a request waits for must have begun.
    pub fn survey_needed_since(
        &mut self,
        catalog: &Catalog,
        request: &Request,
        now: Now,
    ) -> Duration {
        match request {
            Request::Create(new) => {
                let user = self.user(&new.definition.user, None);
                if user.is_some_and(|user| user.readable == Some(Readable::All))
                    && new.definition.model() <= self.model
                {
                    return now.uptime.saturating_sub(SHARED_AGE_MAX);
                }
                self.include_cq(&new.definition, None);
            }
            Request::Insert(entries) => {
                (entries.iter())
                    .for_each(|one| self.include_cq(&one.definition, one.steering.user_id));
            }
            Request::Resume(resume) => {
                let job = catalog.job(&resume.id);
                job.inspect(|job| self.include(&job.cq.definition().user, None));
            }
            _ => {}
        }
        // Not one that began at this very moment, but before the request.
        now.uptime + Duration::from_nanos(1)
    }

    /// The owners to ask about, if a survey is to begin. `needed_since` is what requests wait for.
    pub fn start_survey(
        &mut self,
        mut needed_since: impl Iterator<Item = Duration>,
        (has_jobs, is_busy): (bool, bool),
        now: Now,
    ) -> Option<Vec<Owner>> {
        let is_awaited = needed_since.any(|since| !self.has_tried_since(since));
        let interval = if is_busy || self.known.is_none() {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        };
        let is_due =
            (self.tried).is_none_or(|at| now.uptime >= at + interval || at < self.valid_from);
        (self.asking.is_none() && (is_awaited || (is_due && has_jobs))).then(|| {
            let owners = self.owners.iter().cloned();
            let owners = Vec::from_iter(owners.map(|(name, id)| Owner { name, id }));
            self.asking = Some((now.uptime + Duration::from_nanos(1), owners.clone()));
            owners
        })
    }

    /// Returns whether anything has changed.
    pub fn surveyed(&mut self, result: Result<Survey, String>, now: Now) -> bool {
        let Some((began, owners)) = self.asking.take() else {
            return false;
        };
        let mut survey = match result {
            Ok(survey) => survey,
            Err(cause) => {
                self.error = Some(format!("its users and TTLs can't be read: {cause}"));
                self.tried = Some(now.uptime + Duration::from_nanos(1));
                return false;
            }
        };
        (self.error, self.tried) = (None, Some(began));
        if survey.users.is_some() {
            self.covered = owners;
        } else {
            survey.users = self.users().map(<[User]>::to_vec);
        }
        if self.known.as_ref() == Some(&survey) {
            return false;
        }
        self.known = Some(survey);
        let missing = self
            .covered
            .iter()
            .filter(|one| self.user(&one.name, one.id).is_none());
        for Owner { name, id } in Vec::from_iter(missing.cloned()) {
            self.owners.remove(&(name, id));
        }
        true
    }

    /// Applies the last survey to a job.
    pub fn assess(&mut self, catalog: &mut Catalog, key: JobKey, now: Now) -> Option<()> {
        let job = catalog.jobs.get_mut(&key)?;
        if self.follow_owner(job) {
            catalog.unsaved_entries.insert(key);
            catalog.to_review.insert(key);
        }
        let standing = Standing {
            denial: self.denial(job),
            ..self.judge_ttls(job)
        };
        if job.set_standing(standing) {
            catalog.to_review.insert(key);
        }
        if matches!(self.why_no_ttls(), Ok(None)) && job.remember_ttls(now) {
            catalog.unsaved.insert(key);
        }
        Some(())
    }

    /// Refuses a new CQ whose owner may not read its source, or whose rows a TTL would spoil.
    pub fn vet(&self, job: &Job) -> Result<(), Refusal> {
        self.known()?;
        match (self.owner_of(job), &self.error) {
            (None, Some(error)) => return Err(Refusal::Cluster(error.clone())),
            (None, None) => {}
            (Some(_), _) => self
                .denial(job)
                .map_or(Ok(()), |cause| Err(Refusal::Denied(cause)))?,
        }
        (job.standing().short_ttl.clone()).map_or(Ok(()), |cause| Err(Refusal::Invalid(cause)))
    }
}
