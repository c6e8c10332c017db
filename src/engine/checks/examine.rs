//! Whether a CQ's source exists, and whether its result fits its targets.

use super::comparison::written_columns;
use super::schema::{Schema, is_misfit};
use super::{CELLS_MAX, CheckError, Checker, unusable};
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
            found.fault = self
                .try_query(call, zone, &mapping, [&sources, &targets])
                .await?;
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

    /// Runs the query over one tick, which gives its columns and their types.
    async fn try_query(
        &self,
        call: &Call,
        zone: &str,
        mapping: &Mapping<'_>,
        [sources, targets]: [&Schema; 2],
    ) -> Result<Option<String>, CheckError> {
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
            ) => Ok(Some(match sources.odd_types().next() {
                Some(odd) => format!("its query fails, and {odd} ({refusal})"),
                None => format!("its query fails ({refusal})"),
            })),
            table => match misfit(&table?, mapping, sources, targets) {
                Err(count @ MappingError::Count { .. }) => Ok(Some(count.to_string())),
                misfit => Ok(misfit?),
            },
        }
    }
}

fn misfit(
    table: &Table,
    mapping: &Mapping<'_>,
    sources: &Schema,
    targets: &Schema,
) -> Result<Option<String>, MappingError> {
    let columns = written_columns(table, mapping);
    let names = Vec::from_iter(columns.iter().map(|(_, name, _)| *name));
    let written = match mapping.aligns_by_device() {
        _ if names.is_empty() => Vec::new(),
        true => {
            let devices = mapping.devices(&sources.names());
            let of = |(place, device): (_, &String)| {
                mapping.targets_of_device(device, (place, devices.len()), &names)
            };
            devices
                .keys()
                .enumerate()
                .map(of)
                .collect::<Result<_, _>>()?
        }
        false => vec![mapping.targets(&names)?],
    };
    let mut pairs = written
        .iter()
        .flat_map(|series| series.iter().zip(&columns));
    Ok(pairs.find_map(|(series, (_, column, result))| {
        let target = &targets.0.get(series)?.data_type;
        is_misfit(result, target).then(|| {
            format!("its target {series} is {target}, and can't take {column}, which is {result}; write elsewhere, or delete that series")
        })
    }))
}
