//! Seeks leadership, runs the engine for a term, and seeks it again.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::candidate::Candidate;
use super::{Gate, Peers, View};
use crate::engine::{Engine, Surroundings};
use crate::store::{Backend, Binding, Store, StoreError};
use crate::wire::TShimGreeting;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long the gate waits for a shim that has only just started.
const START_WAIT: Duration = Duration::from_secs(5);

pub(super) enum Standing {
    /// For the cluster, for an election, or for good behind an owner.
    Waiting,
    Leading(Engine),
    Failing(String),
    Stopped,
}

/// The leading shim as this shim reaches it. Every shim has one.
pub struct Leader {
    pub peers: Arc<Peers>,
    surroundings: Surroundings,
    /// Where the engine's driver runs.
    runtime: Handle,
    pub(super) standing: watch::Sender<Standing>,
    /// The id and the first parts of a peer's long request.
    pub(super) long_request: Mutex<Option<(String, Vec<u8>)>>,
    /// Only under `--intercept`.
    pub(super) intercept_error: Option<watch::Receiver<Option<String>>>,
}

impl Leader {
    pub fn new(
        peers: Arc<Peers>,
        surroundings: Surroundings,
        runtime: Handle,
        intercept_error: Option<watch::Receiver<Option<String>>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            peers,
            surroundings,
            runtime,
            standing: watch::Sender::new(Standing::Waiting),
            long_request: Mutex::default(),
            intercept_error,
        })
    }

    /// Returns after `stop`, with progress written and leadership given up.
    pub async fn run(&self, backend: &dyn Backend, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            let Err(cause) = self.lead_one_term(backend, stop).await else {
                self.standing.send_replace(Standing::Waiting);
                continue;
            };
            if self.failure().as_ref() != Some(&cause) {
                error!(?cause, "this shim can't run CQs; the relay carries on");
            }
            self.standing.send_replace(Standing::Failing(cause));
            stop.run_until_cancelled(sleep(RETRY_PAUSE)).await;
        }
        self.standing.send_replace(Standing::Stopped);
    }

    async fn lead_one_term(
        &self,
        backend: &dyn Backend,
        stop: &CancellationToken,
    ) -> Result<(), String> {
        let Some(won) = stop.run_until_cancelled(self.win(backend)).await else {
            return Ok(());
        };
        let (store, binding) = won?;
        let ended = self.run_engine(Arc::clone(&store), &binding, stop).await;
        self.standing.send_replace(Standing::Waiting);
        store.resign().await;
        ended
    }

    async fn win(&self, backend: &dyn Backend) -> Result<(Arc<dyn Store>, Binding), String> {
        let binding = self.peers.wait_for(|view| view.may_lead().cloned()).await;
        let bound = backend.bind(&binding).await;
        // An outage doesn't make it another catalog, and the gate should stay as it was.
        if let Ok(_) | Err(StoreError::Mismatch(_)) = bound {
            self.peers.set_catalog(bound.as_ref().ok().copied());
        }
        bound.map_err(|error| error.to_string())?;
        if let Some(cause) = self.peers.read(|view| why_not_lead(view, &binding, false)) {
            return Err(cause);
        }
        self.standing.send_replace(Standing::Waiting);
        let candidate = self.peers.read(|view| Candidate {
            endpoint: view.own.clone(),
            instance: view.instance.clone(),
            secret: self.peers.secret.clone(),
        });
        let store = backend.lead(&candidate.write()).await;
        Ok((store.map_err(|error| error.to_string())?, binding))
    }

    async fn run_engine(
        &self,
        store: Arc<dyn Store>,
        binding: &Binding,
        stop: &CancellationToken,
    ) -> Result<(), String> {
        if let Some(cause) = self.peers.read(|view| why_not_lead(view, binding, false)) {
            return Err(cause);
        }
        let opened = Engine::open(store, binding.precision, self.surroundings.clone()).await;
        let (engine, driver) = opened.map_err(|error| error.to_string())?;
        info!(cqs = engine.vitals.borrow().cq_count, "leading");
        // In a task of its own, a panic ends the term and nothing else.
        let mut driver = self.runtime.spawn(driver.run(stop.clone()));
        self.standing
            .send_replace(Standing::Leading(engine.clone()));
        tokio::select! {
            ended = &mut driver => ended.unwrap_or_else(|panic| Err(panic.to_string())),
            cause = self.peers.wait_for(|view| why_not_lead(view, binding, true)) => {
                driver.abort();
                Err(cause)
            }
            never = self.keep_noting_emptiness(engine) => match never {},
        }
    }

    async fn keep_noting_emptiness(&self, mut engine: Engine) -> Infallible {
        loop {
            let is_empty = engine.vitals.borrow_and_update().cq_count == 0;
            self.peers.set_catalog_is_empty(is_empty);
            if engine.vitals.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// The engine, if this shim leads.
    pub(super) fn engine(&self) -> Option<Engine> {
        match &*self.standing.borrow() {
            Standing::Leading(engine) if engine.holds_lease() => Some(engine.clone()),
            _ => None,
        }
    }

    pub fn is_this_shim(&self) -> bool {
        self.engine().is_some()
    }

    pub async fn until_this_shim_leads(&self) {
        let mut standing = self.standing.subscribe();
        // The sender lives as long as `self`.
        drop(
            standing
                .wait_for(|now| matches!(now, Standing::Leading(_)))
                .await,
        );
    }

    /// It waits for nothing, since the watchdog judges the relay by it.
    pub fn greeting(&self) -> TShimGreeting {
        self.peers
            .greeting(self.engine().map(|engine| engine.vitals.borrow().cq_count))
    }

    /// A shim that has only just started doesn't know its catalog, and would find the gate closed.
    pub async fn gate(&self) -> Gate {
        let is_ready = |view: &View| view.catalog_id().is_some() || view.may_lead().is_none();
        let mut standing = self.standing.subscribe();
        tokio::select! {
            () = self.peers.wait_for(|view| (view.is_settled() && is_ready(view)).then_some(())) => {}
            _ = standing.wait_for(|standing| matches!(standing, Standing::Failing(_))) => {}
            () = sleep(START_WAIT) => {}
        }
        self.peers.read(View::gate)
    }

    pub(super) fn failure(&self) -> Option<String> {
        match &*self.standing.borrow() {
            Standing::Failing(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    pub(super) fn why_no_leader(&self) -> String {
        self.failure()
            .unwrap_or_else(|| self.peers.read(View::why_no_leader))
    }
}

/// Why this shim must not run a catalog for `binding`.
fn why_not_lead(view: &View, binding: &Binding, leading: bool) -> Option<String> {
    if view.may_lead() != Some(binding) {
        return Some("the cluster or its owner has changed".to_owned());
    }
    let duplicate = view.duplicate_leader(leading)?;
    Some(format!(
        "the shim at {duplicate} runs a copy of this catalog, so this one runs nothing"
    ))
}
