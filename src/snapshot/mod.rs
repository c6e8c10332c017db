//! Codecs for `cq_info.snapshot` files. The layouts are in docs/internals/snapshots.md.

mod bytes;
mod contents;
mod envelope;
mod error;
mod legacy;
mod own;
mod precision;
mod tail;
#[cfg(test)]
mod tests;
mod v1;
mod v2;

pub use contents::{Format, Record, RecordState, Snapshot};
pub use error::SnapshotError;

use crate::calendar::Precision;
use crate::cq::Entry;

/// The largest file that the commands and the HTTP API take.
pub const FILE_BYTES_MAX: usize = 512 << 20;

/// Reads a file in any format. What it allocates is proportional to `bytes`.
pub fn read(bytes: &[u8]) -> Result<Snapshot, SnapshotError> {
    if bytes.starts_with(&envelope::MAGIC) {
        return own::read(bytes);
    }
    let mut reader = bytes::Reader::new(bytes);
    let mut records = legacy::read(&mut reader)?;
    let format = if reader.skip(&tail::MARKER) {
        tail::read(&mut reader, &mut records)?;
        Format::CalendarTail
    } else {
        Format::Legacy
    };
    reader.finish()?;
    Ok(Snapshot {
        format,
        cluster_id: None,
        precision: precision::infer(&records),
        records,
    })
}

/// `cluster_id` and `precision` are those of the cluster that the entries are from.
pub fn write(
    format: Format,
    cluster_id: &str,
    precision: Precision,
    entries: &[Entry],
) -> Result<Vec<u8>, SnapshotError> {
    match format {
        Format::Legacy => legacy::write(entries),
        Format::V2 => v2::write(cluster_id, precision, entries),
        Format::V1 => v1::write(precision, entries),
        Format::CalendarTail => Err(SnapshotError::ReadOnlyFormat),
    }
}
