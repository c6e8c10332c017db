//! The settable clock, crash points and limits, by which tests steer the program.

use std::env;
use std::ffi::OsString;
use std::time::{Duration, SystemTime};

/// The feature alone won't do: `cargo bench` and `cargo test --release` turn it on, and leave
/// their program in `target/release`.
const ENABLED: bool = cfg!(all(feature = "testing", debug_assertions));

/// The wall clock, shifted by the milliseconds in the file that `CQ_SHIM_TEST_CLOCK` names.
pub fn wall_clock() -> SystemTime {
    let Some(file) = variable("CQ_SHIM_TEST_CLOCK") else {
        return SystemTime::now();
    };
    let text = std::fs::read_to_string(file).expect("the test clock is readable");
    let shift_ms: i64 = text.trim().parse().expect("the test clock is an integer");
    let shift = Duration::from_millis(shift_ms.unsigned_abs());
    if shift_ms < 0 {
        SystemTime::now() - shift
    } else {
        SystemTime::now() + shift
    }
}

/// Aborts if `CQ_SHIM_TEST_CRASH` names this point.
pub fn crash_point(name: &str) {
    if variable("CQ_SHIM_TEST_CRASH").is_some_and(|at| at == name) {
        std::process::abort();
    }
}

/// A lower limit for the change log, from `CQ_SHIM_TEST_LOG_BYTES_MAX`.
pub fn log_bytes_max() -> Option<u64> {
    variable("CQ_SHIM_TEST_LOG_BYTES_MAX")?
        .to_str()?
        .parse()
        .ok()
}

/// Inlined, so that a release build doesn't even hold the names. `.ci/package` checks that.
#[inline(always)]
fn variable(name: &str) -> Option<OsString> {
    if ENABLED { env::var_os(name) } else { None }
}
