//! What holds for every CQ that is accepted, whichever parser it came from.

use iotdb_cq_shim::calendar::{Index, Precision};
use iotdb_cq_shim::internals::cq::Definition;

use super::now;

pub fn can_be_stored_and_passed_on(definition: &Definition) {
    let json = serde_json::to_string(definition).unwrap();
    let stored: Definition = serde_json::from_str(&json).unwrap();
    assert_eq!(&stored, definition);
}

/// Its first window can be run, by calls that lie inside it, in order.
pub fn can_be_run(definition: &Definition, precision: Precision) {
    let cq = definition.to_cq(precision).unwrap();
    let schedule = cq.schedule();
    let first = schedule.first_not_before(now(precision)).unwrap();
    let window = schedule.occurrence(first).unwrap();
    assert!(window.execution >= now(precision));
    if let Some(before) = first.0.checked_sub(1) {
        assert!(schedule.occurrence(Index(before)).unwrap().execution < now(precision));
    }
    assert!(window.start <= window.end && window.timeout_ms > 0);

    let calls = cq.calls(&window);
    let start = calls.first().map_or(window.end, |call| call.start);
    assert_eq!(start, window.start);
    assert!(calls.is_sorted_by(|earlier, later| earlier.start < later.start));
    for call in calls {
        assert!(call.start < call.end && call.end <= window.end);
    }
}
