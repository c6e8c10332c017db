//! The entries of `v2` and `v3`. Each is JSON, as in the stores, so a new option changes no layout.

use super::bytes::Reader;
use super::{Record, RecordState, SnapshotError};
use crate::cq::{AFTER_MAX, BACKFILLS_MAX, Entry, Ledger, Ranges};

pub const VERSION: i32 = 2;

/// The inner error is for JSON that makes no sense, which counts only if the checksum holds.
pub fn read_record(
    reader: &mut Reader,
    id: String,
) -> Result<Result<Record, SnapshotError>, SnapshotError> {
    let offset = reader.offset();
    let record = parse(&id, &reader.text("a CQ")?);
    Ok(record.map_err(|cause| SnapshotError::malformed(offset, format!("CQ {id:?}: {cause}"))))
}

fn parse(id: &str, json: &str) -> Result<Record, String> {
    let cq: Entry = serde_json::from_str(json).map_err(|error| match error.is_data() {
        true => format!("a later release of cq-shim wrote it; use that release ({error})"),
        false => error.to_string(),
    })?;
    if cq.definition.id != id {
        return Err("its definition has another id".to_owned());
    }
    if cq.steering.after.len() > AFTER_MAX || cq.steering.refresh_ms == Some(0) {
        return Err("its options are out of range".to_owned());
    }
    if !is_sound(&cq.progress.ledger) {
        return Err("its record of periods is not valid".to_owned());
    }
    Ok(Record {
        definition: cq.definition,
        state: RecordState::Catalog(cq.state),
        last_execution: None,
        next: Some(cq.progress.next),
        skipped: cq.progress.skipped,
        ledger: cq.progress.ledger,
        steering: cq.steering,
    })
}

/// A file comes from a user, and the engine takes these rules for granted.
fn is_sound(ledger: &Ledger) -> bool {
    let unfinished = ledger.backfills.iter().filter(|one| !one.is_finished());
    is_in_order(&ledger.periods)
        && is_in_order(&ledger.to_do)
        && is_in_order(&ledger.by_earlier_query)
        && is_in_order(&ledger.to_sweep)
        && ledger.dropped.iter().all(|one| is_in_order(&one.owed))
        && unfinished.count() <= BACKFILLS_MAX
}

fn is_in_order<T: Copy + PartialEq>(ranges: &Ranges<T>) -> bool {
    let edges = ranges
        .iter()
        .flat_map(|(range, _)| [range.start, range.end]);
    edges.is_sorted() && ranges.iter().all(|(range, _)| !range.is_empty())
}
