//! Cuts an entry by time into pages that fit.

use super::columns::PAGE_VALUES_MAX;
use super::page::{Draft, PAGE_BYTES_MAX};
use crate::calendar::Timestamp;
use crate::cq::{LogEntry, RowPeriods, TimeRange, ValueChange, overlap};
use crate::store::StoreError;

/// A change, with its time and the position of its series.
type Cell<'a> = (Timestamp, usize, &'a ValueChange);

pub(super) fn count_values(entry: &LogEntry) -> usize {
    entry.series.iter().map(|one| one.changes.len()).sum()
}

pub(super) fn into_pages(entry: &LogEntry, log: u32) -> Result<Vec<Vec<u8>>, StoreError> {
    let count = count_values(entry);
    if count <= PAGE_VALUES_MAX
        && let Some(page) = whole(entry).encode(entry, log)?
    {
        return Ok(vec![page]);
    }
    let mut cells = Vec::with_capacity(count);
    for (at, series) in entry.series.iter().enumerate() {
        cells.extend((series.changes.iter()).map(|change| (change.time, at, change)));
    }
    cells.sort_by_key(|(time, ..)| *time);

    let periods = RowPeriods::new(entry);
    let (mut pages, mut rest, mut values_max) = (Vec::new(), &cells[..], PAGE_VALUES_MAX);
    let mut start = entry.periods.start;
    loop {
        let (taken, left) = rest.split_at(length_of_page(rest, values_max));
        let end = (left.first()).map_or(entry.periods.end, |(time, ..)| periods.of(*time).start);
        match part(entry, &periods, taken, start..end).encode(entry, log)? {
            Some(page) => pages.push(page),
            None if taken.len() > 1 => {
                values_max = taken.len() / 2;
                continue;
            }
            None => return Err(too_large(entry, taken.first())),
        }
        if left.is_empty() {
            return Ok(pages);
        }
        (rest, start) = (left, end);
        values_max = PAGE_VALUES_MAX.min(values_max + values_max.div_ceil(8));
    }
}

/// The values of one time stay together if they can.
fn length_of_page(cells: &[Cell], values_max: usize) -> usize {
    let Some((left_out, ..)) = cells.get(values_max) else {
        return cells.len();
    };
    match cells.partition_point(|(time, ..)| time < left_out) {
        0 => values_max,
        length => length,
    }
}

fn whole(entry: &LogEntry) -> Draft<'_> {
    let series = entry.series.iter().filter(|one| !one.changes.is_empty());
    Draft {
        periods: entry.periods.clone(),
        row_periods: entry.row_periods.clone(),
        series: (series.map(|one| (one.series.as_str(), one.changes.iter().collect()))).collect(),
    }
}

/// It covers `share` at least, so that the pages together cover the entry's periods.
fn part<'a>(
    entry: &'a LogEntry,
    periods: &RowPeriods,
    cells: &[Cell<'a>],
    share: TimeRange,
) -> Draft<'a> {
    let (mut hull, mut row_periods) = (share, Vec::new());
    for same_time in cells.chunk_by(|a, b| a.0 == b.0) {
        let time = same_time[0].0;
        let period = periods.of(time);
        hull = hull.start.min(period.start)..hull.end.max(period.end);
        if entry.periods.contains(&time) {
            hull = hull.start.min(time)..hull.end.max(Timestamp(time.0 + 1));
        }
        row_periods.push(period.clone());
    }
    row_periods.dedup();
    let mut cells = cells.to_vec();
    cells.sort_by_key(|(_, series, _)| *series);
    let series = cells.chunk_by(|a, b| a.1 == b.1).map(|cells| {
        let changes = cells.iter().map(|(.., change)| *change);
        (entry.series[cells[0].1].series.as_str(), changes.collect())
    });
    Draft {
        periods: overlap(&hull, &entry.periods).unwrap_or(entry.periods.clone()),
        row_periods,
        series: series.collect(),
    }
}

fn too_large(entry: &LogEntry, cell: Option<&Cell>) -> StoreError {
    let what = match cell {
        Some((time, at, _)) => format!("the change of {} at {}", entry.series[*at].series, time.0),
        None => format!("an entry of CQ {:.100}", entry.cq),
    };
    StoreError::Failed(format!(
        "{what} is too large for the change log, whose pages hold {PAGE_BYTES_MAX} bytes"
    ))
}
