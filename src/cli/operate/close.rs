//! `close` and `reopen`.

use super::OneCq;
use super::revision::{self, Reason};
use crate::admin::words::LocalTime;
use crate::cli::output::{self, one_line};
use crate::engine::{self, CqStatus, Edge, Health};

#[derive(clap::Args)]
pub struct Close {
    #[command(flatten)]
    cq: OneCq,
    /// Close the periods that end by this time: a timestamp, or a date-time in the CQ's zone.
    /// 2024-04 closes March
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    to: String,
    /// Close them although they are not final or verified, and accept their gaps. The change log says so
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    reason: Reason,
}

#[derive(clap::Args)]
#[command(mut_arg("reason", |reason| reason.required(true)))]
pub struct Reopen {
    #[command(flatten)]
    cq: OneCq,
    /// Reopen the period that holds this time, and all after it
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    from: String,
    #[command(flatten)]
    reason: Reason,
}

pub fn close(args: Close) -> anyhow::Result<()> {
    report(&args.cq.shim.client()?.close(&engine::Close {
        id: args.cq.id,
        to: args.to,
        force: args.force,
        user: Some(revision::user()),
        reason: args.reason.text,
    })?)
}

pub fn reopen(args: Reopen) -> anyhow::Result<()> {
    report(&args.cq.shim.client()?.reopen(&engine::Reopen {
        id: args.cq.id,
        from: args.from,
        user: Some(revision::user()),
        reason: args.reason.text.unwrap_or_default(),
    })?)
}

fn report(cq: &CqStatus) -> anyhow::Result<()> {
    output::line(one_line(&match cq.closed_to {
        Some(time) => format!(
            "{} is closed up to {}.",
            cq.id,
            LocalTime::of(cq).short(time)
        ),
        None => format!("{} has no closed period.", cq.id),
    }))?;
    let remark = (Edge::CommandLine.remark(cq)).filter(|_| cq.health == Health::Incomplete);
    remark.map_or(Ok(()), |remark| {
        output::line(one_line(&format!("{}: {remark}", cq.id)))
    })
}
