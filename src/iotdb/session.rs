//! A SQL client, for a DataNode's client port.

use std::time::Duration;

use super::rows::{Column, Row, Table, decode};
use crate::calendar::Precision;
use crate::cq::Model;
use crate::wire::{
    self, Client, Endpoint, Protocol, SqlExecuteStatementArgs, SqlExecuteStatementResult,
    SqlFetchResultsArgs, SqlFetchResultsResult, SqlOpenSessionArgs, SqlOpenSessionResult,
    SqlRequestStatementIdArgs, SqlRequestStatementIdResult, TSExecuteStatementReq,
    TSExecuteStatementResp, TSFetchResultsReq, TSFetchResultsResp, TSOpenSessionReq,
    TSQueryDataSet, TSStatus, Trust, WireError, code,
};

const CLIENT_PROTOCOL_V3: i32 = 2;
/// A DataNode adds whole blocks of rows to a batch until it has at least this many.
const BATCH_ROWS: usize = 5_000;

/// It has no `Debug`, since it holds a password.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
    /// The session's time zone, as Java spells it.
    pub zone: String,
    pub protocol: Protocol,
    /// With one, the connection has TLS.
    pub trust: Option<Trust>,
}

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    /// The statement may or may not have run. Open a new session.
    #[error(transparent)]
    Wire(#[from] WireError),
    /// IoTDB's own answer, in the form that its clients show. The session is still good.
    #[error("{code}: {message}")]
    Refused { code: i32, message: String },
    /// The query is still open. Close the session.
    #[error("the result is too large to hold")]
    TooLarge,
}

/// One connection, to a DataNode or to a shim's SQL port. It never retries or reconnects.
///
/// As with [`Client`], callers set their own time limits. The DataNode ends the session and its
/// queries when the connection closes.
#[derive(Debug)]
pub struct Session {
    pub(super) client: Client,
    pub(super) protocol: Protocol,
    session_id: i64,
    statement_id: i64,
    /// The cluster's, if the DataNode has told it.
    pub precision: Option<Precision>,
}

impl Session {
    pub async fn open(endpoint: &Endpoint, login: &Login) -> Result<Self, SessionError> {
        let stream = wire::connect(endpoint, login.trust.as_ref()).await;
        let mut client = Client::over(stream.map_err(WireError::from)?, login.protocol);

        let Login {
            user,
            password,
            zone,
            ..
        } = login.clone();
        let req = TSOpenSessionReq::new(CLIENT_PROTOCOL_V3, zone, user, password, None);
        let args = SqlOpenSessionArgs { req };
        let result: SqlOpenSessionResult = client.call("openSession", &args).await?;
        let opened = required(result.result_value)?;
        check(&opened.status)?;
        let session_id = required(opened.session_id)?;

        let args = SqlRequestStatementIdArgs { session_id };
        let result: SqlRequestStatementIdResult = client.call("requestStatementId", &args).await?;
        Ok(Self {
            client,
            protocol: login.protocol,
            session_id,
            statement_id: required(result.result_value)?,
            precision: (opened.configuration)
                .and_then(|settings| settings.get("timestamp_precision")?.parse().ok()),
        })
    }

    /// Runs any statement. It returns all the rows or an error, never a part of them.
    pub async fn execute(&mut self, sql: &str) -> Result<Vec<Row>, SessionError> {
        Ok(self.query(sql, None, usize::MAX).await?.rows)
    }

    pub async fn switch_to(&mut self, model: Model) -> Result<(), SessionError> {
        let sql = match model {
            Model::Tree => "SET SQL_DIALECT = TREE",
            Model::Table => "SET SQL_DIALECT = TABLE",
        };
        self.execute(sql).await.map(drop)
    }

