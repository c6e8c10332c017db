//! The operations of the table model. All of them go through the login.

mod catalog;
mod compare;
mod deleting;
mod examine;
mod inserts;
mod points;
mod purges;
mod sums;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

pub use self::catalog::{Tables, needs, needs_of_login};
use super::amend::{Deletion, Rewrite};
use super::comparison::{Compare, Comparison, Vacancy};
use super::dialect::{Dialect, Statistic};
use super::stored::Stored;
use super::summaries::Sums;
use super::{CheckError, Checker, Examination};
use crate::calendar::Timestamp;
use crate::cq::{Call, Cq, Footprint, Model, Pattern, TableName, TableSeries, TimeRange};
use crate::iotdb::{Outcome, Privilege};
use crate::sql::table::{Binding, TableQuery};
use crate::wire::{Endpoint, TExecuteCQ};

pub(super) struct TableDialect;

/// A stored query, and what its tables were like.
fn bound(query_body: &str) -> Result<(TableQuery<'_>, Binding), CheckError> {
    let query = TableQuery::read(query_body);
    let query = query.map_err(|error| CheckError::Impossible(error.to_string()))?;
    let unbound = || CheckError::Impossible("its tables are unknown; create it again".to_owned());
    let binding = query.binding.clone().ok_or_else(unbound)?;
    Ok((query, binding))
}

async fn run(checker: &Checker, call: &TExecuteCQ) -> Result<(), CheckError> {
    let (tables, (query, binding)) = (Tables(checker.sql()?), bound(&call.query_body)?);
    if let Some(lack) = tables.grants(&call.username).await?.lack(needs(&query)) {
        return Err(CheckError::Impossible(lack));
    }
    if query.is_fragile() {
        tables.bind(&query).await?;
    }
    let sql = query.insert(
        &binding,
        &(Timestamp(call.start_time)..Timestamp(call.end_time)),
    );
    let timeout = Duration::from_millis(call.timeout.try_into().unwrap_or(0));
    let _whole_rows = checker.rewriting.read().await;
    tables.read(&sql, &call.zone_id, timeout).await?;
    Ok(())
}

#[async_trait]
impl Dialect for TableDialect {
    async fn call(&self, checker: &Checker, _: &Endpoint, call: TExecuteCQ) -> Outcome {
        run(checker, &call)
            .await
            .map_or_else(Outcome::from, |()| Outcome::Succeeded)
    }

    async fn examine(
        &self,
        checker: &Checker,
        call: &Call,
        _: &str,
    ) -> Result<Examination, CheckError> {
        examine::examine(Tables(checker.sql()?), &call.query_body).await
    }

    /// A view's own privilege is enough for the series beneath it.
    async fn lack(
        &self,
        checker: &Checker,
        (user, privilege): (&str, Privilege),
        series: Vec<&Pattern>,
    ) -> Result<Option<String>, CheckError> {
        let privilege = match privilege {
            Privilege::ReadData | Privilege::ReadSchema => "SELECT",
            Privilege::WriteData | Privilege::WriteSchema => "INSERT",
        };
        let mut tables =
            Vec::from_iter(series.iter().filter_map(|one| TableName::of(one.as_str())));
        tables.dedup();
        let grants = Tables(checker.sql()?).grants(user).await?;
        Ok(grants.lack(tables.iter().map(|table| (privilege, table))))
    }

    /// IoTDB refuses what the login may not read, and hides nothing.
    async fn admit(
        &self,
        checker: &Checker,
        compare: &Compare,
        footprint: &Footprint,
    ) -> Result<(), CheckError> {
        let (reading, sources) = (
            (&*compare.owner, Privilege::ReadData),
            footprint.sources.iter(),
        );
        if let Some(lack) = self.lack(checker, reading, sources.collect()).await? {
            return Err(CheckError::Impossible(lack));
        }
        deleting::finish_rewrites(checker, compare).await
    }

    async fn vacant_until(
        &self,
        checker: &Checker,
        compare: &Compare,
        vacancy: &Vacancy,
    ) -> Result<Option<Timestamp>, CheckError> {
        let first =
            compare::first_row(Tables(checker.sql()?), compare, vacancy.times.start).await?;
        Ok(Some(first).filter(|first| *first >= vacancy.times.end))
    }

    async fn compare(
        &self,
        checker: &Checker,
        compare: &Compare,
    ) -> Result<Comparison, CheckError> {
        let _whole_rows = checker.rewriting.read().await;
        compare::compare(checker, compare).await
    }

    async fn stored(
        &self,
        checker: &Checker,
        (series, _): (Vec<&Pattern>, usize),
        times: &TimeRange,
        timeout: Duration,
    ) -> Result<BTreeMap<Pattern, Stored>, CheckError> {
        let _whole_rows = checker.rewriting.read().await;
        Tables(checker.sql()?).stored(series, times, timeout).await
    }

    async fn statistic(
        &self,
        checker: &Checker,
        statistic: Statistic,
        series: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, i64>, CheckError> {
        Tables(checker.sql()?)
            .statistic(statistic, series, times)
            .await
    }

    async fn sizes(
        &self,
        checker: &Checker,
        cq: &Cq,
        series: Vec<&Pattern>,
    ) -> Result<BTreeMap<Pattern, f64>, CheckError> {
        let (query, _) = bound(&cq.definition().query_body)?;
        Tables(checker.sql()?).sizes(&query, series).await
    }

    async fn sums(
        &self,
        checker: &Checker,
        subject: &Pattern,
        times_and_slice_ticks: (&TimeRange, i64),
    ) -> Result<Sums, CheckError> {
        Tables(checker.sql()?)
            .sums(subject, times_and_slice_ticks)
            .await
    }

    async fn some_series(
        &self,
        checker: &Checker,
        target: &Pattern,
        most: usize,
    ) -> Result<Vec<Pattern>, CheckError> {
        Tables(checker.sql()?).some_series(target, most).await
    }

    async fn has_rows(
        &self,
        checker: &Checker,
        target: &Pattern,
        times: &TimeRange,
    ) -> Result<bool, CheckError> {
        Tables(checker.sql()?).has_rows(target, times).await
    }

    async fn heads(
        &self,
        checker: &Checker,
        _: &Compare,
        sources: Vec<Pattern>,
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError> {
        Tables(checker.sql()?).heads(&sources).await
    }

    fn source_of(&self, series: Pattern) -> Pattern {
        TableSeries::of(&series).map_or(series, |one| {
            one.table.series(&one.tags, Some(points::ANY_ROW))
        })
    }

    fn inserts(&self, query_body: &str, found: &Comparison) -> (Vec<Call>, Vec<String>) {
        let time = bound(query_body).map(|(_, binding)| binding.time);
        (
            Vec::new(),
            inserts::of_changes(&time.unwrap_or_default(), found),
        )
    }

    async fn insert(&self, checker: &Checker, statements: Vec<String>) -> Result<(), CheckError> {
        let _whole_rows = checker.rewriting.read().await;
        checker.ask_all(Model::Table, statements).await
    }

    async fn delete(
        &self,
        checker: &Checker,
        deletions: &[Deletion],
        rewrite: Rewrite,
    ) -> Result<(), CheckError> {
        deleting::delete(checker, deletions, rewrite).await
    }
}
