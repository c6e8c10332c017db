//! Two copies of the data. A DataNode that returns is behind at first, and may lack points for good.

use std::collections::BTreeSet;

use iotdb_cq_shim::internals::engine::Request;
use iotdb_cq_shim::internals::iotdb::Replicas;

use crate::calls::Decision;
use crate::excuses::Excuse;
use crate::kinds::{Body, RAW, SERIES, Times};
use crate::rows::{Lack, Row};
use crate::story::Story;
use crate::world::World;
use crate::writes::Writer;

#[derive(Default)]
pub struct Copies {
    pub state: Replicas,
    /// The true time of the last crash.
    crashed_at: i64,
    /// The times of the raw points that one replica is without.
    lost: Vec<Times>,
}

impl Copies {
    pub fn new(state: Replicas) -> Self {
        Self {
            state,
            ..Self::default()
        }
    }

    /// Why a query doesn't find a point.
    pub fn lack(&self, series: usize, time: i64, decision: &Decision) -> Option<Lack> {
        // The node that crashed since the decision is not the one that answers.
        let mut lost = self
            .lost
            .iter()
            .filter(|times| self.state != Replicas::NodeDown || times.end <= decision.at);
        let is_lost = series == RAW && lost.any(|times| times.contains(&time));
        match decision.replicas {
            Replicas::Behind if time >= self.crashed_at => Some(Lack::Lag),
            Replicas::Behind | Replicas::Whole if is_lost => Some(Lack::Loss),
            _ => None,
        }
    }

    pub fn lost_nodes(&self) -> BTreeSet<i32> {
        BTreeSet::from_iter((self.state == Replicas::NodeDown).then_some(0))
    }

    pub fn has_lost_any(&self, times: &Times) -> bool {
        self.lost
            .iter()
            .any(|lost| lost.start < times.end && times.start < lost.end)
    }
}

impl Story {
    /// A crash, the node's return, and the end of its lag follow each other.
    pub fn step_replicas(&self) {
        let world = &mut *self.world.lock();
        let (state, event) = match world.copies.state {
            Replicas::Single => return,
            Replicas::Whole => (Replicas::NodeDown, "replica down"),
            Replicas::NodeDown => (Replicas::Behind, "replica behind"),
            Replicas::Behind => (Replicas::Whole, "replica caught up"),
        };
        world.saw(event);
        world.copies.state = state;
        world.restarts += u64::from(state != Replicas::Whole);
        if state == Replicas::NodeDown {
            let (now, ms) = (world.now(), world.rng.i64(0..4_000));
            world.copies.crashed_at = now;
            let is_killed = world.rng.bool();
            world.copies.lost.extend(is_killed.then_some(now - ms..now));
            world.lose_rows();
            // A kill may cost nothing, and a report may be lost.
            let hearers = self.leaders.iter().filter(|_| !is_killed && ms % 2 == 0);
            for engine in hearers.map(|leader| leader.engine.clone()) {
                world.saw("a clean stop");
                tokio::spawn(async move { engine.submit(Request::NoteStop(0)).await });
            }
        }
        for leader in &self.leaders {
            leader.process.data_nodes.send_modify(|known| {
                (known.restarts, known.replicas) = (world.restarts, state);
                known.lost = world.copies.lost_nodes();
            });
        }
    }
}

impl World {
    /// A row was computed from a replica that lacks points. One from a lag must be made good.
    pub fn judge_replica(&mut self, writer: &Writer, time: i64, new: &Row) -> Option<Excuse> {
        let (target, is_loss) = (writer.target, new.lack == Some(Lack::Loss));
        let (old, stored) = (
            self.rows.cell(target, time),
            self.rows.stored(target, time, self.now()),
        );
        let is_whole = old.row.lack.is_none() && !old.row.is_early() && old.row.until >= new.until;
        let spoils =
            stored.is_some() && stored != new.value && (new.value.is_some() || !writer.is_plain);
        // Such a call can't leave out the rows of earlier windows.
        let writes_window = match self.kind(target).body {
            Body::Sum(interval, step) => interval != step,
            body => body != Body::Copy,
        };
        let is_forced = new
            .cq
            .or(self.writer_of(target))
            .is_some_and(|cq| self.is_forced(cq, time));
        let is_known =
            old.row.cq == new.cq && !old.is_unrecorded && self.was_recorded(target, time);
        // A sum that late points have raised is nearer to the truth than it was.
        let has_grown = is_loss && self.has_login && new.value > stored;
        let is_unheard = writer.is_late || writer.decision.term != self.term;
        self.count(if is_loss {
            "row from a loss"
        } else {
            "row from a lag"
        });
        self.require(
            !(spoils && is_whole && is_known)
                || is_forced
                || has_grown
                || (is_unheard && writer.is_plain)
                || (is_loss && (writes_window || self.was_clock_wrong)),
            format_args!(
                "a row was spoilt by a replica: {} {time} from {old:?} to {new:?}",
                SERIES[target]
            ),
        );
        match spoils && is_whole && is_unheard {
            true => Some(Excuse::LateWindow),
            false => is_loss.then_some(Excuse::LostPoints),
        }
    }
}
