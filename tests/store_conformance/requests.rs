//! The requests that the engine answers from the store's change log.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iotdb_cq_shim::calendar::{Precision, Timestamp};
use iotdb_cq_shim::internals::cq::LogEntry;
use iotdb_cq_shim::internals::engine::{
    BackfillRequest, Changes, ChangesQuery, Engine, Iotdb, Refusal, Request, Settings,
    Surroundings, SystemClock,
};
use iotdb_cq_shim::internals::iotdb::{Outcome, Owner, Survey};
use iotdb_cq_shim::internals::store::Store;
use iotdb_cq_shim::internals::wire::{Endpoint, TExecuteCQ};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::contract::Place;
use crate::log_samples::{HOUR, append_all, hours, plain_run, restatement};

/// Has no DataNode. Each user may read the pattern that is their name.
struct Grants;

#[async_trait]
impl Iotdb for Grants {
    async fn execute(&self, _: &Endpoint, _: TExecuteCQ) -> Outcome {
        Outcome::Unreachable("there is no DataNode".to_owned())
    }

    async fn survey(&self, _: &[Owner]) -> Result<Survey, String> {
        Err("there is no ConfigNode".to_owned())
    }

    async fn flush(&self, _: &[String]) -> Result<(), String> {
        Ok(())
    }

    async fn readable(&self, user: &str) -> Result<Vec<String>, String> {
        Ok(vec![user.to_owned()])
    }
}

/// The log's CQs have all been dropped.
async fn with_log(log: &[LogEntry]) -> (Engine, Arc<dyn Store>, TempDir) {
    let data_dir = TempDir::new().unwrap();
    let store = data_dir.lead().await;
    append_all(&*store, log).await;
    let surroundings = Surroundings {
        settings: Settings {
            concurrency: 1,
            min_timeout: Duration::from_secs(60),
            min_every: Duration::from_secs(1),
            grace: Settings::GRACE,
            watch_months: 0,
        },
        clock: Arc::new(SystemClock),
        iotdb: Arc::new(Grants),
        sql: None,
        data_nodes: watch::channel(Default::default()).1,
        seed: 1,
    };
    let opened = Engine::open(Arc::clone(&store), Precision::Ms, surroundings);
    let (engine, driver) = opened.await.unwrap();
    tokio::spawn(driver.run(CancellationToken::new()));
    (engine, store, data_dir)
}

async fn changes(engine: &Engine, query: ChangesQuery) -> Result<Changes, Refusal> {
    let reply = engine.submit(Request::Changes(query)).await?;
    Ok(reply.try_into().unwrap())
}

fn of(id: &str) -> ChangesQuery {
    ChangesQuery {
        id: id.to_owned(),
        ..ChangesQuery::default()
    }
}

#[tokio::test]
async fn a_dropped_cqs_changes_are_found_by_times_in_its_zone() {
    let log = [
        restatement("cq", 1, 2, 0..48),
        plain_run("cq", 2, hours(20, 30)),
    ];
    let (engine, ..) = &with_log(&log).await;
    let query = ChangesQuery {
        from: Some("1970-01-02".into()),
        to: Some("1970-01-02T02:00:00".into()),
        ..of("cq")
    };
    let found = changes(engine, query).await.unwrap();
    assert_eq!((&*found.zone, found.next), ("Europe/Berlin", None));
    let rows = found.changes.iter();
    let rows = rows.map(|row| {
        (
            row.revision,
            row.period_start.0 / HOUR,
            row.series.is_some(),
        )
    });
    let values = [23, 23, 24, 24].map(|hour| (1, hour, true));
    assert_eq!(
        Vec::from_iter(rows),
        [&values[..], &[(2, 20, false)]].concat()
    );
    let unknown = changes(engine, of("other")).await;
    assert_eq!(unknown, Err(Refusal::NoSuchCq("other".into())));
}

#[tokio::test]
async fn a_viewer_needs_every_series_of_the_reply() {
    let (engine, ..) = &with_log(&[restatement("cq", 1, 2, 0..1)]).await;
    let as_user = |user: &str| ChangesQuery {
        viewer: Some(user.to_owned()),
        ..of("cq")
    };
    let allowed = changes(engine, as_user("root.bills.**")).await.unwrap();
    assert_eq!(allowed.changes.len(), 2);
    let refused = changes(engine, as_user("root.bills.meter00000.**")).await;
    let is_named = matches!(&refused, Err(Refusal::Denied(text)) if text.contains("READ_DATA"));
    assert!(is_named, "{refused:?}");
}

#[tokio::test]
async fn an_undo_spans_the_values_that_were_changed_or_says_why_there_are_none() {
    let held = |mut entry: LogEntry| {
        entry.series[0].changes[0].is_held = true;
        entry
    };
    let log = [
        restatement("cq", 1, 1, 7..9),
        restatement("cq", 1, 1, 2..4),
        held(restatement("cq", 1, 1, 20..21)),
        held(restatement("cq", 2, 1, 0..1)),
        plain_run("cq", 3, hours(0, 1)),
        plain_run("blind", 4, hours(0, 1)),
    ];
    let (engine, store, _data_dir) = with_log(&log).await;
    let latest = store.log().revision("cq", None).await.unwrap().unwrap();
    assert_eq!((latest.revision, latest.changed), (1, Some(hours(2, 9))));
    for (id, undo, cause) in [
        ("cq", 2, "all were held"),
        ("cq", 3, "logged without values"),
        ("cq", 4, "no revision 4 of CQ cq"),
        ("blind", 0, "no changed value of CQ blind"),
    ] {
        let request = Request::PlanBackfill(BackfillRequest {
            id: id.to_owned(),
            undo: Some(undo),
            ..BackfillRequest::default()
        });
        let refusal = engine.submit(request).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn the_vitals_follow_the_size_of_the_log() {
    let (mut engine, store, _data_dir) = with_log(&[plain_run("cq", 1, hours(0, 1))]).await;
    assert!(engine.vitals.borrow().log.bytes > 0);
    tokio::task::yield_now().await;
    store.log().trim(None, Timestamp(2)).await.unwrap();
    let emptied = engine.vitals.wait_for(|vitals| vitals.log.bytes == 0);
    let emptied = tokio::time::timeout(crate::support::PATIENCE, emptied).await;
    assert!(emptied.is_ok_and(|seen| seen.is_ok()));
}
