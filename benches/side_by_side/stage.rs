//! One real cluster, whose CQs are run now by its ConfigNode and now by a shim.

use std::collections::BTreeSet;
use std::time::Instant;
use std::{env, fs};

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::admin;
use iotdb_cq_shim::internals::cq::Entry;
use iotdb_cq_shim::internals::deploy::find_snapshot;
use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Node, Session, Shim, ShimOptions, free_port,
};
use iotdb_cq_shim::internals::snapshot::{self, Format};
use iotdb_cq_shim::internals::wire::Protocol;

use crate::data_node::DataNode;
use crate::support::BINARY;
use crate::support::stand_in::Caller;
use crate::usage::cpu_us;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Shim,
    /// IoTDB alone: its ConfigNode, or a hand-written query.
    Stock,
}

pub struct Stage {
    pub round: usize,
    /// The databases whose readings are there.
    pub loaded: BTreeSet<&'static str>,
    /// For each shim that is set up from now on.
    pub shim_options: ShimOptions,
    names_taken: usize,
    shim: Option<Shim>,
    stand_in: Option<DataNode>,
    pub cluster: Cluster,
}

impl Stage {
    pub fn start() -> Self {
        let options = ClusterOptions {
            full_speed: true,
            ..ClusterOptions::default()
        };
        let mut shim_options = ShimOptions::new(BINARY);
        let log_level = env::vars().filter(|(name, _)| name == "CQ_SHIM_LOG_LEVEL");
        shim_options.env.extend(log_level);
        Self {
            round: 0,
            loaded: BTreeSet::new(),
            shim_options,
            names_taken: 0,
            shim: None,
            stand_in: None,
            cluster: Cluster::start(&options).unwrap(),
        }
    }

    /// The shim's result and stock IoTDB's. They take turns at going first.
    pub fn both<T>(&mut self, mut trial: impl FnMut(&mut Self, Side) -> T) -> (T, T) {
        if self.round % 2 == 1 {
            (trial(self, Side::Shim), trial(self, Side::Stock))
        } else {
            let stock = trial(self, Side::Stock);
            (trial(self, Side::Shim), stock)
        }
    }

    /// From its first use on, it has the real DataNode's place.
    pub fn stand_in(&mut self) -> &DataNode {
        let real = &mut self.cluster.data_nodes[0];
        self.stand_in.get_or_insert_with(|| {
            stop_logging_runs(&self.cluster.config_nodes[0]);
            real.kill();
            DataNode::at(real.registered())
        })
    }

    pub fn config_node(&mut self) -> &mut Node {
        &mut self.cluster.config_nodes[0]
    }

    pub fn shim(&mut self) -> &mut Shim {
        self.shim.as_mut().unwrap()
    }

    pub fn admin(&mut self) -> admin::Client {
        admin::Client::open(&self.shim().data_dir()).unwrap()
    }

    pub fn caller(&mut self) -> Caller {
        Caller::to(self.config_node().registered(), Protocol::Binary)
    }

    /// Straight to the real DataNode.
    pub fn session(&self, zone: &str) -> Session {
        let cluster = &self.cluster;
        Session::open(cluster.data_nodes[0].endpoint(), &cluster.root(zone)).unwrap()
    }

    /// For a CQ and its target database.
    pub fn fresh_name(&mut self) -> String {
        self.names_taken += 1;
        format!("trial{}", self.names_taken)
    }

    /// Of whichever side is set up.
    pub fn pid(&self) -> u32 {
        let stock = || self.cluster.config_nodes[0].pid();
        self.shim.as_ref().map_or_else(stock, Shim::pid).unwrap()
    }

    /// What the real DataNode and the shim have used so far.
    pub fn cpu_seconds(&self) -> f64 {
        (cpu_us(self.cluster.data_nodes[0].pid().unwrap()) + cpu_us(self.pid())) / 1e6
    }

    /// The nearer to all cores, the less there is to gain from more calls at once.
    pub fn print_cores(&self, side: Side, cpu_before: f64, seconds: f64) {
        let cores = (self.cpu_seconds() - cpu_before) / seconds;
        eprintln!("  {side:?}: {cores:.1} cores for {seconds:.2} s");
    }

