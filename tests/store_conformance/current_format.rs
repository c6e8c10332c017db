//! The samples of the format that this release writes: of each store, and of a snapshot.
//!
//! Until a release has that format, `CQ_SHIM_TEST_WRITE_SAMPLES=1` makes these tests write them anew.

use std::fs;

use iotdb_cq_shim::calendar::{Span, TimeOfUse, Timestamp};
use iotdb_cq_shim::internals::cq::{EarlierQuery, Token};
use iotdb_cq_shim::internals::snapshot::{self, Decoder, Format, LogWriter};
use iotdb_cq_shim::internals::store::{Contents, LogBatch};
use tempfile::TempDir;
use uuid::Uuid;

use crate::contract::{Place, fill};
use crate::log_samples::{append_all, sample_log, whole_log};
use crate::samples::{assert_holds, cluster, fixture, format_2_contents, replaced};

pub fn is_to_be_written() -> bool {
    std::env::var_os("CQ_SHIM_TEST_WRITE_SAMPLES").is_some()
}

/// What the samples of format 3 hold, besides [`sample_log`].
pub fn format_3_contents() -> Contents {
    let mut contents = format_2_contents();
    let mut replaced = replaced();
    replaced.token = Token(Uuid::from_u128(5));
    let earlier = EarlierQuery {
        number: 3,
        definition: replaced.definition.clone(),
    };
    replaced.steering.earlier_queries.push(earlier);
    let (steering, holidays) = (&mut replaced.steering, ["2024-12-25".to_owned()]);
    (steering.close_after, steering.effective) = (Some(Span::new(0, 10, 0)), Some(Timestamp(20)));
    let times = TimeOfUse::parse(Some("Nov-Mar Mon-Fri 22:00-06:00"), true, &holidays);
    replaced.definition.time_of_use = Some(Box::new(times.unwrap()));
    let timeline = r#"{"periods": [[0, 10, "wrong"], [10, 20, "held"], [20, 30, "discarded"]],
        "to_do": [[0, 10, ["revision", "correction", "deletion", "upstream", "some_devices"]]],
        "final_until": 30, "by_earlier_query": [[0, 10, 3], [10, 20, null]],
        "backfills": [{"from": 0, "to": 30, "at": 10, "total": 3, "done": 1, "force": true,
            "state": "running", "revision": {"undoes": 7, "only": ["root.a.b"],
                "origin": {"revision": 8, "user": "ann", "reason": "a wrong price"},
                "tally": {"changed": 4, "deleted": 3, "kept": 2, "held": 1, "adjusted": 5}}}],
        "dropped": [{"id": "daily", "owed": [[50, 60, "skipped"]], "targets": ["root.a.b.c"]}],
        "context": {"doubts": [[0, 10, "lost_points"], [10, 20, "restored"]],
            "asked": [{"periods": {"start": 0, "end": 10}, "cause": "upstream", "origin": {"revision": 6}}],
            "cuts": [[3, {"ttl_ms": 1000, "before": 5}]], "writers": ["hourly"],
            "effective": 20, "adjusted": [{"periods": {"start": 0, "end": 10}, "values": 2}],
            "fault": {"cause": "a wrong type", "fails_runs": true, "has_no_rows": false}}}"#;
    replaced.progress.timeline = serde_json::from_str(timeline).unwrap();
    contents.entries.insert(3, replaced);
    contents.last_revision = 13;
    contents
}

pub async fn write_sample(place: &impl Place) {
    place.open().await.bind(&cluster()).await.unwrap();
    let store = place.lead().await;
    fill(&*store, &format_3_contents()).await;
    append_all(&*store, &sample_log()).await;
    store.resign().await;
}

pub async fn assert_holds_sample(place: &impl Place) {
    let id = place.open().await.bind(&cluster()).await.unwrap();
    assert_holds(place, &id.to_string(), format_3_contents()).await;
    assert_eq!(whole_log(&*place.lead().await).await, sample_log());
}

#[tokio::test]
async fn the_v3_snapshot_opens_whole() {
    let path = fixture("../snapshots/v3/cq_info.snapshot");
    let (cluster, expected) = (cluster(), format_3_contents());
    if is_to_be_written() {
        let data_dir = TempDir::new().unwrap();
        write_sample(&data_dir).await;
        let log = data_dir.lead().await.log().export(None).await.unwrap();
        let (id, precision) = (&cluster.cluster_id, cluster.precision);
        let cqs = snapshot::write_cqs(Format::V3, id, precision, &expected.entries).unwrap();
        let mut writer = LogWriter::default();
        let file = [cqs, writer.pages(&log.pages), writer.end(log.last_revision)];
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, file.concat()).unwrap();
    }
    let mut decoder = Decoder::default();
    let pages = decoder.push(&fs::read(path).unwrap()).unwrap();
    let file = decoder.finish().unwrap();
    let (id, precision) = (&cluster.cluster_id, cluster.precision);
    let as_now = snapshot::write(Format::V3, id, precision, &expected.entries).unwrap();
    assert_eq!(file.records, snapshot::read(&as_now).unwrap().records);
    assert_eq!(file.cluster_id, Some(cluster.cluster_id));
    assert_eq!(file.log.unwrap().last_revision, expected.last_revision);

    let data_dir = TempDir::new().unwrap();
    let store = data_dir.lead().await;
    let batch = LogBatch {
        pages,
        ..LogBatch::default()
    };
    store.log().import(batch).await.unwrap();
    assert_eq!(whole_log(&*store).await, sample_log());
}
