//! Tells a DataNode's clean stop, which costs no point, from a crash.
//!
//! A DataNode reports to the ConfigNode once it has flushed everything. That report and the end of
//! its connection come in either order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::iotdb::{DataNodes, Node};

/// How long a process may outlast its report.
const EXIT_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Stops {
    /// Every node has been up in this term, so none has gone down unseen.
    has_seen_all: bool,
    lost: BTreeSet<i32>,
    /// Those of the lost nodes that have reported.
    stopped: BTreeSet<i32>,
    /// When nodes have reported that are still connected.
    reports: BTreeMap<i32, Duration>,
    /// The only lost node without a report, if nothing else has gone wrong since it was lost.
    awaited: Option<i32>,
}

impl Stops {
    /// Whether each node that is down has reported.
    pub fn are_clean(&self) -> bool {
        self.has_seen_all && self.lost == self.stopped
    }

    pub fn lost(&self) -> &BTreeSet<i32> {
        &self.lost
    }

    /// Returns whether it explains the last loss of a connection.
    pub fn note_report(&mut self, node: i32, now: Duration) -> bool {
        match self.lost.contains(&node) {
            true => drop(self.stopped.insert(node)),
            false => drop(self.reports.insert(node, now)),
        }
        self.awaited.take_if(|awaited| *awaited == node).is_some()
    }

    /// Returns whether clean stops, and returns from them, explain a `rise` of the restarts.
    pub fn note_nodes(&mut self, nodes: &DataNodes, rise: u64, now: Duration) -> bool {
        let was_clean = self.are_clean();
        let listed = nodes.nodes.iter().map(|node| node.id);
        let lost = BTreeSet::from_iter(listed.filter(|id| nodes.lost.contains(id)));
        let new = Vec::from_iter(lost.difference(&self.lost).copied());
        self.reports.retain(|_, at| now <= *at + EXIT_TIME_MAX);

        let mut explained = self.stopped.extract_if(.., |id| !lost.contains(id)).count();
        for id in new.iter().filter(|id| self.reports.remove(id).is_some()) {
            explained += usize::from(self.stopped.insert(*id));
        }
        let unexplained = rise.saturating_sub(explained as u64);
        if unexplained > 0 {
            let silent = new.into_iter().find(|id| !self.stopped.contains(id));
            self.awaited = silent.filter(|_| was_clean && unexplained == 1);
        }
        let are_up = !nodes.nodes.is_empty() && nodes.nodes.iter().all(Node::is_running);
        self.has_seen_all |= are_up && nodes.replicas.are_whole();
        self.lost = lost;
        unexplained == 0
    }
}
