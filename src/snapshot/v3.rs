//! The shim's format: the CQs as in `v2`, and then the pages of the change log.
//!
//! Each page has a checksum, so that a file can be written and read piece by piece.

use crc32fast::Hasher;
use serde::Serialize;

use super::bytes::Writer;
use super::{SnapshotError, envelope};
use crate::calendar::Precision;
use crate::cq::Entry;

pub const VERSION: i32 = 3;
/// In place of a page's length. The last revision follows.
const END_OF_LOG: i32 = -1;
/// More than any store writes.
const PAGE_BYTES_MAX: usize = 2 << 20;

/// What a file has of the change log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LogSummary {
    pub pages: u64,
    pub bytes: u64,
    /// The highest number that the catalog had given to a revision.
    pub last_revision: u64,
}

/// All that comes before the log.
pub fn write_cqs(
    cluster_id: &str,
    precision: Precision,
    entries: &[Entry],
) -> Result<Vec<u8>, SnapshotError> {
    envelope::write(VERSION, precision, |writer| {
        let length_at = writer.0.len();
        writer.length(0)?;
        writer.text(cluster_id)?;
        writer.length(entries.len())?;
        for entry in entries {
            let id = &entry.definition.id;
            let json = serde_json::to_string(entry);
            writer.text(id)?;
            writer.text(&json.map_err(|cause| SnapshotError::entry(id, cause))?)?;
        }
        let mut length = Writer::default();
        length.length(writer.0.len() - length_at - 4)?;
        writer.0[length_at..][..4].copy_from_slice(&length.0);
        Ok(())
    })
}

/// How many bytes come before the log, once `start` shows a file of this format.
pub fn length_of_cqs(start: &[u8]) -> Option<usize> {
    let rest = start.strip_prefix(&envelope::MAGIC)?;
    let rest = rest.strip_prefix(&VERSION.to_be_bytes())?;
    let (length, rest) = rest
        .get(1 + envelope::NOTICE.len()..)?
        .split_first_chunk()?;
    Some(start.len() - rest.len() + u32::from_be_bytes(*length) as usize + 4)
}

/// Its checksums run on from page to page, so that a page that is missing shows too.
#[derive(Default)]
pub struct LogWriter(Hasher);

impl LogWriter {
    pub fn pages(&mut self, pages: &[Vec<u8>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for page in pages {
            self.record(&mut bytes, page.len() as i32, page);
        }
        bytes
    }

    pub fn end(&mut self, last_revision: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.record(&mut bytes, END_OF_LOG, &last_revision.to_be_bytes());
        bytes
    }

    fn record(&mut self, bytes: &mut Vec<u8>, length: i32, contents: &[u8]) {
        for piece in [&length.to_be_bytes(), contents] {
            self.0.update(piece);
            bytes.extend_from_slice(piece);
        }
        bytes.extend(self.0.clone().finalize().to_be_bytes());
    }
}

#[derive(Default)]
pub struct LogReader {
    crc: Hasher,
    pub summary: LogSummary,
    pub has_ended: bool,
}

impl LogReader {
    /// Takes a record off `rest` if all of it is there, and returns its page.
    pub fn page<'a>(&mut self, rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, String> {
        let Some(length) = rest.first_chunk().filter(|_| !self.has_ended) else {
            return Ok(None);
        };
        let claimed = i32::from_be_bytes(*length);
        let length = match usize::try_from(claimed) {
            Ok(length) if length <= PAGE_BYTES_MAX => length,
            _ if claimed == END_OF_LOG => 8,
            _ => return Err(format!("a page of the change log has the length {claimed}")),
        };
        let Some((record, after)) = rest.split_at_checked(4 + length + 4) else {
            return Ok(None);
        };
        let (checked, checksum) = record.split_at(4 + length);
        self.crc.update(checked);
        if self.crc.clone().finalize().to_be_bytes() != checksum {
            return Err("the checksum doesn't match this part of the change log".to_owned());
        }
        *rest = after;
        let contents = &checked[4..];
        if let (END_OF_LOG, Ok(number)) = (claimed, contents.try_into()) {
            (self.summary.last_revision, self.has_ended) = (u64::from_be_bytes(number), true);
            return Ok(None);
        }
        self.summary.pages += 1;
        self.summary.bytes += length as u64;
        Ok(Some(contents))
    }
}
