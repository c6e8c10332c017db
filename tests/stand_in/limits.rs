//! The stated limits. Past each the shim refuses, with too little memory to do otherwise.

use std::io::{Read, Write};
use std::net::TcpStream;

use iotdb_cq_shim::calendar::{Index, Precision};
use iotdb_cq_shim::internals::cq::{CQS_MAX, Definition, Entry, Progress, State, Steering, Token};
use iotdb_cq_shim::internals::snapshot::{self, Format};
use iotdb_cq_shim::internals::sql::STATEMENT_BYTES_MAX;
use iotdb_cq_shim::internals::wire::*;
use rustix::process::Resource;

use crate::owner::owned_by;
use crate::support::resources::{cap, cap_memory_growth, descriptors};
use crate::support::stand_in::*;
use crate::support::{PATIENCE, wait_until};
use crate::{assert_refusal, assert_says};

fn capped_shim(growth_mib: u64) -> (Rig, Shim) {
    let (rig, shim) = Rig::solo(&[]);
    cap_memory_growth(shim.contact().pid, growth_mib);
    (rig, shim)
}

fn connect(address: impl ToString) -> TcpStream {
    let stream = TcpStream::connect(address.to_string()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn status_of(reply: &[u8]) -> TSStatus {
    let result: ConfigNodeCreateCQResult = Message::read(reply).unwrap().decode().unwrap();
    result.result_value.unwrap()
}

/// A monthly CQ whose statement has this length, nearly all of it in the query.
fn padded(id: &str, bytes: usize, change: impl Fn(&str) -> String) -> TCreateCQReq {
    let sql = change(&monthly(id).sql);
    let spaces = " ".repeat(bytes - sql.len());
    TCreateCQReq {
        sql: sql.replace("SELECT", &format!("SELECT{spaces}")),
        ..monthly(id)
    }
}

/// A snapshot of paused CQs with this statement, and next to no other text.
fn snapshot_of(count: usize, sql: &str) -> Vec<u8> {
    let sample = Definition::from_sql(&hourly("cq").sql, "Z", Precision::Ms).unwrap();
    let entry = |number| Entry {
        definition: Definition {
            id: format!("{number:06}"),
            sql: sql.to_owned(),
            query_body: String::new(),
            ..sample.clone()
        },
        token: Token::fresh(),
        state: State::Paused,
        progress: Progress::at(Index(500_000)),
        steering: Steering::default(),
    };
    let entries = Vec::from_iter((0..count).map(entry));
    snapshot::write(Format::V3, "", Precision::Ms, &entries).unwrap()
}

#[test]
fn a_call_of_the_largest_frame_is_refused() {
    let (_rig, shim) = capped_shim(32);
    let empty = Protocol::Binary.call("createCQ", 1, &Fields::default());
    let mut call = empty.unwrap();
    call.resize(LENGTH_BYTES + (512 << 20), 0);
    call[..LENGTH_BYTES].copy_from_slice(&(512_u32 << 20).to_be_bytes());
    let refusal = status_of(&shim.exchange(&call).unwrap());
    assert_refusal(&refusal, code::SEMANTIC_ERROR, "limit of 4 MiB");
    assert!(shim.relays());
}

#[test]
fn the_longest_statement_is_taken_and_a_longer_one_refused() {
    let (_rig, shim) = capped_shim(32);
    shim.create(padded("longest", STATEMENT_BYTES_MAX, str::to_owned));
    let refusal = shim.try_create(padded("longer", STATEMENT_BYTES_MAX + 1, str::to_owned));
    assert_refusal(&refusal.unwrap(), code::SQL_PARSE_ERROR, "limit of 256 KiB");
    assert_eq!(shim.shown(), ["longest"]);
}

#[test]
fn a_long_query_may_have_only_so_many_buckets() {
    let (rig, shim) = capped_shim(64);
    let with_buckets = |count: u32| {
        padded("long", STATEMENT_BYTES_MAX, |sql| {
            let sql = sql.replace("BEGIN", &format!("RANGE {count}mo BEGIN"));
            sql.replace("400d", "1mo")
        })
    };
    let refusal = shim.try_create(with_buckets(1_000)).unwrap();
    assert_refusal(&refusal, code::SEMANTIC_ERROR, "more than 64 GROUP BY");
    shim.create(with_buckets(64));
    rig.pass_hours(24 * 20, &shim);
    // Whole months share a call.
    assert_eq!(rig.settled_windows("long", &shim).len(), 1);
}

#[test]
fn nesting_is_refused_in_a_call_and_costs_nothing_in_a_statement() {
    let (_rig, shim) = capped_shim(32);
    let empty = Protocol::Binary.call("createCQ", 1, &Fields::default());
    let header = &empty.as_ref().unwrap()[LENGTH_BYTES..];
    // Each three bytes open a struct in field 99.
    let payload = [&header[..header.len() - 1], &[12, 0, 99].repeat(1 << 20)].concat();
    let call = [&(payload.len() as u32).to_be_bytes(), &payload[..]].concat();
    let refusal = status_of(&shim.exchange(&call).unwrap());
    assert_refusal(&refusal, code::SQL_PARSE_ERROR, "cannot read");

    let mut deep = monthly("deep");
    let nested = format!("{}kwh{}", "(".repeat(100_000), ")".repeat(100_000));
    deep.sql = deep.sql.replace("kwh", &nested);
    shim.create(deep);
}

#[test]
fn the_connection_past_the_limit_is_closed_and_the_others_are_served() {
    const CONNECTIONS_MAX: usize = 10_000;
    cap(std::process::id(), Resource::Nofile, None);
    let (_rig, shim) = capped_shim(160);
    let pid = shim.contact().pid;
    let greeting = Protocol::Binary.call("cqShimGreet", 1, &Fields::default());
    let greeting = greeting.unwrap();
    let served = || {
        let mut client = connect(&shim.endpoint);
        client.write_all(&greeting).ok()?;
        client.read_exact(&mut [0]).ok().map(|()| client)
    };
    let at_rest = descriptors(pid);
    let mut clients = Vec::from_iter(std::iter::from_fn(served).take(CONNECTIONS_MAX + 1));
    // The shim may be holding a connection of its own, on which it greets itself.
    assert!((CONNECTIONS_MAX - 1..=CONNECTIONS_MAX).contains(&clients.len()));
    wait_until("the log", || {
        shim.process.log().contains("the limit of 10000 is reached")
    });

    clients.pop();
    wait_until("room for one more", || shim.relays());
    drop(clients);
    wait_until("the sockets to close", || descriptors(pid) < at_rest + 10);
}

#[test]
fn large_calls_that_never_end_take_no_more_than_their_budget() {
    let (_rig, shim) = capped_shim(160);
    let req = TDropCQReq::new("x".repeat(4_000_000));
    let call = Protocol::Binary.call("dropCQ", 1, &ConfigNodeDropCQArgs { req });
    let call = call.unwrap();
    let mut clients = Vec::from_iter((0..100).map(|_| (connect(&shim.endpoint), 0)));
    // Each sends what it can but its last byte, with a small statement answered between rounds.
    for round in 0..20 {
        for (client, sent) in &mut clients {
            client.set_nonblocking(true).unwrap();
            *sent += client.write(&call[*sent..call.len() - 1]).unwrap_or(0);
        }
        shim.create(hourly(&format!("small{round}")));
        assert!(shim.relays());
    }
    drop(clients);
    shim.create(padded("large", STATEMENT_BYTES_MAX, str::to_owned));
}

#[test]
fn a_full_catalog_takes_no_cq_until_one_is_dropped() {
    let (_rig, shim) = capped_shim(1_536);
    shim.admin().import(&snapshot_of(CQS_MAX - 1, "")).unwrap();
    shim.create(monthly("last"));
    let refusal = shim.try_create(monthly("more")).unwrap();
    assert_refusal(&refusal, code::SEMANTIC_ERROR, "limit of 250000 CQs");
    let repeat = shim.try_create(monthly("last")).unwrap();
    assert_eq!(repeat.code, code::CQ_ALREADY_EXIST);
    shim.drop_cq("last");
    shim.create(monthly("more"));
}

#[test]
fn an_import_past_a_limit_is_refused_whole() {
    let (_rig, shim) = capped_shim(1_536);
    let longest = " ".repeat(STATEMENT_BYTES_MAX);
    for (file, cause) in [
        (snapshot_of(CQS_MAX + 1, ""), "the limit is 250000"),
        (snapshot_of(1_024, &longest), "limit of 256 MiB"),
    ] {
        assert_says(shim.admin().import(&file).unwrap_err(), cause);
    }
    shim.create(monthly("only"));
    assert_eq!(shim.owned(), ["only"]);
}

#[test]
fn an_oversized_snapshot_is_refused_before_it_is_sent() {
    let (_rig, shim) = capped_shim(32);
    let token = std::fs::read_to_string(shim.process.data_dir().join("admin.token")).unwrap();
    for route in ["snapshot", "adopt"] {
        let mut client = connect(shim.contact().admin);
        let head = format!(
            "POST /v1/{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\
             Authorization: Bearer {}\r\nContent-Length: {}\r\n\r\n",
            token.trim(),
            snapshot::FILE_BYTES_MAX + 1
        );
        client.write_all(head.as_bytes()).unwrap();
        let reply = std::io::read_to_string(client).unwrap();
        assert_says(&reply, "413");
        assert_says(&reply, "at most 512 MiB");
    }
}

#[test]
fn a_list_that_no_datanode_takes_is_refused_by_every_shim() {
    let rig = Rig::new(2, 1);
    let shims = owned_by(&rig, 0);
    let file = snapshot_of(256, &" ".repeat(STATEMENT_BYTES_MAX));
    shims[0].admin().import(&file).unwrap();
    // A follower that got no greeting through to the busy owner still takes the catalog for empty.
    wait_until("the follower to hear of them", || {
        shims[1].status().cq_count == Some(256)
    });
    for (node, shim) in shims.iter().enumerate() {
        rig.config_nodes.raft().leader = node;
        cap_memory_growth(shim.contact().pid, 32);
        assert_refusal(&shim.show().status, code::SEMANTIC_ERROR, "cq-shim list");
        let namesake = shim.try_create(hourly("000000")).unwrap();
        assert_eq!(namesake.code, code::CQ_ALREADY_EXIST);
        cap(shim.contact().pid, Resource::Data, None);
    }

    shims[1].drop_cq("000000");
    assert_eq!(shims[1].shown().len(), 255);
    wait_until("the warning", || {
        shims[1].process.log().contains("dn_thrift_max_frame_size")
    });
    // The ConfigNode's own CQs count too.
    let stock = padded("stock", STATEMENT_BYTES_MAX, str::to_owned);
    rig.config_nodes.hold_cq(stock);
    assert_refusal(&shims[1].show().status, code::SEMANTIC_ERROR, "64 MiB");
}

#[test]
fn clients_that_read_no_list_hold_no_more_than_their_budget() {
    let (_rig, shim) = Rig::solo(&[]);
    let file = snapshot_of(80, &" ".repeat(STATEMENT_BYTES_MAX));
    shim.admin().import(&file).unwrap();
    cap_memory_growth(shim.contact().pid, 384);
    let show = Protocol::Binary.call("showCQ", 1, &ConfigNodeShowCQArgs {});
    let show = show.unwrap();
    let stop_reading = |_| {
        let mut client = connect(&shim.endpoint);
        client.write_all(&show).unwrap();
        client.read_exact(&mut [0]).unwrap();
        client
    };
    let clients = Vec::from_iter((0..40).map(stop_reading));
    assert_refusal(&shim.show().status, code::EXECUTE_STATEMENT_ERROR, "again");
    shim.create(monthly("meanwhile"));
    assert!(shim.relays());
    drop(clients);
    assert_eq!(shim.listed().len(), 81);
}
