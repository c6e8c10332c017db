//! Takes an operation to the leading shim, which may be this one, and serves it there.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::{Catalog, CatalogError, NewCq, Service, Standing};
use crate::calendar::Timestamp;
use crate::cq::Token;
use crate::iotdb::within;
use crate::leader::View;
use crate::wire::{self, Client, TCQEntry, TSStatus, TShimCreateReq, TShowCQResp, WireError, code};

/// Long enough for an election or a supervisor's restart, and well within a DataNode's patience.
const LEADER_WAIT: Duration = Duration::from_secs(8);
const LEADER_RETRY_PAUSE: Duration = Duration::from_millis(100);
pub(super) const PEER_CALL_LIMIT: Duration = Duration::from_secs(6);

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Create(Box<NewCq>),
    Drop(String),
    Show,
}

/// Only a show lists anything.
type Listed = Result<Vec<TCQEntry>, CatalogError>;

impl Operation {
    async fn apply(&self, catalog: &Catalog) -> Listed {
        match self {
            Self::Create(new) => catalog.create((**new).clone()).await?,
            Self::Drop(id) => catalog.drop_cq(id).await?,
            Self::Show => return catalog.listing().await,
        }
        Ok(Vec::new())
    }

    async fn send(&self, client: &mut Client, catalog_id: &str) -> Result<TShowCQResp, WireError> {
        let status = match self {
            Self::Create(new) => {
                let request = TShimCreateReq {
                    token: Some(new.token.0.to_string()),
                    created_at: Some(new.created.0),
                    ..wire::to_peer(&new.definition, catalog_id)
                };
                client.shim_create(&request).await?
            }
            Self::Drop(id) => client.shim_drop(catalog_id, id).await?,
            Self::Show => return client.shim_show(catalog_id).await,
        };
        Ok(TShowCQResp::new(status, Vec::new()))
    }
}

impl Service {
    pub(super) async fn ask_leader(&self, operation: &Operation) -> Listed {
        self.patiently(|| self.ask_leader_now(operation)).await
    }

    /// Repeats `attempt` through a change of leader.
    pub(super) async fn patiently<T, F: Future<Output = Result<T, CatalogError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, CatalogError> {
        let deadline = Instant::now() + LEADER_WAIT;
        loop {
            let cause = match attempt().await {
                Err(CatalogError::NotLeading(cause)) => cause,
                answer => return answer,
            };
            // The DataNode's own retry reaches the next process, or another ConfigNode.
            if matches!(*self.standing.borrow(), Standing::Stopped) {
                return Err(CatalogError::NotLeading(
                    "this cq-shim is stopping".to_owned(),
                ));
            }
            let hopeless = self.peers.read(View::keeps_sqlite) && self.failure().is_some();
            if hopeless || Instant::now() >= deadline {
                return Err(CatalogError::Unavailable(cause));
            }
            self.peers.greet_soon();
            sleep(LEADER_RETRY_PAUSE).await;
        }
    }

    pub(super) async fn ask_leader_now(&self, operation: &Operation) -> Listed {
        if let Some(catalog) = self.catalog() {
            return operation.apply(&catalog).await;
        }
        match (self.ask_peer(operation).await, operation) {
            (Err(CatalogError::NotLeading(_)), Operation::Show) if self.catalog_is_empty() => {
                Ok(Vec::new())
            }
            (Err(CatalogError::NotLeading(_)), Operation::Drop(id)) if self.catalog_is_empty() => {
                Err(CatalogError::NoSuchCq(id.clone()))
            }
            (answer, _) => answer,
        }
    }

    fn catalog_is_empty(&self) -> bool {
        self.peers.read(View::catalog_is_empty)
    }

    async fn ask_peer(&self, operation: &Operation) -> Listed {
        let (peers, operation) = (Arc::clone(&self.peers), operation.clone());
        self.call_leader(PEER_CALL_LIMIT, move |client, catalog_id| {
            if matches!(operation, Operation::Create(_)) {
                peers.set_catalog_is_empty(false);
            }
            async move {
                let reply = operation.send(client, &catalog_id).await?;
                Ok((reply.status, reply.cq_list))
            }
            .boxed()
        })
        .await
    }

    /// Makes a call, which is given the catalog's id, to the peer that leads.
    pub(super) async fn call_leader<T>(
        &self,
        limit: Duration,
        call: impl for<'a> FnOnce(
            &'a mut Client,
            String,
        ) -> BoxFuture<'a, Result<(TSStatus, T), WireError>>,
    ) -> Result<T, CatalogError> {
        let (leader, catalog_id) = self
            .peers
            .read(|view| Some((view.leading_peer()?.clone(), view.catalog_id()?.to_owned())))
            .ok_or_else(|| CatalogError::NotLeading(self.why_no_leader()))?;
        let call = self
            .cluster
            .call(&leader, |client| call(client, catalog_id));
        let elsewhere = |cause| CatalogError::NotLeading(format!("the shim at {leader}: {cause}"));
        match within(limit, call).await {
            Ok((status, value)) if status.is_success() => Ok(value),
            Ok((status, _)) if status.code == code::REDIRECT => {
                Err(elsewhere(status.message.unwrap_or_default()))
            }
            Ok((status, _)) => Err(CatalogError::Leaders(Box::new(status))),
            Err(error) => Err(elsewhere(error.to_string())),
        }
    }

    pub(super) async fn create_for_peer(&self, request: &TShimCreateReq) -> Listed {
        let precision = self.leading()?.precision;
        let token = request.token.as_deref().map(str::parse).transpose();
        let now = || precision.timestamp(self.surroundings.clock.now());
        let new = NewCq {
            definition: wire::from_peer(request)?,
            token: token
                .map_err(CatalogError::invalid)?
                .map_or_else(Token::fresh, Token),
            created: request.created_at.map_or_else(now, Timestamp),
        };
        self.do_for_peer(&request.catalog_id, Operation::Create(Box::new(new)))
            .await
    }

    pub(super) async fn do_for_peer(&self, catalog_id: &str, operation: Operation) -> Listed {
        operation.apply(&*self.catalog_for_peer(catalog_id)?).await
    }

    /// A peer's call is never forwarded, so it can't go round in circles.
    pub(super) fn catalog_for_peer(&self, catalog_id: &str) -> Result<Arc<Catalog>, CatalogError> {
        let catalog = self.leading()?;
        if self
            .peers
            .read(|view| view.catalog_id() != Some(catalog_id))
        {
            return Err(CatalogError::NotLeading(format!(
                "it doesn't serve catalog {catalog_id}"
            )));
        }
        Ok(catalog)
    }
}
