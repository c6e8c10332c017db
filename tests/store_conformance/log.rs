//! What every store must do with the change log.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::cq::{LogEntry, RowPeriods, TimeRange, Value, ValueChange};
use iotdb_cq_shim::internals::store::{LOG_BYTES_MAX, Log, LogQuery, MemoryLog, Store, StoreError};

use crate::contract::{Place, assert_failed};
use crate::log_samples::{
    append_all, hours, plain_run, read_all, restatement, sample_log, whole_log,
};
use crate::samples::{entries, insert, only, remove, step};

/// Goes past the store. A column is `head`, `page` or, without a number, `totals`.
pub trait LogCells: Place {
    async fn change_cell(&self, column: &str, number: Option<u64>, change: fn(&mut Vec<u8>));
}

/// Every value with its period, whichever entry it is in.
fn flattened(entries: &[LogEntry]) -> BTreeMap<(&str, Timestamp), (&ValueChange, &TimeRange)> {
    let mut values = BTreeMap::new();
    for entry in entries {
        let periods = RowPeriods::new(entry);
        for one in &entry.series {
            for change in &one.changes {
                assert!(entry.periods.contains(&change.time));
                let key = (one.series.as_str(), change.time);
                assert!(
                    values
                        .insert(key, (change, periods.of(change.time)))
                        .is_none()
                );
            }
        }
    }
    values
}

async fn revisions(store: &dyn Store, query: LogQuery) -> Vec<u64> {
    let entries = read_all(store, query).await;
    entries.iter().map(|entry| entry.origin.revision).collect()
}

pub async fn the_log_outlives_its_cq_and_its_term(place: &impl Place) {
    let store = place.lead().await;
    store.write(insert(&entries(1))).await.unwrap();
    let mut log = sample_log();
    log.push(restatement("cq000000", 20, 2, 0..3));
    log.push(plain_run("cq000000", 9, hours(0, 1)));
    append_all(&*store, &log).await;
    store.write(remove("cq000000")).await.unwrap();
    let usage = store.log_usage();
    assert!(usage.bytes > 0 && usage.bytes_max == LOG_BYTES_MAX);
    store.resign().await;
    let late = store.log().append(plain_run("late", 99, hours(0, 1))).await;
    assert!(matches!(late, Err(StoreError::Deposed(_))), "{late:?}");

    let store = place.lead().await;
    assert_eq!(store.load().await.unwrap().last_revision, 20);
    assert_eq!(store.log_usage(), usage);
    assert_eq!(whole_log(&*store).await, log);
}

pub async fn floats_come_back_bit_for_bit(place: &impl Place) {
    let bits = [0x7ff8_0000_dead_beef, 0xfff0_0000_0000_0001, 1 << 63, 1];
    let mut entry = restatement("cq", 1, 1, 0..4);
    for (change, bits) in entry.series[0].changes.iter_mut().zip(bits) {
        change.old = Value::Float(f64::from_bits(bits));
    }
    let store = place.lead().await;
    store.log().append(entry).await.unwrap();
    let read = whole_log(&*store).await.remove(0).series.remove(0).changes;
    let read = read.iter().map(|one| one.old.number().unwrap().to_bits());
    assert_eq!(Vec::from_iter(read), bits);
}

pub async fn a_search_finds_a_cq_a_revision_and_periods(place: &impl Place) {
    let store = place.lead().await;
    let log = [("a", 1, 0), ("b", 1, 0), ("a", 2, 10), ("a", 3, 20)];
    let log = log.map(|(cq, revision, hour)| plain_run(cq, revision, hours(hour, hour + 10)));
    append_all(&*store, &log).await;
    for (cq, revision, periods, expected) in [
        (None, None, hours(0, 99), &[1, 1, 2, 3][..]),
        (Some("a"), None, hours(0, 99), &[1, 2, 3]),
        (None, Some(1), hours(0, 99), &[1, 1]),
        (Some("a"), None, hours(10, 20), &[2]),
        (Some("a"), None, hours(9, 21), &[1, 2, 3]),
        (Some("b"), Some(2), hours(0, 99), &[]),
    ] {
        let query = LogQuery {
            cq: cq.map(Into::into),
            revision,
            periods,
            after: None,
            adjustments: false,
        };
        assert_eq!(revisions(&*store, query).await, expected);
    }
}

