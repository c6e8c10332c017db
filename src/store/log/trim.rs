//! Removes old entries, which only a user's command does.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::index::{About, Index, Slot};
use super::renames::Ids;
use super::storage::{Commit, Totals};
use super::{Log, State, to_the_end};
use crate::calendar::Timestamp;
use crate::store::StoreError;

/// Each has two keys in etcd, whose transactions take 128 operations.
const PAGES_PER_COMMIT: usize = 60;

/// What a trim has removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trimmed {
    pub entries: u64,
    pub values: u64,
    pub bytes: u64,
}

impl Log {
    /// Removes what was logged before a time, by one CQ or by all. An error may leave some of it.
    pub async fn trim(&self, cq: Option<&str>, before: Timestamp) -> Result<Trimmed, StoreError> {
        let (log, cq) = (self.clone(), cq.map(|cq| self.ids_of(cq)));
        to_the_end(async move {
            let old = select(
                log.index(&mut *log.state().await?).await?,
                cq.as_ref(),
                before,
            );
            let mut trimmed = Trimmed::default();
            for numbers in old.chunks(PAGES_PER_COMMIT) {
                // The lock is taken anew each time, so that revisions go on meanwhile.
                for slot in log.remove(&mut *log.state().await?, numbers).await? {
                    trimmed.entries += 1;
                    trimmed.values += slot.about.as_ref().map_or(0, About::values);
                    trimmed.bytes += slot.bytes;
                }
            }
            Ok(trimmed)
        })
        .await
    }

    async fn remove(&self, state: &mut State, numbers: &[u64]) -> Result<Vec<Slot>, StoreError> {
        let index = self.index(state).await?;
        let is_removed = |slot: &Slot| numbers.binary_search(&slot.number).is_ok();
        let position =
            |number: Option<&u64>| (index.0).partition_point(|slot| Some(&slot.number) < number);
        let span = position(numbers.first())..index.0.len().min(position(numbers.last()) + 1);
        let removed = index.0[span.clone()].iter().filter(|slot| is_removed(slot));
        let freed: u64 = removed.map(|slot| slot.bytes).sum();
        let totals = Totals {
            bytes: state.totals.bytes.saturating_sub(freed),
            ..state.totals
        };
        let commit = Commit {
            removed: numbers.to_vec(),
            ..Commit::default()
        };
        self.commit(state, totals, commit).await?;
        let slots = &mut self.index(state).await?.0;
        Ok(slots.extract_if(span, |slot| is_removed(slot)).collect())
    }
}

/// A CQ's revision goes whole or stays whole, since an undo of a part would look complete.
fn select(index: &Index, cq: Option<&Ids>, before: Timestamp) -> Vec<u64> {
    let recent = index.readable().filter(|(_, about)| about.at >= before);
    let recent: HashSet<_> = (recent.map(|(_, about)| (about.cq, about.revision))).collect();
    // A page that can't be read has no time and no CQ. It goes with the one before it.
    let mut goes = false;
    let old = index.0.iter().filter(|slot| match &slot.about {
        Some(about) => {
            goes =
                cq.is_none_or(|cq| cq.have(about)) && !recent.contains(&(about.cq, about.revision));
            goes
        }
        None => cq.is_none() && (goes || recent.is_empty()),
    });
    old.map(|slot| slot.number).collect()
}
