//! Reads the points that some series have.

use std::collections::BTreeMap;
use std::time::Duration;

use super::devices::DEVICES_MAX;
use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Model, Pattern, TimeRange, Value};
use crate::iotdb::{Read, ReadError, Row, Table};
use crate::sql::{self, MappingError};
use crate::wire::code;

/// A DataNode reserves about 70 KB for each series of a SELECT without ALIGN BY
/// DEVICE, and frees it a second late. A query that finds too little can leave some reserved for good.
const RAW_SERIES_MAX: usize = 64;

/// The points of one series.
pub(super) struct Stored {
    pub data_type: String,
    pub points: Vec<(Timestamp, Value)>,
}

impl Stored {
    fn take(rows: &mut [Row], column: usize, data_type: String) -> Self {
        let points = rows.iter_mut().filter_map(|row| {
            let value = std::mem::replace(&mut row.values[column], Value::Null);
            (value != Value::Null).then_some((Timestamp(row.time), value))
        });
        Self {
            data_type,
            points: points.collect(),
        }
    }
}

#[derive(Default)]
struct Points {
    series: BTreeMap<Pattern, Stored>,
    count: usize,
}

impl Points {
    fn add(&mut self, found: Vec<(Pattern, Stored)>) -> Result<(), ReadError> {
        self.count += found.iter().map(|(_, one)| one.points.len()).sum::<usize>();
        self.series.extend(found);
        match self.count > CELLS_MAX {
            true => Err(ReadError::TooLarge),
            false => Ok(()),
        }
    }
}

/// Some measurements of some devices, in back quotes.
pub(super) struct Selection {
    pub names: Vec<String>,
    pub devices: Vec<String>,
}

impl Selection {
    /// Those that name these series, and no others.
    pub fn of<'a>(series: impl IntoIterator<Item = &'a Pattern>) -> Vec<Self> {
        let mut measurements = BTreeMap::<_, Vec<_>>::new();
        for (device, name) in series.into_iter().map(Pattern::split_last) {
            measurements
                .entry(device)
                .or_default()
                .push(quoted_name(name));
        }
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (device, names) in measurements {
            alike
                .entry(names)
                .or_default()
                .push(Pattern::quoted(device));
        }
        let selections = alike.iter().flat_map(|(names, devices)| {
            (devices.chunks(DEVICES_MAX)).map(move |devices| Self {
                names: names.clone(),
                devices: devices.to_vec(),
            })
        });
        selections.collect()
    }

    /// The same for reading their points.
    pub fn raw<'a>(series: impl IntoIterator<Item = &'a Pattern>) -> Vec<Self> {
        let mut all = Vec::new();
        for Self { names, devices } in Self::of(series) {
            for names in names.chunks(RAW_SERIES_MAX) {
                all.extend(
                    devices
                        .chunks(RAW_SERIES_MAX / names.len())
                        .map(|devices| Self {
                            names: names.to_vec(),
                            devices: devices.to_vec(),
                        }),
                );
            }
        }
        all
    }

    /// Whether it may have too many series to align by time, and has names to align by device.
    pub fn is_wide(&self) -> bool {
        let has_wildcard = |paths: &[String]| paths.iter().any(|path| path.contains('*'));
        let is_many = self.names.len() * self.devices.len() > RAW_SERIES_MAX;
        (is_many || has_wildcard(&self.devices)) && !has_wildcard(&self.names)
    }

    /// With `function` around each measurement, unless that is empty.
    pub fn select(&self, function: &str, times: &TimeRange) -> String {
        let column = |name: &String| match function {
            "" => name.clone(),
            _ => format!("{function}({name})"),
        };
        let columns = Vec::from_iter(self.names.iter().map(column)).join(", ");
        format!(
            "SELECT {columns} FROM {}{}",
            self.devices.join(", "),
            within(times)
        )
    }
}

pub(super) fn quoted_name(name: &str) -> String {
    Pattern::quoted(&format!("root.{name}"))["root.".len()..].to_owned()
}

