//! TLS to a DataNode with `enable_thrift_ssl`, and on the shim's SQL port.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};
use std::slice;

use iotdb_cq_shim::internals::iotdb::Login;
use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Scratch, Session, Shim, ShimOptions};
use iotdb_cq_shim::internals::wire::Trust;

use crate::months::{self, MONTHLY};
use crate::operator::{assert_doctor_passes, failed_checks};
use crate::support::stand_in::at;
use crate::support::{BINARY, wait_until};

/// The DataNode's is as `keytool` makes it, and the shim's comes from an authority.
const MAKE_CERTIFICATES: &str = "
    keytool -genkeypair -alias node -keyalg RSA -dname CN=node -keystore node.store -storepass secret
    keytool -exportcert -rfc -alias node -keystore node.store -storepass secret > node.pem
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
    $new -subj /CN=authority -keyout ca.key -out ca.pem
    $new -subj /CN=shim -keyout shim.key -out shim.pem -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

fn as_client(folder: &Path, host: &str, shim: &Shim, args: &str) -> Output {
    let connect = format!("--connect={host}:{}", shim.sql_endpoint().port);
    let mut command = Command::new(BINARY);
    command
        .args(args.split(' '))
        .args([&connect, "--user=root", "--password-file=password"]);
    command.current_dir(folder).output().unwrap()
}

#[test]
#[ignore = "needs openssl"]
fn both_ways_speak_it_on_both_sides_and_check_certificates() {
    let _turn = crate::one_cluster_at_a_time();
    let (mut cluster, scratch) = (
        Cluster::start(&ClusterOptions::default()).unwrap(),
        Scratch::new().unwrap(),
    );
    let (folder, root) = (scratch.path(), cluster.root("UTC"));
    let made = Command::new("sh")
        .args(["-ec", MAKE_CERTIFICATES])
        .current_dir(folder)
        .output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    fs::write(folder.join("password"), &root.password).unwrap();
    fs::write(folder.join("m.sql"), format!("CREATE CQ m {MONTHLY}")).unwrap();
    let node = &mut cluster.data_nodes[0];
    node.stop().unwrap();
    let (file, store) = (
        node.home().join("conf/iotdb-system.properties"),
        folder.join("node.store"),
    );
    let mut properties = OpenOptions::new().append(true).open(file).unwrap();
    writeln!(
        properties,
        "\nenable_thrift_ssl=true\nkey_store_path={}\nkey_store_pwd=secret",
        store.display()
    )
    .unwrap();
    node.start().unwrap();
    let port = node.endpoint().clone();
    cluster.wait_until_running().unwrap();

    let options = |node_ca| {
        let flags = [
            ("iotdb-ca", node_ca),
            ("sql-cert", "shim.pem"),
            ("sql-key", "shim.key"),
        ];
        let args = flags.map(|(flag, file)| format!("--{flag}={}", folder.join(file).display()));
        ShimOptions {
            args: args.into(),
            ..ShimOptions::new(BINARY)
        }
    };
    let connect =
        |ca| Shim::connect(options(ca), slice::from_ref(&port), "root", &root.password).unwrap();
    let misled = connect("ca.pem");
    wait_until("the DataNode's certificate to be refused", || {
        (failed_checks(&misled).get("endpoint")).is_some_and(|cause| cause.contains("certificate"))
    });
    drop(misled);

    let login = Login {
        trust: Some(Trust::load(&folder.join("ca.pem")).unwrap()),
        ..root.clone()
    };
    let try_out = |mut shim: Shim, january: i64| {
        shim.wait_for_open_gate().unwrap();
        let mut client = Session::open(shim.sql_endpoint(), &login).unwrap();
        months::load(&mut client);
        client
            .insert("root.db.m", [(at("2024-01-20"), january - 15)])
            .unwrap();
        let says = |host, args, code, words: &str| {
            let output = as_client(folder, host, &shim, args);
            assert!(
                output.status.code() == Some(code) && format!("{output:?}").contains(words),
                "{output:?}"
            );
        };
        says("127.0.0.1", "dump", 1, "can't log in");
        says("127.0.0.1", "dump --sql-ca=node.pem", 1, "certificate");
        says("localhost", "dump --sql-ca=ca.pem", 1, "not valid for name");
        says(
            "127.0.0.1",
            "apply m.sql --zone=UTC --sql-ca=ca.pem",
            0,
            "Made 1 change",
        );
        says("127.0.0.1", "dump --sql-ca=ca.pem", 0, "CREATE CQ m");
        months::backfill(&shim);
        says(
            "127.0.0.1",
            "wait m --to=2024-03 --timeout=60s --sql-ca=ca.pem",
            0,
            "final",
        );
        assert_eq!(months::rows(&mut client), months::sums(january as f64));
        assert_doctor_passes(&shim);
    };
    try_out(connect("node.pem"), 115);
    let mut in_front = cluster.put_behind_shim(0, options("node.pem")).unwrap();
    in_front.set_login("root", &root.password).unwrap();
    in_front.restart().unwrap();
    try_out(in_front, 215);
}
