//! The past windows that an operator can name. They may precede BOUNDARY.

use std::ops::Range;

use super::{Cq, Invalid, TimeRange};
use crate::calendar::{Index, Occurrence, Schedule, Timestamp};

/// The most windows that are ever gone through one by one to answer a request.
pub const WINDOWS_MAX: u64 = 100_000;
/// The most that one backfill takes, where they can be counted without that.
const NUMBERED_WINDOWS_MAX: u64 = 100_000_000;

/// In order.
#[derive(Clone, Debug)]
pub enum Windows {
    Numbered(Schedule, Range<u64>),
    /// Those whose edges step back near a month's end.
    Listed(Vec<Occurrence>),
}

impl Windows {
    pub fn count(&self) -> u64 {
        match self {
            Self::Numbered(_, indexes) => indexes.end.saturating_sub(indexes.start),
            Self::Listed(all) => all.len() as u64,
        }
    }

    fn get(&self, place: u64) -> Option<Occurrence> {
        match self {
            Self::Numbered(schedule, indexes) => (place < self.count())
                .then(|| schedule.occurrence(Index(indexes.start + place)).ok())?,
            Self::Listed(all) => all.get(place as usize).copied(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Occurrence> {
        (0..self.count()).filter_map(|place| self.get(place))
    }

    pub fn last(&self) -> Option<Occurrence> {
        self.get(self.count().checked_sub(1)?)
    }

    /// From the earliest start to the latest end.
    pub fn times(&self) -> Option<TimeRange> {
        Some(match self {
            Self::Numbered(..) => self.get(0)?.start..self.last()?.end,
            Self::Listed(all) => {
                let starts = all.iter().map(|one| one.start);
                starts.min()?..all.iter().map(|one| one.end).max()?
            }
        })
    }

    pub fn without_first(self, count: u64) -> Self {
        match self {
            Self::Numbered(schedule, all) => Self::Numbered(schedule, all.start + count..all.end),
            Self::Listed(all) => Self::Listed(all.into_iter().skip(count as usize).collect()),
        }
    }

    pub fn starting_before(&self, time: Timestamp) -> Self {
        match self {
            Self::Numbered(schedule, all) => {
                let later = schedule.first_starting_from(time);
                let end = later.map_or(all.end, |index| index.0.min(all.end));
                Self::Numbered(schedule.clone(), all.start..end)
            }
            Self::Listed(_) => Self::Listed(self.iter().filter(|one| one.start < time).collect()),
        }
    }
}

impl Cq {
    /// The windows that lie wholly inside `[from, to)`.
    pub fn windows_within(&self, from: Timestamp, to: Timestamp) -> Result<Windows, Invalid> {
        let schedule = self.schedule().reaching_back_to(from);
        let indexes = schedule.windows_within(from, to)?;
        self.check_count(indexes.end.saturating_sub(indexes.start))?;
        if !schedule.is_trailing() {
            return numbered(schedule, indexes);
        }
        let windows = indexes.map(|index| schedule.occurrence(Index(index)));
        let mut windows = windows.collect::<Result<Vec<_>, _>>()?;
        windows.retain(|window| window.start >= from && window.end <= to);
        Ok(Windows::Listed(windows))
    }

    /// The last `count` windows that end by `to`.
    pub fn latest_windows(&self, count: u64, to: Timestamp) -> Result<Windows, Invalid> {
        self.check_count(count)?;
        let schedule = self.schedule().reaching_back_to(to).with_earlier(count);
        let indexes = schedule.windows_within(Timestamp(i64::MIN), to)?;
        if !schedule.is_trailing() {
            return numbered(schedule, indexes.end.saturating_sub(count)..indexes.end);
        }
        let mut windows = Vec::new();
        for index in indexes.rev() {
            if windows.len() as u64 == count {
                break;
            }
            let window = schedule.occurrence(Index(index))?;
            windows.extend(Some(window).filter(|window| window.end <= to));
        }
        windows.reverse();
        Ok(Windows::Listed(windows))
    }

    fn check_count(&self, count: u64) -> Result<(), Invalid> {
        let most = match self.schedule().is_trailing() {
            true => WINDOWS_MAX,
            false => NUMBERED_WINDOWS_MAX,
        };
        match count <= most {
            true => Ok(()),
            false => Err(Invalid::TooManyWindows(most)),
        }
    }
}

/// If both ends can be represented, so can all between.
fn numbered(schedule: Schedule, indexes: Range<u64>) -> Result<Windows, Invalid> {
    for index in indexes
        .clone()
        .next()
        .into_iter()
        .chain(indexes.clone().next_back())
    {
        schedule.occurrence(Index(index))?;
    }
    Ok(Windows::Numbered(schedule, indexes))
}
