//! The shim's own login, with which it reads and amends rows.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use super::{Directory, Login, Node, Session, SessionError, Table};
use crate::calendar::excerpt;
use crate::cq::Model;
use crate::wire::{Endpoint, Protocol, code, detect_protocol_with};

const LOGIN_LIMIT: Duration = Duration::from_secs(10);
/// How long after a statement's timeout its reply may still come.
const REPLY_SLACK: Duration = Duration::from_secs(10);
/// A session that has been idle for longer may have outlived its DataNode.
const IDLE_MAX: Duration = Duration::from_secs(3);
/// A DataNode frees a query's memory only some time after its last row, so a quick series of
/// queries can find none left.
const BUSY_PAUSES_MS: [u64; 5] = [100, 300, 600, 1_500, 3_000];
const IDLE_SESSIONS_MAX: usize = 32;
/// IoTDB locks a user out after a few wrong passwords, so the same one is tried only this often.
const REFUSED_PAUSE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// No statement can run for now.
    #[error("{0}")]
    Unusable(String),
    /// IoTDB's answer to this statement.
    #[error("{code}: {message}")]
    Refused { code: i32, message: String },
    #[error("the result is too large to hold")]
    TooLarge,
}

impl ReadError {
    /// Whether a statement over less time may succeed.
    pub fn may_be_size(&self) -> bool {
        match self {
            Self::Unusable(_) => false,
            Self::Refused { code, .. } => [
                code::INTERNAL_REQUEST_TIME_OUT,
                code::QUERY_TIMEOUT,
                code::QUERY_MEMORY_NOT_ENOUGH,
                code::QUOTA_MEM_QUERY_NOT_ENOUGH,
            ]
            .contains(code),
            Self::TooLarge => true,
        }
    }
}

/// One statement, and its bounds.
#[derive(Clone, Copy, Debug)]
pub struct Read<'a> {
    pub sql: &'a str,
    pub model: Model,
    pub zone: &'a str,
    pub timeout: Duration,
    pub cells_max: usize,
}

pub struct Reader {
    directory: Arc<Directory>,
    pub user: String,
    /// Read for each login, so that a new password needs no restart.
    password_file: PathBuf,
    state: Mutex<State>,
    /// Held during a login, or several at once would each count as a wrong one.
    logging_in: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Each with its model and its zone, and the time of its last use.
    idle: Vec<(Session, (Model, String), Instant)>,
    /// The password that IoTDB refused, when, and with what words.
    refused: Option<(String, Instant, String)>,
}

