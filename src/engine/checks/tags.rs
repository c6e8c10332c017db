//! Groups that go by tags. A series can lack its tag, or have had another.

use super::computed::{Rows, Target};
use super::schema::Schema;
use crate::sql::Mapping;

/// Names the series that are in no group, and what helps.
pub(super) fn untagged(mapping: &Mapping<'_>, sources: &Schema) -> Option<String> {
    mapping.tags().iter().find_map(|key| {
        let mut untagged = sources
            .0
            .iter()
            .filter(|(_, series)| !series.is_tagged(key));
        let subject = match (untagged.next()?.0, untagged.count()) {
            (first, 0) => format!("{first} has"),
            (first, more) => format!("{first} and {more} more series have"),
        };
        Some(format!(
            "{subject} no tag {key}, or its value is NULL, so some points are in no row; set it \
             with ALTER TIMESERIES, and backfill the CQ"
        ))
    })
}

impl Rows {
    /// Adds those of the `existing` targets that no group gives now.
    pub(super) fn add_former_groups(&mut self, existing: Schema) {
        for name in existing.0.into_keys() {
            self.targets.entry(name).or_insert_with(|| Target {
                is_former_group: true,
                ..Target::default()
            });
        }
    }
}
