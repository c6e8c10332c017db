//! Cuts a query over a large fleet by device, so that a DataNode has memory left for others.

use std::collections::BTreeSet;

use super::stored::series_of;
use super::{CheckError, Checker};
use crate::cq::{Footprint, Pattern};
use crate::sql;

/// The most devices in one SELECT.
pub(super) const DEVICES_MAX: usize = 1_000;

impl Checker {
    /// The devices of each query. There are none if one query can have them all, or must.
    pub(super) async fn device_groups(
        &self,
        query_body: &str,
        footprint: &Footprint,
    ) -> Result<Vec<Vec<Pattern>>, CheckError> {
        let (mut all, patterns) = (BTreeSet::new(), footprint.devices());
        if !query_body.contains('*') || !sql::is_by_device(query_body) {
            return Ok(Vec::new());
        }
        for pattern in patterns {
            let table = self
                .ask(&format!("SHOW DEVICES {}", Pattern::quoted(&pattern)))
                .await?;
            for name in table
                .rows
                .iter()
                .filter_map(|row| row.values.first()?.text())
            {
                all.insert(series_of(name)?);
            }
        }
        let all = Vec::from_iter(all);
        // A footprint may be wider than FROM.
        let groups = (all.chunks(DEVICES_MAX).filter(|_| all.len() > DEVICES_MAX))
            .filter_map(|some| sql::narrowed(query_body, some).ok());
        Ok(groups.collect())
    }
}
