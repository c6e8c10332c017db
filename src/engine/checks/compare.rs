//! Computes a CQ's rows with SELECT, and sets them beside the stored ones.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::schema::Schema;
use super::values::{is_same, is_same_when_rounded};
use super::{CELLS_MAX, CheckError, Checker, unusable};
use crate::calendar::Timestamp;
use crate::cq::{Check, CheckQuery, Footprint, Pattern, Shape, TimeRange, Ttl};
use crate::iotdb::{Privilege, Read, ReadError, Table, Value};
use crate::sql::{self, Mapping, MappingError};

/// The most devices in one SELECT of stored rows.
const DEVICES_MAX: usize = 1_000;

#[derive(Debug)]
pub struct Compare {
    pub check: Check,
    pub query_body: String,
    pub shape: Shape,
    pub timeout: Duration,
    pub owner: String,
    /// A user who is going to see the values.
    pub viewer: Option<String>,
}

#[derive(Debug, Default)]
pub struct Comparison {
    /// By series, and then by time.
    pub differences: Vec<Difference>,
    /// How many values the largest result had.
    pub cells: usize,
    /// The rest is filled in only if there are differences, and after the rows were read.
    pub ttls: Vec<Ttl>,
    /// The DataNode's clock, by which it applies them.
    pub clock: Option<Timestamp>,
    pub stock_targets: Vec<Pattern>,
    /// Why the extra rows may not be deleted.
    pub no_deleting: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub series: Pattern,
    pub time: Timestamp,
    pub stored: Option<Value>,
    pub right: Option<Value>,
    /// The row before it in its series is extra too, so one DELETE can take both.
    pub follows_extra: bool,
}

/// A right value, and whether it must be there.
type Cell = (Value, bool);

/// The right rows of each target.
#[derive(Default)]
struct Rows {
    targets: BTreeMap<Pattern, BTreeMap<i64, Cell>>,
    /// With ALIGN BY DEVICE, the device that each target comes from.
    sources: BTreeMap<Pattern, String>,
    cells: usize,
}

/// The place, the name and the type of each column that INTO writes.
pub(super) fn written_columns<'a>(
    table: &'a Table,
    mapping: &Mapping<'_>,
) -> Vec<(usize, &'a str, &'a str)> {
    let columns = table
        .columns
        .iter()
        .enumerate()
        .skip(mapping.aligns_by_device().into());
    let columns = columns.map(|(place, column)| (place, &*column.name, &*column.data_type));
    columns
        .filter(|(_, name, _)| *name != "__endTime")
        .collect()
}

impl Rows {
    fn add(
        &mut self,
        table: Table,
        mapping: &Mapping<'_>,
        listed: Option<&BTreeMap<String, bool>>,
        (times, query): (&TimeRange, &CheckQuery),
    ) -> Result<(), CheckError> {
        let columns = written_columns(&table, mapping);
        let (places, names): (Vec<_>, Vec<_>) =
            columns.iter().map(|one| (one.0, one.1.to_owned())).unzip();
        let names = Vec::from_iter(names.iter().map(String::as_str));
        if names.is_empty() {
            return Err(CheckError::Impossible(
                "its source matches no series".to_owned(),
            ));
        }
        let mut by_device = BTreeMap::from_iter(
            listed
                .into_iter()
                .flatten()
                .map(|(device, _)| (device.clone(), Vec::new())),
        );
        if mapping.aligns_by_device() {
            for row in table.rows {
                let device = row.values[0].text().unwrap_or_default();
                match by_device.get_mut(device) {
                    Some(rows) => rows.push(row),
                    None => drop(by_device.insert(device.to_owned(), vec![row])),
                }
            }
        } else {
            by_device.insert(String::new(), table.rows);
        }
        let count = by_device.len();
        for (place, (device, mut rows)) in by_device.into_iter().enumerate() {
            let targets = match mapping.aligns_by_device() {
                true => mapping.targets_of_device(&device, (place, count), &names)?,
                false => mapping.targets(&names)?,
            };
            rows.retain(|row| times.contains(&Timestamp(row.time)));
            for (target, &column) in targets.into_iter().zip(&places) {
                self.sources.insert(target.clone(), device.clone());
                let values = rows.iter_mut().filter_map(|row| {
                    let value = std::mem::replace(&mut row.values[column], Value::Null);
                    (value != Value::Null).then_some((row.time, (value, !query.is_optional)))
                });
                let (mut new, cells) = (
                    BTreeMap::from_iter(values),
                    self.targets.entry(target).or_default(),
                );
                self.cells += new.len();
                cells.append(&mut new);
            }
        }
        match self.cells > CELLS_MAX {
            true => Err(ReadError::TooLarge.into()),
            false => Ok(()),
        }
    }

