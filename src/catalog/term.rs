//! The catalog during one term of leadership: each change goes to the store, then to the scheduler.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio::sync::{Mutex, MutexGuard, watch};
use tracing::{info, warn};

use super::CatalogError;
use super::capacity::{Capacity, Size};
use super::creation::Newcomers;
use crate::calendar::Precision;
use crate::cq::{Entry, History, State, Steering, Token};
use crate::scheduler::{Core, Driver, Now, Report, Scheduler, Surroundings};
use crate::store::{Store, StoreError};
use crate::test_hooks::crash_point;

pub(super) trait Change: Fn(&mut State, &mut Steering) + Send + Sync + 'static {}
impl<C: Fn(&mut State, &mut Steering) + Send + Sync + 'static> Change for C {}

pub struct Catalog {
    pub(super) scheduler: Scheduler,
    pub(super) precision: Precision,
    store: Arc<dyn Store>,
    /// Held from a change's check to its effect on the scheduler.
    pub(super) writing: Mutex<()>,
    pub(super) newcomers: Newcomers,
    capacity: Capacity,
    /// Kept here so that a greeting never waits for the scheduler.
    pub(super) count: watch::Sender<usize>,
    /// How many the last search found.
    pub(super) strays: AtomicUsize,
}

impl Catalog {
    /// Loads the store. The catalog works while the driver runs.
    pub async fn open(
        store: Arc<dyn Store>,
        precision: Precision,
        surroundings: Surroundings,
    ) -> Result<(Self, Driver), StoreError> {
        let entries = store.load().await?;
        let histories = store.load_histories().await?;
        let count = watch::Sender::new(entries.len());
        let capacity = Capacity::holding(Size::of(&entries));
        let (scheduler, driver) = Driver::new(
            entries,
            histories,
            Arc::clone(&store),
            precision,
            surroundings,
        );
        let catalog = Self {
            scheduler,
            precision,
            store,
            writing: Mutex::new(()),
            newcomers: Newcomers::default(),
            capacity,
            count,
            strays: AtomicUsize::new(0),
        };
        Ok((catalog, driver))
    }

    pub fn count(&self) -> usize {
        *self.count.borrow()
    }

    pub fn holds_lease(&self) -> bool {
        self.store.holds_lease()
    }

    /// Adds all of `entries` or none.
    pub async fn insert(&self, entries: Vec<Entry>) -> Result<(), CatalogError> {
        self.insert_while(&self.writing.lock().await, entries).await
    }

    pub(super) async fn insert_while(
        &self,
        _writing: &MutexGuard<'_, ()>,
        entries: Vec<Entry>,
    ) -> Result<(), CatalogError> {
        let size = Size::of(&entries);
        if let Err(full) = self.capacity.claim(size) {
            // The CREATE that filled the catalog may come again.
            return Err(match &entries[..] {
                [only] if self.get(&only.definition.id).await.is_ok() => {
                    CatalogError::Exists(only.definition.id.clone())
                }
                _ => full,
            });
        }
        let inserted = self.store.insert(&entries).await;
        inserted.inspect_err(|_| self.capacity.release(size))?;
        crash_point("inserted");
        self.count.send_modify(|count| *count += entries.len());
        let add = self.scheduler.with(|core, now| {
            entries
                .into_iter()
                .for_each(|entry| core.add(entry, History::default(), now));
        });
        Ok(add.await?)
    }

    /// Once it has returned `Ok`, no call of this CQ is sent. It doesn't wait for one in flight.
    pub async fn drop_cq(&self, id: &str) -> Result<(), CatalogError> {
        self.remove(id, None).await?;
        info!(cq = ?id, "dropped");
        if let Ok(followers) = self.followers(id).await
            && !followers.is_empty()
        {
            warn!(cq = ?id, ?followers, "these wait until it is created again, or `set --no-after`");
        }
        Ok(())
    }

