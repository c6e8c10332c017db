//! The rows that a query gives, by the series that they belong to.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::comparison::{Difference, written_columns};
use super::values::is_same;
use super::{CELLS_MAX, CheckError};
use crate::calendar::Timestamp;
use crate::cq::{Footprint, Pattern, Shape, TimeRange, Value, Verdict};
use crate::iotdb::{ReadError, Row, Table};
use crate::sql::{self, Mapping, MappingError};

/// Stands between the values of several tags.
const KEY_SEPARATOR: &str = "\0";

/// A right value, and whether it must be there.
pub(super) type Cell = (Value, bool);

/// The right rows of one series, and the column that gives them.
#[derive(Default)]
pub(super) struct Target {
    pub cells: BTreeMap<Timestamp, Cell>,
    pub column: String,
    pub data_type: String,
    /// With ALIGN BY DEVICE, the device that it comes from.
    pub device: String,
    /// With GROUP BY TAGS, the keys and values of the series that it comes from.
    pub tags: Vec<(String, String)>,
    pub is_former_group: bool,
}

#[derive(Default)]
pub(super) struct Rows {
    pub targets: BTreeMap<Pattern, Target>,
    pub cells: usize,
    /// In values.
    pub largest_result: usize,
}

fn key_of(row: &Row, columns: usize) -> Cow<'_, str> {
    match &row.values[..columns] {
        [only] => only.text().unwrap_or(sql::NO_TAG).into(),
        all => Vec::from_iter(all.iter().map(|one| one.text().unwrap_or(sql::NO_TAG)))
            .join(KEY_SEPARATOR)
            .into(),
    }
}

impl Rows {
    /// Takes a result's rows in `times`. `listed` has devices that it may lack. Returns whether it
    /// has any column that INTO writes.
    pub fn add<'a>(
        &mut self,
        mut table: Table,
        mapping: &Mapping<'_>,
        listed: impl Iterator<Item = &'a String>,
        (times, is_required): (&TimeRange, bool),
    ) -> Result<bool, CheckError> {
        self.largest_result = self.largest_result.max(table.cells());
        let mut all = std::mem::take(&mut table.rows);
        let columns = written_columns(&table, mapping);
        let names = Vec::from_iter(columns.iter().map(|(_, name, _)| *name));
        if names.is_empty() {
            return Ok(false);
        } else if mapping.is_total() {
            all.iter_mut().for_each(|row| row.time = 0);
        }
        let mut by_key = BTreeMap::from_iter(listed.map(|device| (device.clone(), Vec::new())));
        if mapping.key_columns() == 0 {
            by_key.insert(String::new(), all);
        } else {
            for row in all {
                let key = key_of(&row, mapping.key_columns());
                match by_key.get_mut(&*key) {
                    Some(rows) => rows.push(row),
                    None => drop(by_key.insert(key.into_owned(), vec![row])),
                }
            }
        }
        let count = by_key.len();
        for (place, (key, mut rows)) in by_key.into_iter().enumerate() {
            let keys = Vec::from_iter(key.split(KEY_SEPARATOR));
            let targets = mapping.targets_for(&keys, (place, count), &names)?;
            let device = if mapping.aligns_by_device() {
                &*key
            } else {
                ""
            };
            let tags = mapping.tags().iter().zip(&keys);
            let tags =
                Vec::from_iter(tags.map(|(key, value)| (key.to_string(), value.to_string())));
            rows.retain(|row| times.contains(&Timestamp(row.time)));
            for (name, &(place, column, data_type)) in targets.into_iter().zip(&columns) {
                let Some(name) = name else { continue };
                if let Some(known) = self.targets.get(&name).filter(|_| mapping.is_by_name())
                    && (&*known.column, &*known.device, &known.tags) != (column, device, &tags)
                {
                    return Err(MappingError::Shared(name).into());
                }
                let values = rows.iter_mut().filter_map(|row| {
                    let value = std::mem::replace(&mut row.values[place], Value::Null);
                    (value != Value::Null).then_some((Timestamp(row.time), (value, is_required)))
                });
                let mut new = BTreeMap::from_iter(values);
                let target = self.targets.entry(name).or_insert_with(|| Target {
                    cells: BTreeMap::new(),
                    column: column.to_owned(),
                    data_type: data_type.to_owned(),
                    device: device.to_owned(),
                    tags: tags.clone(),
                    is_former_group: false,
                });
                self.cells += new.len();
                target.cells.append(&mut new);
            }
        }
        match self.cells > CELLS_MAX {
            true => Err(ReadError::TooLarge.into()),
            false => Ok(true),
        }
    }
}

impl Target {
    pub fn has_nan(&self) -> bool {
        (self.cells.values()).any(|(value, _)| matches!(value, Value::Float(one) if one.is_nan()))
    }

    /// The paths that its column names, or else all that the query reads of its device.
    pub fn paths(&self, footprint: &Footprint) -> Vec<Pattern> {
        let (column, from) = match self.device.is_empty() {
            true => (self.column.replace("root.", ""), "root".to_owned()),
            false => (self.column.clone(), Pattern::quoted(&self.device)),
        };
        let named =
            sql::footprint(&format!("SELECT {column} INTO root.a.b(c) FROM {from}")).sources;
        let is_read = |path: &Pattern| {
            *path != Pattern::everything() && footprint.sources.iter().any(|all| all.overlaps(path))
        };
        if !named.is_empty() && named.iter().all(is_read) {
            return named;
        }
        let of_device = |path: &Pattern| match self.device.is_empty() {
            true => Some(path.clone()),
            false => sql::pattern(&format!(
                "{}.{}",
                self.device,
                path.split_last().1.replace("**", "*")
            ))
            .ok(),
        };
        footprint.sources.iter().filter_map(of_device).collect()
    }
}

pub(super) fn differences(
    stored: Vec<(Timestamp, Value)>,
    right: BTreeMap<Timestamp, Cell>,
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
                time,
                stored: stored.unwrap_or(Value::Null),
                right: right.map_or(Value::Null, |(value, _)| value),
                follows_extra,
                verdict: Verdict::Change,
            });
        }
        follows_extra = is_extra;
    }
    found
}
