//! Groups that go by tags. A series can lack its tag, or have had another.

use super::comparison::Comparison;
use super::computed::{Rows, Target};
use super::schema::Schema;
use crate::cq::Verdict;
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

/// A series without a tag may have had one when the rows were written.
pub(super) fn hold_shrunk(found: &mut Comparison) {
    let all = found.series.iter_mut().flat_map(|one| &mut one.differences);
    for one in all.filter(|one| one.shrinkage() > Some(0.0)) {
        one.verdict = Verdict::Hold;
    }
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
