//! The contract on SQLite, and what files and disks can do to it.

mod damage;
mod formats;
mod loss;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use iotdb_cq_shim::internals::cq::Entry;
use iotdb_cq_shim::internals::store::{
    Backend, DataDirLock, LockError, SqliteBackend, StoreError, read_offline,
};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::child::{self, Child};
use crate::contract::{Place, assert_failed};
use crate::log::LogCells;
use crate::parts::Parts;
use crate::samples::{self, cluster, entries, entry, insert, only, step};

impl Place for Path {
    async fn open(&self) -> Arc<dyn Backend> {
        Arc::new(SqliteBackend::new(self, false))
    }
}

impl Place for TempDir {
    async fn open(&self) -> Arc<dyn Backend> {
        self.path().open().await
    }
}

impl Parts for TempDir {
    async fn part(&self, part: &str, id: &str) -> String {
        let sql = format!("SELECT part FROM {part} WHERE id = ?1");
        let db = Connection::open(file_in(self)).unwrap();
        db.query_one(&sql, [id], |row| row.get(0)).unwrap()
    }

    async fn set_part(&self, part: &str, id: &str, value: Option<String>) {
        let db = Connection::open(file_in(self)).unwrap();
        let changed = match value {
            Some(value) => db.execute(
                &format!("UPDATE {part} SET part = ?2 WHERE id = ?1"),
                [id, &value],
            ),
            None => db.execute(&format!("DELETE FROM {part} WHERE id = ?1"), [id]),
        };
        assert_eq!(changed, Ok(1));
    }
}

impl LogCells for TempDir {
    async fn change_cell(&self, column: &str, number: Option<u64>, change: fn(&mut Vec<u8>)) {
        let db = Connection::open(file_in(self)).unwrap();
        let row = format!("WHERE rowid = {}", number.unwrap_or(1));
        let select = format!("SELECT CAST({column} AS BLOB) FROM log_{column} {row}");
        let mut bytes = db.query_one(&select, [], |row| row.get(0)).unwrap();
        change(&mut bytes);
        let kind = if column == "page" { "BLOB" } else { "TEXT" };
        let update = format!("UPDATE log_{column} SET {column} = CAST(?1 AS {kind}) {row}");
        assert_eq!(db.execute(&update, [bytes]), Ok(1));
    }
}

contract_tests!(on TempDir::new().unwrap());

fn file_in(data_dir: &TempDir) -> PathBuf {
    data_dir.path().join("catalog.sqlite")
}

fn copy_of_sample(name: &str) -> TempDir {
    let data_dir = TempDir::new().unwrap();
    fs::copy(samples::fixture(name), file_in(&data_dir)).unwrap();
    data_dir
}

