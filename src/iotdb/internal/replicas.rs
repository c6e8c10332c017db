//! Whether each copy of the data has caught up.
//!
//! A DataNode that returns answers queries before it has the points that it missed, and is listed
//! as Running. Only the replica that sends those points knows of the backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::InternalPorts;
use super::inquiries::{argument, end_point};
use super::link::is_down;
use super::stock::{Answer, LOOKUP_LIMIT};
use crate::iotdb::{ClusterError, DataNodes, Node, Replicas, within};
use crate::wire::{Client, Endpoint, Fields, Protocol, Value, WireError};

/// Under steady writes there is always a backlog. One that takes longer than this is a lag.
const BACKLOG_AGE_MAX: Duration = Duration::from_secs(3);
const ASK_LIMIT: Duration = Duration::from_secs(2);
const DATA_REGION: i32 = 1;

#[derive(Clone, Debug)]
struct Replica {
    node: i32,
    consensus: Endpoint,
}

/// The data regions that have several replicas, by id.
type Regions = BTreeMap<i32, Vec<Replica>>;

/// How far a replica's log of writes has come, and how much of it all the others have.
#[derive(Clone, Copy, Debug)]
struct Indexes {
    written: i64,
    delivered: i64,
}

/// What one replica has yet to deliver.
#[derive(Clone, Copy, Debug)]
struct Backlog {
    /// A position in its log, and when that was the end.
    mark: (i64, Instant),
    is_late: bool,
}

impl Backlog {
    /// `None` if nothing is left. A backlog of unknown age is late until a mark is passed in time.
    fn after(old: Option<Option<Self>>, now: Instant, seen: Indexes) -> Option<Self> {
        let fresh = |is_late| Self {
            mark: (seen.written, now),
            is_late,
        };
        let new = match old {
            None => fresh(true),
            Some(None) => fresh(false),
            Some(Some(Self {
                mark: (index, at),
                is_late,
            })) => {
                let is_old = now - at > BACKLOG_AGE_MAX;
                match seen.delivered >= index.min(seen.written) {
                    true => fresh(is_old),
                    false => Self {
                        mark: (index, at),
                        is_late: is_late || is_old,
                    },
                }
            }
        };
        Some(new).filter(|_| seen.delivered < seen.written)
    }
}

/// What the earlier rounds have shown.
#[derive(Default)]
pub(super) struct Backlogs {
    /// The other protocols have no such call, and Ratis reads nothing stale.
    has_iot_consensus: Option<bool>,
    regions: Regions,
    /// By region and sending node.
    senders: BTreeMap<(i32, i32), Option<Backlog>>,
    /// The nodes that have gone down, and are not yet Running again.
    away: BTreeSet<i32>,
}

impl InternalPorts {
    /// Asks every replica, and publishes what follows.
    pub(super) async fn ask_replicas(
        &self,
        known: &mut Backlogs,
        nodes: &[Node],
        protocol: Protocol,
    ) {
        let DataNodes { restarts, lost, .. } = self.directory.data_nodes.borrow().clone();
        known.note_away(nodes, &lost);
        let mut error = self
            .find_regions(known, nodes, protocol)
            .await
            .err()
            .map(|error| error.to_string());
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (region, replica) in
            (known.regions.iter()).flat_map(|(id, all)| all.iter().map(move |one| (*id, one)))
        {
            by_node
                .entry((replica.node, replica.consensus.clone()))
                .or_default()
                .push(region);
        }
        let asks = by_node.into_iter().map(async |((id, at), regions)| {
            let ask = self
                .directory
                .connections
                .call(&at, protocol, |client| client.indexes(regions).boxed());
            (id, within(ASK_LIMIT, ask).await, at)
        });
        let mut down = Vec::new();
        for (id, answer, at) in join_all(asks).await {
            let is_unknown = !nodes
                .iter()
                .any(|node| node.id == id && !node.status.is_unknown());
            match answer {
                Ok(all) => {
                    for (region, seen) in all {
                        let old = known.senders.get(&(region, id)).copied();
                        known
                            .senders
                            .insert((region, id), Backlog::after(old, Instant::now(), seen));
                    }
                }
                Err(cause) if is_unknown || is_down(&cause) => down.push(id),
                Err(cause) => error = Some(format!("the data consensus port {at}: {cause}")),
            }
        }
        let behind = known.behind(&down);
        let replicas = match () {
            _ if known.regions.is_empty() => Replicas::Single,
            _ if !behind.is_empty() => Replicas::Behind,
            _ if !down.is_empty() || !known.away.is_empty() => Replicas::NodeDown,
            _ => Replicas::Whole,
        };
        let behind = nodes.iter().filter(|node| behind.contains(&node.id));
        self.directory
            .note_lag(behind.map(|node| node.internal.clone()).collect(), error);
        // What was asked before a restart says nothing of the time after it.
        self.directory.data_nodes.send_if_modified(|known| {
            known.restarts == restarts
                && std::mem::replace(&mut known.replicas, replicas) != replicas
        });
    }

    /// While no ConfigNode answers, the last known regions hold.
    async fn find_regions(
        &self,
        known: &mut Backlogs,
        nodes: &[Node],
        protocol: Protocol,
    ) -> Result<(), ClusterError> {
        if nodes.len() < 2 {
            *known = Backlogs::default();
            return Ok(());
        } else if known.has_iot_consensus.is_none() {
            let ask = self.ask_raft_leader(protocol, LOOKUP_LIMIT, |client, _| {
                client.has_iot_consensus().boxed()
            });
            known.has_iot_consensus = Some(ask.await?);
        }
        if known.has_iot_consensus == Some(true) {
            let ask =
                self.ask_raft_leader(protocol, LOOKUP_LIMIT, |client, _| client.regions().boxed());
            known.regions = ask.await?;
            let has_replica = |region, id| {
                (known.regions.get(&region))
                    .is_some_and(|all| all.iter().any(|one: &Replica| one.node == id))
            };
            known
                .senders
                .retain(|&(region, id), _| has_replica(region, id));
        }
        Ok(())
    }
}

