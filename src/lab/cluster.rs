//! A real IoTDB cluster in a temporary folder.

use std::io;
use std::path::Path;
use std::time::Duration;

use uuid::Uuid;

use super::error::{LabError, tail};
use super::jars::iotdb_jars;
use super::node::{Node, Template};
use super::ports::{free_endpoint, free_port};
use super::process::{Scratch, poll};
use super::service::WAIT_LIMIT;
use super::session::{Session, block_on};
use super::shim::{Shim, ShimOptions};
use crate::calendar::Precision;
use crate::iotdb::{Login, Members};
use crate::wire::{Client, Dialer, Endpoint, Protocol};

const CALL_LIMIT: Duration = Duration::from_secs(10);

/// IoTDB's defaults suit a large server. These fit many small databases into a small heap.
const SMALL_MACHINE_PROPERTIES: &str = "\
wal_buffer_size_in_byte=1048576
time_partition_interval=31536000000
data_region_group_extension_policy=CUSTOM
default_data_region_group_num_per_database=1
schema_region_group_extension_policy=CUSTOM
default_schema_region_group_num_per_database=1
";

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    pub config_nodes: usize,
    /// With none there is no SQL, and root keeps its default password.
    pub data_nodes: usize,
    pub schema_replicas: usize,
    pub data_replicas: usize,
    pub precision: Precision,
    pub protocol: Protocol,
    /// The servers' own time zone.
    pub zone: String,
    /// More `key=value` lines for every node's `iotdb-system.properties`.
    pub properties: Vec<String>,
    /// Leave the JVM its usual compiler and collector, and IoTDB its usual sizes, as a benchmark must.
    pub full_speed: bool,
}

impl Default for ClusterOptions {
    fn default() -> Self {
        Self {
            config_nodes: 1,
            data_nodes: 1,
            schema_replicas: 1,
            data_replicas: 1,
            precision: Precision::Ms,
            protocol: Protocol::Binary,
            zone: "UTC".into(),
            properties: Vec::new(),
            full_speed: false,
        }
    }
}

impl ClusterOptions {
    fn properties(&self, seed: &Endpoint) -> String {
        let Self {
            schema_replicas,
            data_replicas,
            precision,
            ..
        } = self;
        let compact = matches!(self.protocol, Protocol::Compact);
        let sizes = if self.full_speed {
            ""
        } else {
            SMALL_MACHINE_PROPERTIES
        };
        let extra = self.properties.join("\n");
        format!(
            "cn_seed_config_node={seed}\n\
             dn_seed_config_node={seed}\n\
             schema_replication_factor={schema_replicas}\n\
             data_replication_factor={data_replicas}\n\
             timestamp_precision={precision}\n\
             cn_rpc_thrift_compression_enable={compact}\n\
             dn_rpc_thrift_compression_enable={compact}\n\
             disk_space_warning_threshold=0.001\n\
             dn_join_cluster_retry_interval_ms=500\n\
             {sizes}{extra}\n"
        )
    }
}

/// Its nodes are killed and its files removed when it is dropped, or when this process ends.
#[derive(Debug)]
pub struct Cluster {
    /// The first is the seed.
    pub config_nodes: Vec<Node>,
    pub data_nodes: Vec<Node>,
    protocol: Protocol,
    root_password: String,
    // Last, so that it is dropped after the nodes that write to it.
    _scratch: Scratch,
}

impl Cluster {
    /// Starts the nodes, fetching IoTDB first if need be, and waits until all are Running.
    pub fn start(options: &ClusterOptions) -> Result<Self, LabError> {
        let jars = iotdb_jars()?;
        let mut cluster = Self::lay_out(options, &jars).map_err(LabError::io("set up the lab"))?;
        eprintln!(
            "Note: IoTDB may listen on all network interfaces (2.0.1 does, whatever is configured).\n\
             It gets random ports and a random root password, but its internal ports have no login."
        );
        // DataNodes wait for the seed by themselves. ConfigNodes join Raft one at a time.
        for node in &mut cluster.data_nodes {
            node.spawn()?;
        }
        for joined in 0..options.config_nodes {
            cluster.config_nodes[joined].start()?;
            cluster.wait_for("a ConfigNode did not join", |members| {
                members.config_nodes.len() > joined
            })?;
        }
        cluster.wait_until_running()?;
        if let Some(node) = cluster.data_nodes.first() {
            let password = format!("Pw_{:.16}", Uuid::new_v4().simple().to_string());
            Session::open(node.endpoint(), &cluster.root("UTC"))?
                .execute(&format!("ALTER USER root SET PASSWORD '{password}'"))?;
            cluster.root_password = password;
        }
        Ok(cluster)
    }

