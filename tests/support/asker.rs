//! The shim's `iotdb::Cluster` on its own, for tests that block.

use std::sync::Arc;

use iotdb_cq_shim::internals::iotdb::{Cluster, InternalPorts, Owner, Readable, Survey, User};
use iotdb_cq_shim::internals::wire::{Dialer, Endpoint};
use tokio::runtime::Runtime;

use super::wait_until;

pub struct Asker {
    pub cluster: Arc<dyn Cluster>,
    pub runtime: Runtime,
}

impl Asker {
    /// Returns once it knows the DataNodes.
    pub fn start(config_node: &Endpoint) -> Self {
        let cluster = Arc::new(InternalPorts::new(
            config_node.clone(),
            Dialer::default(),
            None,
        ));
        let (runtime, running) = (Runtime::new().unwrap(), cluster.clone());
        runtime.spawn(async move { running.run().await });
        wait_until("the DataNodes", || {
            !cluster.directory().data_nodes().borrow().nodes.is_empty()
        });
        Self { cluster, runtime }
    }

    pub fn restarts(&self) -> u64 {
        self.cluster.directory().data_nodes().borrow().restarts
    }

    #[track_caller]
    pub fn wait_for_restarts(&self, count: u64) {
        wait_until("the count of restarts", || self.restarts() >= count);
        assert_eq!(self.restarts(), count);
    }

    pub fn flush(&self, targets: &[&str]) -> Result<(), String> {
        let targets = Vec::from_iter(targets.iter().map(|&target| target.to_owned()));
        self.runtime.block_on(self.cluster.flush(&targets))
    }

    #[track_caller]
    pub fn survey(&self, owners: &[(&str, Option<i64>)]) -> Survey {
        let owner = |&(name, id): &(&str, _)| Owner {
            name: name.to_owned(),
            id,
        };
        let owners = Vec::from_iter(owners.iter().map(owner));
        self.runtime.block_on(self.cluster.survey(&owners)).unwrap()
    }

    /// What a survey for one owner says of the user called `name`.
    #[track_caller]
    pub fn user(&self, name: &str, owner: (&str, Option<i64>)) -> Option<User> {
        let users = self.survey(&[owner]).users.unwrap();
        users.into_iter().find(|user| user.name == name)
    }

    #[track_caller]
    pub fn readable(&self, name: &str) -> Readable {
        self.user(name, (name, None)).unwrap().readable.unwrap()
    }
}

pub fn paths(patterns: &[&str]) -> Readable {
    Readable::Paths(patterns.iter().map(|&path| path.to_owned()).collect())
}
