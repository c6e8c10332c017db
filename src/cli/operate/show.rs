//! `list` and `history`.

use comfy_table::{Cell, Color};

use super::Listing;
use super::words::{self, LocalTime};
use crate::cli::output::{self, cell, one_line};
use crate::cq::{Reason, Run, RunKind, RunResult, State};
use crate::engine::{CqHistory, CqStatus, Edge, Health, describe_gap, describe_past};

const UNFINISHED: &str = "repeat the command to continue it, or use --cancel";

#[derive(clap::Args)]
pub struct History {
    /// The CQ's id, without back quotes
    id: String,

    #[command(flatten)]
    listing: Listing,
}

pub fn list(args: Listing) -> anyhow::Result<()> {
    let cqs = args.shim.client()?.list()?;
    if args.json {
        return output::json(&cqs);
    }
    if cqs.is_empty() {
        return output::line("The shim owns no CQ. SHOW CQS also lists the ConfigNode's.");
    }
    show(&cqs)
}

pub fn history(History { id, listing }: History) -> anyhow::Result<()> {
    let history = listing.shim.client()?.history(&id)?;
    if listing.json {
        return output::json(&history);
    }
    let CqHistory { cq, runs, .. } = history;
    show(std::slice::from_ref(&cq))?;
    if runs.is_empty() {
        return output::line("\nIt has had no run yet; `cq-shim backfill --last 1` tries it now.");
    }
    let local = LocalTime::of(&cq);
    output::line("")?;
    let header = ["WINDOW", "RESULT", "TRIES", "TOOK", "DATANODE", "ENDED"];
    output::table_of_cells(&header, runs.iter().map(|run| run_row(run, &local)))?;
    footnotes(runs.iter().filter_map(|run| {
        Some((
            local.window(run.start, run.end),
            run.error.as_deref()?.to_owned(),
        ))
    }))
}

fn show(cqs: &[CqStatus]) -> anyhow::Result<()> {
    let header = ["ID", "EVERY", "ZONE", "STATE", "NEXT RUN", "LAG"];
    output::table_of_cells(&header, cqs.iter().map(cq_row))?;
    footnotes(
        cqs.iter()
            .flat_map(|cq| notes(cq).map(|note| (cq.id.clone(), note))),
    )
}

/// Errors are too long for a column.
fn footnotes(notes: impl Iterator<Item = (String, String)>) -> anyhow::Result<()> {
    for (position, (subject, note)) in notes.enumerate() {
        let gap = if position == 0 { "\n" } else { "" };
        output::line(format_args!(
            "{gap}{}: {}",
            one_line(&subject),
            one_line(&note)
        ))?;
    }
    Ok(())
}

fn cq_row(cq: &CqStatus) -> Vec<Cell> {
    let state = match cq.state {
        State::Adopting => "adopting",
        State::HandingBack => "handing back",
        State::Active | State::Paused => cq.health.name(),
    };
    let colour = match cq.health {
        Health::Damaged | Health::Failing | Health::Ahead | Health::AtRisk | Health::Incomplete => {
            Color::Red
        }
        Health::Behind | Health::Waiting | Health::Paused => Color::Yellow,
        Health::Ok => Color::Green,
    };
    let next_run = cq.next_execution.map(|time| LocalTime::of(cq).short(time));
    let lag = (cq.lag_ms > 0).then(|| words::rough_duration(cq.lag_ms));
    vec![
        cell(&cq.id, None),
        cell(words::schedule(cq), None),
        cell(&cq.zone, None),
        cell(state, Some(colour)),
        cell(next_run.as_deref().unwrap_or("-"), None),
        cell(lag.as_deref().unwrap_or("-"), None),
    ]
}

fn notes(cq: &CqStatus) -> impl Iterator<Item = String> {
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
            Reason::LateCall => "an earlier call could still write over the final rows",
            Reason::Resume => "it was resumed or created again",
            Reason::Upstream => "a CQ that it reads has written there again",
            Reason::Crash => "a DataNode may have lost the rows",
            Reason::Clock => "it ran there too early",
            Reason::Replace => return format!("will run {range}, which leads to its new schedule"),
        };
        format!("will run {range} again, because {reason}")
    });
    let notes = [Edge::CommandLine.remark(cq), last_error, skipped]
        .into_iter()
        .flatten();
    notes
        .chain(gaps.map(|gap| describe_gap(cq, gap)))
        .chain(backfills)
        .chain(to_do)
        .chain(describe_past(cq))
        .chain(words::options(cq))
}

fn run_row(run: &Run, local: &LocalTime) -> Vec<Cell> {
    let (result, colour) = match (run.result, run.kind) {
        (RunResult::Succeeded, RunKind::Scheduled) => ("ok".to_owned(), Color::Green),
        (RunResult::Succeeded, RunKind::Backfill) => ("backfilled".to_owned(), Color::Green),
        (RunResult::Succeeded, RunKind::Rerun) => ("ran again".to_owned(), Color::Green),
        (RunResult::Succeeded, RunKind::Refresh) => ("refreshed".to_owned(), Color::Cyan),
        (RunResult::Failed, RunKind::Scheduled | RunKind::Rerun) => {
            ("failed".to_owned(), Color::Red)
        }
        (RunResult::Failed, RunKind::Backfill) => ("backfill failed".to_owned(), Color::Red),
        (RunResult::Failed, RunKind::Refresh) => ("refresh failed".to_owned(), Color::Red),
        (RunResult::Expired, _) => ("expired".to_owned(), Color::Red),
        (RunResult::Skipped, _) => (format!("{} skipped", run.windows), Color::Yellow),
    };
    let result = match (run.result, run.windows) {
        (RunResult::Succeeded, windows @ 2..) => format!("{result}, {windows} windows"),
        _ => result,
    };
    let took = (run.attempts > 0).then(|| words::rough_duration(run.duration_ms));
    vec![
        cell(local.window(run.start, run.end), None),
        cell(result, Some(colour)),
        cell(run.attempts, None),
        cell(took.as_deref().unwrap_or("-"), None),
        cell(run.node.as_deref().unwrap_or("-"), None),
        cell(local.to_the_second(run.finished), None),
    ]
}
