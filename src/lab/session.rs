//! The SQL client, for callers that block.

use std::sync::LazyLock;
use std::time::Duration;
use std::{io, panic, thread};

use tokio::runtime::{Builder, Runtime};

use super::error::LabError;
use super::service::WAIT_LIMIT;
use crate::iotdb::{self, Login, Row, SessionError};
use crate::wire::{Endpoint, code};

const INSERT_ROWS: usize = 1_000;
const OVERLOAD_RETRIES: u32 = 40;
const OVERLOAD_PAUSE: Duration = Duration::from_millis(500);

/// One connection, to a DataNode or to a shim's SQL port. It never reconnects.
#[derive(Debug)]
pub struct Session {
    endpoint: Endpoint,
    inner: iotdb::Session,
}

impl Session {
    pub fn open(endpoint: &Endpoint, login: &Login) -> Result<Self, LabError> {
        Ok(Self {
            endpoint: endpoint.clone(),
            inner: answer(endpoint, iotdb::Session::open(endpoint, login))?,
        })
    }

    /// Runs any statement, and returns all its rows. IoTDB's errors are [`LabError::Refused`].
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Row>, LabError> {
        // A DataNode frees the memory of finished queries late.
        for _ in 0..OVERLOAD_RETRIES {
            match answer(&self.endpoint, self.inner.execute(sql)) {
                Err(LabError::Refused { code, .. }) if code::is_overload(code) => {
                    thread::sleep(OVERLOAD_PAUSE)
                }
                result => return result,
            }
        }
        answer(&self.endpoint, self.inner.execute(sql))
    }

    /// The same with its columns, and with no second try.
    #[cfg(feature = "testing")]
    pub fn query(&mut self, sql: &str) -> Result<iotdb::Table, LabError> {
        answer(&self.endpoint, self.inner.query(sql, None, usize::MAX))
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
}

fn answer<T: Send>(
    endpoint: &Endpoint,
    call: impl Future<Output = Result<T, SessionError>> + Send,
) -> Result<T, LabError> {
    let cause = match block_on(WAIT_LIMIT, call) {
        Some(Ok(value)) => return Ok(value),
        Some(Err(SessionError::Refused { code, message })) => {
            return Err(LabError::Refused { code, message });
        }
        Some(Err(SessionError::Wire(cause))) => cause,
        Some(Err(error @ SessionError::TooLarge)) => io::Error::other(error).into(),
        None => io::Error::from(io::ErrorKind::TimedOut).into(),
    };
    let endpoint = endpoint.clone();
    Err(LabError::Connection { endpoint, cause })
}

/// `None` if `call` hasn't ended after `limit`.
pub(super) fn block_on<T: Send>(
    limit: Duration,
    call: impl Future<Output = T> + Send,
) -> Option<T> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        runtime.expect("can't start the lab's runtime")
    });
    let run = || RUNTIME.block_on(async { tokio::time::timeout(limit, call).await.ok() });
    // On a thread of its own, since the caller may be inside a runtime already.
    thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}
