//! The contract on a real etcd, and what elections, networks and logins can do to it.

mod access;
mod formats;
mod keys;
mod leadership;
mod outages;

use std::collections::BTreeMap;
use std::sync::Arc;

use clap::Parser;
use etcd_client::{Client, GetOptions};
use iotdb_cq_shim::internals::lab::{Etcd, Scratch, free_port};
use iotdb_cq_shim::internals::store::{Backend, EtcdOptions, Store, StoreError, open_etcd};

use crate::contract::Place;
use crate::log::LogCells;
use crate::parts::Parts;
use crate::support::PATIENCE;

const PAGE_KEYS: &str = "/log/page/";

/// An etcd that one test has to itself.
struct Server {
    etcd: Etcd,
    _scratch: Scratch,
}

impl Server {
    fn start() -> Self {
        let scratch = Scratch::new().unwrap();
        Self {
            etcd: Etcd::start(scratch.path()).unwrap(),
            _scratch: scratch,
        }
    }

    /// A client that goes past the store.
    async fn client(&self) -> Client {
        Client::connect([self.etcd.url()], None).await.unwrap()
    }

    /// Every key with its value, but for the leader's. A page of the log is in hexadecimal.
    async fn dump(&self) -> BTreeMap<String, String> {
        let mut keys = self
            .client()
            .await
            .kv_client()
            .max_decoding_message_size(usize::MAX);
        let all = keys
            .get("", Some(GetOptions::new().with_all_keys()))
            .await
            .unwrap();
        let lasting = all.kvs().iter().filter(|stored| stored.lease() == 0);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        lasting
            .map(|stored| match text(stored.key()) {
                key if key.contains(PAGE_KEYS) => (key, hex::encode(stored.value())),
                key => (key, text(stored.value())),
            })
            .collect()
    }
}

impl Parts for Server {
    async fn part(&self, part: &str, id: &str) -> String {
        self.dump().await[&format!("/cq-shim/format-3/{part}/{id}")].clone()
    }

    async fn set_part(&self, part: &str, id: &str, value: Option<String>) {
        let (mut client, key) = (
            self.client().await,
            format!("/cq-shim/format-3/{part}/{id}"),
        );
        match value {
            Some(value) => drop(client.put(key, value, None).await.unwrap()),
            None => drop(client.delete(key, None).await.unwrap()),
        }
    }
}

impl LogCells for Server {
    async fn change_cell(&self, column: &str, number: Option<u64>, change: fn(&mut Vec<u8>)) {
        let number = number.map_or(String::new(), |number| format!("/{number:020}"));
        let key = format!("/cq-shim/format-3/log/{column}{number}");
        let mut client = self.client().await;
        let mut bytes = client.get(&*key, None).await.unwrap().kvs()[0]
            .value()
            .to_vec();
        change(&mut bytes);
        client.put(key, bytes, None).await.unwrap();
    }
}

impl Place for Server {
    async fn open(&self) -> Arc<dyn Backend> {
        self.etcd.url().open().await
    }
}

/// What follows `--etcd` on a command line.
impl Place for str {
    async fn open(&self) -> Arc<dyn Backend> {
        try_open(self).await.unwrap()
    }
}

contract_tests!(on Server::start(), #[ignore = "needs etcd"]);

async fn try_open(urls_and_flags: &str) -> Result<Arc<dyn Backend>, StoreError> {
    open_etcd(&options(urls_and_flags), false).await
}

fn options(urls_and_flags: &str) -> EtcdOptions {
    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        etcd: EtcdOptions,
    }
    let words = ["serve", "--etcd"]
        .into_iter()
        .chain(urls_and_flags.split(' '));
    Serve::parse_from(words).etcd
}

fn free_url(scheme: &str) -> String {
    format!("{scheme}://127.0.0.1:{}", free_port().unwrap())
}

async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("gave up waiting")
}

/// Tries again after a failure, as a shim does.
async fn lead_eventually(backend: &dyn Backend) -> Arc<dyn Store> {
    in_time(async {
        loop {
            match backend.lead("test").await {
                Err(StoreError::Failed(_)) => tokio::time::sleep(RETRY_PAUSE).await,
                other => return other.unwrap(),
            }
        }
    })
    .await
}

const RETRY_PAUSE: std::time::Duration = std::time::Duration::from_millis(50);
