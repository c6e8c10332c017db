//! Notices when `recheck` changes one value again and again. Only it asks for revisions without end.

use std::collections::BTreeMap;

use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange, Value};
use crate::engine::key::JobKey;

/// The same change doesn't stay after so many tries, so something undoes it.
const SAME_CHANGES_MAX: u32 = 2;
/// A value that has had so many others in a row comes from a query that gives a new one each time.
const CHANGES_MAX: u32 = 100;
/// The values of one CQ that are remembered. Several periods may take turns.
const VALUES_MAX: usize = 64;

/// The first value that a revision changes, and its new value.
pub type FirstChange = (Pattern, Timestamp, Value);

struct Repeat {
    change: FirstChange,
    same_changes: u32,
    changes: u32,
}

impl Repeat {
    fn has_place_of(&self, change: &FirstChange) -> bool {
        (&self.change.0, self.change.1) == (&change.0, change.1)
    }
}

/// Each CQ's latest come last.
#[derive(Default)]
pub struct Repeats(BTreeMap<JobKey, Vec<Repeat>>);

impl Repeats {
    pub fn forget(&mut self, key: JobKey) {
        self.0.remove(&key);
    }

    /// How often in a row this change, and any change of this value, has been made.
    fn counts(&self, key: JobKey, change: &FirstChange) -> (u32, u32) {
        let last = (self.0.get(&key).into_iter().flatten()).find(|one| one.has_place_of(change));
        let same = last.filter(|last| last.change == *change);
        (
            same.map_or(0, |last| last.same_changes),
            last.map_or(0, |last| last.changes),
        )
    }

    pub fn note(&mut self, key: JobKey, change: FirstChange) {
        let (same, any) = self.counts(key, &change);
        let all = self.0.entry(key).or_default();
        all.retain(|one| !one.has_place_of(&change));
        all.push(Repeat {
            change,
            same_changes: same + 1,
            changes: any + 1,
        });
        all.drain(..all.len().saturating_sub(VALUES_MAX));
    }

    /// These periods were found right, so their values have followed the source and not chance.
    pub fn confirm(&mut self, key: JobKey, periods: &TimeRange) {
        let all = self.0.get_mut(&key).into_iter().flatten();
        all.filter(|one| periods.contains(&one.change.1))
            .for_each(|one| one.changes = 0);
    }

    pub fn is_endless(&self, key: JobKey, change: &FirstChange) -> bool {
        let (same, any) = self.counts(key, change);
        same >= SAME_CHANGES_MAX || any >= CHANGES_MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_never_stays_or_never_ends_is_noticed() {
        let change = |time, value| (Pattern::everything(), Timestamp(time), Value::Int(value));
        let tries = |next: &dyn Fn(i64) -> FirstChange| {
            let mut repeats = Repeats::default();
            (0..1_000).find(|n| {
                let is_endless = repeats.is_endless(JobKey(1), &next(*n));
                repeats.note(JobKey(1), next(*n));
                is_endless
            })
        };
        assert_eq!(tries(&|_| change(0, 7)), Some(2));
        assert_eq!(tries(&|n| change(0, n)), Some(100));
        assert_eq!(tries(&|n| change(n % 2, 7)), Some(4));
        assert_eq!(tries(&|n| change(n, 7)), None);
    }

    #[test]
    fn a_value_that_is_right_between_its_changes_may_change_for_ever() {
        let mut repeats = Repeats::default();
        for value in 0..1_000 {
            let change = (Pattern::everything(), Timestamp(0), Value::Int(value));
            assert!(!repeats.is_endless(JobKey(1), &change));
            repeats.note(JobKey(1), change);
            repeats.confirm(JobKey(1), &(Timestamp(0)..Timestamp(1)));
        }
    }
}
