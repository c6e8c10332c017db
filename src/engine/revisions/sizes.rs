//! Sizes each CQ's comparisons by how long the earlier ones took, and how many values they had.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cq::{Check, TimeRange};
use crate::engine::checks::{CELLS_MAX, CheckError, Comparison};
use crate::engine::key::JobKey;

/// Short enough that runs soon have the DataNode to themselves again.
const CHECK_TIME: Duration = Duration::from_secs(2);
const GROWTH_MAX: f64 = 64.0;

/// The time that one comparison may cover: of all a CQ's devices, or of a few that have changed.
#[derive(Default)]
pub struct Sizes(BTreeMap<(JobKey, bool), i64>);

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
        self.0.get(&key).copied().unwrap_or(first)
    }

    pub fn forget(&mut self, key: JobKey) {
        self.0.remove(&(key, false));
        self.0.remove(&(key, true));
    }

    pub fn succeeded(&mut self, key: (JobKey, bool), check: &Check, found: &Comparison) {
        let room = 0.8 * CELLS_MAX as f64 / found.cells as f64;
        let factor = CHECK_TIME
            .div_duration_f64(found.read_time)
            .min(room)
            .min(GROWTH_MAX);
        let (fits, next) = (
            ((ticks(check) as f64 * factor) as i64).max(1),
            self.0.entry(key).or_default(),
        );
        *next = if factor < 1.0 { fits } else { fits.max(*next) };
    }

    /// Returns whether a smaller one may succeed.
    pub fn split(&mut self, key: (JobKey, bool), check: &Check, error: &CheckError) -> bool {
        let is_split =
            check.can_split && matches!(error, CheckError::Read(error) if error.may_be_size());
        if is_split {
            self.0.insert(key, (ticks(check) / 4).max(1));
        }
        is_split
    }
}
