//! `snapshot show`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::HumanBytes;
use serde::Serialize;

use super::output;
use crate::calendar::{Index, Precision, Span, Timestamp, Zone};
use crate::cq::{Definition, Policy, State};
use crate::snapshot::{Format, LogSummary, Record, RecordState, Snapshot};
use crate::sql::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// A snapshot, or a ConfigNode's home or data folder
    file: PathBuf,

    /// The cluster's precision (ms, us or ns), for a file that doesn't give it away
    #[arg(long, env = "CQ_SHIM_PRECISION", value_name = "P")]
    precision: Option<Precision>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listing<'a> {
    format: Format,
    entries: Vec<Listed<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<LogSummary>,
}

#[derive(Serialize)]
struct Listed<'a> {
    id: &'a str,
    sql: &'a str,
    query_body: &'a str,
    zone: &'a str,
    user: &'a str,
    state: &'static str,
    policy: Policy,
    boundary: Timestamp,
    last_execution: Option<Timestamp>,
    every: Span,
    start_offset: Span,
    end_offset: Span,
    #[serde(flatten)]
    beyond_legacy: Option<BeyondLegacy>,
}

#[derive(Serialize)]
struct BeyondLegacy {
    boundary_explicit: bool,
    next_index: Option<Index>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let super::snapshot_file::SnapshotFile {
        path, mut snapshot, ..
    } = super::snapshot_file::load(&args.file)?;
    if let Some(precision) = args.precision {
        snapshot.check_precision(precision)?;
        snapshot.precision = Some(precision);
    }
    if args.json {
        let records = snapshot.records.iter();
        return output::json(&Listing {
            format: snapshot.format,
            entries: records.map(|record| listed(&snapshot, record)).collect(),
            log: snapshot.log,
        });
    }
    print_text(&path, &snapshot)
}

fn listed<'a>(snapshot: &Snapshot, record: &'a Record) -> Listed<'a> {
    let definition = &record.definition;
    let derived = || record.last_execution_at(snapshot.precision?);
    Listed {
        id: &definition.id,
        sql: &definition.sql,
        query_body: &definition.query_body,
        zone: &definition.zone,
        user: &definition.user,
        state: state_name(record.state),
        policy: definition.policy,
        boundary: definition.boundary,
        last_execution: record.last_execution.or_else(derived),
        every: definition.every,
        start_offset: definition.start_offset,
        end_offset: definition.end_offset,
        beyond_legacy: (snapshot.format != Format::Legacy).then_some(BeyondLegacy {
            boundary_explicit: definition.boundary_explicit,
            next_index: record.next,
        }),
    }
}

fn state_name(state: RecordState) -> &'static str {
    match state {
        RecordState::Inactive => "INACTIVE",
        RecordState::Catalog(State::Active) => "ACTIVE",
        RecordState::Catalog(State::Paused) => "PAUSED",
        RecordState::Catalog(State::Adopting) => "ADOPTING",
        RecordState::Catalog(State::HandingBack) => "HANDING_BACK",
    }
}

fn print_text(path: &Path, snapshot: &Snapshot) -> anyhow::Result<()> {
    let Snapshot {
        format, records, ..
    } = snapshot;
    let mut heading = format!("{}: {format} format", path.display());
    if let Some(log) = snapshot.log.filter(|log| log.pages > 0) {
        let (size, revision) = (HumanBytes(log.bytes), log.last_revision);
        heading += &format!(", a change log of {size} up to revision {revision}");
    }
    if records.is_empty() {
        return output::line(format_args!("{heading}, no CQs"));
    }
    let precision = snapshot
        .precision
        .context("nothing in this file tells ms from us or ns: give --precision")?;
    let count = records.len();
    output::line(format_args!("{heading}, {precision}, {count} CQ(s)\n"))?;
    let header = [
        "ID",
        "STATE",
        "EVERY",
        "RANGE",
        "MONTHS",
        "ZONE",
        "USER",
        "LAST EXECUTION",
    ];
    output::table(&header, records.iter().map(|record| row(record, precision)))?;
    let definitions = records.iter().map(|record| &record.definition);
    let flattened: Vec<_> = definitions.filter(|cq| is_flattened(cq)).collect();
    print_remedies(&flattened)
}

fn row(record: &Record, precision: Precision) -> Vec<String> {
    let definition = &record.definition;
    let mut range = definition.start_offset.display(precision).to_string();
    if definition.end_offset != Span::default() {
        range = format!("{range}, {}", definition.end_offset.display(precision));
    }
    let months = match (definition.is_calendar(), is_flattened(definition)) {
        (true, _) => "calendar",
        (false, true) => "flattened",
        (false, false) => "-",
    };
    let zone = Zone::for_display(&definition.zone);
    let last_execution = record.last_execution_at(precision);
    vec![
        definition.id.clone(),
        state_name(record.state).to_owned(),
        definition.every.display(precision).to_string(),
        range,
        months.to_owned(),
        definition.zone.clone(),
        definition.user.clone(),
        last_execution.map_or("-".to_owned(), |time| zone.format(time, precision)),
    ]
}

fn is_flattened(definition: &Definition) -> bool {
    !definition.is_calendar() && sql::flattened_months(&definition.sql)
}

fn print_remedies(flattened: &[&Definition]) -> anyhow::Result<()> {
    if flattened.is_empty() {
        return Ok(());
    }
    output::line(format_args!(
        "\n{} CQ(s) were written with months or years and run on fixed durations.\n\
         To fix one, send its statement to the shim's SQL port. Try it with `cq-shim explain`\n\
         first: the calendar's rules are stricter, and now() will be later. Only if IoTDB is\n\
         older than 2.0.12, restart the leading ConfigNode next, because it runs a dropped CQ\n\
         once more. To correct the past too, delete the old rows, and backfill with FORCE.",
        flattened.len()
    ))?;
    for cq in flattened {
        let options = Options {
            zone: Some(cq.zone.clone()),
            ..Options::default()
        };
        let statement = sql::full_statement(&cq.sql, &options, None);
        let statement = statement.replacen("CREATE", "CREATE OR REPLACE", 1);
        output::line(format_args!("\nAs user {:?}:\n{statement};", cq.user))?;
    }
    Ok(())
}
