//! A small SQL client.

use std::io::{Read, Write};
use std::net::TcpStream;

use thrift::protocol::TSerializable;

use super::error::LabError;
use super::rows::{Column, Row, decode};
use super::service::WAIT_LIMIT;
use crate::wire::{
    Endpoint, LENGTH_BYTES, Message, Protocol, SqlExecuteStatementArgs, SqlExecuteStatementResult,
    SqlFetchResultsArgs, SqlFetchResultsResult, SqlOpenSessionArgs, SqlOpenSessionResult,
    SqlRequestStatementIdArgs, SqlRequestStatementIdResult, TSExecuteStatementReq,
    TSExecuteStatementResp, TSFetchResultsReq, TSOpenSessionReq, TSStatus, WireError, code,
    frame_bytes,
};

const CLIENT_PROTOCOL_V3: i32 = 2;
const INSERT_ROWS: usize = 1_000;
const FETCH_ROWS: i32 = 5_000;

/// It has no `Debug`, since it holds a password.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
    /// The session's time zone, as Java spells it.
    pub zone: String,
    pub protocol: Protocol,
}

/// One connection, to a DataNode or to a shim's SQL port. It never retries or reconnects.
#[derive(Debug)]
pub struct Session {
    endpoint: Endpoint,
    stream: TcpStream,
    protocol: Protocol,
    session_id: i64,
    statement_id: i64,
}

impl Session {
    pub fn open(endpoint: &Endpoint, login: &Login) -> Result<Self, LabError> {
        let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port))
            .and_then(|stream| stream.set_read_timeout(Some(WAIT_LIMIT)).map(|()| stream))
            .and_then(|stream| stream.set_write_timeout(Some(WAIT_LIMIT)).map(|()| stream))
            .map_err(LabError::io(format!("connect to {endpoint}")))?;
        let mut session = Self {
            endpoint: endpoint.clone(),
            stream,
            protocol: login.protocol,
            session_id: 0,
            statement_id: 0,
        };

        let Login {
            user,
            password,
            zone,
            ..
        } = login.clone();
        let req = TSOpenSessionReq::new(CLIENT_PROTOCOL_V3, zone, user, password, None);
        let result: SqlOpenSessionResult =
            session.call("openSession", &SqlOpenSessionArgs { req })?;
        let opened = session.expect(result.result_value)?;
        check(&opened.status)?;
        session.session_id = session.expect(opened.session_id)?;

        let args = SqlRequestStatementIdArgs {
            session_id: session.session_id,
        };
        let result: SqlRequestStatementIdResult = session.call("requestStatementId", &args)?;
        session.statement_id = session.expect(result.result_value)?;
        Ok(session)
    }

    /// Runs any statement, and returns all its rows. IoTDB's errors are [`LabError::Refused`].
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Row>, LabError> {
        let req = TSExecuteStatementReq::new(
            self.session_id,
            sql.into(),
            self.statement_id,
            FETCH_ROWS,
            None,
            None,
            None,
        );
        let result: SqlExecuteStatementResult =
            self.call("executeStatement", &SqlExecuteStatementArgs { req })?;
        let reply = self.expect(result.result_value)?;
        check(&reply.status)?;
        let (Some(data), Some(query_id)) = (&reply.query_data_set, reply.query_id) else {
            return Ok(Vec::new());
        };
        let columns = self.expect(columns(&reply))?;
        let mut rows = self.expect(decode(data, &columns))?;
        // Only an empty batch marks the end: 2.0.1 inverts `moreData` in fetchResults.
        loop {
            let req = TSFetchResultsReq::new(
                self.session_id,
                sql.into(),
                FETCH_ROWS,
                query_id,
                true,
                None,
                self.statement_id,
            );
            let result: SqlFetchResultsResult =
                self.call("fetchResults", &SqlFetchResultsArgs { req })?;
            let batch = self.expect(result.result_value)?;
            check(&batch.status)?;
            match batch.query_data_set.filter(|_| batch.has_result_set) {
                Some(data) => rows.extend(self.expect(decode(&data, &columns))?),
                None => return Ok(rows),
            }
        }
    }

    /// Writes pairs of time and value to the series `s` of `device`, which is a path in SQL.
    pub fn insert(
        &mut self,
        device: &str,
        points: impl IntoIterator<Item = (i64, i64)>,
    ) -> Result<(), LabError> {
        let rows: Vec<String> = points
            .into_iter()
            .map(|(time, value)| format!("({time},{value})"))
            .collect();
        for batch in rows.chunks(INSERT_ROWS) {
            self.execute(&format!(
                "INSERT INTO {device}(time, s) VALUES {}",
                batch.join(",")
            ))?;
        }
        Ok(())
    }

    fn call<R: TSerializable>(
        &mut self,
        method: &str,
        args: &impl TSerializable,
    ) -> Result<R, LabError> {
        let mut exchange = || {
            self.stream
                .write_all(&self.protocol.call(method, 0, args)?)?;
            let mut length = [0; LENGTH_BYTES];
            self.stream.read_exact(&mut length)?;
            let mut frame = length.to_vec();
            frame.resize(frame_bytes(length)?, 0);
            self.stream.read_exact(&mut frame[LENGTH_BYTES..])?;
            Message::read(&frame)?.decode()
        };
        exchange().map_err(|cause| self.broken(cause))
    }

    fn expect<T>(&self, part: Option<T>) -> Result<T, LabError> {
        part.ok_or_else(|| {
            self.broken(WireError::Malformed(
                "a part of the reply is missing".into(),
            ))
        })
    }

    /// Closes the connection, so that a late reply is never taken for the next statement's.
    fn broken(&self, cause: WireError) -> LabError {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
        LabError::Connection {
            endpoint: self.endpoint.clone(),
            cause,
        }
    }
}

/// For a client, a redirect is success with advice on where to write next time.
fn check(status: &TSStatus) -> Result<(), LabError> {
    match status.code {
        code::SUCCESS | code::REDIRECT => Ok(()),
        code => Err(LabError::Refused {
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
            let mapped = reply
                .column_name_index_map
                .as_ref()
                .and_then(|map| map.get(name));
            let position = mapped.map_or(Some(number), |&position| position.try_into().ok())?;
            Some(Column {
                data_type: data_type.clone(),
                position,
            })
        })
        .collect()
}
