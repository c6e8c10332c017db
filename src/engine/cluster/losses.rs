//! The times whose points a replica may lack for good.
//!
//! While a node is down, the others may give points that it lacks. A row from that time must not
//! shrink when it is computed again, whether the points were lost in this outage or an earlier one.

use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Ranges, TimeRange};

const EARLIER_MAX: usize = 32;

#[derive(Default)]
pub struct Losses {
    /// Those that a DataNode which is down may come back without.
    current: Option<TimeRange>,
    earlier: Ranges<()>,
    /// This term knows of no crash before this.
    seen_from: Option<Timestamp>,
}

impl Losses {
    pub fn note_crash(&mut self, times: TimeRange) {
        let start = self.current.as_ref().map_or(times.start, |old| old.start);
        self.current = Some(start.min(times.start)..times.end);
    }

    /// A node went down before this term, at any time.
    pub fn note_unseen_crash(&mut self, now: Timestamp) {
        self.current.get_or_insert(ALL_TIME.start..now);
    }

    pub fn note_clean_stop(&mut self) {
        self.current = None;
    }

    pub fn note_nodes(&mut self, is_one_down: bool, now: Timestamp) {
        self.seen_from.get_or_insert(now);
        if let Some(times) = self.current.take_if(|_| !is_one_down) {
            self.earlier.set(&times, ());
            self.earlier.join_closest(EARLIER_MAX, |(), ()| ());
        }
    }

    pub fn times(&self) -> impl Iterator<Item = TimeRange> {
        let earlier = self.earlier.iter().map(|(times, ())| times);
        earlier.chain(self.current.clone())
    }

    pub fn seen_from(&self) -> Timestamp {
        self.seen_from.unwrap_or(ALL_TIME.start)
    }
}