pub async fn a_large_entry_is_split_and_read_in_parts(place: &impl Place) {
    let store = place.lead().await;
    // Many times; one time with more series than a page takes; values that don't compress.
    let mut blobs = restatement("blobs", 3, 2, 0..4);
    for change in blobs.series.iter_mut().flat_map(|one| &mut one.changes) {
        change.old = Value::Bytes((0..400_000).map(|_| fastrand::u8(..)).collect());
    }
    let large = [
        restatement("long", 1, 200, 0..600),
        restatement("wide", 2, 60_000, 5..6),
        blobs,
    ];
    append_all(&*store, &large).await;
    for entry in large {
        let query = LogQuery {
            cq: Some(entry.cq.clone()),
            ..LogQuery::default()
        };
        assert!(
            store
                .log()
                .read(query.clone())
                .await
                .unwrap()
                .next
                .is_some()
        );
        let parts = read_all(&*store, query).await;
        let ends = (parts[0].periods.start, parts.last().unwrap().periods.end);
        assert_eq!(ends.0..ends.1, entry.periods);
        assert!(parts.is_sorted_by(|a, b| a.periods.end >= b.periods.start));
        assert!(flattened(&parts) == flattened(&[entry]));
    }
    let one_hour = LogQuery {
        periods: hours(300, 301),
        ..LogQuery::default()
    };
    assert_eq!(revisions(&*store, one_hour).await, [1]);

    let (mut huge, usage) = (restatement("huge", 4, 1, 0..2), store.log_usage());
    huge.series[0].changes[1].old = Value::Bytes((0..1 << 20).map(|_| fastrand::u8(..)).collect());
    assert_failed(store.log().append(huge).await, "root.bills.meter00000.cost");
    assert_eq!(store.log_usage(), usage);
}

pub async fn appends_go_beside_writes_and_each_other(place: &impl Place) {
    let (store, mut all) = (place.lead().await, entries(3));
    store.write(insert(&all)).await.unwrap();
    let appends = (1..=250).map(|n| store.log().append(plain_run("cq", n, hours(0, 1))));
    let writes = async {
        for _ in 0..20 {
            store.write(step(&mut all)).await.unwrap();
        }
    };
    let (appended, ()) = tokio::join!(join_all(appends), writes);
    assert!(appended.iter().all(Result::is_ok));
    store.resign().await;

    let store = place.lead().await;
    assert_eq!(store.load().await.unwrap().entries, all);
    let mut found = revisions(&*store, LogQuery::default()).await;
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter(1..=250));
}

pub async fn an_append_that_is_given_up_leaves_the_term_whole(place: &impl Place) {
    let store = place.lead().await;
    store.load().await.unwrap();
    for revision in 1..=20 {
        let append = store
            .log()
            .append(plain_run("given up", revision, hours(0, 1)));
        futures_util::FutureExt::now_or_never(append);
        append_all(&*store, &[plain_run("kept", revision, hours(0, 1))]).await;
    }
    let kept = LogQuery {
        cq: Some("kept".into()),
        ..LogQuery::default()
    };
    assert_eq!(revisions(&*store, kept).await, Vec::from_iter(1..=20));
}

pub async fn a_trim_removes_whole_revisions_and_keeps_the_last_number(place: &impl Place) {
    let store = place.lead().await;
    let mut log = Vec::from_iter((1..=130).map(|n| restatement("a", n, 2, 0..1)));
    log.push(restatement("b", 5, 1, 0..1));
    log.push(LogEntry {
        at: Timestamp(500),
        ..restatement("a", 7, 2, 1..2)
    });
    append_all(&*store, &log).await;
    let before = store.log_usage().bytes;
    let trimmed = store.log().trim(Some("a"), Timestamp(130)).await.unwrap();
    assert_eq!((trimmed.entries, trimmed.values), (128, 256));
    assert_eq!(store.log_usage().bytes, before - trimmed.bytes);
    store.resign().await;

    let store = place.lead().await;
    assert_eq!(
        revisions(&*store, LogQuery::default()).await,
        [7, 130, 5, 7]
    );
    store.log().trim(None, Timestamp(501)).await.unwrap();
    store.resign().await;

    let store = place.lead().await;
    assert_eq!(store.load().await.unwrap().last_revision, 130);
    assert_eq!(store.log_usage().bytes, 0);
    assert_eq!(whole_log(&*store).await, []);
}

