//! What the shim's own formats have around their entries.

use super::bytes::{Reader, Writer};
use super::precision::PRECISIONS;
use super::{Format, Snapshot, SnapshotError, v1, v2};
use crate::calendar::Precision;

pub const MAGIC: [u8; 4] = *b"CQS2";

/// A stock ConfigNode takes the magic for a count and the version for an id's length, and then finds
/// a timeout policy in this text. An unknown policy keeps it from starting, whereas running out of
/// bytes would let it start with no CQs. So the text must be there even when no entry follows.
const NOTICE: &[u8] = b"CQs of cq-shim, not for an IoTDB ConfigNode\n";

pub fn read(bytes: &[u8]) -> Result<Snapshot, SnapshotError> {
    let mut reader = Reader::new(bytes);
    reader.skip(&MAGIC);
    let version = reader.i32("the version")?;
    if ![v1::VERSION, v2::VERSION].contains(&version) {
        let problem = format!("the version is {version}, and this release reads only 1 and 2");
        return Err(SnapshotError::malformed(MAGIC.len(), problem));
    }
    let precision = reader.choice("the precision", &PRECISIONS)?;
    if !reader.skip(NOTICE) {
        let problem = "the header is cut or damaged";
        return Err(SnapshotError::malformed(reader.offset(), problem));
    }
    let (format, cluster_id, records) = if version == v1::VERSION {
        let records = reader.entries(v1::read_record)?;
        check_end(reader, bytes)?;
        (Format::V1, None, records)
    } else {
        let cluster_id = reader.text("the cluster's id")?;
        let records = reader.entries(v2::read_record)?;
        // First, so that a flipped bit in a key isn't taken for the work of a later release.
        check_end(reader, bytes)?;
        let records = records.into_iter().collect::<Result<_, _>>()?;
        (Format::V2, Some(cluster_id), records)
    };
    Ok(Snapshot {
        format,
        cluster_id,
        precision: Some(precision),
        records,
    })
}

fn check_end(mut reader: Reader, bytes: &[u8]) -> Result<(), SnapshotError> {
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
