//! Restricts a call to the local times that its CQ counts.

use super::time_filter::{RANGES_PER_CALL, time_filter};
use super::{Call, Cq, Shape, TimeRange};
use crate::calendar::Timestamp;

impl Cq {
    /// Its time of use inside `times`. There are none if it counts all times.
    pub(super) fn ranges_of_use(&self, times: &TimeRange) -> impl Iterator<Item = TimeRange> {
        let (zone, precision) = (self.schedule().zone(), self.precision());
        let time_of_use = self.definition().time_of_use.iter();
        time_of_use.flat_map(move |one| one.ranges(times, zone, precision))
    }

    /// Where a call for `periods` is to end, if they hold more ranges than a DataNode is quick with.
    pub(super) fn end_of_few_ranges(&self, periods: &TimeRange) -> Option<Timestamp> {
        let surplus = self.ranges_of_use(periods).nth(RANGES_PER_CALL)?;
        let end = (self.period_of(surplus.start).start).max(self.period_of(periods.start).end);
        Some(end).filter(|end| self.has_separate_periods() && *end < periods.end)
    }

    pub(super) fn restrict_to_time_of_use(&self, call: &mut Call) {
        let Some(mut at) = self.filter_at.clone() else {
            return;
        };
        if matches!(self.shape(), Shape::Buckets { durations_at, .. } if durations_at.end <= at.start)
        {
            // A bucket's length has moved it.
            let moved =
                |offset| offset + call.query_body.len() - self.definition().query_body.len();
            at = moved(at.start)..moved(at.end);
        }
        let filter = time_filter(&Vec::from_iter(self.ranges_of_use(&(call.start..call.end))));
        let clause = match &call.query_body[at.clone()] {
            "" => format!(" WHERE {filter} "),
            condition => format!(" ({condition}) AND ({filter}) "),
        };
        call.query_body.replace_range(at, &clause);
    }
}
