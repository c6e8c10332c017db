//! CREATE, and CQs that come from elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use super::decision::{Decision, Requests, reply};
use super::options::refuse_cycle;
use crate::calendar::Index;
use crate::cq::{
    ALL_TIME, Definition, Entry, Fact, Footprint, History, Named, Pattern, Progress, State,
    Steering,
};
use crate::engine::catalog::{Catalog, text_bytes};
use crate::engine::clock::Now;
use crate::engine::dependencies::Nesting;
use crate::engine::job::{Change, Effective, Job};
use crate::engine::{IfExists, NewCq, Refusal};
use crate::sql::{self, Clash};

/// Any number of CQs may share a target, and a CREATE must stay quick.
const WRITERS_COMPARED: usize = 8;

/// CREATE statements that share a commit. Each is decided without the others, so none may concern another.
#[derive(Default)]
pub struct PendingCreates {
    ids: BTreeSet<String>,
    bytes: usize,
    /// With the first statement that writes each.
    targets: BTreeMap<Pattern, Definition>,
    footprints: Vec<Footprint>,
}

impl PendingCreates {
    pub fn admit(&mut self, catalog: &Catalog, new: &Definition) -> bool {
        let footprint = sql::footprint(&new.query_body);
        let targets = footprint.targets.clone();
        let is_linked = |other: &Footprint| footprint.reads(other) || other.reads(&footprint);
        let is_taken = |target| {
            self.targets.get(target).is_some_and(|other| {
                (other.query_body != new.query_body || !other.has_times_of(new))
                    && (other.is_calendar() || new.is_calendar())
            })
        };
        self.bytes += text_bytes(new);
        let fits = !catalog.has(&new.id)
            && !targets.iter().any(is_taken)
            && !self.footprints.iter().any(is_linked)
            && self.ids.insert(new.id.clone())
            && catalog.require_room(self.ids.len(), self.bytes).is_ok();
        for target in targets {
            self.targets.entry(target).or_insert_with(|| new.clone());
        }
        self.footprints.push(footprint);
        fits
    }
}

