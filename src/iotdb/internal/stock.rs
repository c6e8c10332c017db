//! Calls that must reach a ConfigNode itself: this shim's own, or whichever leads.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::{InternalPorts, Route};
use crate::iotdb::{ClusterError, StockCall, within};
use crate::wire::{Client, Endpoint, Protocol, TCQEntry, TSStatus, TShowCQResp, WireError, code};

pub(super) const LOOKUP_LIMIT: Duration = Duration::from_secs(5);
/// A new Raft leader answers 1014 for up to 30 s.
const WARM_UP_MAX: Duration = Duration::from_secs(32);
const WARM_UP_PAUSE: Duration = Duration::from_millis(200);
const ROUTES_MAX: usize = 16;

/// A value, or the status that a ConfigNode gave in its place.
pub(super) type Answer<T> = Result<Result<T, TSStatus>, WireError>;

impl StockCall {
    /// `past_shim` picks the peer method, which a shim passes to its ConfigNode.
    async fn send(&self, client: &mut Client, past_shim: bool) -> Result<TShowCQResp, WireError> {
        let status = match (self, past_shim) {
            (Self::Show, true) => return client.stock_show().await,
            (Self::Show, false) => return client.show_cq().await,
            (Self::Create(request), true) => client.stock_create(request).await?,
            (Self::Create(request), false) => client.create_cq(request).await?,
            (Self::Drop(id), true) => client.stock_drop(id).await?,
            (Self::Drop(id), false) => client.drop_cq(id).await?,
        };
        Ok(TShowCQResp::new(status, Vec::new()))
    }
}

impl InternalPorts {
    /// It waits for a leader that is warming up.
    pub(super) async fn ask_own(&self, call: StockCall) -> Result<TShowCQResp, ClusterError> {
        let deadline = Instant::now() + WARM_UP_MAX;
        loop {
            let reply = self
                .own
                .call(&self.upstream, self.directory.protocol()?, |client| {
                    let call = call.clone();
                    async move { call.send(client, false).await }.boxed()
                });
            let reply = within(call.limit(), reply).await;
            let reply =
                reply.map_err(|error| ClusterError::Unreachable(self.upstream.clone(), error))?;
            if !asks_to_wait(&reply.status, deadline) {
                return Ok(reply);
            }
            sleep(WARM_UP_PAUSE).await;
        }
    }

    pub(super) async fn probe_own(&self) -> Result<(), ClusterError> {
        match self.own.dialer.connect(&self.upstream).await {
            Ok(_) => Ok(()),
            Err(error) => Err(ClusterError::Unreachable(
                self.upstream.clone(),
                error.into(),
            )),
        }
    }

    /// Asks the Raft leader, past any shim in front of it.
    pub(super) async fn ask_stock(&self, call: StockCall) -> Result<Vec<TCQEntry>, ClusterError> {
        self.ask_raft_leader(self.directory.protocol()?, call.limit(), |client, route| {
            let (call, past_shim) = (call.clone(), *route != Route::Own);
            async move {
                let reply = match call.send(client, past_shim).await {
                    Err(WireError::UnknownMethod) => call.send(client, false).await?,
                    reply => reply?,
                };
                Ok(if reply.status.is_success() {
                    Ok(reply.cq_list)
                } else {
                    Err(reply.status)
                })
            }
            .boxed()
        })
        .await
    }

    /// Asks the Raft leader, and waits for one that is warming up.
    pub(super) async fn ask_raft_leader<T>(
        &self,
        protocol: Protocol,
        limit: Duration,
        ask: impl for<'a> Fn(&'a mut Client, &Route) -> BoxFuture<'a, Answer<T>>,
    ) -> Result<T, ClusterError> {
        let deadline = Instant::now() + WARM_UP_MAX;
        loop {
            match self.ask_along_routes(protocol, limit, &ask).await {
                Err(ClusterError::Refused(status)) if asks_to_wait(&status, deadline) => {}
                answer => return answer,
            }
            sleep(WARM_UP_PAUSE).await;
        }
    }

    /// Follows redirects like any client, and tries the other ConfigNodes when one is down.
    async fn ask_along_routes<T>(
        &self,
        protocol: Protocol,
        limit: Duration,
        ask: impl for<'a> Fn(&'a mut Client, &Route) -> BoxFuture<'a, Answer<T>>,
    ) -> Result<T, ClusterError> {
        let mut routes = VecDeque::from(self.routes());
        let mut tried = Vec::new();
        let mut failure = ClusterError::NotReached;
        while let Some(route) = routes.pop_front().filter(|_| tried.len() < ROUTES_MAX) {
            if tried.contains(&route) {
                continue;
            }
            let (connections, endpoint) = self.way_to(&route);
            let call = connections.call(endpoint, protocol, |client| ask(client, &route));
            match within(limit, call).await {
                Ok(Ok(value)) => {
                    self.routes.send_modify(|routes| routes.last_leader = route);
                    return Ok(value);
                }
                Ok(Err(status)) if means_ask_elsewhere(&status) => {
                    if let Some(leader) = &status.redirect_node {
                        routes.push_front(self.route_to(leader.clone().into()));
                    }
                    failure = ClusterError::Refused(Box::new(status));
                }
                Ok(Err(status)) => return Err(ClusterError::Refused(Box::new(status))),
                Err(error) => failure = ClusterError::Unreachable(endpoint.clone(), error),
            }
            tried.push(route);
        }
        Err(failure)
    }

    fn route_to(&self, registered: Endpoint) -> Route {
        if self.own().as_ref() == Some(&registered) {
            Route::Own
        } else {
            Route::Registered(registered)
        }
    }
}

fn asks_to_wait(status: &TSStatus, deadline: Instant) -> bool {
    status.code == code::LEADER_WARMING_UP && Instant::now() < deadline
}

fn means_ask_elsewhere(status: &TSStatus) -> bool {
    [code::REDIRECT, code::CONSENSUS_NOT_INITIALIZED].contains(&status.code)
}
