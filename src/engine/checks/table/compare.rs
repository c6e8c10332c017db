//! Computes a table CQ's rows with SELECT, and sets them beside the stored ones.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::points::Described;
use super::purges::find_purges;
use super::{Tables, bound, examine};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Pattern, TableSeries, Tags, Value};
use crate::engine::checks::comparison::{Compare, Comparison, SeriesDifferences};
use crate::engine::checks::computed::{Cell, differences};
use crate::engine::checks::{CELLS_MAX, CheckError, Checker};
use crate::iotdb::ReadError;
use crate::sql::table::{Binding, TableQuery, condition, quoted};

/// The right values of each field, by device.
type Computed = BTreeMap<Tags, Vec<BTreeMap<Timestamp, Cell>>>;

/// The rows of the target that are compared.
struct Scope<'a> {
    table: Described,
    fields: Vec<&'a str>,
    tags: Tags,
    only: Vec<Tags>,
}

impl<'a> Scope<'a> {
    async fn of(
        tables: Tables<'_>,
        query: &'a TableQuery<'_>,
        binding: &Binding,
    ) -> Result<Self, CheckError> {
        let (table, mut tags) = (tables.described(&query.target.name).await?, binding.scope());
        // The query leaves a newer tag NULL.
        let newer = table.tags().filter(|tag| !binding.tags.contains_key(*tag));
        tags.values.extend(newer.map(|tag| (tag.to_owned(), None)));
        Ok(Self {
            table,
            fields: query.fields().map(String::as_str).collect(),
            tags,
            only: binding.only().collect(),
        })
    }

    fn conditions(&self) -> Vec<String> {
        let mut all = condition(&self.tags, self.table.tags());
        all.extend(self.table.any_of(&self.only));
        all
    }

    fn has_device(&self, device: &Tags) -> bool {
        self.tags.covers(device)
            && (self.only.is_empty() || self.only.iter().any(|one| one.covers(device)))
    }
}

/// The time of its first row from `start` on.
pub(super) async fn first_row(
    tables: Tables<'_>,
    compare: &Compare,
    start: Timestamp,
) -> Result<Timestamp, CheckError> {
    let query_body = compare.query_body();
    let (query, binding) = bound(&query_body)?;
    let scope = Scope::of(tables, &query, &binding).await?;
    let has_value = Vec::from_iter(
        scope
            .fields
            .iter()
            .map(|one| format!("{} IS NOT NULL", quoted(one))),
    );
    let conditions = [
        scope.conditions(),
        vec![format!("({})", has_value.join(" OR "))],
    ]
    .concat();
    let (time, rows) = (
        quoted(&binding.time),
        scope.table.rows(&(start..ALL_TIME.end), conditions),
    );
    let first = tables
        .ask(&format!("SELECT {time} {rows} ORDER BY {time} LIMIT 1"))
        .await?;
    Ok(match first.rows.first().map(|row| &row.values[..]) {
        Some([Value::Int(time)]) => Timestamp(*time),
        _ => ALL_TIME.end,
    })
}

