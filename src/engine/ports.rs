//! What the engine asks of IoTDB. The simulation stands in for both.

use async_trait::async_trait;

use crate::cq::Pattern;
use crate::iotdb::{
    Cluster, DEFAULT_FLOAT_PRECISION, Outcome, Owner, Privilege, Read, ReadError, Reader,
    StockCall, Survey, Table,
};
use crate::sql::{self, Statement};
use crate::wire::{Endpoint, TExecuteCQ};

/// Without a login.
#[async_trait]
pub trait Iotdb: Send + Sync {
    /// Has no time limit of its own. Once the future is dropped, nothing more is sent.
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome;

    async fn survey(&self, owners: &[Owner]) -> Result<Survey, String>;

    /// Succeeds only on the processes that the latest list of DataNodes knew.
    async fn flush(&self, targets: &[String]) -> Result<(), String>;

    /// The patterns on which a user has READ_DATA.
    async fn readable(&self, user: &str) -> Result<Vec<String>, String>;
}

#[async_trait]
impl Iotdb for Cluster {
    async fn execute(&self, node: &Endpoint, request: TExecuteCQ) -> Outcome {
        self.execute(node, request).await
    }

    async fn survey(&self, owners: &[Owner]) -> Result<Survey, String> {
        self.survey(owners).await.map_err(|error| error.to_string())
    }

    async fn flush(&self, targets: &[String]) -> Result<(), String> {
        self.flush(targets).await
    }

    async fn readable(&self, user: &str) -> Result<Vec<String>, String> {
        self.grants(user, Privilege::ReadData).await
    }
}

/// With a login.
#[async_trait]
pub trait Sql: Send + Sync {
    fn user(&self) -> &str;

    async fn read(&self, read: Read<'_>) -> Result<Table, ReadError>;

    /// The series on which a user has a privilege, as the ConfigNode knows them now.
    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<Pattern>, String>;

    /// How many decimals RLE and TS_2DIFF keep.
    async fn float_precision(&self) -> Result<u8, String> {
        Ok(DEFAULT_FLOAT_PRECISION)
    }

    /// What the CQs that the ConfigNode runs may write.
    async fn stock_targets(&self) -> Result<Vec<Pattern>, String>;
}

#[async_trait]
impl Sql for Reader {
    fn user(&self) -> &str {
        &self.user
    }

    async fn read(&self, read: Read<'_>) -> Result<Table, ReadError> {
        self.read(read).await
    }

    async fn grants(&self, user: &str, privilege: Privilege) -> Result<Vec<Pattern>, String> {
        let paths = self.cluster.grants(user, privilege).await?;
        Ok(paths.iter().flat_map(|path| sql::pattern(path)).collect())
    }

    async fn float_precision(&self) -> Result<u8, String> {
        (self.cluster.float_precision().await).map_err(|error| error.to_string())
    }

    async fn stock_targets(&self) -> Result<Vec<Pattern>, String> {
        let cqs = self.cluster.ask_stock(StockCall::Show).await;
        let targets = |sql: &str| match Statement::read_stock(sql) {
            Ok(statement) => sql::footprint(statement.query_body()).targets,
            Err(_) => sql::footprint(sql).targets,
        };
        let cqs = cqs.map_err(|error| error.to_string())?;
        Ok(cqs.iter().flat_map(|cq| targets(&cq.sql)).collect())
    }
}