/// The WHERE clause for these times, with a space before it.
pub(super) fn within(times: &TimeRange) -> String {
    let start = (times.start != ALL_TIME.start).then(|| format!("time >= {}", times.start.0));
    let end = (times.end != ALL_TIME.end).then(|| format!("time < {}", times.end.0));
    match Vec::from_iter(start.into_iter().chain(end)).join(" AND ") {
        filter if filter.is_empty() => filter,
        filter => format!(" WHERE {filter}"),
    }
}

/// The series that a column is named after.
pub(super) fn series_of(column: &str) -> Result<Pattern, CheckError> {
    Ok(sql::pattern(column)
        .map_err(|_| MappingError::Unknown("IoTDB gives a series another name"))?)
}

/// Takes a result apart into its series.
pub(super) fn by_series(mut table: Table) -> Result<Vec<(Pattern, Stored)>, CheckError> {
    let columns = std::mem::take(&mut table.columns).into_iter().enumerate();
    let all = columns.map(|(place, column)| {
        let stored = Stored::take(&mut table.rows, place, column.data_type);
        Ok((series_of(&column.name)?, stored))
    });
    all.collect()
}

/// The rows of each device in a result with ALIGN BY DEVICE.
pub(super) fn of_each_device(rows: &mut [Row]) -> impl Iterator<Item = (String, &mut [Row])> {
    let device = |row: &Row| row.values.first().and_then(Value::text).map(String::from);
    rows.chunk_by_mut(|a, b| a.values.first() == b.values.first())
        .map(move |rows| (device(&rows[0]).unwrap_or_default(), rows))
}

/// Like [`by_series`], but such a result has only the series with points.
fn by_device(mut table: Table) -> Result<Vec<(Pattern, Stored)>, CheckError> {
    let mut all = Vec::new();
    for (device, rows) in of_each_device(&mut table.rows) {
        for (place, column) in table.columns.iter().enumerate().skip(1) {
            let stored = Stored::take(rows, place, column.data_type.clone());
            if !stored.points.is_empty() {
                all.push((series_of(&format!("{device}.{}", column.name))?, stored));
            }
        }
    }
    Ok(all)
}

impl Checker {
    pub(super) async fn read(
        &self,
        sql: &str,
        zone: &str,
        timeout: Duration,
    ) -> Result<Table, ReadError> {
        self.sql()?
            .read(Read {
                sql,
                model: Model::Tree,
                zone,
                timeout,
                cells_max: CELLS_MAX,
            })
            .await
    }

    /// `None` if it can't be aligned so: types differ, or an alias or a view names a series twice.
    pub(super) async fn read_by_device(
        &self,
        select: &str,
        timeout: Duration,
    ) -> Result<Option<Table>, ReadError> {
        let select = format!("{select} ALIGN BY DEVICE");
        match self.read(&select, "UTC", timeout).await {
            Err(ReadError::Refused {
                code: code::SEMANTIC_ERROR,
                ..
            }) => Ok(None),
            table => table.map(Some),
        }
    }

    /// The points in `times` of those series that exist, of which `expected` are likely to be there.
    pub(super) async fn stored(
        &self,
        (mut series, expected): (Vec<&Pattern>, usize),
        times: &TimeRange,
        timeout: Duration,
    ) -> Result<BTreeMap<Pattern, Stored>, CheckError> {
        let mut all = Points::default();
        // By time, a result is smaller. By device, it takes little of the DataNode's memory.
        if series.len() > RAW_SERIES_MAX.max(expected / series.len().max(1)) {
            for selection in Selection::of(series.iter().copied()) {
                let select = selection.select("", times);
                if let Some(table) = self.read_by_device(&select, timeout).await? {
                    all.add(by_device(table)?)?;
                }
            }
            // That doesn't tell whether a series without points exists.
            series.retain(|name| !all.series.contains_key(name));
        }
        for selection in Selection::raw(series) {
            let select = selection.select("", times);
            all.add(by_series(self.read(&select, "UTC", timeout).await?)?)?;
        }
        Ok(all.series)
    }
}
