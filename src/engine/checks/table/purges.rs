//! Finds the rows of a table that may have outlived their points.

use std::collections::BTreeMap;

use super::Tables;
use super::points::ANY_ROW;
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Pattern, Ranges, TableSeries, Tags, Value, Verdict};
use crate::engine::checks::comparison::{Compare, Comparison, Difference};
use crate::engine::checks::dialect::Statistic;
use crate::engine::checks::purge::Sources;
use crate::engine::checks::{CheckError, Checker};
use crate::sql::table::{Binding, Category, TableQuery, quoted};

pub(super) async fn find_purges(
    checker: &Checker,
    compare: &Compare,
    (query, binding): (&TableQuery<'_>, &Binding),
    found: &mut Comparison,
) -> Result<(), CheckError> {
    let (tables, mut each) = (
        Tables(checker.sql()?),
        vec![Sources::new(); found.series.len()],
    );
    let targets = Vec::from_iter(
        found
            .series
            .iter()
            .filter_map(|one| TableSeries::of(&one.name)),
    );
    for (table, source) in query
        .sources
        .iter()
        .zip(&binding.sources)
        .filter(|(one, _)| !one.is_lookup())
    {
        let (ours, theirs): (Vec<_>, Vec<_>) = source.tags.iter().unzip();
        let key = |tags: &Tags, names: &[&String]| {
            Vec::from_iter(names.iter().map(|name| tags.value(name).map(str::to_owned)))
        };
        let (mut by_key, scope) = (BTreeMap::<_, Vec<_>>::new(), source.scope());
        for device in tables
            .devices(&tables.described(&table.name).await?)
            .await?
        {
            if !scope.covers(&device) {
                continue;
            }
            let series = table.name.series(&device, Some(ANY_ROW));
            by_key
                .entry(key(&device, &theirs))
                .or_default()
                .push(series);
        }
        for (target, sources) in targets.iter().zip(&mut each) {
            sources.extend(by_key.get(&key(&target.tags, &ours)).cloned());
        }
    }
    for (series, sources) in found.series.iter_mut().zip(&each) {
        // Its devices have been deleted, or its rows were imported.
        series.is_former_group = sources.is_empty();
    }
    if binding.has_groups && (binding.has_derived_tags() || query.filters.has_where) {
        doubt_groups(tables, found, &each).await?;
    }
    let series = found
        .series
        .iter_mut()
        .zip(each)
        .filter(|(one, _)| !one.is_former_group);
    checker.find_purges(compare, series.collect()).await?;
    found.series.retain(|one| !one.differences.is_empty());
    if query.mixes_devices(binding) {
        share_purges(compare, found);
    }
    doubt_before_fields(tables, query, found).await?;
    // The CQ that it reads has taken the rows away on purpose.
    if compare.deleted_by.is_none() {
        hold_without_lookups(tables, (compare, query, binding), found).await?;
    }
    Ok(())
}

/// A purge of a lookup can take a price that was still in force, and with it each row of the join.
async fn hold_without_lookups(
    tables: Tables<'_>,
    (compare, query, binding): (&Compare, &TableQuery<'_>, &Binding),
    found: &mut Comparison,
) -> Result<(), CheckError> {
    let has_losses = found.series.iter().any(|one| one.may_have_lost());
    for lookup in (query.sources.iter()).filter(|one| has_losses && one.is_lookup()) {
        let table = tables.described(&lookup.name).await?;
        let devices = tables.devices(&table).await?;
        let all = Vec::from_iter(
            devices
                .iter()
                .map(|one| lookup.name.series(one, Some(ANY_ROW))),
        );
        let firsts =
            (tables.statistic(Statistic::FirstTime, all.iter().collect(), &ALL_TIME)).await?;
        // Its devices are taken for those of the rows that have the same tags.
        let shared = Vec::from_iter(table.tags().filter(|tag| binding.tags.contains_key(*tag)));
        let key = |series: &Pattern| {
            let tags = TableSeries::of(series)?.tags;
            Some(Vec::from_iter(
                shared.iter().map(|tag| tags.value(tag).map(str::to_owned)),
            ))
        };
        let mut cuts = BTreeMap::<_, Ranges<()>>::new();
        for (series, first) in firsts {
            let cut = compare.cq.period_of(Timestamp(first)).start..Timestamp(first);
            cuts.entry(key(&series)).or_default().set(&cut, ());
        }
        for series in &mut found.series {
            let cuts = cuts.get(&key(&series.name));
            for one in &mut series.differences {
                let is_cut = cuts.is_none_or(|cuts| cuts.contains(one.time));
                if one.is_extra() || (is_cut && one.may_be_loss(series.aggregation)) {
                    one.verdict = Verdict::Hold;
                }
            }
        }
    }
    Ok(())
}

/// Where nothing tells which devices are in a row, any that begins after it may have been purged.
async fn doubt_groups(
    tables: Tables<'_>,
    found: &mut Comparison,
    each: &[Sources],
) -> Result<(), CheckError> {
    if !found.series.iter().any(|one| one.may_have_lost()) {
        return Ok(());
    }
    let firsts = tables
        .statistic(
            Statistic::FirstTime,
            each.iter().flatten().flatten().collect(),
            &ALL_TIME,
        )
        .await?;
    for (series, sources) in found.series.iter_mut().zip(each) {
        let first = |one| {
            firsts
                .get(one)
                .map_or(ALL_TIME.end, |time| Timestamp(*time))
        };
        let latest = sources.iter().flatten().map(first).max();
        series.doubted_until = latest;
    }
    Ok(())
}

/// DROP COLUMN takes a field's points, and leaves the rows that would show a purge.
async fn doubt_before_fields(
    tables: Tables<'_>,
    query: &TableQuery<'_>,
    found: &mut Comparison,
) -> Result<(), CheckError> {
    if !found.series.iter().any(|one| one.may_have_lost()) {
        return Ok(());
    }
    let mut latest = ALL_TIME.start;
    for source in query.sources.iter().filter(|one| !one.is_lookup()) {
        let table = tables.described(&source.name).await?;
        let time = quoted(table.schema.time());
        let fields = table
            .schema
            .names(Category::Field)
            .filter(|name| query.names_column(name));
        let firsts = fields.map(|name| format!("first_by({time}, {})", quoted(name)));
        let firsts =
            Vec::from_iter([format!("first({time})")].into_iter().chain(firsts)).join(", ");
        let result = tables
            .ask(&format!(
                "SELECT {firsts} {}",
                table.rows(&ALL_TIME, Vec::new())
            ))
            .await?;
        let firsts = result
            .rows
            .iter()
            .flat_map(|row| &row.values)
            .map(|value| match value {
                Value::Int(time) => Timestamp(*time),
                _ => ALL_TIME.end,
            });
        let firsts = Vec::from_iter(firsts);
        latest = (firsts.iter().filter(|first| **first > firsts[0])).fold(latest, |a, b| a.max(*b));
    }
    for series in &mut found.series {
        series.doubted_until = series.doubted_until.max(Some(latest));
        for one in (series.differences.iter_mut()).filter(|one| one.time < latest && one.is_extra())
        {
            one.verdict = Verdict::Hold;
        }
    }
    Ok(())
}

/// The purge of one device reaches the rows of all.
fn share_purges(compare: &Compare, found: &mut Comparison) {
    let purged = found.series.iter().flat_map(|series| {
        let is_purged =
            |one: &&Difference| series.is_former_group || series.purged_until > Some(one.time);
        series.differences.iter().rfind(is_purged)
    });
    let until = purged.map(|one| compare.cq.period_of(one.time).end).max();
    for series in &mut found.series {
        series.purged_until = series.purged_until.max(until);
    }
}