    /// The same with its columns, and within bounds. The default timeout is the DataNode's.
    pub async fn query(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        cells_max: usize,
    ) -> Result<Table, SessionError> {
        let timeout_ms = timeout.map(|timeout| timeout.as_millis() as i64);
        let req = TSExecuteStatementReq::new(
            self.session_id,
            sql.into(),
            self.statement_id,
            BATCH_ROWS as i32,
            timeout_ms,
            None,
            None,
        );
        let args = SqlExecuteStatementArgs { req };
        let result: SqlExecuteStatementResult = self.client.call("executeStatement", &args).await?;
        let reply = required(result.result_value)?;
        check(&reply.status)?;
        let (Some(data), Some(query_id)) = (&reply.query_data_set, reply.query_id) else {
            let (columns, rows) = (columns(&reply).unwrap_or_default(), Vec::new());
            return Ok(Table { columns, rows });
        };
        let columns = required(columns(&reply))?;
        let decode = |data: &TSQueryDataSet, held: usize| match (held
            + data.time.len() / size_of::<i64>())
            * columns.len()
            <= cells_max
        {
            true => Ok(required(decode(data, &columns))?),
            false => Err(SessionError::TooLarge),
        };
        let mut rows = decode(data, 0)?;
        let (mut is_short, mut more_data) = (rows.len() < BATCH_ROWS, reply.more_data);

        // `moreData` alone can't mark the end, since 2.0.1 inverts it in fetchResults. Nor can an
        // empty batch, since 2.0.12 refuses a fetch after the last one.
        while !(is_short && more_data == Some(false)) {
            let reply = self.fetch(sql, query_id).await?;
            let batch = match &reply.query_data_set {
                Some(data) => decode(data, rows.len())?,
                None if is_short => break,
                // This is how 2.0.1 answers for a query that was killed or has timed out.
                None => {
                    return Err(SessionError::Refused {
                        code: code::QUERY_WAS_KILLED,
                        message: "the query ended before its last row".into(),
                    });
                }
            };
            if batch.is_empty() {
                break;
            }
            (is_short, more_data) = (batch.len() < BATCH_ROWS, reply.more_data);
            rows.extend(batch);
        }
        Ok(Table { columns, rows })
    }

    async fn fetch(
        &mut self,
        sql: &str,
        query_id: i64,
    ) -> Result<TSFetchResultsResp, SessionError> {
        let req = TSFetchResultsReq::new(
            self.session_id,
            sql.into(),
            BATCH_ROWS as i32,
            query_id,
            true,
            None,
            self.statement_id,
        );
        let args = SqlFetchResultsArgs { req };
        let result: SqlFetchResultsResult = self.client.call("fetchResults", &args).await?;
        let reply = required(result.result_value)?;
        check(&reply.status)?;
        Ok(reply)
    }
}

/// The first rows of a query's result, from a reply to `executeStatement`.
pub fn first_rows(reply: &TSExecuteStatementResp) -> Option<Vec<Row>> {
    decode(reply.query_data_set.as_ref()?, &columns(reply)?)
}

fn required<T>(part: Option<T>) -> Result<T, WireError> {
    part.ok_or_else(|| WireError::Malformed("a part of the reply is missing".into()))
}

/// For a client, a redirect is success with advice on where to write next time.
fn check(status: &TSStatus) -> Result<(), SessionError> {
    match status.code {
        code::SUCCESS | code::REDIRECT => Ok(()),
        code => Err(SessionError::Refused {
            code,
            message: status.message.clone().unwrap_or_default(),
        }),
    }
}

/// A series that is selected twice is sent once, and the order may differ from the SELECT list's.
fn columns(reply: &TSExecuteStatementResp) -> Option<Vec<Column>> {
    let described = reply
        .columns
        .iter()
        .flatten()
        .zip(reply.data_type_list.iter().flatten());
    described
        .enumerate()
        .map(|(number, (name, data_type))| {
            let mapped = match &reply.column_name_index_map {
                Some(by_name) => by_name.get(name),
                // The table model's names need not differ.
                None => (reply.column_index2_ts_block_column_index_list.as_ref())
                    .and_then(|all| all.get(number)),
            };
            let position = mapped.map_or(Some(number), |&position| position.try_into().ok())?;
            Some(Column {
                name: name.clone(),
                data_type: data_type.clone(),
                position,
            })
        })
        .collect()
}
