//! The CQs that the ConfigNode keeps itself, through SQL.

use std::time::SystemTime;

use super::{SqlLogin, unknown_layout};
use crate::iotdb::{ClusterError, ReadError, StockCall, Table};
use crate::sql::{Creation, Statement, quote_id};
use crate::wire::{TCQEntry, TCreateCQReq, TSStatus};

impl SqlLogin {
    pub(super) async fn ask_stock(&self, call: StockCall) -> Result<Vec<TCQEntry>, ClusterError> {
        let (sql, zone) = match &call {
            StockCall::Show => ("SHOW CQS".to_owned(), "UTC"),
            StockCall::Drop(id) => (format!("DROP CQ {}", quote_id(id)), "UTC"),
            StockCall::Create(request) => (self.statement_for(request)?, &*request.zone_id),
        };
        match (self.ask_within(&sql, zone, call.limit()).await, &call) {
            (Err(ReadError::Refused { code, message }), _) => {
                Err(ClusterError::Refused(Box::new(TSStatus::of(code, message))))
            }
            (table, StockCall::Show) => Ok(entries(&table?).ok_or_else(|| unknown_layout(&sql))?),
            (table, _) => Ok(table.map(|_| Vec::new())?),
        }
    }

    /// IoTDB takes a CQ's owner from the session, and its schedule from the text.
    pub(super) fn statement_for(&self, request: &TCreateCQReq) -> Result<String, ClusterError> {
        let facts = self.directory.topology.borrow().facts.clone();
        let precision = facts.ok_or(ClusterError::NotReached)?.binding.precision;
        let creation = Creation {
            zone: &request.zone_id,
            user: &request.username,
            precision,
            now: precision.timestamp(SystemTime::now()),
            min_every: None,
        };
        let statement = Statement::read_stock(&request.sql).ok();
        let boundary = statement.and_then(|one| Some(one.define_as_stock(&creation)?.boundary.0));
        let cause = if request.username != self.reader.user {
            "it would run with the rights of cq-shim's login"
        } else if boundary != Some(request.boundary_time) {
            "its BOUNDARY would be another time"
        } else {
            return Ok(request.sql.clone());
        };
        let owner = &request.username;
        Err(ReadError::Unusable(format!(
            "{cause}; drop it, and have {owner} create it on a DataNode's own port"
        ))
        .into())
    }
}

fn entries(table: &Table) -> Option<Vec<TCQEntry>> {
    let rows = (table.texts("CQId")?.zip(table.texts("Query")?)).zip(table.texts("State")?);
    let entry = |((id, sql), state): ((&str, &str), &str)| {
        TCQEntry::new(id.into(), sql.into(), (state == "ACTIVE").into())
    };
    Some(rows.map(entry).collect())
}
