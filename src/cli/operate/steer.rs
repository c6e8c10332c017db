//! `pause`, `resume`, `set` and `acknowledge`.

use std::time::Duration;

use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;

use super::OneCq;
use super::revision::{self, Reason};
use crate::admin::words::{self, LocalTime};
use crate::cli::output::{self, one_line};
use crate::cli::serve::positive_duration;
use crate::engine::{self, Edge, Gap, Health, ToDo, describe_gap};

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    cq: OneCq,

    /// Go on with the first run due at or after this time: `now`, a timestamp, or a date-time in the CQ's zone
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    from: Option<String>,

    /// Go on although a TTL has removed points of some windows, which are then recorded as expired
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("options").required(true).multiple(true)))]
pub struct Set {
    #[command(flatten)]
    cq: OneCq,

    /// Run a window only once this CQ has covered it. Repeat it for several; they replace any earlier ones
    #[arg(long, value_name = "OTHER", group = "options")]
    after: Vec<String>,

    /// Wait for the CQs that write what this one reads, as it does at first
    #[arg(long, group = "options")]
    infer_after: bool,

    /// Wait for no other CQ, not even for one that seems to write what this one reads
    #[arg(long)]
    #[arg(group = "options", conflicts_with = "after")]
    no_after: bool,

    /// Run the open window up to now at this pace, such as 1h
    #[arg(long, value_name = "D", group = "options")]
    #[arg(value_parser = positive_duration)]
    refresh: Option<Duration>,

    /// Run a window only when it is due
    #[arg(long)]
    #[arg(group = "options", conflicts_with = "refresh")]
    no_refresh: bool,

    /// Run each window this much later, such as 6h, so that late points count. The window stays as it is
    #[arg(long, value_name = "D", group = "options")]
    #[arg(value_parser = positive_duration)]
    delay: Option<Duration>,

    /// Run each window when its schedule says
    #[arg(long)]
    #[arg(group = "options", conflicts_with = "delay")]
    no_delay: bool,

    /// Verify and repair its rows by itself, this far back, such as 3mo. The shim needs a login
    #[arg(long, value_name = "D", group = "options", value_parser = NonEmptyStringValueParser::new())]
    recheck: Option<String>,

    /// Leave its finished rows as they are
    #[arg(long)]
    #[arg(group = "options", conflicts_with = "recheck")]
    no_recheck: bool,
    /// Close each period this long after its end, such as 10day, once it is final and right
    #[arg(long, value_name = "D", group = "options", value_parser = NonEmptyStringValueParser::new())]
    close_after: Option<String>,
    /// Close periods only when asked
    #[arg(long)]
    #[arg(group = "options", conflicts_with = "close_after")]
    no_close_after: bool,
}

#[derive(clap::Args)]
pub struct Acknowledge {
    #[command(flatten)]
    cq: OneCq,

    /// Only the gaps from this time on: a timestamp, or a date-time in the CQ's zone
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    from: Option<String>,

    /// Only the gaps before this time
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    to: Option<String>,
    #[command(flatten)]
    reason: Reason,
}

pub fn pause(cq: OneCq) -> anyhow::Result<()> {
    cq.shim.client()?.pause(&cq.id)?;
    output::line(format_args!("Paused {}.", one_line(&cq.id)))
}

pub fn resume(Resume { cq, from, force }: Resume) -> anyhow::Result<()> {
    let (id, moves) = (cq.id, from.is_some());
    let status = cq
        .shim
        .client()?
        .resume(&engine::Resume { id, from, force })?;
    output::line(format_args!("Resumed {}.", one_line(&status.id)))?;
    if let Some(time) = status.next_execution.filter(|_| moves) {
        let local = LocalTime::of(&status);
        output::line(format_args!(
            "Its next run is the one due at {}.",
            local.full(time)
        ))?;
        for ToDo { start, end, .. } in &status.to_do {
            output::line(format_args!(
                "It runs {} again.",
                local.window(*start, *end)
            ))?;
        }
    }
    let remark = Edge::CommandLine
        .remark(&status)
        .filter(|_| status.health == Health::Incomplete);
    remark.map_or(Ok(()), |remark| {
        output::line(one_line(&format!("{}: {remark}", status.id)))
    })
}

pub fn acknowledge(
    Acknowledge {
        cq,
        from,
        to,
        reason,
    }: Acknowledge,
) -> anyhow::Result<()> {
    let (client, id) = (cq.shim.client()?, cq.id);
    let before = client.history(&id)?.cq;
    let after = client.acknowledge(&engine::Acknowledge {
        id,
        from,
        to,
        user: Some(revision::user()),
        reason: reason.text,
    })?;
    let gaps = before.gaps.iter().filter(|gap| !after.gaps.contains(gap));
    // A range can leave a part of a gap at each end.
    let gaps = gaps.map(|gap| {
        let head = after.gaps.iter().find(|left| left.start == gap.start);
        let tail = after.gaps.iter().find(|left| left.end == gap.end);
        Gap {
            start: head.map_or(gap.start, |head| head.end),
            end: tail.map_or(gap.end, |tail| tail.start),
            ..*gap
        }
    });
    let gone = before.gone.iter().filter(|id| !after.gone.contains(id));
    let given_up = before
        .backfills
        .iter()
        .filter(|one| !after.backfills.contains(one));
    let accepted = Vec::from_iter(
        (gaps.map(|gap| describe_gap(&before, &gap)))
            .chain(gone.map(|id| format!("CQ {id} is gone")))
            .chain(
                given_up
                    .filter_map(|one| Some(format!("a backfill gave up: {}", one.error.as_ref()?))),
            ),
    );
    if accepted.is_empty() {
        return output::line(one_line(&format!(
            "{} has nothing to acknowledge.",
            after.id
        )));
    }
    (accepted.iter()).try_for_each(|what| output::line(one_line(&format!("Acknowledged: {what}."))))
}

pub fn set(args: Set) -> anyhow::Result<()> {
    let ms = |pace: Duration| pace.as_nanos().div_ceil(1_000_000) as u64;
    let status = args.cq.shim.client()?.set(&engine::Set {
        id: args.cq.id,
        after: Some(args.after).filter(|after| args.no_after || !after.is_empty()),
        infer: args.infer_after.then_some(true),
        refresh_ms: args.refresh.map(ms).or(args.no_refresh.then_some(0)),
        delay_ms: args.delay.map(ms).or(args.no_delay.then_some(0)),
        since: None,
        recheck: args.recheck.or(args.no_recheck.then(String::new)),
        close_after: args.close_after.or(args.no_close_after.then(String::new)),
        effective: None,
    })?;
    let options = match Vec::from_iter(words::options(&status)).join(", and ") {
        none if none.is_empty() => "runs by its schedule alone".to_owned(),
        options => options,
    };
    output::line(one_line(&format!("{} {options}.", status.id)))?;
    let left_out = status
        .source_without_refresh
        .map(|source| Edge::CommandLine.left_out(&source));
    left_out.map_or(Ok(()), |note| {
        output::line(one_line(&format!("Note: {note}.")))
    })
}
