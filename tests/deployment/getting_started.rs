//! Follows docs/getting-started.md with a real shell and IoTDB's own CLI.

use std::env;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Process, Scratch, Session, client_jars, iotdb_jars,
};

use crate::network::isolated;
use crate::support::{BINARY, PATIENCE};

const PAGE: &str = include_str!("../../docs/getting-started.md");
/// What the page tells its reader to do after `serve`.
const WAIT: &str = "until cq-shim doctor; do sleep 1; done > /dev/null 2>&1\n";

/// One script of all the page's blocks. A `text` block is part of the output of the one before.
fn script(password: &str) -> String {
    let cli = format!("java org.apache.iotdb.cli.Cli -h 127.0.0.1 -p 6668 -u root -pw {password}");
    let step = |block: &str| match block.split_once('\n').unwrap() {
        ("sh", commands) if commands.contains("cq-shim serve") => format!("{commands}{WAIT}"),
        ("sh", commands) => format!("{{\n{commands}}} > said\ncat said\n"),
        ("sql", statements) => format!(
            "{cli} > said <<'END_OF_SQL'\n{statements}exit\nEND_OF_SQL\ncat said\n\
             if grep -i 'exception\\|error' said; then exit 1; fi\n"
        ),
        ("text", lines) => String::from_iter(
            lines
                .lines()
                .map(|line| format!("grep -qF -- '{line}' said\n")),
        ),
        (language, _) => panic!("a block of {language}"),
    };
    let blocks = PAGE.split("```").skip(1).step_by(2);
    let stop_at_exit = "trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n";
    format!(
        "{stop_at_exit}{}wait\n",
        String::from_iter(blocks.map(step))
    )
}

#[test]
#[ignore = "needs root, nft and ip"]
fn the_page_leads_to_verified_rows_and_back_to_stock() {
    let _turn = crate::one_cluster_at_a_time();
    // Maven can't fetch them from inside.
    iotdb_jars().unwrap();
    let clients = client_jars().unwrap();
    isolated(|_| {
        let (cluster, scratch) = (
            Cluster::start(&ClusterOptions::default()).unwrap(),
            Scratch::new().unwrap(),
        );
        let (port, root) = (cluster.data_nodes[0].endpoint(), cluster.root("UTC"));
        let folder = scratch.path().display().to_string();
        let script = (script(&root.password).replace("PASSWORD", &root.password))
            .replace("127.0.0.1:6667", &port.to_string());
        let programs = Path::new(BINARY).parent().unwrap().display();
        let log = scratch.path().join("log");
        let output = File::create(&log).unwrap();
        let mut shell = Command::new("bash");
        shell
            .args(["-exc", &script])
            .env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()))
            .env("HOME", &folder)
            .env("CLASSPATH", clients.join("*"))
            .env("JAVA_TOOL_OPTIONS", format!("-Duser.home={folder}"))
            .current_dir(&folder)
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        let status = Process::spawn(&mut shell).unwrap().wait(2 * PATIENCE);
        println!("{}", fs::read_to_string(log).unwrap());
        assert!(status.is_some_and(|status| status.success()));

        let mut session = Session::open(cluster.data_nodes[0].endpoint(), &root).unwrap();
        assert!(session.execute("SHOW CQS").unwrap().is_empty());
    });
}