    /// With a token, a namesake is left alone.
    pub(super) async fn remove(&self, id: &str, only: Option<Token>) -> Result<(), CatalogError> {
        let _writing = self.writing.lock().await;
        let entry = self.get_exact(id, only).await?.entry;
        let (token, size) = (entry.token, Size::of(&[entry]));
        let key = id.to_owned();
        self.scheduler
            .with(move |core, now| core.set_leaving(&key, true, now))
            .await?;
        let removed = self.store.remove(id, token).await;
        let key = id.to_owned();
        match removed {
            Ok(_) => {
                crash_point("removed");
                self.capacity.release(size);
                self.count.send_modify(|count| *count -= 1);
                Ok(self
                    .scheduler
                    .with(move |core, _| core.remove(&key))
                    .await?)
            }
            // It may be gone from the store, so it stays stopped; the next term finds out.
            Err(error @ StoreError::Deposed(_)) => Err(error.into()),
            Err(error) => {
                self.scheduler
                    .with(move |core, now| core.set_leaving(&key, false, now))
                    .await?;
                Err(error.into())
            }
        }
    }

    /// Changes a CQ's state or steering, durably. `decide` is shown the CQ and gives the change.
    ///
    /// The change is applied twice, to the store's copy and to the scheduler's, whose backfill may
    /// have gone on meanwhile.
    pub(super) async fn steer<C: Change>(
        &self,
        id: &str,
        only: Option<Token>,
        decide: impl FnOnce(&Entry, &Core) -> Result<C, CatalogError> + Send + 'static,
        then: impl FnOnce(&mut Core, Now) + Send + 'static,
    ) -> Result<(), CatalogError> {
        let _writing = self.writing.lock().await;
        let mut entry = self.get_exact(id, only).await?.entry;
        let decided = self.scheduler.with(move |core, _| {
            let change = decide(&entry, core)?;
            change(&mut entry.state, &mut entry.steering);
            Ok::<_, CatalogError>((entry, change))
        });
        let (entry, change) = decided.await??;
        let (state, steering) = (entry.state, &entry.steering);
        self.store.steer(id, entry.token, state, steering).await?;
        let apply = self.scheduler.with(move |core, now| {
            core.steer(&entry.definition.id, change, now);
            then(core, now);
        });
        Ok(apply.await?)
    }

    /// Writes how far each backfill has come, if it has gone on.
    pub(super) async fn save_backfills(&self) -> Result<(), CatalogError> {
        let moved = self.scheduler.with(|core, _| core.take_moved_backfills());
        for (id, token) in moved.await? {
            let _writing = self.writing.lock().await;
            if let Ok(Report { entry, .. }) = self.get_exact(&id, Some(token)).await {
                let (state, steering) = (entry.state, &entry.steering);
                self.store.steer(&id, token, state, steering).await?;
            }
        }
        Ok(())
    }

    pub async fn get(&self, id: &str) -> Result<Report, CatalogError> {
        self.get_exact(id, None).await
    }

    pub(super) async fn get_exact(
        &self,
        id: &str,
        only: Option<Token>,
    ) -> Result<Report, CatalogError> {
        let key = id.to_owned();
        let report = self
            .scheduler
            .with(move |core, now| core.report(&key, now))
            .await?;
        report
            .filter(|report| only.is_none_or(|token| token == report.entry.token))
            .ok_or_else(|| CatalogError::NoSuchCq(id.to_owned()))
    }

    /// The CQs that run after `id`.
    pub(super) async fn followers(&self, id: &str) -> Result<Vec<String>, CatalogError> {
        let id = id.to_owned();
        Ok(self
            .scheduler
            .with(move |core, _| core.followers(&id))
            .await?)
    }

    /// Sorted by id.
    pub async fn reports(&self) -> Result<Vec<Report>, CatalogError> {
        Ok(self.scheduler.with(|core, now| core.reports(now)).await?)
    }

    /// Sorted by id.
    pub async fn entries(&self) -> Result<Vec<Entry>, CatalogError> {
        Ok(self
            .scheduler
            .with(|core, _| core.entries().cloned().collect())
            .await?)
    }
}
