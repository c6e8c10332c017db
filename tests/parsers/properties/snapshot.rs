//! Snapshot files in every format.

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::{Entry, Token};
use iotdb_cq_shim::internals::snapshot::{Format, read, write};

use super::{PRECISIONS, pick};

const CLUSTER: &str = "6f1d2c3b-sample-cluster";

pub fn snapshot(input: &[u8]) -> bool {
    let Ok(file) = read(input).or_else(|_| read(&with_right_checksum(input))) else {
        return false;
    };
    let ids = file.records.iter().map(|record| &record.definition.id);
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
    let precision = file.precision.unwrap_or(pick(&PRECISIONS, input));
    for record in &file.records {
        let shown = record.last_execution_at(precision);
        assert!(record.last_execution.is_none() || shown == record.last_execution);
    }
    let Ok(entries) = file.restore(CLUSTER, precision) else {
        return false;
    };
    for entry in &entries {
        calls_stay_in_their_window(entry, precision);
    }

    let exact = through(Format::V3, precision, &entries).unwrap();
    assert_eq!(without_tokens(exact), without_tokens(entries.clone()));
    let stock = through(Format::Legacy, precision, &entries).unwrap_or_default();
    for (restored, entry) in stock.iter().zip(&entries) {
        assert_eq!(restored.definition.every, entry.definition.every);
        assert_eq!(restored.progress.next, entry.progress.next);
    }
    true
}

fn without_tokens(mut entries: Vec<Entry>) -> Vec<Entry> {
    let nil = Token(Default::default());
    for entry in &mut entries {
        entry.token = nil;
    }
    entries
}

/// Without it, no changed file of the shim would get past the reader.
fn with_right_checksum(input: &[u8]) -> Vec<u8> {
    // In `v3` the CQs have a length, which is at offset 53, and the change log follows them.
    let length = input.get(53..).and_then(<[u8]>::first_chunk);
    let end = match length.filter(|_| input[4..8] == [0, 0, 0, 3]) {
        Some(length) => input.len().min(61 + u32::from_be_bytes(*length) as usize),
        None => input.len(),
    };
    let contents = &input[..end.saturating_sub(4)];
    let checksum = crc32fast::hash(contents).to_be_bytes();
    [contents, &checksum, &input[end..]].concat()
}

/// `None` where the format can't hold the entries.
fn through(format: Format, precision: Precision, entries: &[Entry]) -> Option<Vec<Entry>> {
    let file = read(&write(format, CLUSTER, precision, entries).ok()?).unwrap();
    assert_eq!((file.format, file.records.len()), (format, entries.len()));
    file.restore(CLUSTER, precision).ok()
}

fn calls_stay_in_their_window(entry: &Entry, precision: Precision) {
    let cq = entry.definition.to_cq(precision).unwrap();
    let Ok(window) = cq.schedule().occurrence(entry.progress.next) else {
        return;
    };
    for call in cq.calls(&window) {
        assert!(window.start <= call.start && call.end <= window.end);
    }
}
