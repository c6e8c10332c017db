//! From format 1 to format 2, under the lease.
//!
//! The new keys are written beside the old ones, which stay as the copy to go back with. Nothing
//! reads them until the last transaction changes the format, so any leader can start again.

use std::collections::BTreeMap;

use etcd_client::{DeleteOptions, GetOptions, TxnOp};

use super::batcher::Batcher;
use super::layout::write_identity;
use super::load::View;
use super::term::Term;
use crate::calendar::Precision;
use crate::store::documents::{self, Part};
use crate::store::format_1::Parts;
use crate::store::{Contents, StoreError};

/// Keeps the value that the catalog key had.
const COPY_KEY: &str = "catalog.format-1";

pub(super) async fn run_if_due(term: &Term) -> Result<(), StoreError> {
    let layout = &term.layout;
    let Some(old) = term.members.get(&layout.catalog()).await? else {
        return Ok(());
    };
    let (identity, 1) = layout.read_identity(old.value())? else {
        return Ok(());
    };
    let contents = load_format_1(term, identity.cluster.precision).await?;

    // What an attempt that was cut short, or an upgrade that was taken back, has left.
    for part in Part::ALL {
        let folder = Some(DeleteOptions::new().with_prefix());
        let delete = TxnOp::delete(layout.key(part, ""), folder);
        term.write(vec![delete]).await?;
    }
    let mut batcher = Batcher::new(term);
    for (part, id, stored) in documents::all(&contents) {
        let stored = stored?;
        let cost = layout.cost(id, 1, stored.len());
        batcher.push([layout.put(part, id, stored)], cost).await?;
    }
    batcher.flush().await?;
    term.write(vec![
        TxnOp::delete(layout.import(), None),
        TxnOp::put(layout.under_prefix(COPY_KEY), old.value(), None),
        TxnOp::put(layout.catalog(), write_identity(identity)?, None),
    ])
    .await?;
    tracing::info!("migrated the catalog from format 1, and kept its keys");
    Ok(())
}

async fn load_format_1(term: &Term, precision: Precision) -> Result<Contents, StoreError> {
    type Field = fn(&mut Parts) -> &mut Option<Vec<u8>>;
    const FOLDERS: [(&str, Field); 5] = [
        ("definition/", |cq| &mut cq.definition),
        ("state/", |cq| &mut cq.state),
        ("progress/", |cq| &mut cq.progress),
        ("steering/", |cq| &mut cq.steering),
        ("history/", |cq| &mut cq.history),
    ];
    let key = |name| term.layout.under_prefix(name);
    let view = View::with_import_key(term, key("import")).await?;
    let cuts = view.cuts(&key("state/")).await?;
    let mut cqs = BTreeMap::<String, Parts>::new();
    for (folder, field) in FOLDERS {
        // An import creates these three. The others alone make no CQ, and may be an older one's.
        let is_optional = matches!(folder, "steering/" | "history/");
        view.scan(&key(folder), &cuts, GetOptions::new(), |id, stored| {
            if is_optional || !view.is_staged(stored) {
                *field(cqs.entry(id.to_owned()).or_default()) = Some(stored.value().to_vec());
            }
        })
        .await?;
    }
    let mut contents = Contents::default();
    for (id, parts) in cqs {
        parts.add_to(&mut contents, id, precision);
        // A large catalog must not keep the lease's renewal from its turn.
        tokio::task::consume_budget().await;
    }
    Ok(contents)
}
