//! Tells a DataNode's clean stop, which costs no point, from a crash.
//!
//! A DataNode reports to the ConfigNode once it has flushed everything. That report and the end of
//! its connection come in either order, so an outage is judged when it is over.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::iotdb::Node;

/// How long a process may outlast its report.
const EXIT_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Outage {
    /// The node that has last reported its stop, and when.
    report: Option<(i32, Duration)>,
    /// While just one process has ended: the nodes that have been listed as down since.
    down: Option<BTreeSet<i32>>,
}

impl Outage {
    pub fn note_report(&mut self, node: i32, now: Duration) {
        self.report = Some((node, now));
    }

    /// `is_alone` unless several processes may have ended.
    pub fn begin(&mut self, is_alone: bool, now: Duration) {
        self.report.take_if(|(_, at)| now > *at + EXIT_TIME_MAX);
        self.down = is_alone.then(BTreeSet::new);
    }

    pub fn note_nodes(&mut self, nodes: &[Node]) {
        if let Some(down) = &mut self.down {
            let unknown = nodes.iter().filter(|node| node.status.is_unknown());
            down.extend(unknown.map(|node| node.id));
        }
    }

    /// Returns whether it was a clean stop and nothing else.
    pub fn end(&mut self) -> bool {
        let both = self.report.take().zip(self.down.take());
        both.is_some_and(|((node, _), down)| down.iter().all(|id| *id == node))
    }
}
