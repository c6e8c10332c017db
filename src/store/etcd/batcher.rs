//! Writes operations in order, a transaction at a time, and so holds few in memory.

use etcd_client::TxnOp;

use super::batches::Cost;
use super::term::Term;
use crate::store::StoreError;

pub(super) struct Batcher<'a> {
    term: &'a Term,
    pending: Vec<TxnOp>,
    cost: Cost,
    pub has_written: bool,
}

impl<'a> Batcher<'a> {
    pub fn new(term: &'a Term) -> Self {
        Self {
            term,
            pending: Vec::new(),
            cost: Cost::default(),
            has_written: false,
        }
    }

    /// `operations` go into one transaction.
    pub async fn push(
        &mut self,
        operations: impl IntoIterator<Item = TxnOp>,
        cost: Cost,
    ) -> Result<(), StoreError> {
        if self.cost.overflows_with(cost) {
            self.flush().await?;
        }
        self.pending.extend(operations);
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), StoreError> {
        if !self.pending.is_empty() {
            self.term.write(std::mem::take(&mut self.pending)).await?;
            self.has_written = true;
        }
        Ok(())
    }
}
