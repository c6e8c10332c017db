//! `backfill` and `undo`.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressStyle};

use super::OneCq;
use super::revision::{self, Only, Reason};
use crate::admin::words::LocalTime;
use crate::admin::{self, ClientError};
use crate::cli::output::{self, one_line};
use crate::engine::{BackfillEvent, BackfillPlan, BackfillRequest};

const PROGRESS: &str =
    "{bar:30} {pos} of {len} windows {wide_msg}\nAfter Ctrl-C, the same command continues.";
/// How often progress is printed where it can't be overwritten in place.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(group(ArgGroup::new("what").required(true)))]
pub struct Backfill {
    #[command(flatten)]
    cq: OneCq,

    /// The start of the range: a timestamp, or a date-time, by default in the CQ's zone
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    #[arg(group = "what", requires = "to")]
    from: Option<String>,

    /// The end of the range, which may be `now`. 2024-03 means the start of March
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    #[arg(requires = "from", conflicts_with_all = ["last", "touching", "cancel"])]
    to: Option<String>,

    /// Run the latest N windows that have ended
    #[arg(long, value_name = "N", group = "what")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    last: Option<u64>,

    /// Run the periods that hold this month, day or time
    #[arg(long, value_name = "T", allow_negative_numbers = true, group = "what")]
    touching: Option<String>,

    /// Give up the backfills that are running or have stopped short
    #[arg(long)]
    #[arg(group = "what", conflicts_with_all = ["dry_run", "reason"])]
    cancel: bool,

    /// List the windows, and run none
    #[arg(long)]
    dry_run: bool,

    /// Also change the values that would be kept or held, even where source points are gone. Or,
    /// after a change of schedule, confirm that you have deleted the old rows
    #[arg(long)]
    force: bool,

    /// Start with the first window, even if an interrupted backfill has run it
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    reason: Reason,
}

#[derive(clap::Args)]
pub struct Undo {
    #[command(flatten)]
    cq: OneCq,

    /// The revision's number, as `changes` shows it [default: the CQ's latest]
    revision: Option<NonZeroU64>,

    #[command(flatten)]
    reason: Reason,
}

pub fn backfill(args: Backfill) -> anyhow::Result<()> {
    let client = args.cq.shim.client()?;
    let name = one_line(&args.cq.id);
    if args.cancel {
        client.cancel_backfill(&args.cq.id)?;
        return output::line(format_args!("{name} has no unfinished backfill now."));
    }
    let request = BackfillRequest {
        id: args.cq.id,
        from: args.from,
        to: args.to,
        last: args.last,
        touching: args.touching,
        force: args.force,
        restart: args.restart,
        only: args.only.paths,
        undo: None,
        user: Some(revision::user()),
        reason: args.reason.text,
    };
    let (verb, last) = if args.dry_run {
        let plan = client.plan_backfill(request)?;
        list_windows(&plan)?;
        ("Would run", BackfillEvent::from(plan))
    } else {
        (
            "Ran",
            with_progress(|show| client.backfill(&request, show))?,
        )
    };
    let BackfillEvent {
        total,
        done_before,
        not_ended,
        ..
    } = last;
    output::line(format_args!(
        "{verb} {} window(s) of {name}.",
        total - done_before
    ))?;
    if done_before > 0 {
        output::line(format_args!(
            "Left out {done_before} that an earlier backfill has run; --restart includes them."
        ))?;
    }
    if not_ended > 0 {
        output::line(format_args!(
            "Left out {not_ended} that have not ended yet."
        ))?;
    }
    if let Some(end) = &last.closed_to {
        output::line(format_args!(
            "Its rows before {end} are closed, and have not changed."
        ))?;
    }
    if let Some(tally) = last.tally {
        let lines = revision::describe(Some(last.revision), tally);
        lines.iter().try_for_each(output::line)?;
    }
    list_followers(last, args.dry_run)
}

pub fn undo(args: Undo) -> anyhow::Result<()> {
    let client = args.cq.shim.client()?;
    let request = admin::Undo {
        id: args.cq.id,
        revision: args.revision,
        user: Some(revision::user()),
        reason: args.reason.text,
    };
    let last = with_progress(|show| client.undo(&request, show))?;
    let tally = last.tally.unwrap_or_default();
    output::line(format_args!("Revision {} {tally}.", last.revision))?;
    if tally.kept > 0 {
        output::line(
            "Kept values have changed again since. To put them back, undo the later revision first.",
        )?;
    }
    list_followers(last, false)
}

fn list_followers(last: BackfillEvent, is_dry_run: bool) -> anyhow::Result<()> {
    let lead = if is_dry_run {
        "These would follow"
    } else {
        "These have followed"
    };
    for (lead, ids) in [
        (lead, last.followers),
        (
            "These will follow when they can; see `cq-shim list`",
            last.held,
        ),
        (
            "These left out periods that were loaded only in part. Widen the backfill, or backfill them if the other rows are there",
            last.partly_loaded,
        ),
    ] {
        if !ids.is_empty() {
            output::line(one_line(&format!("{lead}: {}.", ids.join(", "))))?;
        }
    }
    Ok(())
}

fn list_windows(plan: &BackfillPlan) -> anyhow::Result<()> {
    let local = LocalTime::new(&plan.zone, plan.precision)?;
    let windows = plan.windows.iter().skip(plan.done_before as usize);
    let rows = windows.map(|window| vec![local.full(window.start), local.full(window.end)]);
    output::table(&["FROM", "UNTIL"], rows)?;
    match plan.total - plan.done_before.max(plan.windows.len() as u64) {
        0 => Ok(()),
        more => output::line(format_args!("And {more} more.")),
    }
}

fn with_progress(
    follow: impl FnOnce(&mut dyn FnMut(&BackfillEvent)) -> Result<BackfillEvent, ClientError>,
) -> anyhow::Result<BackfillEvent> {
    let style = ProgressStyle::with_template(PROGRESS)?;
    let bar = ProgressBar::no_length().with_style(style);
    let mut printed = Instant::now();
    let result = follow(&mut |event| {
        let (done, total) = (event.done, event.total);
        let wait = match &event.waits_for {
            _ if event.waits_for_replica => "(waits for a replica that is behind)".to_owned(),
            Some(other) => format!("(waits for CQ {})", one_line(other)),
            None => String::new(),
        };
        if bar.is_hidden() && printed.elapsed() >= PROGRESS_LINE_INTERVAL {
            eprintln!("{}", format!("{done} of {total} windows {wait}").trim_end());
            printed = Instant::now();
        }
        bar.set_length(total);
        bar.set_position(done);
        bar.set_message(wait);
    });
    bar.abandon();
    Ok(result?)
}
