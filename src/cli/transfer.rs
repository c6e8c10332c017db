//! `adopt`, `handback`, `snapshot export` and `snapshot import`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::operate::{Listing, Shim};
use super::output;
use super::snapshot_file::load;
use crate::admin::ClientError;
use crate::atomic_file;
use crate::engine::Refusal;
use crate::proxy::Transfer;
use crate::snapshot::{self, Format};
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

    #[arg(long, default_value = "v2", ignore_case = true)]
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
    let transfers = client.adopt(&file.bytes, &cqs.ids)?;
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
    let bytes = match shim.client().and_then(|client| client.export(format)) {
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
            snapshot::write(
                format,
                &binding.cluster_id,
                binding.precision,
                &contents.entries,
            )?
        }
        bytes => bytes?,
    };
    let count = snapshot::read(&bytes)?.records.len();
    write_backup(&file, &bytes, count).with_context(|| format!("can't write {file:?}"))?;
    output::line(format_args!("Wrote {count} CQ(s) to {file:?} as {format}."))
}

/// Neither a failure nor a shim that has lost its catalog may cost the previous backup.
fn write_backup(path: &Path, bytes: &[u8], count: usize) -> anyhow::Result<()> {
    if let Ok(earlier) = path.metadata() {
        ensure!(earlier.is_file(), "it is not a regular file");
        if count == 0 && earlier.len() > 0 {
            // A file that is damaged, or from a later release, may have CQs too.
            let held = load(path).map(|file| file.snapshot.records.len());
            ensure!(
                matches!(held, Ok(0)),
                "the catalog is empty, and this file {}. If the shim has lost its CQs, restore \
                 them with `cq-shim snapshot import`. Otherwise remove the file, or choose \
                 another name",
                held.map_or("may hold CQs".to_owned(), |held| format!(
                    "holds {held} CQ(s)"
                ))
            );
        }
    }
    Ok(atomic_file::replace(path, bytes)?)
}

pub fn import(Import { file, shim }: Import) -> anyhow::Result<()> {
    let file = load(&file)?;
    let count = shim
        .client()?
        .import(&file.bytes)
        .map_err(|error| match error {
            ClientError::Refused(cause) => anyhow::anyhow!("nothing was imported: {cause}"),
            error => error.into(),
        })?;
    output::line(format_args!("Imported {count} CQ(s) from {:?}.", file.path))
}
