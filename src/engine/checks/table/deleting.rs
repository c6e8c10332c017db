//! Takes single values out of a table, where DELETE takes whole rows.
//!
//! The other values of such a row are logged, and written again after the DELETE. No other call of
//! the shim meets the row meanwhile. If the shim is killed in between, the revision's next try
//! finds them in the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Tables;
use super::inserts::inserts;
use super::points::{Described, NAMED_DEVICES_MAX};
use crate::calendar::Timestamp;
use crate::cq::{
    LogEntry, Model, Pattern, SeriesChanges, TableName, TableSeries, Tags, ValueChange,
};
use crate::engine::checks::amend::{Deletion, Rewrite};
use crate::engine::checks::comparison::Compare;
use crate::engine::checks::{CheckError, Checker};
use crate::sql::table::{Category, condition, quoted, quoted_table};
use crate::store::LogQuery;
use crate::test_hooks::crash_point;

const RANGES_PER_DELETE: usize = 100;
const READ_LIMIT: Duration = Duration::from_secs(60);
/// The values are written again for this long, even if nobody waits for the revision any more.
const TRIES_MAX: usize = 60;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The fields to take out of each row of a device.
type Doomed = BTreeMap<Timestamp, BTreeSet<String>>;

pub(super) async fn delete(
    checker: &Checker,
    deletions: &[Deletion],
    rewrite: Rewrite,
) -> Result<(), CheckError> {
    let mut all = BTreeMap::<TableName, BTreeMap<Tags, Doomed>>::new();
    for (series, times) in deletions
        .iter()
        .filter_map(|one| Some((TableSeries::of(&one.series)?, &one.times)))
    {
        let rows = all
            .entry(series.table)
            .or_default()
            .entry(series.tags)
            .or_default();
        for time in times {
            rows.entry(*time).or_default().insert(series.column.clone());
        }
    }
    for (name, devices) in all {
        let table = Tables(checker.sql()?).described(&name).await?;
        for some in Vec::from_iter(devices).chunks(NAMED_DEVICES_MAX) {
            delete_rows(checker, &table, some, &rewrite).await?;
        }
    }
    Ok(())
}

async fn delete_rows(
    checker: &Checker,
    table: &Described,
    devices: &[(Tags, Doomed)],
    rewrite: &Rewrite,
) -> Result<(), CheckError> {
    let times = BTreeSet::from_iter(devices.iter().flat_map(|(_, rows)| rows.keys()));
    let Some((&&first, &&last)) = times.first().zip(times.last()) else {
        return Ok(());
    };
    let alone = Arc::clone(&checker.rewriting).write_owned().await;
    let fields = Vec::from_iter(table.schema.names(Category::Field));
    let rows = (
        &(first..Timestamp(last.0 + 1)),
        Vec::from_iter(table.any_of(devices.iter().map(|(tags, _)| tags))),
    );
    let (mut stored, _) = Tables(checker.sql()?)
        .points(table, &fields, rows, READ_LIMIT)
        .await?;

    let (mut ranges, mut spared, time) = (Vec::new(), Vec::new(), quoted(table.schema.time()));
    for (device, doomed) in devices {
        let columns = stored.remove(device).unwrap_or_default();
        let times = BTreeSet::from_iter(columns.iter().flatten().map(|(time, _)| *time));
        let times = Vec::from_iter(times);
        let runs = times.chunk_by(|a, b| doomed.contains_key(a) == doomed.contains_key(b));
        for run in runs.filter(|run| doomed.contains_key(&run[0])) {
            let within = format!(
                "{time} >= {} AND {time} <= {}",
                run[0].0,
                run[run.len() - 1].0
            );
            ranges.push(
                [vec![within], condition(device, table.tags())]
                    .concat()
                    .join(" AND "),
            );
        }
        for (field, points) in fields.iter().zip(columns) {
            let is_spared = |(time, _): &(Timestamp, _)| {
                doomed.get(time).is_some_and(|all| !all.contains(*field))
            };
            let changes = points.into_iter().filter(is_spared);
            let changes =
                Vec::from_iter(changes.map(|(time, value)| ValueChange::rewrite(time, value)));
            let series = table.name.series(device, Some(field)).to_string();
            spared.extend((!changes.is_empty()).then_some(SeriesChanges { series, changes }));
        }
    }
    let deletes = ranges.chunks(RANGES_PER_DELETE);
    let deletes = Vec::from_iter(deletes.map(|some| {
        format!(
            "DELETE FROM {} WHERE {}",
            quoted_table(&table.name),
            some.join(" OR ")
        )
    }));
    let rewrites = statements(table, &spared);
    if !spared.is_empty() {
        checker.append(rewrite.entry(spared)).await?;
    }

    let checker = checker.clone();
    let both = tokio::spawn(async move {
        let deleted = checker.ask_all(Model::Table, deletes).await;
        crash_point("deleted");
        let mut written = checker.ask_all(Model::Table, rewrites.clone()).await;
        for _ in 1..TRIES_MAX {
            if written.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
                written = checker.ask_all(Model::Table, rewrites.clone()).await;
            }
        }
        drop(alone);
        deleted.and(written)
    });
    both.await
        .map_err(|error| CheckError::Unwritten(error.to_string()))?
}

fn statements(table: &Described, spared: &[SeriesChanges]) -> Vec<String> {
    let names = Vec::from_iter(spared.iter().map(|one| Pattern::of(&[&one.series])));
    let values = names.iter().zip(spared).filter_map(|(name, one)| {
        let column = table.schema.column(&TableSeries::of(name)?.column)?;
        Some((
            name,
            &*column.data_type,
            Vec::from_iter(one.changes.iter().map(|one| (one.time, &one.new))),
        ))
    });
    inserts(table.schema.time(), values)
}

/// Writes the values that an earlier try of this revision has logged, and that are missing.
pub(super) async fn finish_rewrites(
    checker: &Checker,
    compare: &Compare,
) -> Result<(), CheckError> {
    // By series, where a later entry counts.
    let mut logged = BTreeMap::<Pattern, BTreeMap<Timestamp, ValueChange>>::new();
    for revision in &compare.unfinished {
        let query = LogQuery {
            cq: Some(compare.cq.id().to_owned()),
            revision: Some(*revision),
            periods: compare.check.rows.clone(),
            ..LogQuery::default()
        };
        let add = |entry: LogEntry| {
            for series in entry.series {
                let own = logged.entry(Pattern::of(&[&series.series])).or_default();
                let made = series.changes.into_iter().filter(|one| !one.is_held);
                own.extend(made.map(|one| (one.time, one)));
            }
            Ok(())
        };
        checker.read_log(query, add).await?;
    }
    let times = &compare.check.rows;
    logged.retain(|_, changes| {
        changes.retain(|time, one| one.is_rewrite() && times.contains(time));
        !changes.is_empty()
    });
    let Some(name) = logged
        .keys()
        .find_map(|series| TableName::of(series.as_str()))
    else {
        return Ok(());
    };

    let (tables, _alone) = (Tables(checker.sql()?), checker.rewriting.write().await);
    let stored = tables
        .stored(logged.keys().collect(), times, compare.timeout)
        .await?;
    let missing = stored.into_iter().filter_map(|(series, stored)| {
        let mut changes = logged.remove(&series)?;
        (stored.points.iter()).for_each(|(time, _)| drop(changes.remove(time)));
        Some(SeriesChanges {
            series: series.to_string(),
            changes: changes.into_values().collect(),
        })
    });
    let statements = statements(&tables.described(&name).await?, &Vec::from_iter(missing));
    checker.ask_all(Model::Table, statements).await
}
