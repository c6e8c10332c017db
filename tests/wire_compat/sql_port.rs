//! The SQL port, between a scripted client and a scripted DataNode.

use std::sync::Arc;

use async_trait::async_trait;
use iotdb_cq_shim::internals::iotdb::{Directory, Way};
use iotdb_cq_shim::internals::proxy::{SqlRoute, Task, serve_sql_port};
use iotdb_cq_shim::internals::sql::{Command, STATEMENT_BYTES_MAX, wrapper};
use iotdb_cq_shim::internals::wire::stand_in::record;
use iotdb_cq_shim::internals::wire::*;
use tokio_util::sync::CancellationToken;

use crate::allocations::Meter;
use crate::fixtures::*;
use crate::peers::*;

const MONTHLY: &str = "create cq monthly resample every 1month begin \
    select avg(kwh) into root.sum.m1(m) from root.plant.m1 group by(1mo) end";

const CARRIED_OUT: i32 = 9999;

struct Route(Arc<Directory>, Result<(), TSStatus>);

#[async_trait]
impl SqlRoute for Route {
    fn way(&self) -> Way {
        Way::ConfigNode
    }

    fn directory(&self) -> &Directory {
        &self.0
    }

    async fn admit_wrapper(&self) -> Result<(), TSStatus> {
        self.1.clone()
    }

    /// Its answer shows that it was asked.
    async fn carry_out(&self, task: Task) -> Result<Option<ResultSet>, TSStatus> {
        Err(TSStatus::of(CARRIED_OUT, format!("{task:?}")))
    }
}

async fn client_of(route: Route, mode: LegacyCalendar) -> Peer {
    let (listener, endpoint) = listen().await;
    let stop = CancellationToken::new();
    tokio::spawn(serve_sql_port(listener, Arc::new(route), mode, None, stop));
    Peer::connect(&endpoint).await
}

/// A client and its DataNode: the second of three, since the first is down.
async fn session(gate: Result<(), TSStatus>, mode: LegacyCalendar) -> (Peer, Peer) {
    let (_reserved, down) = reserve();
    let ((listener, second), (_unused, third)) = (listen().await, listen().await);
    let mut client = client_of(
        Route(Directory::new(vec![down, second, third], None), gate),
        mode,
    )
    .await;
    client.send(&plain_call(Protocol::Binary, 0)).await;
    let mut data_node = Peer::accept(&listener).await;
    data_node.answer(&Fields::default()).await;
    client.receive().await;
    (client, data_node)
}

/// With fields that the IDL lacks, before and after the statement and out of order.
fn statement_call(protocol: Protocol, method: &str, sql: &str) -> Vec<u8> {
    let request = record([
        (1, Value::I64(11)),
        (40, Value::List(vec![Value::Bytes(vec![0xff])])),
        (2, sql.into()),
        (3, Value::I64(12)),
        (7, Value::Bool(true)),
        (8, record([(2, "not the statement".into())])),
    ]);
    let args = Fields(vec![(1, request), (2, "a later argument".into())]);
    protocol.call(method, 5, &args).unwrap()
}

fn batch_call(protocol: Protocol, statements: &[&str]) -> Vec<u8> {
    let statements = statements.iter().map(|sql| sql.to_string()).collect();
    let req = TSExecuteBatchStatementReq::new(11, statements);
    let args = SqlExecuteBatchStatementArgs { req };
    protocol.call("executeBatchStatement", 5, &args).unwrap()
}

fn statement_result(code: i32, message: &str) -> Fields {
    let status = record([
        (1, Value::I32(code)),
        (2, message.into()),
        (9, Value::I8(1)),
    ]);
    Fields(vec![(0, record([(1, status), (16, Value::Bool(false))]))])
}

/// Sends `call`, which the DataNode answers with `result`. Returns what each of the two got.
async fn exchange(session: &mut (Peer, Peer), call: &[u8], result: &Fields) -> (Vec<u8>, Fields) {
    let (client, data_node) = session;
    let ((), arrived) = tokio::join!(client.send(call), data_node.answer(result));
    let reply = client.receive().await;
    (arrived, Message::read(&reply).unwrap().decode().unwrap())
}

#[tokio::test]
async fn a_calendar_create_is_wrapped_and_all_else_in_the_call_is_kept() {
    let mut session = session(Ok(()), LegacyCalendar::Upgrade).await;
    let wrapped = wrapper::wrap(MONTHLY).unwrap();
    let done = statement_result(200, "Executed successfully.");
    for protocol in PROTOCOLS {
        for kind in ["", "Update", "Query"] {
            for version in ["", "V2"] {
                let method = format!("execute{kind}Statement{version}");
                let call = |sql| statement_call(protocol, &method, sql);
                let got = exchange(&mut session, &call(MONTHLY), &done).await;
                assert_eq!(got, (call(wrapped.sql()), done.clone()), "{method}");
            }
        }
    }
}

