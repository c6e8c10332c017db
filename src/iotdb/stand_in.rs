//! A ConfigNode's side of discovery, for tests. The numbering is that of IoTDB 2.0.1.

use super::{Members, Node};
use crate::calendar::Precision;
use crate::cq::Ttl;
use crate::wire::stand_in::{record, unknown_method};
use crate::wire::{Endpoint, Fields, Message, TSStatus, Value, WireError};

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
    pub users: Vec<String>,
    /// For `showTTL`.
    pub ttls: Vec<Ttl>,
}

impl Cluster {
    /// The frame that answers a discovery call, or UNKNOWN_METHOD for any other.
    pub fn reply_to(&self, call: &Message) -> Result<Vec<u8>, WireError> {
        let mut reply = match call.method {
            "showCluster" => members(&self.members),
            "showVariables" => vec![(2, record([(14, text(self.precision))]))],
            "getClusterId" => vec![(2, text(&self.id))],
            "queryPermission" => vec![(3, Value::List(self.users.iter().map(text).collect()))],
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
