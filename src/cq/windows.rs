//! The past windows that an operator can name. They may precede BOUNDARY.

use super::{Cq, Invalid};
use crate::calendar::{Index, Occurrence, Timestamp};

/// The most windows that one backfill takes.
pub const WINDOWS_MAX: u64 = 100_000;

impl Cq {
    /// The windows that lie wholly inside `[from, to)`, in order.
    pub fn windows_within(
        &self,
        from: Timestamp,
        to: Timestamp,
    ) -> Result<Vec<Occurrence>, Invalid> {
        let schedule = self.schedule().reaching_back_to(from);
        let indexes = schedule.windows_within(from, to)?;
        if indexes.end.saturating_sub(indexes.start) > WINDOWS_MAX {
            return Err(Invalid::TooManyWindows);
        }
        let windows = indexes.map(|index| schedule.occurrence(Index(index)));
        let mut windows = windows.collect::<Result<Vec<_>, _>>()?;
        windows.retain(|window| window.start >= from && window.end <= to);
        Ok(windows)
    }

    /// The last `count` windows that end by `to`, in order.
    pub fn latest_windows(&self, count: u64, to: Timestamp) -> Result<Vec<Occurrence>, Invalid> {
        if count > WINDOWS_MAX {
            return Err(Invalid::TooManyWindows);
        }
        let schedule = self.schedule().reaching_back_to(to).with_earlier(count);
        let mut windows = Vec::new();
        for index in schedule.windows_within(Timestamp(i64::MIN), to)?.rev() {
            if windows.len() as u64 == count {
                break;
            }
            let window = schedule.occurrence(Index(index))?;
            windows.extend(Some(window).filter(|window| window.end <= to));
        }
        windows.reverse();
        Ok(windows)
    }
}