#[tokio::test]
async fn the_longest_statement_that_the_reader_takes_is_wrapped() {
    let mut session = session(Ok(()), LegacyCalendar::Upgrade).await;
    let sql = MONTHLY.to_owned() + &" ".repeat(STATEMENT_BYTES_MAX - MONTHLY.len());
    let call = |sql| statement_call(Protocol::Binary, "executeStatementV2", sql);
    let wrapped = wrapper::wrap(&sql).unwrap();
    let (arrived, _) = exchange(&mut session, &call(&sql), &Fields::default()).await;
    assert!(arrived == call(wrapped.sql()));
}

#[tokio::test]
async fn an_error_speaks_of_the_statement_as_typed() {
    let mut session = session(Ok(()), LegacyCalendar::Upgrade).await;
    let failure = |sql: &str| statement_result(305, &format!("Exception occurred: \"{sql}\"."));
    let about_wrapper = failure(wrapper::wrap(MONTHLY).unwrap().sql());
    for protocol in PROTOCOLS {
        let call = statement_call(protocol, "executeUpdateStatementV2", MONTHLY);
        let (_, result) = exchange(&mut session, &call, &about_wrapper).await;
        assert_eq!(result, failure(MONTHLY));
    }
}

#[tokio::test]
async fn other_statements_pass_unchanged_even_while_the_gate_is_closed() {
    let closed = Err(TSStatus::of(code::SEMANTIC_ERROR, "closed"));
    let mut session = session(closed, LegacyCalendar::Upgrade).await;
    let fixed = MONTHLY.replace("1month", "1d").replace("1mo", "1h");
    let quoted = format!("insert into root.a.b(time, s) values (1, '{MONTHLY}')");
    let statements = [&fixed, &quoted, "show cqs", "drop cq a", ""];
    let result = statement_result(700, "line 3:1 stays as it is");
    for protocol in PROTOCOLS {
        let calls = statements.map(|sql| statement_call(protocol, "executeStatement", sql));
        let others = [
            batch_call(protocol, &statements),
            statement_call(protocol, "fetchResults", MONTHLY),
            raw_call(protocol, "executeStatement", &[0xff]),
            raw_call(protocol, "executeBatchStatement", &[0xff]),
        ];
        for call in calls.into_iter().chain(others) {
            let got = exchange(&mut session, &call, &result).await;
            assert_eq!(got, (call, result.clone()));
        }
    }
}

#[tokio::test]
async fn a_mistake_gets_the_readers_message_only_if_the_data_node_cannot_read_it_either() {
    let mut session = session(Ok(()), LegacyCalendar::Upgrade).await;
    let call = statement_call(Protocol::Compact, "executeStatement", "show cqs detail");
    let not_logged_in = statement_result(802, "log in");
    let got = exchange(&mut session, &call, &not_logged_in).await;
    assert_eq!(got, (call.clone(), not_logged_in));
    let keywords = statement_result(700, "line 1:9 extraneous input");
    let (_, result) = exchange(&mut session, &call, &keywords).await;
    let mistake = Command::read("show cqs detail").unwrap().unwrap_err();
    let status = record([(1, Value::I32(700)), (2, (&*mistake.to_string()).into())]);
    assert_eq!(result, Fields(vec![(0, record([(1, status)]))]));
}

#[tokio::test]
async fn only_a_drop_that_has_passed_the_data_node_proves_the_privilege() {
    for protocol in PROTOCOLS {
        let mut session = session(Ok(()), LegacyCalendar::Upgrade).await;
        let req = TSOpenSessionReq::new(2, "UTC".into(), "ann".into(), "pw".to_owned(), None);
        let login = protocol.call("openSession", 4, &SqlOpenSessionArgs { req });
        let accepted = record([
            (1, record([(1, Value::I32(200))])),
            (2, Value::I32(2)),
            (3, Value::I64(11)),
        ]);
        let (login, accepted) = (login.unwrap(), Fields(vec![(0, accepted)]));
        let got = exchange(&mut session, &login, &accepted).await;
        assert_eq!(got, (login, accepted));

        let (client, data_node) = &mut session;
        for (code, message, expected) in [
            (200, "", CARRIED_OUT),
            // From a stock ConfigNode.
            (1400, "CQ ID doesn't exist.", CARRIED_OUT),
            (1400, "CQ other doesn't exist.", 1400),
            (803, "ID", 803),
            (305, "ID", 305),
            (700, "ID", 700),
            (400, "ID", 301),
        ] {
            let call = |sql: &str| statement_call(protocol, "executeUpdateStatementV2", sql);
            client.send(&call("PAUSE CQ monthly")).await;
            let arrived = data_node.receive().await;
            let probe = Message::read(&arrived).unwrap();
            let sql = probe.text_field(&[1, 2]).unwrap().text;
            let id = sql.strip_prefix("DROP CQ ").unwrap().trim_matches('`');
            assert!(wrapper::is_probe_id(id) && arrived == call(&sql), "{sql}");
            let result = statement_result(code, &message.replace("ID", id));
            data_node.send(&probe.reply(&result).unwrap()).await;
            let reply = client.receive().await;
            let reply: SqlExecuteStatementResult = Message::read(&reply).unwrap().decode().unwrap();
            assert_eq!(reply.result_value.unwrap().status.code, expected, "{code}");
        }
        assert_relays(client, data_node).await;
    }
}

