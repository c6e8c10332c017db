//! What the shim's own formats have around their entries.

use super::SnapshotError;
use super::bytes::{Reader, Writer};
use super::precision::PRECISIONS;
use crate::calendar::Precision;

pub const MAGIC: [u8; 4] = *b"CQS2";

/// A stock ConfigNode takes the magic for a count and the version for an id's length, and then finds
/// a timeout policy in this text. An unknown policy keeps it from starting, whereas running out of
/// bytes would let it start with no CQs. So the text must be there even when no entry follows.
pub const NOTICE: &[u8] = b"CQs of cq-shim, not for an IoTDB ConfigNode\n";

pub fn check_end(mut reader: Reader, bytes: &[u8]) -> Result<(), SnapshotError> {
    let end = reader.offset();
    if reader.array("the checksum")? != checksum(&bytes[..end]) {
        let problem = "the checksum doesn't match the bytes before it";
        return Err(SnapshotError::malformed(end, problem));
    }
    reader.finish()
}

pub fn write(
    version: i32,
    precision: Precision,
    write_contents: impl FnOnce(&mut Writer) -> Result<(), SnapshotError>,
) -> Result<Vec<u8>, SnapshotError> {
    let mut writer = Writer([MAGIC, version.to_be_bytes()].concat());
    writer.choice(precision, &PRECISIONS);
    writer.0.extend(NOTICE);
    write_contents(&mut writer)?;
    let mut bytes = writer.0;
    bytes.extend(checksum(&bytes));
    Ok(bytes)
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_be_bytes()
}
