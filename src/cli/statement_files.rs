//! Reads files of statements.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

const FILE_BYTES_MAX: usize = 32 << 20;

pub fn read_file(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).map_err(Into::into).and_then(read_text);
    text.with_context(|| format!("can't read {}", path.display()))
}

pub fn read_text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    (source.take(FILE_BYTES_MAX as u64 + 1)).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= FILE_BYTES_MAX,
        "it is longer than the limit of {} MiB",
        FILE_BYTES_MAX >> 20
    );
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not UTF-8: save it in that encoding");
    Ok(text.into_owned())
}

/// The file itself, or the `.sql` files in a folder and below it. Hidden ones are left out.
pub fn find_files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
    let mut entries = entries.with_context(|| format!("can't read {}", path.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        let is_sql = (path.extension()).is_some_and(|ending| ending.eq_ignore_ascii_case("sql"));
        if is_sql || path.is_dir() {
            files.extend(find_files(&path)?);
        }
    }
    Ok(files)
}
