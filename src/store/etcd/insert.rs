//! Adds any number of CQs, all or none, in transactions that hold 40 each.
//!
//! An insert that needs several first writes the import key, and commits by deleting it. Until
//! then readers leave out every key that is younger than it. That is sound because inserts take
//! turns, and each begins by removing what an unfinished one left.

use std::collections::HashSet;

use etcd_client::{Txn, TxnOp};
use tokio::sync::Mutex;

use super::batcher::Batcher;
use super::batches::{self, Cost, ITEM_BYTES_MAX};
use super::layout::Layout;
use super::load::View;
use super::term::Term;
use crate::cq::Entry;
use crate::store::StoreError;
use crate::store::documents::{self, Part};

#[derive(Default)]
pub(super) struct Inserter {
    /// Whether the import key is known to be absent. Whoever holds this may insert.
    tidy: Mutex<bool>,
}

impl Inserter {
    pub async fn insert(&self, term: &Term, entries: &[Entry]) -> Result<(), StoreError> {
        let mut tidy = self.tidy.lock().await;
        term.lease.check()?;
        let encoded = encode(&term.layout, entries).await?;
        if !*tidy {
            roll_back(term).await?;
            *tidy = true;
        }
        match batches::split(&encoded, |entry| entry.cost).as_slice() {
            [] => Ok(()),
            [only] => add(term, only).await,
            several => {
                *tidy = false;
                let outcome = import(term, several).await;
                // Should this fail too, the leftovers stay hidden until the next insert.
                *tidy = outcome.is_ok() || roll_back(term).await.is_ok();
                outcome
            }
        }
    }
}

pub(super) struct Encoded<'a> {
    id: &'a str,
    cq: Vec<u8>,
    progress: Vec<u8>,
    cost: Cost,
}

impl<'a> Encoded<'a> {
    pub fn new(layout: &Layout, entry: &'a Entry) -> Result<Self, StoreError> {
        let id = &entry.definition.id;
        let mut cq = documents::cq(entry)?;
        let mut progress = documents::progress(id, &entry.progress)?;
        // An import holds them all at once.
        cq.shrink_to_fit();
        progress.shrink_to_fit();
        let cost = layout.cost(id, Part::ALL.len(), cq.len() + progress.len());
        if cost.bytes > ITEM_BYTES_MAX {
            return Err(StoreError::Failed(format!(
                "CQ {id:.100} needs {} bytes, and etcd takes {ITEM_BYTES_MAX} at most",
                cost.bytes
            )));
        }
        Ok(Self {
            id,
            cq,
            progress,
            cost,
        })
    }

    pub fn puts(&self, layout: &Layout) -> [TxnOp; 2] {
        [
            layout.put(Part::Cq, self.id, self.cq.clone()),
            layout.put(Part::Progress, self.id, self.progress.clone()),
        ]
    }
}

async fn encode<'a>(layout: &Layout, entries: &'a [Entry]) -> Result<Vec<Encoded<'a>>, StoreError> {
    let mut ids = HashSet::new();
    let mut encoded = Vec::with_capacity(entries.len());
    for entry in entries {
        if !ids.insert(&entry.definition.id) {
            return Err(documents::taken(&entry.definition.id));
        }
        encoded.push(Encoded::new(layout, entry)?);
        // A long import must not keep the lease's renewal from its turn.
        tokio::task::consume_budget().await;
    }
    Ok(encoded)
}

async fn import(term: &Term, batches: &[&[Encoded<'_>]]) -> Result<(), StoreError> {
    term.write(vec![TxnOp::put(term.layout.import(), "", None)])
        .await?;
    for batch in batches {
        add(term, batch).await?;
    }
    end_import(term).await
}

async fn end_import(term: &Term) -> Result<(), StoreError> {
    let delete = TxnOp::delete(term.layout.import(), None);
    term.write(vec![delete]).await.map(drop)
}

async fn add(term: &Term, batch: &[Encoded<'_>]) -> Result<(), StoreError> {
    let layout = &term.layout;
    let (mut free, mut writes) = (Vec::new(), Vec::new());
    for one in batch {
        free.extend([Part::Cq, Part::Progress].map(|part| layout.is_free(part, one.id)));
        writes.extend(one.puts(layout));
        // Damage may have left a namesake's.
        writes.push(layout.delete(Part::History, one.id));
    }
    if term
        .write_if(Txn::new().when(free).and_then(writes))
        .await?
    {
        return Ok(());
    }
    for Encoded { id, .. } in batch {
        for part in [Part::Cq, Part::Progress] {
            if term.members.get(&layout.key(part, id)).await?.is_some() {
                return Err(documents::taken(id));
            }
        }
    }
    Err(StoreError::Failed(
        "another program changed the catalog's keys; try again".into(),
    ))
}

async fn roll_back(term: &Term) -> Result<(), StoreError> {
    let Some(ids) = View::now(term).await?.staged_ids().await? else {
        return Ok(());
    };
    let (layout, mut batcher) = (&term.layout, Batcher::new(term));
    for id in &ids {
        let deletes = Part::ALL.map(|part| layout.delete(part, id));
        batcher
            .push(deletes, layout.cost(id, Part::ALL.len(), 0))
            .await?;
    }
    batcher.flush().await?;
    end_import(term).await
}
