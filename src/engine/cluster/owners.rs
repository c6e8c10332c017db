//! Who a CQ runs as, and whether that user may read its sources.

use tracing::{info, warn};

use super::state::ClusterState;
use crate::cq::{BackfillState, Model, State};
use crate::engine::Refusal;
use crate::engine::job::Job;
use crate::iotdb::{Owner, Readable, User};
use crate::sql;

impl ClusterState {
    pub fn users(&self) -> Option<&[User]> {
        self.known.as_ref()?.users.as_deref()
    }

    /// A user who has been renamed is known by the id, and a new user of the old name is another.
    pub fn user(&self, name: &str, id: Option<i64>) -> Option<&User> {
        self.users()?.iter().find(|user| match id.zip(user.id) {
            Some((wanted, found)) => wanted == found,
            None => user.name == name,
        })
    }

    pub fn owner_of(&self, job: &Job) -> Option<&User> {
        self.user(&job.cq.definition().user, job.record.steering.user_id)
    }

    /// Takes over its owner's id and name, or pauses it for want of one. Returns whether it changed.
    pub fn follow_owner(&mut self, job: &mut Job) -> bool {
        let Some(user) = self.owner_of(job).cloned() else {
            return self
                .denial(job)
                .is_some_and(|cause| pause_ownerless(job, &cause));
        };
        let (name, id) = (&job.cq.definition().user, job.record.steering.user_id);
        let has_changed = user.name != *name || (user.id.is_some() && user.id != id);
        if user.name != *name {
            info!(cq = ?job.id(), from = ?name, to = ?user.name, "its owner was renamed");
            job.cq.rename_owner(&user.name);
        }
        job.record.steering.user_id = user.id.or(id);
        if has_changed || user.readable.is_none() {
            self.include(&user.name, user.id);
        }
        has_changed
    }

    /// Why nothing may be sent for a CQ's owner.
    pub fn denial(&self, job: &Job) -> Option<String> {
        let Some(user) = self.owner_of(job) else {
            return self
                .users()
                .map(|_| owner_is_gone(&job.cq.definition().user));
        };
        // A table's privileges are checked for each call.
        if job.cq.definition().model() == Model::Table {
            return self.known.as_ref()?.why_no_table_ttls();
        }
        let is_it =
            |owner: &Owner| owner.name == user.name || (owner.id.is_some() && owner.id == user.id);
        let grants = match &user.readable {
            Some(Readable::All) => return None,
            Some(Readable::Paths(paths)) => {
                Vec::from_iter(paths.iter().flat_map(|path| sql::pattern(path)))
            }
            Some(Readable::Unknown(cause)) => {
                return Some(format!(
                    "the privileges of the user {} can't be read: {cause}",
                    user.name
                ));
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

    /// The id of a CQ's owner. With `takes_namesake`, a new user of a dropped one's name will do.
    pub fn require_owner(&self, job: &Job, takes_namesake: bool) -> Result<Option<i64>, Refusal> {
        let (name, id) = (&job.cq.definition().user, job.record.steering.user_id);
        let namesake = || self.user(name, None).filter(|_| takes_namesake);
        match (
            self.user(name, id).or_else(namesake),
            &job.standing().denial,
        ) {
            (Some(_), Some(denial)) if !takes_namesake => Err(Refusal::Denied(denial.clone())),
            (Some(user), _) => Ok(user.id),
            (None, _) if self.users().is_none() => Ok(id),
            (None, _) => Err(Refusal::Invalid(format!(
                "{}; create that user again and resume the CQ, or drop the CQ and create it as another",
                owner_is_gone(name)
            ))),
        }
    }
}

/// Returns whether it had anything to stop. A CQ that is half moved is left to the move.
fn pause_ownerless(job: &mut Job, cause: &str) -> bool {
    let running = Vec::from_iter(job.timeline().running_backfills().map(|one| one.range()));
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
