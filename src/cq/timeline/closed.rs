//! What closing, reopening and adjustments do to a timeline.

use super::state::{Adjusted, PeriodState, Timeline};
use super::{Fact, Reason};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, TimeRange, overlap};

/// Beyond so many periods with adjustments, neighbours share a count.
const ADJUSTED_MAX: usize = 1_024;

impl Timeline {
    pub(super) fn close(&mut self, until: Timestamp) {
        let closed = ALL_TIME.start..until;
        // FORCE has closed these. What is wrong with their rows becomes an adjustment.
        let states = self.periods.within(&closed);
        let wrong =
            states.filter(|(_, state)| matches!(state, PeriodState::Wrong | PeriodState::Held));
        for (periods, _) in Vec::from_iter(wrong) {
            self.periods.set(&periods, PeriodState::Done);
            self.apply(Fact::Owed(periods, Reason::Repair.into()));
        }
        if !closed.is_empty() {
            self.apply(Fact::Acknowledged(closed));
        }
        for one in self.adjusted().to_vec() {
            // Only a login can repair, and a backfill needs none.
            let state = match one.values {
                0 => PeriodState::Skipped,
                _ => PeriodState::Wrong,
            };
            let reopened = one.periods.start.max(until)..one.periods.end;
            self.periods.set(&reopened, state);
        }
        if let Some(context) = &mut self.context {
            context.adjusted.retain_mut(|one| {
                one.periods.end = one.periods.end.min(until);
                !one.periods.is_empty()
            });
        }
    }

    /// `found` has all the adjustments of the `compared` periods.
    pub(super) fn adjust(&mut self, compared: &TimeRange, found: Vec<Adjusted>) {
        let all = &mut self.context.get_or_insert_default().adjusted;
        all.retain(|old| old.periods.start < compared.start || compared.end < old.periods.end);
        for new in found {
            let place = all.partition_point(|old| old.periods.end <= new.periods.start);
            let shared =
                (all.get_mut(place)).filter(|old| overlap(&old.periods, &new.periods).is_some());
            match shared {
                Some(old) => old.values = old.values.max(new.values),
                None => all.insert(place, new),
            }
        }
        // Halving keeps this linear.
        while all.len() > ADJUSTED_MAX {
            let pairs = all.chunks(2).map(|pair| Adjusted {
                periods: pair[0].periods.start..pair[pair.len() - 1].periods.end,
                values: pair.iter().map(|one| one.values).sum(),
            });
            *all = pairs.collect();
        }
    }
}
