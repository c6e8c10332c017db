use super::{CLUSTER, complaint, quarterly};
use crate::calendar::Precision;
use crate::snapshot::{Decoder, Format, LogSummary, LogWriter, read, write_cqs};

fn pages() -> [Vec<u8>; 3] {
    [b"first".to_vec(), Vec::new(), vec![0xff; 300]]
}

/// The CQs, each page, and the end.
fn pieces() -> Vec<Vec<u8>> {
    let cqs = write_cqs(Format::V3, CLUSTER, Precision::Ms, &[quarterly()]).unwrap();
    let mut writer = LogWriter::default();
    let pages = pages().map(|page| writer.pages(&[page]));
    [&[cqs][..], &pages, &[writer.end(7)]].concat()
}

#[test]
fn a_file_reads_the_same_in_pieces_of_any_size() {
    let file = pieces().concat();
    let whole = read(&file).unwrap();
    let summary = LogSummary {
        pages: 3,
        bytes: 305,
        last_revision: 7,
    };
    assert_eq!((whole.log, whole.records.len()), (Some(summary), 1));
    for size in [1, 2, 7, 64, file.len()] {
        let (mut decoder, mut found) = (Decoder::default(), Vec::new());
        for piece in file.chunks(size) {
            found.extend(decoder.push(piece).unwrap());
            assert!(found.is_empty() || decoder.cqs().is_some());
        }
        assert_eq!(
            (found, decoder.finish()),
            (pages().into(), Ok(whole.clone()))
        );
    }
}

#[test]
fn a_page_that_is_missing_or_repeated_and_bytes_after_the_end_are_caught() {
    for (order, problem) in [
        (&[0, 1, 3, 4][..], "checksum doesn't match"),
        (&[0, 1, 2, 4], "checksum doesn't match"),
        (&[0, 1, 1, 2, 3, 4], "checksum doesn't match"),
        (&[0, 1, 2, 3], "ends inside the change log"),
        (&[0], "ends inside the change log"),
        (&[0, 1, 2, 3, 4, 4], "unexpected bytes"),
    ] {
        let pieces = pieces();
        let file = Vec::from_iter(order.iter().flat_map(|at| pieces[*at].clone()));
        assert!(complaint(&file).contains(problem), "{order:?}");
    }
}

#[test]
fn every_cut_and_every_flipped_bit_is_caught() {
    let file = pieces().concat();
    for at in 0..file.len() {
        assert!(complaint(&file[..at]).contains("offset"));
        for bit in 0..8 {
            let mut flipped = file.clone();
            flipped[at] ^= 1 << bit;
            assert!(read(&flipped).is_err(), "bit {bit} at {at}");
        }
    }
}