fn run_sql(data_dir: &TempDir, sql: &str) {
    Connection::open(file_in(data_dir))
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

fn read_entries(data_dir: &Path) -> Vec<Entry> {
    read_offline(data_dir).unwrap().unwrap().1.entries
}

#[tokio::test]
async fn reading_offline_creates_nothing_and_sees_a_running_shims_writes() {
    let data_dir = TempDir::new().unwrap();
    assert_eq!(read_offline(&data_dir.path().join("missing")), Ok(None));
    assert_eq!(read_offline(data_dir.path()), Ok(None));
    assert_eq!(fs::read_dir(&data_dir).unwrap().count(), 0);

    let backend = data_dir.open().await;
    assert_eq!(read_offline(data_dir.path()), Ok(None));
    backend.bind(&cluster()).await.unwrap();
    let all = entries(3);
    backend
        .lead("test")
        .await
        .unwrap()
        .write(insert(&all))
        .await
        .unwrap();
    assert_eq!(
        read_offline(data_dir.path()),
        Ok(Some((cluster(), only(&all))))
    );
}

#[tokio::test]
async fn a_newer_or_foreign_file_is_refused_and_left_untouched() {
    let (newer, foreign, text) = (
        copy_of_sample("format-2.sqlite"),
        TempDir::new().unwrap(),
        copy_of_sample("format-2.sqlite"),
    );
    run_sql(&newer, "PRAGMA user_version = 4");
    run_sql(&foreign, "CREATE TABLE recipes (name)");
    fs::write(file_in(&text), "not a database\n".repeat(100)).unwrap();
    for (data_dir, cause) in [
        (newer, "has format 4"),
        (foreign, "not a cq-shim catalog"),
        (text, "not a cq-shim catalog"),
    ] {
        let before = fs::read(file_in(&data_dir)).unwrap();
        let path = data_dir.path();
        let led = async {
            SqliteBackend::new(path, false)
                .lead("shim")
                .await?
                .load()
                .await
        };
        for refusal in [led.await.err(), read_offline(path).err()] {
            let named =
                matches!(&refusal, Some(StoreError::Mismatch(text)) if text.contains(cause));
            assert!(named, "{refusal:?}");
        }
        assert!(fs::read(file_in(&data_dir)).unwrap() == before);
    }
}

#[tokio::test]
async fn damage_is_reported_and_never_taken_for_an_empty_catalog() {
    let damages: [(fn(&TempDir), _); 3] = [
        (
            |at| fs::write(file_in(at), "").unwrap(),
            "the file is empty",
        ),
        (
            |at| fs::rename(file_in(at), at.path().join("catalog.sqlite-wal")).unwrap(),
            "only its log",
        ),
        (
            |at| fs::write(file_in(at), &fs::read(file_in(at)).unwrap()[..6000]).unwrap(),
            "malformed",
        ),
    ];
    for (damage, cause) in damages {
        let data_dir = copy_of_sample("format-2.sqlite");
        damage(&data_dir);
        assert_failed(data_dir.lead().await.load().await, cause);
        assert_failed(read_offline(data_dir.path()), cause);
    }
}

#[tokio::test]
async fn a_progress_write_leaves_the_definition_alone() {
    let data_dir = TempDir::new().unwrap();
    let store = data_dir.lead().await;
    let mut all = entries(20);
    for entry in &mut all {
        entry.definition.sql += &" ".repeat(50_000);
    }
    store.write(insert(&all)).await.unwrap();
    let log_bytes = || {
        fs::metadata(data_dir.path().join("catalog.sqlite-wal"))
            .unwrap()
            .len()
    };
    let before = log_bytes();
    store.write(step(&mut all)).await.unwrap();
    let one_page_and_its_header = 4096 + 24;
    assert_eq!(log_bytes() - before, one_page_and_its_header);
}

#[tokio::test]
async fn kill_9_frees_the_lock_and_loses_no_acknowledged_write() {
    const BATCH: usize = 50;
    if let Some(data_dir) = child::argument() {
        let _lock = DataDirLock::acquire(data_dir.as_ref()).unwrap();
        let store = Path::new(&data_dir).lead().await;
        for (number, batch) in (1..).zip(entries(1000 * BATCH).chunks(BATCH)) {
            store.write(insert(batch)).await.unwrap();
            child::report(number * BATCH);
        }
        std::future::pending().await
    }
    let data_dir = TempDir::new().unwrap();
    let mut shim = Child::spawn(&[], data_dir.path().to_str().unwrap());
    let mut acknowledged = (0..5).filter_map(|_| shim.next_report()).last().unwrap();
    let second = DataDirLock::acquire(data_dir.path());
    assert!(matches!(second, Err(LockError::Held(_))), "{second:?}");
    shim.process.kill();
    while let Some(later) = shim.next_report() {
        acknowledged = later;
    }

    let _lock = DataDirLock::acquire(data_dir.path()).unwrap();
    let stored = data_dir.lead().await.load().await.unwrap().entries.len();
    assert!(
        stored >= acknowledged.parse().unwrap(),
        "{stored} < {acknowledged}"
    );
    assert_eq!(stored % BATCH, 0);
}

#[tokio::test]
#[ignore = "needs unshare and mount, for a small disk in a namespace of its own"]
async fn a_full_or_read_only_disk_fails_writes_until_it_is_mended() {
    let Some(disk) = child::argument() else {
        let disk = TempDir::new().unwrap();
        let unshare = ["unshare", "--map-root-user", "--mount"];
        let mut child = Child::spawn(&unshare, disk.path().to_str().unwrap());
        child.assert_passes();
        return assert_eq!(child.next_report().unwrap(), "done");
    };
    let mount = |options| {
        let flags = ["-t", "tmpfs", "-o", options, "tmpfs", &disk];
        assert!(
            Command::new("mount")
                .args(flags)
                .status()
                .unwrap()
                .success()
        );
    };
    let disk = Path::new(&disk);
    let fill = || fs::write(disk.join("ballast"), vec![1; 2 << 20]).unwrap_err();
    let make_room = || fs::remove_file(disk.join("ballast")).unwrap();
    mount("size=1m");

    // Full from the very start.
    fill();
    let lock = DataDirLock::acquire(disk).unwrap();
    let backend = disk.open().await;
    assert_failed(backend.bind(&cluster()).await, "disk is full");
    make_room();
    backend.bind(&cluster()).await.unwrap();

    // Full while running.
    let store = backend.lead("test").await.unwrap();
    let mut all = entries(10);
    store.write(insert(&all)).await.unwrap();
    fill();
    assert_failed(store.write(insert(&[entry("late")])).await, "disk is full");
    assert_failed(
        store.write(step(&mut [all[0].clone()])).await,
        "disk is full",
    );
    assert_eq!(store.load().await.unwrap(), only(&all));
    make_room();
    assert_eq!(store.write(step(&mut all[..1])).await, Ok(()));
    drop((store, backend, lock));

    // Full, then read-only, at a restart.
    type Action<'a> = &'a dyn Fn();
    let troubles: [(Action, Action, _); 2] = [
        (&|| drop(fill()), &make_room, "No space left"),
        (
            &|| mount("remount,ro"),
            &|| mount("remount,rw"),
            "Read-only file system",
        ),
    ];
    for (cause_trouble, fix, cause) in troubles {
        cause_trouble();
        let store = disk.lead().await;
        let advance = step(&mut all[..1]);
        assert_failed(store.write(advance.clone()).await, cause);
        fix();
        assert_eq!(store.write(advance).await, Ok(()));
        assert_eq!(store.load().await.unwrap(), only(&all));
    }
    child::report("done");
}
