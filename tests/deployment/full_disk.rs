//! A DataNode whose disk fills under an open file. Its flush drops the rows, and answers 200.

use std::fs::{self, File};
use std::io;

use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::iotdb::NodeState;
use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Session, iotdb_jars};

use crate::intercept::intercept;
use crate::network::isolated;
use crate::operator::shim_cqs;
use crate::support::asker::Asker;
use crate::support::stand_in::{HOUR_MS, Running, at};
use crate::support::{wait_for, wait_until};
use crate::workload::session;

const HOURS: i64 = 600;

/// They don't compress, so their rows can't fit into the last page of the open file.
fn readings() -> Vec<(i64, i64)> {
    let (start, mut random) = (at("2024-02-01"), fastrand::Rng::with_seed(1));
    let reading = |hour| (start + hour * HOUR_MS, random.i64(0..1 << 50));
    (0..HOURS).map(reading).collect()
}

fn rows(session: &mut Session) -> Vec<(i64, i64)> {
    // A region takes a moment to open after a start.
    let rows = wait_for("the rows", || {
        session.execute("SELECT total FROM root.out.hours").ok()
    });
    let pairs = rows.iter().map(|row| (row.time, row.values[0].number()));
    pairs
        .map(|(time, sum)| (time, sum.unwrap() as i64))
        .collect()
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_flush_on_a_full_disk_is_not_trusted_and_its_rows_come_back() {
    let _turn = crate::one_cluster_at_a_time();
    // Maven can't fetch them from inside.
    iotdb_jars().unwrap();
    isolated(|network| {
        let folder = tempfile::tempdir().unwrap();
        let disk = folder.path().display();
        network.shell(&format!("mount -t tmpfs -o size=8m data {disk}"));
        let options = ClusterOptions {
            properties: vec![
                format!("dn_data_dirs={disk}/data"),
                // So it is the flush that finds the disk full, and no periodic check.
                "disk_space_warning_threshold=0".to_owned(),
            ],
            ..ClusterOptions::default()
        };
        let mut cluster = Cluster::start(&options).unwrap();
        let mut shim = intercept(cluster.config_nodes[0].registered());
        shim.wait_for_open_gate().unwrap();
        let mut client = session(&cluster, "UTC");
        client.insert("root.plant.meter", readings()).unwrap();
        client.execute("FLUSH").unwrap();
        // No live window falls due during the test.
        let create = "CREATE CQ hours RESAMPLE EVERY 1h BOUNDARY 2100-01-01T00:00:00 BEGIN \
                      SELECT sum(s), avg(s), max_value(s) INTO root.out.hours(total, mean, peak) \
                      FROM root.plant.meter GROUP BY(1h) END";
        client.execute(create).unwrap();
        // This opens the file that the rows will go to.
        (client.insert("root.out.other", [(at("2024-02-01"), 1)])).unwrap();
        let filler = folder.path().join("filler");
        let filled = io::copy(&mut io::repeat(1), &mut File::create(&filler).unwrap());
        assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);

        let range = ["--from", "2024-02-01", "--to", "2024-02-26"];
        let mut backfill = Running::spawn(shim.command(&["backfill", "hours"]).args(range));
        wait_until("the CQ not to be ok", || {
            assert_eq!(backfill.process.exit_status(), None, "{}", shim.log());
            shim_cqs(&shim)[0].health == Health::Failing
        });
        let log = shim.log();
        assert!(log.contains("was ReadOnly after the flush"), "{log}");
        assert_eq!(rows(&mut client), []);
        assert_eq!(backfill.process.exit_status(), None, "{log}");

        // Once it is listed as ReadOnly, it must not fail the flushes of the other replicas' rows.
        let is_listed = cluster.wait_for("it is not listed as ReadOnly", |members| {
            matches!(members.data_nodes[0].status, NodeState::ReadOnly(_))
        });
        is_listed.unwrap();
        let flushed = Asker::start(cluster.config_nodes[0].registered()).flush(&["root.out"]);
        assert_eq!(flushed, Ok(()));

        cluster.data_nodes[0].kill();
        fs::remove_file(filler).unwrap();
        cluster.data_nodes[0].start().unwrap();
        backfill.output(0);
        assert_eq!(rows(&mut session(&cluster, "UTC")), readings());
        assert_eq!(shim_cqs(&shim)[0].health, Health::Ok);
        drop(cluster);
        network.shell(&format!("umount --lazy {disk}"));
    });
}
