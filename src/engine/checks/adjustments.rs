//! Sets the differences of closed periods beside the adjustments that the log has already.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::{Compare, Comparison, Difference};
use super::values::is_same;
use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, SeriesChanges, TimeRange, ValueChange, Verdict};
use crate::iotdb::ReadError;
use crate::sql;

impl Checker {
    pub(super) async fn find_adjustments(
        &self,
        compare: &Compare,
        found: &mut Comparison,
        is_compared: impl Fn(&Pattern) -> bool,
    ) -> Result<(), CheckError> {
        let logged = (self.log).adjustments(compare.cq.id(), &compare.check.rows, CELLS_MAX);
        let logged = logged
            .await
            .map_err(|error| CheckError::Unwritten(error.to_string()))?;
        let targets = sql::footprint(&compare.cq.definition().query_body).targets;
        for (place, adjustment) in logged.ok_or(ReadError::TooLarge)? {
            let series = Pattern::of(&[&place.1]);
            if is_compared(&series) && found.difference(&series, place.0).is_none() {
                found.withdrawn.insert(place, adjustment);
            // The id may have been another CQ's.
            } else if targets.iter().any(|target| target.overlaps(&series)) {
                found.adjustments.insert(place, adjustment);
            }
        }
        Ok(())
    }
}

impl Comparison {
    fn difference(&self, series: &Pattern, time: Timestamp) -> Option<&Difference> {
        let place = self.series.binary_search_by(|one| one.name.cmp(series));
        let all = &self.series[place.ok()?].differences;
        Some(&all[all.binary_search_by_key(&time, |one| one.time).ok()?])
    }

    fn adjusted(&self) -> impl Iterator<Item = (&Pattern, &Difference)> {
        let all = (self.series.iter())
            .flat_map(|series| series.differences.iter().map(|one| (&series.name, one)));
        all.filter(|(_, one)| one.verdict == Verdict::Adjust)
    }

    /// The adjustments and the withdrawals in `times` that the log lacks.
    pub fn new_adjustments(&self, times: &TimeRange) -> Vec<SeriesChanges> {
        let is_logged = |series: &Pattern, one: &Difference| {
            (self.adjustments.get(&(one.time, series.to_string()))).is_some_and(|old| {
                old.billed.is_identical(&one.stored)
                    && (old.right == one.right || is_same(&old.right, &one.right, false))
            })
        };
        let new = self
            .adjusted()
            .filter(|(series, one)| !is_logged(series, one));
        let new = new.map(|(series, one)| (series.as_str(), one.time, &one.stored, &one.right));
        let withdrawn = (self.withdrawn.iter())
            .map(|((time, series), old)| (series.as_str(), *time, &old.billed, &old.billed));
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (series, time, old, new) in new.chain(withdrawn).filter(|one| times.contains(&one.1)) {
            let (old, new) = (old.clone(), new.clone());
            all.entry(series).or_default().push(ValueChange {
                time,
                old,
                new,
                is_held: true,
            });
        }
        let all = all.into_iter().map(|(series, mut changes)| {
            changes.sort_by_key(|one| one.time);
            SeriesChanges {
                series: series.to_owned(),
                changes,
            }
        });
        all.collect()
    }

    /// The time of each adjustment that stands once the new ones are logged, in order.
    pub fn adjusted_times(&self) -> Vec<Timestamp> {
        let logged = (self.adjustments.keys()).map(|(time, series)| (*time, series.as_str()));
        let found = (self.adjusted()).map(|(series, one)| (one.time, series.as_str()));
        let all = BTreeSet::from_iter(logged.chain(found));
        all.into_iter().map(|(time, _)| time).collect()
    }
}
