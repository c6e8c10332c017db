//! The parts of a stored CQ, which are a file format. Both stores keep the same text.
//!
//! A part is a checksum, a space and JSON. A new option is a new key in the JSON, so it changes no
//! table and no etcd key.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Contents, StoreError, checksum};
use crate::calendar::Index;
use crate::cq::{Definition, Entry, History, Progress, State, Steering, Token};

/// Begins what stands in for a CQ that was damaged before a migration.
const DAMAGED: &str = "damaged: ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// All that no run changes.
    Cq,
    Progress,
    /// May be absent.
    History,
}

impl Part {
    /// In the order in which a [`Loader`] takes them.
    pub const ALL: [Self; 3] = [Self::Cq, Self::Progress, Self::History];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cq => "cq",
            Self::Progress => "progress",
            Self::History => "history",
        }
    }

    /// The JSON in `stored`, provided that it is what was written for this id.
    pub fn verified<'a>(self, id: &str, stored: &'a [u8]) -> Option<&'a [u8]> {
        checksum::verified(&[self.name(), "/", id], stored)
    }

    fn encode(self, id: &str, value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
        checksum::seal(&[self.name(), "/", id], value)
    }

    fn decode<T: DeserializeOwned>(self, id: &str, stored: &[u8]) -> Result<T, String> {
        let Some(json) = self.verified(id, stored) else {
            return Err(match stored.strip_prefix(DAMAGED.as_bytes()) {
                Some(cause) => String::from_utf8_lossy(cause).into_owned(),
                None => self.fault("doesn't match its checksum"),
            });
        };
        serde_json::from_slice(json).map_err(|error| match error.is_data() {
            // The checksum holds, so a shim meant every word of it.
            true => format!("a later release of cq-shim wrote it; run that release ({error})"),
            false => self.fault(&format!("can't be read: {error}")),
        })
    }

    fn fault(self, fault: &str) -> String {
        match self {
            Self::Cq => format!("its definition {fault}"),
            Self::Progress | Self::History => format!("its {} {fault}", self.name()),
        }
    }
}

/// Generic, so that writing can borrow what reading owns.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Cq<D, S> {
    definition: D,
    token: Token,
    state: State,
    steering: S,
}

pub(super) fn cq(entry: &Entry) -> Result<Vec<u8>, StoreError> {
    // Taken apart so that a new field can't be left out unnoticed.
    let Entry {
        definition,
        token,
        state,
        progress: _,
        steering,
    } = entry;
    let cq = Cq {
        definition,
        token: *token,
        state: *state,
        steering,
    };
    Part::Cq.encode(&definition.id, &cq)
}

pub(super) fn progress(id: &str, progress: &Progress) -> Result<Vec<u8>, StoreError> {
    Part::Progress.encode(id, progress)
}

pub(super) fn history(id: &str, history: &History) -> Result<Vec<u8>, StoreError> {
    Part::History.encode(id, history)
}

/// Every part that a store needs to load as `contents`, with its id.
pub(super) fn all(
    contents: &Contents,
) -> impl Iterator<Item = (Part, &str, Result<Vec<u8>, StoreError>)> {
    let entries = contents.entries.iter().flat_map(|entry| {
        let id = entry.definition.id.as_str();
        let progress = progress(id, &entry.progress);
        [(Part::Cq, id, cq(entry)), (Part::Progress, id, progress)]
    });
    let damaged = contents.damaged.iter().map(|(id, cause)| {
        let stand_in = format!("{DAMAGED}{cause}").into_bytes();
        (Part::Cq, id.as_str(), Ok(stand_in))
    });
    let histories = contents.histories.iter();
    let histories = histories.map(|(id, runs)| (Part::History, id.as_str(), history(id, runs)));
    entries.chain(damaged).chain(histories)
}

/// Puts CQs together from their parts, and keeps no second copy of any.
#[derive(Default)]
pub(super) struct Loader {
    /// Each has a stand-in for its progress until `has_progress` says otherwise.
    entries: Vec<Entry>,
    has_progress: Vec<bool>,
    damaged: BTreeMap<String, String>,
    histories: BTreeMap<String, History>,
}

impl Loader {
    /// Takes all parts of one kind, in any order, before the next kind of [`Part::ALL`].
    pub fn add(&mut self, part: Part, id: &str, stored: &[u8]) {
        let added = match part {
            Part::Cq => part.decode(id, stored).map(|cq| self.add_cq(cq)),
            Part::Progress => match self.position(id) {
                Some(at) => part.decode(id, stored).map(|progress| {
                    (self.entries[at].progress, self.has_progress[at]) = (progress, true);
                }),
                None => Err(Part::Cq.fault("is missing")),
            },
            Part::History => {
                if self.is_whole(id)
                    && let Ok(history) = part.decode(id, stored)
                {
                    self.histories.insert(id.to_owned(), history);
                }
                Ok(())
            }
        };
        if let Err(cause) = added {
            self.damaged.entry(id.to_owned()).or_insert(cause);
        }
    }

    pub fn finish(mut self) -> Contents {
        self.sort_once();
        let mut damaged = std::mem::take(&mut self.damaged);
        // A flipped bit can give a part the id of a CQ that has all of its own.
        damaged.retain(|id, _| !self.is_whole(id));
        let mut has_progress = self.has_progress.into_iter();
        self.entries.retain(|entry| {
            let is_whole = has_progress.next() == Some(true);
            if !is_whole {
                let cause = damaged.entry(entry.definition.id.clone());
                cause.or_insert_with(|| Part::Progress.fault("is missing"));
            }
            is_whole
        });
        Contents {
            entries: self.entries,
            damaged,
            histories: self.histories,
            last_revision: 0,
        }
    }

    fn add_cq(&mut self, cq: Cq<Definition, Steering>) {
        self.entries.push(Entry {
            definition: cq.definition,
            token: cq.token,
            state: cq.state,
            progress: Progress::at(Index(0)),
            steering: cq.steering,
        });
    }

    fn is_whole(&mut self, id: &str) -> bool {
        self.position(id).is_some_and(|at| self.has_progress[at])
    }

    fn position(&mut self, id: &str) -> Option<usize> {
        self.sort_once();
        let order = |entry: &Entry| entry.definition.id.as_str().cmp(id);
        self.entries.binary_search_by(order).ok()
    }

    fn sort_once(&mut self) {
        if self.has_progress.len() < self.entries.len() {
            (self.entries).sort_unstable_by(|a, b| a.definition.id.cmp(&b.definition.id));
            self.has_progress.resize(self.entries.len(), false);
        }
    }
}

pub(super) fn taken(id: &str) -> StoreError {
    StoreError::Failed(format!("the catalog already has a CQ {id:?}"))
}

pub(super) fn absent(id: &str) -> StoreError {
    StoreError::Failed(format!("the catalog has no CQ {id:?}"))
}
