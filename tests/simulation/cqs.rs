//! What clients have asked and been told, and the checks of each write to the store against that.

use std::time::Duration;

use iotdb_cq_shim::calendar::{Index, Precision, Schedule};
use iotdb_cq_shim::internals::cq::{Entry, Policy, Progress, Token};
use iotdb_cq_shim::internals::engine::NewCq;
use iotdb_cq_shim::internals::store::Write;

use crate::kinds::{Body, RAW, Times, series};
use crate::world::World;

/// One CREATE statement. A flag is set when a request is sent, since it may then take effect.
pub struct Cq {
    pub new: NewCq,
    pub series: usize,
    pub owner: Option<i64>,
    pub was_stored: bool,
    /// A client has been told that it is gone.
    pub is_dropped: bool,
    pub refreshes: bool,
    pub has_refresh_ended: bool,
    pub was_resumed: bool,
    pub was_moved: bool,
    pub was_backfilled: bool,
    pub was_acknowledged: bool,
    /// It was told not to depend on the CQ that it reads.
    pub was_detached: bool,
    pub follows_by_name: bool,
    pub forced_until: i64,
    pub calls_in_flight: usize,
    /// The calls whose success reached a shim.
    pub confirmed: Vec<Times>,
    /// What backfills have reported as done, and the time before which they had all late points.
    pub promises: Vec<(Times, i64)>,
    schedule: Schedule,
}

/// A request to add or remove a CQ.
pub struct Caller {
    pub id: String,
    pub adds: bool,
    /// The uptime at which it was answered, or left.
    pub gone_at: Option<Duration>,
}

impl Cq {
    pub fn new(new: NewCq) -> Self {
        Self {
            series: series(&new.definition.id),
            schedule: new.definition.schedule(Precision::Ms).unwrap(),
            new,
            owner: None,
            was_stored: false,
            is_dropped: false,
            refreshes: false,
            has_refresh_ended: false,
            was_resumed: false,
            was_moved: false,
            was_backfilled: false,
            was_acknowledged: false,
            was_detached: false,
            follows_by_name: false,
            forced_until: i64::MIN,
            calls_in_flight: 0,
            confirmed: Vec::new(),
            promises: Vec::new(),
        }
    }

    pub fn first_index(&self) -> Index {
        self.schedule.first_not_before(self.new.created).unwrap()
    }

    pub fn discards(&self) -> bool {
        self.new.definition.policy == Policy::Discard
    }

    fn end(&self, index: u64) -> i64 {
        self.schedule.occurrence(Index(index)).unwrap().end.0
    }
}

pub fn number(token: Token) -> usize {
    token.0.as_u128() as usize
}

impl World {
    pub fn namesakes(&mut self, id: &str) -> impl Iterator<Item = &mut Cq> {
        self.cqs
            .iter_mut()
            .filter(move |cq| cq.new.definition.id == id)
    }

    /// The end of the last window that the store has as dealt with.
    pub fn recorded_until(&self, id: &str) -> i64 {
        self.stored.get(id).map_or(i64::MIN, |entry| {
            let last = entry.progress.next.0.checked_sub(1);
            last.map_or(i64::MIN, |last| self.cqs[number(entry.token)].end(last))
        })
    }

    /// Whether it can have taken over the debts of a dropped CQ.
    pub fn is_heir(&self, cq: &Cq) -> bool {
        let mut others = self
            .cqs
            .iter()
            .filter(|other| other.new.token != cq.new.token);
        self.restores > 0 || others.any(|other| other.series == cq.series && other.was_stored)
    }

    /// Whether anything can have asked it to run periods from before its creation.
    pub fn may_reach_back(&self, cq: &Cq) -> bool {
        let kind = self.kinds[cq.series];
        let follows = kind.source != RAW || cq.follows_by_name;
        // FILL runs a period again together with the window before it.
        cq.was_backfilled || cq.was_moved || follows || kind.body == Body::Fill || self.is_heir(cq)
    }

    /// A CQ comes or goes only for a caller who is still there when that is decided.
    pub fn write_begins(&mut self, write: &Write) {
        let (ids, adds) = match write {
            Write::Insert(entries) => {
                (entries.iter().map(|one| &one.definition.id).collect(), true)
            }
            Write::Remove { id, .. } => (vec![id], false),
            Write::Update(_) | Write::Rename { .. } | Write::Progress(_) | Write::Histories(_) => {
                return;
            }
        };
        for id in ids {
            let is_there = |one: &&Caller| one.gone_at.is_none_or(|at| at >= self.uptime());
            let mut callers = self.callers.iter().filter(is_there);
            let is_wanted = callers.any(|one| one.id == *id && one.adds == adds);
            self.require(is_wanted, format_args!("nobody waits for {write:?}"));
        }
    }

