//! The real `cq-shim serve` between stand-in IoTDB nodes, under a clock that the tests set.
//!
//! The etcd part runs with `cargo test --features etcd --test stand_in -- --include-ignored`.

#[path = "../support/mod.rs"]
mod support;

mod backfill;
mod backups;
mod callers;
mod catalog_file;
mod changes;
mod crashes;
#[cfg(target_os = "linux")]
mod disk;
mod doctor;
#[cfg(feature = "etcd")]
mod etcd;
mod explain;
mod gate;
mod health;
mod history;
mod http;
mod iotdb;
mod late_calls;
mod lifecycle;
#[cfg(target_os = "linux")]
mod limits;
mod load;
mod monitoring;
#[cfg(target_os = "linux")]
mod outages;
mod owner;
mod page;
mod page_finding;
mod page_periods;
mod page_shims;
mod peers;
mod progress;
mod statements;
mod steering;
mod trust;

use std::fmt::Display;

use iotdb_cq_shim::internals::wire::TSStatus;

#[track_caller]
fn assert_says(text: impl Display, expected: impl Display) {
    let (text, expected) = (text.to_string(), expected.to_string());
    assert!(text.contains(&expected), "{expected:?} is not in {text:?}");
}

#[track_caller]
fn assert_refusal(status: &TSStatus, code: i32, cause: impl Display) {
    assert_eq!(status.code, code, "{status}");
    assert_says(status, cause);
}
