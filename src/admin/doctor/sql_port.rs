//! Checks that the SQL port has a DataNode to take its clients to.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use super::finding::{Finding, connect, fail, some_of};
use crate::admin::Contact;
use crate::iotdb::Way;
use crate::leader::Status;
use crate::wire::{Endpoint, Fields, LENGTH_BYTES, Protocol};

const REPLY_LIMIT: Duration = Duration::from_secs(3);
/// How a TLS alert starts: its record type, and the major version.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

enum Answer {
    Thrift,
    Tls,
    Nothing,
}

pub(super) fn sql_port(status: &Status, data_dir: &Path) -> Finding {
    let Some(listen) = Contact::read(data_dir)
        .ok()
        .and_then(|contact| contact.sql_listen)
    else {
        return Finding::Skip("not open; --sql-listen opens it".to_owned());
    };
    // The check of the endpoint has gone the same way.
    if status.way == Way::Login {
        return Finding::Ok(format!("{listen} leads to the addresses of --connect"));
    }
    // The check of the DataNodes reports those that are down.
    let up = status
        .data_nodes
        .iter()
        .filter(|node| node.status.is_running() && connect(&node.endpoint).is_some());
    let clients = Vec::from_iter(up.filter_map(|node| node.client.as_ref()));
    let Some(named) = some_of(clients.iter().map(ToString::to_string)) else {
        return Finding::Skip("unknown until a DataNode is Running".to_owned());
    };
    let is_compact = status.protocol == Some(Protocol::Compact.to_string());
    let protocol = if is_compact {
        Protocol::Compact
    } else {
        Protocol::Binary
    };
    let mut working = 0;
    // The port takes a client to any DataNode that accepts the connection.
    for client in &clients {
        let (finding, remedy) = match (ask(client, protocol), status.iotdb_tls) {
            (None, _) => continue,
            (Some(Answer::Thrift), false) | (Some(Answer::Tls | Answer::Nothing), true) => {
                working += 1;
                continue;
            }
            (Some(Answer::Thrift), true) => ("doesn't speak TLS", "leave out --iotdb-ca"),
            (Some(Answer::Tls), false) => {
                ("takes only TLS", "give its certificate with --iotdb-ca")
            }
            (Some(Answer::Nothing), false) => (
                "doesn't answer plain Thrift; it may want TLS or Snappy compression",
                "for TLS, give --iotdb-ca; otherwise leave out --sql-listen and create CQs on a \
                 DataNode's own port",
            ),
        };
        return fail(format!("{client} {finding}"), remedy);
    }
    match working {
        0 => fail(
            format!("no DataNode takes SQL from this host (tried {named})"),
            "set dn_rpc_address on a DataNode to an address that this host can reach; \
             with 127.0.0.1 it takes SQL only from its own host",
        ),
        _ => Finding::Ok(format!(
            "{listen} leads to {working} of {} DataNodes",
            clients.len()
        )),
    }
}

/// Calls a method that no server has, which needs no login. `None` if it can't connect.
fn ask(client: &Endpoint, protocol: Protocol) -> Option<Answer> {
    let call = protocol.call("cqShimProbe", 1, &Fields::default()).ok()?;
    let mut stream = connect(client)?;
    let mut start = [0; LENGTH_BYTES];
    let exchange = stream
        .set_read_timeout(Some(REPLY_LIMIT))
        .and_then(|()| stream.write_all(&call))
        .and_then(|()| stream.read_exact(&mut start));
    Some(match exchange {
        Ok(()) if start.starts_with(&TLS_ALERT) => Answer::Tls,
        Ok(()) => Answer::Thrift,
        Err(_) => Answer::Nothing,
    })
}
