//! What a ConfigNode tells about users, databases and TTLs.

use super::inquiries::argument;
use super::pattern_tree;
use crate::cq::Ttl;
use crate::iotdb::{Privilege, User};
use crate::wire::{Client, Fields, TSStatus, Value, WireError};

/// IoTDB's `AuthorType.LIST_USER`.
const LIST_USER: i32 = 11;

/// Only the Raft leader answers these. The inner error is the refusal of any other node.
impl Client {
    /// All users, from IoTDB 1.3 on.
    pub(super) async fn users(&mut self) -> Result<Result<Vec<User>, TSStatus>, WireError> {
        let mut request = vec![
            (1, Value::I32(LIST_USER)),
            (6, Value::Set(Vec::new())),
            (7, Value::Bool(false)),
            // A serialized list of no paths.
            (8, Value::Bytes(vec![0; 4])),
            // Later releases require it, as they do field 10; earlier ones skip both.
            (9, Value::I64(0)),
        ];
        request.extend([2, 3, 4, 5, 10].map(|id| (id, "".into())));
        self.inquire("queryPermission", &argument(request), users)
            .await
    }

    /// The patterns on which a user or one of the user's roles has a privilege. It is the call
    /// with which a DataNode limits a SELECT.
    pub(super) async fn granted(
        &mut self,
        user: &str,
        privilege: Privilege,
    ) -> Result<Result<Vec<String>, TSStatus>, WireError> {
        // After 2.0.1-beta the fields moved. A release skips those whose type it doesn't expect.
        let earlier = [
            (2, Value::Bytes(vec![0; 4])),
            (3, Value::I32(privilege as i32)),
        ];
        let later = [
            (2, Value::I32(0)),
            (6, Value::I32(privilege as i32)),
            (7, Value::Bool(false)),
        ];
        let request = argument([&[(1, user.into())], &earlier[..], &later[..]].concat());
        self.inquire("fetchAuthizedPatternTree", &request, |reply| {
            match reply.get(4)? {
                Value::Bytes(tree) => pattern_tree::read(tree),
                _ => None,
            }
        })
        .await
    }

    /// The names of the tree model's databases.
    pub(super) async fn databases(&mut self) -> Result<Result<Vec<String>, TSStatus>, WireError> {
        let scope = Value::Bytes(pattern_tree::write(&["root.**"]));
        let request = argument(vec![(1, everything()), (2, scope)]);
        self.inquire("getMatchedDatabaseSchemas", &request, |reply| {
            let Value::Map(schemas) = reply.get(2)? else {
                return None;
            };
            schemas
                .iter()
                .map(|(name, _)| Some(name.text()?.to_owned()))
                .collect()
        })
        .await
    }

    /// Every TTL rule. Releases that keep TTLs by database give [`WireError::UnknownMethod`].
    pub(super) async fn ttls(&mut self) -> Result<Result<Vec<Ttl>, TSStatus>, WireError> {
        let request = argument(vec![(1, everything())]);
        match self.inquire("showTTL", &request, ttls).await {
            Err(WireError::UnknownMethod) => {
                self.inquire("showAllTTL", &Fields::default(), ttls).await
            }
            reply => reply,
        }
    }
}

fn everything() -> Value {
    Value::List(vec!["root".into(), "**".into()])
}

/// Field 3 lists the names. Releases whose users have ids list both in field 5.
fn users(reply: &Fields) -> Option<Vec<User>> {
    let user = |listed: &Value| {
        let (name, id) = match listed.fields() {
            Some(info) => (info.text(2)?, Some(info.i64(1)?)),
            None => (listed.text()?, None),
        };
        Some(User {
            name: name.to_owned(),
            id,
            readable: None,
        })
    };
    match reply.get(5).or(reply.get(3))? {
        Value::List(listed) => listed.iter().map(user).collect(),
        _ => None,
    }
}

fn ttls(reply: &Fields) -> Option<Vec<Ttl>> {
    let Value::Map(pairs) = reply.get(2)? else {
        return None;
    };
    let ttl = |(pattern, ms): &(Value, Value)| match ms {
        Value::I64(ms) => Some(Ttl {
            pattern: pattern.text()?.to_owned(),
            ms: *ms,
        }),
        _ => None,
    };
    pairs.iter().map(ttl).collect()
}
