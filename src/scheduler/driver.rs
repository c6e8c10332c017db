//! Carries out the core's actions.
//!
//! Calls are polled by the same task that applies commands. So once a command has stopped a CQ,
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

use super::clock::{Clock, Now};
use super::core::{Action, Core, Settings};
use super::executor::{Executor, Outcome};
use super::nodes::Ticket;
use crate::calendar::Precision;
use crate::cq::{Entry, History};
use crate::iotdb::DataNodes;
use crate::store::{Store, StoreError};
use crate::wire::{Endpoint, TExecuteCQ};

const COMMANDS_MAX: usize = 64;
/// How long a clean stop waits for calls in flight. Those cut off are repeated after the restart.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

type Command = Box<dyn FnOnce(&mut Core, Now) + Send>;

/// What a scheduler works with, in every term.
#[derive(Clone)]
pub struct Surroundings {
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub executor: Arc<dyn Executor>,
    pub data_nodes: watch::Receiver<DataNodes>,
    /// For the jitter of retries.
    pub seed: u64,
}

/// The driver has ended, and the term with it.
#[derive(Debug, thiserror::Error)]
#[error("the scheduler has stopped")]
pub struct Stopped;

/// A handle on a running [`Driver`].
pub struct Scheduler(mpsc::Sender<Command>);

impl Scheduler {
    /// Runs `command` on the core, between two of the driver's steps.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Core, Now) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, result) = oneshot::channel();
        let command: Command = Box::new(|core, now| drop(reply.send(command(core, now))));
        self.0.send(command).await.map_err(|_| Stopped)?;
        result.await.map_err(|_| Stopped)
    }
}

pub struct Driver {
    core: Core,
    store: Arc<dyn Store>,
    precision: Precision,
    surroundings: Surroundings,
    started: Instant,
    commands: mpsc::Receiver<Command>,
    calls: FuturesUnordered<BoxFuture<'static, Result<(Ticket, Outcome), Aborted>>>,
    aborts: BTreeMap<Ticket, AbortHandle>,
    saves: FuturesUnordered<BoxFuture<'static, Result<Vec<bool>, StoreError>>>,
    records: FuturesUnordered<BoxFuture<'static, Result<(), StoreError>>>,
}

impl Driver {
    pub fn new(
        entries: Vec<Entry>,
        histories: Vec<(String, History)>,
        store: Arc<dyn Store>,
        precision: Precision,
        surroundings: Surroundings,
    ) -> (Scheduler, Self) {
        let (sender, commands) = mpsc::channel(COMMANDS_MAX);
        let mut driver = Self {
            core: Core::new(surroundings.settings, precision, surroundings.seed),
            store,
            precision,
            surroundings,
            started: Instant::now(),
            commands,
            calls: FuturesUnordered::new(),
            aborts: BTreeMap::new(),
            saves: FuturesUnordered::new(),
            records: FuturesUnordered::new(),
        };
        let now = driver.now();
        driver.update_nodes();
        let mut histories = BTreeMap::from_iter(histories);
        for entry in entries {
            let history = histories.remove(&entry.definition.id);
            driver.core.add(entry, history.unwrap_or_default(), now);
        }
        (Scheduler(sender), driver)
    }

    /// Schedules until `stop`, or until the term ends, for the reason that it returns.
    pub async fn run(mut self, stop: CancellationToken) -> Result<(), String> {
        let store = Arc::clone(&self.store);
        let mut deposed = store.deposed();
        let mut stop = std::pin::pin!(stop.cancelled().fuse());
        let mut give_up_at = None;
        loop {
            let now = self.now();
            for action in self.core.poll(now) {
                self.perform(action);
            }
            if self.core.is_drained() || give_up_at.is_some_and(|at| now.uptime >= at) {
                return Ok(());
            }
            tokio::select! {
                biased;
                cause = &mut deposed => return Err(cause),
                () = &mut stop => {
                    self.core.drain();
                    give_up_at = Some(self.started.elapsed() + DRAIN_LIMIT);
                }
                Ok(()) = self.surroundings.data_nodes.changed() => self.update_nodes(),
                Some(command) = self.commands.recv() => {
                    let now = self.now();
                    command(&mut self.core, now);
                }
                Some(result) = self.saves.next() => {
                    if let Err(StoreError::Deposed(cause)) = result {
                        return Err(cause);
                    }
                    let result = result.map_err(|error| error.to_string());
                    self.core.saved(result, self.now()).map_err(|error| error.to_string())?;
                }
                Some(result) = self.records.next() => {
                    if let Err(StoreError::Deposed(cause)) = result {
                        return Err(cause);
                    }
                    self.core.recorded(result.is_ok());
                }
                Some(call) = self.calls.next() => {
                    if let Ok((ticket, outcome)) = call {
                        self.aborts.remove(&ticket);
                        self.core.answered(ticket, outcome, self.now());
                    }
                }
                () = sleep(self.core.sleep(now)) => {}
            }
        }
    }

    fn now(&self) -> Now {
        Now {
            wall: self.precision.timestamp(self.surroundings.clock.now()),
            uptime: self.started.elapsed(),
        }
    }

    fn update_nodes(&mut self) {
        let now = self.now();
        let nodes = self
            .surroundings
            .data_nodes
            .borrow_and_update()
            .nodes
            .clone();
        self.core.set_nodes(&nodes, now);
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Send {
                ticket,
                node,
                request,
            } => {
                let executor = Arc::clone(&self.surroundings.executor);
                let call = execute_while_leading(executor, Arc::clone(&self.store), node, request);
                let (call, abort) = abortable(call.map(move |outcome| (ticket, outcome)));
                self.aborts.insert(ticket, abort);
                self.calls.push(call.boxed());
            }
            Action::Abandon(ticket) => {
                if let Some(call) = self.aborts.remove(&ticket) {
                    call.abort();
                }
            }
            Action::Save(advances) => {
                let store = Arc::clone(&self.store);
                self.saves
                    .push(async move { store.advance(&advances).await }.boxed());
            }
            Action::Record(records) => {
                let store = Arc::clone(&self.store);
                self.records
                    .push(async move { store.record(&records).await }.boxed());
            }
        }
    }
}

/// Asks for the lease at every step, since the process may have been frozen since the last one.
async fn execute_while_leading(
    executor: Arc<dyn Executor>,
    store: Arc<dyn Store>,
    node: Endpoint,
    request: TExecuteCQ,
) -> Outcome {
    let mut call = executor.execute(&node, request);
    poll_fn(|context| {
        if store.holds_lease() {
            call.as_mut().poll(context)
        } else {
            Poll::Ready(Outcome::Failed("the leader's lease is in doubt".to_owned()))
        }
    })
    .await
}
