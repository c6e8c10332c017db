//! The keys and their values, which are a file format.
//!
//! A CQ has several keys, so that the one that is written after every run is small.

use etcd_client::{Compare, CompareOp, TxnOp};
use serde::{Deserialize, Serialize};

use super::batches::Cost;
use crate::store::StoreError;
use crate::store::documents::Part;
use crate::store::identity::{FORMAT, Identity, check_format};
use crate::store::log::Column;

/// Keeps the keys apart from those of earlier formats, which a migration leaves as they are.
const FOLDER: &str = "format-3";
/// What an operation adds to its key and value.
const FRAMING_BYTES: usize = 32;

#[derive(Serialize, Deserialize)]
struct Catalog<T> {
    format: i64,
    #[serde(flatten)]
    rest: T,
}

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// Ends in a slash, so that `/a` and `/ab` share no keys.
    prefix: String,
}

impl Layout {
    pub fn under(prefix: &str) -> Self {
        Self {
            prefix: format!("{}/", prefix.trim().trim_end_matches('/')),
        }
    }

    pub fn place(&self) -> String {
        format!("etcd under {:?}", self.prefix)
    }

    pub fn catalog(&self) -> String {
        format!("{}catalog", self.prefix)
    }

    pub fn leader(&self) -> String {
        format!("{}leader", self.prefix)
    }

    pub fn under_prefix(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// While this key exists, no CQ that was created after it counts.
    pub fn import(&self) -> String {
        format!("{}{FOLDER}/import", self.prefix)
    }

    pub fn key(&self, part: Part, id: &str) -> String {
        format!("{}{FOLDER}/{}/{id}", self.prefix, part.name())
    }

    /// All keys of this format, but for the catalog's and the leader's.
    pub fn folder(&self) -> String {
        format!("{}{FOLDER}/", self.prefix)
    }

    pub fn log_totals(&self) -> String {
        format!("{}{FOLDER}/log/totals", self.prefix)
    }

    pub fn log_key(&self, column: Column, number: u64) -> String {
        let column = match column {
            Column::Head => "head",
            Column::Page => "page",
        };
        format!("{}{FOLDER}/log/{column}/{number:020}", self.prefix)
    }

    /// Returns the catalog's format too.
    pub fn read_identity(&self, value: &[u8]) -> Result<(Identity, i64), StoreError> {
        let foreign = |cause| {
            let key = self.catalog();
            StoreError::Mismatch(format!(
                "etcd's key {key:?} is not a cq-shim catalog: {cause}"
            ))
        };
        let any: Catalog<()> = serde_json::from_slice(value).map_err(foreign)?;
        check_format(any.format, &self.place())?;
        Ok((serde_json::from_slice(value).map_err(foreign)?, any.format))
    }

    pub fn put(&self, part: Part, id: &str, stored: Vec<u8>) -> TxnOp {
        TxnOp::put(self.key(part, id), stored, None)
    }

    pub fn delete(&self, part: Part, id: &str) -> TxnOp {
        TxnOp::delete(self.key(part, id), None)
    }

    pub fn exists(&self, part: Part, id: &str) -> Compare {
        Compare::create_revision(self.key(part, id), CompareOp::Greater, 0)
    }

    pub fn is_free(&self, part: Part, id: &str) -> Compare {
        Compare::create_revision(self.key(part, id), CompareOp::Equal, 0)
    }

    /// Of some operations on one CQ, each of which may come with a condition.
    pub fn cost(&self, id: &str, operations: usize, values_bytes: usize) -> Cost {
        let key_bytes = self.prefix.len() + FOLDER.len() + id.len() + FRAMING_BYTES;
        Cost {
            operations,
            bytes: 2 * operations * key_bytes + values_bytes,
        }
    }
}

pub(super) fn write_identity(identity: Identity) -> Result<Vec<u8>, StoreError> {
    let catalog = Catalog {
        format: FORMAT,
        rest: identity,
    };
    serde_json::to_vec(&catalog).map_err(|error| StoreError::Failed(error.to_string()))
}
