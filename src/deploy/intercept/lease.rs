//! What the shim knows of its lease in the kernel.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::LEASE;

/// Once the lease has run out, the rules reset the shim's clients, and they go to the ConfigNode.
/// The shim's end of such a connection learns of that only seconds later.
#[derive(Clone, Debug, Default)]
pub struct Lease(Arc<Mutex<Times>>);

#[derive(Debug, Default)]
struct Times {
    ends: Option<Instant>,
    regained: Option<Instant>,
}

impl Lease {
    /// Whether it has run out at any time since `instant`.
    pub fn has_lapsed_since(&self, instant: Instant) -> bool {
        let times = self.times();
        times.has_ended() || times.regained.is_some_and(|regained| instant < regained)
    }

    /// Notes a renewal that was sent after `started`, and returns whether it came too late.
    pub(super) fn renewed(&self, started: Instant) -> bool {
        let mut times = self.times();
        let is_late = times.has_ended();
        if is_late {
            times.regained = Some(Instant::now());
        }
        times.ends = Some(started + LEASE);
        is_late
    }

    /// Notes that the table which had it is gone.
    pub(super) fn end(&self) {
        self.times().ends = Some(Instant::now());
    }

    fn times(&self) -> MutexGuard<'_, Times> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Times {
    fn has_ended(&self) -> bool {
        self.ends.is_some_and(|ends| ends <= Instant::now())
    }
}
