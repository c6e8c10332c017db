//! What is known of the cluster, and what follows from it: the gate, and who leads.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use crate::iotdb::{Facts, Members, Topology, Way};
use crate::store::Binding;
use crate::wire::{Endpoint, TShimGreeting};

/// The version of the peer methods that this shim speaks.
pub const PEER_VERSION: i16 = 3;

/// How the leading shim is chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Solo,
    Owner(Endpoint),
    Etcd,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Solo => f.write_str("solo"),
            Self::Owner(owner) => write!(f, "owner {owner}"),
            Self::Etcd => f.write_str("etcd"),
        }
    }
}

/// What answered the last greeting at an endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    ThisShim,
    Shim {
        greeting: Box<TShimGreeting>,
        /// How far its clock is ahead of ours.
        skew_ms: i64,
    },
    /// A ConfigNode with no shim in front.
    Stock,
    Down(String),
}

/// Whether the shim takes new CQs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// Shims are missing. Fixed CQs go to the ConfigNode.
    Closed(String),
    /// The shims disagree, and take no CQ of any kind.
    Conflict(String),
}

impl Gate {
    pub fn cause(&self) -> Option<&str> {
        match self {
            Self::Open => None,
            Self::Closed(cause) | Self::Conflict(cause) => Some(cause),
        }
    }
}

/// The part of a view that outlasts a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remembered {
    /// The registered endpoints of the ConfigNodes.
    pub config_nodes: Vec<Endpoint>,
    /// The catalog of the shim that last answered at each endpoint.
    pub catalogs: BTreeMap<Endpoint, String>,
    /// What the leading shim last said. `None` if it isn't known.
    pub catalog_is_empty: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct View {
    pub mode: Mode,
    pub way: Way,
    /// Tells this process from every other shim.
    pub instance: String,
    pub facts: Option<Facts>,
    pub members: Members,
    /// Why the last round of discovery failed.
    pub discovery_error: Option<String>,
    /// Where its peers reach this shim: its ConfigNode's registered endpoint, if it has one.
    pub own: Option<Endpoint>,
    /// Empty until the first round of greetings is over.
    pub peers: BTreeMap<Endpoint, Presence>,
    /// The shim that etcd last named as the leader.
    pub(super) elected: Option<Candidate>,
    /// Whether `--owner` names this shim.
    pub(super) is_owner: bool,
    /// Whether something else was the last to answer at `own`.
    is_bypassed: bool,
    /// The catalog in this shim's store.
    pub(super) catalog: Option<String>,
    pub(super) remembered: Remembered,
}

impl View {
    pub(super) fn new(mode: Mode, way: Way, instance: String, mut remembered: Remembered) -> Self {
        // CQs may have been created while this shim was down.
        remembered.catalog_is_empty.take_if(|is_empty| *is_empty);
        Self {
            mode,
            way,
            elected: None,
            instance,
            facts: None,
            members: Members::default(),
            discovery_error: None,
            own: None,
            peers: BTreeMap::new(),
            is_owner: false,
            is_bypassed: false,
            catalog: None,
            remembered,
        }
    }

    /// Whether the cluster and the peers have been asked at least once.
    pub fn is_settled(&self) -> bool {
        self.facts.is_some() && (self.way == Way::Login || !self.peers.is_empty())
    }

    /// The UUID of the catalog that this shim serves, its own or its owner's.
    pub fn catalog_id(&self) -> Option<&str> {
        match &self.mode {
            Mode::Owner(owner) if !self.is_owner => self.remembered.catalogs.get(owner),
            _ => self.catalog.as_ref(),
        }
        .map(String::as_str)
    }

    /// Whether the catalog is in this shim's data directory, so that no other shim can lead.
    pub fn keeps_sqlite(&self) -> bool {
        self.mode == Mode::Solo || self.is_owner
    }

    /// The cluster to keep a catalog for, if this shim is one that may lead.
    pub fn may_lead(&self) -> Option<&Binding> {
        let candidate = self.mode == Mode::Etcd || self.keeps_sqlite();
        let facts = self
            .facts
            .as_ref()
            .filter(|_| candidate && self.is_settled())?;
        Some(&facts.binding)
    }

