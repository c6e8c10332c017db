//! Codecs for `cq_info.snapshot` files. The layouts are in docs/internals/snapshots.md.

mod bytes;
mod contents;
mod decoder;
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
mod v3;

pub use contents::{Format, Record, RecordState, Snapshot};
pub use decoder::Decoder;
pub use error::SnapshotError;
pub use v3::{LogSummary, LogWriter};

use crate::calendar::Precision;
use crate::cq::Entry;

/// The largest file that the commands and the HTTP API take.
pub const FILE_BYTES_MAX: usize = 512 << 20;

/// Reads a file in any format. What it allocates is proportional to `bytes`.
pub fn read(bytes: &[u8]) -> Result<Snapshot, SnapshotError> {
    let mut decoder = Decoder::default();
    decoder.push(bytes)?;
    decoder.finish()
}

/// `bytes` are all of a file but its change log.
fn read_cqs(bytes: &[u8]) -> Result<Snapshot, SnapshotError> {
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
        log: None,
    })
}

/// A whole file, with an empty change log.
#[cfg(any(test, feature = "testing"))]
pub fn write(
    format: Format,
    cluster_id: &str,
    precision: Precision,
    entries: &[Entry],
) -> Result<Vec<u8>, SnapshotError> {
    let mut bytes = write_cqs(format, cluster_id, precision, entries)?;
    if format.has_log() {
        bytes.extend(LogWriter::default().end(0));
    }
    Ok(bytes)
}

/// All of a file but its change log, for which there is a [`LogWriter`].
///
/// `cluster_id` and `precision` are those of the cluster that the entries are from.
pub fn write_cqs(
    format: Format,
    cluster_id: &str,
    precision: Precision,
    entries: &[Entry],
) -> Result<Vec<u8>, SnapshotError> {
    match format {
        Format::V3 => v3::write_cqs(cluster_id, precision, entries),
        Format::Legacy => legacy::write(entries),
        Format::V2 | Format::V1 | Format::CalendarTail => {
            Err(SnapshotError::ReadOnlyFormat(format))
        }
    }
}
