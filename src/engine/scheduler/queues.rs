//! Which waiting CQ gets the next free slot.

use std::collections::VecDeque;

use crate::engine::key::{Class, JobKey};

/// Punctual CQs go first, but for a turn now and then that keeps the others from starving.
const TURNS: [Class; 8] = {
    use Class::{Heavy, Late, Punctual};
    [
        Punctual, Punctual, Punctual, Late, Punctual, Punctual, Punctual, Heavy,
    ]
};
const BY_PRIORITY: [Class; 3] = [Class::Punctual, Class::Late, Class::Heavy];

/// Holds each job at most once, so it is bounded by the catalog.
#[derive(Default)]
pub struct Queues {
    waiting: [VecDeque<JobKey>; 3],
    turn: usize,
}

impl Queues {
    pub fn push(&mut self, class: Class, job: JobKey) {
        self.waiting[class as usize].push_back(job);
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.iter().all(VecDeque::is_empty)
    }

    /// The next job among the classes for which `has_room` holds.
    pub fn pop(&mut self, has_room: impl Fn(Class) -> bool) -> Option<(Class, JobKey)> {
        let class = std::iter::once(TURNS[self.turn])
            .chain(BY_PRIORITY)
            .find(|&class| !self.waiting[class as usize].is_empty() && has_room(class))?;
        self.turn = (self.turn + 1) % TURNS.len();
        Some((class, self.waiting[class as usize].pop_front()?))
    }
}
