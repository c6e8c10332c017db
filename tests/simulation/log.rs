//! The change log, and the checks that it has each change to a final row before that is made.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::cq::{Cause, LogEntry, Value};
use iotdb_cq_shim::internals::engine::{Changes, ChangesQuery, Request, TrimLog};

use crate::client::Client;
use crate::kinds::{SERIES, Times, home, series};
use crate::world::World;
use crate::writes::Writer;

/// With no faults, one change is logged at most so often.
const REPEATS_MAX: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub old: Option<i64>,
    pub new: Option<i64>,
    pub is_held: bool,
    pub revision: u64,
    pub is_undo: bool,
    /// The true time at which it was logged.
    pub at: i64,
    is_calm: bool,
}

/// All that was ever appended, also if it has been trimmed since.
#[derive(Default)]
pub struct Log {
    entries: Vec<LogEntry>,
    /// By target and time.
    changes: BTreeMap<(usize, i64), Vec<Change>>,
    /// The values that logged changes have written over, by target and time, oldest first.
    replaced: BTreeMap<(usize, i64), Vec<Option<i64>>>,
    /// The entries without values, by their CQ's series, and whether there were no faults.
    plain_runs: Vec<(usize, Times, bool)>,
    /// Those that have changed a value, with their CQ's id.
    pub revisions: Vec<(String, u64)>,
    pub was_trimmed: bool,
}

impl Log {
    /// The changes to one row that were not held, the latest first.
    pub fn made(&self, target: usize, time: i64) -> impl Iterator<Item = &Change> {
        let changes = self.changes.get(&(target, time)).into_iter().flatten();
        changes.rev().filter(|one| !one.is_held)
    }
}

fn number(value: &Value) -> Option<i64> {
    match value {
        Value::Null => None,
        Value::Int(number) => Some(*number),
        other => panic!("no series has {other:?}"),
    }
}

impl Client {
    /// A user sees each change that was logged before the request.
    pub async fn read_log(self, id: String) -> Option<()> {
        let (asked_at, mut shown) = (self.world.lock().now(), Vec::new());
        let mut query = ChangesQuery {
            id,
            ..ChangesQuery::default()
        };
        loop {
            let part: Changes = self.ask(Request::Changes(query.clone())).await?;
            let values = part.changes.iter();
            shown.extend(
                values.filter_map(|one| Some((one.time?.0, one.old.as_i64(), one.new.as_i64()))),
            );
            query.after = part.next;
            if query.after.is_none() {
                break;
            }
        }
        let mut world = self.world.lock();
        let changes = world.log.changes.iter();
        let own = changes.filter(|((target, _), _)| SERIES[home(*target)] == query.id);
        let mut logged = own.flat_map(|((_, time), all)| {
            let earlier = all.iter().filter(|one| one.at < asked_at);
            earlier.map(|one| (*time, one.old, one.new))
        });
        let missing = logged.find(|one| !shown.contains(one));
        let may_lack = world.log.was_trimmed || world.term != self.process.lease.term;
        world.require(
            missing.is_none() || may_lack,
            format_args!("the log doesn't show {missing:?} of {}", query.id),
        );
        Some(())
    }

    /// Saves the log and trims it, and perhaps puts it back.
    pub async fn keep_log(self) -> Option<()> {
        let saved = self.ask(Request::ExportLog(None)).await?;
        let before = (self.world.lock().wall() - 5_000).to_string();
        self.submit(Request::TrimLog(TrimLog { id: None, before }))
            .await?;
        match self.world.below(2) {
            0 => self.ask(Request::ImportLog(saved)).await,
            _ => Some(()),
        }
    }
}

impl World {
    pub fn log_entry(&mut self, entry: LogEntry) {
        // An import brings old entries back.
        if self.log.entries.contains(&entry) {
            return;
        }
        self.log.entries.push(entry.clone());
        self.note(format_args!("logged {entry:?}"));
        let (at, is_calm) = (self.now(), self.hostility == 0.0);
        if entry.series.is_empty()
            && (entry.is_adjustment
                || matches!(
                    entry.cause,
                    Cause::Close | Cause::Reopen | Cause::Acknowledge
                ))
        {
            return self.log_closing(&entry);
        } else if entry.series.is_empty() {
            let times = entry.periods.start.0..entry.periods.end.0;
            let run = (series(&entry.cq), times, is_calm);
            let repeats = self.log.plain_runs.iter().filter(|one| **one == run);
            self.require(
                !is_calm || repeats.count() < 20 * REPEATS_MAX,
                format_args!("a revision repeats without end: {entry:?}"),
            );
            self.log.plain_runs.push(run);
            return self.count("logged without values");
        }
        for one in &entry.series {
            let target = series(one.series.replace('`', "").split('.').nth(1).unwrap());
            for change in &one.changes {
                let logged = Change {
                    old: number(&change.old),
                    new: number(&change.new),
                    is_held: change.is_held,
                    revision: entry.origin.revision,
                    is_undo: entry.cause == Cause::Undo,
                    at,
                    is_calm,
                };
                if entry.is_adjustment {
                    self.log_adjustment(target, change.time.0, logged);
                    continue;
                }
                self.log_change(target, change.time.0, logged);
                let revision = (entry.cq.clone(), logged.revision);
                if !logged.is_held && !self.log.revisions.contains(&revision) {
                    self.log.revisions.push(revision);
                }
            }
        }
    }

