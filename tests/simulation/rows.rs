//! What the DataNodes hold, and how each row came about.

use std::collections::BTreeMap;

use crate::excuses::Excuse;
use crate::kinds::{RAW, SERIES, Times};
use crate::source::Source;

/// Why a query has not seen all the points of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The shim knew of the TTL that removed them.
    KnownTtl,
    /// A purge did, or a TTL that the shim had no time to learn of.
    Removal,
    /// The login may not read them, or their DataNode is away.
    Hidden,
    /// The replica that answered was behind.
    Lag,
    /// It lost them in a crash, and the other one has them.
    Loss,
}

/// What was last computed for one time of one target. It may have no value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    pub value: Option<i64>,
    /// The CQ whose query gave it. An imported value, or one that was put back, has none.
    pub cq: Option<usize>,
    pub price: i64,
    /// Where the query's range began.
    pub from: i64,
    /// How far it was computed.
    pub until: i64,
    /// The true time at which the source was read.
    pub seen_at: i64,
    pub lack: Option<Lack>,
    pub is_filled: bool,
    /// A refresh cut it where no window ends.
    pub is_refresh: bool,
    pub is_imported: bool,
    /// A TTL that has since changed has removed it.
    pub is_removed: bool,
    /// The number of the call or the statement that wrote it.
    pub write: u64,
    /// With the true time at which it arose.
    pub excuse: Option<(Excuse, i64)>,
}

impl Row {
    /// How far its points had come.
    pub fn reach(&self) -> i64 {
        self.until.min(self.seen_at + 1)
    }

    pub fn is_early(&self) -> bool {
        self.reach() < self.until
    }
}

/// One time in one target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub row: Row,
    pub flushed: Row,
    /// How many calls had been sent when the store first had its period as final.
    pub final_since: Option<u64>,
    /// The highest number of a write to it.
    pub last_write: u64,
    /// A write went over the row of one that was sent after it.
    pub is_overtaken: bool,
    /// The store never heard of the call that wrote its value, only of a later one that left it.
    pub is_unrecorded: bool,
    /// When a crash, a TTL or a write that no shim waited for last changed it, in true time.
    pub disturbed_at: Option<i64>,
}

pub struct Rows {
    pub source: Source,
    /// By series. That of the source is empty.
    pub targets: [BTreeMap<i64, Cell>; SERIES.len()],
    pub ttls_ms: [Option<i64>; SERIES.len()],
}

impl Rows {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            targets: Default::default(),
            ttls_ms: Default::default(),
        }
    }

    pub fn cell(&self, series: usize, time: i64) -> Cell {
        self.targets[series].get(&time).copied().unwrap_or_default()
    }

    /// The points of a series at the true time `now`, as if none had ever been removed.
    pub fn whole(&self, series: usize, times: &Times, now: i64) -> Vec<(i64, i64)> {
        if series == RAW {
            let end = times.end.min(now + 1);
            return self.source.points(&(times.start.min(end)..end), now);
        }
        let cells = self.targets[series].range(times.clone());
        Vec::from_iter(cells.filter_map(|(time, cell)| Some((*time, cell.row.value?))))
    }

    /// Those that a query finds.
    pub fn visible(&self, series: usize, times: &Times, now: i64) -> Vec<(i64, i64)> {
        let mut points = self.whole(series, times, now);
        points.retain(|(time, _)| !self.is_hidden(series, *time, now));
        points
    }

    pub fn is_hidden(&self, series: usize, time: i64, now: i64) -> bool {
        let is_removed = match self.targets[series].get(&time) {
            Some(cell) => cell.row.is_removed,
            None => series == RAW && self.source.is_removed(time),
        };
        is_removed || self.has_expired(series, time, now)
    }

    /// What a query finds at one time of a target.
    pub fn stored(&self, series: usize, time: i64, now: i64) -> Option<i64> {
        (self.cell(series, time).row.value).filter(|_| !self.is_hidden(series, time, now))
    }

    pub fn has_expired(&self, series: usize, time: i64, now: i64) -> bool {
        self.ttls_ms[series].is_some_and(|ms| time < now - ms)
    }

    /// What has expired doesn't come back.
    pub fn set_ttl(&mut self, series: usize, ms: Option<i64>, now: i64) {
        let Some(old_ms) = std::mem::replace(&mut self.ttls_ms[series], ms) else {
            return;
        };
        if series == RAW {
            self.source.remove_before(now - old_ms);
        }
        for (_, cell) in self.targets[series].range_mut(..now - old_ms) {
            (cell.row.is_removed, cell.flushed.is_removed) = (true, true);
            cell.disturbed_at = Some(now);
        }
    }

    pub fn flush(&mut self, series: usize) {
        (self.targets[series].values_mut()).for_each(|cell| cell.flushed = cell.row);
    }
}
