//! The DataNodes, the calls in flight on each, and how many more each may take.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use crate::engine::key::{Class, JobKey, Ticket};
use crate::iotdb::{Outcome, Release};
use crate::wire::Endpoint;

/// A DataNode spreads each query over its cores already.
const PARTS_PER_NODE_MAX: usize = 2;
/// Calls older than `--min-timeout` that a node may hold besides its limit.
const OVERDUE_CALLS_MAX: usize = 4;
/// A halved limit grows by one this often, while calls succeed.
const RECOVERY_STEP: Duration = Duration::from_secs(10);
/// A node that gave no answer is a last resort for this long.
const REST: Duration = Duration::from_secs(5);
/// A new Raft leader lists healthy nodes as Unknown for a moment, so calls get this grace.
const LOST_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Flight {
    pub ticket: Ticket,
    pub job: JobKey,
    pub node: Endpoint,
    pub node_name: Arc<str>,
    pub started: Duration,
    deadline: Duration,
    class: Class,
    overdue: bool,
    /// No other call shared the node with it.
    alone: bool,
}

struct Node {
    /// Shared by the runs in every history.
    name: Arc<str>,
    running: bool,
    lost_since: Option<Duration>,
    rests_until: Duration,
    limit: usize,
    limit_changed: Duration,
    /// Calls up to this one met the older limit, so their failures don't halve it again.
    halved_after: Ticket,
    last_ticket: Ticket,
    flights: Vec<Flight>,
}

impl Node {
    fn counted(&self) -> impl Iterator<Item = &Flight> {
        self.flights.iter().filter(|flight| !flight.overdue)
    }

    /// Those that one backfill may take, which the last is not.
    fn spare_slots(&self, now: Duration) -> usize {
        match self.running && self.rests_until <= now {
            true => (self.limit - 1).saturating_sub(self.counted().count()),
            false => 0,
        }
    }

    fn board(&mut self, flight: Flight) {
        self.flights
            .iter_mut()
            .for_each(|other| other.alone = false);
        let (alone, node_name) = (self.flights.is_empty(), Arc::clone(&self.name));
        self.last_ticket = flight.ticket;
        self.flights.push(Flight {
            alone,
            node_name,
            ..flight
        });
    }

    fn has_room(&self, class: Class) -> bool {
        let heavy = self.counted().filter(|flight| flight.class == Class::Heavy);
        // The last slot is kept from slow calls, so that quick ones always get through.
        let heavy_max = (self.limit - 1).max(1);
        self.counted().count() < self.limit && (class != Class::Heavy || heavy.count() < heavy_max)
    }
}

pub struct Nodes {
    nodes: BTreeMap<Endpoint, Node>,
    concurrency: usize,
    last_ticket: Ticket,
    pub release: Release,
}

impl Nodes {
    pub fn new(concurrency: usize) -> Self {
        Self {
            nodes: BTreeMap::new(),
            concurrency,
            last_ticket: Ticket(0),
            release: Release::default(),
        }
    }

    pub fn update(&mut self, listed: &[crate::iotdb::Node], now: Duration) {
        let versions = listed.iter().map(|node| node.version.as_deref());
        self.release = Release::oldest(versions.flatten());
        for listed in listed {
            self.nodes.entry(listed.internal.clone()).or_insert(Node {
                name: listed.internal.to_string().into(),
                running: false,
                lost_since: None,
                rests_until: Duration::ZERO,
                limit: self.concurrency,
                limit_changed: now,
                halved_after: Ticket(0),
                last_ticket: Ticket(0),
                flights: Vec::new(),
            });
        }
        self.nodes.retain(|endpoint, node| {
            let listed = listed.iter().find(|listed| listed.internal == *endpoint);
            node.running = listed.is_some_and(crate::iotdb::Node::is_running);
            let lost = listed.is_none_or(|listed| listed.status.is_unknown());
            node.lost_since = lost.then(|| node.lost_since.unwrap_or(now));
            listed.is_some() || !node.flights.is_empty()
        });
    }

    /// Whether the call has neither ended nor been given up.
    pub fn is_flying(&self, ticket: Ticket) -> bool {
        let mut flights = self.nodes.values().flat_map(|node| &node.flights);
        flights.any(|flight| flight.ticket == ticket)
    }

    /// Whether any call is under way but the quick ones that are on time.
    pub fn has_late_calls(&self) -> bool {
        let mut flights = self.nodes.values().flat_map(|node| &node.flights);
        flights.any(|flight| flight.class != Class::Punctual)
    }

    pub fn is_idle(&self) -> bool {
        self.nodes.values().all(|node| node.flights.is_empty())
    }

