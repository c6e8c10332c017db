//! A SQLite file that has lost a block, wherever that is, a bit, or its log.

use std::fs;
use std::process::Command;

use iotdb_cq_shim::internals::store::{Backend, SqliteBackend, read_offline};
use rusqlite::Connection;
use tempfile::TempDir;

use super::{file_in, read_entries};
use crate::contract::Place;
use crate::log_samples::{append_all, restatement};
use crate::samples::{cluster, entries, insert, only, remove, step};
use crate::support::wait_until;

const BLOCK_BYTES: usize = 4_096;

#[tokio::test]
async fn a_lost_block_is_reported_or_loses_nothing() {
    let (data_dir, all) = (TempDir::new().unwrap(), entries(100));
    let backend = SqliteBackend::new(data_dir.path(), false);
    backend.bind(&cluster()).await.unwrap();
    let store = backend.lead("test").await.unwrap();
    store.write(insert(&all)).await.unwrap();
    drop((store, backend));
    let sound = fs::read(data_dir.path().join("catalog.sqlite")).unwrap();
    let whole = Some((cluster(), only(&all)));
    let read = |file: &[u8]| {
        let copy = TempDir::new().unwrap();
        fs::write(copy.path().join("catalog.sqlite"), file).unwrap();
        read_offline(copy.path())
    };
    assert!(read(&sound).unwrap() == whole);

    let mut reported = 0;
    for start in (0..sound.len()).step_by(BLOCK_BYTES) {
        let filled = |byte| {
            let mut file = sound.clone();
            file[start..start + BLOCK_BYTES].fill(byte);
            file
        };
        for file in [filled(0), filled(0xff), sound[..start].to_vec()] {
            match read(&file) {
                Ok(catalog) if catalog == whole => {}
                Ok(catalog) => {
                    let (_, contents) = catalog.expect("it was taken for a new catalog");
                    for cq in &all {
                        let is_reported = contents.damaged.contains_key(&cq.definition.id);
                        assert!(
                            is_reported || contents.entries.contains(cq),
                            "damage at {start} went unseen"
                        );
                    }
                    reported += 1;
                }
                Err(_) => reported += 1,
            }
        }
    }
    assert!(reported > 2 * sound.len() / BLOCK_BYTES);
}

/// An id is in two tables and an index, whose order a flipped bit upsets.
#[tokio::test]
async fn a_flipped_bit_in_an_id_stops_no_other_cq() {
    const ID: &[u8] = b"cq000004";
    let (data_dir, all) = (TempDir::new().unwrap(), entries(9));
    data_dir.lead().await.write(insert(&all)).await.unwrap();
    let sound = fs::read(file_in(&data_dir)).unwrap();
    let places = (0..sound.len()).filter(|&at| sound[at..].starts_with(ID));
    let mut reported = 0;
    // To another CQ's id, to ids that sort first and last, and out of UTF-8.
    let flips = [(7, 1), (0, 2), (0, 16), (3, 128)];
    for (at, (byte, bit)) in places.flat_map(|at| flips.map(|flip| (at, flip))) {
        let (copy, mut file) = (TempDir::new().unwrap(), sound.clone());
        file[at + byte] ^= bit;
        fs::write(file_in(&copy), file).unwrap();
        let store = copy.lead().await;
        let mut loaded = store.load().await.unwrap();
        let mut expected = all.clone();
        if loaded.damaged.contains_key("cq000004") {
            expected.remove(4);
            reported += 1;
        }
        assert_eq!(loaded.entries, expected, "at {at}");
        for id in loaded.damaged.keys() {
            store.write(remove(id)).await.unwrap();
        }
        store.write(step(&mut loaded.entries)).await.unwrap();
        assert_eq!(
            store.load().await.unwrap(),
            only(&loaded.entries),
            "at {at}"
        );
    }
    assert!(reported >= 4 * flips.len());
}

/// SQLite takes a damaged frame of the log for the end of it, and says nothing.
#[tokio::test(flavor = "multi_thread")]
async fn cqs_soon_outlast_the_loss_of_the_log() {
    let (data_dir, all) = (TempDir::new().unwrap(), entries(3));
    let backend = SqliteBackend::new(data_dir.path(), false);
    backend.bind(&cluster()).await.unwrap();
    let store = backend.lead("test").await.unwrap();
    let log = data_dir.path().join("catalog.sqlite-wal");
    let without_log = || {
        wait_until("an empty log", || fs::metadata(&log).unwrap().len() == 0);
        // By another process, since closing the file here would drop SQLite's locks on it.
        let copy = TempDir::new().unwrap();
        let mut cp = Command::new("cp");
        cp.arg(data_dir.path().join("catalog.sqlite"))
            .arg(copy.path());
        assert!(cp.status().unwrap().success());
        read_entries(copy.path())
    };

    store.write(insert(&all)).await.unwrap();
    assert_eq!(without_log(), all);
    store.write(remove("cq000000")).await.unwrap();
    assert_eq!(without_log(), all[1..]);
}

#[tokio::test]
async fn a_lost_block_of_the_change_log_stops_no_cq_and_costs_only_its_pages() {
    let (data_dir, all) = (TempDir::new().unwrap(), entries(2));
    let log = Vec::from_iter((1..=40).map(|n| restatement("cq", n, 2, 0..10)));
    let store = data_dir.lead().await;
    store.write(insert(&all)).await.unwrap();
    append_all(&*store, &log).await;
    drop(store);
    let sound = fs::read(file_in(&data_dir)).unwrap();
    let db = Connection::open(file_in(&data_dir)).unwrap();
    let leaves = "SELECT pageno, name FROM dbstat WHERE name LIKE 'log%' AND pagetype = 'leaf'";
    let mut leaves = db.prepare(leaves).unwrap();
    let leaves = leaves.query_map([], |row| {
        Ok((row.get::<_, u32>(0)?, row.get::<_, String>(1)?))
    });
    let leaves = Vec::from_iter(leaves.unwrap().map(Result::unwrap));
    assert!(leaves.len() > 8, "{leaves:?}");
    for (block, table) in leaves {
        let (copy, mut file) = (TempDir::new().unwrap(), sound.clone());
        file[(block as usize - 1) * BLOCK_BYTES..][..BLOCK_BYTES].fill(0xff);
        fs::write(file_in(&copy), file).unwrap();
        let store = copy.lead().await;
        let loaded = store.load().await.unwrap();
        assert_eq!((&loaded.entries, loaded.last_revision), (&all, 40));
        let page = store.log().read(Default::default()).await.unwrap();
        assert!(page.entries.iter().all(|entry| log.contains(entry)));
        assert_eq!(page.entries.len() + page.damaged.len(), 40, "{table}");
        let lost = if table == "log_page" { 1..10 } else { 0..1 };
        assert!(lost.contains(&page.damaged.len()), "{table}: {page:?}");
        assert_eq!(store.log().export(None).await.unwrap().pages.len(), 40);
    }
}
