//! Asks every ConfigNode's registered endpoint, and the leader's, which shim stands there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::Peers;
use super::view::{Mode, PEER_VERSION, Presence, View};
use crate::calendar::Precision;
use crate::iotdb::within;
use crate::wire::{Endpoint, TShimGreeting, WireError};

const GREETING_LIMIT: Duration = Duration::from_secs(2);
/// How often the peers are greeted.
const ROUND: Duration = Duration::from_secs(1);
const PAUSE_MIN: Duration = Duration::from_millis(200);

impl Peers {
    /// This shim's answer to a greeting. Only the shim that leads has a `cq_count`.
    pub fn greeting(&self, cq_count: Option<usize>) -> TShimGreeting {
        self.read(|view| {
            let binding = view.facts.as_ref().map(|facts| &facts.binding);
            let leader = cq_count.map_or(view.leading_peer(), |_| view.own.as_ref());
            TShimGreeting {
                versions: vec![PEER_VERSION],
                release: env!("CARGO_PKG_VERSION").to_owned(),
                instance: view.instance.clone(),
                mode: view.mode.to_string(),
                clock_ms: clock_ms(),
                catalog_id: view.catalog_id().map(str::to_owned),
                leader: leader.map(Endpoint::to_string),
                cq_count: cq_count.map(|count| count as i64),
                cluster_id: binding.map(|binding| binding.cluster_id.clone()),
                precision: binding.map(|binding| binding.precision.to_string()),
            }
        })
    }

    pub(super) async fn keep_greeting(&self) {
        let mut logged_gate = None;
        loop {
            let endpoints = self.wait_for(endpoints_to_greet).await;
            let additions = self.additions.load(Ordering::SeqCst);
            let answers = join_all(endpoints.iter().map(|endpoint| self.greet(endpoint))).await;
            let peers: BTreeMap<_, _> = endpoints.into_iter().zip(answers).collect();
            self.view.send_modify(|view| {
                view.greeted(peers);
                if self.additions.load(Ordering::SeqCst) != additions {
                    view.remembered.catalog_is_empty = Some(false);
                }
            });
            if let Some(own) = self.read(|view| view.own.clone()) {
                self.cluster.directory().set_own(own);
            }

            let gate = self.read(View::gate);
            if logged_gate.as_ref() != Some(&gate) {
                match gate.cause() {
                    None => info!("the gate is open"),
                    Some(cause) => warn!(?cause, "the gate is closed, so calendar CQs are refused"),
                }
                logged_gate = Some(gate);
            }
            // However often a round is asked for, this pause keeps the peers from a flood.
            sleep(PAUSE_MIN).await;
            timeout(ROUND - PAUSE_MIN, self.greet_now.notified())
                .await
                .ok();
        }
    }

    async fn greet(&self, endpoint: &Endpoint) -> Presence {
        let asked_ms = clock_ms();
        let call = self
            .cluster
            .directory()
            .call(endpoint, |client| client.greet().boxed());
        match within(GREETING_LIMIT, call).await {
            Ok(greeting) if self.read(|view| view.instance == greeting.instance) => {
                Presence::ThisShim
            }
            Ok(greeting) => Presence::Shim {
                skew_ms: greeting
                    .clock_ms
                    .saturating_sub(asked_ms.midpoint(clock_ms())),
                greeting: Box::new(greeting),
            },
            Err(WireError::UnknownMethod) => Presence::Stock,
            Err(error) => Presence::Down(error.to_string()),
        }
    }
}

fn endpoints_to_greet(view: &View) -> Option<BTreeSet<Endpoint>> {
    let elected = view.elected.iter().filter_map(|one| one.endpoint.as_ref());
    let mut endpoints = BTreeSet::from_iter(view.fronts().chain(elected).cloned());
    if let Mode::Owner(owner) = &view.mode {
        endpoints.insert(owner.clone());
    }
    view.facts.is_some().then_some(endpoints)
}

fn clock_ms() -> i64 {
    Precision::Ms.timestamp(SystemTime::now()).0
}
