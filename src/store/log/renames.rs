//! Finds the entries of a CQ also under the ids that it had before. The catalog keeps those.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::Log;
use super::index::{About, digest};
use crate::cq::FormerId;

#[derive(Clone, Default)]
pub(super) struct Renames(Arc<Mutex<BTreeMap<String, Vec<FormerId>>>>);

/// The digests of a CQ's ids, each with the last revision that it had that id in.
pub(super) struct Ids(Vec<(u64, u64)>);

impl Ids {
    pub fn have(&self, about: &About) -> bool {
        (self.0.iter()).any(|(cq, last)| *cq == about.cq && about.revision <= *last)
    }
}

impl Log {
    pub fn follow_renames(&self, cq: &str, former: &[FormerId]) {
        let mut all = (self.renames.0.lock()).unwrap_or_else(PoisonError::into_inner);
        match former.is_empty() {
            true => all.remove(cq),
            false => all.insert(cq.to_owned(), former.to_vec()),
        };
    }

    pub(super) fn ids_of(&self, cq: &str) -> Ids {
        let all = (self.renames.0.lock()).unwrap_or_else(PoisonError::into_inner);
        let former = all.get(cq).into_iter().flatten();
        let former = former.map(|one| (digest(one.id.as_str()), one.last_revision));
        Ids(Vec::from_iter(former.chain([(digest(cq), u64::MAX)])))
    }
}
