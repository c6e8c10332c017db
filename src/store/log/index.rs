//! A few numbers for each page, kept in memory, so that a search reads only what it finds.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::page::{Head, head_of};
use super::storage::{Column, LogStorage, Totals};
use crate::calendar::Timestamp;
use crate::cq::{Cause, TimeRange};
use crate::store::StoreError;

/// What a store adds to a page and its head: keys, and their places in its tree.
const OVERHEAD_BYTES: u64 = 200;
const HEADS_PER_READ: usize = 2_000;

/// By number.
pub(super) struct Index(pub Vec<Slot>);

#[derive(Clone)]
pub(super) struct Slot {
    pub number: u64,
    /// What it counts towards the limit.
    pub bytes: u64,
    /// Of its head, which has the checksum of its values.
    pub digest: u64,
    /// `None` if neither copy of its head can be read.
    pub about: Option<About>,
}

#[derive(Clone)]
pub(super) struct About {
    pub log: u32,
    /// The digest of the id.
    pub cq: u64,
    pub revision: u64,
    pub at: Timestamp,
    pub periods: TimeRange,
    pub made: u32,
    pub held: u32,
    pub cause: Cause,
    pub is_adjustment: bool,
    /// For a closing or a reopening, the digest of its targets.
    pub closes: Option<u64>,
}

impl About {
    pub fn values(&self) -> u64 {
        u64::from(self.made) + u64::from(self.held)
    }
}

/// It is never stored, so it may differ between releases.
pub(super) fn digest(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Slot {
    pub fn of_page(number: u64, page: &[u8]) -> Self {
        let line = head_of(page);
        Self::new(number, line, page.len(), Head::decode(line).ok())
    }

    fn of_head(number: u64, line: &[u8]) -> Option<Self> {
        let head = Head::decode(line).ok()?;
        let page_bytes = line.len() + 1 + head.bytes as usize;
        Some(Self::new(number, line, page_bytes, Some(head)))
    }

    fn new(number: u64, line: &[u8], page_bytes: usize, head: Option<Head>) -> Self {
        Self {
            number,
            bytes: (line.len() + page_bytes) as u64 + OVERHEAD_BYTES,
            digest: digest(line),
            about: head.map(|head| About {
                log: head.log,
                cq: digest(head.cq.as_str()),
                revision: head.origin.revision,
                at: head.at,
                periods: head.periods,
                made: head.made,
                held: head.held,
                cause: head.cause,
                is_adjustment: head.is_adjustment,
                closes: head.closing.map(|closing| digest(&closing.targets)),
            }),
        }
    }
}

impl Index {
    /// Of the pages before the number `end`.
    pub async fn build(storage: &dyn LogStorage, end: u64) -> Result<Self, StoreError> {
        let (mut slots, mut from) = (Vec::new(), 0);
        loop {
            let heads = storage
                .read(Column::Head, from..end, HEADS_PER_READ)
                .await?;
            for (number, line) in &heads {
                from = number + 1;
                slots.push(match Slot::of_head(*number, line) {
                    Some(slot) => slot,
                    None => Slot::of_page(*number, &one(storage, Column::Page, *number).await?),
                });
            }
            if heads.len() < HEADS_PER_READ {
                return Ok(Self(slots));
            }
        }
    }

    /// For a log that has none, or has lost them.
    pub fn totals(&self) -> Totals {
        let revisions = self.readable().map(|(_, about)| about.revision);
        Totals {
            // Always ten digits, so that the size of a page doesn't depend on chance.
            id: fastrand::u32(1_000_000_000..),
            next_page: self.0.last().map_or(1, |slot| slot.number + 1),
            bytes: self.bytes(),
            last_revision: revisions.max().unwrap_or(0),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|slot| slot.bytes).sum()
    }

    pub fn readable(&self) -> impl DoubleEndedIterator<Item = (&Slot, &About)> {
        (self.0.iter()).filter_map(|slot| Some((slot, slot.about.as_ref()?)))
    }

    pub fn after(&self, number: Option<u64>) -> &[Slot] {
        &self.0[self.0.partition_point(|slot| Some(slot.number) <= number)..]
    }
}

/// Empty if it is missing.
pub(super) async fn one(
    storage: &dyn LogStorage,
    column: Column,
    number: u64,
) -> Result<Vec<u8>, StoreError> {
    let mut found = storage.read(column, number..number + 1, 1).await?;
    Ok(found.pop().map(|(_, bytes)| bytes).unwrap_or_default())
}
