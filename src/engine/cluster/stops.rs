//! Tells a DataNode's clean stop, which costs no point, from a crash.
//!
//! A DataNode reports to the ConfigNode once it has flushed everything. That report and the end of
//! its connection come in either order. What it had yet to send to another replica may never
//! arrive, so a stop is clean only in a cluster that was whole.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::iotdb::{DataNodes, Node};

/// How long a process may outlast its report.
const EXIT_TIME_MAX: Duration = Duration::from_secs(10);
/// A node that is stopping takes no points, and may be behind for this long before it is listed so.
const LISTING_TIME_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Stops {
    /// Every node has been up in this term, so none has gone down unseen.
    has_seen_all: bool,
    /// The replicas were whole, and no node has gone down since.
    was_whole: bool,
    /// Since when a replica is behind although every node is Running.
    lag_since: Option<Duration>,
    lost: BTreeSet<i32>,
    /// The lost node whose stop was clean.
    stopped: Option<i32>,
    /// The lost node whose stop is clean if it reports.
    awaited: Option<i32>,
    /// A node that has reported and is still connected, and when.
    report: Option<(i32, Duration)>,
}

impl Stops {
    /// Whether no node is down but for a clean stop.
    pub fn are_clean(&self) -> bool {
        self.has_seen_all && self.lost.iter().all(|id| self.stopped == Some(*id))
    }

    pub fn lost(&self) -> &BTreeSet<i32> {
        &self.lost
    }

    /// Returns whether it makes the last loss of a connection a clean stop.
    pub fn note_report(&mut self, node: i32, now: Duration) -> bool {
        let is_awaited = self.awaited.take_if(|id| *id == node).is_some();
        match is_awaited {
            true => self.stopped = Some(node),
            false => self.report = Some((node, now)),
        }
        is_awaited
    }

    /// Returns whether a clean stop, or the return from one, explains a `rise` of the restarts.
    pub fn note_nodes(&mut self, nodes: &DataNodes, rise: u64, now: Duration) -> bool {
        let listed = nodes.nodes.iter().map(|node| node.id);
        let lost = BTreeSet::from_iter(listed.filter(|id| nodes.lost.contains(id)));
        self.was_whole &= (self.lag_since).is_none_or(|since| now <= since + LISTING_TIME_MAX);
        let mut is_explained = self.stopped.take_if(|id| !lost.contains(id)).is_some() && rise == 1;
        if rise > 0 {
            let is_alone = std::mem::take(&mut self.was_whole) && rise == 1 && lost.len() == 1;
            self.awaited = lost.first().copied().filter(|_| is_alone);
            let report = self
                .report
                .take()
                .filter(|(_, at)| now <= *at + EXIT_TIME_MAX);
            is_explained |= report
                .is_some_and(|(node, at)| self.awaited == Some(node) && self.note_report(node, at));
        }

        let are_running = !nodes.nodes.is_empty() && nodes.nodes.iter().all(Node::is_running);
        let is_whole = are_running && nodes.replicas.are_whole() && lost.is_empty();
        self.lag_since = (are_running && !is_whole).then(|| self.lag_since.unwrap_or(now));
        self.has_seen_all |= is_whole;
        self.was_whole |= is_whole;
        self.lost = lost;
        is_explained
    }
}
