//! The samples of each format, and the migrations.

use std::fs;
use std::path::Path;

use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::cq::{BackfillState, PeriodState};
use iotdb_cq_shim::internals::store::{Binding, Contents, read_log_offline, read_offline};
use rusqlite::Connection;
use rusqlite::types::Value;
use serde_json::json;
use tempfile::TempDir;

use super::{copy_of_sample, file_in, run_sql};
use crate::contract::{Place, assert_failed};
use crate::current_format;
use crate::log_samples::{append_all, sample_log, whole_log};
use crate::samples::{
    assert_holds, cluster, fixture, format_1_contents, format_2_contents, remove, replaced_contents,
};

const FORMAT_1_ID: &str = "89b0bb6f-0cf6-4c56-990b-4425be30eb67";
const COPY: &str = "catalog.format-1.sqlite";

/// All that the old release reads.
fn dump_format_1(file: &Path) -> Vec<Value> {
    let sources = [
        "pragma_application_id",
        "pragma_user_version",
        "(SELECT sql FROM sqlite_schema)",
        "catalog",
        "definitions",
        "progress",
        "histories",
    ];
    dump(file, &sources)
}

fn dump(file: &Path, sources: &[&str]) -> Vec<Value> {
    let db = Connection::open(file).unwrap();
    let mut values = Vec::new();
    for source in sources {
        let mut select = db
            .prepare(&format!("SELECT * FROM {source} ORDER BY 1"))
            .unwrap();
        let columns = select.column_count();
        let mut rows = select.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            values.extend((0..columns).map(|at| row.get::<_, Value>(at).unwrap()));
        }
    }
    values
}

async fn migrated(sql: &str) -> Contents {
    let data_dir = copy_of_sample("format-1.sqlite");
    run_sql(&data_dir, sql);
    data_dir.lead().await.load().await.unwrap()
}

#[tokio::test]
async fn each_sample_opens_whole() {
    for (name, catalog_id, contents) in [
        ("format-1.sqlite", FORMAT_1_ID, format_1_contents()),
        (
            "format-2.sqlite",
            "0fa30239-1c22-402c-9672-aba220a9c1a2",
            format_2_contents(),
        ),
        (
            "format-2-replaced.sqlite",
            "2a9daf16-afc1-4cf3-8edd-ef35eb8d51aa",
            replaced_contents(),
        ),
    ] {
        let data_dir = copy_of_sample(name);
        let before = fs::read(file_in(&data_dir)).unwrap();
        assert_eq!(
            read_offline(data_dir.path()),
            Ok(Some((cluster(), contents.clone())))
        );
        assert!(fs::read(file_in(&data_dir)).unwrap() == before);
        assert!(!data_dir.path().join(COPY).exists());
        assert_holds(&data_dir, catalog_id, contents).await;
    }
}

#[tokio::test]
async fn the_migration_leaves_a_copy_to_go_back_with() {
    let data_dir = copy_of_sample("format-1.sqlite");
    let (file, copy) = (file_in(&data_dir), data_dir.path().join(COPY));
    let sample = dump_format_1(&file);
    assert_holds(&data_dir, FORMAT_1_ID, format_1_contents()).await;
    assert_eq!(dump_format_1(&copy), sample);
    // The old release refuses any number but 1.
    let version = |db: Connection| db.pragma_query_value(None, "user_version", |row| row.get(0));
    assert_eq!(version(Connection::open(&file).unwrap()), Ok(3));

    let gone_back = TempDir::new().unwrap();
    fs::copy(copy, file_in(&gone_back)).unwrap();
    assert_holds(&gone_back, FORMAT_1_ID, format_1_contents()).await;
}

#[tokio::test]
async fn a_migration_that_stops_at_any_step_changes_nothing_and_starts_again() {
    let data_dir = copy_of_sample("format-1.sqlite");
    let (file, copy) = (file_in(&data_dir), data_dir.path().join(COPY));
    let sample = dump_format_1(&file);
    let another = Binding {
        cluster_id: "another".into(),
        ..cluster()
    };
    assert!(data_dir.open().await.bind(&another).await.is_err());
    assert_eq!(dump_format_1(&file), sample);

    // No copy can be made.
    fs::create_dir(&copy).unwrap();
    assert_failed(data_dir.lead().await.load().await, "directory");
    fs::remove_dir(&copy).unwrap();
    assert_eq!(dump_format_1(&file), sample);

    // It stops after the old tables were dropped.
    run_sql(&data_dir, "CREATE TABLE history (in_the_way)");
    assert_failed(data_dir.lead().await.load().await, "already exists");
    run_sql(&data_dir, "DROP TABLE history");
    assert_eq!(dump_format_1(&file), sample);

    fs::write(data_dir.path().join(format!("{COPY}.draft")), "half a copy").unwrap();
    assert_holds(&data_dir, FORMAT_1_ID, format_1_contents()).await;
    assert_eq!(dump_format_1(&copy), sample);
}

