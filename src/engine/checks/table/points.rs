//! Reads a table as series: each is one column of one device.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Tables;
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Pattern, TableName, TableSeries, Tags, TimeRange, Value};
use crate::engine::checks::CheckError;
use crate::engine::checks::dialect::Statistic;
use crate::engine::checks::heads::HEAD_POINTS;
use crate::engine::checks::schema::is_number;
use crate::engine::checks::stored::Stored;
use crate::sql::table::{Category, Schema, TableQuery, condition, quoted, quoted_table};

/// In place of a column: a DELETE takes whole rows, so a purge shows in a device's times.
pub(super) const ANY_ROW: &str = "";
/// For more devices than this, a query reads all and doesn't name them.
pub(super) const NAMED_DEVICES_MAX: usize = 64;

/// The points of each column, by device.
pub(super) type ByDevice = BTreeMap<Tags, Vec<Vec<(Timestamp, Value)>>>;

/// A table as it is now.
pub(super) struct Described {
    pub name: TableName,
    pub schema: Schema,
}

impl Described {
    pub fn tags(&self) -> impl Iterator<Item = &str> + Clone {
        self.schema.names(Category::Tag)
    }

    pub fn device(&self, values: &[Value]) -> Tags {
        Tags::of(self.tags().zip(values.iter().map(Value::text)))
    }

    /// That a row is one of these devices'.
    pub fn any_of<'a>(&self, devices: impl IntoIterator<Item = &'a Tags>) -> Option<String> {
        let each = Vec::from_iter(
            devices
                .into_iter()
                .map(|one| condition(one, self.tags()).join(" AND ")),
        );
        let is_worth_it =
            (1..=NAMED_DEVICES_MAX).contains(&each.len()) && !each.contains(&String::new());
        is_worth_it.then(|| format!("({})", each.join(" OR ")))
    }

    /// Its tags and then `columns`, from the rows in `times` for which all `conditions` hold.
    pub fn select(&self, columns: &[String], times: &TimeRange, conditions: Vec<String>) -> String {
        let columns = Vec::from_iter(self.tags().map(quoted).chain(columns.iter().cloned()));
        format!(
            "SELECT {} {}",
            columns.join(", "),
            self.rows(times, conditions)
        )
    }

    /// FROM and WHERE.
    pub fn rows(&self, times: &TimeRange, mut conditions: Vec<String>) -> String {
        let time = quoted(self.schema.time());
        conditions.extend(
            (times.start != ALL_TIME.start).then(|| format!("{time} >= {}", times.start.0)),
        );
        conditions.extend((times.end != ALL_TIME.end).then(|| format!("{time} < {}", times.end.0)));
        let word = if conditions.is_empty() { "" } else { " WHERE " };
        format!(
            "FROM {}{word}{}",
            quoted_table(&self.name),
            conditions.join(" AND ")
        )
    }
}

/// The devices and the columns that some series name in each table.
fn by_table<'a>(
    series: impl IntoIterator<Item = &'a Pattern>,
) -> BTreeMap<TableName, (BTreeSet<Tags>, BTreeSet<String>)> {
    let mut all = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for one in series.into_iter().filter_map(TableSeries::of) {
        let (devices, columns) = all.entry(one.table).or_default();
        devices.insert(one.tags);
        columns.insert(one.column);
    }
    all
}

