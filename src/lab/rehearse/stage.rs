//! The processes of a rehearsal: IoTDB, the shims and etcd.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::traffic::Client;
use super::workload::ZONE;
use super::{Halt, Leadership, wait_for};
use crate::admin;
use crate::lab::{
    Cluster, ClusterOptions, Etcd, LabError, Row, Scratch, Shim, ShimOptions, Value, free_endpoint,
};
use crate::wire::Endpoint;

pub const CONFIG_NODES: usize = 3;

pub struct Stage {
    pub leadership: Leadership,
    pub cluster: Cluster,
    /// By ConfigNode. One that has come out stays here for its log.
    pub shims: Vec<Shim>,
    shim_options: ShimOptions,
    /// The folder is second, so that it is dropped after the process that writes to it.
    etcd: Option<(Etcd, Scratch)>,
}

impl Stage {
    pub fn start(leadership: Leadership, binary: &Path) -> Result<Self, LabError> {
        let start_etcd = || {
            let scratch = Scratch::new()?;
            Ok((Etcd::start(scratch.path())?, scratch))
        };
        let etcd = (leadership == Leadership::Etcd).then(start_etcd);
        let etcd = etcd.transpose().map_err(LabError::io("start etcd"))?;
        let cluster = Cluster::start(&ClusterOptions {
            config_nodes: CONFIG_NODES,
            data_nodes: 2,
            // The schema is under Raft, where two copies would need both nodes. With one copy,
            // the other node can be lost.
            schema_replicas: 1,
            data_replicas: 2,
            ..ClusterOptions::default()
        })?;
        let leader = match &etcd {
            Some((etcd, _)) => etcd.url().to_owned(),
            None => cluster.config_nodes[0].registered().to_string(),
        };
        let args = [leadership.flag(), &leader, "--log-level", "debug"];
        Ok(Self {
            leadership,
            cluster,
            shims: Vec::new(),
            shim_options: ShimOptions {
                args: args.map(str::to_owned).into(),
                ..ShimOptions::new(binary)
            },
            etcd,
        })
    }

    /// A client that starts on this DataNode.
    pub fn client(&self, data_node: usize) -> Client {
        let nodes = self.cluster.data_nodes.iter();
        let mut endpoints: Vec<_> = nodes.map(|node| node.endpoint().clone()).collect();
        endpoints.rotate_left(data_node);
        Client::new(endpoints, self.cluster.root(ZONE))
    }

    /// A client of a shim's SQL port.
    pub fn sql_port(&self, shim: usize) -> Client {
        let endpoint = self.shims[shim].sql_endpoint().clone();
        Client::new(vec![endpoint], self.cluster.root(ZONE))
    }

    pub fn admin(&self, shim: usize) -> Result<admin::Client, Halt> {
        Ok(admin::Client::open(&self.shims[shim].data_dir())?)
    }

    pub fn registered(&self, config_node: usize) -> &Endpoint {
        self.cluster.config_nodes[config_node].registered()
    }

    /// Takes a row of SHOW REGIONS, whose columns differ between releases.
    pub fn is_on(&self, region: &Row, data_node: usize) -> bool {
        let port = self.cluster.data_nodes[data_node].endpoint().port;
        region.values.contains(&Value::Int(port.into()))
    }

    /// Starts the next shim, and moves its stopped ConfigNode aside with `cq-shim install`.
    pub fn install(&mut self) -> Result<(), Halt> {
        let node = &mut self.cluster.config_nodes[self.shims.len()];
        let moved = free_endpoint().map_err(LabError::io("find a port"))?;
        let shim = Shim::start(self.shim_options.clone(), node.registered(), &moved)?;
        let (home, port) = (node.home().to_string_lossy(), moved.port.to_string());
        let installed = shim.run(&["install", &home, "--to-port", &port]);
        self.shims.push(shim);
        node.expect_at(moved.port);
        Ok(installed.map(drop)?)
    }

    /// Moves a stopped ConfigNode back with `cq-shim uninstall`, and stops its shim.
    pub fn uninstall(&mut self, config_node: usize) -> Result<(), Halt> {
        let node = &mut self.cluster.config_nodes[config_node];
        let shim = &mut self.shims[config_node];
        shim.run(&["uninstall", &node.home().to_string_lossy()])?;
        node.expect_at(node.registered().port);
        let status = shim.stop()?;
        super::require(status.success(), || format!("the shim ended with {status}"))
    }

    pub fn raft_leader(&self) -> Result<usize, Halt> {
        wait_for("a Raft leader", || match self.cluster.leader() {
            Some((leader, _)) => Ok(leader),
            None => Err(Halt::Unmet("no ConfigNode leads".to_owned())),
        })
    }

    pub fn leading_shim(&self) -> Result<usize, Halt> {
        let leads = |&shim: &usize| {
            let status = self.admin(shim).and_then(|admin| Ok(admin.status()?));
            status.is_ok_and(|status| status.leading)
        };
        wait_for("a shim to lead", || {
            let leader = (0..self.shims.len()).find(leads);
            leader.ok_or_else(|| Halt::Unmet("none does".to_owned()))
        })
    }

    /// The logs of everything that schedules CQs, each with a name for its file.
    pub fn scheduler_logs(&self) -> impl Iterator<Item = (String, String)> {
        let config_nodes = self.cluster.config_nodes.iter().map(|node| node.log());
        let shims = self.shims.iter().map(Shim::log);
        numbered("confignode", config_nodes).chain(numbered("shim", shims))
    }

    /// Copies every log to a new folder, which outlives the rehearsal.
    pub fn keep_logs(&self) -> io::Result<PathBuf> {
        let mut folder = tempfile::Builder::new();
        let folder = folder.prefix("cq-shim-rehearsal-logs-").tempdir()?.keep();
        let data_nodes = self.cluster.data_nodes.iter().map(|node| node.log());
        for (name, log) in (self.scheduler_logs()).chain(numbered("datanode", data_nodes)) {
            fs::write(folder.join(name), log)?;
        }
        if let Some((etcd, _)) = &self.etcd {
            fs::copy(etcd.log(), folder.join("etcd.log"))?;
        }
        Ok(folder)
    }
}

fn numbered(
    kind: &str,
    logs: impl Iterator<Item = String>,
) -> impl Iterator<Item = (String, String)> {
    (1..)
        .map(move |number| format!("{kind}-{number}.log"))
        .zip(logs)
}
