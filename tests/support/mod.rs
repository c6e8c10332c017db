//! Helpers that the test binaries share.

// Each binary uses a part of them.
#![allow(dead_code, unused_imports)]

pub mod asker;
pub mod browser;
pub mod forwarder;
pub mod haproxy;
#[cfg(target_os = "linux")]
pub mod resources;
pub mod stand_in;

use std::time::Duration;

use iotdb_cq_shim::internals::lab::poll;

/// The program under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_cq-shim");

/// How long a test waits for something that must happen, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asks `check` until it gives a value, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, check) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
