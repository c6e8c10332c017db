//! What is kept in etcd: the format, its limits, and imports that need many transactions.

use std::collections::BTreeMap;

use etcd_client::DeleteOptions;
use iotdb_cq_shim::internals::store::{StoreError, open_etcd};

use super::formats::sample;
use super::{Server, in_time, options};
use crate::contract::{Place, assert_says_how_to_go_on};
use crate::parts::Parts;
use crate::samples::{cluster, entries, entry, insert, only, remove};
use crate::support::forwarder::Forwarder;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_newer_or_foreign_catalog_is_refused_and_left_untouched() {
    let server = Server::start();
    let (backend, mut client) = (server.open().await, server.client().await);
    for (value, cause) in [
        (r#"{"format":4,"x":1}"#, "has format 4"),
        ("hi", "not a cq-shim catalog"),
    ] {
        client.put("/cq-shim/catalog", value, None).await.unwrap();
        let before = server.dump().await;
        for refusal in [
            backend.bind(&cluster()).await.err(),
            backend.lead("test").await.err(),
        ] {
            let Some(StoreError::Mismatch(message)) = refusal else {
                panic!("{refusal:?}")
            };
            assert!(message.contains(cause), "{message}");
        }
        assert_eq!(server.dump().await, before);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_lost_catalog_is_not_made_anew() {
    let server = Server::with(&sample(2)).await;
    let running = server.open().await;
    running.bind(&cluster()).await.unwrap();
    let store = running.lead("test").await.unwrap();
    let all_keys = Some(DeleteOptions::new().with_all_keys());
    server.client().await.delete("", all_keys).await.unwrap();
    in_time(store.deposed()).await;
    let restarted = open_etcd(&options(server.etcd.url()), true).await.unwrap();
    for backend in [running, restarted] {
        assert_says_how_to_go_on(backend.bind(&cluster()).await);
        assert_says_how_to_go_on(backend.lead("test").await);
    }
    assert_eq!(server.dump().await, BTreeMap::new());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_flipped_bit_in_a_key_stops_no_other_cq() {
    let (server, all) = (Server::start(), entries(2));
    let store = server.lead().await;
    store.write(insert(&all[1..])).await.unwrap();
    for bit in [2, 128] {
        store.write(insert(&all[..1])).await.unwrap();
        let value = server.part("cq", "cq000000").await;
        server.set_part("cq", "cq000000", None).await;
        let key = [&b"/cq-shim/format-3/cq/cq00000"[..], &[b'0' ^ bit]].concat();
        server.client().await.put(key, value, None).await.unwrap();
        let loaded = store.load().await.unwrap();
        assert_eq!((&loaded.entries[..], loaded.damaged.len()), (&all[1..], 2));
        for id in loaded.damaged.keys() {
            store.write(remove(id)).await.unwrap();
        }
        assert_eq!(store.load().await.unwrap(), only(&all[1..]));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn prefixes_keep_clusters_apart() {
    let server = Server::start();
    let under = |prefix| format!("{} --etcd-prefix {prefix}", server.etcd.url());
    let (first, second) = (under("/a").lead().await, in_time(under("/ab").lead()).await);
    let all = entries(1);
    first.write(insert(&all)).await.unwrap();
    assert_eq!(second.load().await.unwrap(), only(&[]));
    first.resign().await;
    assert_eq!(under("/a/").lead().await.load().await.unwrap(), only(&all));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_cq_too_large_for_etcd_is_refused_and_the_term_goes_on() {
    let server = Server::start();
    let store = server.lead().await;
    let mut all = entries(100);
    all[99].definition.sql += &" ".repeat(1_500_000);
    let Err(StoreError::Failed(message)) = store.write(insert(&all)).await else {
        panic!("not refused")
    };
    assert!(
        message.contains("cq000099") && message.contains("1500000"),
        "{message}"
    );
    assert_eq!(server.dump().await, BTreeMap::new());
    store.write(insert(&all[..99])).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_big_import_appears_all_at_once() {
    let server = Server::start();
    let (store, all) = (server.lead().await, entries(10_000));
    let watch = async {
        loop {
            let seen = store.load().await.unwrap();
            if seen != only(&[]) {
                return seen;
            }
        }
    };
    let (imported, first_seen) =
        in_time(async { tokio::join!(store.write(insert(&all)), watch) }).await;
    imported.unwrap();
    assert!(first_seen == only(&all), "saw {}", first_seen.entries.len());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn an_interrupted_import_leaves_nothing() {
    let server = Server::start();
    let path = Forwarder::to(server.etcd.url()).await;
    let (old, mut expected) = (path.url.lead().await, vec![entry("earlier")]);
    old.write(insert(&expected)).await.unwrap();
    path.hold_requests_after(600_000);
    let interrupted = in_time(old.write(insert(&entries(2000)))).await;
    assert!(
        matches!(interrupted, Err(StoreError::Deposed(_))),
        "{interrupted:?}"
    );
    assert!(
        server.dump().await.len() > 1000,
        "the import had hardly begun"
    );

    let new = in_time(server.lead()).await;
    assert_eq!(new.load().await.unwrap(), only(&expected));
    expected.insert(0, entry("cq000000"));
    new.write(insert(&expected[..1])).await.unwrap();
    assert_eq!(new.load().await.unwrap(), only(&expected));
    assert_eq!(server.dump().await.len(), 2 * expected.len());
}
