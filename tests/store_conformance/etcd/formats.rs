//! The samples of each format, and the migrations.

use std::collections::BTreeMap;
use std::fmt::Display;

use etcd_client::{Txn, TxnOp};
use iotdb_cq_shim::internals::store::StoreError;

use super::{PAGE_KEYS, Server, in_time};
use crate::contract::Place;
use crate::current_format;
use crate::log_samples::{append_all, restatement, sample_log, whole_log};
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
        let put = |(key, value): (String, String)| match key.contains(PAGE_KEYS) {
            true => TxnOp::put(key, hex::decode(value).unwrap(), None),
            false => TxnOp::put(key, value, None),
        };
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn the_format_3_sample_opens_whole() {
    if current_format::is_to_be_written() {
        let server = Server::start();
        current_format::write_sample(&server).await;
        let json = serde_json::to_string_pretty(&server.dump().await).unwrap();
        std::fs::write(fixture("format-3.etcd.json"), json + "\n").unwrap();
    }
    current_format::assert_holds_sample(&Server::with(&sample(3)).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn format_2_stays_as_the_copy_to_go_back_with() {
    let mut keys = sample(2);
    let server = Server::with(&keys).await;
    // An import that the old release left unfinished.
    let staged = ["import", "cq/staged", "progress/staged"];
    for key in staged.map(|key| format!("/cq-shim/format-2/{key}")) {
        server.put_all([(key.clone(), String::new())]).await;
        keys.insert(key, String::new());
    }
    // The second upgrade must forget what was written after the first.
    for _ in 0..2 {
        let store = server.lead().await;
        assert_eq!(store.load().await, Ok(format_2_contents()));
        assert_eq!(whole_log(&*store).await, []);
        append_all(&*store, &sample_log()).await;
        store.write(remove("monthly")).await.unwrap();
        store.resign().await;

        let mut now = server.dump().await;
        // Release 0.2.0 refuses any number above 2.
        assert!(now[CATALOG_KEY].starts_with(r#"{"format":3,"#));
        let copy = now.remove("/cq-shim/catalog.format-2").unwrap();
        server.put_all([(CATALOG_KEY.into(), copy.clone())]).await;
        now.insert(CATALOG_KEY.into(), copy);
        now.retain(|key, _| !key.contains("format-3"));
        assert_eq!(now, keys);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn an_entry_that_is_cut_off_between_its_pages_does_not_count() {
    let server = Server::start();
    let path = Forwarder::to(server.etcd.url()).await;
    let old = path.url.lead().await;
    path.hold_requests_after(1_000_000);
    let outcome = in_time(old.log().append(restatement("cq", 1, 200, 0..750))).await;
    assert!(
        matches!(outcome, Err(StoreError::Deposed(_))),
        "{outcome:?}"
    );
    let keys = server.dump().await;
    assert!(keys.keys().any(|key| key.contains(PAGE_KEYS)));

    let new = in_time(server.lead()).await;
    assert_eq!(new.load().await.unwrap().last_revision, 0);
    assert_eq!(whole_log(&*new).await, []);
    append_all(&*new, &sample_log()).await;
    assert_eq!(whole_log(&*new).await, sample_log());
}
