//! Adds pages, within the limit.

use super::index::Slot;
use super::storage::{Commit, Totals};
use super::{Log, State, compute, split, to_the_end};
use crate::cq::LogEntry;
use crate::store::StoreError;

impl Log {
    /// Adds all of an entry or nothing.
    pub async fn append(&self, entry: LogEntry) -> Result<(), StoreError> {
        let (id, revision) = (self.state().await?.totals.id, entry.origin.revision);
        let values = split::count_values(&entry) as u64;
        let pages = compute(values, move || split::into_pages(&entry, id)).await??;
        let log = self.clone();
        to_the_end(async move { log.add(&mut *log.state().await?, pages, revision).await }).await
    }

    pub(super) async fn add(
        &self,
        state: &mut State,
        pages: Vec<Vec<u8>>,
        revision: u64,
    ) -> Result<(), StoreError> {
        let added = Vec::from_iter((state.totals.next_page..).zip(pages));
        let slots = Vec::from_iter(added.iter().map(|(at, page)| Slot::of_page(*at, page)));
        let totals = Totals {
            next_page: state.totals.next_page + added.len() as u64,
            bytes: state.totals.bytes + slots.iter().map(|slot| slot.bytes).sum::<u64>(),
            last_revision: state.totals.last_revision.max(revision),
            ..state.totals
        };
        let bytes_max = self.usage().bytes_max;
        if totals.bytes > bytes_max {
            return Err(StoreError::Failed(format!(
                "the change log is at its limit of {} MiB. Keep a copy with `cq-shim snapshot \
                 export`, and make room with `cq-shim trim-changes --before TIME`",
                bytes_max as f64 / f64::from(1 << 20)
            )));
        }
        // Without totals, the pages of a commit that was cut short would be counted.
        if !state.is_saved {
            self.commit(state, state.totals, Commit::default()).await?;
        }
        let commit = Commit {
            added,
            ..Commit::default()
        };
        self.commit(state, totals, commit).await?;
        if let Some(index) = &mut state.index {
            index.0.extend(slots);
        }
        Ok(())
    }

    pub(super) async fn commit(
        &self,
        state: &mut State,
        totals: Totals,
        mut commit: Commit,
    ) -> Result<(), StoreError> {
        commit.totals = totals.encode()?;
        self.storage.commit(commit).await?;
        (state.totals, state.is_saved) = (totals, true);
        self.publish(&totals);
        Ok(())
    }
}