    pub fn store(&mut self, write: Write) {
        match write {
            Write::Insert(entries) => entries.into_iter().for_each(|entry| self.insert(entry)),
            Write::Update(entry) => {
                let id = entry.definition.id.clone();
                self.note(format_args!(
                    "stored {id}: {:?} {:?}",
                    entry.state, entry.steering
                ));
                self.advance(&id, entry.progress.clone());
                let old = self.stored.insert(id.clone(), (*entry).clone());
                old.iter()
                    .for_each(|old| self.note_replacement(old, &entry));
                let is_same = old.is_some_and(|old| old.token == entry.token);
                self.require(is_same, format_args!("an update replaced another CQ {id}"));
            }
            Write::Remove { id, dependants } => {
                self.store(Write::Progress(dependants));
                self.note(format_args!("removed {id}"));
                self.histories.remove(&id);
                self.stored.remove(&id);
                self.namesakes(&id)
                    .for_each(|cq| cq.has_refresh_ended |= cq.refreshes);
            }
            Write::Progress(all) => all.into_iter().for_each(|(id, new)| self.advance(&id, new)),
            Write::Rename { .. } => panic!("no client renames a CQ"),
            Write::Histories(all) => self.histories.extend(all),
        }
    }

    fn insert(&mut self, entry: Entry) {
        let (id, number) = (entry.definition.id.clone(), number(entry.token));
        self.note(format_args!(
            "inserted CQ {number}: {} {:?}",
            entry.definition.sql, entry.progress
        ));
        if self.cqs[number].was_stored {
            // The backup knows nothing of the backfills since.
            self.cqs.iter_mut().for_each(|cq| cq.promises.clear());
            self.restores += 1;
            self.excuse_early_rows();
            self.saw("restore");
        } else if self.namesakes(&id).any(|cq| cq.is_dropped) {
            self.saw("id used again");
        }
        let cq = &mut self.cqs[number];
        (cq.was_stored, cq.is_dropped, cq.owner) = (true, false, entry.steering.user_id);
        let is_new = self.stored.insert(id.clone(), entry).is_none();
        self.require(is_new, format_args!("CQ {id} was inserted over another"));
    }

    fn advance(&mut self, id: &str, new: Progress) {
        self.note(format_args!("stored {id}: {new:?}"));
        let Some(entry) = self.stored.get_mut(id) else {
            return self.require(false, format_args!("progress of {id}, which isn't stored"));
        };
        let (next, skipped) = (new.next.0, new.skipped);
        let (old, cq) = (
            std::mem::replace(&mut entry.progress, new),
            &self.cqs[number(entry.token)],
        );
        let has_moved = cq.was_moved || self.moved_from[cq.series].is_some();
        if has_moved || (next, skipped) == (old.next.0, old.skipped) {
            return;
        }
        let ran = |end: &i64| {
            cq.confirmed
                .iter()
                .rev()
                .any(|call| call.start < *end && *end <= call.end)
        };
        let ends = Vec::from_iter((old.next.0..next).map(|index| cq.end(index)));
        let unrun = Vec::from_iter(ends.iter().filter(|end| !ran(end)));
        let counted = skipped.wrapping_sub(old.skipped);
        let is_counted = counted >= unrun.len() as u64 || self.ttls_changed.is_some();
        let may_skip = cq.discards() && cq.end(old.next.0 + 1) <= self.latest_wall();
        let were_due = ends.last().is_none_or(|end| *end <= self.latest_wall());
        let step = format!("{id} went from {} to {next}", old.next.0);

        self.require(next > old.next.0 && were_due, format_args!("{step}"));
        self.require(
            counted == 0 || may_skip,
            format_args!("{step}, and skipped what it may not"),
        );
        self.require(
            is_counted && counted <= ends.len() as u64,
            format_args!("{step} without running {unrun:?}, and counted {counted} as skipped"),
        );
        self.count(if counted == 0 {
            "window recorded"
        } else {
            "window skipped"
        });
    }
}
