//! What operators have asked of a CQ since its creation. The stores keep these types as JSON.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Definition, is_default};
use crate::calendar::{Span, Timestamp};

/// The most CQs that one can wait for.
pub const AFTER_MAX: usize = 32;
pub const DELAY_MS_MAX: u64 = 366 * 86_400_000;

/// A new option is a new field, which is left out of the JSON while it has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Steering {
    /// The CQs that must have covered a window before it runs. They are named by id, so that one
    /// can be dropped and created again.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// Whether it ignores the CQs that seem to write what it reads.
    #[serde(skip_serializing_if = "is_default")]
    pub no_inferred: bool,
    /// The pace at which the open window is run ahead of its time.
    #[serde(skip_serializing_if = "is_default")]
    pub refresh_ms: Option<u64>,
    /// How much later than its schedule says each window runs.
    #[serde(skip_serializing_if = "is_default")]
    pub delay_ms: Option<u64>,
    /// From when its history is to be loaded.
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// How far back it verifies and repairs its rows by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub recheck: Option<Span>,
    /// How long after its end a period is closed.
    #[serde(skip_serializing_if = "is_default")]
    pub close_after: Option<Span>,
    /// The first period of its query, if its statement names one.
    #[serde(skip_serializing_if = "is_default")]
    pub effective: Option<Timestamp>,
    /// The ids that it had before, under which the change log has its earlier revisions.
    #[serde(skip_serializing_if = "is_default")]
    pub former_ids: Vec<FormerId>,
    /// When it got its id, if the change log may have had entries by then.
    #[serde(skip_serializing_if = "is_default")]
    pub named: Option<Named>,
    /// Why the shim paused the CQ of its own accord.
    #[serde(skip_serializing_if = "is_default")]
    pub pause_cause: Option<String>,
    /// IoTDB's number for the owner, which a renamed user keeps. It holds in one cluster only.
    #[serde(skip_serializing_if = "is_default")]
    pub user_id: Option<i64>,
    /// It replaces a CQ that the ConfigNode may still have.
    #[serde(skip_serializing_if = "is_default")]
    pub is_taking_over: bool,
    /// The queries that it has replaced, and that periods may still have. Oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_queries: Vec<EarlierQuery>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EarlierQuery {
    /// It is never used twice in one CQ.
    pub number: u32,
    /// With the schedules that it had, and without its statement.
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FormerId {
    pub id: String,
    /// A later revision under that id is another CQ's.
    pub last_revision: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub named: Option<Named>,
}

/// The moment at which a CQ got an id. What was logged under that id before is another CQ's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    pub at: Timestamp,
    pub last_revision: u64,
}

impl Named {
    /// `None` if there has been no revision.
    pub fn new(at: Timestamp, last_revision: u64) -> Option<Self> {
        (last_revision > 0).then_some(Self { at, last_revision })
    }

    /// Neither tells it alone: a clock can step back, and a CQ can follow an older revision.
    pub fn is_after(self, revision: u64, at: Timestamp) -> bool {
        revision <= self.last_revision && at < self.at
    }
}

impl Steering {
    /// Copies what `set` can change.
    pub fn take_options(&mut self, other: &Self) {
        self.after.clone_from(&other.after);
        (self.no_inferred, self.since) = (other.no_inferred, other.since);
        (self.refresh_ms, self.delay_ms) = (other.refresh_ms, other.delay_ms);
        (self.recheck, self.close_after) = (other.recheck, other.close_after);
    }
}

/// A chain of CQs that leads from `id` back to it, given whom each waits for.
pub fn find_cycle<'a>(id: &'a str, after: impl Fn(&str) -> &'a [String]) -> Option<Vec<String>> {
    let mut seen = BTreeSet::new();
    // Not recursive, since a chain can be as long as the catalog.
    let mut chain = vec![(id, after(id).iter())];
    while let Some((_, others)) = chain.last_mut() {
        match others.next() {
            None => drop(chain.pop()),
            Some(other) if other == id => {
                let ids = chain.iter().map(|(id, _)| *id).chain([id]);
                return Some(ids.map(str::to_owned).collect());
            }
            Some(other) if seen.insert(other) => chain.push((other, after(other).iter())),
            Some(_) => {}
        }
    }
    None
}