impl Tables<'_> {
    pub(super) async fn described(self, name: &TableName) -> Result<Described, CheckError> {
        Ok(Described {
            name: name.clone(),
            schema: self.describe(name).await?,
        })
    }

    /// Also those whose rows have all been deleted.
    pub(super) async fn devices(self, table: &Described) -> Result<Vec<Tags>, CheckError> {
        let listed = self
            .ask(&format!("SHOW DEVICES FROM {}", quoted_table(&table.name)))
            .await?;
        let places = Vec::from_iter(table.tags().map(|tag| (tag, listed.position(tag))));
        let devices = listed.rows.iter().map(|row| {
            Tags::of(
                places
                    .iter()
                    .map(|(tag, place)| (*tag, place.and_then(|at| row.values[at].text()))),
            )
        });
        Ok(if places.is_empty() {
            vec![Tags::default()]
        } else {
            devices.collect()
        })
    }

    pub(super) async fn some_series(
        self,
        target: &Pattern,
        most: usize,
    ) -> Result<Vec<Pattern>, CheckError> {
        let Some(TableSeries {
            table,
            tags,
            column,
        }) = TableSeries::of(target)
        else {
            return Ok(Vec::new());
        };
        let mut devices = self.devices(&self.described(&table).await?).await?;
        devices.sort();
        let own = devices
            .iter()
            .filter(|device| tags.covers(device))
            .take(most);
        Ok(own
            .map(|device| table.series(device, Some(&column)))
            .collect())
    }

    pub(super) async fn has_rows(
        self,
        target: &Pattern,
        times: &TimeRange,
    ) -> Result<bool, CheckError> {
        let Some(TableSeries {
            table,
            tags,
            column,
        }) = TableSeries::of(target)
        else {
            return Ok(false);
        };
        let (table, column) = (self.described(&table).await?, quoted(&column));
        let conditions = [
            condition(&tags, table.tags()),
            vec![format!("{column} IS NOT NULL")],
        ];
        let sql = format!(
            "SELECT {column} {} LIMIT 1",
            table.rows(times, conditions.concat())
        );
        Ok(!self.ask(&sql).await?.rows.is_empty())
    }

    /// Each device has its points by time. Also returns how many values the result had.
    pub(super) async fn points(
        self,
        table: &Described,
        columns: &[&str],
        (times, conditions): (&TimeRange, Vec<String>),
        timeout: Duration,
    ) -> Result<(ByDevice, usize), CheckError> {
        let selected = [table.schema.time()]
            .into_iter()
            .chain(columns.iter().copied());
        let sql = table.select(&Vec::from_iter(selected.map(quoted)), times, conditions);
        let (mut result, mut all) = (self.read(&sql, "UTC", timeout).await?, ByDevice::new());
        let (cells, tags) = (result.cells(), table.tags().count());
        for rows in result
            .rows
            .chunk_by_mut(|a, b| a.values[..tags] == b.values[..tags])
        {
            let own = all.entry(table.device(&rows[0].values));
            let own = own.or_insert_with(|| vec![Vec::new(); columns.len()]);
            for row in rows {
                let [Value::Int(time), values @ ..] = &mut row.values[tags..] else {
                    continue;
                };
                for (points, value) in own
                    .iter_mut()
                    .zip(values)
                    .filter(|(_, one)| **one != Value::Null)
                {
                    points.push((Timestamp(*time), std::mem::replace(value, Value::Null)));
                }
            }
        }
        (all.values_mut().flatten()).for_each(|points| points.sort_by_key(|(time, _)| *time));
        Ok((all, cells))
    }

    pub(super) async fn stored(
        self,
        series: Vec<&Pattern>,
        times: &TimeRange,
        timeout: Duration,
    ) -> Result<BTreeMap<Pattern, Stored>, CheckError> {
        let (wanted, mut all) = (BTreeSet::from_iter(series), BTreeMap::new());
        for (name, (devices, columns)) in by_table(wanted.iter().copied()) {
            let table = self.described(&name).await?;
            let columns = Vec::from_iter(columns.iter().filter_map(|one| table.schema.column(one)));
            let names = Vec::from_iter(columns.iter().map(|one| &*one.name));
            let conditions = Vec::from_iter(table.any_of(&devices));
            let (mut found, _) = self
                .points(&table, &names, (times, conditions), timeout)
                .await?;
            for device in devices {
                let mut own = found.remove(&device).unwrap_or_default().into_iter();
                for column in &columns {
                    let stored = Stored {
                        data_type: column.data_type.clone(),
                        points: own.next().unwrap_or_default(),
                    };
                    all.insert(name.series(&device, Some(&column.name)), stored);
                }
            }
        }
        all.retain(|name, _| wanted.contains(name));
        Ok(all)
    }

    pub(super) async fn statistic(
        self,
        statistic: Statistic,
        series: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, i64>, CheckError> {
        let (wanted, mut all) = (BTreeSet::from_iter(series), BTreeMap::new());
        for (name, (devices, columns)) in by_table(wanted.iter().copied()) {
            let table = self.described(&name).await?;
            let (time, tags) = (
                quoted(table.schema.time()),
                Vec::from_iter(table.tags().map(quoted)),
            );
            let function = match statistic {
                Statistic::Count => format!("count({time})"),
                Statistic::FirstTime => format!("min({time})"),
                Statistic::LastTime => format!("max({time})"),
            };
            for column in columns {
                let has_value =
                    (column != ANY_ROW).then(|| format!("{} IS NOT NULL", quoted(&column)));
                let conditions = table
                    .any_of(&devices)
                    .into_iter()
                    .chain(has_value)
                    .collect();
                let mut sql = table.select(std::slice::from_ref(&function), times, conditions);
                sql.extend((!tags.is_empty()).then(|| format!(" GROUP BY {}", tags.join(", "))));
                for row in self.ask(&sql).await?.rows {
                    if let Some(Value::Int(number)) = row.values.last() {
                        all.insert(
                            name.series(&table.device(&row.values), Some(&column)),
                            *number,
                        );
                    }
                }
            }
        }
        all.retain(|name, _| wanted.contains(name));
        Ok(all)
    }

    /// The sums of the fields that `query` names, added up for each device.
    pub(super) async fn sizes(
        self,
        query: &TableQuery<'_>,
        series: Vec<&Pattern>,
    ) -> Result<BTreeMap<Pattern, f64>, CheckError> {
        let mut all = BTreeMap::new();
        for (name, (devices, _)) in by_table(series) {
            let table = self.described(&name).await?;
            let fields = table.schema.columns.iter().filter(|one| {
                one.category == Category::Field
                    && is_number(&one.data_type)
                    && query.names_column(&one.name)
            });
            let sums = Vec::from_iter(fields.map(|one| format!("sum({})", quoted(&one.name))));
            let tags = Vec::from_iter(table.tags().map(quoted));
            if sums.is_empty() || tags.is_empty() {
                continue;
            }
            let select = table.select(&sums, &ALL_TIME, Vec::from_iter(table.any_of(&devices)));
            for row in self
                .ask(&format!("{select} GROUP BY {}", tags.join(", ")))
                .await?
                .rows
            {
                let sums = row.values[tags.len()..].iter().filter_map(Value::number);
                let series = name.series(&table.device(&row.values), Some(ANY_ROW));
                all.insert(series, sums.map(f64::abs).sum());
            }
        }
        Ok(all)
    }

    pub(super) async fn heads(
        self,
        sources: &[Pattern],
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError> {
        let mut all = BTreeMap::new();
        for (name, (devices, _)) in by_table(sources) {
            let (table, mut open) = (self.described(&name).await?, Vec::from_iter(devices));
            let time = quoted(table.schema.time());
            // Unless the result has all points, at least one device has its share of it.
            while !open.is_empty() {
                let some = open.split_off(open.len().saturating_sub(NAMED_DEVICES_MAX));
                let (conditions, limit) = (
                    Vec::from_iter(table.any_of(&some)),
                    some.len() * HEAD_POINTS,
                );
                let select = table.select(std::slice::from_ref(&time), &ALL_TIME, conditions);
                let rows = self
                    .ask(&format!("{select} ORDER BY {time} LIMIT {limit}"))
                    .await?
                    .rows;
                let mut heads = BTreeMap::from_iter(some.into_iter().map(|one| (one, Vec::new())));
                for row in &rows {
                    if let Some((head, Value::Int(time))) = heads
                        .get_mut(&table.device(&row.values))
                        .zip(row.values.last())
                    {
                        head.push(Timestamp(*time));
                    }
                }
                let is_whole =
                    rows.len() < limit || heads.values().all(|head| head.len() < HEAD_POINTS);
                for (device, mut head) in heads {
                    if is_whole || head.len() >= HEAD_POINTS {
                        head.truncate(HEAD_POINTS);
                        all.insert(name.series(&device, Some(ANY_ROW)), head);
                    } else {
                        open.push(device);
                    }
                }
            }
        }
        Ok(all)
    }
}
