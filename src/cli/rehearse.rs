//! `rehearse`.

use anyhow::{bail, ensure};

use super::output;
use crate::lab::{Etcd, Leadership, Report, StepReport, rehearse};

/// Of each kind, in each step. `--json` has them all.
const DETAILS_MAX: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Rehearse with shims that have a fixed leader [default: both ways, where etcd can be used]
    #[arg(long)]
    owner: bool,

    /// Rehearse with shims that elect their leader, in an etcd started for the purpose
    #[arg(long)]
    etcd: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let binary = std::env::current_exe()?;
    let mut reports = Vec::new();
    let played = modes(&args)?.into_iter().try_for_each(|mode| {
        eprintln!("Rehearsing with {}, which takes a few minutes", mode.flag());
        let report = rehearse(mode, &binary)?;
        if !args.json {
            print(&report)?;
        }
        reports.push(report);
        anyhow::Ok(())
    });
    if args.json {
        output::json(&reports)?;
    }
    played?;
    let failed = reports.iter().filter(|report| !report.passed);
    let failed: Vec<_> = failed.map(verdict).collect();
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

fn modes(args: &Args) -> anyhow::Result<Vec<Leadership>> {
    let mut modes = Vec::new();
    if args.owner || !args.etcd {
        modes.push(Leadership::Owner);
    }
    if args.etcd || !args.owner {
        match etcd_obstacle() {
            None => modes.push(Leadership::Etcd),
            Some(obstacle) if args.etcd => bail!("can't rehearse with --etcd: {obstacle}"),
            Some(obstacle) => eprintln!("Leaving --etcd out: {obstacle}"),
        }
    }
    Ok(modes)
}

fn etcd_obstacle() -> Option<&'static str> {
    if !cfg!(feature = "etcd") {
        return Some("this build lacks it; install protoc and build with `--features etcd`");
    }
    (!Etcd::is_installed()).then_some("`etcd` is not on the PATH; install it (Debian: etcd-server)")
}

fn verdict(report: &Report) -> String {
    let (flag, took_s) = (report.mode.flag(), report.duration_ms / 1000);
    let outcome = if report.passed { "passed" } else { "failed" };
    let logs = report.logs.as_ref();
    let logs = logs.map(|folder| format!(", and its logs are in {folder:?}"));
    format!(
        "the rehearsal with {flag} {outcome} in {took_s} s{}",
        logs.unwrap_or_default()
    )
}

fn print(report: &Report) -> anyhow::Result<()> {
    let header = [
        "STEP",
        "STATEMENTS",
        "FAILED",
        "STALL",
        "WINDOWS",
        "LOST",
        "WRONG",
        "REPEATED",
        "DELAY",
    ];
    output::table(&header, report.steps.iter().map(row))?;
    for step in &report.steps {
        let details = details(step);
        if !details.is_empty() {
            output::line(format_args!("\n{}:\n  {}", step.name, details.join("\n  ")))?;
        }
    }
    for error in &report.errors {
        output::line(format_args!("\nBROKE OFF: {error}"))?;
    }
    output::line(format_args!("\nResult: {}.\n", verdict(report)))
}

fn row(step: &StepReport) -> Vec<String> {
    let seconds = |ms: i64| format!("{:4.1} s", ms as f64 / 1000.0);
    let failed = match (step.failed_expected, step.failed_unexpected) {
        (0, 0) => "0".to_owned(),
        (expected, 0) => format!("{expected} expected"),
        (expected, unexpected) => format!("{}, {unexpected} UNEXPECTED", expected + unexpected),
    };
    vec![
        step.name.clone(),
        step.statements.to_string(),
        failed,
        format!(
            "{} {}",
            seconds(step.longest_stall_ms),
            step.longest_stall_of
        ),
        step.windows.to_string(),
        step.windows_lost.to_string(),
        step.wrong_rows.to_string(),
        step.windows_repeated.to_string(),
        seconds(step.longest_delay_ms),
    ]
}

fn details(step: &StepReport) -> Vec<String> {
    let failures = |expected: bool| {
        let failures = step.failures.iter();
        let failures = failures.filter(|failed| failed.expected_because.is_some() == expected);
        first_few(failures.map(|failed| {
            let judgement = (failed.expected_because).map_or("UNEXPECTED".to_owned(), |cause| {
                format!("expected, as {cause}")
            });
            let (count, statement, error) = (failed.count, failed.statement, &failed.error);
            format!("{count} {statement} failed ({judgement}): {error}")
        }))
    };
    let flaws = first_few(step.flaws.iter().cloned());
    [step.notes.clone(), failures(true), failures(false), flaws].concat()
}

fn first_few(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut shown: Vec<_> = lines.by_ref().take(DETAILS_MAX).collect();
    match lines.count() {
        0 => {}
        more => shown.push(format!("and {more} more like these")),
    }
    shown
}
