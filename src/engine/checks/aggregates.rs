//! Counts, sums and first times of the tree's series. A DataNode takes them from its files' statistics.

use std::collections::BTreeMap;

use super::stored::{Selection, of_each_device, series_of};
use super::{ASK_TIMEOUT, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange, Value};
use crate::iotdb::{Column, Row};

/// For each aggregate of each series, its values that aren't null.
type Aggregates = Vec<(Pattern, Vec<(Timestamp, Value)>)>;

impl Checker {
    /// `count`, `min_time` or `max_time` of each series that has points in `times`.
    pub(super) async fn aggregate(
        &self,
        function: &str,
        series: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, i64>, CheckError> {
        let mut all = BTreeMap::new();
        for selection in Selection::of(series) {
            let select = selection.select(function, times);
            for (name, values) in self.aggregates(&selection, &select).await? {
                if let [(_, Value::Int(number))] = values[..] {
                    all.insert(name, number);
                }
            }
        }
        Ok(all)
    }

    /// Runs a SELECT of aggregates over `selection`, in the way that takes the least memory.
    pub(super) async fn aggregates(
        &self,
        selection: &Selection,
        select: &str,
    ) -> Result<Aggregates, CheckError> {
        if selection.is_wide()
            && let Some(mut table) = self.read_by_device(select, ASK_TIMEOUT).await?
        {
            let mut all = Aggregates::new();
            for (device, rows) in of_each_device(&mut table.rows) {
                all.extend(by_column(&table.columns, rows, Some(&device))?);
            }
            return Ok(all);
        }
        let table = self.ask(select).await?;
        by_column(&table.columns, &table.rows, None)
    }
}

/// A column is named `count(root.db.d.s)`, or `count(s)` after the one of the device.
fn by_column(
    columns: &[Column],
    rows: &[Row],
    device: Option<&str>,
) -> Result<Aggregates, CheckError> {
    let columns = columns.iter().enumerate().skip(device.iter().len());
    let all = columns.map(|(place, column)| {
        let name = (column.name.split_once('(')).and_then(|(_, rest)| rest.strip_suffix(')'));
        let name = series_of(&Vec::from_iter(device.into_iter().chain(name)).join("."))?;
        let values = rows
            .iter()
            .map(|row| (Timestamp(row.time), row.values[place].clone()));
        Ok((
            name,
            values.filter(|(_, value)| *value != Value::Null).collect(),
        ))
    });
    all.collect()
}
