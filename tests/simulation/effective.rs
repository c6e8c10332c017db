//! Replacements that name the first period of their formula.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::cq::Entry;

use crate::cqs::number;
use crate::kinds::{SERIES, series};
use crate::promises::Promise;
use crate::query;
use crate::rows::Row;
use crate::world::World;

impl World {
    /// The start of a period up to a few units from now.
    pub fn choose_effective(&mut self, id: &str) -> Option<String> {
        let is_given = self.closes && self.rng.u8(..3) > 0;
        let time =
            is_given.then(|| self.wall() + self.rng.i64(-8 * self.unit_ms..6 * self.unit_ms))?;
        Some(self.kinds[series(id)].bucket(time).start.to_string())
    }

    /// Call it once the CQ has its new price.
    pub fn note_effective(&mut self, old: &Entry, new: &Entry) {
        let (number, now) = (number(old.token), self.now());
        let cq = &mut self.cqs[number];
        let has_new_query = old.definition.query_body != new.definition.query_body;
        let (covered, price) = (cq.covered_until(old.progress.next), cq.price());
        // No period of another target has had a formula.
        if query::target(&old.definition.query_body) != cq.target {
            (cq.first_periods, cq.first_period) = (BTreeMap::new(), i64::MIN);
        }
        let from = match new.steering.effective {
            Some(from) if has_new_query || old.steering.effective != Some(from) => from.0,
            None if has_new_query && cq.first_period > i64::MIN => {
                (cq.first_periods.values().copied()).fold(covered, i64::min)
            }
            _ => return,
        };
        // A formula may have been in force, or may get an earlier first period.
        let was_in_force = cq.prices.iter().filter(|(one, _)| *one == price).count() > 1;
        let first =
            (cq.first_periods.entry(price)).or_insert(if was_in_force { i64::MIN } else { from });
        *first = from.min(*first);
        cq.first_period = cq.first_period.max(from);
        let earlier = cq.prices.len() - 1;
        if let Some((_, until)) = cq.prices[..earlier].last_mut() {
            *until = (from - 1).max(*until);
        }
        if new.steering.effective.is_some() {
            let times = from.max(cq.live_from)..covered;
            // Whatever was promised of the prices is overtaken.
            cq.promises.iter_mut().for_each(|one| one.reprices = false);
            self.saw(if from < covered {
                "effective in the past"
            } else {
                "effective in the future"
            });
            if !times.is_empty() && !self.was_clock_wrong {
                self.promise(
                    number,
                    now,
                    Promise {
                        times,
                        since: now + 1,
                        reprices: true,
                    },
                );
            }
        }
    }

    /// Not even a backfill gives a period a formula that begins later.
    pub fn check_effective(&mut self, target: usize, time: i64, new: &Row) {
        let first = new
            .cq
            .and_then(|cq| self.cqs[cq].first_periods.get(&new.price));
        self.require(
            new.value.is_none() || first.is_none_or(|first| *first <= time),
            format_args!(
                "a formula was in force too early: {} {time} {new:?}",
                SERIES[target]
            ),
        );
    }
}