    /// Another shim that has a copy of this shim's SQLite file, and to which this one gives way.
    ///
    /// One that leads already has the fresher copy, and stays. Between equals the lower endpoint does.
    pub fn duplicate_leader(&self, leading: bool) -> Option<&Endpoint> {
        let mut duplicates = self.greetings().filter(|(endpoint, greeting)| {
            self.keeps_sqlite()
                && keeps_sqlite(endpoint, greeting)
                && self.catalog.is_some()
                && greeting.catalog_id == self.catalog
        });
        let leader = duplicates.find(|(endpoint, greeting)| match greeting.cq_count.is_some() {
            it_leads if it_leads != leading => it_leads,
            _ => self.own.as_ref().is_none_or(|own| *endpoint <= own),
        });
        leader.map(|(endpoint, _)| endpoint)
    }

    /// The other shim that leads this shim's catalog.
    pub fn leading_peer(&self) -> Option<&Endpoint> {
        let catalog = self.catalog_id().filter(|_| !self.keeps_sqlite())?;
        let mut leaders = self.greetings().filter(|(_, greeting)| {
            greeting.cq_count.is_some() && greeting.catalog_id.as_deref() == Some(catalog)
        });
        leaders.next().map(|(endpoint, _)| endpoint)
    }

    pub fn leading_peers_cq_count(&self) -> Option<u64> {
        match self.peers.get(self.leading_peer()?)? {
            Presence::Shim { greeting, .. } => greeting.cq_count?.try_into().ok(),
            _ => None,
        }
    }

    /// Whether, with no leader to ask, the catalog is known to hold nothing. That is so while
    /// shims go in and come out, and lets SHOW and DROP work as on stock.
    pub fn catalog_is_empty(&self) -> bool {
        !self.keeps_sqlite() && self.remembered.catalog_is_empty == Some(true)
    }

    /// For when [`View::leading_peer`] finds none and this shim doesn't lead.
    pub fn why_no_leader(&self) -> String {
        match (&self.mode, &self.discovery_error) {
            (_, Some(error)) if self.facts.is_none() => {
                format!("the cluster doesn't answer: {error}")
            }
            (Mode::Owner(owner), _) if !self.is_owner => match self.peers.get(owner) {
                Some(Presence::Down(cause)) => format!("the owner {owner} is unreachable: {cause}"),
                Some(Presence::Stock) => format!("the owner {owner} has no shim in front of it"),
                _ => format!("the shim at the owner {owner} isn't leading; see its log"),
            },
            (Mode::Etcd, _) => {
                let at = self.elected.as_ref().and_then(|one| one.endpoint.as_ref());
                match at.and_then(|at| Some((at, self.peers.get(at)?))) {
                    Some((at, Presence::Down(cause))) => {
                        format!(
                            "the shim at {at} holds the lease in etcd, and is unreachable: {cause}"
                        )
                    }
                    _ => "no shim holds the lease in etcd".to_owned(),
                }
            }
            _ => "the shim is still starting".to_owned(),
        }
    }

    pub fn gate(&self) -> Gate {
        if !self.is_settled() {
            return Gate::Closed("cq-shim has not reached its cluster yet".to_owned());
        }
        let mut greetings = self.greetings();
        let conflict = greetings.find_map(|(at, greeting)| self.conflict(at, greeting));
        if let Some(conflict) = self.mixed_releases().or(conflict) {
            return Gate::Conflict(conflict);
        }
        let missing = Vec::from_iter(self.fronts().filter_map(|at| self.missing(at)));
        if missing.is_empty() {
            return Gate::Open;
        }
        Gate::Closed(format!(
            "not every ConfigNode is behind a cq-shim with this catalog: {}",
            missing.join(", ")
        ))
    }

    /// The endpoints at which a shim must stand. One with only a login sends nothing there.
    pub(super) fn fronts(&self) -> impl Iterator<Item = &Endpoint> {
        let config_nodes = self.members.config_nodes.iter();
        (config_nodes.map(|node| &node.internal)).filter(|_| self.way == Way::ConfigNode)
    }

    fn missing(&self, endpoint: &Endpoint) -> Option<String> {
        let theirs = self.remembered.catalogs.get(endpoint).map(String::as_str);
        let is_own = Some(endpoint) == self.own.as_ref();
        if (is_own && !self.is_bypassed) || (theirs.is_some() && theirs == self.catalog_id()) {
            return None;
        }
        let cause = match self.peers.get(endpoint) {
            _ if is_own => {
                "is this shim's ConfigNode, but DataNodes reach it past the shim \
                 (use --intercept, or listen at that endpoint)"
            }
            Some(Presence::Stock) => "has no shim",
            Some(Presence::Down(_)) => "is unreachable and has not been seen behind one",
            Some(Presence::Shim { .. }) if theirs.is_none() => "has a shim without a catalog yet",
            Some(Presence::Shim { .. }) => "has a catalog, and this shim has none yet",
            Some(Presence::ThisShim) | None => "has not been asked yet",
        };
        Some(format!("{endpoint} {cause}"))
    }

