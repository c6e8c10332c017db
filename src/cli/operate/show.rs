//! `list` and `history`.

use comfy_table::{Cell, Color};

use super::Listing;
use crate::admin::words::{self, LocalTime, Tone};
use crate::cli::output::{self, cell, one_line};
use crate::cq::{Run, State};
use crate::engine::{CqHistory, CqStatus, Filter, Health};

#[derive(clap::Args)]
pub struct History {
    /// The CQ's id, without back quotes
    id: String,

    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
pub struct List {
    /// Only the CQs whose id matches this, in any letter case. `*` is any text
    pattern: Option<String>,
    /// Only those in this state, such as ok or incomplete
    #[arg(long, value_name = "STATE", value_parser = Health::parse)]
    health: Option<Health>,
    #[command(flatten)]
    listing: Listing,
}

pub fn list(
    List {
        pattern: like,
        health,
        listing,
    }: List,
) -> anyhow::Result<()> {
    let is_narrowed = like.is_some() || health.is_some();
    let cqs = listing.shim.client()?.find(&Filter { like, health })?;
    if listing.json {
        return output::json(&cqs);
    }
    if cqs.is_empty() && is_narrowed {
        return output::line("No CQ matches.");
    } else if cqs.is_empty() {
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
    footnotes(runs.iter().flat_map(|run| {
        let notes = run.note.iter().chain(&run.error);
        notes.map(|note| (local.window(run.start, run.end), note.to_string()))
    }))
}

fn show(cqs: &[CqStatus]) -> anyhow::Result<()> {
    let header = ["ID", "EVERY", "ZONE", "STATE", "NEXT RUN", "LAG"];
    output::table_of_cells(&header, cqs.iter().map(cq_row))?;
    footnotes(
        cqs.iter()
            .flat_map(|cq| words::notes(cq).map(|note| (cq.id.clone(), note))),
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

fn colour(tone: Tone) -> Option<Color> {
    Some(match tone {
        Tone::Good => Color::Green,
        Tone::Info => Color::Cyan,
        Tone::Idle | Tone::Warn => Color::Yellow,
        Tone::Bad => Color::Red,
    })
}

fn cq_row(cq: &CqStatus) -> Vec<Cell> {
    let state = match cq.state {
        State::Adopting => "adopting",
        State::HandingBack => "handing back",
        State::Active | State::Paused => cq.health.name(),
    };
    let next_run = cq.next_execution.map(|time| LocalTime::of(cq).short(time));
    let lag = (cq.lag_ms > 0).then(|| words::rough_duration(cq.lag_ms));
    vec![
        cell(&cq.id, None),
        cell(words::schedule(cq), None),
        cell(&cq.zone, None),
        cell(state, colour(Tone::of(cq.health))),
        cell(next_run.as_deref().unwrap_or("-"), None),
        cell(lag.as_deref().unwrap_or("-"), None),
    ]
}

fn run_row(run: &Run, local: &LocalTime) -> Vec<Cell> {
    let (result, tone) = words::result(run);
    let took = (run.attempts > 0).then(|| words::rough_duration(run.duration_ms));
    vec![
        cell(local.window(run.start, run.end), None),
        cell(result, colour(tone)),
        cell(run.attempts, None),
        cell(took.as_deref().unwrap_or("-"), None),
        cell(run.node.as_deref().unwrap_or("-"), None),
        cell(local.to_the_second(run.finished), None),
    ]
}
