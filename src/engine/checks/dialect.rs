//! The part of each operation that depends on the data model.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

use super::amend::{Deletion, Rewrite};
use super::comparison::{Compare, Comparison, Vacancy};
use super::stored::Stored;
use super::summaries::Sums;
use super::table::TableDialect;
use super::tree::TreeDialect;
use super::{CheckError, Checker, Examination};
use crate::calendar::Timestamp;
use crate::cq::{Call, Cq, Footprint, Model, Pattern, TimeRange};
use crate::iotdb::{Outcome, Privilege};
use crate::wire::{Endpoint, TExecuteCQ};

/// What a DataNode tells of a series from the statistics of its files.
#[derive(Clone, Copy)]
pub(super) enum Statistic {
    Count,
    FirstTime,
    LastTime,
}

#[async_trait]
pub(super) trait Dialect: Sync {
    async fn call(&self, checker: &Checker, node: &Endpoint, call: TExecuteCQ) -> Outcome;

    async fn examine(
        &self,
        checker: &Checker,
        call: &Call,
        zone: &str,
    ) -> Result<Examination, CheckError>;

    /// The first of `series` on which `user` may lack a privilege, in words.
    async fn lack(
        &self,
        checker: &Checker,
        (user, privilege): (&str, Privilege),
        series: Vec<&Pattern>,
    ) -> Result<Option<String>, CheckError>;

    /// Call it before and after a comparison. It fails if that could show too little, or too much.
    async fn admit(
        &self,
        checker: &Checker,
        compare: &Compare,
        footprint: &Footprint,
    ) -> Result<(), CheckError>;

    /// The time of the first stored row, unless that is inside the times that must be vacant.
    async fn vacant_until(
        &self,
        checker: &Checker,
        compare: &Compare,
        vacancy: &Vacancy,
    ) -> Result<Option<Timestamp>, CheckError>;

    async fn compare(&self, checker: &Checker, compare: &Compare)
    -> Result<Comparison, CheckError>;

    /// The points in `times` of those series that exist, of which `expected` are likely to be there.
    async fn stored(
        &self,
        checker: &Checker,
        series_and_expected: (Vec<&Pattern>, usize),
        times: &TimeRange,
        timeout: Duration,
    ) -> Result<BTreeMap<Pattern, Stored>, CheckError>;

    /// For each series that has points in `times`.
    async fn statistic(
        &self,
        checker: &Checker,
        statistic: Statistic,
        series: Vec<&Pattern>,
        times: &TimeRange,
    ) -> Result<BTreeMap<Pattern, i64>, CheckError>;

    /// How large the numbers that `cq` reads of each series are, added up over all time.
    async fn sizes(
        &self,
        checker: &Checker,
        cq: &Cq,
        series: Vec<&Pattern>,
    ) -> Result<BTreeMap<Pattern, f64>, CheckError>;

    /// Those of the series that match `subject`. `times` are whole slices, or a part of one.
    async fn sums(
        &self,
        checker: &Checker,
        subject: &Pattern,
        times_and_slice_ticks: (&TimeRange, i64),
    ) -> Result<Sums, CheckError>;

    /// The first of the series that a target stands for.
    async fn some_series(
        &self,
        checker: &Checker,
        target: &Pattern,
        most: usize,
    ) -> Result<Vec<Pattern>, CheckError>;

    async fn has_rows(
        &self,
        checker: &Checker,
        target: &Pattern,
        times: &TimeRange,
    ) -> Result<bool, CheckError>;

    /// The times of the first points of each source.
    async fn heads(
        &self,
        checker: &Checker,
        compare: &Compare,
        sources: Vec<Pattern>,
    ) -> Result<BTreeMap<Pattern, Vec<Timestamp>>, CheckError>;

    /// The source, among those of [`Self::heads`], that a series is a part of.
    fn source_of(&self, series: Pattern) -> Pattern;

    /// The calls and then the statements that write the changed values.
    fn inserts(&self, query_body: &str, found: &Comparison) -> (Vec<Call>, Vec<String>);

    async fn insert(&self, checker: &Checker, statements: Vec<String>) -> Result<(), CheckError>;

    async fn delete(
        &self,
        checker: &Checker,
        deletions: &[Deletion],
        rewrite: Rewrite,
    ) -> Result<(), CheckError>;
}

pub(super) fn dialect(model: Model) -> &'static dyn Dialect {
    match model {
        Model::Tree => &TreeDialect,
        Model::Table => &TableDialect,
    }
}

pub(super) fn dialect_of(cq: &Cq) -> &'static dyn Dialect {
    dialect(cq.definition().model())
}
