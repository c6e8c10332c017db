//! The past windows that an operator can name. They may precede BOUNDARY.

use std::ops::Range;

use super::work::cut;
use super::{ALL_TIME, Cq, Invalid, TimeRange};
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
    /// Those of several schedules, each cut to the time that it has.
    Pieces(Vec<(Windows, TimeRange)>),
}

impl Windows {
    pub fn count(&self) -> u64 {
        match self {
            Self::Numbered(_, indexes) => indexes.end.saturating_sub(indexes.start),
            Self::Listed(all) => all.len() as u64,
            Self::Pieces(pieces) => pieces.iter().map(|(windows, _)| windows.count()).sum(),
        }
    }

    fn get(&self, mut place: u64) -> Option<Occurrence> {
        match self {
            Self::Numbered(schedule, indexes) => (place < self.count())
                .then(|| schedule.occurrence(Index(indexes.start + place)).ok())?,
            Self::Listed(all) => all.get(place as usize).copied(),
            Self::Pieces(pieces) => pieces.iter().find_map(|(windows, bounds)| {
                let found = windows.get(place).map(|window| cut(window, bounds));
                place = place.saturating_sub(windows.count());
                found
            }),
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
            Self::Numbered(..) | Self::Pieces(_) => self.get(0)?.start..self.last()?.end,
            Self::Listed(all) => {
                let starts = all.iter().map(|one| one.start);
                starts.min()?..all.iter().map(|one| one.end).max()?
            }
        })
    }

    pub fn without_first(self, mut count: u64) -> Self {
        match self {
            Self::Numbered(schedule, all) => Self::Numbered(schedule, all.start + count..all.end),
            Self::Listed(all) => Self::Listed(all.into_iter().skip(count as usize).collect()),
            Self::Pieces(pieces) => Self::Pieces(Vec::from_iter(pieces.into_iter().map(
                |(windows, bounds)| {
                    let dropped = count.min(windows.count());
                    count -= dropped;
                    (windows.without_first(dropped), bounds)
                },
            ))),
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
            Self::Pieces(pieces) => {
                let early = pieces.iter().filter(|(_, bounds)| bounds.start < time);
                let early = early.map(|(all, bounds)| (all.starting_before(time), bounds.clone()));
                Self::Pieces(early.collect())
            }
        }
    }

    /// Without those of one schedule that end by `time`.
    fn ending_after(self, time: Timestamp) -> Self {
        let ended = match &self {
            Self::Numbered(schedule, all) => (schedule.first_ending_after(time))
                .map_or(all.end, |index| index.0.min(all.end))
                .saturating_sub(all.start),
            _ => self.iter().take_while(|one| one.end <= time).count() as u64,
        };
        self.without_first(ended)
    }
}

impl Cq {
    /// The windows that lie wholly inside `[from, to)`.
    pub fn windows_within(&self, from: Timestamp, to: Timestamp) -> Result<Windows, Invalid> {
        if self.bounds == ALL_TIME {
            return self.own_windows_within(from, to);
        } else if from < self.unrunnable().end {
            return Err(Invalid::Unrunnable);
        }
        let mut pieces = Vec::new();
        for piece in self
            .pieces()
            .filter(|one| one.bounds.start < to && from < one.bounds.end)
        {
            let leading =
                (from <= piece.bounds.start).then(|| piece.start_of_window_at(piece.bounds.start));
            let (from, to) = (
                leading.flatten().unwrap_or(from),
                piece.own_until(to).unwrap_or(to),
            );
            let windows = piece.own_windows_within(from, to)?;
            pieces.push((
                windows.ending_after(piece.bounds.start),
                piece.bounds.clone(),
            ));
        }
        Ok(Windows::Pieces(pieces))
    }

    /// The last `count` windows that end by `to`.
    pub fn latest_windows(&self, mut count: u64, to: Timestamp) -> Result<Windows, Invalid> {
        if self.bounds == ALL_TIME {
            return self.own_latest_windows(count, to);
        }
        let mut pieces = Vec::new();
        for piece in self.pieces().rev().filter(|one| one.bounds.start < to) {
            let windows = piece.own_latest_windows(count, piece.own_until(to).unwrap_or(to))?;
            let windows = windows.ending_after(piece.bounds.start);
            count -= windows.count();
            pieces.insert(0, (windows, piece.bounds.clone()));
        }
        match count > 0 && !self.unrunnable().is_empty() {
            true => Err(Invalid::Unrunnable),
            false => Ok(Windows::Pieces(pieces)),
        }
    }

    /// The windows from the one that holds `time` back to the oldest, each without the time
    /// that the one before it had. `count` of them can be relied on.
    pub fn windows_back(&self, time: Timestamp, count: u64) -> impl Iterator<Item = Occurrence> {
        let pieces = self.pieces().rev();
        (pieces.filter(move |piece| piece.bounds.start <= time)).flat_map(move |piece| {
            let time = time.min(Timestamp(piece.bounds.end.0 - 1));
            let schedule = piece.schedule().reaching_back_to(time).with_earlier(count);
            let last = schedule.first_ending_after(time).map_or(0, |index| index.0);
            let windows = (1..=last)
                .rev()
                .take(count as usize)
                .map_while(move |index| {
                    let mut window = schedule.occurrence(Index(index)).ok()?;
                    window.start = window.start.max(schedule.end_before(window.index).ok()?);
                    (window.end > piece.bounds.start).then(|| cut(window, &piece.bounds))
                });
            windows.filter(|window| window.start < window.end)
        })
    }

    /// The start of the first window that ends after `time`.
    fn start_of_window_at(&self, time: Timestamp) -> Option<Timestamp> {
        let schedule = self.schedule().reaching_back_to(time);
        Some(
            (schedule
                .occurrence(schedule.first_ending_after(time)?)
                .ok()?)
            .start,
        )
    }

    fn own_windows_within(&self, from: Timestamp, to: Timestamp) -> Result<Windows, Invalid> {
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

    fn own_latest_windows(&self, count: u64, to: Timestamp) -> Result<Windows, Invalid> {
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
