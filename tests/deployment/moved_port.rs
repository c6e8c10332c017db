//! The way in and out by `install` and `uninstall`.

use std::fs;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Node, Session, Shim, ShimOptions, Signal, free_endpoint,
};
use iotdb_cq_shim::internals::wire::Endpoint;

use crate::operator::{assert_doctor_passes, caller, places, transfer};
use crate::supervisor::Supervisor;
use crate::support::{BINARY, PATIENCE, wait_for};
use crate::workload::{Ticker, Traffic, prepared_session, session};

/// How long a DataNode tries again with a connection from its pool. A statement that has to open
/// one gets half as long, so where nobody holds the port, only a lone client is safe.
const DATA_NODE_PATIENCE: Duration = Duration::from_secs(2);
const OUTAGE: Duration = Duration::from_millis(1_500);
const CLIENTS: usize = 8;

/// Tells the lab where a command has moved the ConfigNode, and starts it there.
fn start_on(node: &mut Node, port: u16) {
    node.expect_at(port);
    node.start().unwrap();
}

fn install(cluster: &mut Cluster) -> Shim {
    let (node, moved) = (&mut cluster.config_nodes[0], free_endpoint().unwrap());
    node.stop().unwrap();
    let mut shim = Shim::start(ShimOptions::new(BINARY), node.registered(), &moved).unwrap();
    let (home, port) = (node.home().to_str().unwrap(), moved.port.to_string());
    let printed = shim.run(&["install", home, "--to-port", &port]).unwrap();
    let serve = format!("serve --listen {} --upstream {moved} ", node.registered());
    assert!(printed.contains(&serve), "{printed}");
    start_on(node, moved.port);
    cluster.wait_until_running().unwrap();
    shim.wait_for_open_gate().unwrap();
    shim
}

/// A restart that a busy machine has dragged out proves nothing, and is made again.
fn assert_restart_fails_no_statement(cluster: &Cluster, shim: &mut Shim, end: fn(&mut Shim)) {
    let traffic = wait_for("a restart in time", || {
        let (traffic, began) = (Traffic::start(cluster), Instant::now());
        end(shim);
        shim.restart().unwrap();
        (began.elapsed() < DATA_NODE_PATIENCE).then_some(traffic)
    });
    traffic.assert_nothing_failed();
}

fn lose_the_disk_and_restore(shim: &mut Shim) {
    let backup = shim.data_dir().with_file_name("backup");
    let backup = backup.to_str().unwrap();
    shim.run(&["snapshot", "export", backup]).unwrap();
    shim.kill();
    fs::remove_dir_all(shim.data_dir()).unwrap();
    thread::sleep(OUTAGE);
    shim.restart().unwrap();
    shim.wait_for_open_gate().unwrap();
    shim.run(&["snapshot", "import", backup]).unwrap();
}

fn uninstall(cluster: &mut Cluster, mut shim: Shim) {
    let home = cluster.config_nodes[0].home().to_str().unwrap().to_owned();
    let refusal = |shim: &Shim| shim.run(&["uninstall", &home]).unwrap_err().to_string();
    assert!(refusal(&shim).contains("still owns 1 CQ"));
    assert!(shim.stop().unwrap().success());
    assert!(refusal(&shim).contains("still owns 1 CQ"));
    shim.restart().unwrap();
    shim.wait_for_open_gate().unwrap();
    assert!(transfer(&shim, &["handback"])["ticker"].done);
    assert!(refusal(&shim).contains("the ConfigNode is running"));

    let node = &mut cluster.config_nodes[0];
    node.stop().unwrap();
    shim.run(&["uninstall", &home]).unwrap();
    assert!(shim.stop().unwrap().success());
    start_on(node, node.registered().port);
    cluster.wait_until_running().unwrap();
}

