//! Stand-ins for IoTDB's nodes around the real `cq-shim serve`, for faults, clocks and load.

mod clock;
mod config_nodes;
mod data_nodes;
mod requests;
mod server;
mod shim;

use std::ops::Range;

use iotdb_cq_shim::internals::cq::Reason;
use iotdb_cq_shim::internals::lab::{self, ShimOptions};
use iotdb_cq_shim::internals::wire::Protocol;

pub use self::clock::{Clock, HOUR_MS, at};
pub use self::config_nodes::ConfigNodes;
pub use self::data_nodes::{Call, DataNodes, Flush, Reply};
pub use self::requests::{AWKWARD, between, discarding, fixed, hourly, monthly, reading};
pub use self::server::{Caller, Server};
pub use self::shim::{Running, Shim};
use super::{BINARY, wait_until};

/// Where the clock starts. It runs on, so tests keep well clear of the next occurrence.
pub const START: &str = "2024-01-15T00:10:00";

/// The windows `hours` of an [`hourly`] CQ, counted from the midnight before [`START`].
pub fn hours(hours: Range<i64>) -> Vec<(i64, i64)> {
    let start = |hour| at("2024-01-15") + hour * HOUR_MS;
    hours.map(|hour| (start(hour), start(hour + 1))).collect()
}

/// The windows of a [`monthly`] CQ for these months of 2024.
pub fn months(months: Range<u32>) -> Vec<(i64, i64)> {
    let start = |month| at(&format!("2024-{month:02}-01"));
    Vec::from_iter(months.map(|month| (start(month), start(month + 1))))
}

/// A cluster of stand-ins, and the clock of its shims.
pub struct Rig {
    pub config_nodes: ConfigNodes,
    pub data_nodes: DataNodes,
    pub clock: Clock,
    protocol: Protocol,
}

impl Rig {
    pub fn new(config_nodes: usize, data_nodes: usize) -> Self {
        Self::speaking(Protocol::Binary, config_nodes, data_nodes)
    }

    pub fn speaking(protocol: Protocol, config_nodes: usize, data_nodes: usize) -> Self {
        let data_nodes = DataNodes::start(protocol, data_nodes);
        Self {
            config_nodes: ConfigNodes::start(protocol, config_nodes, &data_nodes.endpoints()),
            data_nodes,
            clock: Clock::showing(at(START)),
            protocol,
        }
    }

    /// One node of each kind, and a shim that leads.
    pub fn solo(args: &[&str]) -> (Self, Shim) {
        let rig = Self::new(1, 1);
        let shim = rig.leading_shim(args);
        (rig, shim)
    }

    /// Puts a shim with these flags in front of a ConfigNode, and waits until it listens.
    pub fn shim(&self, node: usize, args: &[&str]) -> Shim {
        let options = ShimOptions {
            args: args.iter().map(|arg| (*arg).to_owned()).collect(),
            env: vec![self.clock.variable()],
            ..ShimOptions::new(BINARY)
        };
        let upstream = self.config_nodes.leave_registered_port(node);
        let process = lab::Shim::start(options, &self.caller(node).endpoint, &upstream);
        Shim::new(process.unwrap(), self.caller(node))
    }

    /// A shim in front of the first ConfigNode, once it leads.
    pub fn leading_shim(&self, args: &[&str]) -> Shim {
        let shim = self.shim(0, args);
        shim.wait_until_leading();
        shim
    }

    /// A shim in front of every ConfigNode, once each gate is open and each knows the leader.
    pub fn shims(&self, args: impl Fn(usize) -> Vec<String>) -> Vec<Shim> {
        let start = |node| self.shim(node, &Vec::from_iter(args(node).iter().map(String::as_str)));
        let shims: Vec<_> = (0..self.config_nodes.count()).map(start).collect();
        wait_until("the gates to open", || {
            let mut statuses = shims.iter().map(Shim::status);
            statuses.all(|status| status.gate_open && status.leader.is_some())
        });
        shims
    }

    /// Calls a ConfigNode's registered endpoint, as a DataNode does.
    pub fn caller(&self, node: usize) -> Caller {
        Caller {
            endpoint: self.config_nodes.registered(node),
            protocol: self.protocol,
        }
    }

    /// Moves the clock on, and wakes `shim` so that the test needn't wait for its next look at it.
    pub fn pass_hours(&self, hours: i64, shim: &Shim) {
        self.clock.advance_hours(hours);
        shim.admin().history("").ok();
    }

    /// Waits for `count` calls of a CQ, and returns the windows of all that have come.
    #[track_caller]
    pub fn windows(&self, id: &str, count: usize) -> Vec<(i64, i64)> {
        let calls = self.data_nodes.wait_for_calls(id, count);
        calls.iter().map(Call::window).collect()
    }

    /// The windows of every call of a CQ, once `shim` has none due and none to run again.
    #[track_caller]
    pub fn settled_windows(&self, id: &str, shim: &Shim) -> Vec<(i64, i64)> {
        wait_until("the CQ to catch up", || {
            let cq = shim.cq(id);
            cq.due == 0 && cq.to_do.iter().all(|one| one.reason == Reason::LateCall)
        });
        self.windows(id, 0)
    }
}
