//! `serve --connect`: its privileges, strays, and a catalog that changes its way.

use std::fs;
use std::slice;

use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Session, Shim, ShimOptions};

use crate::months::{self, MONTHLY};
use crate::operator::{assert_doctor_passes, failed_checks, shim_cqs};
use crate::support::stand_in::at;
use crate::support::{BINARY, wait_until};

const PASSWORD: &str = "Long-enough-1";

/// Runs the statements with which `doctor` answers a login that lacks privileges.
#[track_caller]
fn follow_doctor(shim: &Shim, root: &mut Session) -> Vec<String> {
    let output = shim.command(&["doctor", "--json"]).output().unwrap();
    let checks: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
    let login = checks
        .iter()
        .find(|check| check["name"] == "login")
        .unwrap();
    let grants = Vec::from_iter(
        login["remedy"]
            .as_str()
            .unwrap()
            .split("; ")
            .map(String::from),
    );
    for grant in &grants {
        root.execute(grant).unwrap();
    }
    grants
}

fn listed(session: &mut Session) -> Vec<String> {
    let rows = session.execute("SHOW CQS").unwrap().into_iter();
    rows.map(|row| row.values[0].text().unwrap().to_owned())
        .collect()
}

#[test]
#[ignore = "takes a cluster of its own"]
fn a_new_login_is_led_to_its_rows_and_its_catalog_moves_in_front_of_the_config_node() {
    let _turn = crate::one_cluster_at_a_time();
    let mut cluster = Cluster::start(&ClusterOptions::default()).unwrap();
    let (port, login) = (
        cluster.data_nodes[0].endpoint().clone(),
        cluster.root("UTC"),
    );
    let mut root = Session::open(&port, &login).unwrap();
    months::load(&mut root);
    root.execute(&format!("CREATE USER client '{PASSWORD}'"))
        .unwrap();
    let mut shim = Shim::connect(
        ShimOptions::new(BINARY),
        slice::from_ref(&port),
        "client",
        PASSWORD,
    )
    .unwrap();
    assert_eq!(
        follow_doctor(&shim, &mut root),
        [
            "GRANT SYSTEM ON root.** TO USER client",
            "GRANT SECURITY ON root.** TO USER client"
        ]
    );
    shim.wait_for_open_gate().unwrap();

    let flattened =
        "CREATE CQ m RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO root.out.m(s) FROM root.db.m END";
    root.execute(flattened).unwrap();
    root.execute("CREATE CQ daily RESAMPLE EVERY 1d BEGIN SELECT sum(s) INTO root.out.d(s) FROM root.db.m END").unwrap();
    assert!(failed_checks(&shim)["strays"].contains("30-day months"));
    let mut client = Session::open(shim.sql_endpoint(), &login).unwrap();
    let replace = format!("CREATE OR REPLACE CQ m {MONTHLY}");
    let refusal = client.execute(&replace).unwrap_err().to_string();
    for grant in refusal.split_once("needs: ").expect(&refusal).1.split("; ") {
        root.execute(grant).unwrap();
    }
    client.execute(&replace).unwrap();
    assert_eq!(
        [listed(&mut client), listed(&mut root)],
        [&["daily", "m"][..], &["daily"]]
    );
    client.execute("DROP CQ daily").unwrap();
    assert_eq!(listed(&mut root), [""; 0]);

    // IoTDB would answer with no rows and no error.
    root.execute("REVOKE READ_DATA ON root.db.m.s FROM USER client")
        .unwrap();
    let refusal = shim
        .run(&["backfill", "m", "--from", "2024-01", "--to", "2024-03"])
        .unwrap_err();
    assert!(refusal.to_string().contains("READ_DATA"), "{refusal}");
    assert_eq!(
        follow_doctor(&shim, &mut root),
        ["GRANT READ_DATA ON root.db.m.s TO USER client"]
    );
    months::backfill(&shim);
    assert_eq!(months::rows(&mut root), months::sums(15.0));
    root.insert("root.db.m", [(at("2024-01-20"), 100)]).unwrap();
    root.execute("FLUSH root.db").unwrap();
    shim.run(&["verify", "m", "--to", "2024-03", "--repair"])
        .unwrap();

    // The DataNode comes back with nothing but what was flushed.
    cluster.data_nodes[0].kill();
    fs::remove_dir_all(cluster.data_nodes[0].home().join("data/datanode/wal")).unwrap();
    wait_until("the shim to miss IoTDB", || {
        failed_checks(&shim).contains_key("endpoint")
    });
    cluster.data_nodes[0].start().unwrap();
    cluster.wait_until_running().unwrap();
    assert_doctor_passes(&shim);
    assert_eq!(
        months::rows(&mut Session::open(&port, &login).unwrap()),
        months::sums(115.0)
    );

    let kept = |shim: &Shim| {
        let cq = shim_cqs(shim).remove(0);
        (
            cq.sql,
            cq.next_execution,
            shim.run(&["changes", "m", "--json"]).unwrap(),
        )
    };
    let before = kept(&shim);
    assert!(before.2.contains("115"), "{before:?}");
    shim.stop().unwrap();
    let mut in_front = cluster
        .put_behind_shim(0, ShimOptions::new(BINARY))
        .unwrap();
    in_front.stop().unwrap();
    fs::remove_dir_all(in_front.data_dir()).unwrap();
    fs::rename(shim.data_dir(), in_front.data_dir()).unwrap();
    in_front.restart().unwrap();
    in_front.wait_for_open_gate().unwrap();
    assert_eq!(kept(&in_front), before);

    // The cluster now needs a shim there, if only one with an empty catalog.
    in_front.stop().unwrap();
    fs::rename(in_front.data_dir(), shim.data_dir()).unwrap();
    for one in [&mut in_front, &mut shim] {
        one.restart().unwrap();
        one.wait_for_open_gate().unwrap();
    }
    assert_eq!(kept(&shim), before);
}
