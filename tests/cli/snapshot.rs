//! `snapshot show`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::{fails, succeeds};

fn fixture(name: &str) -> PathBuf {
    let snapshots = Path::new(env!("CARGO_MANIFEST_DIR")).join("compat-fixtures/snapshots");
    snapshots.join(name)
}

fn show(path: &Path) -> [&str; 3] {
    ["snapshot", "show", path.to_str().unwrap()]
}

fn show_json(path: &Path) -> Value {
    serde_json::from_str(&succeeds(&[&show(path)[..], &["--json"]].concat())).unwrap()
}

fn as_listed(recorded: &Value) -> Value {
    let fixed = |key: &str| json!({"months": 0, "ticks": recorded[key]});
    let name =
        |key: &str, names: [&'static str; 2]| names[recorded[key].as_u64().unwrap() as usize];
    json!({
        "id": recorded["cqId"],
        "sql": recorded["sql"],
        "query_body": recorded["queryBody"],
        "zone": recorded["zoneId"],
        "user": recorded["username"],
        "state": name("state", ["INACTIVE", "ACTIVE"]),
        "policy": name("timeoutPolicy", ["BLOCKED", "DISCARD"]),
        "boundary": recorded["boundaryTime"],
        "last_execution": recorded["lastExecutionTime"],
        "every": fixed("everyInterval"),
        "start_offset": fixed("startTimeOffset"),
        "end_offset": fixed("endTimeOffset"),
    })
}

#[test]
fn every_real_snapshot_reads_to_its_recorded_values() {
    let cases = fs::read(fixture("snapshots.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&cases).unwrap();
    assert_eq!(cases.len(), 5);
    for case in cases {
        let recorded = case["entries"].as_array().unwrap();
        let mut entries: Vec<_> = recorded.iter().map(as_listed).collect();
        entries.sort_by_key(|entry| entry["id"].as_str().unwrap().to_owned());
        let listing = show_json(&fixture(case["file"].as_str().unwrap()));
        assert_eq!(listing, json!({"format": "legacy", "entries": entries}));
    }
}

#[test]
fn the_newer_formats_add_the_boundary_flag_and_the_next_index() {
    for format in ["v1", "calendar-tail"] {
        let listing = show_json(&fixture(format));
        assert_eq!(listing["format"], format);
        let month_end = &listing["entries"][1];
        assert_eq!(month_end["every"], json!({"months": 1, "ticks": 0}));
        assert_eq!(month_end["boundary_explicit"], true);
        assert_eq!(month_end["next_index"], 2);
        // 2024-02-29 00:00 at +08:00.
        assert_eq!(month_end["last_execution"], 1_709_136_000_000_i64);
    }
    assert_eq!(show_json(&fixture("v1"))["entries"][0]["state"], "PAUSED");
}

#[test]
fn flattened_cqs_are_marked_and_come_with_their_remedy() {
    let text = succeeds(&show(&fixture("many")));
    let is_marked = |id: &str| {
        let row = text.lines().find(|row| row.starts_with(&format!("{id} ")));
        row.unwrap().contains(" flattened ")
    };
    for id in ["monthly", "inherited", "every", "MixedCase", "月度电量"] {
        assert!(is_marked(id), "{id}");
    }
    for id in ["thirty_days", "1mo", "a`b EVERY 2mo", "ticker"] {
        assert!(!is_marked(id), "{id}");
    }
    assert_eq!(text.matches("CREATE OR REPLACE CQ ").count(), 13);
    assert!(text.contains("restart the leading ConfigNode"));
    assert!(text.contains(
        "As user \"analyst\":\n\
         CREATE OR REPLACE CQ quarterly RESAMPLE EVERY 3mo TIMEOUT POLICY DISCARD \
         WITH (zone = '+05:45') BEGIN SELECT avg(kwh) \
         INTO root.rollup.m1(q) FROM root.plant.m1 GROUP BY(3mo, 1mo) END;\n"
    ));
    assert!(!succeeds(&show(&fixture("v1"))).contains("REPLACE"));
}

#[test]
fn the_precision_is_found_and_a_wrong_one_is_refused() {
    let file = fixture("ns");
    assert!(succeeds(&show(&file)).contains("60d1us500ns, 1us"));
    let message = fails(&[&show(&file)[..], &["--precision", "ms"]].concat());
    assert!(message.contains("in ns, not in ms"), "{message}");
}

#[test]
fn the_newest_snapshot_is_found_from_any_of_a_confignodes_folders() {
    let home = tempfile::tempdir().unwrap();
    let group = "data/confignode/consensus/47474747-4747-4747-4747-000000000000";
    let snapshots = home.path().join(group).join("sm");
    fs::create_dir_all(home.path().join("data/confignode/consensus/0_0")).unwrap();
    assert!(fails(&show(home.path())).contains("stopped cleanly"));

    for (folder, sample) in [("9_99", "us"), ("10_100", "one"), (".tmp.10_200", "ns")] {
        fs::create_dir_all(snapshots.join(folder)).unwrap();
        let file = snapshots.join(folder).join("cq_info.snapshot");
        fs::copy(fixture(sample).join("cq_info.snapshot"), file).unwrap();
    }
    let newest = show_json(&fixture("one"));
    for folder in snapshots.ancestors().take(6) {
        assert_eq!(show_json(folder), newest, "{folder:?}");
    }

    fs::rename(home.path().join("data"), home.path().join("moved")).unwrap();
    fs::create_dir(home.path().join("conf")).unwrap();
    let settings = home.path().join("conf/iotdb-system.properties");
    fs::write(settings, "cn_consensus_dir=moved/confignode/consensus").unwrap();
    assert_eq!(show_json(home.path()), newest);
}

#[test]
fn cut_and_oversized_files_are_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let real = fs::read(fixture("one/cq_info.snapshot")).unwrap();
    fs::write(&file, &real[..20]).unwrap();
    assert!(fails(&show(file.path())).contains("offset 17: the file ends inside EVERY"));
    file.as_file().set_len(1 << 30).unwrap();
    assert!(fails(&show(file.path())).contains("at most 512 MiB"));
}
