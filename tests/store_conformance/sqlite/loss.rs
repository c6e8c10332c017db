//! A file that is lost, before the shim starts or while it runs.

use std::fs;
use std::path::Path;
use std::process::Command;

use iotdb_cq_shim::internals::store::{Backend, SqliteBackend, StoreError};
use tempfile::TempDir;
use tokio::time::timeout;

use super::{copy_of_sample, file_in, read_entries};
use crate::contract::{Place, assert_says_how_to_go_on};
use crate::samples::{cluster, entries, fixture, format_2_contents, insert, only};
use crate::support::PATIENCE;

#[tokio::test]
async fn a_missing_file_that_held_cqs_is_not_made_anew() {
    let data_dir = TempDir::new().unwrap();
    let backend = SqliteBackend::new(data_dir.path(), true);
    assert_says_how_to_go_on(backend.bind(&cluster()).await);
    assert_says_how_to_go_on(backend.lead("test").await);
    assert_eq!(fs::read_dir(&data_dir).unwrap().count(), 0);

    fs::copy(fixture("format-2.sqlite"), file_in(&data_dir)).unwrap();
    let store = backend.lead("test").await.unwrap();
    assert_eq!(store.load().await.unwrap(), format_2_contents());
}

/// In another process, since closing the file here would drop SQLite's locks on it.
fn shell(data_dir: &Path, script: &str) {
    let mut sh = Command::new("sh");
    sh.args(["-ec", script]).current_dir(data_dir);
    assert!(
        sh.env("BACKUP", fixture("format-2.sqlite"))
            .status()
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn a_file_that_goes_under_a_running_shim_ends_the_term_for_good() {
    for (script, leaves_backup) in [
        ("rm catalog.sqlite", false),
        ("rm catalog.sqlite*", false),
        (r#"cp "$BACKUP" new; mv new catalog.sqlite"#, true),
        (r#"cp "$BACKUP" catalog.sqlite"#, true),
    ] {
        for is_idle in [false, true] {
            let (data_dir, all) = (TempDir::new().unwrap(), entries(2));
            let backend = data_dir.open().await;
            let store = backend.lead("test").await.unwrap();
            store.write(insert(&all[..1])).await.unwrap();
            shell(data_dir.path(), script);
            if is_idle {
                let cause = timeout(PATIENCE, store.deposed()).await.unwrap();
                assert!(cause.contains("To restore it"), "{cause}");
            }
            let outcome = store.write(insert(&all[1..])).await;
            assert!(
                matches!(outcome, Err(StoreError::Deposed(_))),
                "{script}: {outcome:?}"
            );
            assert!(!store.holds_lease());
            assert_says_how_to_go_on(backend.bind(&cluster()).await);
            assert_says_how_to_go_on(backend.lead("test").await);
            drop((store, backend));
            let backup = leaves_backup.then(|| fs::read(fixture("format-2.sqlite")).unwrap());
            assert!(fs::read(file_in(&data_dir)).ok() == backup, "{script}");
        }
    }
}

#[tokio::test]
async fn a_log_that_is_deleted_under_a_running_shim_loses_nothing() {
    let (data_dir, all) = (TempDir::new().unwrap(), entries(2));
    let store = data_dir.lead().await;
    store.write(insert(&all[..1])).await.unwrap();
    shell(data_dir.path(), "rm catalog.sqlite-wal");
    store.write(insert(&all[1..])).await.unwrap();
    // What a crash would leave.
    shell(
        data_dir.path(),
        "mkdir copy; cp catalog.sqlite catalog.sqlite-wal copy",
    );
    assert_eq!(
        data_dir.path().join("copy").lead().await.load().await,
        Ok(only(&all))
    );
}

#[tokio::test]
async fn a_reader_is_not_taken_for_a_replacement() {
    let data_dir = copy_of_sample("format-2.sqlite");
    let store = data_dir.lead().await;
    for cq in entries(3).chunks(1) {
        store.write(insert(cq)).await.unwrap();
        assert!(read_entries(data_dir.path()).contains(&cq[0]));
    }
}