    fn log_change(&mut self, target: usize, time: i64, change: Change) {
        let all = self.log.changes.entry((target, time)).or_default();
        let is_same = |one: &&Change| {
            one.is_calm
                && (one.old, one.new, one.is_held) == (change.old, change.new, change.is_held)
        };
        let repeats = all.iter().filter(is_same).count();
        all.push(change);
        let id = SERIES[target];
        self.count(if change.is_held {
            "value held"
        } else {
            "change logged"
        });
        self.require(
            change.old != change.new,
            format_args!("a change changes nothing: {id} {time} {change:?}"),
        );
        self.require(
            // Each window that holds a period finds a held change anew.
            repeats < REPEATS_MAX * if change.is_held { 4 } else { 1 },
            format_args!("a revision repeats without end: {id} {time} {change:?}"),
        );
    }

    /// The row at `time` is about to get another value.
    pub fn check_logged(
        &mut self,
        writer: &Writer,
        time: i64,
        new: Option<i64>,
        is_overtaken: bool,
    ) {
        let (target, id) = (writer.target, SERIES[writer.target]);
        let (cell, old) = (
            self.rows.cell(target, time),
            self.rows.stored(target, time, self.now()),
        );
        let logged = self
            .log
            .made(target, time)
            .find(|one| one.new == new)
            .copied();
        // A later revision may have been logged while a late write was on its way.
        let is_exact =
            (self
                .log
                .made(target, time)
                .take(if writer.is_late { usize::MAX } else { 1 }))
            .any(|one| (one.old, one.new) == (old, new));
        if is_exact {
            self.log
                .replaced
                .entry((target, time))
                .or_default()
                .push(old);
            return self.count(match logged {
                Some(change) if change.is_undo => "value put back",
                _ => "logged change made",
            });
        } else if writer.is_plain && (old.is_none() || !self.is_final(writer, time)) {
            return drop(self.log.replaced.remove(&(target, time)));
        }
        // What a crash, a TTL or a late write does after the comparison can't be in the log.
        let is_disturbed = |change: Change| {
            let compared_at = self.compared_at(target, time, change.at);
            is_overtaken || cell.disturbed_at >= Some(compared_at) || cell.row.value != old
        };
        // With a login, only `force` runs a period whose rows can't be compared.
        let is_blind = !self.has_login
            || self
                .writer_of(target)
                .is_some_and(|cq| self.cqs[cq].was_forced);
        let covers = |(one, times, _): &(usize, Times, bool)| {
            *one == home(target)
                && (times.contains(&time) || self.kind(target).reach(times.clone()).contains(&time))
        };
        let is_logged = logged.is_some_and(is_disturbed)
            || (writer.is_plain && is_blind && self.log.plain_runs.iter().any(covers));
        self.log.replaced.remove(&(target, time));
        self.require(
            is_logged,
            format_args!("a change isn't logged: {id} {time} from {old:?} to {new:?}; {logged:?}"),
        );
    }

    /// Undoing the log, from its last entry to its first, gives back each earlier value in turn.
    pub fn undo_log(&mut self) {
        for ((target, time), replaced) in std::mem::take(&mut self.log.replaced) {
            let cell = self.rows.cell(target, time);
            let (mut value, mut undone) = (cell.row.value, Vec::new());
            for change in self.log.made(target, time) {
                // One that was logged twice, or never made, has nothing to undo.
                if change.new == value {
                    value = change.old;
                    undone.push(value);
                }
            }
            if cell.disturbed_at.is_none() {
                self.count("log undone");
                self.require(
                    undone.iter().take(replaced.len()).eq(replaced.iter().rev()),
                    format_args!(
                        "the log gives back {undone:?} for {} {time}, which had {replaced:?}",
                        SERIES[target]
                    ),
                );
            }
        }
    }
}
