//! What a ConfigNode tells about users and TTLs.

use crate::cq::Ttl;
use crate::wire::{Client, Fields, TSStatus, Value, WireError};

/// IoTDB's `AuthorType.LIST_USER`.
const LIST_USER: i32 = 11;

/// These calls name their argument by no id, which makes it -1.
fn argument(fields: Vec<(i16, Value)>) -> Fields {
    Fields(vec![(-1, Value::Struct(Fields(fields)))])
}

/// Only the Raft leader answers these. The inner error is the refusal of any other node.
impl Client {
    /// The names of all users, from IoTDB 1.3 on.
    pub async fn users(&mut self) -> Result<Result<Vec<String>, TSStatus>, WireError> {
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
        self.inquire("queryPermission", &argument(request), |reply| {
            let Value::List(names) = reply.get(3)? else {
                return None;
            };
            let names = names.iter().map(|name| Some(name.text()?.to_owned()));
            names.collect()
        })
        .await
    }

    /// Every TTL rule. Releases that keep TTLs by database give [`WireError::UnknownMethod`].
    pub async fn ttls(&mut self) -> Result<Result<Vec<Ttl>, TSStatus>, WireError> {
        let everything = Value::List(vec!["root".into(), "**".into()]);
        let request = argument(vec![(1, everything)]);
        match self.inquire("showTTL", &request, ttls).await {
            Err(WireError::UnknownMethod) => {
                self.inquire("showAllTTL", &Fields::default(), ttls).await
            }
            reply => reply,
        }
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
