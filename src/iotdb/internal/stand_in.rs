//! A ConfigNode's side of discovery and surveys, for tests. The numbering is that of IoTDB 2.0.1.

use std::collections::BTreeMap;

use super::pattern_tree;
use crate::calendar::Precision;
use crate::cq::Ttl;
use crate::iotdb::{Members, Node};
use crate::wire::stand_in::{record, unknown_method};
use crate::wire::{Endpoint, Fields, Message, TSStatus, Value, WireError, code};

/// What a stand-in ConfigNode says about its cluster.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// 200 from the Raft leader. With any other code the rest is left out, as stock does.
    pub status: TSStatus,
    /// For `showCluster`.
    pub members: Members,
    /// For `showVariables`.
    pub precision: Precision,
    /// For `getClusterId`.
    pub id: String,
    /// For `queryPermission`.
    pub users: Vec<User>,
    /// Whether `queryPermission` tells the users' ids, as 2.0.12 does.
    pub tells_user_ids: bool,
    /// Whether `fetchAuthizedPatternTree` answers in a layout that the shim doesn't know.
    pub garbles_grants: bool,
    /// The patterns that each role may read.
    pub roles: BTreeMap<String, Vec<String>>,
    /// For `showTTL`.
    pub ttls: Vec<Ttl>,
    /// For `getMatchedDatabaseSchemas`.
    pub databases: Vec<String>,
    last_user_id: i64,
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub id: i64,
    /// The patterns that the user may read, apart from those of the roles.
    pub grants: Vec<String>,
    pub roles: Vec<String>,
}

impl Default for Cluster {
    /// No nodes, the user `root` and the databases `root.plant` and `root.rollup`.
    fn default() -> Self {
        Self {
            status: TSStatus::bare(code::SUCCESS),
            members: Members::default(),
            precision: Precision::Ms,
            id: "first cluster".to_owned(),
            users: vec![User {
                name: "root".to_owned(),
                id: 0,
                grants: Vec::new(),
                roles: Vec::new(),
            }],
            tells_user_ids: true,
            garbles_grants: false,
            roles: BTreeMap::new(),
            ttls: Vec::new(),
            databases: vec!["root.plant".to_owned(), "root.rollup".to_owned()],
            last_user_id: 9_999,
        }
    }
}

impl Cluster {
    /// Adds a user who may read `grants`, and returns the new id.
    pub fn create_user(&mut self, name: &str, grants: &[&str]) -> i64 {
        self.last_user_id += 1;
        self.users.push(User {
            name: name.to_owned(),
            id: self.last_user_id,
            grants: grants.iter().map(|&grant| grant.to_owned()).collect(),
            roles: Vec::new(),
        });
        self.last_user_id
    }

    pub fn drop_user(&mut self, name: &str) {
        self.users.retain(|user| user.name != name);
    }

    /// For changing a user's name, grants or roles.
    pub fn user(&mut self, name: &str) -> Option<&mut User> {
        self.users.iter_mut().find(|user| user.name == name)
    }

    /// Has every node report this version.
    pub fn set_version(&mut self, version: &str) {
        let Members {
            config_nodes,
            data_nodes,
        } = &mut self.members;
        for node in config_nodes.iter_mut().chain(data_nodes) {
            node.version = Some(version.to_owned());
        }
    }

    fn list_users(&self) -> Vec<(i16, Value)> {
        let list = |value: fn(&User) -> Value| Value::List(self.users.iter().map(value).collect());
        let mut reply = vec![(3, list(|user| text(&user.name)))];
        if self.tells_user_ids {
            reply.push((
                5,
                list(|user| record([(1, Value::I64(user.id)), (2, text(&user.name))])),
            ));
        }
        reply
    }

    /// `None` if the user that the call names doesn't exist.
    fn readable(&self, arguments: &Fields) -> Option<Value> {
        let name = arguments.fields(-1)?.text(1)?;
        let user = self.users.iter().find(|user| user.name == name)?;
        let of_roles = user.roles.iter().filter_map(|role| self.roles.get(role));
        let patterns = Vec::from_iter(user.grants.iter().chain(of_roles.flatten()));
        Some(Value::Bytes(pattern_tree::write(&patterns)))
    }

    /// The frame that answers a discovery call, or UNKNOWN_METHOD for any other.
    pub fn reply_to(&self, call: &Message) -> Result<Vec<u8>, WireError> {
        let mut reply = match call.method {
            "showCluster" => members(&self.members),
            "showVariables" => vec![(2, record([(14, text(self.precision))]))],
            "getClusterId" => vec![(2, text(&self.id))],
            "queryPermission" => self.list_users(),
            "fetchAuthizedPatternTree" => match self.readable(&call.decode()?) {
                Some(_) if self.garbles_grants => vec![(4, text("?"))],
                Some(tree) => vec![(4, tree)],
                None => {
                    let missing = status(&TSStatus::bare(code::USER_NOT_EXIST));
                    return call.reply(&Fields(vec![(0, record([(1, missing)]))]));
                }
            },
            "getMatchedDatabaseSchemas" => {
                let pair = |name| (text(name), record([(1, text(name))]));
                vec![(2, Value::Map(self.databases.iter().map(pair).collect()))]
            }
            "showTTL" => {
                let pair = |ttl: &Ttl| (text(&ttl.pattern), Value::I64(ttl.ms));
                vec![(2, Value::Map(self.ttls.iter().map(pair).collect()))]
            }
            _ => return unknown_method(call),
        };
        if !self.status.is_success() {
            reply.clear();
        }
        reply.insert(0, (1, status(&self.status)));
        call.reply(&Fields(vec![(0, record(reply))]))
    }
}

fn text(value: impl ToString) -> Value {
    value.to_string().as_str().into()
}

fn end_point(Endpoint { host, port }: &Endpoint) -> Value {
    record([(1, text(host)), (2, Value::I32((*port).into()))])
}

fn status(status: &TSStatus) -> Value {
    let message = status.message.as_ref().map(|message| (2, text(message)));
    let leader = status.redirect_node.clone().map(Endpoint::from);
    let leader = leader.map(|leader| (4, end_point(&leader)));
    let code = Some((1, Value::I32(status.code)));
    record([code, message, leader].into_iter().flatten())
}

fn members(members: &Members) -> Vec<(i16, Value)> {
    // Field 2 is a DataNode's client endpoint, and a ConfigNode's internal one.
    let location = |node: &Node| {
        let second = end_point(node.client.as_ref().unwrap_or(&node.internal));
        let internal = end_point(&node.internal);
        record([(1, Value::I32(node.id)), (2, second), (3, internal)])
    };
    let list = |nodes: &[Node]| Value::List(nodes.iter().map(location).collect());
    let by_id = |value: fn(&Node) -> Option<Value>| {
        let nodes = members.config_nodes.iter().chain(&members.data_nodes);
        let pairs = nodes.filter_map(|node| Some((Value::I32(node.id), value(node)?)));
        Value::Map(pairs.collect())
    };
    let version = |node: &Node| Some(record([(1, text(node.version.as_ref()?))]));
    vec![
        (2, list(&members.config_nodes)),
        (3, list(&members.data_nodes)),
        (4, list(&[])),
        (5, by_id(|node| Some(text(&node.status)))),
        (6, by_id(version)),
    ]
}
