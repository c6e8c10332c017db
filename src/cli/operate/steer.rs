//! `pause`, `resume` and `set`.

use std::time::Duration;

use clap::ArgGroup;

use super::OneCq;
use super::words::{self, LocalTime};
use crate::catalog;
use crate::cli::output::{self, one_line};
use crate::cli::serve::positive_duration;

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    cq: OneCq,

    /// Go on with the first run due at or after this time: `now`, a timestamp, or a date-time in the CQ's zone
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    from: Option<String>,

    /// Run even windows that a TTL on the source has cut into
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

    /// Wait for no other CQ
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
        .resume(&catalog::Resume { id, from, force })?;
    output::line(format_args!("Resumed {}.", one_line(&status.id)))?;
    match status.next_execution.filter(|_| moves) {
        Some(time) => output::line(format_args!(
            "Its next run is the one due at {}.",
            LocalTime::of(&status).full(time)
        )),
        None => Ok(()),
    }
}

pub fn set(args: Set) -> anyhow::Result<()> {
    let ms = |pace: Duration| pace.as_nanos().div_ceil(1_000_000) as u64;
    let status = args.cq.shim.client()?.set(&catalog::Set {
        id: args.cq.id,
        after: Some(args.after).filter(|after| args.no_after || !after.is_empty()),
        refresh_ms: args.refresh.map(ms).or(args.no_refresh.then_some(0)),
    })?;
    let options = match Vec::from_iter(words::options(&status)).join(", and ") {
        none if none.is_empty() => "runs by its schedule alone".to_owned(),
        options => options,
    };
    output::line(one_line(&format!("{} {options}.", status.id)))
}
