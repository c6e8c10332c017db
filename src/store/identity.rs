//! Which catalog this is, and whose.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Binding, StoreError};

/// The format that this release writes, in both stores. It migrates the ones before.
pub(super) const FORMAT: i64 = 3;

/// Written by the first `bind` and never changed. Both stores keep it as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Identity {
    pub id: Uuid,
    pub cluster: Binding,
}

impl Identity {
    pub fn fresh(cluster: &Binding) -> Self {
        Self {
            id: Uuid::new_v4(),
            cluster: cluster.clone(),
        }
    }

    /// The catalog's UUID, provided that it belongs to `cluster`. `place` says where it is kept.
    pub fn id_for(&self, cluster: &Binding, place: &str) -> Result<Uuid, StoreError> {
        if self.cluster == *cluster {
            return Ok(self.id);
        }
        let name = |of: &Binding| format!("{:?} with precision {}", of.cluster_id, of.precision);
        Err(StoreError::Mismatch(format!(
            "the catalog in {place} belongs to cluster {}, but this is cluster {}",
            name(&self.cluster),
            name(cluster),
        )))
    }
}

/// Refuses a catalog in a format that this release can't read.
pub(super) fn check_format(found: i64, place: &str) -> Result<(), StoreError> {
    if (1..=FORMAT).contains(&found) {
        return Ok(());
    }
    Err(StoreError::Mismatch(format!(
        "the catalog in {place} has format {found}, and this cq-shim knows formats up to {FORMAT}; \
         run the release that wrote it"
    )))
}
