//! Reads the CQs of a file in one of the shim's own formats.

use super::bytes::Reader;
use super::envelope::{MAGIC, NOTICE, check_end};
use super::precision::PRECISIONS;
use super::{Format, Snapshot, SnapshotError, v1, v2, v3};

pub fn read(bytes: &[u8]) -> Result<Snapshot, SnapshotError> {
    let mut reader = Reader::new(bytes);
    reader.skip(&MAGIC);
    let version = reader.i32("the version")?;
    if !(v1::VERSION..=v3::VERSION).contains(&version) {
        let problem = format!("the version is {version}, and this release reads only 1 to 3");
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
        let format = match version {
            v2::VERSION => Format::V2,
            _ => Format::V3,
        };
        if format.has_log() {
            let offset = reader.offset();
            reader.length("the list of CQs")?;
            if v3::length_of_cqs(bytes) != Some(bytes.len()) {
                let problem = "the file ends before the checksum of its CQs";
                return Err(SnapshotError::malformed(offset, problem));
            }
        }
        let cluster_id = reader.text("the cluster's id")?;
        let records = reader.entries(v2::read_record)?;
        // First, so that a flipped bit in a key isn't taken for the work of a later release.
        check_end(reader, bytes)?;
        let records = records.into_iter().collect::<Result<_, _>>()?;
        (format, Some(cluster_id), records)
    };
    Ok(Snapshot {
        format,
        cluster_id,
        precision: Some(precision),
        records,
        log: None,
    })
}
