//! Computes a tree CQ's rows with SELECT, and sets them beside the stored ones.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::comparison::{Compare, Comparison, Difference, SeriesDifferences, Vacancy};
use super::computed::{Rows, differences};
use super::purge::Sources;
use super::rounding::Rounding;
use super::schema::Schema;
use super::tags::untagged;
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Footprint, Pattern, Shape, TimeRange, Value};
use crate::iotdb::ReadError;
use crate::sql::{self, Mapping, MappingError};

fn first_source(query_body: &str) -> Pattern {
    (sql::footprint(query_body).sources.into_iter().next()).unwrap_or_else(Pattern::everything)
}

impl Checker {
    /// The time of the first stored row, unless that is inside the times that must be vacant.
    pub(super) async fn vacant_until(
        &self,
        vacancy: &Vacancy,
        footprint: &Footprint,
    ) -> Result<Option<Timestamp>, CheckError> {
        let later = vacancy.times.start..ALL_TIME.end;
        let first = self
            .aggregate("min_time", footprint.targets.iter().collect(), &later)
            .await?;
        let end = first.into_values().min().map_or(ALL_TIME.end, Timestamp);
        if end < vacancy.times.end {
            return Ok(None);
        } else if let Some(source) = footprint.sources.first().filter(|_| vacancy.needs_source)
            && self.schema(&footprint.sources).await?.0.is_empty()
        {
            return Err(CheckError::Unmatched(source.clone()));
        }
        Ok(Some(end))
    }

    pub(super) async fn compare_with_query(
        &self,
        compare: &Compare,
        footprint: &Footprint,
    ) -> Result<Comparison, CheckError> {
        let query_body = compare.query_body();
        let (mapping, shape) = (Mapping::read(&query_body)?, compare.cq.shape());
        let devices = match mapping.needs_devices() {
            true => Some(mapping.devices(&self.schema(&footprint.sources).await?.names())),
            false => None,
        };
        let (times, mut found) = (&compare.check.rows, Comparison::default());
        let groups = self.device_groups(&query_body, footprint).await?;
        let compute = |select| self.compute(compare, &mapping, (devices.as_ref(), &groups), select);
        let began = Instant::now();
        let mut rows = compute(sql::select_of).await?;
        if let Some((target, _)) = rows.targets.iter().find(|(_, one)| one.has_nan())
            && mapping.has_aggregate()
            && compare.vacancy.is_none()
        {
            let sources = self.schema(&footprint.sources).await?;
            found.nan = self.explain_nan(target, &sources).await?;
        }
        if !mapping.tags().is_empty() {
            rows.add_former_groups(self.schema(&footprint.targets).await?);
        }
        let mut stored = self
            .stored(
                (rows.targets.keys().collect(), rows.cells),
                times,
                compare.timeout,
            )
            .await?;
        found.read_time = began.elapsed();
        let stored_cells = stored.values().map(|one| one.points.len()).sum();
        found.cells = rows.largest_result.max(rows.cells).max(stored_cells);
        for (name, target) in &mut rows.targets {
            let (data_type, points) = stored
                .remove(name)
                .map(|one| (one.data_type, one.points))
                .unzip();
            let right = std::mem::take(&mut target.cells);
            found.series.push(SeriesDifferences {
                name: name.clone(),
                exists: data_type.is_some(),
                data_type: data_type.unwrap_or_else(|| target.data_type.clone()),
                is_former_group: target.is_former_group,
                purged_until: None,
                doubted_until: None,
                aggregation: mapping.aggregation(&query_body, &target.column),
                differences: differences(points.unwrap_or_default(), right, shape),
            });
        }
        if !stored.is_empty() {
            return Err(MappingError::Unknown("IoTDB gives a target another name").into());
        }
        found.set_against(self.adjustments(compare).await?);
        found.series.retain(|one| !one.differences.is_empty());
        if !found.series.is_empty() {
            let schema = self.schema(&footprint.sources).await?;
            explain(&mut found, &mapping, &schema, &rows)?;
            if untagged(&mapping, &schema).is_some() {
                // A series without a tag may have had one when the rows were written.
                (found.series.iter_mut()).for_each(|one| one.doubted_until = Some(ALL_TIME.end));
            }
            let is_rounded = schema.0.values().any(|series| series.is_rounded);
            let from_points = match is_rounded && mapping.has_aggregate() {
                // Where a DataNode can't give these, nothing is put down to rounding.
                true => match compute(sql::select_from_points).await {
                    Err(CheckError::Read(error @ ReadError::Refused { .. }))
                        if !error.may_be_size() =>
                    {
                        None
                    }
                    rows => Some(rows?),
                },
                false => None,
            };
            self.allow_for_rounding(&mut found, footprint, from_points)
                .await?;
            if !compare.ignores_purges && *shape != Shape::Total {
                let series = with_sources(
                    &mut found,
                    &rows,
                    (footprint, &sql::optional_sources(&query_body)),
                    &schema,
                );
                self.find_purges(compare, series).await?;
                found.series.retain(|one| !one.differences.is_empty());
            }
        }
        found.device_groups = groups;
        Ok(found)
    }

