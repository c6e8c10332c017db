//! One term of one shim: IoTDB as it meets it.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use iotdb_cq_shim::internals::cq::Ttl;
use iotdb_cq_shim::internals::engine::Iotdb;
use iotdb_cq_shim::internals::iotdb::{DataNodes, Outcome, Owner, Readable, Survey, User};
use iotdb_cq_shim::internals::store::Log;
use iotdb_cq_shim::internals::wire::{Endpoint, TExecuteCQ};
use tokio::sync::{oneshot, watch};

use crate::calls::{Call, Decision};
use crate::kinds::{SERIES, series};
use crate::store::Lease;
use crate::world::{self, Shared};

pub struct Process {
    pub world: Shared,
    pub lease: Lease,
    pub log: Log,
    /// It goes on trusting its lease after another term has begun.
    pub is_rogue: bool,
    /// Its own channel, since one with several receivers wakes them in random order.
    pub data_nodes: watch::Sender<DataNodes>,
    /// The uptime until which its surveys have failed or hung.
    pub blind_until: Mutex<Duration>,
}

impl Process {
    pub fn decide(&self) -> Decision {
        (self.world.lock()).decided(self.lease.term, *self.blind_until.lock().unwrap())
    }
}

/// The DataNode's side of a call, which goes on when the shim has stopped waiting.
async fn serve(world: Shared, call: Call, reply: oneshot::Sender<Outcome>) {
    let is_held_up = world.strikes(0.04, "call held up");
    world.delay(if is_held_up { 12_000 } else { 200 }).await;
    let outcome = if world.strikes(0.04, "query failed") {
        Outcome::Failed("301".to_owned())
    } else if world.strikes(0.02, "out of memory") {
        Outcome::OutOfMemory("719".to_owned())
    } else {
        world.lock().execute(&call, reply.is_closed())
    };
    let mut world = world.lock();
    world.note(format_args!("call {}: {outcome:?}", call.decision.number));
    world.cqs[call.query.number].calls_in_flight -= 1;
    if reply.send(outcome) == Err(Outcome::Succeeded) {
        world.saw("call ran unanswered");
    }
}

#[async_trait]
impl Iotdb for Process {
    async fn execute(&self, _node: &Endpoint, request: TExecuteCQ) -> Outcome {
        let (world, reset) = (&self.world, || Outcome::Unreachable("reset".to_owned()));
        let decision = self.decide();
        // A DROP or the end of a lease can fall between the decision and the write to the socket.
        world
            .delay(if world.strikes(0.05, "connection late") {
                3_000
            } else {
                2
            })
            .await;
        if world.strikes(0.02, "connection refused") {
            return Outcome::Unreachable("refused".to_owned());
        }
        let call = world.lock().sent(decision, self.is_rogue, request);
        let (number, times) = (call.query.number, call.times.clone());
        world.lock().cqs[number].calls_in_flight += 1;
        let (reply, outcome) = oneshot::channel();
        tokio::spawn(serve(world.clone(), call, reply));
        if world.strikes(0.02, "reply lost") {
            drop(outcome);
            world.delay([100, 20_000][world.below(2)]).await;
            return reset();
        }
        let outcome = outcome.await.unwrap_or_else(|_| reset());
        if world.strikes(0.02, "reply late") {
            world.delay(20_000).await;
        }
        if outcome == Outcome::Succeeded {
            world.lock().cqs[number].confirmed.push(times);
        }
        outcome
    }

    async fn survey(&self, owners: &[Owner]) -> Result<Survey, String> {
        let survey = self.world.lock().survey(owners);
        let ttls_changed = self.world.lock().ttls_changed;
        let is_late = self.world.strikes(0.01, "survey late");
        let fails = self.world.strikes(0.01, "survey failed");
        if is_late || fails {
            *self.blind_until.lock().unwrap() = Duration::MAX;
            self.world.delay(if is_late { 4_000 } else { 10 }).await;
            *self.blind_until.lock().unwrap() = self.world.lock().uptime();
        } else {
            self.world.delay(10).await;
        }
        // Only the core's own surveys name owners.
        let mut world = self.world.lock();
        if !fails && !owners.is_empty() && world.ttls_changed == ttls_changed {
            world.term_with_ttls = world.term_with_ttls.max(Some(self.lease.term));
        }
        Some(survey)
            .filter(|_| !fails)
            .ok_or_else(|| "no ConfigNode answers".to_owned())
    }

    async fn flush(&self, targets: &[String]) -> Result<(), String> {
        let restarts = self.data_nodes.borrow().restarts;
        self.world.delay(100).await;
        if self.world.strikes(0.1, "flush failed") || self.world.lock().restarts != restarts {
            return Err("a DataNode can't flush".to_owned());
        }
        for target in targets {
            let mut world = self.world.lock();
            world.note(format_args!("flushed {target}"));
            world
                .rows
                .flush(series(target.replace('`', "").split('.').nth(1).unwrap()));
        }
        self.world.delay(500).await;
        Ok(())
    }

    async fn readable(&self, _user: &str) -> Result<Vec<String>, String> {
        Ok(vec!["root.**".to_owned()])
    }
}

impl world::World {
    fn survey(&self, owners: &[Owner]) -> Survey {
        let user = |user: &world::User| {
            let is_named = |owner: &Owner| owner.name == user.name || owner.id == Some(user.id);
            let readable = match (user.id, user.may_read) {
                (0, _) => Readable::All,
                (_, true) => Readable::Paths(vec!["root.**".to_owned()]),
                (_, false) => Readable::Paths(vec!["root.other.**".to_owned()]),
            };
            User {
                name: user.name.clone(),
                id: Some(user.id),
                readable: owners.iter().any(is_named).then_some(readable),
            }
        };
        let ttl = |(name, ms): (&str, Option<i64>)| {
            Some(Ttl {
                ms: ms?,
                pattern: format!("root.{name}.**"),
            })
        };
        Survey {
            tables: None,
            users: Some(self.users.iter().map(user).collect()),
            ttls: Ok(SERIES
                .into_iter()
                .zip(self.rows.ttls_ms)
                .filter_map(ttl)
                .collect()),
        }
    }
}
