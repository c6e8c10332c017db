//! A CQ as release 0.1.0 stored it, and what it becomes. Its definition and history are as today's.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Contents;
use crate::calendar::{Index, Precision, Timestamp};
use crate::cq::{
    self, BackfillState, Definition, Entry, Fact, History, PeriodState, RunKind, RunResult,
    Timeline, Token,
};

/// No backfill of format 1 had more.
const WINDOWS_MAX: u64 = 100_000;

/// The JSON of each part that a store has.
#[derive(Default)]
pub(super) struct Parts {
    pub definition: Option<Vec<u8>>,
    pub state: Option<Vec<u8>>,
    pub progress: Option<Vec<u8>>,
    pub steering: Option<Vec<u8>>,
    pub history: Option<Vec<u8>>,
}

#[derive(Deserialize)]
struct Progress {
    token: Token,
    next: Index,
    skipped: u64,
}

#[derive(Default, Deserialize)]
struct Steering {
    after: Vec<String>,
    refresh_ms: Option<u64>,
    pause_cause: Option<String>,
    backfill: Option<Backfill>,
}

/// A run of the last `total` windows inside `[from, to)`, of which `done` have run.
#[derive(Deserialize)]
struct Backfill {
    from: Timestamp,
    to: Timestamp,
    total: u64,
    done: u64,
    running: bool,
    error: Option<String>,
}

impl Parts {
    /// The CQs must come in the order of their ids.
    pub fn add_to(self, contents: &mut Contents, id: String, precision: Precision) {
        // A history alone was never a CQ.
        if self.definition.is_none() && self.state.is_none() && self.progress.is_none() {
            return;
        }
        let history = read::<History>("history", &self.history).ok();
        match self.entry(&id, history.as_ref(), precision) {
            Ok(entry) => {
                contents.entries.push(entry);
                contents.histories.extend(history.map(|runs| (id, runs)));
            }
            Err(cause) => drop(contents.damaged.insert(id, cause)),
        }
    }

    fn entry(
        &self,
        id: &str,
        history: Option<&History>,
        precision: Precision,
    ) -> Result<Entry, String> {
        let definition: Definition = read("definition", &self.definition)?;
        if definition.id != id {
            return Err(format!("its definition has the id {:?}", definition.id));
        }
        let progress: Progress = read("progress", &self.progress)?;
        let steering = match self.steering {
            Some(_) => read("set of options", &self.steering)?,
            None => Steering::default(),
        };
        let mut timeline = history.map(timeline_of).unwrap_or_default();
        if let Some(old) = steering.backfill {
            timeline.apply(Fact::Backfill(old.convert(&definition, precision)));
        }
        Ok(Entry {
            definition,
            token: progress.token,
            state: read("state", &self.state)?,
            progress: cq::Progress {
                next: progress.next,
                skipped: progress.skipped,
                timeline,
            },
            steering: cq::Steering {
                after: steering.after,
                refresh_ms: steering.refresh_ms,
                pause_cause: steering.pause_cause,
                ..cq::Steering::default()
            },
        })
    }
}

fn read<T: DeserializeOwned>(part: &str, json: &Option<Vec<u8>>) -> Result<T, String> {
    let json = json
        .as_ref()
        .ok_or_else(|| format!("its {part} is missing"))?;
    serde_json::from_slice(json).map_err(|error| format!("its {part} can't be read: {error}"))
}

/// Skips were no fault in that release, so an upgrade doesn't make them one.
fn timeline_of(History(runs): &History) -> Timeline {
    let mut timeline = Timeline::default();
    // Skips first: where windows overlap, a skip reaches over periods that have rows.
    for run in runs.iter().filter(|run| run.result == RunResult::Skipped) {
        timeline.apply(Fact::Became(run.start..run.end, PeriodState::Acknowledged));
    }
    for run in runs.iter().filter(|run| run.result == RunResult::Succeeded) {
        if matches!(run.kind, RunKind::Scheduled | RunKind::Backfill) {
            timeline.apply(Fact::Became(run.start..run.end, PeriodState::Done));
        }
    }
    timeline
}

impl Backfill {
    fn convert(self, definition: &Definition, precision: Precision) -> cq::Backfill {
        let is_finished = self.done >= self.total;
        let (at, done) = match is_finished {
            true => (self.to, self.done),
            false => (self.next_start(definition, precision))
                .map_or((self.from, 0), |start| (start, self.done)),
        };
        cq::Backfill {
            from: self.from,
            to: self.to,
            at,
            total: self.total,
            done,
            force: false,
            is_detached: false,
            revision: Default::default(),
            state: match self.error {
                _ if is_finished => BackfillState::Finished,
                _ if self.running => BackfillState::Running,
                Some(cause) => BackfillState::GaveUp(cause),
                None => BackfillState::Interrupted,
            },
        }
    }

    fn next_start(&self, definition: &Definition, precision: Precision) -> Option<Timestamp> {
        let left = Some(self.total - self.done).filter(|left| *left <= WINDOWS_MAX)?;
        let schedule = definition.schedule(precision).ok()?;
        let schedule = schedule.reaching_back_to(self.from);
        let indexes = schedule.windows_within(self.from, self.to).ok()?;
        let latest_first = (indexes.rev()).map_while(|n| schedule.occurrence(Index(n)).ok());
        let mut inside = latest_first.filter(|one| self.from <= one.start && one.end <= self.to);
        inside.nth(left as usize - 1).map(|window| window.start)
    }
}
