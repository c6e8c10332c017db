//! The values that all formats are made of: big-endian, as Java writes them.

use std::collections::BTreeMap;

use super::SnapshotError;
use crate::cq::{CQS_MAX, Policy};

/// A one-byte choice is the position in a list such as this.
pub const POLICIES: [Policy; 2] = [Policy::Blocked, Policy::Discard];
pub const BOOLEANS: [bool; 2] = [false, true];

/// Java's `null` in place of a text's length.
const NULL_LENGTH: i32 = -1;

/// Every method takes the field's name, for its error.
pub struct Reader<'a> {
    rest: &'a [u8],
    size: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            size: bytes.len(),
        }
    }

    pub fn offset(&self) -> usize {
        self.size - self.rest.len()
    }

    /// Returns whether `marker` came next.
    pub fn skip(&mut self, marker: &[u8]) -> bool {
        let rest = self.rest.strip_prefix(marker);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    pub fn array<const N: usize>(&mut self, field: &str) -> Result<[u8; N], SnapshotError> {
        let Some((array, rest)) = self.rest.split_first_chunk() else {
            let problem = format!("the file ends inside {field}");
            return Err(SnapshotError::malformed(self.offset(), problem));
        };
        self.rest = rest;
        Ok(*array)
    }

    pub fn i32(&mut self, field: &str) -> Result<i32, SnapshotError> {
        self.array(field).map(i32::from_be_bytes)
    }

    pub fn i64(&mut self, field: &str) -> Result<i64, SnapshotError> {
        self.array(field).map(i64::from_be_bytes)
    }

    pub fn u64(&mut self, field: &str) -> Result<u64, SnapshotError> {
        self.array(field).map(u64::from_be_bytes)
    }

    pub fn choice<T: Copy>(&mut self, field: &str, choices: &[T]) -> Result<T, SnapshotError> {
        let offset = self.offset();
        let [code] = self.array(field)?;
        choices.get(usize::from(code)).copied().ok_or_else(|| {
            SnapshotError::malformed(offset, format!("{field} has the unknown code {code}"))
        })
    }

    /// A length or a count, which can't be more than the bytes that are left.
    pub fn length(&mut self, field: &str) -> Result<usize, SnapshotError> {
        let offset = self.offset();
        let claimed = self.i32(field)?;
        let left = self.rest.len();
        let problem = match usize::try_from(claimed) {
            Ok(length) if length <= left => return Ok(length),
            Ok(_) => format!("{field} has the length {claimed}, but only {left} bytes follow"),
            Err(_) => format!("{field} has the negative length {claimed}"),
        };
        Err(SnapshotError::malformed(offset, problem))
    }

    /// A length of a list, whose items take more room in memory than in the file.
    pub fn count(&mut self, field: &str, max: usize) -> Result<usize, SnapshotError> {
        let offset = self.offset();
        let count = self.length(field)?;
        if count > max {
            let problem = format!("{field} has the length {count}, and the limit is {max}");
            return Err(SnapshotError::malformed(offset, problem));
        }
        Ok(count)
    }

    pub fn text(&mut self, field: &str) -> Result<String, SnapshotError> {
        if self.skip(&NULL_LENGTH.to_be_bytes()) {
            return Ok(String::new());
        }
        let length = self.length(field)?;
        let (bytes, rest) = self.rest.split_at(length);
        let text = str::from_utf8(bytes).map_err(|error| {
            let offset = self.offset() + error.valid_up_to();
            SnapshotError::malformed(offset, format!("{field} is not valid UTF-8"))
        })?;
        self.rest = rest;
        Ok(text.to_owned())
    }

    /// A count, then that many entries that each start with a CQ's id. Returns them sorted by id.
    pub fn entries<T>(
        &mut self,
        mut read_after_id: impl FnMut(&mut Self, String) -> Result<T, SnapshotError>,
    ) -> Result<Vec<T>, SnapshotError> {
        let mut entries = BTreeMap::new();
        for _ in 0..self.count("the list of CQs", CQS_MAX)? {
            let offset = self.offset();
            let id = self.text("a CQ's id")?;
            if entries.contains_key(&id) {
                let problem = format!("CQ {id:?} is listed twice");
                return Err(SnapshotError::malformed(offset, problem));
            }
            entries.insert(id.clone(), read_after_id(self, id)?);
        }
        Ok(entries.into_values().collect())
    }

    pub fn finish(self) -> Result<(), SnapshotError> {
        if self.rest.is_empty() {
            return Ok(());
        }
        let problem = format!("{} unexpected bytes at the end", self.rest.len());
        Err(SnapshotError::malformed(self.offset(), problem))
    }
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn i64(&mut self, value: i64) {
        self.0.extend(value.to_be_bytes());
    }

    pub fn choice<T: PartialEq>(&mut self, value: T, choices: &[T]) {
        let earlier = choices.iter().take_while(|&choice| *choice != value);
        self.0.push(earlier.count() as u8);
    }

    pub fn length(&mut self, length: usize) -> Result<(), SnapshotError> {
        let length = i32::try_from(length).map_err(|_| SnapshotError::TooLong)?;
        self.0.extend(length.to_be_bytes());
        Ok(())
    }

    pub fn text(&mut self, text: &str) -> Result<(), SnapshotError> {
        self.length(text.len())?;
        self.0.extend(text.as_bytes());
        Ok(())
    }
}
