//! One leader at a time, and nothing from the one before.

use std::time::{Duration, Instant};

use etcd_client::PutOptions;
use futures_util::future::select_all;
use iotdb_cq_shim::internals::lab::Signal;
use iotdb_cq_shim::internals::store::StoreError;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::{Server, in_time};
use crate::child::{self, Child};
use crate::contract::{Place, assert_writes_nothing};
use crate::samples::{entry, insert, step};

const LEADER_KEY: &str = "/cq-shim/leader";
const LONGER_THAN_A_LEASE: Duration = Duration::from_secs(3);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn rivals_lead_one_after_the_other() {
    let server = Server::start();
    let mut rivals = Vec::new();
    for name in ["a", "b", "c"] {
        let backend = server.open().await;
        rivals.push(tokio::spawn(async move {
            (name, backend.lead(name).await.unwrap())
        }));
    }
    while !rivals.is_empty() {
        let (winner, _, rest) = in_time(select_all(rivals)).await;
        let (name, store) = winner.unwrap();
        rivals = rest;
        assert!(timeout(LONGER_THAN_A_LEASE, store.deposed()).await.is_err());
        assert!(store.holds_lease() && !rivals.iter().any(|rival| rival.is_finished()));
        let leader = server.client().await.get(LEADER_KEY, None).await.unwrap();
        assert_eq!(leader.kvs()[0].value_str().unwrap(), name);
        // Dropping the store ends its term.
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_candidate_that_gives_up_at_any_point_blocks_nobody() {
    let server = Server::start();
    let backend = server.open().await;
    for polls in 1..40 {
        let mut campaign = backend.lead("fickle");
        let mut left = polls;
        std::future::poll_fn(|context| {
            left -= 1;
            match campaign.as_mut().poll(context) {
                std::task::Poll::Pending if left > 0 => std::task::Poll::Pending,
                _ => std::task::Poll::Ready(()),
            }
        })
        .await;
    }
    assert!(in_time(server.lead()).await.holds_lease());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn etcd_itself_refuses_a_leader_that_has_not_noticed() {
    let server = Server::start();
    let (old, mut client) = (server.lead().await, server.client().await);
    old.write(insert(&[entry("cq")])).await.unwrap();
    client.delete(LEADER_KEY, None).await.unwrap();
    let new = server.lead().await;
    assert_writes_nothing(&*old, &*new).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn an_idle_leader_notices_that_its_lease_or_its_key_is_gone() {
    let server = Server::start();
    let mut client = server.client().await;
    let store = server.lead().await;
    let lease = client.get(LEADER_KEY, None).await.unwrap().kvs()[0].lease();
    client.lease_revoke(lease).await.unwrap();
    assert!(in_time(store.deposed()).await.contains("gone from etcd"));

    let store = server.lead().await;
    let other = PutOptions::new().with_lease(client.lease_grant(60, None).await.unwrap().id());
    client
        .put(LEADER_KEY, "another", Some(other))
        .await
        .unwrap();
    assert!(in_time(store.deposed()).await.contains("gone from etcd"));
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_knows_that_its_lease_is_over_without_running_any_task() {
    let server = Server::start();
    // This runtime stands still outside `block_on`.
    let frozen = Builder::new_current_thread().enable_all().build().unwrap();
    let old = frozen.block_on(server.lead());
    frozen.block_on(old.write(insert(&[entry("cq")]))).unwrap();
    let running = Runtime::new().unwrap();
    let new = running.block_on(in_time(server.lead()));
    assert!(!old.holds_lease());
    frozen.block_on(assert_writes_nothing(&*old, &*new));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_killed_or_frozen_leader_is_replaced_and_changes_nothing_afterwards() {
    if let Some(url) = child::argument() {
        return advance_until_deposed(&url).await;
    }
    let server = Server::start();
    let setup = server.lead().await;
    setup.write(insert(&[entry("cq")])).await.unwrap();
    setup.resign().await;
    for signal in [Signal::KILL, Signal::STOP] {
        let mut leader = Child::spawn(&[], server.etcd.url());
        let acknowledged: u64 = leader.next_report().unwrap().parse().unwrap();
        leader.process.signal(signal);
        let signalled = Instant::now();
        let successor = in_time(server.lead()).await;
        println!("replaced {:?} after {signal:?}", signalled.elapsed());
        let inherited = successor.load().await.unwrap();
        assert!(inherited.entries[0].progress.next.0 >= acknowledged);
        if signal == Signal::STOP {
            leader.process.signal(Signal::CONT);
            leader.assert_passes();
        }
        assert_eq!(successor.load().await.unwrap(), inherited);
    }
}

async fn advance_until_deposed(url: &str) {
    let store = url.lead().await;
    let mut all = store.load().await.unwrap().entries;
    assert_eq!(store.write(step(&mut all)).await, Ok(()));
    child::report(all[0].progress.next.0);
    loop {
        match store.write(step(&mut all)).await {
            Err(StoreError::Deposed(_)) => return assert!(!store.holds_lease()),
            other => assert_eq!(other, Ok(())),
        }
    }
}
