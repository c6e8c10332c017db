//! Counts, sums and first times of the tree's series. A DataNode takes them from its files' statistics.

use std::collections::BTreeMap;

use super::stored::{Selection, series_of};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange, Value};
use crate::iotdb::{ReadError, Row, Table};
use crate::wire::code;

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
        if selection.is_wide() {
            match self.ask(&format!("{select} ALIGN BY DEVICE")).await {
                // It names a series twice, by an alias or a view.
                Err(ReadError::Refused {
                    code: code::SEMANTIC_ERROR,
                    ..
                }) => {}
                table => return by_device(&table?),
            }
        }
        let table = self.ask(select).await?;
        columns(&table, &table.rows, None)
    }
}

fn by_device(table: &Table) -> Result<Aggregates, CheckError> {
    let mut all = Aggregates::new();
    for rows in (table.rows).chunk_by(|a, b| a.values.first() == b.values.first()) {
        all.extend(columns(
            table,
            rows,
            rows[0].values.first().and_then(Value::text),
        )?);
    }
    Ok(all)
}

/// A column is named `count(root.db.d.s)`, or `count(s)` after the one of the device.
fn columns(table: &Table, rows: &[Row], device: Option<&str>) -> Result<Aggregates, CheckError> {
    let columns = table.columns.iter().enumerate().skip(device.iter().len());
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
