//! Takes the log's pages to a backup and back, a batch at a time and without decoding them.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::index::digest;
use super::page::{Head, PAGE_BYTES_MAX, head_of};
use super::storage::Column;
use super::{Log, to_the_end};
use crate::store::StoreError;

/// Pages as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogBatch {
    #[serde(with = "as_base64")]
    pub pages: Vec<Vec<u8>>,
    pub last_revision: u64,
    /// Where an export goes on.
    pub next: Option<u64>,
}

impl LogBatch {
    /// As JSON, this much fits one call between shims.
    pub const BYTES_MAX: u64 = 2 << 20;
}

impl Log {
    /// Damaged pages go as they are, since a backup must not wait for a repair that can't be made.
    pub async fn export(&self, after: Option<u64>) -> Result<LogBatch, StoreError> {
        let mut state = self.state().await?;
        let last_revision = state.totals.last_revision;
        let slots = self.index(&mut state).await?.after(after);
        let mut bytes = 0;
        let fitting = slots.iter().take_while(|slot| {
            bytes += slot.bytes;
            bytes <= LogBatch::BYTES_MAX
        });
        let count = fitting.count().max(1).min(slots.len());
        let mut batch = LogBatch {
            last_revision,
            ..LogBatch::default()
        };
        if let (Some(first), Some(last)) = (slots.first(), slots[..count].last()) {
            let numbers = first.number..last.number + 1;
            // Damage can make a store give more pages than the index has.
            let limit = (numbers.end - numbers.start) as usize;
            let pages = self.storage.read(Column::Page, numbers, limit).await?;
            batch.pages = pages.into_iter().map(|(_, page)| page).collect();
            batch.next = (count < slots.len()).then_some(last.number);
        }
        Ok(batch)
    }

    /// Adds those of a backup's pages that it lacks, all or none.
    pub async fn import(&self, batch: LogBatch) -> Result<(), StoreError> {
        let (mut pages, mut last_revision) = (batch.pages, batch.last_revision);
        if pages.iter().any(|page| page.len() > PAGE_BYTES_MAX) {
            return Err(StoreError::Failed(
                "a page of the backup's change log is too large".to_owned(),
            ));
        }
        let log = self.clone();
        to_the_end(async move {
            let mut state = log.state().await?;
            let index = log.index(&mut state).await?;
            let mut known: HashSet<_> = index.0.iter().map(|slot| slot.digest).collect();
            let logs: HashMap<_, _> = (index.readable())
                .map(|(_, about)| ((about.cq, about.revision), about.log))
                .collect();
            pages.retain(|page| known.insert(digest(head_of(page))));
            for head in pages.iter().flat_map(|page| Head::decode(head_of(page))) {
                let key = (digest(head.cq.as_str()), head.origin.revision);
                if logs.get(&key).is_some_and(|log| *log != head.log) {
                    return Err(same_number(&head));
                }
                last_revision = last_revision.max(head.origin.revision);
            }
            log.add(&mut state, pages, last_revision).await
        })
        .await
    }
}

/// An undo would take the two for one.
fn same_number(head: &Head) -> StoreError {
    StoreError::Failed(format!(
        "the change log has a revision {} of CQ {}, and the backup has another with that number. \
         Keep a copy with `cq-shim snapshot export`, and remove this CQ's entries with \
         `cq-shim trim-changes`",
        head.origin.revision, head.cq
    ))
}

mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(pages: &[Vec<u8>], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(pages.iter().map(|page| BASE64_STANDARD.encode(page)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Vec<u8>>, D::Error> {
        let decode = |text| BASE64_STANDARD.decode(text).map_err(D::Error::custom);
        (Vec::<String>::deserialize(from)?.into_iter().map(decode)).collect()
    }
}
