//! A page of the log, which is a file format: a head of JSON, a line feed, and compressed values.

use serde::{Deserialize, Serialize};

use super::columns;
use crate::calendar::Timestamp;
use crate::cq::{Cause, Closing, LogEntry, Origin, TimeRange, ValueChange};
use crate::store::{StoreError, checksum};

/// With its head twice, a page fits one of etcd's requests.
pub(super) const PAGE_BYTES_MAX: usize = 1_000_000;
const HEAD_BYTES_MAX: usize = 100_000;

/// Of the values before compression.
const PLAIN_BYTES_MAX: usize = 4 << 20;
const COMPRESSION_LEVEL: i32 = 1;
const HEAD_LABEL: &[&str] = &["log/head"];

/// All that is known of a page without its values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Head {
    /// The id of the log that it was first written to.
    pub log: u32,
    pub cq: String,
    pub zone: String,
    pub origin: Origin,
    pub cause: Cause,
    pub at: Timestamp,
    pub periods: TimeRange,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_query: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_adjustment: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closing: Option<Closing>,
    /// How many values were changed, and how many held.
    pub made: u32,
    pub held: u32,
    /// The length and the CRC-32 of what follows the line feed.
    pub bytes: u32,
    pub crc: u32,
}

/// A part of an entry that is to be one page.
pub(super) struct Draft<'a> {
    pub periods: TimeRange,
    pub row_periods: Vec<TimeRange>,
    pub series: Vec<(&'a str, Vec<&'a ValueChange>)>,
}

impl Draft<'_> {
    /// `None` if it is too large.
    pub fn encode(&self, entry: &LogEntry, log: u32) -> Result<Option<Vec<u8>>, StoreError> {
        let failed = |cause| StoreError::Failed(format!("can't encode a log entry: {cause}"));
        let plain = columns::encode(&self.row_periods, &self.series);
        let plain = plain.map_err(|error| failed(error.to_string()))?;
        if plain.len() > PLAIN_BYTES_MAX {
            return Ok(None);
        }
        let values = zstd::bulk::compress(&plain, COMPRESSION_LEVEL);
        let values = values.map_err(|error| failed(error.to_string()))?;
        let changes = || self.series.iter().flat_map(|(_, changes)| changes);
        let held = changes().filter(|change| change.is_held).count();
        // Taken apart so that a new field can't be left out unnoticed.
        let LogEntry {
            cq,
            zone,
            origin,
            cause,
            at,
            undoes,
            earlier_query,
            is_adjustment,
            closing,
            periods: _,
            row_periods: _,
            series: _,
        } = entry;
        let head = Head {
            log,
            cq: cq.clone(),
            zone: zone.clone(),
            origin: origin.clone(),
            cause: *cause,
            at: *at,
            periods: self.periods.clone(),
            undoes: *undoes,
            earlier_query: *earlier_query,
            is_adjustment: *is_adjustment,
            closing: closing.clone(),
            made: (changes().count() - held) as u32,
            held: held as u32,
            bytes: values.len() as u32,
            crc: crc32fast::hash(&values),
        };
        let head = checksum::seal(HEAD_LABEL, &head)?;
        let fits = head.len() <= HEAD_BYTES_MAX && head.len() + values.len() < PAGE_BYTES_MAX;
        Ok(fits.then(|| [head, values].join(&b'\n')))
    }
}

/// Bounded also for a damaged page.
pub(super) fn head_of(page: &[u8]) -> &[u8] {
    let start = &page[..page.len().min(HEAD_BYTES_MAX)];
    start
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default()
}

impl Head {
    pub fn decode(line: &[u8]) -> Result<Self, String> {
        let json = checksum::verified(HEAD_LABEL, line).ok_or("it doesn't match its checksum")?;
        serde_json::from_slice(json)
            .map_err(|error| format!("a later release of cq-shim wrote it ({error})"))
    }

    pub fn values(&self) -> u64 {
        u64::from(self.made) + u64::from(self.held)
    }

    /// Uses only the end of `page`, so that the copy of a head can stand in for a damaged one.
    pub fn into_entry(self, page: &[u8]) -> Result<LogEntry, String> {
        let start = page.len().checked_sub(self.bytes as usize);
        let values = (start.map(|start| &page[start..]))
            .filter(|values| crc32fast::hash(values) == self.crc)
            .ok_or("its values don't match their checksum")?;
        let plain = zstd::bulk::decompress(values, PLAIN_BYTES_MAX).ok();
        let (row_periods, series) =
            (plain.and_then(|plain| columns::decode(&plain))).ok_or("its values can't be read")?;
        Ok(LogEntry {
            cq: self.cq,
            zone: self.zone,
            origin: self.origin,
            cause: self.cause,
            at: self.at,
            periods: self.periods,
            undoes: self.undoes,
            earlier_query: self.earlier_query,
            is_adjustment: self.is_adjustment,
            closing: self.closing,
            row_periods,
            series,
        })
    }
}