pub async fn an_import_adds_only_the_pages_that_the_log_lacks(place: &impl Place) {
    let (source, store) = (Log::new(MemoryLog::default()), place.lead().await);
    let mut log = sample_log();
    for entry in &log {
        source.append(entry.clone()).await.unwrap();
    }
    let mut batch = source.export(None).await.unwrap();
    batch.last_revision = 40;
    let mut first_half = batch.clone();
    first_half.pages.truncate(3);
    for batch in [&first_half, &batch, &batch] {
        store.log().import(batch.clone()).await.unwrap();
    }
    assert_eq!(store.load().await.unwrap().last_revision, 40);
    assert_eq!(store.log().export(None).await, Ok(batch));

    // Two catalogs have each given the number 41 to a revision of one CQ.
    log.push(plain_run("monthly", 41, hours(0, 1)));
    append_all(&*store, &log[log.len() - 1..]).await;
    let namesake = plain_run("monthly", 41, hours(5, 6));
    source.append(namesake).await.unwrap();
    let batch = source.export(None).await.unwrap();
    assert_failed(store.log().import(batch).await, "revision 41 of CQ monthly");
    assert_eq!(whole_log(&*store).await, log);
}

pub async fn a_damaged_page_is_reported_and_hides_nothing_else(place: &impl LogCells) {
    let (store, all) = (place.lead().await, entries(1));
    store.write(insert(&all)).await.unwrap();
    let log = Vec::from_iter((1..=6).map(|n| restatement("cq", n, 2, 0..2)));
    append_all(&*store, &log).await;
    store.resign().await;
    let in_head: fn(&mut Vec<u8>) = |bytes| bytes[20] ^= 1;
    let in_values: fn(&mut Vec<u8>) = |bytes| *bytes.last_mut().unwrap() ^= 1;
    // Either copy of a head stands in for the other.
    place.change_cell("head", Some(1), in_head).await;
    place.change_cell("page", Some(2), in_head).await;
    place.change_cell("page", Some(3), in_values).await;
    place.change_cell("head", Some(5), in_head).await;
    place.change_cell("page", Some(5), Vec::clear).await;
    place.change_cell("totals", None, in_head).await;

    let store = place.lead().await;
    let mut loaded = store.load().await.unwrap();
    assert_eq!(std::mem::take(&mut loaded.last_revision), 6);
    assert_eq!(loaded, only(&all));
    let page = store.log().read(LogQuery::default()).await.unwrap();
    assert_eq!(page.entries, [0, 1, 3, 5].map(|at| log[at].clone()));
    let [values, both] = &page.damaged[..] else {
        panic!("{:?}", page.damaged)
    };
    assert!(values.contains("page 3") && values.contains("revision 3"));
    assert!(both.contains("page 5") && both.contains("unknown CQ"));

    let newer = plain_run("cq", 7, hours(0, 1));
    store.log().append(newer.clone()).await.unwrap();
    assert_eq!(store.log().export(None).await.unwrap().pages.len(), 7);
    store.log().trim(None, Timestamp(6)).await.unwrap();
    assert_eq!(whole_log(&*store).await, [log[5].clone(), newer]);
}

/// With `--nocapture` it prints the size that docs/internals/storage.md gives.
pub async fn a_year_of_hours_for_200_meters_is_compact(place: &impl Place) {
    let store = place.lead().await;
    store.load().await.unwrap();
    for first in [0, 2_920, 5_840] {
        let entry = restatement("hourly", 1, 200, first..first + 2_920);
        let started = std::time::Instant::now();
        store.log().append(entry).await.unwrap();
        println!("584,000 values took {:?}", started.elapsed());
    }
    let bytes = store.log_usage().bytes;
    println!("1,752,000 values have {bytes} bytes");
    assert!(bytes < 1_752_000 * 14, "{bytes}");
}

#[tokio::test]
async fn a_full_log_takes_nothing_until_it_is_trimmed() {
    let log = Log::with_limit(MemoryLog::default(), 20_000);
    let entry = |revision| restatement("cq", revision, 10, 0..70);
    log.append(entry(1)).await.unwrap();
    let usage = log.usage();
    assert_failed(log.append(restatement("cq", 2, 10, 0..200)).await, "trim");
    assert_eq!((log.usage(), log.last_revision().await), (usage, Ok(1)));
    log.trim(None, Timestamp(2)).await.unwrap();
    log.append(entry(2)).await.unwrap();
}
