//! One point that is NaN makes a sum NaN, and so each figure that is computed from that.

use super::schema::Schema;
use super::stored::Selection;
use super::{CheckError, Checker};
use crate::cq::{ALL_TIME, Pattern, Value};
use crate::sql::quote_id;

impl Checker {
    /// Which of the `written` series has a row that a NaN of its source has spoilt, in words.
    pub(super) async fn find_nan(
        &self,
        written: &[Pattern],
        [sources, targets]: [&Schema; 2],
    ) -> Result<Option<String>, CheckError> {
        match self.first_with_nan(written.iter(), targets).await? {
            Some(target) => self.explain_nan(&target, sources).await,
            None => Ok(None),
        }
    }

    /// The same for a target that is known to have such a row.
    pub(super) async fn explain_nan(
        &self,
        target: &Pattern,
        sources: &Schema,
    ) -> Result<Option<String>, CheckError> {
        // A query can also mean to give NaN, as for 0 / 0.
        let source = self.first_with_nan(sources.0.keys(), sources).await?;
        Ok(source.map(|source| {
            let (_, name) = source.split_last();
            let name = if name.starts_with('`') {
                name.to_owned()
            } else {
                quote_id(name)
            };
            format!(
                "its target {target} has a row that is NaN, because {source} has such a point. If \
                 another CQ writes that, fix it there. Otherwise add WHERE {name} - {name} = 0 to \
                 the query, which leaves such points out, and backfill the CQ"
            )
        }))
    }

    /// A DataNode takes a sum from the statistics of its files, so this reads few points.
    async fn first_with_nan<'a>(
        &self,
        series: impl Iterator<Item = &'a Pattern>,
        schema: &Schema,
    ) -> Result<Option<Pattern>, CheckError> {
        let is_float = |name: &&Pattern| {
            (schema.0.get(*name)).is_some_and(|one| matches!(&*one.data_type, "FLOAT" | "DOUBLE"))
        };
        for selection in Selection::of(Vec::from_iter(series.filter(is_float))) {
            let select = selection.select("sum", &ALL_TIME);
            for (name, sums) in self.aggregates(&selection, &select).await? {
                if matches!(sums[..], [(_, Value::Float(sum))] if sum.is_nan()) {
                    return Ok(Some(name));
                }
            }
        }
        Ok(None)
    }
}
