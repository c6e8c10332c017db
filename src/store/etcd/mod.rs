//! The catalog in etcd, for several shims that elect one leader.
//!
//! The leader is whoever has its lease on the leader key. Every write is a transaction that first
//! checks just that, so a shim that only believes it leads can change nothing.

mod access;
mod batcher;
mod batches;
mod fault;
mod insert;
mod layout;
mod lease;
mod load;
mod log;
mod members;
mod migration;
mod store;
mod term;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};
use uuid::Uuid;

use self::access::Access;
use self::layout::Layout;
use self::lease::Lease;
use self::members::Members;
use self::store::EtcdStore;
use self::term::Term;
use super::identity::Identity;
use super::{Backend, Binding, EtcdOptions, Store, StoreError};

/// How often a follower looks at the leader key. Unlike a watch, asking can't go silently deaf.
const VACANCY_POLL: Duration = Duration::from_millis(200);

/// Checks the options and the files that they name. It doesn't connect, so etcd may be down.
///
/// With `held_cqs`, a missing catalog is refused as lost. Without it, one is created.
pub async fn open_etcd(
    options: &EtcdOptions,
    held_cqs: bool,
) -> Result<Arc<dyn Backend>, StoreError> {
    let access = Access::new(options).await.map_err(StoreError::Failed)?;
    Ok(Arc::new(EtcdBackend {
        members: Arc::new(Members::new(access)),
        layout: Layout::under(&options.prefix),
        known_catalog: OnceLock::new(),
        held_cqs,
    }))
}

struct EtcdBackend {
    members: Arc<Members>,
    layout: Layout,
    known_catalog: OnceLock<Uuid>,
    held_cqs: bool,
}

impl EtcdBackend {
    /// Refuses an unknown format, and an etcd that no longer holds the catalog that it held.
    async fn identity(&self) -> Result<Option<Identity>, StoreError> {
        let stored = self.members.get(&self.layout.catalog()).await?;
        let identity = stored
            .map(|stored| self.layout.read_identity(stored.value()))
            .transpose()?
            .map(|(identity, _)| identity);
        let found = identity.as_ref().map(|identity| identity.id);
        let is_lost = match self.known_catalog.get() {
            Some(&known) => found != Some(known),
            None => self.held_cqs && found.is_none(),
        };
        if is_lost {
            return Err(StoreError::Mismatch(format!(
                "the catalog is no longer in {}. To restore it, restore etcd from a backup. To \
                 start empty, stop every shim, delete cluster.json in its data directory, and \
                 start it; `cq-shim snapshot import` can then load a backup",
                self.layout.place()
            )));
        }
        Ok(identity)
    }

    /// Writes `key` unless it exists. A repeat is harmless, so only a read tells who won.
    async fn claim(
        &self,
        key: &str,
        value: Vec<u8>,
        options: Option<PutOptions>,
    ) -> Result<(), StoreError> {
        let claim = Txn::new()
            .when([Compare::create_revision(key, CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key, value, options)]);
        let claim = &claim;
        self.members
            .ask(|mut client| async move { client.txn(claim.clone()).await })
            .await
            .map(drop)
    }
}

#[async_trait]
impl Backend for EtcdBackend {
    async fn bind(&self, cluster: &Binding) -> Result<Uuid, StoreError> {
        loop {
            if let Some(identity) = self.identity().await? {
                let id = identity.id_for(cluster, &self.layout.place())?;
                return Ok(*self.known_catalog.get_or_init(|| id));
            }
            let fresh = layout::write_identity(Identity::fresh(cluster))?;
            self.claim(&self.layout.catalog(), fresh, None).await?;
        }
    }

    async fn elected(&self) -> Result<Option<String>, StoreError> {
        let holder = self.members.get(&self.layout.leader()).await?;
        Ok(holder.and_then(|holder| Some(holder.value_str().ok()?.to_owned())))
    }

    /// Fails while etcd doesn't answer, so that the caller can tell that from being a follower.
    async fn lead(&self, candidate: &str) -> Result<Arc<dyn Store>, StoreError> {
        let key = self.layout.leader();
        loop {
            while self.members.get(&key).await?.is_some() {
                tokio::time::sleep(VACANCY_POLL).await;
            }
            self.identity().await?;
            // From here on, an error or a cancellation drops the lease, which frees the key.
            let lease = Lease::grant(&self.members).await?;
            let attached = PutOptions::new().with_lease(lease.id());
            self.claim(&key, candidate.into(), Some(attached)).await?;
            let holder = self.members.get(&key).await?;
            if holder.is_some_and(|holder| holder.lease() == lease.id()) {
                lease.confirm_by(key);
                let term = Term {
                    members: Arc::clone(&self.members),
                    layout: self.layout.clone(),
                    lease,
                    migrated: tokio::sync::OnceCell::new(),
                };
                return Ok(Arc::new(EtcdStore::new(term)));
            }
        }
    }
}
