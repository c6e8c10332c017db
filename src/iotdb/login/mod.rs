//! The way to a cluster through its SQL port alone, which may be behind a load balancer.

mod catch_up;
mod discovery;
mod flush;
mod link;
mod liveness;
mod stock;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::catch_up::Outage;
use self::link::Link;
use super::{
    Cluster, ClusterError, DEFAULT_FLOAT_PRECISION, Directory, Outcome, Owner, Privilege, Read,
    ReadError, Reader, SessionError, StockCall, Survey, Table, Way,
};
use crate::calendar::Timestamp;
use crate::cq::Model;
use crate::sql;
use crate::wire::{Endpoint, TCQEntry, TCreateCQReq, TExecuteCQ};

const LOOKUP_LIMIT: Duration = Duration::from_secs(5);
const LISTED_CELLS_MAX: usize = 2_000_000;

pub struct SqlLogin {
    directory: Arc<Directory>,
    reader: Arc<Reader>,
    /// Where this shim's peers reach it.
    own: Option<Endpoint>,
    /// Why the login can't be told of TTLs. No call goes out meanwhile.
    denial: watch::Sender<Option<String>>,
    /// Whether a copy of the data can answer with less than another.
    may_lag: watch::Sender<bool>,
    /// By the DataNode's id.
    links: watch::Sender<BTreeMap<i32, Link>>,
    /// When the last look at the DataNodes began whose findings the directory has.
    looked: watch::Sender<Option<Instant>>,
    outage: watch::Sender<Outage>,
}

impl SqlLogin {
    /// The directory must have been given at least one SQL port.
    pub fn new(directory: Arc<Directory>, reader: Arc<Reader>, own: Option<Endpoint>) -> Self {
        Self {
            directory,
            reader,
            own,
            denial: watch::Sender::default(),
            may_lag: watch::Sender::default(),
            links: watch::Sender::default(),
            looked: watch::Sender::default(),
            outage: watch::Sender::default(),
        }
    }

    async fn ask(&self, sql: &str) -> Result<Table, ReadError> {
        self.ask_within(sql, "UTC", LOOKUP_LIMIT).await
    }

    async fn ask_within(
        &self,
        sql: &str,
        zone: &str,
        timeout: Duration,
    ) -> Result<Table, ReadError> {
        let read = Read {
            sql,
            model: Model::Tree,
            zone,
            timeout,
            cells_max: LISTED_CELLS_MAX,
        };
        self.reader.read_once(read).await
    }
}

fn unknown_layout(statement: &str) -> ReadError {
    ReadError::Unusable(format!("cq-shim can't read IoTDB's answer to {statement}"))
}

#[async_trait]
impl Cluster for SqlLogin {
    fn way(&self) -> Way {
        Way::Login
    }

    fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    fn upstream(&self) -> &Endpoint {
        &self.directory.given[0]
    }

    async fn run(&self) {
        tokio::join!(
            self.keep_discovering(),
            self.keep_looking(),
            self.keep_counting()
        );
    }

    /// Whichever DataNode the session is on runs it.
    async fn execute(&self, _: &Endpoint, call: TExecuteCQ) -> Outcome {
        if let Some(denial) = self.denial.borrow().clone() {
            return Outcome::Failed(denial);
        }
        let times = Timestamp(call.start_time)..Timestamp(call.end_time);
        let Some(sql) = sql::select_into(&call.query_body, &times) else {
            return Outcome::Failed(
                "cq-shim can't read the query, and so can't send it as SQL".into(),
            );
        };
        let timeout = Duration::from_millis(call.timeout.try_into().unwrap_or(0));
        let written = self.ask_within(&sql, &call.zone_id, timeout).await;
        written.map_or_else(Outcome::from, |_| Outcome::Succeeded)
    }

    async fn flush(&self, targets: &[String]) -> Result<(), String> {
        self.flush(targets).await
    }

    async fn survey(&self, owners: &[Owner]) -> Result<Survey, ClusterError> {
        Ok(self.survey(owners).await?)
    }

    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<String>, String> {
        let granted = self
            .privileges(user)
            .await
            .map_err(|error| error.to_string())?;
        Ok(granted.paths(privilege))
    }

    async fn missing_rights(&self) -> Vec<String> {
        self.missing_rights().await
    }

    /// Only the table model's dialect shows the settings.
    async fn float_precision(&self) -> Result<u8, ClusterError> {
        let mut session = self
            .reader
            .log_in("UTC")
            .await
            .map_err(ReadError::Unusable)?;
        let ask = async {
            session.switch_to(Model::Table).await?;
            session.execute("SHOW CONFIGURATION").await
        };
        let rows = match timeout(LOOKUP_LIMIT, ask).await {
            Ok(Ok(rows)) => rows,
            Ok(Err(SessionError::Refused { .. })) => Vec::new(),
            _ => return Err(unknown_layout("SHOW CONFIGURATION").into()),
        };
        let is_it = |row: &&super::Row| row.values[0].text() == Some("float_precision");
        let value = rows
            .iter()
            .find(is_it)
            .and_then(|row| row.values.get(1)?.text()?.parse().ok());
        Ok(value.unwrap_or(DEFAULT_FLOAT_PRECISION))
    }

    fn can_create(&self, request: &TCreateCQReq) -> Result<(), ClusterError> {
        self.statement_for(request).map(drop)
    }

    async fn ask_stock(&self, call: StockCall) -> Result<Vec<TCQEntry>, ClusterError> {
        self.ask_stock(call).await
    }
}
