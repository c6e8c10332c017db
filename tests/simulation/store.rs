//! The catalog and the change log, as one term meets them.

use std::future::pending;
use std::ops::Range;

use async_trait::async_trait;
use iotdb_cq_shim::internals::store::{
    Column, Commit, Contents, Log, LogQuery, LogStorage, MemoryLog, Store, StoreError, Write,
};
use tokio_util::sync::CancellationToken;

use crate::process::Process;
use crate::world::Shared;

/// One term's right to write, and the faults that each write meets.
#[derive(Clone)]
pub struct Lease {
    pub world: Shared,
    pub term: u32,
    /// Everything that the process does ends with this.
    pub killed: CancellationToken,
    pub deposed: CancellationToken,
}

impl Lease {
    pub async fn maybe_crash(&self, chance: f64, when: &'static str) {
        if self.world.strikes(chance, when) {
            self.killed.cancel();
        }
        if self.killed.is_cancelled() {
            pending().await
        }
    }

    fn depose(&self, cause: &str) -> StoreError {
        self.deposed.cancel();
        StoreError::Deposed(cause.to_owned())
    }

    async fn before_write(&self) -> Result<(), StoreError> {
        let world = &self.world;
        let is_late = world.strikes(0.01, "write late");
        world.delay(if is_late { 4_000 } else { 10 }).await;
        self.maybe_crash(0.002, "crash before a write").await;
        if world.lock().term != self.term {
            world.lock().saw("write fenced off");
            return Err(self.depose("fenced off"));
        }
        match world.strikes(0.03, "write refused") {
            true => Err(StoreError::Failed("the disk is full".to_owned())),
            false => Ok(()),
        }
    }

    async fn after_write(&self) -> Result<(), StoreError> {
        self.maybe_crash(0.002, "crash after a write").await;
        self.world.delay(10).await;
        match self.world.strikes(0.002, "write's reply lost") {
            true => Err(self.depose("no reply")),
            false => Ok(()),
        }
    }

    pub fn open_log(&self) -> Log {
        let pages = self.world.lock().change_log.clone();
        Log::new(Pages(self.clone(), pages))
    }
}

struct Pages(Lease, MemoryLog);

#[async_trait]
impl LogStorage for Pages {
    async fn totals(&self) -> Result<Option<Vec<u8>>, StoreError> {
        self.1.totals().await
    }

    async fn read(
        &self,
        column: Column,
        numbers: Range<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        self.1.read(column, numbers, limit).await
    }

    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        self.0.before_write().await?;
        let (alone, added, totals) = (
            MemoryLog::default(),
            commit.added.clone(),
            commit.totals.clone(),
        );
        self.1.commit(commit).await?;
        // A log of only the new pages tells what they hold.
        alone
            .commit(Commit {
                added,
                totals,
                ..Commit::default()
            })
            .await?;
        for entry in Log::new(alone).read(LogQuery::default()).await?.entries {
            self.0.world.lock().log_entry(entry);
        }
        self.0.after_write().await
    }
}

#[async_trait]
impl Store for Process {
    async fn load(&self) -> Result<Contents, StoreError> {
        let last_revision = self.log.last_revision().await?;
        let world = self.world.lock();
        Ok(Contents {
            last_revision,
            entries: world.stored.values().cloned().collect(),
            histories: world.histories.clone(),
            damaged: world.damaged.clone(),
        })
    }

    async fn write(&self, write: Write) -> Result<(), StoreError> {
        let world = &self.world;
        world.lock().write_begins(&write);
        let knew_ttls = world.lock().term_with_ttls == Some(self.lease.term);
        let ttls_changed = world.lock().ttls_changed;
        if let Err(error) = self.lease.before_write().await {
            if let (Write::Progress(mut all), StoreError::Failed(_)) = (write, &error)
                && world.strikes(0.3, "write half done")
            {
                all.truncate(world.below(all.len().max(1)));
                world.lock().store(Write::Progress(all), false);
            }
            return Err(error);
        }
        let knows_ttls = knew_ttls && ttls_changed == world.lock().ttls_changed;
        world.lock().store(write, knows_ttls);
        self.lease.after_write().await
    }

    fn log(&self) -> &Log {
        &self.log
    }

    fn holds_lease(&self) -> bool {
        let lease = &self.lease;
        let current = self.world.lock().term == lease.term || self.is_rogue;
        current && !lease.deposed.is_cancelled() && !lease.killed.is_cancelled()
    }

    async fn deposed(&self) -> String {
        self.lease.deposed.cancelled().await;
        "deposed".to_owned()
    }

    async fn resign(&self) {
        self.lease.deposed.cancel();
    }
}
