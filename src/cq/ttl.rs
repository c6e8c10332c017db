//! Which TTL is in force on a set of series.

use std::borrow::Cow;

use super::Pattern;
use super::pattern::{ANY_LEVELS, Levels, cover, overlap};

/// A rule of `SHOW ALL TTL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ttl {
    /// A device, or a prefix followed by `.**`, as IoTDB prints it.
    pub pattern: String,
    /// In milliseconds at any precision; `i64::MAX` for `INF`.
    pub ms: i64,
}

impl Ttl {
    /// Where in doubt a TTL applies, so `**` in back quotes counts as the wildcard.
    fn devices(&self) -> Cow<'_, str> {
        match self.pattern.strip_suffix(".`**`") {
            Some(prefix) => format!("{prefix}.{ANY_LEVELS}").into(),
            None => self.pattern.as_str().into(),
        }
    }
}

/// The shortest finite TTL that may be in force on a series of `patterns`.
pub fn shortest_ttl<'a>(patterns: &[Pattern], ttls: &'a [Ttl]) -> Option<&'a Ttl> {
    let in_force = patterns.iter().flat_map(devices).flat_map(|device| {
        // The closest rule wins, so of those that hold for all of `device` only one counts.
        let (whole, partial): (Vec<_>, Vec<_>) = (ttls.iter())
            .filter(|ttl| overlap(&ttl.devices(), device))
            .partition(|ttl| cover(&ttl.devices(), device));
        let closest = whole.into_iter().max_by_key(|ttl| {
            let depth = Levels::of(&ttl.pattern).count();
            (!ttl.devices().ends_with(ANY_LEVELS), depth)
        });
        partial.into_iter().chain(closest)
    });
    let finite = in_force.filter(|ttl| (0..i64::MAX).contains(&ttl.ms));
    finite.min_by_key(|ttl| ttl.ms)
}

/// A final `**` is the measurement alone, or further levels of the device as well.
fn devices(series: &Pattern) -> impl Iterator<Item = &str> {
    let (device, last) = series.split_last();
    (Some(device).filter(|device| !device.is_empty()).into_iter())
        .chain((last == ANY_LEVELS).then_some(series.as_str()))
}
