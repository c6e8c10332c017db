//! The samples of each format, and the migration from format 1.

use std::collections::BTreeMap;
use std::fmt::Display;

use etcd_client::{Txn, TxnOp};
use iotdb_cq_shim::internals::store::StoreError;

use super::{Server, in_time};
use crate::contract::Place;
use crate::samples::{
    assert_holds, cluster, entries, fixture, format_1_contents, format_2_contents, insert, remove,
    replaced_contents,
};
use crate::support::forwarder::Forwarder;

const FORMAT_1_ID: &str = "053d156c-5862-4ddb-a3b4-110ace8674e8";
const CATALOG_KEY: &str = "/cq-shim/catalog";

type Keys = BTreeMap<String, String>;

pub fn sample(format: impl Display) -> Keys {
    let json = std::fs::read(fixture(&format!("format-{format}.etcd.json"))).unwrap();
    serde_json::from_slice(&json).unwrap()
}

/// The keys of format 1 for a CQ that is like `monthly` but for its id.
fn like_monthly(sample: &Keys, id: &str) -> [(String, String); 3] {
    ["definition", "state", "progress"].map(|part| {
        let value = &sample[&format!("/cq-shim/{part}/monthly")];
        let value = value.replace(r#""id":"monthly""#, &format!(r#""id":"{id}""#));
        (format!("/cq-shim/{part}/{id}"), value)
    })
}

impl Server {
    pub async fn with(keys: &Keys) -> Self {
        let server = Self::start();
        server.put_all(keys.clone()).await;
        server
    }

    async fn put_all(&self, keys: impl IntoIterator<Item = (String, String)>) {
        let put = |(key, value)| TxnOp::put(key, value, None);
        let mut client = self.client().await;
        for batch in Vec::from_iter(keys.into_iter().map(put)).chunks(100) {
            client.txn(Txn::new().and_then(batch)).await.unwrap();
        }
    }

    /// All that the old release reads.
    async fn dump_format_1(&self) -> Keys {
        let mut keys = self.dump().await;
        keys.retain(|key, _| !key.contains("format-"));
        keys
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn the_format_2_samples_open_whole() {
    for (name, catalog_id, contents) in [
        (
            "2",
            "e06e5baf-f1e1-44f2-9a5f-def029d09c68",
            format_2_contents(),
        ),
        (
            "2-replaced",
            "a6129bc1-afec-44a6-8c9b-fe742b6893bf",
            replaced_contents(),
        ),
    ] {
        assert_holds(&Server::with(&sample(name)).await, catalog_id, contents).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn the_format_1_sample_opens_whole_and_leaves_a_copy_to_go_back_with() {
    let server = Server::with(&sample(1)).await;
    // A shim that doesn't lead changes nothing.
    server.open().await.bind(&cluster()).await.unwrap();
    assert_eq!(server.dump().await, sample(1));
    // The second upgrade must forget what was written after the first.
    for _ in 0..2 {
        assert_holds(&server, FORMAT_1_ID, format_1_contents()).await;
        let store = server.lead().await;
        store.write(insert(&entries(2))).await.unwrap();
        store.write(remove("monthly")).await.unwrap();
        store.resign().await;
        let keys = server.dump().await;
        // The old release refuses any number but 1.
        assert!(keys[CATALOG_KEY].starts_with(r#"{"format":3,"#));

        let copy = keys["/cq-shim/catalog.format-1"].clone();
        server.put_all([(CATALOG_KEY.into(), copy)]).await;
        assert_eq!(server.dump_format_1().await, sample(1));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_big_migration_that_is_cut_off_changes_nothing_and_starts_again() {
    let (mut keys, mut expected) = (sample(1), format_1_contents());
    for n in 0..2_000 {
        let mut cq = expected.entries[2].clone();
        cq.definition.id = format!("n{n:04}");
        keys.extend(like_monthly(&keys, &cq.definition.id));
        expected.entries.push(cq);
    }
    expected.entries.sort_by_key(|cq| cq.definition.id.clone());
    let server = Server::with(&keys).await;
    let path = Forwarder::to(server.etcd.url()).await;
    let old = path.url.lead().await;
    path.hold_requests_after(600_000);
    let outcome = in_time(old.load()).await.err();
    assert!(
        matches!(outcome, Some(StoreError::Deposed(_))),
        "{outcome:?}"
    );
    assert!(
        server.dump().await.len() > keys.len() + 500,
        "it had hardly begun"
    );
    assert!(server.dump_format_1().await == keys);

    let new = in_time(server.lead()).await;
    assert!(new.load().await.unwrap() == expected);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_shim_that_has_lost_its_lease_migrates_nothing() {
    let server = Server::with(&sample(1)).await;
    let old = server.lead().await;
    server
        .client()
        .await
        .delete("/cq-shim/leader", None)
        .await
        .unwrap();
    let outcome = old.load().await;
    assert!(
        matches!(outcome, Err(StoreError::Deposed(_))),
        "{outcome:?}"
    );
    assert_eq!(server.dump().await, sample(1));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn the_migration_reports_damage_and_leaves_an_unfinished_import_out() {
    let mut keys = sample(1);
    keys.remove("/cq-shim/state/monthly");
    let server = Server::with(&keys).await;
    server
        .put_all([("/cq-shim/import".into(), String::new())])
        .await;
    server.put_all(like_monthly(&sample(1), "staged")).await;
    let mut expected = format_1_contents();
    expected.entries.remove(2);
    expected
        .damaged
        .insert("monthly".into(), "its state is missing".into());
    assert_holds(&server, FORMAT_1_ID, expected).await;
}
