//! One term of leadership, and the only way to write during it.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp, TxnOpResponse};
use tokio::sync::OnceCell;

use super::fault::Fault;
use super::layout::Layout;
use super::lease::Lease;
use super::members::Members;
use crate::store::StoreError;
use crate::store::term_end::TermEnd;

pub(super) struct Term {
    pub members: Arc<Members>,
    pub layout: Layout,
    pub lease: Lease,
    pub migrated: OnceCell<()>,
}

impl Term {
    /// Applies `operations` in one transaction, provided that this term still lasts in etcd.
    ///
    /// An unknown outcome ends the term, also when it comes from dropping this future. The next
    /// term loads what really happened, and its fence keeps the write from landing late.
    pub async fn write(
        &self,
        mut operations: Vec<TxnOp>,
    ) -> Result<Vec<TxnOpResponse>, StoreError> {
        self.lease.check()?;
        let fence = Compare::lease(self.layout.leader(), CompareOp::Equal, self.lease.id());
        // etcd's quota overlooks nested puts, so without this one we could fill its disk.
        let unchanged = PutOptions::new().with_ignore_value().with_ignore_lease();
        operations.push(TxnOp::put(self.layout.leader(), "", Some(unchanged)));
        let fenced = Txn::new().when([fence]).and_then(operations);
        let in_flight = InFlight(self.lease.end());
        let outcome = tokio::select! {
            outcome = self.members.commit(fenced) => outcome,
            cause = self.lease.end().cause() => return Err(StoreError::Deposed(cause)),
        };
        std::mem::forget(in_flight);
        match outcome {
            Ok(response) if response.succeeded() => {
                let mut responses = response.op_responses();
                responses.pop();
                Ok(responses)
            }
            Ok(_) => Err(self.abandon("etcd has another leader, or none")),
            Err(Fault::Refused(cause)) => Err(StoreError::Failed(cause)),
            Err(Fault::Unknown(cause)) => {
                Err(self.abandon(&format!("a write's outcome is unknown ({cause})")))
            }
        }
    }

    /// Applies `step` if its own conditions hold, and returns whether they did.
    pub async fn write_if(&self, step: Txn) -> Result<bool, StoreError> {
        let responses = self.write(vec![TxnOp::txn(step)]).await?;
        Ok(matches!(&responses[..], [TxnOpResponse::Txn(step)] if step.succeeded()))
    }

    pub fn abandon(&self, cause: &str) -> StoreError {
        self.lease.end().declare(cause);
        StoreError::Deposed(cause.to_owned())
    }
}

struct InFlight<'a>(&'a TermEnd);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.declare("a write was given up before etcd answered");
    }
}
