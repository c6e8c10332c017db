//! The writer and the reader that run throughout.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::now_ms;
use super::workload::{Cq, DATABASE, Source, totals_in};
use crate::lab::{LabError, Login, Row, Session};
use crate::wire::Endpoint;

const STATEMENT_PAUSE: Duration = Duration::from_millis(100);

/// As IoTDB's own clients do, it turns to the next DataNode when its connection breaks.
/// Unlike them it never repeats a statement, so every failure is seen.
pub struct Client {
    data_nodes: Vec<Endpoint>,
    /// The one that it uses now.
    current: usize,
    login: Login,
    session: Option<Session>,
}

impl Client {
    pub fn new(data_nodes: Vec<Endpoint>, login: Login) -> Self {
        Self {
            data_nodes,
            current: 0,
            login,
            session: None,
        }
    }

    pub fn execute(&mut self, sql: &str) -> Result<Vec<Row>, LabError> {
        let result = match &mut self.session {
            Some(session) => session.execute(sql),
            None => Session::open(&self.data_nodes[self.current], &self.login)
                .and_then(|session| self.session.insert(session).execute(sql)),
        };
        if let Err(LabError::Io { .. } | LabError::Connection { .. }) = result {
            self.session = None;
            self.current = (self.current + 1) % self.data_nodes.len();
        }
        result
    }

    fn return_to_first_node(&mut self) {
        (self.current, self.session) = (0, None);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Writer,
    Reader,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The connection to the DataNode failed.
    Connection(String),
    Refused(String),
    WrongAnswer(String),
}

impl From<LabError> for Failure {
    fn from(error: LabError) -> Self {
        match error {
            LabError::Refused { .. } => Self::Refused(error.to_string()),
            _ => Self::Connection(error.to_string()),
        }
    }
}

/// One statement that was sent.
#[derive(Clone, Debug)]
pub struct Sent {
    pub role: Role,
    /// Counts this role's statements. It is the value of the writer's point, at `began_ms`.
    pub number: i64,
    pub verb: &'static str,
    pub began_ms: i64,
    pub ended_ms: i64,
    pub failure: Option<Failure>,
}

impl Sent {
    pub fn overlaps(&self, during_ms: &RangeInclusive<i64>) -> bool {
        self.ended_ms >= *during_ms.start() && self.began_ms <= *during_ms.end()
    }
}

/// Both clients end once it is dropped.
#[derive(Default)]
pub struct Traffic(Arc<Shared>);

#[derive(Default)]
struct Shared {
    sent: Mutex<Vec<Sent>>,
    stopping: AtomicBool,
    /// How often the clients have been sent back to their first DataNodes.
    returns: AtomicUsize,
}

impl Shared {
    fn sent(&self) -> MutexGuard<'_, Vec<Sent>> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Traffic {
    pub fn start(&self, role: Role, mut client: Client, source: Source) {
        let shared = Arc::clone(&self.0);
        thread::spawn(move || {
            let mut returns = 0;
            for number in (0..).take_while(|_| !shared.stopping.load(Ordering::Relaxed)) {
                let wanted = shared.returns.load(Ordering::Relaxed);
                if std::mem::replace(&mut returns, wanted) != wanted {
                    client.return_to_first_node();
                }
                let began_ms = now_ms();
                let (verb, result) = match role {
                    Role::Writer => ("INSERT", insert(&mut client, began_ms, number)),
                    Role::Reader if number % 2 == 0 => ("SELECT", select(&mut client, source)),
                    // No DataNode can answer this from a cache.
                    Role::Reader => ("SHOW CQS", show(&mut client)),
                };
                let sent = Sent {
                    role,
                    number,
                    verb,
                    began_ms,
                    ended_ms: now_ms(),
                    failure: result.err(),
                };
                shared.sent().push(sent);
                thread::sleep(STATEMENT_PAUSE);
            }
        });
    }

    /// Whether every kind of statement has been sent since then, and has succeeded.
    pub fn has_flowed_since(&self, since_ms: i64) -> bool {
        let sent = self.0.sent();
        ["INSERT", "SELECT", "SHOW CQS"].iter().all(|verb| {
            let last = sent.iter().rfind(|sent| sent.verb == *verb);
            last.is_some_and(|last| last.began_ms >= since_ms && last.failure.is_none())
        })
    }

    pub fn return_to_first_nodes(&self) {
        self.0.returns.fetch_add(1, Ordering::Relaxed);
    }

    /// The statements that have ended.
    pub fn sent(&self) -> Vec<Sent> {
        self.0.sent().clone()
    }

    /// Stops the clients, and returns the statements that have ended.
    pub fn stop(&self) -> Vec<Sent> {
        self.0.stopping.store(true, Ordering::Relaxed);
        self.sent()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop();
    }
}

fn insert(client: &mut Client, time: i64, number: i64) -> Result<(), Failure> {
    let sql = format!("INSERT INTO {DATABASE}.writer(time, n) VALUES ({time}, {number})");
    Ok(client.execute(&sql).map(drop)?)
}

/// The numbers of the writer's points that are in IoTDB.
pub fn stored_points(client: &mut Client) -> Result<HashSet<i64>, LabError> {
    let rows = client.execute(&format!("SELECT n FROM {DATABASE}.writer"))?;
    let numbers = rows.iter().filter_map(|row| row.values.first()?.number());
    Ok(numbers.map(|number| number as i64).collect())
}

/// The writer's acknowledged statements whose points are not in IoTDB.
pub fn missing_points<'a>(
    client: &mut Client,
    sent: &'a [Sent],
) -> Result<Vec<&'a Sent>, LabError> {
    let stored = stored_points(client)?;
    let acknowledged = |sent: &&Sent| sent.role == Role::Writer && sent.failure.is_none();
    let sent = sent.iter().filter(acknowledged);
    Ok(sent.filter(|sent| !stored.contains(&sent.number)).collect())
}

fn select(client: &mut Client, source: Source) -> Result<(), Failure> {
    let rows = client.execute(&format!("SELECT count(v), sum(v) FROM {DATABASE}.meter"))?;
    if rows.first().and_then(totals_in) != Some(source.totals(&(0..i64::MAX))) {
        return Err(Failure::WrongAnswer(format!("the answer was {rows:?}")));
    }
    Ok(())
}

/// These two CQs exist throughout, on one side or the other.
fn show(client: &mut Client) -> Result<(), Failure> {
    let ids = cq_ids(client)?;
    let is_listed_once = |cq: &Cq| ids.iter().filter(|id| *id == cq.id).count() == 1;
    if ![Cq::TUMBLING, Cq::SLIDING].iter().all(is_listed_once) {
        return Err(Failure::WrongAnswer(format!("it listed {ids:?}")));
    }
    Ok(())
}

pub fn cq_ids(client: &mut Client) -> Result<Vec<String>, LabError> {
    let rows = client.execute("SHOW CQS")?;
    let ids = rows.iter().filter_map(|row| row.values.first()?.text());
    Ok(ids.map(str::to_owned).collect())
}