#[tokio::test]
async fn a_cq_that_was_damaged_in_format_1_stays_reported_until_it_is_removed() {
    for (damage, cause) in [
        ("DELETE FROM progress", "progress is missing"),
        ("UPDATE definitions SET definition = '{}'", "missing field"),
    ] {
        let data_dir = copy_of_sample("format-1.sqlite");
        run_sql(&data_dir, &format!("{damage} WHERE id = 'monthly'"));
        let (_, offline) = read_offline(data_dir.path()).unwrap().unwrap();
        assert!(offline.damaged["monthly"].contains(cause), "{offline:?}");
        let store = data_dir.lead().await;
        assert_eq!(store.load().await, Ok(offline));
        store.write(remove("monthly")).await.unwrap();
        let mut expected = format_1_contents();
        expected.entries.remove(2);
        assert_eq!(store.load().await, Ok(expected));
    }
}

#[tokio::test]
async fn a_backfill_goes_on_where_it_was() {
    // `adopted` runs every 30 days from 1970, so ten windows lie in this range.
    const WINDOW: i64 = 2_592_000_000;
    let (from, to) = (-3 * WINDOW - 5, 7 * WINDOW + 5);
    for ((total, done, running), expected) in [
        ((10, 0, true), (-3 * WINDOW, 0, BackfillState::Running)),
        ((4, 1, true), (4 * WINDOW, 1, BackfillState::Running)),
        ((10, 9, false), (6 * WINDOW, 9, BackfillState::Interrupted)),
        ((10, 10, false), (to, 10, BackfillState::Finished)),
        ((20, 1, false), (from, 0, BackfillState::Interrupted)),
    ] {
        let old = json!({"from": from, "to": to, "total": total, "done": done, "running": running});
        let steering = json!({"after": [], "backfill": old});
        let sql = format!("UPDATE definitions SET steering = '{steering}' WHERE id = 'adopted'");
        let timeline = migrated(&sql).await.entries.remove(0).progress.timeline;
        let new = timeline.backfills()[0].clone();
        assert_eq!(
            (new.range(), new.total, new.force),
            (Timestamp(from)..Timestamp(to), total, false)
        );
        assert_eq!((new.at.0, new.done, new.state), expected);
    }
}

#[tokio::test]
async fn the_history_tells_which_periods_have_rows() {
    let runs = [
        ("scheduled", "succeeded", 10, 30),
        ("scheduled", "skipped", 20, 50),
        ("backfill", "succeeded", 0, 10),
        ("scheduled", "failed", 50, 60),
        ("refresh", "succeeded", 60, 65),
    ];
    let runs = json!(runs.map(|(kind, result, start, end)| json!({
        "kind": kind, "result": result, "start": start, "end": end,
        "windows": 1, "finished": end, "attempts": 1, "duration_ms": 1,
    })));
    let contents = migrated(&format!(
        "INSERT INTO histories VALUES ('adopted', '{runs}')"
    ))
    .await;
    let periods = contents.entries[0].progress.timeline.states().iter();
    assert_eq!(
        Vec::from_iter(periods.map(|(range, state)| (range.start.0, range.end.0, state))),
        [
            (0, 30, PeriodState::Done),
            (30, 50, PeriodState::Acknowledged)
        ]
    );
}

#[tokio::test]
async fn the_format_3_sample_opens_whole() {
    if current_format::is_to_be_written() {
        let (data_dir, sample) = (TempDir::new().unwrap(), fixture("format-3.sqlite"));
        current_format::write_sample(&data_dir).await;
        fs::remove_file(&sample).ok();
        run_sql(&data_dir, &format!("VACUUM INTO '{}'", sample.display()));
    }
    let data_dir = copy_of_sample("format-3.sqlite");
    let offline = (cluster(), current_format::format_3_contents());
    assert_eq!(read_offline(data_dir.path()), Ok(Some(offline)));
    current_format::assert_holds_sample(&data_dir).await;
    let online = data_dir.lead().await.log().export(None).await;
    assert_eq!(read_log_offline(data_dir.path(), None), online);
}

#[tokio::test]
async fn format_2_keeps_its_parts_and_leaves_a_copy_even_after_a_failed_attempt() {
    let data_dir = copy_of_sample("format-2.sqlite");
    let (file, copy) = (file_in(&data_dir), "catalog.format-2.sqlite");
    let parts = |file: &Path| dump(file, &["catalog", "cq", "progress", "history"]);
    let version = |file: &Path| dump(file, &["pragma_user_version"]);
    let sample = parts(&file);
    assert_eq!(
        read_log_offline(data_dir.path(), None),
        Ok(Default::default())
    );

    // It stops after the first of the new tables.
    run_sql(&data_dir, "CREATE TABLE log_page (in_the_way)");
    assert_failed(data_dir.lead().await.load().await, "already exists");
    run_sql(&data_dir, "DROP TABLE log_page");
    assert_eq!(version(&file), [Value::Integer(2)]);

    let store = data_dir.lead().await;
    append_all(&*store, &sample_log()).await;
    assert_eq!(whole_log(&*store).await, sample_log());
    // Release 0.2.0 refuses any number above 2.
    assert_eq!(version(&file), [Value::Integer(3)]);
    assert_eq!(parts(&file), sample);
    let copy = data_dir.path().join(copy);
    assert_eq!(version(&copy), [Value::Integer(2)]);
    assert_eq!(parts(&copy), sample);
}