impl Reader {
    pub fn new(directory: Arc<Directory>, user: String, password_file: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            directory,
            user,
            password_file,
            state: Mutex::default(),
            logging_in: tokio::sync::Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A DELETE or an INSERT is sent once, since the checks that allowed it grow old.
    pub async fn read(&self, read: Read<'_>) -> Result<Table, ReadError> {
        let pauses = BUSY_PAUSES_MS.into_iter();
        for pause_ms in
            pauses.filter(|_| !read.sql.starts_with("DELETE") && !read.sql.starts_with("INSERT"))
        {
            match self.read_once(read).await {
                Err(ReadError::Refused { code, .. }) if code::is_overload(code) => {
                    sleep(Duration::from_millis(pause_ms)).await;
                }
                result => return result,
            }
        }
        self.read_once(read).await
    }

    pub(super) async fn read_once(&self, read: Read<'_>) -> Result<Table, ReadError> {
        let mut session = match self.take_idle(read) {
            Some(session) => session,
            None => self.log_in_for(read).await.map_err(ReadError::Unusable)?,
        };
        let query = session.query(read.sql, Some(read.timeout), read.cells_max);
        let began = Instant::now();
        let answer = timeout(read.timeout + REPLY_SLACK, query).await;
        // Figures stay out of the log.
        let head = read.sql.split(" VALUES").next().unwrap_or_default();
        debug!(sql = %excerpt(head), took = ?began.elapsed(), "a statement of the login");
        let result = match answer {
            Ok(Ok(table)) => Ok(table),
            Ok(Err(SessionError::TooLarge)) => return Err(ReadError::TooLarge),
            Ok(Err(SessionError::Refused { code, message })) if code != code::NOT_LOGIN => {
                Err(ReadError::Refused { code, message })
            }
            Ok(Err(error)) => {
                return Err(ReadError::Unusable(format!(
                    "its SQL session ended: {error}"
                )));
            }
            Err(_) => {
                return Err(ReadError::Unusable(
                    "a DataNode doesn't answer its SQL".to_owned(),
                ));
            }
        };
        let mut state = self.state();
        if state.idle.len() == IDLE_SESSIONS_MAX {
            state.idle.remove(0);
        }
        state
            .idle
            .push((session, (read.model, read.zone.to_owned()), Instant::now()));
        result
    }

    fn take_idle(&self, read: Read<'_>) -> Option<Session> {
        let idle = &mut self.state().idle;
        idle.retain(|(session, _, used)| used.elapsed() < IDLE_MAX && session.client.is_open());
        let place = idle
            .iter()
            .rposition(|(_, (model, zone), _)| (*model, &**zone) == (read.model, read.zone))?;
        Some(idle.remove(place).0)
    }

    async fn log_in_for(&self, read: Read<'_>) -> Result<Session, String> {
        let mut session = self.log_in(read.zone).await?;
        if read.model == Model::Table {
            let switched = timeout(LOGIN_LIMIT, session.switch_to(read.model)).await;
            let switched = switched.map_err(|_| "a DataNode doesn't answer its SQL")?;
            switched.map_err(|error| format!("can't use the table model: {error}"))?;
        }
        Ok(session)
    }

    /// Opens a new session on the first DataNode that is Running and answers.
    pub async fn log_in(&self, zone: &str) -> Result<Session, String> {
        let _turn = self.logging_in.lock().await;
        let password = self.password().await?;
        if let Some((refused, at, cause)) = &self.state().refused
            && *refused == password
            && at.elapsed() < REFUSED_PAUSE
        {
            return Err(cause.clone());
        }
        let mut cause = match self.directory.protocol() {
            Ok(_) => "no DataNode is Running".to_owned(),
            Err(error) => error.to_string(),
        };
        for endpoint in self.directory.sql_ports_of(Node::is_running) {
            let open = async {
                let login = Login {
                    user: self.user.clone(),
                    password: password.clone(),
                    zone: zone.to_owned(),
                    protocol: self.protocol_at(&endpoint).await?,
                    trust: self.directory.trust.clone(),
                };
                Session::open(&endpoint, &login).await
            };
            cause = match timeout(LOGIN_LIMIT, open).await {
                Ok(Ok(session)) => {
                    self.state().refused = None;
                    return Ok(session);
                }
                Ok(Err(refusal @ SessionError::Refused { code, .. })) => {
                    let cause = format!("IoTDB refuses the login of {}: {refusal}", self.user);
                    if code == code::WRONG_PASSWORD {
                        self.state().refused = Some((password, Instant::now(), cause.clone()));
                    }
                    return Err(cause);
                }
                Ok(Err(error)) => format!("can't log in at {endpoint}: {error}"),
                Err(_) => format!("{endpoint} doesn't answer a login"),
            };
        }
        Err(cause)
    }

    /// With no ConfigNode to ask, the first login has to find it out.
    async fn protocol_at(&self, endpoint: &Endpoint) -> Result<Protocol, SessionError> {
        match self.directory.protocol() {
            Ok(protocol) => Ok(protocol),
            Err(_) => Ok(detect_protocol_with(|| self.directory.connect_sql(endpoint)).await?),
        }
    }

    async fn password(&self) -> Result<String, String> {
        let file = &self.password_file;
        let bytes = tokio::fs::read(file).await;
        let bytes = bytes.map_err(|error| format!("can't read {}: {error}", file.display()))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let password = text.lines().next().filter(|line| !line.is_empty());
        (password.map(str::to_owned))
            .ok_or_else(|| format!("{} has no password in its first line", file.display()))
    }
}
