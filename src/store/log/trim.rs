//! Removes old entries, which only a user's command does.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::index::{About, Index, Slot};
use super::renames::Ids;
use super::storage::{Commit, Totals};
use super::{Log, State, to_the_end};
use crate::calendar::Timestamp;
use crate::cq::Cause;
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
    // Nothing but the latest closing of some targets says how far they are closed.
    let mut latest = HashMap::new();
    for (_, about) in index.readable() {
        if let Some(targets) = about.closes {
            let revision = latest.entry(targets).or_insert(0);
            *revision = about.revision.max(*revision);
        }
    }
    let standing = standing_adjustments(index);
    // A page that can't be read has no time and no CQ. It goes with the one before it.
    let mut goes = false;
    let old = index.0.iter().filter(|slot| match &slot.about {
        Some(about) => {
            goes =
                cq.is_none_or(|cq| cq.have(about)) && !recent.contains(&(about.cq, about.revision));
            goes && !standing.contains(&slot.number)
                && about
                    .closes
                    .is_none_or(|targets| about.revision < latest[&targets])
        }
        None => cq.is_none() && (goes || recent.is_empty()),
    });
    old.map(|slot| slot.number).collect()
}

/// The adjustments whose periods have not all been reopened since, and the reopenings of the rest.
fn standing_adjustments(index: &Index) -> HashSet<u64> {
    let (mut standing, mut reopenings) =
        (HashSet::new(), HashMap::<_, Vec<(u64, Timestamp)>>::new());
    for (slot, about) in Vec::from_iter(index.readable()).into_iter().rev() {
        if about.cause == Cause::Reopen {
            reopenings
                .entry(about.cq)
                .or_default()
                .push((slot.number, about.periods.start));
        } else if about.is_adjustment {
            let later = reopenings.get(&about.cq).into_iter().flatten();
            let later = later.filter(|(_, from)| *from < about.periods.end);
            if later.clone().all(|(_, from)| *from > about.periods.start) {
                standing.extend(later.map(|(number, _)| *number).chain([slot.number]));
            }
        }
    }
    standing
}
