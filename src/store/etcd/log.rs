//! The change log's keys.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use etcd_client::{GetOptions, TxnOp};

use super::batcher::Batcher;
use super::term::Term;
use crate::store::StoreError;
use crate::store::log::{Column, Commit, LogStorage};

pub(super) struct LogKeys(pub Arc<Term>);

#[async_trait]
impl LogStorage for LogKeys {
    async fn totals(&self) -> Result<Option<Vec<u8>>, StoreError> {
        let term = &self.0;
        term.migrate_once().await?;
        let stored = term.members.get(&term.layout.log_totals()).await?;
        Ok(stored.map(|stored| stored.into_key_value().1))
    }

    async fn read(
        &self,
        column: Column,
        numbers: Range<u64>,
        limit: usize,
    ) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        let term = &self.0;
        term.lease.check()?;
        let [from, end] = [numbers.start, numbers.end].map(|at| term.layout.log_key(column, at));
        let options = GetOptions::new().with_range(end).with_limit(limit as i64);
        let mut found = term.members.range(from.into(), options).await?;
        let values = found.take_kvs().into_iter().filter_map(|stored| {
            let number = stored.key_str().ok()?.rsplit('/').next()?.parse().ok()?;
            Some((number, stored.into_key_value().1))
        });
        Ok(values.collect())
    }

    async fn commit(&self, commit: Commit) -> Result<(), StoreError> {
        let (layout, mut batcher) = (&self.0.layout, Batcher::new(&self.0));
        for (number, head, page) in commit.rows() {
            let puts = [(Column::Head, head), (Column::Page, page)]
                .map(|(column, bytes)| TxnOp::put(layout.log_key(column, number), bytes, None));
            let cost = layout.cost("", puts.len(), head.len() + page.len());
            batcher.push(puts, cost).await?;
        }
        let deletes = commit.removed.iter().flat_map(|number| {
            [Column::Head, Column::Page]
                .map(|column| TxnOp::delete(layout.log_key(column, *number), None))
        });
        let totals = TxnOp::put(layout.log_totals(), commit.totals, None);
        let last = Vec::from_iter(deletes.chain([totals]));
        let cost = layout.cost("", last.len(), 0);
        batcher.push(last, cost).await?;
        batcher.flush().await
    }
}