    /// Why no CQ statement is taken during an upgrade.
    pub fn mixed_releases(&self) -> Option<String> {
        let mut greetings = self.greetings();
        let (at, other) = greetings.find(|(_, one)| !one.versions.contains(&PEER_VERSION))?;
        Some(format!(
            "the cq-shim at {at} (release {}) speaks another peer protocol than this one \
             (release {}); upgrade every shim to the same release",
            other.release,
            env!("CARGO_PKG_VERSION")
        ))
    }

    fn conflict(&self, at: &Endpoint, greeting: &TShimGreeting) -> Option<String> {
        if self.keeps_sqlite() && keeps_sqlite(at, greeting) {
            return Some(format!(
                "this cq-shim and the one at {at} each keep a SQLite catalog of their own; \
                 start every shim with the same --owner or --etcd"
            ));
        }
        let binding = &self.facts.as_ref()?.binding;
        let differs =
            |theirs: &Option<String>, ours: &str| theirs.as_ref().is_some_and(|t| t != ours);
        if differs(&greeting.cluster_id, &binding.cluster_id)
            || differs(&greeting.precision, &binding.precision.to_string())
        {
            return Some(format!(
                "the cq-shim at {at} serves another cluster id or precision"
            ));
        }
        let (ours, theirs) = (self.catalog_id()?, greeting.catalog_id.as_ref()?);
        (ours != theirs).then(|| {
            format!(
                "this cq-shim ({}) serves catalog {ours}, and the one at {at} ({}) serves {theirs}; \
                 start every shim with the same --owner or --etcd",
                self.mode, greeting.mode
            )
        })
    }

    fn greetings(&self) -> impl Iterator<Item = (&Endpoint, &TShimGreeting)> {
        self.peers
            .iter()
            .filter_map(|(endpoint, presence)| match presence {
                Presence::Shim { greeting, .. } => Some((endpoint, &**greeting)),
                _ => None,
            })
    }

    /// Takes in a round of discovery.
    pub(super) fn discovered(&mut self, topology: Topology) {
        if topology.facts.is_some() {
            let config_nodes = topology.members.config_nodes.iter();
            self.remembered.config_nodes = config_nodes.map(|node| node.internal.clone()).collect();
        }
        self.facts = topology.facts;
        self.members = topology.members;
        self.discovery_error = topology.error;
        self.own = topology.own;
    }

    /// Takes in a round of greetings.
    pub(super) fn greeted(&mut self, peers: BTreeMap<Endpoint, Presence>) {
        let catalogs = &mut self.remembered.catalogs;
        catalogs.retain(|endpoint, _| peers.contains_key(endpoint));
        for (endpoint, presence) in &peers {
            match presence {
                Presence::Shim { greeting, .. } => {
                    if let Some(catalog) = &greeting.catalog_id {
                        catalogs.insert(endpoint.clone(), catalog.clone());
                    }
                }
                Presence::Stock | Presence::ThisShim => drop(catalogs.remove(endpoint)),
                Presence::Down(_) => {}
            }
        }
        let mut registered = self.members.config_nodes.iter().map(|node| &node.internal);
        if let Some(own) = registered.find(|at| peers.get(at) == Some(&Presence::ThisShim)) {
            self.own = Some(own.clone());
        }
        match self.own.as_ref().and_then(|own| peers.get(own)) {
            Some(Presence::Stock | Presence::Shim { .. }) => self.is_bypassed = true,
            Some(Presence::ThisShim) => self.is_bypassed = false,
            Some(Presence::Down(_)) | None => {}
        }
        if let Mode::Owner(owner) = &self.mode {
            match peers.get(owner) {
                Some(Presence::ThisShim) => self.is_owner = true,
                Some(Presence::Shim { .. }) => self.is_owner = false,
                _ if self.own.as_ref() == Some(owner) => self.is_owner = true,
                // The owner has never had a shim, so it has no catalog.
                Some(Presence::Stock) => drop(self.remembered.catalog_is_empty.get_or_insert(true)),
                _ => {}
            }
        }
        self.peers = peers;
        if let Some(count) = self.leading_peers_cq_count() {
            self.remembered.catalog_is_empty = Some(count == 0);
        }
    }
}

fn keeps_sqlite(at: &Endpoint, greeting: &TShimGreeting) -> bool {
    greeting.mode == Mode::Solo.to_string() || greeting.mode == Mode::Owner(at.clone()).to_string()
}

#[cfg(test)]
#[path = "view_tests.rs"]
mod tests;
