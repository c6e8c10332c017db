//! Stored JSON comes after a checksum and a space. The checksum also covers a label, which says
//! where the JSON belongs.

use serde::Serialize;

use super::StoreError;

/// Eight hexadecimal digits and a space.
const CHECKSUM_BYTES: usize = 9;

fn checksum(label: &[&str], json: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut crc = crc32fast::Hasher::new();
    label.iter().for_each(|piece| crc.update(piece.as_bytes()));
    crc.update(b" ");
    crc.update(json);
    let crc = crc.finalize() as usize;
    std::array::from_fn(|at| match at {
        0..8 => b"0123456789abcdef"[(crc >> (28 - 4 * at)) & 15],
        _ => b' ',
    })
}

pub(super) fn seal(label: &[&str], value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    let mut stored = Vec::with_capacity(256);
    stored.resize(CHECKSUM_BYTES, 0);
    serde_json::to_writer(&mut stored, value)
        .map_err(|error| StoreError::Failed(error.to_string()))?;
    let (digits, json) = stored.split_at_mut(CHECKSUM_BYTES);
    digits.copy_from_slice(&checksum(label, json));
    Ok(stored)
}

/// The JSON in `stored`, provided that it is what was written under this label.
pub(super) fn verified<'a>(label: &[&str], stored: &'a [u8]) -> Option<&'a [u8]> {
    let (digits, json) = stored.split_at_checked(CHECKSUM_BYTES)?;
    (digits == checksum(label, json)).then_some(json)
}
