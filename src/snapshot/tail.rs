//! The months that IoTDB's calendar pull request appends to a legacy file.

use super::bytes::{BOOLEANS, Reader};
use super::{Record, SnapshotError};
use crate::calendar::{Index, Span};

pub const MARKER: [u8; 4] = *b"CQV1";

/// Amends `records`, which are sorted by id. One that the tail leaves out stays fixed.
pub fn read(reader: &mut Reader, records: &mut [Record]) -> Result<(), SnapshotError> {
    reader.entries(|reader, id| {
        match records.binary_search_by(|record| record.definition.id.cmp(&id)) {
            Ok(position) => amend(reader, &mut records[position]),
            Err(_) => Err(SnapshotError::malformed(
                reader.offset() - id.len(),
                format!("the calendar tail names the unknown CQ {id:?}"),
            )),
        }
    })?;
    Ok(())
}

fn amend(reader: &mut Reader, record: &mut Record) -> Result<(), SnapshotError> {
    let definition = &mut record.definition;
    definition.every = read_span(reader, "EVERY")?;
    definition.start_offset = read_span(reader, "the start offset")?;
    definition.end_offset = read_span(reader, "the end offset")?;
    definition.boundary_explicit = reader.choice("the BOUNDARY flag", &BOOLEANS)?;
    // A CQ from before the upgrade has -1 here, and goes by its last execution time.
    record.next = u64::try_from(reader.i64("the next index")?).ok().map(Index);
    Ok(())
}

fn read_span(reader: &mut Reader, field: &str) -> Result<Span, SnapshotError> {
    Ok(Span {
        months: reader.i32(field)?.into(),
        days: 0,
        hours: 0,
        ticks: reader.i64(field)?,
    })
}
