//! How far the rows of each series are closed. It goes by the series, so it outlives any CQ.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ALL_TIME, Cause, Origin, Pattern, is_default};
use crate::calendar::Timestamp;

/// What a CLOSE or a REOPEN leaves in the change log, which is its only record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Closing {
    pub targets: Vec<String>,
    /// From now on, their rows before this time are closed, and the others are not.
    pub to: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_forced: bool,
}

/// A closing, and its place among the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoggedClosing {
    pub revision: u64,
    /// Only for a REOPEN.
    pub reopened_at: Option<Timestamp>,
    pub closing: Closing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Closed {
    pub until: Timestamp,
    pub reopened_at: Option<Timestamp>,
}

impl Closed {
    pub const NOTHING: Self = Self {
        until: ALL_TIME.start,
        reopened_at: None,
    };
}

/// The latest closing of each target, with its revision.
#[derive(Default)]
pub struct Closings {
    literal: BTreeMap<Pattern, (u64, Closed)>,
    wild: BTreeMap<Pattern, (u64, Closed)>,
}

impl LoggedClosing {
    /// From the parts of a log entry.
    pub fn of(
        origin: &Origin,
        cause: Cause,
        at: Timestamp,
        closing: Option<Closing>,
    ) -> Option<Self> {
        Some(Self {
            revision: origin.revision,
            reopened_at: (cause == Cause::Reopen).then_some(at),
            closing: closing?,
        })
    }
}

impl Closing {
    pub fn patterns(&self) -> impl Iterator<Item = Pattern> {
        self.targets.iter().map(|target| Pattern::of(&[target]))
    }
}

impl Closings {
    pub fn is_empty(&self) -> bool {
        self.literal.is_empty() && self.wild.is_empty()
    }

    /// They may come in any order, and more than once.
    pub fn add(&mut self, logged: &LoggedClosing) {
        let closed = Closed {
            until: logged.closing.to,
            reopened_at: logged.reopened_at,
        };
        let new = (logged.revision, closed);
        for target in logged.closing.patterns() {
            let all = match target.is_literal() {
                true => &mut self.literal,
                false => &mut self.wild,
            };
            let latest = all.entry(target).or_insert(new);
            *latest = new.max(*latest);
        }
    }

    /// The furthest that any series of these targets may be closed.
    pub fn of(&self, targets: &[Pattern]) -> Closed {
        let each = targets.iter().filter_map(|target| self.of_one(target));
        each.max().unwrap_or(Closed::NOTHING)
    }

    fn of_one(&self, target: &Pattern) -> Option<Closed> {
        let prefix = target.literal_prefix();
        let near = self.literal.range(Pattern::of(&[prefix])..);
        let near = near.take_while(|(one, _)| one.as_str().starts_with(prefix));
        let wild = Vec::from_iter(self.wild.iter().filter(|(one, _)| one.overlaps(target)));
        let wide = (wild.iter().copied()).chain(self.literal.get_key_value(target));
        let is_overruled = |one: &Pattern, revision: u64| {
            wide.clone().any(|(other, (later, _))| {
                *later > revision && (other.covers(target) || other.covers(one))
            })
        };
        (near.filter(|(one, _)| one.overlaps(target)))
            .chain(wild.iter().copied())
            .filter(|(one, (revision, _))| !is_overruled(one, *revision))
            .map(|(_, (_, closed))| *closed)
            .max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closed_until(closings: &[(u64, &str, i64)], target: &str) -> i64 {
        let mut all = Closings::default();
        for &(revision, target, to) in closings {
            let closing = Closing {
                targets: vec![target.to_owned()],
                to: Timestamp(to),
                is_forced: false,
            };
            all.add(&LoggedClosing {
                revision,
                reopened_at: None,
                closing,
            });
        }
        all.of(&[Pattern::of(&[target])]).until.0
    }

    #[test]
    fn a_reopening_frees_only_the_series_that_it_names() {
        let closings = [(2, "root.b.a.v", 3), (1, "root.b.*.v", 6)];
        assert_eq!(closed_until(&closings, "root.b.a.v"), 3);
        assert_eq!(closed_until(&closings, "root.b.c.v"), 6);
        assert_eq!(closed_until(&closings, "root.b.*.v"), 6);
        assert_eq!(closed_until(&closings, "root.b.a.w"), i64::MIN);
    }

    #[test]
    fn a_later_wildcard_overrules_the_series_in_it() {
        let closings = [(1, "root.b.a.v", 6), (2, "root.b.*.v", 3)];
        assert_eq!(closed_until(&closings, "root.b.a.v"), 3);
        assert_eq!(closed_until(&closings, "root.**"), 3);
    }
}