#[tokio::test]
async fn nothing_is_wrapped_unless_months_are_upgraded() {
    let mut fixed = session(Ok(()), LegacyCalendar::Fixed).await;
    let single = statement_call(Protocol::Binary, "executeStatement", MONTHLY);
    for call in [single.clone(), batch_call(Protocol::Binary, &[MONTHLY])] {
        let (arrived, _) = exchange(&mut fixed, &call, &Fields::default()).await;
        assert_eq!(arrived, call);
    }
    let (mut client, _data_node) = session(Ok(()), LegacyCalendar::Reject).await;
    client.send(&single).await;
    let reply = client.receive().await;
    let SqlExecuteStatementResult { result_value } =
        Message::read(&reply).unwrap().decode().unwrap();
    let status = result_value.unwrap().status;
    assert!(
        status.code == 701 && status.to_string().contains("is set not to"),
        "{status}"
    );
}

#[tokio::test]
async fn a_closed_gate_answers_for_the_data_node() {
    // To a SQL client, 400 means done.
    for (gate_code, answer_code) in [(701, 701), (400, 301)] {
        let refusal = |code| TSStatus::of(code, "cn-2:10710 has no shim");
        let (mut client, mut data_node) =
            session(Err(refusal(gate_code)), LegacyCalendar::Upgrade).await;
        for protocol in PROTOCOLS {
            let call = statement_call(protocol, "executeStatementV2", MONTHLY);
            client.send(&call).await;
            let reply = client.receive().await;
            let reply = Message::read(&reply).unwrap();
            let header = (reply.protocol, reply.method, reply.seqid);
            assert_eq!(header, (protocol, "executeStatementV2", 5));
            let SqlExecuteStatementResult { result_value } = reply.decode().unwrap();
            assert_eq!(result_value.unwrap().status, refusal(answer_code));
        }
        assert_relays(&mut client, &mut data_node).await;
    }
}

#[tokio::test]
async fn a_batch_with_a_calendar_create_is_refused_whole() {
    let (mut client, mut data_node) = session(Ok(()), LegacyCalendar::Upgrade).await;
    for protocol in PROTOCOLS {
        client
            .send(&batch_call(protocol, &["flush", MONTHLY]))
            .await;
        let status = client.receive_status().await.to_string();
        assert!(status.starts_with("701: statement 2 of"), "{status}");
    }
    assert_relays(&mut client, &mut data_node).await;
}

#[tokio::test]
async fn a_large_statement_passes_in_constant_memory() {
    let (mut client, mut data_node) = session(Ok(()), LegacyCalendar::Upgrade).await;
    let head = statement_call(Protocol::Binary, "executeStatementV2", "insert into");
    let meter = Meter::start();
    stream_large(&mut client, &mut data_node, &head, 50 << 20).await;
    meter.assert_peak_below(256 << 10);
}

#[tokio::test]
async fn a_client_that_cannot_be_served_is_closed_and_the_log_says_why() {
    let log = Log::capture();
    let (_reserved, down) = reserve();
    let call = plain_call(Protocol::Binary, 1);
    let client_hello = [0x16, 0x03, 0x01, 0x02, 0x00, 0x01];
    for (data_nodes, first_bytes, cause) in [
        (vec![], &client_hello[..], "TLS".to_owned()),
        (vec![], &call, "no DataNode is known".to_owned()),
        (vec![down.clone()], &call, format!("reachable ({down}: ")),
    ] {
        let mut client = client_of(
            Route(Directory::new(data_nodes, None), Ok(())),
            LegacyCalendar::Upgrade,
        )
        .await;
        client.send(first_bytes).await;
        client.assert_closed().await;
        assert_eq!(log.count(&cause), 1, "{cause}");
    }
}
