//! Finds entries by the index, and reads a bounded number of them.

use super::columns::PAGE_VALUES_MAX;
use super::index::{About, Slot, one};
use super::page::{Head, head_of};
use super::storage::Column;
use super::{Log, compute};
use crate::cq::{ALL_TIME, Cause, LogEntry, TimeRange, overlap};
use crate::store::StoreError;

const READ_PAGES_MAX: usize = 200;
const READ_BYTES_MAX: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogQuery {
    pub cq: Option<String>,
    pub revision: Option<u64>,
    /// Entries whose periods overlap these.
    pub periods: TimeRange,
    /// Only adjustments, and the reopenings that end them.
    pub adjustments: bool,
    /// The `next` of the page before.
    pub after: Option<u64>,
}

impl Default for LogQuery {
    fn default() -> Self {
        Self {
            cq: None,
            revision: None,
            periods: ALL_TIME,
            adjustments: false,
            after: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogPage {
    /// Oldest first. One that was large comes back as several, each with a part of its time.
    pub entries: Vec<LogEntry>,
    /// Each entry's place in the log, in the terms of `after`.
    pub numbers: Vec<u64>,
    /// What is wrong with each entry that is left out, though it may have been asked for.
    pub damaged: Vec<String>,
    pub next: Option<u64>,
}

/// What one revision has logged for one CQ.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedRevision {
    pub revision: u64,
    /// From the first to the last of the entries with values that were changed, if there are any.
    pub changed: Option<TimeRange>,
    pub has_held: bool,
}

impl Log {
    pub async fn read(&self, query: LogQuery) -> Result<LogPage, StoreError> {
        let cq = query.cq.as_deref().map(|cq| self.ids_of(cq));
        let is_wanted = |about: &About| {
            cq.as_ref().is_none_or(|cq| cq.have(about))
                && (query.revision).is_none_or(|revision| revision == about.revision)
                && (!query.adjustments || about.is_adjustment || about.cause == Cause::Reopen)
                && (query.periods == ALL_TIME || overlap(&query.periods, &about.periods).is_some())
        };
        // Held throughout, so that a page that a trim removes isn't taken for a damaged one.
        let mut state = self.state().await?;
        let slots = self.index(&mut state).await?.after(query.after).iter();
        let (mut found, mut last) = (LogPage::default(), None);
        let (mut pages, mut bytes, mut values) = (0, 0, 0);
        for slot in slots.filter(|slot| slot.about.as_ref().is_none_or(is_wanted)) {
            pages += 1;
            bytes += slot.bytes;
            values += slot.about.as_ref().map_or(0, About::values);
            let is_full =
                pages > READ_PAGES_MAX || bytes > READ_BYTES_MAX || values > PAGE_VALUES_MAX as u64;
            if is_full && last.is_some() {
                found.next = last;
                break;
            }
            last = Some(slot.number);
            match self.entry(slot).await? {
                Ok(entry) => {
                    found.entries.push(entry);
                    found.numbers.push(slot.number);
                }
                Err(cause) => found.damaged.push(describe_damage(slot, &cause)),
            }
        }
        Ok(found)
    }

    /// The inner error is damage.
    async fn entry(&self, slot: &Slot) -> Result<Result<LogEntry, String>, StoreError> {
        let page = one(&*self.storage, Column::Page, slot.number).await?;
        match self.head(slot, head_of(&page), Column::Head).await? {
            Ok(head) => compute(head.values(), move || head.into_entry(&page)).await,
            Err(cause) => Ok(Err(cause)),
        }
    }

    /// Reads `line`, or if that is damaged the copy in the `other` column.
    pub(super) async fn head(
        &self,
        slot: &Slot,
        line: &[u8],
        other: Column,
    ) -> Result<Result<Head, String>, StoreError> {
        if let Ok(head) = Head::decode(line) {
            return Ok(Ok(head));
        }
        let copy = one(&*self.storage, other, slot.number).await?;
        Ok(Head::decode(head_of(&copy)))
    }

    /// The zone in a CQ's latest entry, if it has any.
    pub async fn zone_of(&self, cq: &str) -> Result<Option<String>, StoreError> {
        let (mut state, cq) = (self.state().await?, self.ids_of(cq));
        let index = self.index(&mut state).await?;
        let Some((slot, _)) = index.readable().rfind(|(_, about)| cq.have(about)) else {
            return Ok(None);
        };
        let line = one(&*self.storage, Column::Head, slot.number).await?;
        let head = self.head(slot, &line, Column::Page).await?;
        Ok(head.ok().map(|head| head.zone))
    }

    /// A revision of a CQ, or without a number its latest one that has changed a value.
    pub async fn revision(
        &self,
        cq: &str,
        revision: Option<u64>,
    ) -> Result<Option<LoggedRevision>, StoreError> {
        let (mut state, cq) = (self.state().await?, self.ids_of(cq));
        let index = &*self.index(&mut state).await?;
        let own = || (index.readable().map(|(_, about)| about)).filter(|about| cq.have(about));
        let changing = || own().filter(|about| about.made > 0);
        let revision = revision.or_else(|| changing().map(|about| about.revision).max());
        let Some(revision) = revision.filter(|n| own().any(|about| about.revision == *n)) else {
            return Ok(None);
        };
        let changed = changing().filter(|about| about.revision == revision);
        Ok(Some(LoggedRevision {
            revision,
            changed: (changed.map(|about| about.periods.clone()))
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)),
            has_held: own().any(|about| about.revision == revision && about.held > 0),
        }))
    }
}

fn describe_damage(slot: &Slot, cause: &str) -> String {
    let owner = match &slot.about {
        Some(about) => format!("revision {}", about.revision),
        None => "an unknown CQ".to_owned(),
    };
    let number = slot.number;
    format!("page {number} of the change log, which belongs to {owner}, can't be read: {cause}")
}