    fn lay_out(options: &ClusterOptions, jars: &Path) -> io::Result<Self> {
        let (scratch, seed) = (Scratch::new()?, free_endpoint()?);
        let template = Template {
            jars: jars.into(),
            folder: scratch.path().into(),
            zone: options.zone.clone(),
            full_speed: options.full_speed,
            properties: options.properties(&seed),
        };
        let mut config_nodes = vec![Node::config(&template, 0, seed)?];
        for number in 1..options.config_nodes {
            config_nodes.push(Node::config(&template, number, free_endpoint()?)?);
        }
        let data_nodes = (0..options.data_nodes).map(|number| Node::data(&template, number));
        Ok(Self {
            config_nodes,
            data_nodes: data_nodes.collect::<io::Result<_>>()?,
            protocol: options.protocol,
            root_password: "root".into(),
            _scratch: scratch,
        })
    }

    /// Root's login, for a session in `zone`.
    pub fn root(&self, zone: &str) -> Login {
        Login {
            user: "root".into(),
            password: self.root_password.clone(),
            zone: zone.into(),
            protocol: self.protocol,
            trust: None,
        }
    }

    /// Restarts a ConfigNode on another port, with a shim on its registered one.
    pub fn put_behind_shim(
        &mut self,
        config_node: usize,
        options: ShimOptions,
    ) -> Result<Shim, LabError> {
        let node = &mut self.config_nodes[config_node];
        node.stop()?;
        node.move_port(free_port().map_err(LabError::io("find a port"))?)?;
        let shim = Shim::start(options, node.registered(), node.endpoint())?;
        node.start()?;
        self.wait_until_running()?;
        Ok(shim)
    }

    /// Waits until every node that hasn't been stopped or killed listens, and is Running in the
    /// leader's eyes.
    pub fn wait_until_running(&mut self) -> Result<(), LabError> {
        let mut started = Vec::new();
        for node in self.started() {
            node.wait_until_listening()?;
            started.push(node.registered().clone());
        }
        self.wait_for("not every node became Running", |members| {
            let nodes = members.config_nodes.iter().chain(&members.data_nodes);
            let running =
                nodes.filter(|node| node.is_running() && started.contains(&node.internal));
            running.count() == started.len()
        })
    }

    /// The Raft leader's index in `config_nodes` and its view of the cluster, if there is one now.
    pub fn leader(&self) -> Option<(usize, Members)> {
        let nodes = self.config_nodes.iter().enumerate();
        nodes
            .filter(|(_, node)| node.service.process.is_some())
            .find_map(|(index, node)| Some((index, show_cluster(node.endpoint(), self.protocol)?)))
    }

    fn started(&mut self) -> impl Iterator<Item = &mut Node> {
        let nodes = self.config_nodes.iter_mut().chain(&mut self.data_nodes);
        nodes.filter(|node| node.service.process.is_some())
    }

    /// Waits until the leader's view of the cluster `holds`, and fails if a started node dies.
    pub fn wait_for(
        &mut self,
        problem: &str,
        holds: impl Fn(&Members) -> bool,
    ) -> Result<(), LabError> {
        let outcome = poll(WAIT_LIMIT, || {
            if let Err(error) = self
                .started()
                .try_for_each(|node| node.service.check_alive())
            {
                return Some(Err(error));
            }
            self.leader()
                .is_some_and(|(_, members)| holds(&members))
                .then_some(Ok(()))
        });
        outcome.unwrap_or_else(|| {
            let tails = self
                .started()
                .map(|node| format!("{}\n{}", node.home().display(), tail(&node.log())));
            Err(LabError::Process {
                problem: problem.into(),
                log_tail: tails.collect::<Vec<_>>().join("\n"),
            })
        })
    }
}

/// `None` unless this ConfigNode leads and answers.
fn show_cluster(endpoint: &Endpoint, protocol: Protocol) -> Option<Members> {
    let ask = async {
        let stream = Dialer::default().connect(endpoint).await.ok()?;
        Client::new(stream, protocol)
            .show_cluster()
            .await
            .ok()?
            .ok()
    };
    block_on(CALL_LIMIT, ask)?
}
