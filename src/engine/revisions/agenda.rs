//! When each CQ's next chore of one kind is due. Chores take turns, and rest in between.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::engine::key::JobKey;

/// A chore that is due at this uptime has somebody waiting for it, and skips the rest.
pub(super) const URGENT: Duration = Duration::ZERO;
/// The first time that isn't urgent.
pub(super) const SOON: Duration = Duration::from_nanos(1);

#[derive(Default)]
pub(super) struct Agenda {
    due: BTreeMap<JobKey, Duration>,
    order: BTreeSet<(Duration, JobKey)>,
    rests_until: Duration,
    is_busy: bool,
}

impl Agenda {
    /// An earlier wish stays.
    pub fn want(&mut self, key: JobKey, at: Duration) {
        let at = self.due.get(&key).map_or(at, |old| at.min(*old));
        self.forget(key);
        self.due.insert(key, at);
        self.order.insert((at, key));
    }

    pub fn forget(&mut self, key: JobKey) {
        if let Some(at) = self.due.remove(&key) {
            self.order.remove(&(at, key));
        }
    }

    pub fn pop(&mut self, now: Duration) -> Option<JobKey> {
        let &(at, key) = self.order.first().filter(|_| !self.is_busy)?;
        (at == URGENT || at.max(self.rests_until) <= now).then(|| self.forget(key))?;
        Some(key)
    }

    pub fn wait(&self, now: Duration) -> Duration {
        let first = self.order.iter().find(|(at, _)| *at > SOON);
        first.map_or(Duration::ZERO, |(at, _)| now.saturating_sub(*at))
    }

    pub fn begin(&mut self) {
        self.is_busy = true;
    }

    pub fn end(&mut self, rest: Duration, now: Duration) {
        (self.is_busy, self.rests_until) = (false, now + rest);
    }
}