#[test]
fn a_quick_restart_fails_no_statement_and_the_way_out_loses_no_window() {
    let _turn = crate::one_cluster_at_a_time();
    let mut cluster = Cluster::start(&ClusterOptions::default()).unwrap();
    let mut session = prepared_session(&cluster);
    let mut shim = install(&mut cluster);
    assert_restart_fails_no_statement(&cluster, &mut shim, Shim::kill);
    assert_restart_fails_no_statement(&cluster, &mut shim, |shim| {
        shim.kill();
        thread::sleep(OUTAGE);
    });
    assert_restart_fails_no_statement(&cluster, &mut shim, |shim| {
        assert!(shim.stop().unwrap().success());
    });

    let ticker = Ticker::create(&mut session, "ticker");
    assert_eq!(places(&cluster, &shim), (vec!["ticker".to_owned()], vec![]));
    assert_doctor_passes(&shim);
    lose_the_disk_and_restore(&mut shim);
    ticker.assert_no_window_is_missing(&mut session);

    uninstall(&mut cluster, shim);
    let stock = caller(cluster.config_nodes[0].registered());
    assert_eq!(stock.shown(), ["ticker"]);
    Traffic::start(&cluster).assert_nothing_failed();
    ticker.assert_no_window_is_missing(&mut session);
}

/// Has all clients send a statement at once. So far the DataNode has served them one at a time, so
/// its pool is cold: it has to open a connection for most.
fn send_together(sessions: Vec<Session>) -> Vec<JoinHandle<Option<String>>> {
    let statements = ["SHOW DATABASES", "SHOW CQS"].into_iter().cycle();
    let send = |(mut session, statement): (Session, &'static str)| {
        thread::spawn(move || Some(session.execute(statement).err()?.to_string()))
    };
    sessions.into_iter().zip(statements).map(send).collect()
}

fn failures(clients: Vec<JoinHandle<Option<String>>>) -> Vec<String> {
    let outcomes = clients.into_iter().map(|client| client.join().unwrap());
    outcomes.flatten().collect()
}

fn serve(shim: &Shim, listen: &Endpoint, upstream: &Endpoint) -> Command {
    let mut serve = shim.command(&["serve"]);
    serve.args(["--listen", &listen.to_string()]);
    serve.args(["--upstream", &upstream.to_string()]);
    serve.args(["--sql-listen", &shim.sql_endpoint().to_string()]);
    serve
}

#[test]
fn with_the_port_held_a_full_outage_fails_no_statement_of_many_clients() {
    let _turn = crate::one_cluster_at_a_time();
    let mut cluster = Cluster::start(&ClusterOptions::default()).unwrap();
    prepared_session(&cluster);
    let mut shim = install(&mut cluster);
    let sessions = || (0..CLIENTS).map(|_| session(&cluster, "UTC")).collect();

    // With the port closed, the same statements fail. That also leaves the pool empty.
    let clients = sessions();
    shim.kill();
    assert_eq!(failures(send_together(clients)).len(), CLIENTS);

    let node = &cluster.config_nodes[0];
    let supervisor = Supervisor::hold([node.registered(), shim.sql_endpoint()]);
    let serve = serve(&shim, node.registered(), node.endpoint());
    let mut process = supervisor.start(&serve);
    assert_doctor_passes(&shim);

    let clients = sessions();
    process.kill();
    let mut clients = send_together(clients);
    let (sql_port, login) = (shim.sql_endpoint().clone(), cluster.root("UTC"));
    clients.push(thread::spawn(move || {
        Some(Session::open(&sql_port, &login).err()?.to_string())
    }));
    thread::sleep(DATA_NODE_PATIENCE);
    assert!(!clients.iter().any(JoinHandle::is_finished));
    process = supervisor.start(&serve);
    assert_eq!(failures(clients), [""; 0]);

    // Now with calls under way, on a warm pool.
    let traffic: Vec<_> = (0..CLIENTS).map(|_| Traffic::start(&cluster)).collect();
    for signal in [Signal::KILL, Signal::TERM] {
        process.signal(signal);
        process.wait(PATIENCE).unwrap();
        thread::sleep(DATA_NODE_PATIENCE);
        process = supervisor.start(&serve);
        traffic.iter().for_each(Traffic::wait_for_rounds);
    }
    traffic.into_iter().for_each(Traffic::assert_nothing_failed);
}

#[test]
fn a_passed_socket_that_no_flag_names_is_refused() {
    let [listen, upstream, other] = [(); 3].map(|()| free_endpoint().unwrap());
    let mut shim = Shim::start(ShimOptions::new(BINARY), &listen, &upstream).unwrap();
    shim.kill();
    let supervisor = Supervisor::hold([&listen, &other]);
    let mut command = supervisor.command(&serve(&shim, &listen, &upstream));
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains(&format!("socket on {other}")), "{message}");
}
