//! `explain`: what a statement would do, with no server.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde::Serialize;

use super::explain_clashes::first_clash;
use super::explain_dependencies::print_dependencies;
use super::output;
use super::statement_files::{read_file, read_text};
use crate::calendar::{
    Cadence, Index, Precision, Schedule, Span, Timestamp, Zone, parse_fixed_duration,
};
use crate::cq::Policy;
use crate::sql::{
    Creation, Error, Explanation, ReadError, Statement, quote_id, read_statements, runs_from,
};

const BUCKETS_SHOWN_MAX: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// CREATE CQ statements, @FILE to read them from a file, or - for standard input
    sql: String,
    /// The time zone of a statement that names none, such as Europe/Berlin or +08:00
    #[arg(long, env = "CQ_SHIM_ZONE", value_name = "Z", default_value = "UTC")]
    #[arg(allow_hyphen_values = true)]
    zone: String,
    /// The time of creation: an integer timestamp, a date-time in that zone, or now
    #[arg(long, value_name = "T", default_value = "now")]
    #[arg(allow_negative_numbers = true)]
    from: String,
    /// How many runs to show, up to 100000
    #[arg(long, value_name = "N", default_value_t = 6)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// The cluster's timestamp_precision: ms, us or ns
    #[arg(
        long,
        env = "CQ_SHIM_PRECISION",
        value_name = "P",
        default_value = "ms"
    )]
    precision: Precision,
    /// The shortest EVERY that the cluster allows
    #[arg(
        long,
        env = "CQ_SHIM_MIN_EVERY",
        value_name = "D",
        default_value = "1s"
    )]
    #[arg(value_parser = parse_fixed_duration)]
    min_every: Duration,
    /// A running shim's data directory, to compare this CQ with those that it would wait for or feed
    #[arg(long, env = "CQ_SHIM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print the runs as JSON, with times as integer ticks; warnings go to standard error
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonRun<'a> {
    /// Only among several statements.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    index: Index,
    execution: Timestamp,
    start: Timestamp,
    end: Timestamp,
    timeout_ms: u64,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let explanations = explain(&args)?;
    let (mut runs, are_several) = (Vec::new(), explanations.len() > 1);
    for (position, explanation) in explanations.iter().enumerate() {
        let mut warnings = explanation.warnings();
        if explanation.runs.len() < args.count as usize {
            warnings.push("no more runs follow: later times don't fit a timestamp".to_owned());
        }
        let id = Some(explanation.cq.id()).filter(|_| are_several);
        if args.json {
            let subject = String::from_iter(id.map(|id| format!("{}: ", quote_id(id))));
            for warning in warnings {
                eprintln!(
                    "warning: {}",
                    output::printable(&format!("{subject}{warning}"))
                );
            }
            runs.extend(explanation.runs.iter().map(|run| JsonRun {
                id,
                index: run.index,
                execution: run.execution,
                start: run.start,
                end: run.end,
                timeout_ms: run.timeout_ms,
            }));
            continue;
        }
        if position > 0 {
            output::line("\n---\n")?;
        }
        print_runs(explanation)?;
        print_buckets(explanation)?;
        print_drift(explanation)?;
        print_dependencies(explanation, args.data_dir.as_deref())?;
        (warnings.iter()).try_for_each(|warning| output::line(format!("\nwarning: {warning}")))?;
    }
    if args.json {
        output::json(&runs)
    } else {
        Ok(())
    }
}

fn read_sql(argument: &str) -> anyhow::Result<String> {
    if argument == "-" {
        return read_text(io::stdin()).context("can't read standard input");
    }
    let Some(path) = argument.strip_prefix('@') else {
        // No statement is a single word.
        ensure!(
            argument.is_empty() || argument.contains(char::is_whitespace),
            "{argument:?} is not a statement; to read a file, put @ before its name"
        );
        return Ok(argument.to_owned());
    };
    read_file(Path::new(path))
}

fn explain(args: &Args) -> anyhow::Result<Vec<Explanation>> {
    let precision = args.precision;
    let zone = Zone::load_typed(&args.zone)?;
    let now = precision.timestamp(SystemTime::now());
    let file = args.sql.strip_prefix('@');
    let in_file = |error: ReadError| match file {
        Some(file) => anyhow::Error::new(error).context(file.to_owned()),
        None => error.into(),
    };
    let sql = read_sql(&args.sql)?;
    let statements = read_statements(&sql).map_err(in_file)?;
    if statements.is_empty() {
        Statement::read(&sql).map_err(in_file)?;
    }
    let is_alone = statements.len() == 1 && file.is_none();
    let mut explanations = Vec::new();
    for placed in &statements {
        let own = placed.statement.options().zone.as_deref().map(Zone::load);
        let zone = own.transpose()?.unwrap_or_else(|| zone.clone());
        let creation = Creation {
            zone: zone.id(),
            user: "",
            precision,
            now: (zone.parse_flag_time(&args.from, precision, now)).context("--from")?,
            min_every: Some(args.min_every),
        };
        match Explanation::of(placed.statement.clone(), &creation, args.count as usize) {
            Ok(explanation) => explanations.push(explanation),
            Err(error) if is_alone && !matches!(error, Error::Unreadable(_)) => {
                return Err(error.into());
            }
            Err(error) => return Err(in_file(placed.locate(error))),
        }
    }
    match first_clash(&explanations, args.data_dir.as_deref()) {
        Some((_, clash)) if is_alone => Err(clash.into()),
        Some((place, clash)) => Err(in_file(statements[place].error(clash.to_string()))),
        None => Ok(explanations),
    }
}

