//! Counts the windows that a DataNode is sent, in constant memory.

use std::collections::HashMap;
use std::sync::Mutex;

use iotdb_cq_shim::internals::wire::TExecuteCQ;

/// So many calls succeed between two that fail, which keeps retries in the soak.
const CALLS_PER_FAILURE: u64 = 10_007;

#[derive(Default)]
pub struct Tally(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    calls: u64,
    windows: u64,
    second_passes: u64,
    out_of_turn: u64,
    end_by_cq: HashMap<String, i64>,
}

impl Tally {
    /// Returns whether the call succeeds.
    pub fn take(&self, call: TExecuteCQ) -> bool {
        let mut counts = self.0.lock().unwrap();
        counts.calls += 1;
        if counts.calls.is_multiple_of(CALLS_PER_FAILURE) {
            return false;
        }
        if (counts.end_by_cq.get(&call.cq_id)).is_some_and(|end| call.end_time <= *end) {
            counts.second_passes += 1;
            return true;
        }
        let previous_end = counts.end_by_cq.insert(call.cq_id, call.end_time);
        counts.out_of_turn += u64::from(previous_end.is_some_and(|end| end != call.start_time));
        counts.windows += 1;
        true
    }

    /// Fails the test if any was skipped, or if repeats add more than 2% to the calls.
    pub fn windows(&self) -> u64 {
        let counts = self.0.lock().unwrap();
        assert_eq!(counts.out_of_turn, 0);
        assert!(
            counts.second_passes <= counts.windows / 50,
            "{}",
            counts.second_passes
        );
        counts.windows
    }
}
