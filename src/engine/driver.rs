//! Carries out the core's actions.
//!
//! Calls are polled by the same task that decides requests. So once a request has stopped a CQ,
//! no call of that CQ can reach a socket: that is what makes DROP final.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{AbortHandle, Aborted, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::change_log::ChangeLog;
use super::checks::{Checker, SharedSums};
use super::clock::{Clock, Now};
use super::core::{Action, Core, Event, WorkId};
use super::key::Ticket;
use super::ports::{Iotdb, Sql};
use super::requests::Settings;
use super::{Caller, CqStatus, Refusal, Reply, Request};
use crate::calendar::Precision;
use crate::cq::Entry;
use crate::iotdb::{DataNodes, Outcome, ReadError};
use crate::store::{Log, LogUsage, Store, StoreError, Write};
use crate::test_hooks::crash_point;

const REQUESTS_MAX: usize = 64;
/// How long a clean stop waits for calls, the flush and the last writes together.
const STOP_LIMIT: Duration = Duration::from_secs(8);

/// What an engine works with, in every term.
#[derive(Clone)]
pub struct Surroundings {
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub iotdb: Arc<dyn Iotdb>,
    /// Only with a login.
    pub sql: Option<Arc<dyn Sql>>,
    pub data_nodes: watch::Receiver<DataNodes>,
    /// For the jitter of retries.
    pub seed: u64,
}

/// What can be known of an engine without waiting for it, as a greeting must.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    pub cq_count: usize,
    /// Why progress can't be written at present.
    pub write_error: Option<String>,
    pub log: LogUsage,
}

/// A handle on the engine of one term.
#[derive(Clone)]
pub struct Engine {
    requests: mpsc::Sender<(Request, Caller)>,
    store: Arc<dyn Store>,
    change_log: ChangeLog,
    checker: Checker,
    pub vitals: watch::Receiver<Vitals>,
}

impl Engine {
    /// Loads the store. The engine works while its driver runs.
    pub async fn open(
        store: Arc<dyn Store>,
        precision: Precision,
        surroundings: Surroundings,
    ) -> Result<(Self, Driver), StoreError> {
        let contents = store.load().await?;
        follow_renames(store.log(), &contents.entries);
        let closings = store.log().closings().await?;
        let (started, wall) = (
            Instant::now(),
            precision.timestamp(surroundings.clock.now()),
        );
        let now = Now {
            wall,
            uptime: Duration::ZERO,
        };
        let (sender, requests) = mpsc::channel(REQUESTS_MAX);
        let change_log = ChangeLog {
            log: store.log().clone(),
            precision,
            clock: Arc::clone(&surroundings.clock),
            iotdb: Arc::clone(&surroundings.iotdb),
            login: surroundings.sql.clone(),
        };
        let checker = Checker {
            login: surroundings.sql.clone(),
            iotdb: Arc::clone(&surroundings.iotdb),
            log: store.log().clone(),
            rewriting: Arc::default(),
            shared_sums: SharedSums::default(),
        };
        let driver = Driver {
            core: Core::new(
                surroundings.settings,
                precision,
                surroundings.seed,
                (contents, &closings),
                surroundings.sql.is_some(),
                now,
            ),
            store: Arc::clone(&store),
            checker: checker.clone(),
            precision,
            surroundings,
            started,
            requests,
            vitals: watch::Sender::default(),
            work: FuturesUnordered::new(),
            aborts: BTreeMap::new(),
            chores: FuturesUnordered::new(),
        };
        driver.publish();
        let engine = Self {
            requests: sender,
            store,
            change_log,
            checker,
            vitals: driver.vitals.subscribe(),
        };
        Ok((engine, driver))
    }