/// How much later `to` is than `from`.
fn distance(explained: &Explanation, from: Timestamp, to: Timestamp) -> String {
    explained.span(Span::fixed(to.0.saturating_sub(from.0)))
}

/// The cells for `[start, end)`.
fn range_cells(explained: &Explanation, start: Timestamp, end: Timestamp) -> [String; 3] {
    [
        explained.time(start),
        explained.time(end),
        distance(explained, start, end),
    ]
}

fn print_runs(explained: &Explanation) -> anyhow::Result<()> {
    let cq = explained.cq.definition();
    let kind = match (
        cq.is_calendar(),
        explained.statement.obstacles(explained.precision()),
    ) {
        (true, _) if explained.statement.needs_login() => {
            "calendar; needs the SQL port and a login"
        }
        (false, _) if explained.statement.needs_login() => "fixed; needs the SQL port and a login",
        (false, _) if explained.statement.has_extensions() => "fixed; needs the SQL port",
        (false, _) => "fixed",
        (true, obstacles) if obstacles.is_empty() && !explained.statement.is_extended() => {
            "calendar; the SQL port is not needed"
        }
        (true, _) => "calendar; needs the SQL port",
    };
    let policy = match cq.policy {
        Policy::Blocked => "BLOCKED",
        Policy::Discard => "DISCARD",
    };
    let [every, start, end] = [cq.every, cq.start_offset, cq.end_offset].map(|s| explained.span(s));
    let schedule = explained.cq.schedule();
    let anchor = schedule.occurrence(Index(0))?.execution.0 - schedule.delay_ticks();
    let anchor = explained.time(Timestamp(anchor));
    let options = explained.statement.options().written().into_iter();
    let options = options.filter(|(name, _)| *name != "zone");
    let options =
        String::from_iter(options.map(|(name, value)| format!("Option    {name} = {value}\n")));
    output::line(format!(
        "CQ        {} ({kind})\n\
             Schedule  EVERY {every} RANGE {start}, {end} TIMEOUT POLICY {policy}\n\
             Boundary  {anchor}\n\
             Zone      {}\n{options}",
        quote_id(&cq.id),
        cq.zone,
    ))?;
    let rows = explained.runs.iter().map(|run| {
        let when = [run.index.0.to_string(), explained.time(run.execution)];
        [&when[..], &range_cells(explained, run.start, run.end)].concat()
    });
    let header = ["RUN", "EXECUTES", "WINDOW FROM", "UNTIL", "LENGTH"];
    output::table(&header, rows)
}

fn print_buckets(explained: &Explanation) -> anyhow::Result<()> {
    let group_by = explained.statement.group_by_time(explained.precision());
    let Some(([interval, step], run)) = group_by.zip(explained.runs.first()) else {
        return Ok(());
    };
    let schedule = explained.cq.schedule();
    let (count, buckets): (u64, Vec<_>) = if explained.cq.definition().grouping.is_some() {
        let buckets: Vec<_> = schedule.grid(run, interval, step).until(run.end).collect();
        (buckets.len() as u64, buckets)
    } else {
        let length = run.end.0.abs_diff(run.start.0);
        let buckets = schedule.grid_from(run.start, interval, step).until(run.end);
        let count = length.div_ceil(step.ticks.unsigned_abs());
        (count, buckets.take(BUCKETS_SHOWN_MAX).collect())
    };
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    output::line(format!(
        "\nRun {} has {}, sent in {}. A row's time is its bucket's start.\n",
        run.index.0,
        counted(count, "bucket"),
        counted(explained.cq.calls(run).len() as u64, "call"),
    ))?;
    let shown = buckets.iter().take(BUCKETS_SHOWN_MAX);
    let rows = shown.map(|bucket| range_cells(explained, bucket.start, bucket.end).to_vec());
    output::table(&["BUCKET FROM", "UNTIL", "LENGTH"], rows)?;
    match count.saturating_sub(BUCKETS_SHOWN_MAX as u64) {
        0 => Ok(()),
        hidden => output::line(format!("and {hidden} more")),
    }
}

fn print_drift(explained: &Explanation) -> anyhow::Result<()> {
    let Some(stock) = stock_schedule(explained) else {
        return Ok(());
    };
    output::line("\nStock IoTDB takes a month for 30 days, and would run instead:\n")?;
    let pairs = runs_from(&stock, explained.created).zip(&explained.runs);
    let rows = pairs.map(|(stock, ours)| {
        vec![
            explained.time(stock.execution),
            distance(explained, ours.execution, stock.execution),
            explained.time(stock.start),
            distance(explained, ours.start, stock.start),
        ]
    });
    output::table(&["EXECUTES", "DRIFT", "WINDOW FROM", "DRIFT"], rows)
}

/// The flattened schedule, if it differs from ours.
fn stock_schedule(explained: &Explanation) -> Option<Schedule> {
    let (cq, precision) = (explained.cq.definition(), explained.precision());
    let statement = Some(&explained.statement)
        .filter(|one| !one.has_days() && !one.has_extensions() && !one.needs_login())?;
    let [start, end] = statement.stock_offsets(precision)?;
    let spans = [statement.stock_every(precision)?, start, end].map(Span::fixed);
    if spans == [cq.every, cq.start_offset, cq.end_offset] {
        return None;
    }
    let [every, start_offset, end_offset] = spans;
    let cadence = Cadence {
        every,
        start_offset,
        end_offset,
        boundary: Some(cq.boundary),
    };
    Schedule::new(cadence, explained.zone().clone(), precision).ok()
}
