//! ALTER CQ … RENAME TO.

use super::decision::{Decision, Requests, STEADY, reply, require_state};
use super::options::refuse_cycle;
use crate::cq::{FormerId, Named, Renaming};
use crate::engine::Refusal;
use crate::engine::clock::Now;

/// They are written in one transaction, of which etcd limits the size.
const NAMING_CQS_MAX: usize = 50;
/// The change log is searched under each.
const FORMER_IDS_MAX: usize = 100;

impl Requests<'_> {
    pub(super) fn rename(&self, from: &str, to: &str, now: Now) -> Result<Decision, Refusal> {
        let catalog = self.catalog;
        let last_id = catalog
            .job(to)
            .and_then(|job| job.record.steering.former_ids.last());
        // It is a repeat of one that succeeded.
        if !catalog.has(from) && last_id.is_some_and(|last| last.id == from) {
            return Ok(reply(()));
        }
        let (key, job) = require_state(catalog.find(from)?, STEADY)?;
        if catalog.has(to) {
            return Err(Refusal::Exists(to.to_owned()));
        } else if catalog.naming(from).count() > NAMING_CQS_MAX {
            return Err(Refusal::Invalid(format!(
                "more than {NAMING_CQS_MAX} CQs name CQ {from} in `after`; take it out of some first"
            )));
        } else if job.record.steering.former_ids.len() >= FORMER_IDS_MAX {
            return Err(Refusal::Invalid(format!(
                "a CQ can be renamed {FORMER_IDS_MAX} times at most"
            )));
        }
        // Other CQs may be waiting for one with the new id.
        refuse_cycle(to, |of| self.after(if of == to { from } else { of }))?;
        let renamed = job.cq.definition().renamed(to).map_err(Refusal::invalid)?;
        catalog.require_room(0, 2 * to.len().saturating_sub(from.len()))?;
        let renaming = Renaming {
            from: FormerId {
                id: from.to_owned(),
                last_revision: self.revisions.last_number(),
                named: job.record.steering.named,
            },
            named: Named::new(now.wall, self.revisions.last_number()),
            to: renamed.id,
            sql: renamed.sql,
        };
        Ok(Decision::Rename(key, Box::new(renaming)))
    }
}