    /// The statements that read these targets, and no other series.
    fn selects(&self, times: &TimeRange) -> Vec<String> {
        let mut measurements = BTreeMap::<_, Vec<_>>::new();
        for (device, name) in self.targets.keys().map(Pattern::split_last) {
            measurements.entry(device).or_default().push(name);
        }
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (device, names) in measurements {
            // In back quotes, a name such as `count` or `true` is a series wherever it stands.
            let quoted = names.iter().map(|name| match name.starts_with('`') {
                true => (*name).to_owned(),
                false => format!("`{name}`"),
            });
            alike
                .entry(Vec::from_iter(quoted).join(", "))
                .or_default()
                .push(device);
        }
        let (start, end) = (times.start.0, times.end.0);
        let selects = alike.iter().flat_map(|(names, devices)| {
            devices.chunks(DEVICES_MAX).map(move |devices| {
                format!(
                    "SELECT {names} FROM {} WHERE time >= {start} AND time < {end}",
                    devices.join(", ")
                )
            })
        });
        selects.collect()
    }
}

fn differences(
    series: &Pattern,
    stored: Vec<(i64, Value)>,
    right: BTreeMap<i64, Cell>,
    shape: &Shape,
) -> Vec<Difference> {
    let (mut stored, mut right) = (stored.into_iter().peekable(), right.into_iter().peekable());
    let (mut found, mut follows_extra) = (Vec::new(), false);
    while let Some(time) = (stored.peek().map(|one| one.0).into_iter())
        .chain(right.peek().map(|one| one.0))
        .min()
    {
        let stored = stored.next_if(|one| one.0 == time).map(|one| one.1);
        let right = right.next_if(|one| one.0 == time).map(|one| one.1);
        let is_right = match (&stored, &right) {
            (Some(stored), Some((right, _))) => is_same(stored, right, *shape == Shape::Points),
            (None, Some((_, is_required))) => !is_required,
            // A window without points leaves the total of the one before.
            (_, None) => *shape == Shape::Total,
        };
        let is_extra = right.is_none();
        if !is_right {
            found.push(Difference {
                series: series.clone(),
                time: Timestamp(time),
                stored,
                right: right.map(|(value, _)| value),
                follows_extra,
            });
        }
        follows_extra = is_extra;
    }
    found
}

impl Checker {
    pub(super) async fn compare(&self, compare: &Compare) -> Result<Comparison, CheckError> {
        let (mapping, footprint) = (
            Mapping::read(&compare.query_body)?,
            sql::footprint(&compare.query_body),
        );
        if let Some(viewer) = &compare.viewer {
            let series = Vec::from_iter(footprint.sources.iter().chain(&footprint.targets));
            let lack = self.lack(viewer, Privilege::ReadData, series).await?;
            lack.map_or(Ok(()), |lack| Err(CheckError::Denied(lack)))?;
        }
        self.require_sight(&footprint).await?;
        let devices = match mapping.needs_devices() {
            true => Some(mapping.devices(&self.schema(&footprint.sources).await?.names())),
            false => None,
        };
        let (times, mut rows, mut found) =
            (&compare.check.rows, Rows::default(), Comparison::default());
        let read = async |sql: &str, zone: &str| {
            let (timeout, cells_max) = (compare.timeout, CELLS_MAX);
            self.sql
                .read(Read {
                    sql,
                    zone,
                    timeout,
                    cells_max,
                })
                .await
        };
        let mut zone = "UTC";
        for query in &compare.check.queries {
            let select =
                sql::select_of(&query.call.query_body, &(query.call.start..query.call.end));
            let select = select.ok_or(MappingError::Unknown("it can't read the query"))?;
            zone = &query.zone;
            let mut table = read(&select, zone).await?;
            found.cells = found.cells.max(table.cells());
            if compare.shape == Shape::Total {
                table.rows.iter_mut().for_each(|row| row.time = 0);
            }
            rows.add(table, &mapping, devices.as_ref(), (times, query))?;
        }
        found.cells = found.cells.max(rows.cells);
        for select in rows.selects(times) {
            let mut table = read(&select, zone).await?;
            found.cells = found.cells.max(table.cells());
            for (place, column) in table.columns.iter().enumerate() {
                let series = sql::pattern(&column.name).ok();
                let (series, right) = (series
                    .and_then(|series| rows.targets.remove_entry(&series)))
                .ok_or(MappingError::Unknown("IoTDB gives a target another name"))?;
                let stored = table.rows.iter_mut().map(|row| {
                    (
                        row.time,
                        std::mem::replace(&mut row.values[place], Value::Null),
                    )
                });
                let stored = stored.filter(|(_, value)| *value != Value::Null).collect();
                found
                    .differences
                    .extend(differences(&series, stored, right, &compare.shape));
            }
            if found.differences.len() > CELLS_MAX {
                return Err(ReadError::TooLarge.into());
            }
        }
        // These don't exist.
        for (series, right) in std::mem::take(&mut rows.targets) {
            found
                .differences
                .extend(differences(&series, Vec::new(), right, &compare.shape));
        }
        if !found.differences.is_empty() {
            self.explain(&mut found, (&mapping, &footprint), &rows.sources)
                .await?;
            self.find_obstacles(&mut found, &compare.owner).await?;
        }
        self.require_sight(&footprint).await?;
        Ok(found)
    }

