//! What clients have asked and been told, and the checks of each write to the store against that.

use std::collections::BTreeMap;
use std::time::Duration;

use iotdb_cq_shim::calendar::{Index, Precision, Schedule, Timestamp};
use iotdb_cq_shim::internals::cq::{Entry, PeriodState, Policy, Progress, Token};
use iotdb_cq_shim::internals::engine::NewCq;
use iotdb_cq_shim::internals::store::Write;

use crate::kinds::{Body, RAW, SERIES, Times, home, series};
use crate::promises::Promise;
use crate::world::World;

/// One CREATE statement. A flag is set when a request is sent, since it may then take effect.
pub struct Cq {
    pub new: NewCq,
    pub series: usize,
    /// The series that it writes.
    pub target: usize,
    /// The true time at which it got another one.
    pub retargeted_at: Option<i64>,
    /// Each price that its formula has had, with the latest time at which it may have been in force.
    pub prices: Vec<(i64, i64)>,
    /// By price, the earliest first period that it was given, and the latest of any.
    pub first_periods: BTreeMap<i64, i64>,
    pub first_period: i64,
    /// Its live runs owe the rows from this time on.
    pub live_from: i64,
    pub owner: Option<i64>,
    pub was_stored: bool,
    /// The true time at which it first was.
    pub stored_at: i64,
    pub was_adopted: bool,
    pub was_handed_back: bool,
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
    /// The CQ that it reads is gone, and has written nothing from this time on.
    pub awaits_source_from: Option<i64>,
    pub was_forced: bool,
    /// All that the store has had as unfinished.
    pub backfills: Vec<Backfill>,
    /// The store has written it since the leader learnt the TTLs as they are now.
    pub knows_ttls: bool,
    /// A TTL that it knew of has removed the points before this.
    pub known_cut: i64,
    /// The true time at which that TTL was changed.
    pub known_cut_at: i64,
    pub calls_in_flight: usize,
    /// The calls whose success reached a shim, and the SELECTs of its query.
    pub confirmed: Vec<Times>,
    /// What backfills and `verify` have reported as done.
    pub promises: Vec<Promise>,
    pub schedule: Schedule,
}

#[derive(PartialEq, Eq)]
pub struct Backfill {
    /// The times of the rows that it may write.
    pub reach: Times,
    pub price: i64,
    pub force: bool,
}

/// A request to add or remove a CQ.
pub struct Caller {
    pub id: String,
    pub adds: bool,
    /// The uptime at which it was answered, or left.
    pub gone_at: Option<Duration>,
}

impl Cq {
    pub fn new(new: NewCq, live_from: i64) -> Self {
        Self {
            series: series(&new.definition.id),
            target: series(&new.definition.id),
            retargeted_at: None,
            prices: vec![(1, i64::MAX)],
            first_periods: BTreeMap::new(),
            first_period: i64::MIN,
            live_from,
            stored_at: i64::MAX,
            was_adopted: false,
            was_handed_back: false,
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
            awaits_source_from: None,
            was_forced: false,
            backfills: Vec::new(),
            knows_ttls: false,
            known_cut: i64::MIN,
            known_cut_at: i64::MIN,
            calls_in_flight: 0,
            confirmed: Vec::new(),
            promises: Vec::new(),
        }
    }

    pub fn first_index(&self) -> Index {
        self.schedule.first_not_before(self.new.created).unwrap()
    }

    pub fn price(&self) -> i64 {
        self.prices.last().unwrap().0
    }

    pub fn prices_since(&self, time: i64) -> impl Iterator<Item = i64> {
        (self.prices.iter()).filter_map(move |(price, until)| (*until >= time).then_some(*price))
    }

    pub fn discards(&self) -> bool {
        self.new.definition.policy == Policy::Discard
    }