    /// The rows that the calls of a check would write, by the SELECT that `select` makes of each.
    async fn compute(
        &self,
        compare: &Compare,
        mapping: &Mapping<'_>,
        (devices, groups): (Option<&BTreeMap<String, bool>>, &[Vec<Pattern>]),
        select: fn(&str, &TimeRange) -> Option<String>,
    ) -> Result<Rows, CheckError> {
        let mut rows = Rows::default();
        let parts = if groups.is_empty() {
            std::slice::from_ref(&compare.only)
        } else {
            groups
        };
        for query in &compare.check.queries {
            let mut has_columns = false;
            for only in parts {
                let call = query.call.clone().restricted_to(only);
                let listed = devices.into_iter().flatten().map(|(device, _)| device);
                let is_in_group = |device: &&String| {
                    groups.is_empty()
                        || only
                            .binary_search_by(|one| one.as_str().cmp(device))
                            .is_ok()
                };
                let by_name = sql::parts_by_name(&call.query_body);
                for body in by_name
                    .as_deref()
                    .unwrap_or(std::slice::from_ref(&call.query_body))
                {
                    let select = select(body, &(call.start..call.end));
                    let select = select.ok_or(MappingError::Unknown("it can't read the query"))?;
                    let table = self.read(&select, &query.zone, compare.timeout).await?;
                    let part = by_name.is_some().then(|| Mapping::read(body)).transpose()?;
                    has_columns |= rows.add(
                        table,
                        part.as_ref().unwrap_or(mapping),
                        listed.clone().filter(is_in_group),
                        (&compare.check.rows, !query.is_optional),
                    )?;
                }
            }
            if !has_columns {
                return Err(CheckError::Unmatched(first_source(&compare.query_body())));
            }
        }
        if mapping.aligns_by_device() && mapping.is_by_position() {
            let pairs = (rows.targets.iter())
                .map(|(name, one)| (format!("{} of {}", one.column, one.device), name.clone()));
            mapping.check_line_up(&Vec::from_iter(pairs))?;
        }
        Ok(rows)
    }

    /// Takes out the differences that come from the encodings of the sources and the targets.
    async fn allow_for_rounding(
        &self,
        found: &mut Comparison,
        footprint: &Footprint,
        from_points: Option<Rows>,
    ) -> Result<(), CheckError> {
        let is_near =
            |one: &Difference| Rounding::COARSEST.explains_target(&one.stored, &one.right);
        let may_matter = from_points.is_some() || !found.billed.is_empty();
        let mut targets = match may_matter || found.differences().any(is_near) {
            true => self.schema(&footprint.targets).await?.0,
            false => BTreeMap::new(),
        };
        targets.retain(|_, series| series.is_rounded);
        if targets.is_empty() && from_points.is_none() {
            return Ok(());
        }
        let rounding = self.rounding().await?;
        let is_rounded = |target: &Pattern, one: &Difference| {
            let is_kept_as = |right| {
                targets.contains_key(target) && rounding.explains_target(&one.stored, right)
            };
            let other = from_points.as_ref().map(|rows| {
                let cell = rows
                    .targets
                    .get(target)
                    .and_then(|target| target.cells.get(&one.time));
                cell.map_or(&Value::Null, |(value, _)| value)
            });
            is_kept_as(&one.right)
                || other
                    .is_some_and(|other| is_kept_as(other) || rounding.explains_source(one, other))
        };
        found.round_to_billed(is_rounded);
        found.retain(|target, one| !is_rounded(target, one));
        Ok(())
    }
}

/// Takes out the differences that the schema explains, and fails if the source is in doubt.
fn explain(
    found: &mut Comparison,
    mapping: &Mapping<'_>,
    schema: &Schema,
    rows: &Rows,
) -> Result<(), CheckError> {
    let names = schema.names();
    if let Some(patterns) = mapping.unmatched(&names).first() {
        return Err(CheckError::Unmatched(patterns[0].clone()));
    }
    if let Some((name, _)) = schema.0.iter().find(|(_, series)| series.is_view) {
        return Err(CheckError::Unmappable(format!(
            "it reads the view {name}, whose TTL cq-shim can't tell"
        )));
    }
    (found.source, found.sources) = (names.first().cloned(), Some(names.len() as u64));
    if mapping.aligns_by_device() {
        // A series that is gone, or has another name now, is not one whose points were deleted.
        let devices = mapping.devices(&names);
        let is_whole = |target: &Pattern| devices.get(&rows.targets[target].device) == Some(&true);
        found.retain(|target, one| !one.is_extra() || is_whole(target));
    }
    Ok(())
}

/// The targets, each with the series that it comes from.
fn with_sources<'a>(
    found: &'a mut Comparison,
    rows: &Rows,
    (footprint, optional): (&Footprint, &[Pattern]),
    schema: &Schema,
) -> Vec<(&'a mut SeriesDifferences, Sources)> {
    let matching = |path: Pattern, tags: &[(String, String)]| {
        let prefix = path.literal_prefix();
        let near = schema.0.range(Pattern::of(&[prefix])..);
        let near = near.take_while(|(name, _)| name.as_str().starts_with(prefix));
        let read = near.filter(|(name, series)| {
            path.covers(name) && tags.iter().all(|(key, value)| series.has_tag(key, value))
        });
        let names = Vec::from_iter(read.map(|(name, _)| name.clone()));
        Some(names).filter(|names| !names.is_empty())
    };
    let current = found.series.iter_mut().filter(|one| !one.is_former_group);
    let with_sources = current.map(|one| {
        let target = &rows.targets[&one.name];
        let mut paths = target.paths(footprint);
        // Where such a path begins says nothing of a purge, as long as another can tell.
        let is_optional = |path: &Pattern| optional.iter().any(|one| one.covers(path));
        if !paths.iter().all(is_optional) {
            paths.retain(|path| !is_optional(path));
        }
        (
            one,
            paths
                .into_iter()
                .filter_map(|path| matching(path, &target.tags))
                .collect(),
        )
    });
    with_sources.collect()
}