impl Backlogs {
    /// A node's ports close one by one, and open so too. It takes writes before it is Running, and
    /// may not pass those on.
    fn note_away(&mut self, nodes: &[Node], lost: &BTreeSet<i32>) {
        let is_away = |node: &&Node| {
            lost.contains(&node.id) || (self.away.contains(&node.id) && node.status.is_unknown())
        };
        self.away = nodes.iter().filter(is_away).map(|node| node.id).collect();
        // So its first backlog is of unknown age.
        (self.senders).retain(|(_, id), backlog| backlog.is_some() || !self.away.contains(id));
    }

    /// The nodes that are up, and to which a sender is late. It doesn't say to which of several.
    fn behind(&self, down: &[i32]) -> Vec<i32> {
        let late =
            (self.senders.iter()).filter(|(_, backlog)| backlog.is_some_and(|one| one.is_late));
        let receivers = late.flat_map(|(&(region, sender), _)| {
            let others = self.regions[&region]
                .iter()
                .map(|one| one.node)
                .filter(move |id| *id != sender);
            // A receiver that is down explains the backlog.
            let is_explained = others.clone().any(|id| down.contains(&id));
            others.filter(move |_| !is_explained)
        });
        receivers.collect()
    }
}

impl Client {
    async fn has_iot_consensus(&mut self) -> Answer<bool> {
        let read = |reply: &Fields| {
            let mut settings = reply
                .fields(2)?
                .0
                .iter()
                .filter_map(|(_, value)| value.text());
            Some(settings.any(|text| text.ends_with(".IoTConsensus")))
        };
        self.inquire("showVariables", &Fields::default(), read)
            .await
    }

    async fn regions(&mut self) -> Answer<Regions> {
        self.inquire("getLatestRegionRouteMap", &Fields::default(), regions)
            .await
    }

    /// On a DataNode's data consensus port. In spite of its name, the call answers at once.
    async fn indexes(&mut self, regions: Vec<i32>) -> Result<Vec<(i32, Indexes)>, WireError> {
        let mut all = Vec::new();
        for region in regions {
            let id = Fields(vec![(1, Value::I32(DATA_REGION)), (2, Value::I32(region))]);
            let request = argument(vec![(1, Value::Struct(id))]);
            let result: Fields = self.call("waitSyncLogComplete", &request).await?;
            let seen = result.fields(0).and_then(|reply| {
                Some(Indexes {
                    written: reply.i64(2)?,
                    delivered: reply.i64(3)?,
                })
            });
            let unknown = || {
                WireError::Malformed("waitSyncLogComplete's reply has an unknown layout".to_owned())
            };
            all.push((region, seen.ok_or_else(unknown)?));
        }
        Ok(all)
    }
}

fn regions(reply: &Fields) -> Option<Regions> {
    let mut regions = Regions::new();
    let Some(Value::Map(routes)) = reply.get(3) else {
        return Some(regions);
    };
    for (id, set) in routes {
        let (id, Value::List(locations)) = (id.fields()?, set.fields()?.get(2)?) else {
            return None;
        };
        let replica = |location: &Value| {
            let location = location.fields()?;
            Some(Replica {
                node: location.i32(1)?,
                consensus: end_point(location, 5)?.into(),
            })
        };
        if id.i32(1)? == DATA_REGION && locations.len() > 1 {
            regions.insert(
                id.i32(2)?,
                locations.iter().map(replica).collect::<Option<_>>()?,
            );
        }
    }
    Some(regions)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is late after each answer. They come a second apart.
    fn lateness(answers: &[(i64, i64)]) -> Vec<bool> {
        let (start, mut backlog) = (Instant::now(), None);
        let after = |(second, &(written, delivered))| {
            let now = start + Duration::from_secs(second);
            let new = Backlog::after(backlog, now, Indexes { written, delivered });
            backlog = Some(new);
            new.is_some_and(|one| one.is_late)
        };
        (0..).zip(answers).map(after).collect()
    }

    #[test]
    fn a_node_is_away_from_its_loss_until_it_is_running() {
        let mut known = Backlogs::default();
        for (status, is_lost, is_away) in [
            ("Unknown", false, false),
            ("Running", true, true),
            ("Unknown", false, true),
            ("Running", false, false),
        ] {
            let node = Node {
                id: 1,
                internal: "127.0.0.1:1".parse().unwrap(),
                client: None,
                status: status.into(),
                version: None,
            };
            known.note_away(&[node], &BTreeSet::from_iter(is_lost.then_some(1)));
            assert_eq!(known.away.contains(&1), is_away, "{status}");
        }
    }

    #[test]
    fn steady_writes_are_no_lag() {
        let answers = Vec::from_iter((1..10).map(|second| (second * 100, second * 100 - 5)));
        assert_eq!(
            lateness(&answers),
            Vec::from_iter((1..10).map(|second| second == 1))
        );
    }

    #[test]
    fn a_lag_ends_only_when_new_writes_are_delivered_in_time() {
        let stuck = (0..6).map(|second| (second * 10, 0));
        let answers = Vec::from_iter(stuck.chain([(60, 20), (70, 40), (80, 75), (80, 80)]));
        let late = [
            false, false, false, false, false, true, true, true, false, false,
        ];
        assert_eq!(lateness(&answers), late);
    }
}
