//! ConfigNodes that answer discovery and keep a list of CQs, which they never run.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use iotdb_cq_shim::internals::iotdb::{Members, Node, stand_in};
use iotdb_cq_shim::internals::wire::*;

use super::server::{Answer, Server};

/// What the ConfigNodes agree on. A test may change it at any time.
pub struct Raft {
    /// Every other ConfigNode answers 400.
    pub leader: usize,
    pub cluster: stand_in::Cluster,
    /// The statement of each of their own CQs, by id.
    pub cqs: BTreeMap<String, String>,
    /// How often each method has been called.
    pub calls: BTreeMap<String, usize>,
}

/// Each answers at its registered port until a shim takes that, and always at its moved one.
pub struct ConfigNodes {
    raft: Arc<Mutex<Raft>>,
    registered: Vec<Server>,
    moved: Vec<Server>,
}

impl ConfigNodes {
    pub fn start(protocol: Protocol, count: usize, data_nodes: &[Endpoint]) -> Self {
        let raft = Arc::new(Mutex::new(Raft {
            leader: 0,
            cluster: stand_in::Cluster::default(),
            calls: BTreeMap::new(),
            cqs: BTreeMap::new(),
        }));
        let server = |node| {
            let raft = raft.clone();
            let answer: Arc<Answer> =
                Arc::new(move |call, _| raft.lock().unwrap().answer(node, call).ok());
            Server::new(protocol, answer)
        };
        let registered: Vec<_> = (0..count).map(server).collect();
        let moved = (0..count).map(server).collect();

        let mut ids = 0..;
        let mut node = |internal: &Endpoint| Node {
            id: ids.next().unwrap(),
            internal: internal.clone(),
            client: None,
            status: "Running".into(),
            version: Some("2.0.1-beta".to_owned()),
        };
        raft.lock().unwrap().cluster.members = Members {
            config_nodes: registered.iter().map(|at| node(&at.endpoint)).collect(),
            data_nodes: data_nodes.iter().map(&mut node).collect(),
        };
        Self {
            raft,
            registered,
            moved,
        }
    }

    pub fn count(&self) -> usize {
        self.registered.len()
    }

    pub fn raft(&self) -> MutexGuard<'_, Raft> {
        self.raft.lock().unwrap()
    }

    /// The ids of their own CQs.
    pub fn cq_ids(&self) -> Vec<String> {
        self.raft().cqs.keys().cloned().collect()
    }

    pub fn calls_of(&self, method: &str) -> usize {
        self.raft().calls.get(method).copied().unwrap_or(0)
    }

    /// Adds a CQ that no shim has seen.
    pub fn hold_cq(&self, request: TCreateCQReq) {
        self.raft().cqs.insert(request.cq_id, request.sql);
    }

    pub fn registered(&self, node: usize) -> Endpoint {
        self.registered[node].endpoint.clone()
    }

    /// Frees the port for a shim, and returns where the ConfigNode still listens.
    pub fn leave_registered_port(&self, node: usize) -> Endpoint {
        self.registered[node].stop();
        self.moved[node].endpoint.clone()
    }

    /// Has a ConfigNode answer at one more address, for as long as the result lives.
    pub fn also_at(&self, node: usize, endpoint: &Endpoint) -> Server {
        self.moved[node].also_at(endpoint)
    }

    pub fn return_to_registered_port(&self, node: usize) {
        self.registered[node].start();
    }

    pub fn stop(&self, node: usize) {
        self.registered[node].stop();
        self.moved[node].stop();
    }

    /// Starts a stopped ConfigNode at its moved port.
    pub fn restart(&self, node: usize) {
        self.moved[node].start();
    }
}

impl Raft {
    fn answer(&mut self, node: usize, call: &Message) -> Result<Vec<u8>, WireError> {
        let refusal = (node != self.leader).then(|| self.redirect());
        let refusal =
            refusal.or(Some(self.cluster.status.clone()).filter(|status| !status.is_success()));
        *self.calls.entry(call.method.to_owned()).or_default() += 1;
        let Some(method @ (Method::CreateCq | Method::DropCq | Method::ShowCq)) =
            Method::named(call.method)
        else {
            let mut cluster = self.cluster.clone();
            cluster.status = refusal.unwrap_or(cluster.status);
            return cluster.reply_to(call);
        };
        match refusal {
            Some(status) => Response::Status(status),
            None => self.apply(method.request(call)?),
        }
        .reply_to(call)
    }

    fn apply(&mut self, request: Request) -> Response {
        let done = TSStatus::bare(code::SUCCESS);
        Response::Status(match request {
            Request::CreateCq(TCreateCQReq { cq_id, .. }) if self.cqs.contains_key(&cq_id) => {
                let message = format!("CQ {cq_id} has already been created.");
                TSStatus::of(code::CQ_ALREADY_EXIST, message)
            }
            Request::CreateCq(request) => {
                self.cqs.insert(request.cq_id, request.sql);
                done
            }
            Request::DropCq(id) => match self.cqs.remove(&id) {
                Some(_) => done,
                None => TSStatus::of(code::NO_SUCH_CQ, format!("CQ {id} doesn't exist.")),
            },
            _ => {
                let entries = self.cqs.clone().into_iter();
                let entries = entries.map(|(id, sql)| TCQEntry::new(id, sql, 1));
                return Response::List(TShowCQResp::new(done, entries.collect()));
            }
        })
    }

    /// What a follower answers.
    pub fn redirect(&self) -> TSStatus {
        let leader = &self.cluster.members.config_nodes[self.leader];
        let message = "The current ConfigNode is not leader, please redirect to a new ConfigNode.";
        TSStatus {
            redirect_node: Some(leader.internal.clone().into()),
            ..TSStatus::of(code::REDIRECT, message)
        }
    }
}
