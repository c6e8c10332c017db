//! Reads a file as its pieces arrive. It holds the CQs, but of a change log only one page.

use super::v3::{self, LogReader};
use super::{FILE_BYTES_MAX, Snapshot, SnapshotError, read_cqs};

#[derive(Default)]
pub struct Decoder {
    /// What has arrived and is not read yet, and its offset in the file.
    pending: Vec<u8>,
    offset: usize,
    /// Of a file with a log, from the end of its CQs on.
    cqs: Option<Snapshot>,
    log: LogReader,
}

impl Decoder {
    /// Returns the pages of the change log that `piece` completes. Their checksums hold.
    pub fn push(&mut self, piece: &[u8]) -> Result<Vec<Vec<u8>>, SnapshotError> {
        if self.offset + self.pending.len() + piece.len() > FILE_BYTES_MAX {
            return Err(SnapshotError::TooLarge);
        }
        self.pending.extend_from_slice(piece);
        if self.cqs.is_none() {
            let length = v3::length_of_cqs(&self.pending);
            let Some(length) = length.filter(|length| *length <= self.pending.len()) else {
                return Ok(Vec::new());
            };
            self.cqs = Some(read_cqs(&self.pending[..length])?);
            (self.pending, self.offset) = (self.pending[length..].to_vec(), length);
        }
        let (mut pages, mut rest) = (Vec::new(), &self.pending[..]);
        let end = self.offset + rest.len();
        while let Some(page) = (self.log.page(&mut rest))
            .map_err(|problem| SnapshotError::malformed(end - rest.len(), problem))?
        {
            pages.push(page.to_vec());
        }
        let read = self.pending.len() - rest.len();
        self.pending.drain(..read);
        self.offset += read;
        if self.log.has_ended && !self.pending.is_empty() {
            let problem = "unexpected bytes at the end";
            return Err(SnapshotError::malformed(self.offset, problem));
        }
        Ok(pages)
    }

    /// There by the time that `push` has returned a page.
    pub fn cqs(&self) -> Option<&Snapshot> {
        self.cqs.as_ref()
    }

    pub fn finish(self) -> Result<Snapshot, SnapshotError> {
        match self.cqs {
            None => read_cqs(&self.pending),
            Some(cqs) if self.log.has_ended => Ok(Snapshot {
                log: Some(self.log.summary),
                ..cqs
            }),
            Some(_) => {
                let problem = "the file ends inside the change log";
                Err(SnapshotError::malformed(self.offset, problem))
            }
        }
    }
}