    /// Safe to drop. A request that has not been decided by then is not carried out.
    pub async fn submit(&self, mut request: Request) -> Result<Reply, Refusal> {
        let change_log = &self.change_log;
        match &mut request {
            Request::Changes(query) => {
                let cq = self.status_of(Some(&query.id)).await?;
                return Ok(change_log.changes(query, cq).await?.into());
            }
            Request::TrimLog(trim) => {
                let zone = self.status_of(trim.id.as_ref()).await?.map(|cq| cq.zone);
                return Ok(change_log.trim(trim, zone).await?.into());
            }
            Request::Details(query) => {
                let mut reply = self.ask_core(Request::Details(query.clone())).await?;
                if let Reply::Details(details) = &mut reply {
                    self.checker.add_figures(details, query.reading).await;
                }
                return Ok(reply);
            }
            Request::ExportLog(after) => return Ok(change_log.log.export(*after).await?.into()),
            Request::ImportLog(batch) => {
                change_log.import(std::mem::take(batch)).await?;
                request = Request::NoteClosings(change_log.log.closings().await?);
            }
            Request::PlanBackfill(backfill)
            | Request::Backfill(backfill, _)
            | Request::StartBackfill(backfill) => change_log.complete_undo(backfill).await?,
            _ => {}
        }
        let mut reply = self.ask_core(request).await?;
        if let Reply::Summary(summary) = &mut reply {
            summary.log = self.store.log_usage();
        }
        Ok(reply)
    }

    /// `None` for a CQ that is gone or damaged.
    async fn status_of(&self, id: Option<&String>) -> Result<Option<CqStatus>, Refusal> {
        let Some(id) = id else { return Ok(None) };
        match self.ask_core(Request::Status(id.clone())).await {
            Ok(Reply::Cq(cq)) => Ok(Some(*cq).filter(|cq| !cq.zone.is_empty())),
            Err(stopped @ Refusal::NotLeading(_)) => Err(stopped),
            _ => Ok(None),
        }
    }

    async fn ask_core(&self, request: Request) -> Result<Reply, Refusal> {
        let stopped = || Refusal::NotLeading("this shim no longer leads".to_owned());
        let (caller, reply) = oneshot::channel();
        self.requests
            .send((request, caller))
            .await
            .map_err(|_| stopped())?;
        reply.await.map_err(|_| stopped())?
    }

    pub fn holds_lease(&self) -> bool {
        self.store.holds_lease()
    }
}

pub struct Driver {
    core: Core,
    checker: Checker,
    store: Arc<dyn Store>,
    precision: Precision,
    surroundings: Surroundings,
    started: Instant,
    requests: mpsc::Receiver<(Request, Caller)>,
    vitals: watch::Sender<Vitals>,
    /// Calls and operations.
    work: FuturesUnordered<BoxFuture<'static, Result<(WorkId, Event), Aborted>>>,
    aborts: BTreeMap<WorkId, AbortHandle>,
    /// Writes, surveys and flushes. An error is the end of the term.
    chores: FuturesUnordered<BoxFuture<'static, Result<Event, String>>>,
}

impl Driver {
    /// Runs until `stop`, or until the term ends, for the reason that it returns.
    pub async fn run(mut self, stop: CancellationToken) -> Result<(), String> {
        let store = Arc::clone(&self.store);
        let mut deposed = store.deposed();
        let mut stop = std::pin::pin!(stop.cancelled().fuse());
        let mut log_usage = store.log().watch_usage();
        let mut give_up_at = None;
        self.surroundings.data_nodes.mark_changed();
        loop {
            let now = self.now();
            for action in self.core.poll(now) {
                self.perform(action);
            }
            if self.core.has_stopped() || give_up_at.is_some_and(|at| now.uptime >= at) {
                return Ok(());
            }
            // A restart of a DataNode comes before any answer that it could make worthless.
            let event = tokio::select! {
                biased;
                cause = &mut deposed => return Err(cause),
                () = &mut stop => {
                    give_up_at = Some(self.started.elapsed() + STOP_LIMIT);
                    Event::Stop
                }
                Ok(()) = self.surroundings.data_nodes.changed() => {
                    Event::DataNodes(self.surroundings.data_nodes.borrow_and_update().clone())
                }
                Some(event) = self.chores.next() => event?,
                Some((request, caller)) = self.requests.recv() => Event::Request(request, caller),
                Some(work) = self.work.next() => {
                    let Ok((id, event)) = work else { continue };
                    self.aborts.remove(&id);
                    event
                }
                Ok(()) = log_usage.changed() => {
                    self.publish();
                    let log = store.log().clone();
                    let last = async move { Ok(Event::Logged(log.last_revision().await.unwrap_or(0))) };
                    self.chores.push(last.boxed());
                    continue;
                }
                () = sleep(self.core.sleep(now)) => continue,
            };
            let is_write = matches!(event, Event::Written(_));
            self.core.handle(event, self.now());
            if is_write {
                self.publish();
            }
        }
    }

