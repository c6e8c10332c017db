//! Replacing a file so that a reader, or a crash, finds either the old contents or the new.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

/// Durably puts `contents` at `path`, in a file that only this user can read.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_with(path, |file| file.write_all(contents))
}

/// The same with contents that `fill` writes. If it fails, `path` stays as it was.
pub fn replace_with<T, E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let path = std::path::absolute(path)?;
    let folder = path
        .parent()
        .ok_or(io::Error::from(ErrorKind::InvalidInput))?;
    // It has mode 0600 from the start.
    let mut draft = NamedTempFile::with_prefix_in(".cq-shim-", folder)?;
    let filled = fill(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    draft.persist(&path).map_err(io::Error::from)?;
    sync_folder(folder)?;
    Ok(filled)
}

/// As [`replace`], for a file of another program. It gets the mode and the owner of the file `model`,
/// and a symbolic link stays one: its target is what gets replaced.
pub fn replace_like(path: &Path, contents: &[u8], model: &Path) -> io::Result<()> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let model = fs::metadata(model)?;
    replace_with(&target, |file| {
        file.write_all(contents)?;
        fchown(&*file, Some(model.uid()), Some(model.gid()))?;
        file.set_permissions(model.permissions())
    })
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    let synced = File::open(folder).and_then(|folder| folder.sync_all());
    synced.or_else(|error| match error.kind() {
        // A folder for backups may be write-only, or on a file system that can't sync folders.
        ErrorKind::PermissionDenied | ErrorKind::InvalidInput => Ok(()),
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_keeps_the_old_contents_and_no_draft_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let (file, taken) = (folder.path().join("file"), folder.path().join("taken"));
        fs::write(&file, "old").unwrap();
        let reader = File::open(&file).unwrap();
        replace(&file, b"new").unwrap();
        assert_eq!(io::read_to_string(reader).unwrap(), "old");
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

        fs::create_dir(&taken).unwrap();
        replace(&taken, b"new").unwrap_err();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