    /// Has `side` restart with just these CQs stored, and returns when its process was started.
    pub fn set_up(&mut self, side: Side, cqs: impl FnOnce() -> Vec<Entry>) -> Instant {
        if side == Side::Stock {
            self.shim = None;
            self.stop_config_node();
            let port = self.config_node().registered().port;
            return self.start_config_node(port, &cqs());
        }
        let had_shim = self.shim.take().is_some();
        // A real DataNode asks the ConfigNode during a run, so both sides get a fresh one.
        if !had_shim || self.stand_in.is_none() {
            self.stop_config_node();
            self.start_config_node(free_port().unwrap(), &[]);
        }
        let node = &self.cluster.config_nodes[0];
        let shim = Shim::start(
            self.shim_options.clone(),
            node.registered(),
            node.endpoint(),
        );
        self.shim
            .insert(shim.unwrap())
            .wait_for_open_gate()
            .unwrap();
        // A fresh ConfigNode calls the DataNode Unknown until its first heartbeat, stand-in or not.
        self.cluster
            .wait_for("the DataNode did not become Running", |members| {
                members.data_nodes[0].is_running()
            })
            .unwrap();

        let file = snapshot::write(Format::V3, "", Precision::Ms, &cqs()).unwrap();
        self.admin().import(&file).unwrap();
        self.restart_shim()
    }

    /// Keeps the shim that is there, if it has no CQ.
    pub fn set_up_idle_shim(&mut self) {
        if self.shim.is_none() || !self.admin().list().unwrap().is_empty() {
            self.set_up(Side::Shim, Vec::new);
        }
    }

    /// Has a new shim with `--connect` do the work. The one in front stays, for the cluster.
    pub fn through_a_login<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let (ports, root) = (
            [self.cluster.data_nodes[0].endpoint().clone()],
            self.cluster.root("UTC"),
        );
        let mut client = Shim::connect(
            self.shim_options.clone(),
            &ports,
            &root.user,
            &root.password,
        )
        .unwrap();
        client.wait_for_open_gate().unwrap();
        let in_front = self.shim.replace(client);
        let result = work(self);
        self.shim = in_front;
        result
    }

    /// Restarts the shim with root's login.
    pub fn log_in(&mut self) {
        let root = self.cluster.root("UTC");
        self.shim().set_login(&root.user, &root.password).unwrap();
        self.restart_shim();
    }

    /// Returns when the new process was started.
    pub fn restart_shim(&mut self) -> Instant {
        self.shim().stop().unwrap();
        self.stand_in.iter().for_each(DataNode::forget);
        let started = Instant::now();
        self.shim().restart().unwrap();
        self.shim().wait_for_open_gate().unwrap();
        started
    }

    /// A clean stop writes the snapshot that the next start reads.
    fn stop_config_node(&mut self) {
        self.config_node().stop().unwrap();
    }

    fn start_config_node(&mut self, port: u16, cqs: &[Entry]) -> Instant {
        let node = &mut self.cluster.config_nodes[0];
        let file = snapshot::write(Format::Legacy, "", Precision::Ms, cqs).unwrap();
        fs::write(find_snapshot(node.home()).unwrap(), file).unwrap();
        node.move_port(port).unwrap();
        self.stand_in.iter().for_each(DataNode::forget);
        let started = Instant::now();
        node.start().unwrap();
        let listed = Caller::to(node.endpoint(), Protocol::Binary).listed();
        assert_eq!(listed.len(), cqs.len());
        started
    }
}

/// The shim doesn't log the runs of CQs that fire every second, so the ConfigNode shouldn't either.
fn stop_logging_runs(config_node: &Node) {
    const QUIET: &str = r#"<logger name="org.apache.iotdb.confignode.manager.cq" level="warn"/>"#;
    let file = config_node.home().join("conf/logback.xml");
    let settings = fs::read_to_string(&file).unwrap();
    fs::write(file, settings.replace("<root", &format!("{QUIET}<root"))).unwrap();
}
