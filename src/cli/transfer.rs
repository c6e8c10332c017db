//! `adopt`, `handback`, `snapshot export` and `snapshot import`.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::operate::{Listing, Shim};
use super::output;
use super::snapshot_file::{copy_checked, load};
use crate::admin::ClientError;
use crate::atomic_file;
use crate::engine::Refusal;
use crate::proxy::Transfer;
use crate::snapshot::{self, Format, LogWriter, Snapshot};
use crate::store;

#[derive(clap::Args)]
pub struct Adopt {
    /// The cq_info.snapshot of a clean stop, or the ConfigNode's folder that holds it
    snapshot: PathBuf,

    #[command(flatten)]
    cqs: Selection,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only these CQs [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct Export {
    /// The file to write
    file: PathBuf,

    #[arg(long, default_value = "v3", ignore_case = true)]
    format: Format,

    #[command(flatten)]
    shim: Shim,
}

#[derive(clap::Args)]
pub struct Import {
    /// A snapshot in any format
    file: PathBuf,

    #[command(flatten)]
    shim: Shim,
}

pub fn adopt(Adopt { snapshot, cqs }: Adopt) -> anyhow::Result<()> {
    let file = load(&snapshot)?;
    eprintln!("Adopting from {:?}", file.path);
    let client = cqs.listing.shim.client()?;
    let release = client.status()?.iotdb_release();
    let transfers = client.adopt(&file.file, &cqs.ids)?;
    if release.dropped_cqs_fire_again() && transfers.iter().any(|transfer| transfer.done) {
        eprintln!(
            "This release of IoTDB runs each dropped CQ once more. \
             Restart the leading ConfigNode to prevent that."
        );
    }
    report(&transfers, cqs.listing.json, "adopted")
}

pub fn handback(cqs: Selection) -> anyhow::Result<()> {
    let client = cqs.listing.shim.client()?;
    eprintln!("Handing back; each CQ first finishes the windows that are due");
    report(&client.handback(&cqs.ids)?, cqs.listing.json, "handed back")
}

fn report(transfers: &[Transfer], json: bool, verb: &str) -> anyhow::Result<()> {
    if json {
        output::json(&transfers)?;
    } else if transfers.is_empty() {
        output::line(format_args!("There is no CQ to be {verb}."))?;
    } else {
        let rows = transfers.iter().map(|transfer| {
            let result = if transfer.done { "ok" } else { "FAILED" };
            vec![
                transfer.id.clone(),
                result.to_owned(),
                transfer.detail.clone(),
            ]
        });
        output::table(&["ID", "RESULT", "DETAIL"], rows)?;
    }
    let left = transfers.iter().filter(|transfer| !transfer.done).count();
    ensure!(left == 0, "{left} CQ(s) could not be {verb}");
    Ok(())
}

pub fn export(Export { file, format, shim }: Export) -> anyhow::Result<()> {
    let unwritable = || format!("can't write {file:?}");
    let written = match shim.client().and_then(|client| client.export(format)) {
        Err(not_running @ ClientError::NotRunning(_)) => {
            let catalog = store::read_offline(&shim.data_dir)?;
            let (binding, contents) = catalog
                .with_context(|| format!("{not_running}, and it holds no SQLite catalog"))?;
            eprintln!(
                "No shim is running; reading the SQLite catalog in {:?}",
                shim.data_dir
            );
            if let Some((id, cause)) = contents.damaged.into_iter().next() {
                return Err(Refusal::Broken(id, cause).into());
            }
            let (cluster_id, precision) = (&binding.cluster_id, binding.precision);
            let cqs = snapshot::write_cqs(format, cluster_id, precision, &contents.entries)?;
            write_backup(&file, |draft| {
                draft.write_all(&cqs)?;
                if format.has_log() {
                    write_log_offline(&shim.data_dir, draft)?;
                }
                draft.rewind()?;
                copy_checked(draft, &mut io::sink())
            })
        }
        source => {
            let source = source?;
            write_backup(&file, |draft| copy_checked(source, draft))
        }
    };
    let contents = describe(&written.with_context(unwritable)?);
    output::line(format_args!("Wrote {contents} to {file:?} as {format}."))
}

fn write_log_offline(data_dir: &Path, file: &mut File) -> anyhow::Result<()> {
    let (mut writer, mut after) = (LogWriter::default(), None);
    loop {
        let batch = store::read_log_offline(data_dir, after)?;
        file.write_all(&writer.pages(&batch.pages))?;
        after = batch.next;
        if after.is_none() {
            return Ok(file.write_all(&writer.end(batch.last_revision))?);
        }
    }
}

/// Neither a failure nor a shim that has lost its catalog may cost the previous backup.
fn write_backup(
    path: &Path,
    fill: impl FnOnce(&mut File) -> anyhow::Result<Snapshot>,
) -> anyhow::Result<Snapshot> {
    let earlier = path.metadata().ok();
    let is_file = earlier.as_ref().is_none_or(|earlier| earlier.is_file());
    ensure!(is_file, "it is not a regular file");
    atomic_file::replace_with(path, |draft| {
        let written = fill(draft)?;
        if written.records.is_empty() && earlier.is_some_and(|earlier| earlier.len() > 0) {
            // A file that is damaged, or from a later release, may have CQs too.
            let held = load(path).map(|file| file.snapshot);
            let loses_nothing = |held: &Snapshot| {
                held.records.is_empty() && (written.has_pages() || !held.has_pages())
            };
            ensure!(
                held.as_ref().is_ok_and(loses_nothing),
                "the catalog is empty, and this file {}. If the shim has lost its CQs, restore \
                 them with `cq-shim snapshot import`. Otherwise remove the file, or choose \
                 another name",
                held.map_or("may hold CQs".to_owned(), |held| format!(
                    "holds {}",
                    describe(&held)
                ))
            );
        }
        Ok(written)
    })
}

pub fn import(Import { file, shim }: Import) -> anyhow::Result<()> {
    let file = load(&file)?;
    let failure = match file.snapshot.has_pages() {
        true => "no CQ was imported",
        false => "nothing was imported",
    };
    (shim.client()?.import(&file.file)).map_err(|error| match error {
        ClientError::Refused(cause) => anyhow::anyhow!("{failure}: {cause}"),
        error => error.into(),
    })?;
    let contents = describe(&file.snapshot);
    output::line(format_args!("Imported {contents} from {:?}.", file.path))
}

fn describe(snapshot: &Snapshot) -> String {
    let count = snapshot.records.len();
    match snapshot.has_pages() {
        true => format!("{count} CQ(s) and a change log"),
        false => format!("{count} CQ(s)"),
    }
}
