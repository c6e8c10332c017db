//! The store's operations as fenced transactions.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use etcd_client::{Txn, TxnOp};

use super::batcher::Batcher;
use super::insert::{Encoded, Inserter};
use super::load::View;
use super::log::LogKeys;
use super::term::Term;
use crate::cq::{Entry, History, Progress};
use crate::store::documents::{self, Part};
use crate::store::{Contents, Log, Store, StoreError, Write};

pub(super) struct EtcdStore {
    term: Arc<Term>,
    inserter: Inserter,
    log: Log,
}

impl EtcdStore {
    pub fn new(term: Term) -> Self {
        let term = Arc::new(term);
        Self {
            log: Log::new(LogKeys(Arc::clone(&term))),
            term,
            inserter: Inserter::default(),
        }
    }

    async fn update(&self, entry: &Entry) -> Result<(), StoreError> {
        let (layout, id) = (&self.term.layout, &entry.definition.id);
        let step = Txn::new()
            .when([Part::Cq, Part::Progress].map(|part| layout.exists(part, id)))
            .and_then(Encoded::new(layout, entry)?.puts(layout));
        match self.term.write_if(step).await? {
            true => Ok(()),
            false => Err(documents::absent(id)),
        }
    }

    async fn remove(&self, id: &str, dependants: &[(String, Progress)]) -> Result<(), StoreError> {
        let layout = &self.term.layout;
        let mut deletes = Vec::from(Part::ALL.map(|part| layout.delete(part, id)));
        if id.contains(char::REPLACEMENT_CHARACTER) {
            let keys = View::now(&self.term).await?.garbled_keys(id).await?;
            deletes.extend(keys.into_iter().map(|key| TxnOp::delete(key, None)));
        }
        let mut batcher = Batcher::new(&self.term);
        let outcome = async {
            self.put_each(
                &mut batcher,
                Part::Progress,
                dependants,
                documents::progress,
            )
            .await?;
            let cost = layout.cost(id, deletes.len(), 0);
            batcher.push(deletes, cost).await?;
            batcher.flush().await
        };
        match outcome.await {
            // `Failed` would promise that nothing was written.
            Err(StoreError::Failed(cause)) if batcher.has_written => Err(self
                .term
                .abandon(&format!("only a part of a DROP was written ({cause})"))),
            other => other,
        }
    }

    async fn rename(
        &self,
        from: &str,
        entry: &Entry,
        history: &History,
        dependants: &[Entry],
    ) -> Result<(), StoreError> {
        // An unfinished import would hide the new keys.
        self.inserter.insert(&self.term, &[]).await?;
        let (layout, id) = (&self.term.layout, &entry.definition.id);
        let mut writes = Vec::from(Part::ALL.map(|part| layout.delete(part, from)));
        writes.push(layout.put(Part::History, id, documents::history(id, history)?));
        for entry in dependants.iter().chain([entry]) {
            writes.extend(Encoded::new(layout, entry)?.puts(layout));
        }
        let is_free = [Part::Cq, Part::Progress].map(|part| layout.is_free(part, id));
        match self
            .term
            .write_if(Txn::new().when(is_free).and_then(writes))
            .await?
        {
            true => Ok(()),
            false => Err(documents::taken(id)),
        }
    }

    /// Leaves out the ids that the catalog lacks, since a part alone would be a damaged CQ.
    async fn put_each<T>(
        &self,
        batcher: &mut Batcher<'_>,
        part: Part,
        values: &[(String, T)],
        encode: fn(&str, &T) -> Result<Vec<u8>, StoreError>,
    ) -> Result<(), StoreError> {
        let (layout, mut seen) = (&self.term.layout, HashSet::new());
        // etcd refuses a transaction that writes a key twice, so only an id's last value goes.
        for (id, value) in values.iter().rev() {
            if seen.insert(id) {
                let stored = encode(id, value)?;
                let cost = layout.cost(id, 1, stored.len());
                let step = Txn::new().when([layout.exists(Part::Progress, id)]);
                let step = step.and_then([layout.put(part, id, stored)]);
                batcher.push([TxnOp::txn(step)], cost).await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn load(&self) -> Result<Contents, StoreError> {
        self.term.migrate_once().await?;
        Ok(Contents {
            last_revision: self.log.last_revision().await?,
            ..View::now(&self.term).await?.contents().await?
        })
    }

    async fn write(&self, write: Write) -> Result<(), StoreError> {
        self.term.migrate_once().await?;
        let mut batcher = Batcher::new(&self.term);
        match &write {
            Write::Insert(entries) => self.inserter.insert(&self.term, entries).await,
            Write::Update(entry) => self.update(entry).await,
            Write::Remove { id, dependants } => self.remove(id, dependants).await,
            Write::Rename {
                from,
                entry,
                history,
                dependants,
            } => self.rename(from, entry, history, dependants).await,
            Write::Progress(all) => {
                self.put_each(&mut batcher, Part::Progress, all, documents::progress)
                    .await
            }
            Write::Histories(all) => {
                self.put_each(&mut batcher, Part::History, all, documents::history)
                    .await
            }
        }?;
        batcher.flush().await
    }

    fn log(&self) -> &Log {
        &self.log
    }

    fn holds_lease(&self) -> bool {
        self.term.lease.check().is_ok()
    }

    async fn deposed(&self) -> String {
        self.term.lease.end().cause().await
    }

    async fn resign(&self) {
        self.term.lease.resign().await;
    }
}
