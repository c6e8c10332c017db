//! `explain`: what a statement would do, with no server.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use serde::Serialize;

use super::explain_dependencies::print_dependencies;
use super::output;
use crate::calendar::{
    Cadence, Index, Precision, Schedule, Span, Timestamp, Zone, parse_fixed_duration,
};
use crate::cq::Policy;
use crate::sql::{Creation, Explanation, STATEMENT_BYTES_MAX, Statement, quote_id, runs_from};

const BUCKETS_SHOWN_MAX: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// A whole CREATE CQ statement, @FILE to read one from a file, or - for standard input
    sql: String,
    /// The time zone of the client that would create the CQ, such as Europe/Berlin or +08:00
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
    /// A running shim's data directory, to name its CQs that this one would wait for or feed
    #[arg(long, env = "CQ_SHIM_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print the runs as JSON, with times as integer ticks; warnings go to standard error
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonRun {
    index: Index,
    execution: Timestamp,
    start: Timestamp,
    end: Timestamp,
    timeout_ms: u64,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let explanation = explain(&args)?;
    let mut warnings = explanation.warnings();
    if explanation.runs.len() < args.count as usize {
        warnings.push("no more runs follow: later times don't fit a timestamp".to_owned());
    }
    if args.json {
        for warning in warnings {
            eprintln!("warning: {}", output::printable(&warning));
        }
        let runs = explanation.runs.iter().map(|run| JsonRun {
            index: run.index,
            execution: run.execution,
            start: run.start,
            end: run.end,
            timeout_ms: run.timeout_ms,
        });
        return output::json(&runs.collect::<Vec<_>>());
    }
    print_runs(&explanation)?;
    print_buckets(&explanation)?;
    print_drift(&explanation)?;
    print_dependencies(explanation.cq.definition(), args.data_dir.as_deref())?;
    (warnings.iter()).try_for_each(|warning| output::line(format!("\nwarning: {warning}")))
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
    let text = File::open(path).map_err(Into::into).and_then(read_text);
    text.with_context(|| format!("can't read {path}"))
}

fn read_text(source: impl Read) -> anyhow::Result<String> {
    // UTF-16 takes up to twice the room, after its byte-order mark.
    let bytes_max = 2 * STATEMENT_BYTES_MAX + 2;
    let mut bytes = Vec::new();
    source.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= bytes_max,
        "it is longer than the limit of {} KiB",
        STATEMENT_BYTES_MAX / 1024
    );
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not UTF-8: save it in that encoding");
    Ok(text.into_owned())
}

fn explain(args: &Args) -> anyhow::Result<Explanation> {
    let precision = args.precision;
    let zone = Zone::load_typed(&args.zone)?;
    let now = precision.timestamp(SystemTime::now());
    let created = (zone.parse_flag_time(&args.from, precision, now)).context("--from")?;
    let statement = Statement::read(&read_sql(&args.sql)?)?;
    statement.check_id()?;
    let definition = statement.define(&Creation {
        zone: zone.id(),
        user: "",
        precision,
        now: created,
        min_every: Some(args.min_every),
    })?;
    statement.check_body()?;
    let cq = definition.to_cq(precision)?;
    let runs = runs_from(cq.schedule(), created).take(args.count as usize);
    Ok(Explanation {
        runs: runs.collect(),
        statement,
        cq,
        created,
    })
}

/// How much later `to` is than `from`.
fn distance(explained: &Explanation, from: Timestamp, to: Timestamp) -> String {
    explained.span(Span::fixed(to.0.saturating_sub(from.0)))
}

/// The cells for `[start, end)`.
fn stretch(explained: &Explanation, start: Timestamp, end: Timestamp) -> [String; 3] {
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
        (false, _) => "fixed",
        (true, obstacles) if obstacles.is_empty() => "calendar; the SQL port is not needed",
        (true, _) => "calendar; needs the SQL port",
    };
    let policy = match cq.policy {
        Policy::Blocked => "BLOCKED",
        Policy::Discard => "DISCARD",
    };
    let [every, start, end] = [cq.every, cq.start_offset, cq.end_offset].map(|s| explained.span(s));
    let anchor = explained.time(explained.cq.schedule().occurrence(Index(0))?.execution);
    output::line(format!(
        "CQ        {} ({kind})\n\
             Schedule  EVERY {every} RANGE {start}, {end} TIMEOUT POLICY {policy}\n\
             Boundary  {anchor}\n\
             Zone      {}\n",
        quote_id(&cq.id),
        cq.zone,
    ))?;
    let rows = explained.runs.iter().map(|run| {
        let when = [run.index.0.to_string(), explained.time(run.execution)];
        [&when[..], &stretch(explained, run.start, run.end)].concat()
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
    let rows = shown.map(|bucket| stretch(explained, bucket.start, bucket.end).to_vec());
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
    let statement = Some(&explained.statement).filter(|statement| !statement.has_days())?;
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
