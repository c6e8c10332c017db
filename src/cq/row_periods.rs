//! Which period each value of a log entry belongs to.

use super::{LogEntry, TimeRange};
use crate::calendar::Timestamp;

pub struct RowPeriods<'a> {
    entry: &'a LogEntry,
    /// In order, and once each.
    times: Vec<Timestamp>,
}

impl<'a> RowPeriods<'a> {
    pub fn new(entry: &'a LogEntry) -> Self {
        let changes = entry.series.iter().flat_map(|series| &series.changes);
        let mut times = Vec::from_iter(changes.map(|change| change.time));
        times.sort();
        times.dedup();
        Self { entry, times }
    }

    /// Sliding periods overlap, so where each time has a period of its own, the order decides.
    pub fn of(&self, time: Timestamp) -> &'a TimeRange {
        let periods = &self.entry.row_periods;
        let at = match periods.len() == self.times.len() {
            true => self.times.binary_search(&time).ok(),
            false => (periods.partition_point(|period| period.start <= time)).checked_sub(1),
        };
        at.map_or(&self.entry.periods, |at| &periods[at])
    }
}