    /// The end of the last window before `next`.
    pub fn covered_until(&self, next: Index) -> i64 {
        next.0
            .checked_sub(1)
            .map_or(i64::MIN, |last| self.end(last))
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

    /// The number of the CQ that the store has as the writer of a series.
    pub fn writer_of(&self, target: usize) -> Option<usize> {
        let number = number(self.stored.get(SERIES[home(target)])?.token);
        (self.cqs[number].target == target).then_some(number)
    }

    /// The end of the last window that the store has as dealt with.
    pub fn recorded_until(&self, id: &str) -> i64 {
        self.stored.get(id).map_or(i64::MIN, |entry| {
            self.cqs[number(entry.token)].covered_until(entry.progress.next)
        })
    }

    /// Whether it can have taken over the owed periods of a dropped CQ.
    pub fn is_successor(&self, cq: &Cq) -> bool {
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
        cq.was_backfilled
            || cq.was_moved
            || follows
            || kind.body == Body::Fill
            || self.is_successor(cq)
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

    /// `knows_ttls` says that its shim knew the TTLs as they are now when it began the write.
    pub fn store(&mut self, write: Write, knows_ttls: bool) {
        match write {
            Write::Insert(entries) => entries.into_iter().for_each(|entry| self.insert(entry)),
            Write::Update(entry) => {
                let id = entry.definition.id.clone();
                self.note(format_args!(
                    "stored {id}: {:?} {:?}",
                    entry.state, entry.steering
                ));
                if let Some(old) = self.stored.get(&id).cloned() {
                    self.note_replacement(&old, &entry);
                }
                self.advance(&id, entry.progress.clone(), knows_ttls);
                let old = self.stored.insert(id.clone(), (*entry).clone());
                let is_same = old.is_some_and(|old| old.token == entry.token);
                self.require(is_same, format_args!("an update replaced another CQ {id}"));
            }
            Write::Remove { id, dependants } => {
                self.store(Write::Progress(dependants), knows_ttls);
                self.note(format_args!("removed {id}"));
                self.damaged.remove(&id);
                self.remove(&id);
            }
            Write::Progress(all) => all
                .into_iter()
                .for_each(|(id, new)| self.advance(&id, new, knows_ttls)),
            Write::Rename { .. } => panic!("no client renames a CQ"),
            Write::Histories(all) => self.histories.extend(all),
        }
    }

    fn remove(&mut self, id: &str) {
        // After a handback the ConfigNode writes its rows.
        if self
            .writer_of(series(id))
            .is_some_and(|number| !self.cqs[number].was_handed_back)
        {
            self.lose_writer(series(id), self.recorded_until(id));
        }
        self.excuse_outdated(|_, source| source == series(id));
        self.histories.remove(id);
        self.stored.remove(id);
        self.namesakes(id)
            .for_each(|cq| cq.has_refresh_ended |= cq.refreshes);
    }

    /// A CQ's entry fails its checksum from now on.
    pub fn damage(&mut self, id: &str) {
        if self.stored.contains_key(id) {
            self.remove(id);
            // A damaged CQ can't tell what it wrote, so a reader waits only if it has stored that.
            for entry in self.stored.values() {
                if entry.progress.timeline.writers().is_empty() {
                    self.cqs[number(entry.token)].awaits_source_from = None;
                }
            }
            self.damaged
                .insert(id.to_owned(), "its checksum fails".to_owned());
            self.count("CQ damaged");
            self.note(format_args!("{id} is damaged"));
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
            self.excuse_outdated(|reader, _| reader == series(&id));
            self.excuse_early_rows();
            self.saw("restore");
        } else if self.namesakes(&id).any(|cq| cq.is_dropped) {
            self.saw("id used again");
        }
        // By a slow clock, it can take periods for open that were finished before it came.
        let came = if self.cqs[number].was_stored {
            self.wall()
        } else {
            self.cqs[number].new.created.0
        };
        let open_from = self.kinds[series(&id)].first_start(came);
        let is_misled =
            !self.cqs[number].was_stored || self.wall() < self.latest_wall().max(self.now());
        for (_, cell) in self.rows.targets[series(&id)].range_mut(open_from..) {
            cell.final_since.take_if(|_| is_misled);
        }
        // The new CQ answers for what its readers lack.
        let (kinds, now) = (self.kinds, self.now());
        for reader in (self.cqs.iter_mut()).filter(|cq| kinds[cq.series].source == series(&id)) {
            reader.awaits_source_from = None;
        }
        let cq = &mut self.cqs[number];
        (cq.knows_ttls, cq.known_cut, cq.awaits_source_from) = (false, i64::MIN, None);
        cq.stored_at = cq.stored_at.min(now);
        (cq.was_stored, cq.is_dropped, cq.owner) = (true, false, entry.steering.user_id);
        let is_new =
            self.stored.insert(id.clone(), entry).is_none() && !self.damaged.contains_key(&id);
        self.require(is_new, format_args!("CQ {id} was inserted over another"));
    }

    /// Notes what a CQ's new progress allows from now on.
    fn learn(&mut self, number: usize, progress: &Progress, knows_ttls: bool) {
        let cq = &mut self.cqs[number];
        let (kind, price) = (self.kinds[cq.series], cq.price());
        cq.knows_ttls |= knows_ttls;
        // A live window that has yet to run keeps its periods open.
        let pending = cq.schedule.occurrence(progress.next).unwrap().start;
        let before = Timestamp(i64::MIN)..progress.timeline.final_until().min(pending);
        for (periods, state) in progress.timeline.states().within(&before) {
            let cells = self.rows.targets[cq.target].range_mut(periods.start.0..periods.end.0);
            let is_done = |time: i64| {
                let mut unfinished = progress
                    .timeline
                    .backfills()
                    .iter()
                    .filter(|one| !one.is_finished());
                let mut owed = progress.timeline.out_of_date();
                state != PeriodState::Written
                    && !owed.any(|one| one.contains(&Timestamp(time)))
                    && !unfinished.any(|one| one.rest().contains(&Timestamp(time)))
            };
            for (_, cell) in cells.filter(|(time, cell)| is_done(**time) && !cell.row.is_early()) {
                cell.final_since.get_or_insert(self.calls_sent);
            }
        }
        for one in progress
            .timeline
            .backfills()
            .iter()
            .filter(|one| !one.is_finished())
        {
            let backfill = Backfill {
                reach: kind.reach(one.range().start.0..one.range().end.0),
                price,
                force: one.force && cq.was_forced,
            };
            if !cq.backfills.contains(&backfill) {
                cq.backfills.push(backfill);
            }
        }
    }

    fn advance(&mut self, id: &str, new: Progress, knows_ttls: bool) {
        if let Some(token) = self.stored.get(id).map(|entry| entry.token) {
            self.learn(number(token), &new, knows_ttls);
        }
        self.note(format_args!("stored {id}: {new:?}"));
        let Some(entry) = self.stored.get_mut(id) else {
            return self.require(false, format_args!("progress of {id}, which isn't stored"));
        };
        let (next, skipped) = (new.next.0, new.skipped);
        let (old, cq) = (
            std::mem::replace(&mut entry.progress, new),
            &self.cqs[number(entry.token)],
        );
        // Windows that ran by a clock which has since stepped back are live ones again.
        let final_until = entry.progress.timeline.final_until();
        if final_until < old.timeline.final_until() || next < old.next.0 {
            let pending = cq.schedule.occurrence(Index(next)).unwrap().start;
            let cells = self.rows.targets[cq.target].range_mut(final_until.min(pending).0..);
            cells.for_each(|(_, cell)| cell.final_since = None);
        }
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
        let is_counted = counted >= unrun.len() as u64
            || self.ttls_changed.is_some()
            || unrun
                .iter()
                .all(|end| **end <= self.closed_until(cq.target).max(cq.first_period));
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