    /// The least loaded node with room, and another than `avoid` if there is one.
    pub fn pick(&self, class: Class, avoid: Option<&Endpoint>, now: Duration) -> Option<&Endpoint> {
        let running = || self.nodes.iter().filter(|(_, node)| node.running);
        let all_rest = running().all(|(_, node)| node.rests_until > now);
        running()
            .filter(|(_, node)| (all_rest || node.rests_until <= now) && node.has_room(class))
            .min_by_key(|(endpoint, node)| {
                let avoided = Some(*endpoint) == avoid;
                (avoided, node.flights.len(), node.last_ticket)
            })
            .map(|(endpoint, _)| endpoint)
    }

    /// That of the next call to start.
    pub fn next_ticket(&self) -> Ticket {
        Ticket(self.last_ticket.0 + 1)
    }

    pub fn start(
        &mut self,
        endpoint: &Endpoint,
        job: JobKey,
        class: Class,
        now: Duration,
        allowed: Duration,
    ) {
        self.last_ticket = self.next_ticket();
        if let Some(node) = self.nodes.get_mut(endpoint) {
            node.board(Flight {
                ticket: self.last_ticket,
                job,
                node: endpoint.clone(),
                node_name: Arc::clone(&node.name),
                started: now,
                deadline: now.saturating_add(allowed),
                class,
                overdue: false,
                alone: true,
            });
        }
    }

    /// How many calls one backfill may make at once.
    pub fn spare_slots(&self, now: Duration) -> usize {
        let spare = self.nodes.values().map(|node| node.spare_slots(now));
        spare.map(|slots| slots.min(PARTS_PER_NODE_MAX)).sum()
    }

    /// Gives a flight up to `most` further slots, and returns their nodes.
    pub fn share(&mut self, ticket: Ticket, most: usize, now: Duration) -> Vec<Endpoint> {
        let mut flights = self.nodes.values().flat_map(|node| &node.flights);
        let first = flights.find(|one| one.ticket == ticket).cloned();
        let take = |_| {
            let nodes = self
                .nodes
                .iter_mut()
                .filter(|(_, node)| node.spare_slots(now) > 0);
            let (endpoint, node) = nodes.min_by_key(|(_, node)| node.flights.len())?;
            node.board(Flight {
                node: endpoint.clone(),
                class: Class::Heavy,
                ..first.clone()?
            });
            Some(endpoint.clone())
        };
        (0..most).map_while(take).collect()
    }

    /// Frees the call's slots. `None` if it was given up earlier.
    pub fn end(&mut self, ticket: Ticket) -> Option<Flight> {
        let own = (self.nodes.values_mut())
            .flat_map(|node| node.flights.extract_if(.., |one| one.ticket == ticket));
        own.last()
    }

    /// Adjusts the node's limit and standing to how a call ended.
    pub fn learn(&mut self, flight: &Flight, outcome: &Outcome, now: Duration) {
        let Some(node) = self.nodes.get_mut(&flight.node) else {
            return;
        };
        match outcome {
            Outcome::Succeeded => {
                node.rests_until = Duration::ZERO;
                if node.limit < self.concurrency && now >= node.limit_changed + RECOVERY_STEP {
                    node.limit += 1;
                    node.limit_changed = now;
                }
            }
            // A query that lacks memory on its own says nothing about the limit.
            Outcome::OutOfMemory(_) if !flight.alone && flight.ticket > node.halved_after => {
                node.limit = (node.limit / 2).max(1);
                node.limit_changed = now;
                node.halved_after = node.last_ticket;
                warn!(node = %flight.node, limit = node.limit, "the DataNode is short of memory; sending fewer calls at once");
            }
            Outcome::Unreachable(_) => node.rests_until = now + REST,
            Outcome::OutOfMemory(_) | Outcome::Failed(_) => {}
        }
    }

    /// Stops counting old calls against their node's limit, and returns those to give up.
    pub fn expire_calls(
        &mut self,
        overdue_after: Duration,
        now: Duration,
    ) -> Vec<(Ticket, Outcome)> {
        let mut hopeless = Vec::new();
        for (endpoint, node) in &mut self.nodes {
            let lost = node.lost_since.is_some_and(|at| now >= at + LOST_GRACE);
            let mut overdue = node.flights.len() - node.counted().count();
            for flight in &mut node.flights {
                let age = now.saturating_sub(flight.started);
                if lost {
                    let cause = format!("the cluster lost DataNode {endpoint} during the call");
                    hopeless.push((flight.ticket, Outcome::Unreachable(cause)));
                } else if now >= flight.deadline {
                    let cause =
                        format!("no answer from DataNode {endpoint} in {} s", age.as_secs());
                    hopeless.push((flight.ticket, Outcome::Unreachable(cause)));
                } else if !flight.overdue && age >= overdue_after && overdue < OVERDUE_CALLS_MAX {
                    flight.overdue = true;
                    overdue += 1;
                }
            }
        }
        hopeless
    }
}
