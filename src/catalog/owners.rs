//! Pauses the CQs of users who have been dropped, for whom a DataNode would go on writing.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::{Catalog, CatalogError, Service};
use crate::cq::{Entry, State, Steering};
use crate::iotdb::ClusterError;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

impl Service {
    pub(super) async fn keep_checking_owners(&self, catalog: &Catalog) -> Infallible {
        loop {
            // Discovery and the scheduler report outages.
            self.pause_ownerless(catalog).await.ok();
            sleep(CHECK_INTERVAL).await;
        }
    }

    /// Refuses to start runs for a user who is known to be gone.
    pub(super) async fn require_owner(&self, entry: &Entry) -> Result<(), CatalogError> {
        let user = &entry.definition.user;
        match self.missing_users([user.clone()].into()).await {
            Ok(missing) if !missing.is_empty() => Err(CatalogError::Invalid(format!(
                "{}; create that user again, or drop the CQ and create it as another",
                cause(user)
            ))),
            _ => Ok(()),
        }
    }

    async fn missing_users(
        &self,
        mut names: BTreeSet<String>,
    ) -> Result<BTreeSet<String>, ClusterError> {
        if !names.is_empty() {
            let users = self.cluster.survey(&[]).await?.users;
            names.retain(|name| {
                users
                    .as_ref()
                    .is_some_and(|users| users.iter().all(|user| user.name != *name))
            });
        }
        Ok(names)
    }

    async fn pause_ownerless(&self, catalog: &Catalog) -> Result<(), CatalogError> {
        // The owners come first, so that a user who is newer than the list is not among them.
        let owners = catalog
            .scheduler
            .with(|core, _| core.owners().cloned().collect());
        let missing = self.missing_users(owners.await?).await?;
        if missing.is_empty() {
            return Ok(());
        }
        let ownerless = catalog.scheduler.with(move |core, _| {
            let running = core.unsorted_entries().filter(|entry| may_run(entry));
            let ownerless = running.filter(|entry| missing.contains(&entry.definition.user));
            Vec::from_iter(ownerless.cloned())
        });
        for entry in ownerless.await? {
            let (id, user) = (&entry.definition.id, &entry.definition.user);
            let cause = cause(user);
            let pause = move |state: &mut State, steering: &mut Steering| {
                if matches!(state, State::Active | State::Paused) {
                    (*state, steering.pause_cause) = (State::Paused, Some(cause.clone()));
                }
                if let Some(backfill) = steering.backfill.as_mut().filter(|one| one.running) {
                    (backfill.running, backfill.error) = (false, Some(cause.clone()));
                }
            };
            catalog
                .steer(id, Some(entry.token), |_, _| Ok(pause), |_, _| {})
                .await?;
            warn!(cq = ?id, ?user, "paused, because its owner no longer exists");
        }
        Ok(())
    }
}

/// A CQ that is half moved is left to the move.
fn may_run(entry: &Entry) -> bool {
    let backfill = entry.steering.backfill.as_ref();
    entry.state == State::Active || backfill.is_some_and(|backfill| backfill.running)
}

fn cause(user: &str) -> String {
    format!("its owner, the user {user}, no longer exists")
}
