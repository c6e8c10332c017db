//! Reads the snapshot that a command is given.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::deploy;
use crate::snapshot::{self, Decoder, Snapshot, SnapshotError};

const PIECE_BYTES: usize = 256 << 10;

pub struct SnapshotFile {
    pub path: PathBuf,
    /// To be read again from its start.
    pub file: File,
    pub snapshot: Snapshot,
}

/// Reads the file at `path`, or the newest one under a ConfigNode's folder, and says which it was.
pub fn load(path: &Path) -> anyhow::Result<SnapshotFile> {
    let path = deploy::find_snapshot(path)?;
    let (file, snapshot) = open(&path).with_context(|| format!("can't read {}", path.display()))?;
    Ok(SnapshotFile {
        path,
        file,
        snapshot,
    })
}

fn open(path: &Path) -> anyhow::Result<(File, Snapshot)> {
    let source = File::open(path)?;
    let about = source.metadata()?;
    let fits = about.len() <= snapshot::FILE_BYTES_MAX as u64;
    ensure!(fits, SnapshotError::TooLarge);
    let (snapshot, mut file) = if about.is_file() {
        (copy_checked(&source, &mut io::sink())?, source)
    } else {
        // A pipe can be read only once.
        let mut copy = tempfile::tempfile()?;
        (copy_checked(&source, &mut copy)?, copy)
    };
    file.rewind()?;
    Ok((file, snapshot))
}

/// Copies a snapshot, and fails unless it is whole.
pub fn copy_checked(source: impl Read, copy: &mut impl Write) -> anyhow::Result<Snapshot> {
    let mut source = BufReader::with_capacity(PIECE_BYTES, source);
    let mut decoder = Decoder::default();
    loop {
        let piece = source.fill_buf()?;
        if piece.is_empty() {
            return Ok(decoder.finish()?);
        }
        decoder.push(piece)?;
        copy.write_all(piece)?;
        let length = piece.len();
        source.consume(length);
    }
}
