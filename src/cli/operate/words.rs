//! Times, durations and schedules, short enough for a table.

use crate::calendar::{Precision, Span, Timestamp, Zone};
use crate::cq::Policy;
use crate::engine::CqStatus;

/// Writes times in a CQ's zone.
pub struct LocalTime {
    zone: Zone,
    precision: Precision,
}

impl LocalTime {
    pub fn new(zone: &str, precision: Precision) -> anyhow::Result<Self> {
        let zone = Zone::load(zone)?;
        Ok(Self { zone, precision })
    }

    /// A CQ whose zone can't be loaded fails with that cause, and must still be listed.
    pub fn of(cq: &CqStatus) -> Self {
        Self {
            zone: Zone::load(&cq.zone).unwrap_or_else(|_| Zone::utc()),
            precision: cq.precision,
        }
    }

    pub fn full(&self, time: Timestamp) -> String {
        self.zone.format(time, self.precision)
    }

    /// Without the offset, and without seconds that are 0.
    pub fn short(&self, time: Timestamp) -> String {
        let full = self.full(time);
        let local = full.rsplit_once(' ').map_or(&*full, |(local, _)| local);
        local.strip_suffix(":00").unwrap_or(local).to_owned()
    }

    pub fn to_the_second(&self, time: Timestamp) -> String {
        let fraction = time.0.rem_euclid(self.precision.ticks_per_second());
        self.short(Timestamp(time.0.saturating_sub(fraction)))
    }

    /// Leaves out what goes without saying: midnight at both ends, or the same day.
    pub fn window(&self, start: Timestamp, end: Timestamp) -> String {
        let (start, end) = (self.short(start), self.short(end));
        match start.split_once(' ').zip(end.split_once(' ')) {
            Some(((first, "00:00"), (last, "00:00"))) => format!("{first} to {last}"),
            Some(((first, _), (last, time))) if first == last => format!("{start} to {time}"),
            _ => format!("{start} to {end}"),
        }
    }
}

pub fn duration(ms: u64) -> String {
    let ticks = i64::try_from(ms).unwrap_or(i64::MAX);
    Span::fixed(ticks).display(Precision::Ms).to_string()
}

/// To about its two largest units.
pub fn rough_duration(ms: u64) -> String {
    let unit_ms = match ms {
        ..1_000 => 1,
        1_000..3_600_000 => 1_000,
        3_600_000..86_400_000 => 60_000,
        _ => 3_600_000,
    };
    duration(ms - ms % unit_ms)
}

/// The RESAMPLE clause after EVERY, without what is the default.
pub fn schedule(cq: &CqStatus) -> String {
    let text = |span: Span| span.display(cq.precision).to_string();
    let mut schedule = text(cq.every);
    if cq.end_offset != Span::ZERO {
        schedule += &format!(" RANGE {}, {}", text(cq.start_offset), text(cq.end_offset));
    } else if cq.start_offset != cq.every {
        schedule += &format!(" RANGE {}", text(cq.start_offset));
    }
    if cq.policy == Policy::Discard {
        schedule += " DISCARD";
    }
    schedule
}

/// What `set` has set, and the dependencies that were inferred.
pub fn options(cq: &CqStatus) -> impl Iterator<Item = String> {
    let after = (!cq.after.is_empty()).then(|| format!("runs after {}", cq.after.join(", ")));
    let refresh =
        (cq.refresh_ms).map(|ms| format!("refreshes its open window every {}", duration(ms)));
    let list = |lead: &str, ids: &[String]| {
        (!ids.is_empty()).then(|| format!("{lead} {}", ids.join(", ")))
    };
    let reads = list("reads from and runs after", &cq.reads_from);
    let cycle = list("doesn't wait for the CQs in a cycle with it:", &cq.cycle);
    let delay = (cq.delay_ms).map(|ms| format!("runs each window {} later", duration(ms)));
    let since = cq.since.map(|time| LocalTime::of(cq).short(time));
    let since = since.map(|time| format!("loads its history from {time}"));
    [after, reads, cycle, delay, refresh, since]
        .into_iter()
        .flatten()
}
