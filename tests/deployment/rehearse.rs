//! `cq-shim rehearse`, in both modes.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::one_cluster_at_a_time;
use crate::support::BINARY;

#[test]
#[ignore = "keeps five JVMs busy for minutes"]
fn the_rehearsal_passes_with_an_owner() {
    let steps = rehearse("--owner");
    assert_eq!(notes_with(&steps, "it was restarted, and runs resumed"), 2);
}

#[cfg(feature = "etcd")]
#[test]
#[ignore = "needs etcd, and keeps five JVMs busy for minutes"]
fn the_rehearsal_passes_with_etcd() {
    let steps = rehearse("--etcd");
    assert_eq!(notes_with(&steps, "took over, and runs resumed"), 2);
}

#[cfg(not(feature = "etcd"))]
#[test]
fn a_build_without_etcd_says_how_to_rehearse_with_it() {
    let output = Command::new(BINARY).args(["rehearse", "--etcd"]).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--features etcd"));
}

/// Returns the steps of a rehearsal that has passed.
fn rehearse(mode: &str) -> Vec<Value> {
    let _turn = one_cluster_at_a_time();
    // Not removed after a failure, since the logs are then in it.
    let temporary = tempfile::tempdir().unwrap().keep();
    let output = Command::new(BINARY)
        .args(["rehearse", mode, "--json"])
        .env("TMPDIR", &temporary)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    let json = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{json}");
    fs::remove_dir(&temporary).expect("the rehearsal leaves no file behind");

    let reports: Value = serde_json::from_str(&json).unwrap();
    let steps = reports[0]["steps"].as_array().unwrap().clone();
    assert_eq!(steps.len(), 16, "{json}");
    for step in &steps {
        let figure = |name: &str| step[name].as_u64().unwrap();
        for name in ["windows_lost", "wrong_rows", "failed_unexpected"] {
            assert_eq!(figure(name), 0, "{name} in {step:#}");
        }
        for name in ["statements", "windows", "longest_delay_ms"] {
            assert_ne!(figure(name), 0, "{name} in {step:#}");
        }
    }
    // Adoption goes back to the snapshot, so it shows that both kinds of log are understood.
    // After a kill, the windows that were not flushed run again.
    for name in [
        "stock CQs are adopted",
        "the leading shim is killed",
        "a DataNode is killed",
    ] {
        let step = steps.iter().find(|step| step["name"] == name);
        assert_ne!(step.unwrap()["windows_repeated"], 0, "{name}");
    }
    assert_eq!(notes_with(&steps, "a calendar CQ is refused"), 2);
    assert_eq!(notes_with(&steps, "had caught up"), 2);
    assert_eq!(notes_with(&steps, "rows count just the points"), 1);
    let resumed_ms = steps.iter().filter_map(|s| s["runs_resumed_ms"].as_u64());
    let resumed_ms: Vec<_> = resumed_ms.collect();
    assert_eq!(resumed_ms.len(), 2, "{json}");
    let took_ms = &reports[0]["duration_ms"];
    println!("{mode} took {took_ms} ms, and runs resumed after {resumed_ms:?} ms");
    steps
}

fn notes_with(steps: &[Value], text: &str) -> usize {
    let notes = steps.iter().flat_map(|s| s["notes"].as_array().unwrap());
    notes.filter(|note| note.to_string().contains(text)).count()
}
