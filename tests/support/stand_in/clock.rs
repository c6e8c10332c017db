//! The wall clock of the shims under test.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use iotdb_cq_shim::calendar::{Precision, Zone};
use iotdb_cq_shim::internals::lab::Scratch;

pub const HOUR_MS: i64 = 3_600_000;

/// A date or a date-time in milliseconds; UTC unless it has an offset.
pub fn at(text: &str) -> i64 {
    Zone::utc().parse_time(text, Precision::Ms).unwrap().0
}

/// Runs at the real clock's pace from wherever it was set.
pub struct Clock(Scratch);

impl Clock {
    pub fn showing(time_ms: i64) -> Self {
        let clock = Self(Scratch::new().unwrap());
        clock.set(time_ms);
        clock
    }

    pub fn set(&self, time_ms: i64) {
        self.write_shift(time_ms - Precision::Ms.timestamp(SystemTime::now()).0);
    }

    pub fn advance_hours(&self, hours: i64) {
        self.advance_ms(hours * HOUR_MS);
    }

    pub fn advance_ms(&self, ms: i64) {
        let shift_ms: i64 = fs::read_to_string(self.file()).unwrap().parse().unwrap();
        self.write_shift(shift_ms + ms);
    }

    /// The environment variable that makes a shim follow this clock.
    pub fn variable(&self) -> (String, String) {
        let file = self.file().to_str().unwrap().to_owned();
        ("CQ_SHIM_TEST_CLOCK".to_owned(), file)
    }

    /// A shim may read the file at any moment, so it is replaced whole.
    fn write_shift(&self, shift_ms: i64) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, shift_ms.to_string()).unwrap();
        fs::rename(draft, self.file()).unwrap();
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("shift_ms")
    }
}