    /// Takes out the differences that the schema explains, and fails if the source is in doubt.
    async fn explain(
        &self,
        found: &mut Comparison,
        (mapping, footprint): (&Mapping<'_>, &Footprint),
        sources: &BTreeMap<Pattern, String>,
    ) -> Result<(), CheckError> {
        let schema = self.schema(&footprint.sources).await?;
        let names = schema.names();
        if let Some(patterns) = mapping.unmatched(&names).first() {
            return Err(CheckError::Impossible(format!(
                "its source {} matches no series",
                patterns[0]
            )));
        }
        if let Some((name, _)) = schema.0.iter().find(|(_, series)| series.is_view) {
            return Err(CheckError::Impossible(format!(
                "it reads the view {name}, whose TTL cq-shim can't tell"
            )));
        }
        if mapping.aligns_by_device() {
            // A series that is gone, or has another name now, is not one whose points were deleted.
            let devices = mapping.devices(&names);
            let is_whole = |target: &Pattern| {
                sources
                    .get(target)
                    .is_some_and(|device| devices.get(device) == Some(&true))
            };
            found
                .differences
                .retain(|one| one.right.is_some() || is_whole(&one.series));
        }
        if found
            .differences
            .iter()
            .any(|one| one.stored.is_some() && one.right.is_some())
        {
            let Schema(targets) = self.schema(&footprint.targets).await?;
            found.differences.retain(|one| {
                let is_rounded = targets
                    .get(&one.series)
                    .is_some_and(|series| series.is_rounded);
                let both = one.stored.as_ref().zip(one.right.as_ref());
                !(is_rounded
                    && both.is_some_and(|(stored, right)| is_same_when_rounded(stored, right)))
            });
        }
        Ok(())
    }

    /// All else that the core must know before it acts on a difference.
    async fn find_obstacles(&self, found: &mut Comparison, owner: &str) -> Result<(), CheckError> {
        let survey = self.iotdb.survey(&[]).await.map_err(unusable)?;
        found.ttls = survey.ttls.map_err(CheckError::Impossible)?;
        if found.ttls.iter().any(|ttl| ttl.ms < i64::MAX) {
            let table = self.ask("SHOW CURRENT_TIMESTAMP").await?;
            let Some([Value::Int(now)]) = table.rows.first().map(|row| &row.values[..]) else {
                return Err(CheckError::Impossible(
                    "IoTDB doesn't tell its clock".to_owned(),
                ));
            };
            found.clock = Some(Timestamp(*now));
        }
        found.stock_targets = self.sql.stock_targets().await.map_err(unusable)?;
        let extra = found.differences.iter().filter(|one| one.right.is_none());
        let series = BTreeSet::from_iter(extra.map(|one| &one.series));
        let mut no_deleting = None;
        for user in [self.sql.user(), owner]
            .into_iter()
            .filter(|_| !series.is_empty())
        {
            no_deleting = no_deleting.or(self
                .lack(user, Privilege::WriteData, series.clone())
                .await?);
        }
        found.no_deleting = no_deleting;
        Ok(())
    }
}
