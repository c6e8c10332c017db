//! Whether a CQ's source exists, and whether its result fits its targets.

use super::comparison::written_columns;
use super::schema::{Schema, Series, is_misfit};
use super::tags::untagged;
use super::{CheckError, Checker, line_up, unusable};
use crate::calendar::Timestamp;
use crate::cq::{Call, Pattern, TimeRange};
use crate::iotdb::ReadError;
use crate::sql::{self, Mapping, MappingError};
use crate::wire::code;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Examination {
    /// The paths that match no series, each with its patterns. Another CQ may be about to write one.
    pub unmatched: Vec<Vec<Pattern>>,
    /// Whether none of its targets exists either, so that it has never written a row.
    pub has_no_rows: bool,
    /// Why a run will fail.
    pub fault: Option<String>,
    /// Why its rows are not right although its runs succeed, and what helps.
    pub flaw: Option<String>,
    /// Whether a series is in none of its groups.
    pub has_untagged: bool,
    /// How many series or devices it reads, if it adds several up.
    pub sources: Option<u64>,
}

impl Checker {
    pub(super) async fn examine(&self, call: &Call, zone: &str) -> Result<Examination, CheckError> {
        let (mapping, footprint) = (
            Mapping::read(&call.query_body)?,
            sql::footprint(&call.query_body),
        );
        self.require_readable(&footprint).await?;
        let sources = self.schema(&footprint.sources).await?;
        let mut found = Examination {
            unmatched: mapping.unmatched(&sources.names()),
            sources: sql::grouping(&call.query_body)
                .has_groups
                .then_some(sources.0.len() as u64),
            ..Examination::default()
        };
        let targets = self.schema(&footprint.targets).await?;
        if found.unmatched.is_empty() {
            match self
                .try_query(call, zone, &mapping, [&sources, &targets])
                .await?
            {
                Ok(written) if mapping.has_aggregate() => {
                    let nan = self.find_nan(&written, [&sources, &targets]).await?;
                    let untagged = untagged(&mapping, &sources);
                    found.has_untagged = untagged.is_some();
                    found.flaw = untagged.or(nan);
                }
                tried => found.fault = tried.err(),
            }
        } else {
            let stock = self.sql()?.stock_targets().await.map_err(unusable)?;
            let is_written = |source: &Pattern| stock.iter().any(|target| target.overlaps(source));
            (found.unmatched).retain(|patterns| !patterns.iter().any(is_written));
            found.has_no_rows = targets.0.is_empty();
        }
        if !found.unmatched.is_empty() || found.fault.is_some() {
            self.require_readable(&footprint).await?;
        }
        Ok(found)
    }

    /// Runs the query over one tick, which gives its columns and their types. Returns the series
    /// that it writes, or why a run will fail.
    async fn try_query(
        &self,
        call: &Call,
        zone: &str,
        mapping: &Mapping<'_>,
        [sources, targets]: [&Schema; 2],
    ) -> Result<Result<Vec<Pattern>, String>, CheckError> {
        let tick = call.start..Timestamp(call.start.0 + 1);
        let columns = match sql::parts_by_name(&call.query_body) {
            Some(parts) => self
                .rows_by_name(&parts, (&tick, zone), TIMEOUT)
                .await
                .map(|rows| {
                    let all = rows.targets.into_iter();
                    Ok(all
                        .map(|(name, one)| (name, one.column, one.data_type))
                        .collect())
                }),
            None => self.columns(call, (&tick, zone), mapping, sources).await,
        };
        match columns {
            Err(CheckError::Read(
                refusal @ ReadError::Refused {
                    code: code::SEMANTIC_ERROR,
                    ..
                },
            )) => Ok(Err(match sources.odd_types().next() {
                Some(odd) => format!("its query fails, and {odd} ({refusal})"),
                None => format!("its query fails ({refusal})"),
            })),
            Err(CheckError::Impossible(fault)) => Ok(Err(fault)),
            Ok(Err(fault @ (MappingError::Count { .. } | MappingError::Misplaced(_)))) => {
                Ok(Err(fault.to_string()))
            }
            columns => Ok(fit(columns??, targets)),
        }
    }

    async fn columns(
        &self,
        call: &Call,
        (tick, zone): (&TimeRange, &str),
        mapping: &Mapping<'_>,
        sources: &Schema,
    ) -> Result<Result<Vec<Column>, MappingError>, CheckError> {
        let select = sql::select_of(&call.query_body, tick);
        let select = select.ok_or(MappingError::Unknown("it can't read the query"))?;
        let table = self.read(&select, zone, TIMEOUT).await?;
        let columns = written_columns(&table, mapping);
        Ok(line_up::targets(&table, mapping, sources).map(|written| {
            let pairs = written
                .into_iter()
                .flat_map(|series| series.into_iter().zip(&columns));
            pairs
                .map(|(series, (_, column, result))| {
                    (series, column.to_string(), result.to_string())
                })
                .collect()
        }))
    }
}

/// A series that is written, and the heading and the type of its column.
type Column = (Pattern, String, String);

fn fit(columns: Vec<Column>, targets: &Schema) -> Result<Vec<Pattern>, String> {
    let fitting = columns.into_iter().map(|(series, column, result)| match targets.0.get(&series) {
        Some(Series { data_type: target, .. }) if is_misfit(&result, target) => Err(format!(
            "its target {series} is {target}, and can't take {column}, which is {result}; write elsewhere, or delete that series"
        )),
        _ => Ok(series),
    });
    fitting.collect()
}
