//! The entries of `v2` and `v3`. Each is JSON, as in the stores, so a new option changes no layout.

use super::bytes::Reader;
use super::{Record, RecordState, SnapshotError};
use crate::cq::{AFTER_MAX, Entry};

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
    if !cq.progress.timeline.is_sound() {
        return Err("its record of periods is not valid".to_owned());
    }
    Ok(Record {
        definition: cq.definition,
        state: RecordState::Catalog(cq.state),
        last_execution: None,
        next: Some(cq.progress.next),
        skipped: cq.progress.skipped,
        timeline: cq.progress.timeline,
        steering: cq.steering,
    })
}
