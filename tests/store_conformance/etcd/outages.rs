//! An etcd that is down, silent, full, or short of a member.

use iotdb_cq_shim::internals::lab::{Etcd, Scratch};
use iotdb_cq_shim::internals::store::StoreError;
use tokio::time::{Duration, timeout};

use super::{Server, free_url, in_time, lead_eventually};
use crate::contract::{Place, assert_writes_nothing};
use crate::samples::{cluster, entries, entry, insert, only, remove, step};
use crate::support::forwarder::Forwarder;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn etcd_being_down_at_the_start_or_later_passes() {
    let mut server = Server::start();
    server.etcd.kill();
    let backend = server.open().await;
    for failure in [
        backend.bind(&cluster()).await.err(),
        backend.lead("test").await.err(),
    ] {
        let Some(StoreError::Failed(message)) = failure else {
            panic!("{failure:?}")
        };
        assert!(
            message.contains(server.etcd.url()) && message.contains("refused"),
            "{message}"
        );
    }
    server.etcd.restart().unwrap();
    let catalog_id = backend.bind(&cluster()).await.unwrap();
    let (store, all) = (lead_eventually(&*backend).await, entries(3));
    store.write(insert(&all)).await.unwrap();

    server.etcd.kill();
    let cause = in_time(store.deposed()).await;
    assert!(
        cause.contains("not renewed") && cause.contains("refused"),
        "{cause}"
    );
    server.etcd.restart().unwrap();
    assert_eq!(
        lead_eventually(&*backend).await.load().await.unwrap(),
        only(&all)
    );
    assert_eq!(backend.bind(&cluster()).await, Ok(catalog_id));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_leader_that_is_cut_off_stops_first_and_its_write_never_lands() {
    let server = Server::start();
    let path = Forwarder::to(server.etcd.url()).await;
    let cut_off = path.url.open().await;
    let old = cut_off.lead("old").await.unwrap();
    let all = entries(1);
    old.write(insert(&all)).await.unwrap();

    path.hold_requests_after(0);
    let (delayed, new) = tokio::join!(old.write(remove("cq000000")), async {
        let new = in_time(server.lead()).await;
        assert!(!old.holds_lease());
        new
    });
    assert!(
        matches!(delayed, Err(StoreError::Deposed(_))),
        "{delayed:?}"
    );
    let silence = in_time(cut_off.bind(&cluster())).await.unwrap_err();
    assert!(silence.to_string().contains("no answer"), "{silence}");

    path.release();
    cut_off.bind(&cluster()).await.unwrap();
    assert_writes_nothing(&*old, &*new).await;
    new.resign().await;
    assert_eq!(
        lead_eventually(&*cut_off).await.load().await.unwrap(),
        only(&all)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_write_with_an_unknown_outcome_ends_the_term() {
    let server = Server::start();
    let path = Forwarder::to(server.etcd.url()).await;
    let (store, all) = (path.url.lead().await, entries(2));
    store.write(insert(&all[..1])).await.unwrap();
    path.hold_replies();
    let lost = in_time(store.write(insert(&all[1..]))).await;
    assert!(matches!(lost, Err(StoreError::Deposed(_))), "{lost:?}");
    path.release();

    let store = in_time(path.url.lead()).await;
    assert_eq!(store.load().await.unwrap(), only(&all));
    path.hold_replies();
    let abandoned = timeout(Duration::ZERO, store.write(remove("any"))).await;
    assert!(abandoned.is_err() && !store.holds_lease());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_term_outlasts_an_endpoint_that_goes_silent() {
    let server = Server::start();
    let path = Forwarder::to(server.etcd.url()).await;
    let urls = [&free_url("http"), &path.url, server.etcd.url()].join(",");
    let store = urls.lead().await;
    path.hold_requests_after(0);
    let end = timeout(Duration::from_secs(4), store.deposed()).await;
    assert!(end.is_err(), "{end:?}");
    store.write(insert(&[entry("cq")])).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn three_members_serve_with_any_one_down() {
    let scratch = Scratch::new().unwrap();
    let peers = ["a", "b", "c"].map(|name| (name, free_url("http")));
    let membership = peers
        .clone()
        .map(|(name, url)| format!("{name}={url}"))
        .join(",");
    let mut members = peers.map(|(name, peer_url)| {
        let flags = [
            format!("--name={name}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster={membership}"),
        ];
        Etcd::launch(&scratch.path().join(name), &free_url("http"), &flags).unwrap()
    });
    members
        .iter_mut()
        .try_for_each(Etcd::wait_until_healthy)
        .unwrap();
    let backend = members.each_ref().map(Etcd::url).join(",").open().await;

    let all = entries(members.len());
    for (down, member) in members.iter_mut().enumerate() {
        member.kill();
        // etcd's own election may cost a term, and with it the answer to the insert.
        loop {
            let store = lead_eventually(&*backend).await;
            let is_there = store
                .load()
                .await
                .is_ok_and(|found| found.entries.len() > down);
            if is_there || store.write(insert(&all[down..=down])).await.is_ok() {
                break;
            }
        }
        member.restart().unwrap();
    }
    assert_eq!(
        lead_eventually(&*backend).await.load().await.unwrap(),
        only(&all)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn an_etcd_that_history_has_filled_ends_the_term_and_is_named() {
    let scratch = Scratch::new().unwrap();
    let quota = ["--quota-backend-bytes=1000000".to_owned()];
    let mut etcd = Etcd::launch(scratch.path(), &free_url("http"), &quota).unwrap();
    etcd.wait_until_healthy().unwrap();
    let (store, mut all) = (etcd.url().lead().await, entries(100));
    store.write(insert(&all)).await.unwrap();
    let end = in_time(async {
        loop {
            if let Err(error) = store.write(step(&mut all)).await {
                return error;
            }
        }
    })
    .await;
    assert!(matches!(end, StoreError::Deposed(_)), "{end:?}");
    assert!(end.to_string().contains("database space exceeded"), "{end}");
}
