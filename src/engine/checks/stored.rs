//! Reads the points that some series have.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Pattern, TimeRange, Value};
use crate::iotdb::{Read, ReadError, Table};
use crate::sql::{self, MappingError};

/// The most devices in one SELECT.
const DEVICES_MAX: usize = 1_000;
/// A DataNode reserves about 70 KB for each series of a SELECT without an aggregate, and a query
/// that finds too little of that memory can leave some reserved for good.
const RAW_SERIES_MAX: usize = 64;

/// The points of one series.
pub(super) struct Stored {
    pub data_type: String,
    pub points: Vec<(Timestamp, Value)>,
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
        let points = table.rows.iter_mut().filter_map(|row| {
            let value = std::mem::replace(&mut row.values[place], Value::Null);
            (value != Value::Null).then_some((Timestamp(row.time), value))
        });
        let (data_type, points) = (column.data_type, points.collect());
        Ok((series_of(&column.name)?, Stored { data_type, points }))
    });
    all.collect()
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
                zone,
                timeout,
                cells_max: CELLS_MAX,
            })
            .await
    }

    /// The points in `times` of those series that exist.
    pub(super) async fn stored(
        &self,
        series: Vec<&Pattern>,
        times: &TimeRange,
        timeout: Duration,
    ) -> Result<BTreeMap<Pattern, Stored>, CheckError> {
        let (mut all, mut count) = (BTreeMap::new(), 0);
        for selection in Selection::raw(series) {
            let select = selection.select("", times);
            let found = by_series(self.read(&select, "UTC", timeout).await?)?;
            count += found.iter().map(|(_, one)| one.points.len()).sum::<usize>();
            if count > CELLS_MAX {
                return Err(ReadError::TooLarge.into());
            }
            all.extend(found);
        }
        Ok(all)
    }

    /// `count` or `min_time` of each series that has points in `times`. A DataNode takes both from
    /// its files' statistics.
    pub(super) async fn aggregate(
        &self,
        function: &str,
        series: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, i64>, CheckError> {
        let mut all = BTreeMap::new();
        for selection in Selection::of(series) {
            let table = self.ask(&selection.select(function, times)).await?;
            let values = table.rows.iter().flat_map(|row| &row.values);
            for (column, value) in table.columns.iter().zip(values) {
                let name = column
                    .name
                    .split_once('(')
                    .and_then(|(_, rest)| rest.strip_suffix(')'));
                if let Value::Int(number) = value {
                    all.insert(series_of(name.unwrap_or_default())?, *number);
                }
            }
        }
        Ok(all)
    }
}