pub(super) async fn compare(
    checker: &Checker,
    compare: &Compare,
) -> Result<Comparison, CheckError> {
    let (tables, query_body) = (Tables(checker.sql()?), compare.query_body());
    let (query, binding) = bound(&query_body)?;
    if query.is_fragile() {
        tables.bind(&query).await?;
    }
    let (scope, began) = (Scope::of(tables, &query, &binding).await?, Instant::now());
    let rows = (&compare.check.rows, scope.conditions());
    let ((mut right, computed_cells), (mut stored, stored_cells)) = tokio::try_join!(
        compute(tables, compare),
        tables.points(&scope.table, &scope.fields, rows, compare.timeout)
    )?;
    let mut found = Comparison {
        read_time: began.elapsed(),
        cells: computed_cells.max(stored_cells),
        ..Comparison::default()
    };
    let is_nan = |(value, _): &Cell| value.number().is_some_and(f64::is_nan);
    if compare.vacancy.is_none()
        && right
            .values()
            .flatten()
            .flat_map(BTreeMap::values)
            .any(is_nan)
    {
        found.nan = examine::explain_nan(tables, &query).await?;
    }

    let adjustments = checker.adjustments(compare).await?;
    let mut devices = BTreeSet::from_iter(right.keys().chain(stored.keys()).cloned());
    let adjusted = adjustments.keys().map(|(_, name)| Pattern::of(&[name]));
    devices.extend(adjusted.filter_map(|name| Some(TableSeries::of(&name)?.tags)));
    let fields = (scope.fields.iter()).filter_map(|name| scope.table.schema.column(name));
    let fields = Vec::from_iter(fields.map(|one| (one, query.aggregation(&one.name))));
    for device in devices.iter().filter(|one| scope.has_device(one)) {
        let mut right = right.remove(device).unwrap_or_default().into_iter();
        let mut stored = stored.remove(device).unwrap_or_default().into_iter();
        for &(field, aggregation) in &fields {
            let (stored, right) = (
                stored.next().unwrap_or_default(),
                right.next().unwrap_or_default(),
            );
            found.series.push(SeriesDifferences {
                name: scope.table.name.series(device, Some(&field.name)),
                data_type: field.data_type.clone(),
                exists: true,
                is_former_group: false,
                purged_until: None,
                doubted_until: None,
                aggregation,
                differences: differences(stored, right, compare.cq.shape()),
            });
        }
    }
    found.series.sort_by(|a, b| a.name.cmp(&b.name));
    found.set_against(adjustments);
    found.series.retain(|one| !one.differences.is_empty());
    if !found.series.is_empty() && !compare.ignores_purges {
        find_purges(checker, compare, (&query, &binding), &mut found).await?;
        found.sources = examine::count_sources(tables, &query, &binding).await?;
    }
    if found.differences().any(|one| one.is_extra()) {
        for user in [tables.0.user(), &compare.owner] {
            let lack = tables
                .grants(user)
                .await?
                .lack([("DELETE", &scope.table.name)]);
            found.no_deleting = found.no_deleting.take().or(lack);
        }
    }
    Ok(found)
}

/// The rows that the calls of a check would write, and how many values their results had.
async fn compute(tables: Tables<'_>, compare: &Compare) -> Result<(Computed, usize), CheckError> {
    let (mut all, mut cells) = (Computed::new(), 0);
    for check in &compare.check.queries {
        let call = check.call.clone().restricted_to(&compare.only);
        let (query, binding) = bound(&call.query_body)?;
        let sql = query.select(&binding, &(call.start..call.end));
        let result = tables.read(&sql, &check.zone, compare.timeout).await?;
        cells += result.cells();
        if cells > CELLS_MAX {
            return Err(ReadError::TooLarge.into());
        }
        let place = |name: &String| query.columns.iter().position(|one| one == name);
        let tags = Vec::from_iter(
            binding
                .tags
                .keys()
                .filter_map(|name| Some((&**name, place(name)?))),
        );
        let (time, fields) = (
            place(&binding.time),
            Vec::from_iter(query.fields().filter_map(place)),
        );
        let mut written = BTreeMap::<_, BTreeSet<_>>::new();
        for mut row in result.rows {
            let time = match time.map(|at| &row.values[at]) {
                Some(Value::Int(time)) if compare.check.rows.contains(&Timestamp(*time)) => {
                    Timestamp(*time)
                }
                _ => continue,
            };
            let device = Tags::of(
                tags.iter()
                    .map(|(name, at)| (*name, row.values[*at].text())),
            );
            if !written.entry(device.clone()).or_default().insert(time) {
                return Err(CheckError::Impossible(examine::twice(&query, &device)));
            }
            let own = all
                .entry(device)
                .or_insert_with(|| vec![BTreeMap::new(); fields.len()]);
            for (values, at) in own.iter_mut().zip(&fields) {
                let value = std::mem::replace(&mut row.values[*at], Value::Null);
                values
                    .extend((value != Value::Null).then_some((time, (value, !check.is_optional))));
            }
        }
    }
    Ok((all, cells))
}
