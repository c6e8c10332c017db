//! Periods that are owed only for some devices, whose revision leaves the others alone.

use super::Job;
use crate::cq::{Fact, Pattern, PeriodState, Query, Ranges, Reason, Reasons, TimeRange};
use crate::sql;

impl Job {
    /// Marks periods in which the rows of all other devices are as right as they were. Without
    /// any devices, that holds for none.
    pub fn mark_devices(&mut self, periods: TimeRange, reasons: Reasons, devices: &[Pattern]) {
        let timeline = self.timeline();
        let (mut narrowed, mut new) = (
            timeline.narrowed().cloned().unwrap_or_default(),
            Ranges::default(),
        );
        // Only the comparison that has found a period wrong knows all that is wrong there.
        let is_known = |state: PeriodState| {
            state.has_rows() || (state == PeriodState::Wrong && reasons.has(Reason::Repair))
        };
        let known = timeline
            .states()
            .within(&periods)
            .filter(|(_, state)| is_known(*state));
        known.for_each(|(one, _)| new.set(&one, ()));
        timeline
            .owed()
            .iter()
            .for_each(|(owed, _)| new.clear(&owed));
        new.iter()
            .for_each(|(one, ())| narrowed.periods.set(&one, ()));
        narrowed
            .devices
            .extend(devices.iter().map(Pattern::to_string));
        self.mark(periods, reasons);
        if !devices.is_empty()
            && narrowed.devices.len() <= sql::NARROWED_MAX
            && self.cq.has_separate_periods()
        {
            self.apply(Fact::Narrowed(narrowed));
        }
    }

    /// The devices for which these periods are owed. There are none if it may be all.
    pub fn owed_devices(&self, periods: &TimeRange, query: Query) -> Vec<Pattern> {
        let may_narrow = query == Query::Current && periods.start >= self.closed_until();
        let devices = self.timeline().owed_devices(periods).filter(|_| may_narrow);
        devices
            .into_iter()
            .flatten()
            .map(|one| Pattern::of(&[one]))
            .collect()
    }
}
