//! The two times that scheduling needs.

use std::time::{Duration, SystemTime};

use crate::calendar::Timestamp;

/// Occurrences follow the wall clock, which can step. Backoffs and timeouts follow `uptime`.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    pub uptime: Duration,
}

/// The wall clock.
pub trait Clock: Send + Sync {
    fn now(&self) -> SystemTime;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        crate::test_hooks::wall_clock()
    }
}
