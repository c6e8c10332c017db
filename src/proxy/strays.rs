//! Finds CQs in the ConfigNode that shouldn't be there, and moves that were left half done.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tracing::warn;

use super::Cqs;
use crate::cq::State;
use crate::engine::{Refusal, Request};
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
                "send it to the SQL port as CREATE OR REPLACE CQ, and restart the leading ConfigNode"
            }
            Self::Flattened => "send it to the SQL port as CREATE OR REPLACE CQ",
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

impl Cqs {
    pub async fn find_strays(&self) -> Result<Vec<Stray>, Refusal> {
        // A move under way would look half done.
        let _transfers = self.transfers.lock().await;
        let stock = self.cluster.ask_stock(StockCall::Show).await?;
        let ids = stock.iter().map(|entry| entry.cq_id.clone()).collect();
        let ours: Vec<_> = self.leader.submit(Request::States(ids)).await?;
        let strays = find(&stock, &ours);
        let texts = stock.into_iter().map(|entry| (entry.cq_id, entry.sql));
        // The next search tells it again.
        (self
            .leader
            .submit::<()>(Request::NoteStock(texts.collect()))
            .await)
            .ok();
        self.stray_count.store(strays.len(), Ordering::Relaxed);
        Ok(strays)
    }

    /// How many the last search found.
    pub fn stray_count(&self) -> usize {
        self.stray_count.load(Ordering::Relaxed)
    }

    /// Finishes takeovers and logs each other stray once, while this shim leads. Never returns.
    pub async fn keep_reporting_strays(&self) {
        let mut reported = BTreeSet::new();
        loop {
            self.leader.until_this_shim_leads().await;
            let mut found = self.find_strays().await;
            let is_half_done = |stray: &Stray| stray.kind == StrayKind::HalfAdopted;
            if found
                .as_ref()
                .is_ok_and(|strays| strays.iter().any(is_half_done))
                && self.finish_takeovers().await.is_ok()
            {
                found = self.find_strays().await;
            }
            if let Ok(strays) = found {
                for Stray { id, kind } in strays.iter().filter(|stray| !reported.contains(*stray)) {
                    warn!(cq = ?id, "stray: this CQ {kind}; {}", kind.remedy(self.cluster.directory().release()));
                }
                reported = strays.into_iter().collect();
            }
            sleep(SEARCH_INTERVAL).await;
        }
    }
}

fn find(stock: &[TCQEntry], ours: &[(String, State)]) -> Vec<Stray> {
    let mut kinds = BTreeMap::new();
    for entry in stock {
        if sql::wrapper::is_wrapped_id(&entry.cq_id) {
            kinds.insert(&entry.cq_id, StrayKind::Wrapped);
        } else if sql::flattened_months(&entry.sql) {
            kinds.insert(&entry.cq_id, StrayKind::Flattened);
        }
    }
    for (id, state) in ours {
        let kind = match state {
            State::Adopting => StrayKind::HalfAdopted,
            State::HandingBack => StrayKind::HalfHandedBack,
            State::Active | State::Paused => StrayKind::OnBothSides,
        };
        kinds.insert(id, kind);
    }
    let strays = kinds.into_iter().map(|(id, kind)| Stray {
        id: id.clone(),
        kind,
    });
    strays.collect()
}