    fn now(&self) -> Now {
        Now {
            wall: self.precision.timestamp(self.surroundings.clock.now()),
            uptime: self.started.elapsed(),
        }
    }

    fn publish(&self) {
        let vitals = Vitals {
            cq_count: self.core.count(),
            write_error: self.core.write_error().cloned(),
            log: self.store.log_usage(),
        };
        (self.vitals).send_if_modified(|old| std::mem::replace(old, vitals.clone()) != vitals);
    }

    fn start(&mut self, id: WorkId, work: impl Future<Output = Event> + Send + 'static) {
        let (work, abort) = abortable(work.map(move |event| (id, event)));
        self.aborts.insert(id, abort);
        self.work.push(work.boxed());
    }

    fn send(&mut self, ticket: Ticket, call: impl Future<Output = Outcome> + Send + 'static) {
        let call = while_leading(Arc::clone(&self.store), call, Outcome::Unreachable);
        self.start(
            WorkId::Run(ticket),
            call.map(move |outcome| Event::Answered(ticket, outcome)),
        );
    }

    fn perform(&mut self, action: Action) {
        let (iotdb, store) = (
            Arc::clone(&self.surroundings.iotdb),
            Arc::clone(&self.store),
        );
        match action {
            Action::Send(ticket, node, request) => {
                let checker = self.checker.clone();
                self.send(ticket, async move { checker.call(&node, request).await });
            }
            Action::SendAll(ticket, nodes, calls) => {
                let checker = self.checker.clone();
                self.send(ticket, async move { checker.call_all(&nodes, calls).await });
            }
            Action::Do(id, operation) => {
                let operation = self.checker.clone().carry_out(*operation);
                let operation = while_leading(store, operation, |cause| {
                    Err(ReadError::Unusable(cause).into())
                });
                self.start(
                    id,
                    operation.map(move |result| Event::Done(id, Box::new(result))),
                );
            }
            Action::Abandon(id) => {
                if let Some(work) = self.aborts.remove(&id) {
                    work.abort();
                }
            }
            Action::Write(change) => self.chores.push(write(store, change).boxed()),
            Action::Log(entry, unflushed) => {
                let append = async move {
                    if !unflushed.is_empty()
                        && let Err(cause) = iotdb.flush(&unflushed).await
                    {
                        return Ok(Event::Written(Err(format!(
                            "its rows can't be flushed: {cause}"
                        ))));
                    }
                    written(store.log().append(*entry).await)
                };
                self.chores.push(append.boxed());
            }
            Action::Survey(owners, model) => {
                let checker = self.checker.clone();
                let survey =
                    async move { Ok(Event::Surveyed(checker.survey(&owners, model).await)) };
                self.chores.push(survey.boxed());
            }
            Action::Flush(targets) => {
                let flush = async move { Ok(Event::Flushed(iotdb.flush(&targets).await)) };
                self.chores.push(flush.boxed());
            }
        }
    }
}

fn follow_renames(log: &Log, entries: &[Entry]) {
    for entry in entries {
        log.follow_renames(&entry.definition.id, &entry.steering);
    }
}

async fn write(store: Arc<dyn Store>, write: Write) -> Result<Event, String> {
    match &write {
        Write::Insert(entries) => follow_renames(store.log(), entries),
        Write::Rename { entry, .. } => follow_renames(store.log(), std::slice::from_ref(entry)),
        _ => {}
    }
    let point = match write {
        Write::Insert(_) => Some("inserted"),
        Write::Remove { .. } => Some("removed"),
        _ => None,
    };
    let result = store.write(write).await;
    point
        .filter(|_| result.is_ok())
        .into_iter()
        .for_each(crash_point);
    written(result)
}

fn written(result: Result<(), StoreError>) -> Result<Event, String> {
    match result {
        // It may have been written, which only the next term can tell.
        Err(StoreError::Deposed(cause)) => Err(cause),
        result => Ok(Event::Written(result.map_err(|error| error.to_string()))),
    }
}

/// Asks for the lease at every step, since the process may have been frozen since the last one.
async fn while_leading<T>(
    store: Arc<dyn Store>,
    work: impl Future<Output = T>,
    fail: fn(String) -> T,
) -> T {
    let mut work = std::pin::pin!(work);
    poll_fn(|context| match store.holds_lease() {
        true => work.as_mut().poll(context),
        false => Poll::Ready(fail("the leader's lease is in doubt".to_owned())),
    })
    .await
}
