//! Whether a CQ's source exists, and whether its result fits its targets.

use super::comparison::written_columns;
use super::schema::{Schema, is_misfit};
use super::{CELLS_MAX, CheckError, Checker, line_up, unusable};
use crate::calendar::Timestamp;
use crate::cq::{Call, Pattern};
use crate::iotdb::{Read, ReadError, Table};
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
    /// Which of its rows is NaN, and what helps.
    pub nan: Option<String>,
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
            ..Examination::default()
        };
        let targets = self.schema(&footprint.targets).await?;
        if found.unmatched.is_empty() {
            match self
                .try_query(call, zone, &mapping, [&sources, &targets])
                .await?
            {
                Ok(written) if mapping.has_aggregate() => {
                    found.nan = self.find_nan(&written, [&sources, &targets]).await?;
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
        let select = sql::select_of(&call.query_body, &(call.start..Timestamp(call.start.0 + 1)));
        let read = Read {
            sql: &select.ok_or(MappingError::Unknown("it can't read the query"))?,
            zone,
            timeout: TIMEOUT,
            cells_max: CELLS_MAX,
        };
        match self.sql()?.read(read).await {
            Err(
                refusal @ ReadError::Refused {
                    code: code::SEMANTIC_ERROR,
                    ..
                },
            ) => Ok(Err(match sources.odd_types().next() {
                Some(odd) => format!("its query fails, and {odd} ({refusal})"),
                None => format!("its query fails ({refusal})"),
            })),
            table => match fit(&table?, mapping, sources, targets) {
                Err(fault @ (MappingError::Count { .. } | MappingError::Misplaced(_))) => {
                    Ok(Err(fault.to_string()))
                }
                fit => Ok(fit?),
            },
        }
    }
}

fn fit(
    table: &Table,
    mapping: &Mapping<'_>,
    sources: &Schema,
    targets: &Schema,
) -> Result<Result<Vec<Pattern>, String>, MappingError> {
    let columns = written_columns(table, mapping);
    let written = line_up::targets(table, mapping, sources)?;
    let mut pairs = written
        .iter()
        .flat_map(|series| series.iter().zip(&columns));
    let misfit = pairs.find_map(|(series, (_, column, result))| {
        let target = &targets.0.get(series)?.data_type;
        is_misfit(result, target).then(|| {
            format!("its target {series} is {target}, and can't take {column}, which is {result}; write elsewhere, or delete that series")
        })
    });
    Ok(misfit.map_or(Ok(written.concat()), Err))
}
