//! The operations of the tree model.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use super::amend::{Deletion, Rewrite};
use super::comparison::{Compare, Comparison, Vacancy};
use super::dialect::{Dialect, Statistic};
use super::schema::is_number;
use super::stored::{Selection, Stored, series_of};
use super::summaries::Sums;
use super::{CheckError, Checker, Examination, statements};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Call, Cq, Footprint, Model, Pattern, TimeRange};
use crate::iotdb::{Outcome, Privilege};
use crate::sql;
use crate::wire::{Endpoint, TExecuteCQ};

pub(super) struct TreeDialect;

#[async_trait]
impl Dialect for TreeDialect {
    async fn call(&self, checker: &Checker, node: &Endpoint, call: TExecuteCQ) -> Outcome {
        checker.call_tree(node, call).await
    }

    async fn examine(
        &self,
        checker: &Checker,
        call: &Call,
        zone: &str,
    ) -> Result<Examination, CheckError> {
        checker.examine(call, zone).await
    }

    async fn lack(
        &self,
        checker: &Checker,
        (user, privilege): (&str, Privilege),
        series: Vec<&Pattern>,
    ) -> Result<Option<String>, CheckError> {
        checker.lack(user, privilege, series).await
    }

    async fn admit(
        &self,
        checker: &Checker,
        _: &Compare,
        footprint: &Footprint,
    ) -> Result<(), CheckError> {
        checker.require_readable(footprint).await
    }

    async fn vacant_until(
        &self,
        checker: &Checker,
        compare: &Compare,
        vacancy: &Vacancy,
    ) -> Result<Option<Timestamp>, CheckError> {
        checker
            .vacant_until(vacancy, &sql::footprint(&compare.query_body()))
            .await
    }

    async fn compare(
        &self,
        checker: &Checker,
        compare: &Compare,
    ) -> Result<Comparison, CheckError> {
        checker
            .compare_with_query(compare, &sql::footprint(&compare.query_body()))
            .await
    }

    async fn stored(
        &self,
        checker: &Checker,
        series_and_expected: (Vec<&Pattern>, usize),
        times: &TimeRange,
        timeout: Duration,
    ) -> Result<BTreeMap<Pattern, Stored>, CheckError> {
        checker.stored(series_and_expected, times, timeout).await
    }

    async fn statistic(
        &self,
        checker: &Checker,
        statistic: Statistic,
        series: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, i64>, CheckError> {
        checker.aggregate(statistic.function(), series, times).await
    }

    async fn sizes(
        &self,
        checker: &Checker,
        cq: &Cq,
        mut series: Vec<&Pattern>,
    ) -> Result<BTreeMap<Pattern, f64>, CheckError> {
        let sources = sql::footprint(&cq.definition().query_body).sources;
        let schema = checker.schema(&sources).await?.0;
        series.retain(|name| (schema.get(*name)).is_some_and(|one| is_number(&one.data_type)));
        let mut sizes = BTreeMap::new();
        for selection in Selection::of(series) {
            let select = selection.select("sum", &ALL_TIME);
            for (name, sums) in checker.aggregates(&selection, &select).await? {
                let sum = sums.first().and_then(|(_, sum)| sum.number());
                sizes.extend(sum.map(|sum| (name, sum.abs())));
            }
        }
        Ok(sizes)
    }

    async fn sums(
        &self,
        checker: &Checker,
        subject: &Pattern,
        (times, _): (&TimeRange, i64),
    ) -> Result<Sums, CheckError> {
        checker.tree_sums(subject, times).await
    }

    async fn some_series(
        &self,
        checker: &Checker,
        target: &Pattern,
        most: usize,
    ) -> Result<Vec<Pattern>, CheckError> {
        let listed = checker
            .ask(&format!(
                "SHOW TIMESERIES {} LIMIT {most}",
                Pattern::quoted(target.as_str())
            ))
            .await?;
        listed
            .texts("Timeseries")
            .into_iter()
            .flatten()
            .map(series_of)
            .collect()
    }

    async fn has_rows(
        &self,
        checker: &Checker,
        target: &Pattern,
        times: &TimeRange,
    ) -> Result<bool, CheckError> {
        Ok(!checker
            .aggregate("min_time", vec![target], times)
            .await?
            .is_empty())
    }

    async fn heads(
        &self,
        checker: &Checker,
        compare: &Compare,
        sources: Vec<Pattern>,
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError> {
        checker
            .first_points(compare, sources.into_iter().collect())
            .await
    }

    fn source_of(&self, series: Pattern) -> Pattern {
        series
    }

    fn inserts(&self, query_body: &str, found: &Comparison) -> (Vec<Call>, Vec<String>) {
        (
            statements::constants(found, query_body),
            statements::inserts(found),
        )
    }

    async fn insert(&self, checker: &Checker, statements: Vec<String>) -> Result<(), CheckError> {
        checker.ask_all(Model::Tree, statements).await
    }

    async fn delete(
        &self,
        checker: &Checker,
        deletions: &[Deletion],
        _: Rewrite,
    ) -> Result<(), CheckError> {
        checker
            .ask_all(Model::Tree, statements::deletes(deletions))
            .await
    }
}

impl Statistic {
    pub(super) fn function(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::FirstTime => "min_time",
            Self::LastTime => "max_time",
        }
    }
}
