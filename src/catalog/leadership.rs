//! Seeks leadership, runs the catalog for a term, and seeks it again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::{Catalog, CatalogError, Service};
use crate::leader::View;
use crate::store::{Backend, Binding, Store, StoreError};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) enum Standing {
    /// For the cluster, for an election, or for good behind an owner.
    Waiting,
    Leading(Arc<Catalog>),
    Failing(String),
    Stopped,
}

impl Service {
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
        let ended = self.run_catalog(Arc::clone(&store), &binding, stop).await;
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
        let candidate = self.peers.read(|view| match &view.own {
            Some(own) => format!("{own} {}", view.instance),
            None => view.instance.clone(),
        });
        let store = backend
            .lead(&candidate)
            .await
            .map_err(|error| error.to_string())?;
        Ok((store, binding))
    }

    async fn run_catalog(
        &self,
        store: Arc<dyn Store>,
        binding: &Binding,
        stop: &CancellationToken,
    ) -> Result<(), String> {
        if let Some(cause) = self.peers.read(|view| why_not_lead(view, binding, false)) {
            return Err(cause);
        }
        let opened = Catalog::open(store, binding.precision, self.surroundings.clone()).await;
        let (catalog, driver) = opened.map_err(|error| error.to_string())?;
        let catalog = Arc::new(catalog);
        info!(cqs = catalog.count(), "leading");
        // In a task of its own, a panic ends the term and nothing else.
        let mut driver = self.scheduling.spawn(driver.run(stop.clone()));
        self.standing
            .send_replace(Standing::Leading(Arc::clone(&catalog)));
        tokio::select! {
            ended = &mut driver => ended.unwrap_or_else(|panic| Err(panic.to_string())),
            cause = self.peers.wait_for(|view| why_not_lead(view, binding, true)) => {
                driver.abort();
                Err(cause)
            }
            never = self.keep_reporting_strays(&catalog) => match never {},
            never = self.keep_checking_owners(&catalog) => match never {},
            never = catalog.keep_saving_backfills() => match never {},
            never = self.keep_noting_emptiness(&catalog) => match never {},
        }
    }

    async fn keep_noting_emptiness(&self, catalog: &Catalog) -> Infallible {
        let mut count = catalog.count.subscribe();
        loop {
            let is_empty = *count.borrow_and_update() == 0;
            self.peers.set_catalog_is_empty(is_empty);
            // The sender lives as long as `catalog`.
            count.changed().await.ok();
        }
    }

    /// The catalog, if this shim leads.
    pub(super) fn catalog(&self) -> Option<Arc<Catalog>> {
        match &*self.standing.borrow() {
            Standing::Leading(catalog) if catalog.holds_lease() => Some(Arc::clone(catalog)),
            _ => None,
        }
    }

    /// The catalog, or an error that says where to find it.
    pub fn leading(&self) -> Result<Arc<Catalog>, CatalogError> {
        self.catalog().ok_or_else(
            || match self.peers.read(|view| view.leading_peer().cloned()) {
                Some(leader) => CatalogError::NotLeading(format!(
                    "the shim at {leader} leads; run this on its host, with its data directory"
                )),
                None => CatalogError::NotLeading(self.why_no_leader()),
            },
        )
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
