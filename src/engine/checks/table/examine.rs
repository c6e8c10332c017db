//! Whether a query still fits its tables, and whether its rows can be right.

use super::{Tables, bound};
use crate::cq::{TableName, Tags, Value};
use crate::engine::checks::{CheckError, Examination};
use crate::sql::table::{Binding, Category, TableQuery, quoted, quoted_table};

pub(super) async fn examine(
    tables: Tables<'_>,
    query_body: &str,
) -> Result<Examination, CheckError> {
    let ((query, binding), mut found) = (bound(query_body)?, Examination::default());
    match tables.bind(&query).await {
        Ok(now) if !now.agrees_with(&binding) => {
            found.flaw = Some(
                "its tables have other columns now; send it again as CREATE OR REPLACE CQ"
                    .to_owned(),
            );
        }
        Ok(_) => {
            found.sources = count_sources(tables, &query, &binding).await?;
            let is_written = |name: &str| query.fields().any(|one| one == name);
            if first_nan(tables, &query.target.name, is_written)
                .await?
                .is_some()
            {
                found.flaw = explain_nan(tables, &query).await?;
            }
        }
        Err(CheckError::Impossible(fault)) => found.flaw = Some(fault),
        Err(error) => return Err(error),
    }
    Ok(found)
}

/// The devices of its sources, if it adds several up.
pub(super) async fn count_sources(
    tables: Tables<'_>,
    query: &TableQuery<'_>,
    binding: &Binding,
) -> Result<Option<u64>, CheckError> {
    let mut count = 0;
    for source in query
        .sources
        .iter()
        .filter(|one| binding.has_groups && !one.is_lookup())
    {
        count += tables
            .devices(&tables.described(&source.name).await?)
            .await?
            .len() as u64;
    }
    Ok(binding.has_groups.then_some(count))
}

pub(super) fn twice(query: &TableQuery<'_>, device: &Tags) -> String {
    format!(
        "its query gives two rows with one time for {}, so one replaces the other; see that a \
         lookup has one row for each key",
        query.target.name.series(device, None).split_last().0
    )
}

/// For a target that has a row with NaN. A query can also mean to give that, as for 0 / 0.
pub(super) async fn explain_nan(
    tables: Tables<'_>,
    query: &TableQuery<'_>,
) -> Result<Option<String>, CheckError> {
    for source in query.sources.iter().map(|one| &one.name) {
        if let Some(name) = first_nan(tables, source, |name| query.may_read(name)).await? {
            return Ok(Some(format!(
                "its target has a row that is NaN, because {source} has such a point in {name}. If another CQ \
                 writes that, fix it there. Otherwise add WHERE {name} - {name} = 0 to the query, which leaves \
                 such points out, and backfill the CQ"
            )));
        }
    }
    Ok(None)
}

/// A DataNode takes a sum from the statistics of its files, so this reads few points.
async fn first_nan(
    tables: Tables<'_>,
    table: &TableName,
    is_meant: impl Fn(&str) -> bool,
) -> Result<Option<String>, CheckError> {
    let mut fields = tables.describe(table).await?.columns;
    fields.retain(|one| {
        one.category == Category::Field
            && matches!(&*one.data_type, "FLOAT" | "DOUBLE")
            && is_meant(&one.name)
    });
    if fields.is_empty() {
        return Ok(None);
    }
    let sums = Vec::from_iter(
        fields
            .iter()
            .map(|one| format!("sum({})", quoted(&one.name))),
    )
    .join(", ");
    let result = tables
        .ask(&format!("SELECT {sums} FROM {}", quoted_table(table)))
        .await?;
    let mut sums = fields
        .into_iter()
        .zip(result.rows.iter().flat_map(|row| &row.values));
    Ok(sums
        .find(|(_, sum)| matches!(sum, Value::Float(sum) if sum.is_nan()))
        .map(|(field, _)| field.name))
}
