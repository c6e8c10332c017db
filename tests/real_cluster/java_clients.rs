//! IoTDB's own CLI, JDBC driver and Java session on the SQL port.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::process::Command;

use iotdb_cq_shim::internals::lab::{Process, Scratch, client_jars};
use iotdb_cq_shim::internals::wire::Protocol;

use crate::fixture::{Deployment, SHANGHAI, create, exclusive, ok, shared};
use crate::sql_statements::check_client;
use crate::support::{PATIENCE, wait_until};

const PROGRAM: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/real_cluster/JavaClients.java"
);

/// A JVM in Shanghai, with IoTDB's clients on its class path.
struct Java {
    process: Process,
    input: PipeWriter,
    folder: Scratch,
}

impl Java {
    fn start(deployment: &Deployment, args: &[&str]) -> Self {
        let (folder, (reader, input)) = (Scratch::new().unwrap(), io::pipe().unwrap());
        let output = File::create(folder.path().join("output")).unwrap();
        let mut command = Command::new("java");
        command
            .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
            .arg(format!("-Duser.timezone={SHANGHAI}"))
            .arg(format!("-Duser.home={}", folder.path().display()))
            .arg("-cp")
            .arg(ok(client_jars()).join("*"))
            .args(args)
            .env("IOTDB_PASSWORD", deployment.cluster.root(SHANGHAI).password)
            .current_dir(folder.path())
            .stdin(reader)
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let process = Process::spawn(&mut command).unwrap();
        Self {
            process,
            input,
            folder,
        }
    }

    fn program(deployment: &Deployment, client: &str, statements: &[&str]) -> Self {
        let endpoint = deployment.shim.sql_endpoint();
        let args = [PROGRAM, client, &endpoint.host, &endpoint.port.to_string()];
        Self::start(deployment, &[&args, statements].concat())
    }

    fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join("output")).unwrap()
    }

    /// The output of a run that has succeeded.
    #[track_caller]
    fn finish(mut self) -> String {
        let (status, output) = (self.process.wait(PATIENCE), self.output());
        assert!(
            status.is_some_and(|status| status.success()),
            "{status:?}\n{output}"
        );
        output
    }
}

/// A DataNode's own port refuses it.
fn monthly(id: &str) -> String {
    create(id, "RESAMPLE EVERY 1month", "GROUP BY(1mo)")
}

#[track_caller]
fn assert_runs_by_the_clients_months(deployment: &Deployment, id: &str) {
    let edges = ["2024-01-01", "2024-02-01", "2024-03-01"];
    deployment.backfill(id, edges[0], edges[2]);
    assert_eq!(
        deployment.rows_of(id),
        deployment.expected(SHANGHAI, &edges)
    );
}

/// What the JDBC driver makes of these statements, in the cluster's protocol.
pub fn through_jdbc(deployment: &Deployment, dialect: &str, statements: &[&str]) -> String {
    let client = match deployment.cluster.root(SHANGHAI).protocol {
        Protocol::Binary => "jdbc",
        Protocol::Compact => "jdbc-compact",
    };
    Java::program(deployment, client, &[&[dialect], statements].concat()).finish()
}

pub fn through_cli(deployment: &Deployment, dialect: &str, statements: &[&str]) -> String {
    let (endpoint, login) = (
        deployment.shim.sql_endpoint(),
        deployment.cluster.root(SHANGHAI),
    );
    let (port, script) = (endpoint.port.to_string(), statements.join(";\n"));
    let address = [
        "org.apache.iotdb.cli.Cli",
        "-h",
        &endpoint.host,
        "-p",
        &port,
    ];
    let rest = [
        "-u",
        &login.user,
        "-pw",
        &login.password,
        "-sql_dialect",
        dialect,
        "-e",
        &script,
    ];
    Java::start(deployment, &[&address[..], &rest].concat()).finish()
}

#[test]
fn the_cli_takes_every_statement() {
    let deployment = shared();
    check_client(&deployment, "from_cli", |statements| {
        through_cli(&deployment, "tree", statements)
    });
}

#[test]
fn the_jdbc_driver_takes_every_statement_but_not_in_a_batch() {
    let deployment = shared();
    check_client(&deployment, "from_jdbc", |statements| {
        let batch = ["BATCH DROP CQ IF EXISTS from_jdbc"];
        let output = through_jdbc(&deployment, "tree", &[statements, &batch].concat());
        let (others, batch) = output.rsplit_once("Exception: ").unwrap();
        assert!(batch.starts_with("statement 1 of this batch"), "{output}");
        others.to_owned()
    });
}

#[test]
fn a_session_stays_on_the_port_only_without_auto_fetch() {
    let mut deployment = exclusive();
    let statements = [&monthly("auto_fetch")[..], &monthly("no_auto_fetch")];
    let mut java = Java::program(&deployment, "session", &statements);
    wait_until("the sessions", || {
        java.output().lines().any(|line| line == "connected")
            || java.process.exit_status().is_some()
    });
    ok(deployment.shim.restart());
    ok(deployment.shim.wait_for_open_gate());
    // If it has ended, its output says why.
    java.input.write_all(b"\n").ok();

    let output = java.finish();
    assert!(output.contains("default query: 700: "), "{output}");
    assert!(output.contains("manual query: listed"), "{output}");
    assert!(output.contains("\ndefault: 700: "), "{output}");
    assert!(output.contains("\nmanual: created"), "{output}");
    assert!(!deployment.lists("auto_fetch"));
    assert_runs_by_the_clients_months(&deployment, "no_auto_fetch");
}
