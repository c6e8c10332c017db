//! Sizes each CQ's comparisons by how long the earlier ones took, and how many values they had.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cq::{Check, TimeRange};
use crate::engine::checks::{CELLS_MAX, CheckError, Comparison};
use crate::engine::job::growth;
use crate::engine::key::JobKey;

/// For the comparisons of all a CQ's devices, or of a few that have changed.
#[derive(Default)]
pub struct Sizes(BTreeMap<(JobKey, bool), Size>);

#[derive(Default)]
struct Size {
    /// The time that one may cover.
    ticks: i64,
    /// How long the last one took that couldn't be split.
    least: Duration,
}

fn ticks(check: &Check) -> i64 {
    check.periods.end.0.saturating_sub(check.periods.start.0)
}

impl Sizes {
    /// With all devices it starts at none, which means one window.
    pub fn span_ticks(&self, key: (JobKey, bool), periods: &TimeRange) -> i64 {
        let first = if key.1 {
            periods.end.0.saturating_sub(periods.start.0)
        } else {
            0
        };
        self.0.get(&key).map_or(first, |size| size.ticks)
    }

    pub fn forget(&mut self, key: JobKey) {
        self.0.remove(&(key, false));
        self.0.remove(&(key, true));
    }

    pub fn succeeded(&mut self, key: (JobKey, bool), check: &Check, found: &Comparison) {
        let room = 0.8 * CELLS_MAX as f64 / found.cells as f64;
        let size = self.0.entry(key).or_default();
        if !check.can_split {
            size.least = found.read_time;
        }
        let factor = growth(size.least, found.read_time).min(room);
        let fits = ((ticks(check) as f64 * factor) as i64).max(1);
        size.ticks = if factor < 1.0 {
            fits
        } else {
            fits.max(size.ticks)
        };
    }

    /// Returns whether a smaller one may succeed.
    pub fn split(&mut self, key: (JobKey, bool), check: &Check, error: &CheckError) -> bool {
        let is_split =
            check.can_split && matches!(error, CheckError::Read(error) if error.may_be_size());
        if is_split {
            self.0.entry(key).or_default().ticks = (ticks(check) / 4).max(1);
        }
        is_split
    }
}
