//! Finds CQs in the ConfigNode that shouldn't be there, and moves that were left half done.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tracing::warn;

use super::{Catalog, CatalogError, Service};
use crate::cq::{Entry, State};
use crate::iotdb::{Release, StockCall};
use crate::sql;
use crate::wire::TCQEntry;

const SEARCH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stray {
    pub id: String,
    pub kind: StrayKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrayKind {
    Flattened,
    Wrapped,
    OnBothSides,
    HalfAdopted,
    HalfHandedBack,
}

impl StrayKind {
    pub fn remedy(self, release: Release) -> &'static str {
        match self {
            Self::Flattened if release.dropped_cqs_fire_again() => {
                "drop it, restart the leading ConfigNode, and create it again"
            }
            Self::Flattened => "drop it, and create it again",
            Self::Wrapped => "drop it, and repeat the CREATE on the SQL port",
            Self::OnBothSides => "drop it, which removes both, and create it again",
            Self::HalfAdopted => "run `cq-shim adopt` again",
            Self::HalfHandedBack => "run `cq-shim handback` again",
        }
    }
}

impl fmt::Display for StrayKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flattened => "runs in the ConfigNode with 30-day months",
            Self::Wrapped => "reached the ConfigNode wrapped, and will never run",
            Self::OnBothSides => "exists both in the ConfigNode and in the shim",
            Self::HalfAdopted => "is half adopted",
            Self::HalfHandedBack => "is half handed back",
        })
    }
}

impl Service {
    pub(super) async fn find_strays(&self, catalog: &Catalog) -> Result<Vec<Stray>, CatalogError> {
        // A move under way would look half done.
        let _transfers = self.transfers.lock().await;
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        let search = catalog
            .scheduler
            .with(move |core, _| find(&stock, core.unsorted_entries()));
        let strays = search.await?;
        catalog.strays.store(strays.len(), Ordering::Relaxed);
        Ok(strays)
    }

    /// Logs each stray once.
    pub(super) async fn keep_reporting_strays(&self, catalog: &Catalog) -> Infallible {
        let mut reported = BTreeSet::new();
        loop {
            if let Ok(strays) = self.find_strays(catalog).await {
                for Stray { id, kind } in strays.iter().filter(|stray| !reported.contains(*stray)) {
                    warn!(cq = ?id, "stray: this CQ {kind}; {}", kind.remedy(self.cluster.release()));
                }
                reported = strays.into_iter().collect();
            }
            sleep(SEARCH_INTERVAL).await;
        }
    }
}

fn find<'a>(stock: &[TCQEntry], ours: impl Iterator<Item = &'a Entry>) -> Vec<Stray> {
    let mut kinds = BTreeMap::new();
    for entry in stock {
        if sql::wrapper::is_wrapped_id(&entry.cq_id) {
            kinds.insert(&entry.cq_id, StrayKind::Wrapped);
        } else if sql::flattened_months(&entry.sql) {
            kinds.insert(&entry.cq_id, StrayKind::Flattened);
        }
    }
    let stock_ids: BTreeSet<_> = stock.iter().map(|entry| &entry.cq_id).collect();
    for entry in ours {
        let id = &entry.definition.id;
        let kind = match entry.state {
            State::Adopting => StrayKind::HalfAdopted,
            State::HandingBack => StrayKind::HalfHandedBack,
            _ if stock_ids.contains(id) => StrayKind::OnBothSides,
            _ => continue,
        };
        kinds.insert(id, kind);
    }
    let strays = kinds.into_iter().map(|(id, kind)| Stray {
        id: id.clone(),
        kind,
    });
    strays.collect()
}
