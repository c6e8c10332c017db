//! A `catalog.sqlite` that is lost, or that the last release wrote.

use std::fs;

use iotdb_cq_shim::internals::engine::Health;

use crate::assert_says;
use crate::backups::Backup;
use crate::doctor::failures;
use crate::lifecycle::assert_only_relays;
use crate::support::stand_in::*;
use crate::support::wait_until;

const FILES: [&str; 3] = ["catalog.sqlite", "catalog.sqlite-wal", "catalog.sqlite-shm"];

fn delete(shim: &Shim, names: &[&str]) {
    for name in names {
        fs::remove_file(shim.process.data_dir().join(name)).ok();
    }
}

fn with_one_cq() -> (Rig, Shim) {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    let memory = shim.process.data_dir().join("cluster.json");
    wait_until("the CQ to be remembered", || {
        fs::read_to_string(&memory).is_ok_and(|json| json.contains(r#""catalog_is_empty": false"#))
    });
    (rig, shim)
}

#[track_caller]
fn assert_lost(shim: &Shim, how: &str) {
    assert_only_relays(shim, how);
    let finding = &failures(shim)["store"];
    assert_says(finding, "To restore it");
    assert_says(finding, "To start empty");
    assert!(!shim.process.data_dir().join(FILES[0]).exists());
}

#[test]
fn a_lost_one_takes_no_cq_until_it_is_put_back() {
    let (rig, mut shim) = with_one_cq();
    assert!(shim.process.stop().unwrap().success());
    let file = shim.process.data_dir().join(FILES[0]);
    let copy = fs::read(&file).unwrap();
    delete(&shim, &FILES);
    // The first start must leave what tells the second of the loss.
    for _ in 0..2 {
        shim.process.restart().unwrap();
        assert_lost(&shim, "is missing, and it held CQs");
        assert!(shim.process.stop().unwrap().success());
    }
    fs::write(file, copy).unwrap();
    rig.clock.set(at("2024-03-02"));
    shim.restart();
    assert_eq!(rig.settled_windows("cq", &shim), months(1..3));
}

#[test]
fn one_that_is_deleted_under_the_shim_takes_no_cq_until_it_starts_empty() {
    let (rig, mut shim) = with_one_cq();
    let backup = Backup::of(&shim, &[]);
    delete(&shim, &FILES);
    assert!(!shim.try_create(monthly("new")).unwrap().is_success());
    assert_lost(&shim, "was deleted or replaced while the shim ran");

    assert!(shim.process.stop().unwrap().success());
    delete(&shim, &["cluster.json"]);
    shim.restart();
    assert!(shim.owned().is_empty());
    shim.succeeds(&backup.import());
    rig.clock.set(at("2024-03-02"));
    assert_eq!(rig.settled_windows("cq", &shim), months(1..3));
}

#[test]
fn one_of_format_1_is_migrated_and_its_cqs_run_on() {
    let rig = Rig::new(1, 1);
    rig.config_nodes.raft().cluster.id = "6f1d2c3b-sample-cluster".to_owned();
    let mut shim = rig.leading_shim(&[]);
    assert!(shim.process.stop().unwrap().success());
    delete(&shim, &FILES);
    let data_dir = shim.process.data_dir();
    let sample = include_bytes!("../../compat-fixtures/stores/format-1.sqlite");
    fs::write(data_dir.join(FILES[0]), sample).unwrap();

    let first = |month| at(&format!("2024-{month:02}-01T00:00:00+08:00"));
    for month in [4, 5] {
        rig.clock.set(first(month) + HOUR_MS);
        shim.restart();
        let expected = Vec::from_iter((2..month).map(|month| (first(month), first(month + 1))));
        assert_eq!(rig.settled_windows("monthly", &shim), expected);
        assert_eq!(rig.data_nodes.calls().len(), expected.len());
        assert_eq!(shim.owned().len(), 4);
        assert_eq!(shim.cq("monthly").health, Health::Ok);
        assert_eq!(shim.cq("month_end").health, Health::Paused);
        assert!(shim.process.stop().unwrap().success());
    }
    let format = |name| {
        let catalog = rusqlite::Connection::open(data_dir.join(name)).unwrap();
        catalog.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))
    };
    assert_eq!(format(FILES[0]), Ok(3));
    assert_eq!(format("catalog.format-1.sqlite"), Ok(1));
}
