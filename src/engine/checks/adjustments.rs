//! Sets the differences of closed periods beside the adjustments that the log has already.

use std::collections::{BTreeMap, BTreeSet};

use super::comparison::{Compare, Comparison, Difference};
use super::values::is_same;
use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, SeriesChanges, TimeRange, Value, ValueChange, Verdict};
use crate::iotdb::ReadError;
use crate::sql;
use crate::store::Adjustments;

fn is_alike(one: &Value, other: &Value) -> bool {
    one == other || is_same(one, other, false)
}

impl Checker {
    /// Those that stand in the compared periods.
    pub(super) async fn adjustments(&self, compare: &Compare) -> Result<Adjustments, CheckError> {
        if !compare.is_closed {
            return Ok(Adjustments::new());
        }
        let logged = (self.log).adjustments(compare.cq.id(), &compare.check.rows, CELLS_MAX);
        let logged = logged
            .await
            .map_err(|error| CheckError::Unwritten(error.to_string()))?;
        let mut logged = logged.ok_or(ReadError::TooLarge)?;
        let targets = sql::footprint(&compare.cq.definition().query_body).targets;
        // The id may have been another CQ's.
        logged.retain(|(_, series), _| {
            let series = Pattern::of(&[series]);
            targets.iter().any(|target| target.overlaps(&series))
        });
        Ok(logged)
    }
}

impl Comparison {
    /// An adjustment outlives its points as a row does. So where the source now gives another
    /// figure, the adjusted one counts as stored. `series` must have all that were compared.
    pub(super) fn set_against(&mut self, adjustments: Adjustments) {
        for ((time, name), adjustment) in &adjustments {
            let place = (self.series).binary_search_by(|one| one.name.as_str().cmp(name));
            let Ok(place) = place else { continue };
            let all = &mut self.series[place].differences;
            let place = all.binary_search_by_key(time, |one| one.time);
            let place = place.unwrap_or_else(|place| {
                let as_billed = Difference {
                    time: *time,
                    stored: adjustment.billed.clone(),
                    right: adjustment.billed.clone(),
                    follows_extra: false,
                    verdict: Verdict::Change,
                };
                all.insert(place, as_billed);
                place
            });
            let one = &mut all[place];
            if !is_alike(&adjustment.right, &one.right) {
                let billed = std::mem::replace(&mut one.stored, adjustment.right.clone());
                self.billed.insert((*time, name.clone()), billed);
            }
        }
        self.adjustments = adjustments;
    }

    /// A source that gives the billed value but for rounding has come back to it.
    pub(super) fn round_to_billed(&mut self, is_rounded: impl Fn(&Pattern, &Difference) -> bool) {
        for series in self.series.iter_mut().filter(|_| !self.billed.is_empty()) {
            for one in &mut series.differences {
                if let Some(billed) = self.billed.get(&(one.time, series.name.to_string())) {
                    let stored = billed.clone();
                    if is_rounded(
                        &series.name,
                        &Difference {
                            stored,
                            ..one.clone()
                        },
                    ) {
                        one.right = billed.clone();
                    }
                }
            }
        }
    }

    /// Puts the stored values back once the verdicts are given, and finds the withdrawals.
    pub fn restore_billed(&mut self) {
        for series in self.series.iter_mut().filter(|_| !self.billed.is_empty()) {
            series.differences.retain_mut(|one| {
                let place = (one.time, series.name.to_string());
                let Some(billed) = self.billed.get(&place) else {
                    return true;
                };
                one.stored = billed.clone();
                let is_as_billed = billed.is_identical(&one.right);
                // Nothing differs either where the row was purged with its points.
                let is_purged = series.purged_until > Some(one.time);
                if is_as_billed && one.verdict == Verdict::Adjust && !is_purged {
                    (self.withdrawn).extend(self.adjustments.remove_entry(&place));
                }
                !is_as_billed
            });
        }
        self.series.retain(|one| !one.differences.is_empty());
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
                old.billed.is_identical(&one.stored) && is_alike(&old.right, &one.right)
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
