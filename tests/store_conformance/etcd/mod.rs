//! The contract on a real etcd, and what elections, networks and logins can do to it.

mod access;
mod keys;
mod leadership;
mod outages;

use std::sync::Arc;

use clap::Parser;
use etcd_client::Client;
use iotdb_cq_shim::internals::lab::{Etcd, Scratch, free_port};
use iotdb_cq_shim::internals::store::{Backend, EtcdOptions, Store, StoreError, open_etcd};

use crate::contract::Place;
use crate::support::PATIENCE;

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
    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        etcd: EtcdOptions,
    }
    let words = ["serve", "--etcd"]
        .into_iter()
        .chain(urls_and_flags.split(' '));
    open_etcd(&Serve::parse_from(words).etcd).await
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
