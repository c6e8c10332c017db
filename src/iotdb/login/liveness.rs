//! Notices each restart of a DataNode, which a ConfigNode doesn't report if it is quick.
//!
//! A session that stays open vouches for its node. A load balancer may never lead to some nodes.
//! For those, a statement that needs every node must succeed more often than one could restart.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::SqlLogin;
use super::link::Link;
use crate::iotdb::{Node, Replicas, Session, Value};

const PAUSE: Duration = Duration::from_millis(500);
/// No DataNode starts in less.
const RESTART_TIME_MIN: Duration = Duration::from_secs(3);
const SEARCH_LIMIT: Duration = Duration::from_secs(5);
const SEARCH_PAUSE_MAX: Duration = Duration::from_secs(60);
/// A load balancer may choose at random.
const LOGINS_PER_NODE: usize = 3;

/// What the earlier looks have shown.
#[derive(Default)]
struct Seen {
    /// The nodes that may be down.
    down: BTreeSet<i32>,
    /// When the last look began that found every node up which was listed so.
    all_up: Option<Instant>,
    /// When the last search for nodes without a link failed, and how long the next one waits.
    searched: Option<(Instant, Duration)>,
}

impl SqlLogin {
    pub(super) async fn keep_looking(&self) {
        let (mut seen, mut topology) = (Seen::default(), self.directory.topology());
        loop {
            let nodes = topology.borrow_and_update().members.data_nodes.clone();
            if !nodes.is_empty() {
                self.look(&mut seen, &nodes).await;
            }
            timeout(PAUSE, topology.changed()).await.ok();
        }
    }

    async fn look(&self, seen: &mut Seen, nodes: &[Node]) {
        let (began, is_first) = (Instant::now(), self.looked.borrow().is_none());
        let may_lag = *self.may_lag.borrow() && nodes.len() > 1;
        let is_listed = |id: &i32| nodes.iter().any(|node| node.id == *id);
        let links = self.links.borrow().clone();
        for id in (links.iter().filter(|(_, link)| link.is_broken())).map(|(id, _)| *id) {
            warn!(
                node = id,
                "lost the session on a DataNode, which may have restarted"
            );
            self.directory.count_loss([id]);
            self.links.send_modify(|links| drop(links.remove(&id)));
            seen.down.insert(id);
        }
        self.links
            .send_modify(|links| links.retain(|id, _| is_listed(id)));
        seen.down.retain(is_listed);

        let is_due = seen
            .searched
            .is_none_or(|(at, pause)| at.elapsed() >= pause);
        if is_due || !self.unlinked(nodes).is_disjoint(&seen.down) {
            timeout(SEARCH_LIMIT, self.search(nodes)).await.ok();
            let pause = seen
                .searched
                .map_or(PAUSE, |(_, pause)| SEARCH_PAUSE_MAX.min(2 * pause));
            seen.searched = (!self.unlinked(nodes).is_empty()).then(|| (Instant::now(), pause));
        }
        let (unlinked, asked) = (self.unlinked(nodes), Instant::now());
        let are_up = unlinked.is_empty() || self.are_up(&unlinked).await;
        let was_unseen = (seen.all_up).is_some_and(|at| at.elapsed() > RESTART_TIME_MIN);
        let mut down = self.without_link(nodes, |node| node.status.is_unknown() || !are_up);
        let doubted = unlinked.iter().filter(|_| was_unseen);
        let was_down = seen.down.clone();
        seen.down.extend(down.iter().chain(doubted));
        if seen.down != was_down && !is_first {
            warn!("a DataNode without a session doesn't answer in time, and may have restarted");
            self.directory.count_loss(seen.down.iter().copied());
        }
        std::mem::swap(&mut seen.down, &mut down);
        let back = Vec::from_iter(
            nodes
                .iter()
                .filter(|node| down.contains(&node.id) && !seen.down.contains(&node.id)),
        );
        if !back.is_empty() {
            info!(nodes = back.len(), "a DataNode is back");
            (self.directory).count_return(&Vec::from_iter(back.iter().map(|node| node.id)));
        }
        seen.all_up = are_up.then_some(asked).or(seen.all_up);

        let replicas = match may_lag {
            true => self.note_outage(!seen.down.is_empty(), &back),
            false => Replicas::Single,
        };
        (self.directory.data_nodes)
            .send_if_modified(|known| std::mem::replace(&mut known.replicas, replicas) != replicas);
        // Last, since a process that takes rows before it is watched could end unnoticed.
        self.directory.note_data_nodes(nodes);
        self.looked.send_replace(Some(began));
    }

    fn without_link(&self, nodes: &[Node], is_meant: impl Fn(&Node) -> bool) -> BTreeSet<i32> {
        let links = self.links.borrow();
        let meant = nodes.iter().filter(|node| is_meant(node));
        meant
            .map(|node| node.id)
            .filter(|id| !links.contains_key(id))
            .collect()
    }

    /// Those without a link that should answer.
    fn unlinked(&self, nodes: &[Node]) -> BTreeSet<i32> {
        self.without_link(nodes, |node| !node.status.is_unknown())
    }

    /// Logs in again and again, and keeps the first session that it gets on each node.
    async fn search(&self, nodes: &[Node]) -> Option<()> {
        // While these are open, a load balancer that goes by the load chooses another node.
        let mut spare = Vec::new();
        while !self.unlinked(nodes).is_empty() && spare.len() < LOGINS_PER_NODE * nodes.len() {
            let mut session = self.reader.log_in("UTC").await.ok()?;
            let id = match nodes {
                [only] => only.id,
                _ => node_of(&mut session).await?,
            };
            match self.unlinked(nodes).contains(&id) {
                true => {
                    (self.links).send_modify(|links| drop(links.insert(id, Link::keep(session))))
                }
                false => spare.push(session),
            }
        }
        Some(())
    }

    /// SHOW QUERIES runs on each node that is listed as up, so it vouches for those that still are.
    async fn are_up(&self, ids: &BTreeSet<i32>) -> bool {
        let ask = async {
            self.ask("SHOW QUERIES LIMIT 1").await?;
            self.members().await
        };
        let is_down = |node: &Node| ids.contains(&node.id) && node.status.is_unknown();
        let listed = timeout(RESTART_TIME_MIN, ask).await;
        matches!(listed, Ok(Ok(members)) if !members.data_nodes.iter().any(is_down))
    }
}

/// The statement finds itself by a limit that no other has.
async fn node_of(session: &mut Session) -> Option<i32> {
    let sql = format!("SHOW QUERIES LIMIT {}", fastrand::u32(1 << 20..1 << 30));
    let table = session
        .query(&sql, Some(SEARCH_LIMIT), usize::MAX)
        .await
        .ok()?;
    let own = table.texts("Statement")?.position(|text| text == sql)?;
    match table.rows[own].values[table.position("DataNodeId")?] {
        Value::Int(id) => id.try_into().ok(),
        _ => None,
    }
}
