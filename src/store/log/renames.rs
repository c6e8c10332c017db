//! Finds the entries of a CQ also under the ids that it had before. The catalog keeps those.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Log;
use super::index::{About, digest};
use crate::cq::{FormerId, LogEntry, Named, Steering};

#[derive(Clone, Default)]
pub(super) struct Renames(Arc<Mutex<BTreeMap<String, Names>>>);

/// The ids that a CQ had, and when it got today's.
type Names = (Vec<FormerId>, Option<Named>);

/// The digests of a CQ's ids, each with the last revision that it had that id in.
pub(super) struct Ids(Vec<(u64, u64)>);

impl Ids {
    pub fn have(&self, about: &About) -> bool {
        (self.0.iter()).any(|(cq, last)| *cq == about.cq && about.revision <= *last)
    }
}

impl Log {
    pub fn follow_renames(&self, cq: &str, steering: &Steering) {
        let mut all = (self.renames.0.lock()).unwrap_or_else(PoisonError::into_inner);
        match steering.former_ids.is_empty() && steering.named.is_none() {
            true => all.remove(cq),
            false => all.insert(cq.to_owned(), (steering.former_ids.clone(), steering.named)),
        };
    }

    /// Whether an entry that was found for `cq` is that of another CQ, which had the id before.
    pub fn is_of_namesake(&self, cq: &str, entry: &LogEntry) -> bool {
        let all = (self.renames.0.lock()).unwrap_or_else(PoisonError::into_inner);
        let Some((former, named)) = all.get(cq) else {
            return false;
        };
        let revision = entry.origin.revision;
        let former = former.iter().filter(|one| revision <= one.last_revision);
        let ids = former
            .map(|one| (&*one.id, one.named))
            .chain([(cq, *named)]);
        (ids.filter(|(id, _)| *id == entry.cq))
            .all(|(_, named)| named.is_some_and(|named| named.is_after(revision, entry.at)))
    }

    pub(super) fn ids_of(&self, cq: &str) -> Ids {
        let all = (self.renames.0.lock()).unwrap_or_else(PoisonError::into_inner);
        let former = all.get(cq).into_iter().flat_map(|(former, _)| former);
        let former = former.map(|one| (digest(one.id.as_str()), one.last_revision));
        Ids(Vec::from_iter(former.chain([(digest(cq), u64::MAX)])))
    }
}
