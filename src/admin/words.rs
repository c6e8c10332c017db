//! How the commands and the page say times, runs and a CQ's troubles.

use indicatif::HumanBytes;

use crate::calendar::{self, Precision, Span, Timestamp, Zone};
use crate::cq::{Policy, Reason, Run, RunKind, RunResult, TimeRange};
use crate::engine::{CqStatus, Edge, Health, describe_gap, describe_past, time_of_use};
use crate::store::LogUsage;

const UNFINISHED: &str = "run `cq-shim backfill` again to continue it, or with --cancel";

/// What a colour means.
#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Info,
    Idle,
    Warn,
    Bad,
}

impl Tone {
    pub fn of(health: Health) -> Self {
        match health {
            Health::Damaged
            | Health::Failing
            | Health::Ahead
            | Health::AtRisk
            | Health::Incomplete => Self::Bad,
            Health::Behind | Health::Waiting => Self::Warn,
            Health::Paused => Self::Idle,
            Health::Ok => Self::Good,
        }
    }
}

/// Writes times in a CQ's zone.
pub struct LocalTime {
    pub zone: Zone,
    precision: Precision,
}

impl LocalTime {
    pub fn new(zone: &str, precision: Precision) -> Result<Self, calendar::Error> {
        let zone = Zone::load(zone)?;
        Ok(Self { zone, precision })
    }

    /// A CQ whose zone can't be loaded fails with that cause, and must still be listed.
    pub fn of(cq: &CqStatus) -> Self {
        Self::or_utc(&cq.zone, cq.precision)
    }

    pub fn or_utc(zone: &str, precision: Precision) -> Self {
        let zone = Zone::for_display(zone);
        Self { zone, precision }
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

    /// A row's period, and its time unless that is the period's start.
    pub fn row(&self, TimeRange { start, end }: TimeRange, time: Timestamp) -> String {
        match end.0.abs_diff(start.0) {
            1 => self.short(time),
            _ if time == start => self.window(start, end),
            _ => format!("{}, row at {}", self.window(start, end), self.short(time)),
        }
    }
}

pub fn log_usage(usage: LogUsage) -> String {
    let [used, limit] = [usage.bytes, usage.bytes_max].map(HumanBytes);
    format!("{used} of {limit}")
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
    let since = since.map(|time| format!("has `since` set to {time}"));
    let recheck =
        (cq.recheck).map(|horizon| format!("rechecks the last {}", horizon.display(cq.precision)));
    let close_after = (cq.close_after).map(|span| {
        format!(
            "closes each period {} after its end",
            span.display(cq.precision)
        )
    });
    let effective = (cq.effective)
        .map(|time| format!("has its query from {} on", LocalTime::of(cq).short(time)));
    let times = time_of_use(cq).map(|times| format!("has {times}"));
    [
        after,
        reads,
        cycle,
        delay,
        refresh,
        recheck,
        since,
        close_after,
        effective,
        times,
    ]
    .into_iter()
    .flatten()
}

/// All that there is to say about a CQ, the gravest first.
pub fn notes(cq: &CqStatus) -> impl Iterator<Item = String> {
    let last_error = (cq.error.clone())
        .filter(|error| cq.health == Health::Paused && cq.pause_cause.as_ref() != Some(error));
    // The remark tells only of the gravest trouble.
    let gaps = cq.gaps.iter().filter(|_| cq.health != Health::Incomplete);
    let skipped = (cq.skipped > 0).then(|| format!("has skipped {} window(s)", cq.skipped));
    let backfills = cq.backfills.iter().map(|backfill| {
        let range = LocalTime::of(cq).window(backfill.from, backfill.to);
        let state = match (backfill.running, &cq.waits_for, &backfill.error) {
            (true, Some(other), _) => format!("waits for CQ {other}"),
            (true, None, _) => "is running".to_owned(),
            (false, _, Some(error)) => format!("gave up: {error}; {UNFINISHED}"),
            (false, _, None) => format!("was interrupted; {UNFINISHED}"),
        };
        let (done, total) = (backfill.done, backfill.total);
        format!("the backfill of {range}, at {done} of {total} windows, {state}")
    });
    let to_do = cq.to_do.iter().map(|periods| {
        let range = LocalTime::of(cq).window(periods.start, periods.end);
        let reason = match periods.reason {
            Reason::SecondPass | Reason::LateCall => {
                return format!(
                    "will run {range} once more as a precaution; its rows there are not out of date"
                );
            }
            Reason::Replica => "a replica was behind",
            Reason::Resume => "it was resumed or created again",
            Reason::Revision => "a revision has begun to write them",
            Reason::Upstream | Reason::Correction | Reason::Deletion => {
                "a CQ that it reads has written there again"
            }
            Reason::Crash => "a DataNode may have lost the rows",
            Reason::Repair | Reason::SomeDevices => "its rows there are out of date",
            Reason::Clock => "it ran there too early",
            Reason::Replace => return format!("will run {range}, which leads to its new schedule"),
        };
        format!("will run {range} again, because {reason}")
    });
    let unchecked =
        (cq.check_error.as_ref()).map(|cause| format!("its rows can't be checked: {cause}"));
    let adjustments = (cq.adjustments > 0).then(|| {
        format!(
            "has {} adjustment(s) for closed periods; see `cq-shim changes --adjustments`",
            cq.adjustments
        )
    });
    let closed =
        (cq.closed_to).map(|time| format!("is closed up to {}", LocalTime::of(cq).short(time)));
    let notes = [
        Edge::CommandLine.remark(cq),
        last_error,
        adjustments,
        closed,
        skipped,
        unchecked,
    ]
    .into_iter()
    .flatten();
    notes
        .chain(gaps.map(|gap| describe_gap(cq, gap)))
        .chain(backfills)
        .chain(to_do)
        .chain(describe_past(cq))
        .chain(options(cq))
}

pub fn result(run: &Run) -> (String, Tone) {
    let (word, tone) = match (run.result, run.kind) {
        (RunResult::Succeeded, RunKind::Scheduled) => ("ok", Tone::Good),
        (RunResult::Succeeded, RunKind::Backfill) => ("backfilled", Tone::Good),
        (RunResult::Succeeded, RunKind::Rerun) => ("ran again", Tone::Good),
        (RunResult::Succeeded, RunKind::Refresh) => ("refreshed", Tone::Info),
        (RunResult::Failed, RunKind::Scheduled | RunKind::Rerun) => ("failed", Tone::Bad),
        (RunResult::Failed, RunKind::Backfill) => ("backfill failed", Tone::Bad),
        (RunResult::Failed, RunKind::Refresh) => ("refresh failed", Tone::Bad),
        (RunResult::Expired, _) => ("expired", Tone::Bad),
        (RunResult::Outdated, _) => ("out of date", Tone::Warn),
        (RunResult::Deleted, _) => ("rows deleted", Tone::Warn),
        (RunResult::Skipped, _) => return (format!("{} skipped", run.windows), Tone::Warn),
    };
    match (run.result, run.windows) {
        (RunResult::Succeeded, windows @ 2..) => (format!("{word}, {windows} windows"), tone),
        _ => (word.to_owned(), tone),
    }
}