impl Requests<'_> {
    pub(super) fn create(&self, new: &NewCq, now: Now) -> Result<Decision, Refusal> {
        let decision = match (&new.if_exists, self.catalog.find(&new.definition.id)) {
            (_, Err(Refusal::NoSuchCq(_))) => {
                Decision::Insert(vec![Box::new(self.new_job(new, now)?)])
            }
            (IfExists::Keep, _) => reply(()),
            // It is a repeat of one that succeeded.
            (_, Ok((_, job))) if job.token == new.token => reply(()),
            (IfExists::Refuse, _) => return Err(Refusal::Exists(new.definition.id.clone())),
            (IfExists::Replace | IfExists::TakeOver(_), found) => {
                let (key, old) = found?;
                let replacement = Box::new(self.replacement(old, new, now)?);
                Decision::Change(key, Change::Replace(replacement), Some(().into()))
            }
        };
        if !matches!(decision, Decision::Reply(_)) {
            self.refuse_taken_target(&new.definition)?;
            self.refuse_cut_periods(&new.definition, now)?;
        }
        Ok(if new.is_dry_run { reply(()) } else { decision })
    }

    fn refuse_cut_periods(&self, new: &Definition, now: Now) -> Result<(), Refusal> {
        let new = new.load(self.catalog.precision).map_err(Refusal::invalid)?;
        let graph = &self.dependencies.graph;
        let clash = Nesting::cut_by(graph, self.catalog, &new.cq, &new.footprint, now.wall);
        clash.map_or(Ok(()), |clash| Err(Refusal::invalid(clash)))
    }

    /// Two queries would overwrite each other's rows. Fixed CQs may, as on stock.
    fn refuse_taken_target(&self, new: &Definition) -> Result<(), Refusal> {
        let own = self.catalog.job(&new.id).map(|old| old.footprint().targets);
        let mut targets = sql::footprint(&new.query_body).targets;
        targets.retain(|target| target.is_certain() && !own.iter().any(|own| own.contains(target)));
        for target in targets {
            let writers = self
                .dependencies
                .graph
                .writers(std::slice::from_ref(&target));
            for other in writers
                .take(WRITERS_COMPARED)
                .filter_map(|key| self.catalog.jobs.get(&key))
            {
                if let Some(clash) = Clash::of_writers(new, other.cq.definition(), &target)
                    && (other.footprint().targets.iter())
                        .any(|one| one.is_certain() && one.overlaps(&target))
                {
                    return Err(Refusal::invalid(clash));
                }
            }
        }
        Ok(())
    }

    fn new_job(&self, new: &NewCq, now: Now) -> Result<Job, Refusal> {
        let mut job = match &new.if_exists {
            IfExists::TakeOver(Some(stock)) => {
                let stock = self.first_job(stock, new, Progress::at)?;
                let replacement = self.replacement(&stock, new, now)?;
                self.draft(&replacement.applied_to(&stock))?
            }
            _ => {
                let plain = self.first_job(&new.definition, new, Progress::new)?;
                let steering = self.steering(&plain, &new.options, now)?;
                let mut entry = Entry {
                    steering,
                    ..plain.entry()
                };
                let mut cq = plain.cq;
                cq.set_delay(entry.steering.delay_ms);
                let next = cq.schedule().first_not_before(new.created);
                entry.progress.next = next.map_err(Refusal::invalid)?;
                let mut job = self.draft(&entry)?;
                if let Some(from) = entry.steering.effective {
                    job.record.take_effect(
                        &cq,
                        &Effective {
                            from,
                            closed_until: job.closed_until(),
                            origin: None,
                        },
                    );
                }
                self.catalog
                    .require_room(1, text_bytes(&entry.definition))?;
                self.cluster.vet(&job)?;
                let history = self.history_backfill(&job, None, now)?;
                history
                    .iter()
                    .for_each(|backfill| job.record.add_backfill(backfill));
                job
            }
        };
        if let IfExists::TakeOver(_) = new.if_exists {
            (job.record.state, job.record.steering.is_taking_over) = (State::Adopting, true);
        }
        job.record.steering.named = Named::new(now.wall, self.revisions.last_number());
        if job.closed_until() > ALL_TIME.start {
            job.apply(Fact::Inherited);
        }
        job.arrive(false, now);
        self.dependencies.take_over_stopped(self.catalog, &mut job);
        Ok(job)
    }

    /// A CQ without options, whose next run is the first after `new` was sent.
    fn first_job(
        &self,
        definition: &Definition,
        new: &NewCq,
        progress: fn(Index) -> Progress,
    ) -> Result<Job, Refusal> {
        let schedule = definition.schedule(self.catalog.precision);
        let next = schedule.and_then(|schedule| schedule.first_not_before(new.created));
        self.draft(&Entry {
            definition: definition.clone(),
            token: new.token,
            state: State::Active,
            progress: progress(next.map_err(Refusal::invalid)?),
            steering: Steering::default(),
        })
    }

    /// A job that is not in the catalog, with its owner's id and its TTLs.
    pub(super) fn draft(&self, entry: &Entry) -> Result<Job, Refusal> {
        let invalid = |cause| Refusal::Invalid(format!("CQ {}: {cause}", entry.definition.id));
        let (mut job, _) = self
            .catalog
            .job_of(entry, History::default())
            .map_err(invalid)?;
        if let Some(owner) = self.cluster.owner_of(&job) {
            job.record.steering.user_id = owner.id;
        }
        job.set_standing(self.cluster.judge_ttls(&job));
        Ok(job)
    }

    pub(super) fn insert(&self, entries: &[Entry], now: Now) -> Result<Decision, Refusal> {
        if (entries.iter()).all(|entry| {
            self.catalog
                .find_exact(&entry.definition.id, entry.token)
                .is_ok()
        }) {
            return Ok(reply(()));
        }
        let mut after = BTreeMap::new();
        for entry in entries {
            let id = &entry.definition.id;
            if self.catalog.has(id)
                || after
                    .insert(id.as_str(), &entry.steering.after[..])
                    .is_some()
            {
                return Err(Refusal::Exists(id.clone()));
            }
        }
        let bytes = entries.iter().map(|entry| text_bytes(&entry.definition));
        self.catalog.require_room(entries.len(), bytes.sum())?;
        let mut jobs = Vec::with_capacity(entries.len());
        for entry in entries {
            // The catalog may hold CQs that wait for this one already.
            refuse_cycle(&entry.definition.id, |of| {
                after.get(of).copied().unwrap_or_else(|| self.after(of))
            })?;
            let mut job = self.draft(entry)?;
            job.arrive(entry.state != State::Adopting, now);
            self.dependencies.take_over_stopped(self.catalog, &mut job);
            jobs.push(Box::new(job));
        }
        Ok(Decision::Insert(jobs))
    }
}
