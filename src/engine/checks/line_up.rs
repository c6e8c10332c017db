//! Which series each column goes to, and whether a list of targets still belongs to its sources.

use std::time::Duration;

use super::comparison::written_columns;
use super::schema::Schema;
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::Pattern;
use crate::iotdb::Table;
use crate::sql::{self, Mapping, MappingError};
use crate::wire::TExecuteCQ;

/// A run waits no longer than this for the login.
const LIMIT: Duration = Duration::from_secs(10);

impl Checker {
    /// Why a call would write figures to the targets of other sources. A login only adds, so a
    /// call goes ahead whenever that can't tell.
    pub(super) async fn misplacement(&self, call: &TExecuteCQ) -> Option<String> {
        let body =
            Some(&call.query_body).filter(|body| self.login.is_some() && body.contains('*'))?;
        let mapping = Mapping::read(body).ok().filter(Mapping::is_by_position)?;
        let check = Box::pin(self.targets_of(call, &mapping));
        match tokio::time::timeout(LIMIT, check).await {
            Ok(Ok(Err(misplaced @ MappingError::Misplaced(_)))) => {
                Some(format!("nothing is written: {misplaced}"))
            }
            _ => None,
        }
    }

    /// The series that a DataNode would write for a call.
    pub(super) async fn targets_of(
        &self,
        call: &TExecuteCQ,
        mapping: &Mapping<'_>,
    ) -> Result<Result<Vec<Pattern>, MappingError>, CheckError> {
        let tick = Timestamp(call.start_time)..Timestamp(call.start_time + 1);
        let select = sql::select_of(&call.query_body, &tick);
        let select = select.ok_or(MappingError::Unknown("it can't read the query"))?;
        let table = self.read(&select, &call.zone_id, LIMIT).await?;
        let sources = match mapping.aligns_by_device() {
            true => {
                self.schema(&sql::footprint(&call.query_body).sources)
                    .await?
            }
            false => Schema::default(),
        };
        Ok(targets(&table, mapping, &sources).map(|all| all.concat()))
    }
}

/// The target of each column that INTO writes; with ALIGN BY DEVICE, for each device.
pub(super) fn targets(
    table: &Table,
    mapping: &Mapping<'_>,
    sources: &Schema,
) -> Result<Vec<Vec<Pattern>>, MappingError> {
    let columns = written_columns(table, mapping);
    let names = Vec::from_iter(columns.iter().map(|(_, name, _)| *name));
    if names.is_empty() {
        return Ok(Vec::new());
    } else if !mapping.aligns_by_device() {
        return Ok(vec![mapping.targets(&names)?]);
    }
    let (devices, mut all, mut pairs) = (mapping.devices(&sources.names()), Vec::new(), Vec::new());
    for (place, device) in devices.keys().enumerate() {
        let targets = mapping.targets_of_device(device, (place, devices.len()), &names)?;
        pairs.extend((names.iter().map(|name| format!("{name} of {device}"))).zip(targets.clone()));
        all.push(targets);
    }
    mapping.check_line_up(&pairs).map(|()| all)
}
