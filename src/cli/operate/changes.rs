//! `changes` and `trim-changes`.

use std::collections::BTreeSet;

use anyhow::ensure;
use serde_json::Value;

use super::{Listing, Shim, changes_csv};
use crate::admin::words::{self, LocalTime};
use crate::cli::output::{self, cell, one_line};
use crate::engine::{ChangeOutcome, ChangesQuery, LoggedChange, TrimLog, show_value};

#[derive(clap::Args)]
pub struct Changes {
    /// The CQ's id, without back quotes. It may have been dropped
    id: String,

    #[command(flatten)]
    listing: Listing,

    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    /// Start with the period that holds this time: a timestamp, or a date-time in the CQ's zone
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    from: Option<String>,

    /// Only the periods that start before this time
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    to: Option<String>,

    /// Only the changes of this revision
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    /// Only the adjustments that stand: each billed value that differs, with the right one
    #[arg(long, conflicts_with = "revision")]
    adjustments: bool,
}

#[derive(clap::Args)]
pub struct TrimChanges {
    /// The CQ's id, without back quotes [default: all, also those that were dropped]
    id: Option<String>,

    #[command(flatten)]
    shim: Shim,

    /// Remove the changes that were made before this time, in the CQ's zone or else in UTC. They
    /// can't be listed or undone any more
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    before: String,
}

/// Prints each part as it comes, since there may be millions of changes.
pub fn changes(args: Changes) -> anyhow::Result<()> {
    let client = args.listing.shim.client()?;
    let mut query = ChangesQuery {
        id: args.id,
        from: args.from,
        to: args.to,
        revision: args.revision,
        adjustments: args.adjustments,
        ..ChangesQuery::default()
    };
    let (mut is_first, mut damaged, mut of_earlier_cq) = (true, 0, BTreeSet::new());
    loop {
        let part = client.changes(&query)?;
        let local = LocalTime::or_utc(&part.zone, part.precision);
        if args.csv && query.after.is_none() {
            output::raw(&changes_csv::HEADER.join(","))?;
        }
        if !part.changes.is_empty() {
            match (args.csv, args.listing.json) {
                (true, _) => output::verbatim(&changes_csv::lines(&part.changes, &local)?)?,
                (_, true) => print_json(&part.changes, is_first)?,
                _ => print_tables(&part.changes, &local, is_first)?,
            }
            is_first = false;
        }
        let foreign = part.changes.iter().filter(|one| one.of_earlier_cq);
        of_earlier_cq.extend(foreign.map(|one| one.revision));
        for cause in &part.damaged {
            eprintln!("error: {}", one_line(cause));
        }
        damaged += part.damaged.len();
        query.after = part.next;
        if query.after.is_none() {
            break;
        }
    }
    if let Some(last) = of_earlier_cq.last().filter(|_| args.csv) {
        let (count, whose) = (of_earlier_cq.len(), LoggedChange::EARLIER_CQ);
        eprintln!("note: {count} revision(s), up to number {last}, are {whose}");
    }
    if args.listing.json {
        output::raw(if is_first { "[]" } else { "]" })?;
    } else if is_first && !args.csv && damaged == 0 {
        output::line("The change log has no such change.")?;
    }
    ensure!(
        damaged == 0,
        "{damaged} part(s) of the change log are damaged, and were left out"
    );
    Ok(())
}

fn print_json(changes: &[LoggedChange], is_first: bool) -> anyhow::Result<()> {
    let objects: Result<Vec<_>, _> = changes.iter().map(serde_json::to_string).collect();
    let lead = if is_first { '[' } else { ',' };
    output::raw(&format!("{lead}{}", objects?.join(",\n")))
}

/// One table for each revision, under a line with all that its rows share.
fn print_tables(changes: &[LoggedChange], local: &LocalTime, is_first: bool) -> anyhow::Result<()> {
    let shared = |one: &LoggedChange| (one.revision, one.cause, one.of_earlier_cq);
    let revisions = changes.chunk_by(|a, b| shared(a) == shared(b));
    for (position, rows) in revisions.enumerate() {
        let gap = if is_first && position == 0 { "" } else { "\n" };
        output::line(format_args!("{gap}{}", one_line(&heading(&rows[0], local))))?;
        let rows = rows.iter().map(|change| {
            let cells = row(change, local);
            Vec::from(cells.map(|text| cell(text, None)))
        });
        output::table_of_cells(&["PERIOD", "SERIES", "OLD", "NEW", ""], rows)?;
    }
    Ok(())
}

fn heading(change: &LoggedChange, local: &LocalTime) -> String {
    let what = match change.undoes {
        Some(undone) => format!("undo of revision {undone}"),
        None => change.cause.name().to_owned(),
    };
    let (number, at) = (change.revision, local.to_the_second(change.at));
    let user = change.user.as_deref().unwrap_or("the shim");
    let reason = String::from_iter(change.reason.iter().map(|reason| format!(": {reason}")));
    let whose = match change.of_earlier_cq {
        true => format!(" {}", LoggedChange::EARLIER_CQ),
        false => String::new(),
    };
    format!("Revision {number} ({what}){whose} at {at}, by {user}{reason}")
}

fn row(change: &LoggedChange, local: &LocalTime) -> [String; 5] {
    let (start, end) = (change.period_start, change.period_end);
    let Some((time, series)) = change.time.zip(change.series.clone()) else {
        let note = change.note().unwrap_or_default();
        return [&local.window(start, end), "-", "-", "-", note].map(str::to_owned);
    };
    let [old, new] = [&change.old, &change.new].map(|value| match value {
        Value::Null => "no row".to_owned(),
        value => show_value(value),
    });
    let note = match change.outcome {
        ChangeOutcome::Made => change.note().unwrap_or_default(),
        ChangeOutcome::Held => change.note().unwrap_or("held"),
    };
    let period = local.row(start..end, time);
    [period, series, old, new, note.to_owned()]
}

pub fn trim_changes(TrimChanges { id, shim, before }: TrimChanges) -> anyhow::Result<()> {
    let client = shim.client()?;
    let trimmed = client.trim_changes(&TrimLog { id, before })?;
    output::line(format_args!(
        "Removed {} value(s) from the change log. It now takes {}.",
        trimmed.values,
        words::log_usage(client.log_usage()?)
    ))
}
