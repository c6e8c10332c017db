//! From an earlier format, under the lease.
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
use crate::store::identity::FORMAT;
use crate::store::{Contents, StoreError};

impl Term {
    pub async fn migrate_once(&self) -> Result<(), StoreError> {
        self.lease.check()?;
        let migrate = || run_if_due(self);
        self.migrated.get_or_try_init(migrate).await.copied()
    }
}

async fn run_if_due(term: &Term) -> Result<(), StoreError> {
    let layout = &term.layout;
    let Some(old) = term.members.get(&layout.catalog()).await? else {
        return Ok(());
    };
    let (identity, from) = layout.read_identity(old.value())?;
    if from == FORMAT {
        return Ok(());
    }
    // What an attempt that was cut short, or an upgrade that was taken back, has left.
    let all = Some(DeleteOptions::new().with_prefix());
    term.write(vec![TxnOp::delete(layout.folder(), all)])
        .await?;
    let mut batcher = Batcher::new(term);
    match from {
        1 => rewrite_format_1(term, identity.cluster.precision, &mut batcher).await?,
        _ => copy_format_2(term, &mut batcher).await?,
    }
    batcher.flush().await?;
    let copy = layout.under_prefix(&format!("catalog.format-{from}"));
    term.write(vec![
        TxnOp::put(copy, old.value(), None),
        TxnOp::put(layout.catalog(), write_identity(identity)?, None),
    ])
    .await?;
    tracing::info!("migrated the catalog from format {from}, and kept its keys");
    Ok(())
}

/// Its parts are valid as they are, so they are copied unread, with any damage that they have.
async fn copy_format_2(term: &Term, batcher: &mut Batcher<'_>) -> Result<(), StoreError> {
    let layout = &term.layout;
    let folder = |part: Part| layout.under_prefix(&format!("format-2/{}/", part.name()));
    let view = View::with_import_key(term, layout.under_prefix("format-2/import")).await?;
    let cuts = view.cuts(&folder(Part::Progress)).await?;
    for part in Part::ALL {
        let (folder, mut puts) = (folder(part), Vec::new());
        view.scan(&folder, &cuts, GetOptions::new(), |id, stored| {
            if part == Part::History || !view.is_staged(stored) {
                let key = [
                    layout.key(part, "").as_bytes(),
                    &stored.key()[folder.len()..],
                ]
                .concat();
                let cost = layout.cost(id, 1, stored.value().len());
                puts.push((TxnOp::put(key, stored.value(), None), cost));
            }
        })
        .await?;
        for (put, cost) in puts {
            batcher.push([put], cost).await?;
        }
    }
    Ok(())
}

async fn rewrite_format_1(
    term: &Term,
    precision: Precision,
    batcher: &mut Batcher<'_>,
) -> Result<(), StoreError> {
    let contents = load_format_1(term, precision).await?;
    for (part, id, stored) in documents::all(&contents) {
        let stored = stored?;
        let cost = term.layout.cost(id, 1, stored.len());
        batcher
            .push([term.layout.put(part, id, stored)], cost)
            .await?;
    }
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
