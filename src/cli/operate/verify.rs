//! `verify`.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::Listing;
use super::revision::{self, Only, Reason};
use crate::admin::words::LocalTime;
use crate::admin::{Client, ClientError};
use crate::cli::output::{self, one_line};
use crate::cq::{Tally, TimeRange};
use crate::engine::{self, LeftOut, Settle, Settling, Verified, show_value};

const QUICK_MISSES: &str = "--quick goes by counts and sums of 28 days. It can miss a point that was moved, changes that cancel out or are lost in a sum's last digits, and a changed text.";
const PROGRESS: &str = "{bar:30} {percent}% {wide_msg}";
const PROGRESS_STEPS: f64 = 1_000.0;
/// How often progress is printed where it can't be overwritten in place.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(5);
const SETTLE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(mut_arg("reason", |reason| reason.requires("repair")))]
pub struct Verify {
    /// The CQs' ids, without back quotes [default: all]
    #[arg(value_name = "ID")]
    ids: Vec<String>,

    #[command(flatten)]
    listing: Listing,

    /// Start with the period that holds this time: a timestamp, or a date-time in the CQ's zone
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    from: Option<String>,

    /// Only the periods that start before this time
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    to: Option<String>,

    /// Change the wrong values, delete the extra ones, and wait for the CQs that read them
    #[arg(long)]
    repair: bool,
    /// List what a repair would change, and write nothing
    #[arg(long, requires = "repair")]
    dry_run: bool,
    /// Leave out the CQs that these read from. By default those go first, down to the raw points
    #[arg(long)]
    shallow: bool,

    /// Compare only where counts and sums have changed since the rows were last found right
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    reason: Reason,
}

/// What became of one CQ.
#[derive(Default, Serialize)]
struct Report {
    cq: String,
    /// From the first period that was compared to the end of the last.
    checked: Option<TimeRange>,
    wrong_rows: u64,
    wrong_periods: u64,
    /// The values of closed periods that differ.
    adjustments: u64,
    /// The CQs below it whose rows are not right, so that its own are not either.
    wrong_below: Vec<String>,
    left_out: Vec<LeftOut>,
    /// The first target with differences that another CQ may write too.
    shared: Option<String>,
    /// The targets that an earlier query doesn't write, and the periods that have such a query.
    newer_targets: BTreeSet<String>,
    without_newer_targets: Option<TimeRange>,
    nan: Option<String>,
    /// What a repair does with the values that differ, and the number under which it is logged.
    tally: Tally,
    revision: Option<u64>,
    /// After a repair: the findings that are left, and the CQs that have yet to run again.
    unrepaired: Option<u64>,
    held: Vec<String>,
    error: Option<String>,
    #[serde(skip)]
    wrong: Option<TimeRange>,
    #[serde(skip)]
    followers: Vec<String>,
    #[serde(skip)]
    local: Option<LocalTime>,
}

impl Report {
    fn add(&mut self, step: &Verified) {
        let widen = |all: &mut Option<TimeRange>, new: TimeRange| {
            *all = Some(all.as_ref().map_or(new.start, |all| all.start)..new.end);
        };
        (step.checked.iter()).for_each(|periods| widen(&mut self.checked, periods.clone()));
        (step.findings.iter()).for_each(|one| widen(&mut self.wrong, one.start..one.end));
        if let Some(periods) = step
            .checked
            .clone()
            .filter(|_| !step.newer_targets.is_empty())
        {
            widen(&mut self.without_newer_targets, periods);
            self.newer_targets.extend(step.newer_targets.clone());
        }
        self.nan = self.nan.take().or(step.nan.clone());
        self.left_out.extend(&step.left_out);
        self.tally += step.tally;
        self.revision = step.revision;
        self.wrong_rows += step.findings.len() as u64;
        self.adjustments += step.adjustments.len() as u64;
        self.wrong_periods +=
            BTreeSet::from_iter(step.findings.iter().map(|one| one.start)).len() as u64;
        self.shared = self.shared.take().or(step.shared.first().cloned());
    }

    /// Call it after the last repair, which a reader of several CQs may have waited for.
    fn is_right(&self, client: &Client) -> Result<bool, ClientError> {
        let is_held = match &self.wrong {
            Some(wrong) if !self.held.is_empty() => {
                !settle(client, &self.cq, wrong)?.held.is_empty()
            }
            _ => false,
        };
        Ok(self.unrepaired.unwrap_or(self.wrong_rows) == 0 && !is_held)
    }

    fn lines(&self, args: &Verify) -> Vec<String> {
        let (findings, periods) = (self.wrong_rows, self.wrong_periods);
        let range = (self.local.as_ref().zip(self.checked.as_ref()))
            .map(|(local, checked)| local.window(checked.start, checked.end));
        let mut lines = Vec::from_iter(match (&range, findings) {
            (None, _) if self.error.is_some() => None,
            (None, _) if self.left_out.is_empty() => {
                Some("has no finished period to compare.".to_owned())
            }
            (None, _) => Some("no period could be compared.".to_owned()),
            (Some(range), 0) if !self.wrong_below.is_empty() => Some(format!(
                "the rows of {range} are what its query gives, from rows of {} that are not right.",
                self.wrong_below.join(", ")
            )),
            (Some(range), 0) if self.adjustments > 0 => Some(format!(
                "the rows of {range} are right, or closed: {} value(s) have an adjustment.",
                self.adjustments
            )),
            (Some(range), 0) if self.nan.is_some() => {
                Some(format!("the rows of {range} are what its query gives."))
            }
            (Some(range), 0) if !self.newer_targets.is_empty() || self.tally.kept > 0 => {
                Some(format!("the rows of {range} that were compared are right."))
            }
            (Some(range), 0) => Some(format!("the rows of {range} are right.")),
            (Some(range), _) => Some(format!(
                "{findings} row(s) in {periods} period(s) of {range} are not right."
            )),
        });
        if let Some((local, periods)) = self.local.as_ref().zip(self.without_newer_targets.as_ref())
        {
            lines.push(format!(
                "{} was not compared for {}, because an earlier query that doesn't write there is \
                 in force; a backfill applies the current one.",
                local.window(periods.start, periods.end),
                Vec::from_iter(self.newer_targets.iter().map(String::as_str)).join(", ")
            ));
        }
        lines.extend(self.nan.iter().map(|nan| format!("{nan}.")));
        lines.extend(self.shared.iter().map(|series| {
            format!(
                "another CQ may write {series} too, so no row there counts as extra or is deleted."
            )
        }));
        if args.dry_run && self.tally != Tally::default() {
            let Tally {
                changed,
                deleted,
                kept,
                held,
                ..
            } = self.tally;
            lines.push(format!("a repair would change {changed} value(s), delete {deleted}, keep {kept} and hold {held}, and the CQs that read them would follow."));
        } else if self.unrepaired.is_some_and(|rows| rows > self.tally.held) {
            lines.extend(
                self.revision
                    .map(|number| format!("Revision {number} has not made all its changes.")),
            );
        } else if args.repair && self.tally != Tally::default() {
            lines.extend(revision::describe(self.revision, self.tally));
        }
        lines.extend(
            self.unrepaired
                .map(|left| match (left, &self.followers[..]) {
                    (0, []) => "repaired.".to_owned(),
                    (0, _) if !self.held.is_empty() => "repaired.".to_owned(),
                    (0, followers) => format!(
                        "repaired, and these have followed: {}.",
                        followers.join(", ")
                    ),
                    (left, _) => format!("{left} row(s) are still not right; see `cq-shim list`."),
                }),
        );
        if !self.held.is_empty() {
            lines.push(format!(
                "these will run again when they can; see `cq-shim list`: {}.",
                self.held.join(", ")
            ));
        }
        lines
    }
}

pub fn verify(args: Verify) -> anyhow::Result<()> {
    let client = args.listing.shim.client()?;
    let plan = plan(&client, &args)?;
    let ids = Vec::from_iter(plan.iter().map(|(one, _)| &one.id));
    if ids.is_empty() {
        return output::line(if args.listing.json {
            "[]"
        } else {
            "The shim owns no CQ."
        });
    }
    let (mut reports, mut failed) = (Vec::<Report>::new(), 0);
    for (number, (request, below)) in plan.iter().enumerate() {
        let id = &request.id;
        // The findings are printed as they come, since there may be millions.
        if args.listing.json {
            output::raw(&format!(
                "{}{{\"findings\":[",
                if number == 0 { '[' } else { ',' }
            ))?;
        }
        let is_wrong =
            |one: &&Report| below.contains(&one.cq) && one.unrepaired.unwrap_or(one.wrong_rows) > 0;
        let mut report = Report {
            cq: id.clone(),
            wrong_below: reports
                .iter()
                .filter(is_wrong)
                .map(|one| one.cq.clone())
                .collect(),
            ..Report::default()
        };
        match verify_one(&client, &args, request.clone(), &mut report)
            .map_err(anyhow::Error::downcast)
        {
            Ok(()) => {}
            Err(Ok(ClientError::Refused(cause))) => report.error = Some(cause),
            Err(Ok(error)) => return Err(error.into()),
            Err(Err(error)) => return Err(error),
        }
        if args.listing.json {
            let last = if number + 1 == ids.len() { "]" } else { "" };
            output::raw(&format!(
                "],{}{last}",
                &serde_json::to_string(&report)?[1..]
            ))?;
        } else {
            (report.lines(&args).iter())
                .try_for_each(|line| output::line(one_line(&format!("{id}: {line}"))))?;
        }
        match report.error.take() {
            Some(cause) if ids.len() == 1 => bail!(cause),
            Some(cause) => {
                eprintln!("error: {}", one_line(&cause));
                failed += 1;
            }
            None => reports.push(report),
        }
    }
    if args.quick && !args.listing.json {
        output::line(QUICK_MISSES)?;
    }
    let (mut wrong, mut not_compared) = (0, 0);
    for report in reports {
        wrong += usize::from(!report.is_right(&client)?);
        let is_asked = args.ids.is_empty() || args.ids.contains(&report.cq);
        not_compared += usize::from(is_asked && report.checked.is_none());
    }
    ensure!(
        failed == 0,
        "{failed} CQ(s) could not be verified, and {wrong} have rows that are not right"
    );
    let advice = if args.repair && !args.dry_run {
        ""
    } else {
        "; --repair corrects them"
    };
    ensure!(
        wrong == 0,
        "{wrong} CQ(s) have rows that are not right{advice}"
    );
    // Among all CQs, a range may well hold no period of a yearly one.
    let allowed = if args.ids.is_empty() {
        ids.len() - 1
    } else {
        0
    };
    ensure!(
        not_compared <= allowed || (args.from.is_none() && args.to.is_none()),
        "no period in that range could be compared for {not_compared} CQ(s)"
    );
    Ok(())
}

/// The request for each CQ, with the ids of those below it.
fn plan(client: &Client, args: &Verify) -> anyhow::Result<Vec<(engine::Verify, BTreeSet<String>)>> {
    let ids = match args.ids.is_empty() {
        true => in_order(client)?,
        false => args.ids.clone(),
    };
    ensure!(
        args.only.paths.is_empty() || !args.ids.is_empty(),
        "--only needs a CQ's id"
    );
    let mut all = Vec::<(engine::Verify, BTreeSet<String>)>::new();
    for id in ids {
        let whole = engine::Verify {
            id,
            from: args.from.clone(),
            to: args.to.clone(),
            repair: args.repair,
            dry_run: args.dry_run,
            only: args.only.paths.clone(),
            shallow: args.shallow,
            quick: args.quick,
            user: Some(revision::user()),
            reason: args.reason.text.clone(),
            ..engine::Verify::default()
        };
        // The request itself is refused with the same cause, and the others go on.
        let chain = match args.ids.is_empty() {
            true => vec![whole],
            false => match client.plan_verify(&whole) {
                Err(ClientError::Refused(_)) if whole.only.is_empty() => vec![whole],
                chain => chain?,
            },
        };
        let mut below = BTreeSet::new();
        for request in chain {
            let is_asked = args.ids.contains(&request.id);
            let is_same = |(one, _): &(engine::Verify, _)| {
                (&one.id, &one.from, &one.to, &one.only)
                    == (&request.id, &request.from, &request.to, &request.only)
            };
            let (id, is_new) = (request.id.clone(), !all.iter().any(is_same));
            if is_new {
                all.push((
                    request,
                    if is_asked {
                        below.clone()
                    } else {
                        BTreeSet::new()
                    },
                ));
            }
            below.insert(id);
        }
    }
    Ok(all)
}

/// Every CQ, after those that it reads, whose repair may be all that it needs.
fn in_order(client: &Client) -> Result<Vec<String>, ClientError> {
    let (mut waiting, mut ids) = (client.list()?, Vec::new());
    while !waiting.is_empty() {
        let left = BTreeSet::from_iter(waiting.iter().map(|cq| cq.id.clone()));
        let is_free = |cq: &mut engine::CqStatus| {
            !cq.reads_from
                .iter()
                .chain(&cq.after)
                .any(|id| left.contains(id))
        };
        let before = ids.len();
        ids.extend(waiting.extract_if(.., is_free).map(|cq| cq.id));
        if ids.len() == before {
            ids.extend(waiting.drain(..).map(|cq| cq.id));
        }
    }
    Ok(ids)
}

fn verify_one(
    client: &Client,
    args: &Verify,
    mut request: engine::Verify,
    report: &mut Report,
) -> anyhow::Result<()> {
    let id = report.cq.clone();
    compare(client, &request, |step| {
        let local = LocalTime::new(&step.zone, step.precision)?;
        match args.listing.json {
            true => print_json(step, report.wrong_rows + report.adjustments)?,
            false => print_text(&id, step, &local)?,
        }
        report.add(step);
        report.local = Some(local);
        Ok(())
    })?;
    let Some(wrong) = report
        .wrong
        .clone()
        .filter(|_| args.repair && !args.dry_run)
    else {
        // `changes` is to have the adjustments when this returns.
        if let Some(checked) = report
            .checked
            .as_ref()
            .filter(|_| report.revision.is_some())
        {
            settle(client, &id, checked)?;
        }
        return Ok(());
    };
    let settled = settle(client, &id, &wrong)?;
    (report.held, report.followers) = (settled.held, settled.followers);
    // Only the rows themselves show that they were repaired.
    (request.from, request.to) = (
        Some(wrong.start.0.to_string()),
        Some(wrong.end.0.to_string()),
    );
    let mut left = 0;
    request.repair = false;
    compare(client, &request, |step| {
        left += step.findings.len() as u64;
        Ok(())
    })?;
    report.unrepaired = Some(left);
    Ok(())
}

/// Waits until a CQ and its readers have run all that they can of the repaired periods.
fn settle(client: &Client, id: &str, repaired: &TimeRange) -> Result<Settling, ClientError> {
    loop {
        let settling = client.settle(&Settle {
            id: id.to_owned(),
            until: repaired.end,
        })?;
        if settling.running.is_empty() {
            return Ok(settling);
        }
        sleep(SETTLE_INTERVAL);
    }
}

/// Goes through the request's periods, and shows how far it has come.
fn compare(
    client: &Client,
    request: &engine::Verify,
    mut on_step: impl FnMut(&Verified) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut request, mut printed) = (request.clone(), Instant::now());
    let bar =
        ProgressBar::new(PROGRESS_STEPS as u64).with_style(ProgressStyle::with_template(PROGRESS)?);
    let bar = bar.with_finish(indicatif::ProgressFinish::AndClear);
    bar.set_message(one_line(&request.id));
    loop {
        let step = client.verify(&request)?;
        bar.suspend(|| on_step(&step))?;
        let Some(next) = step.next else {
            return Ok(());
        };
        let since_start = |time: i64| time.abs_diff(step.range.start.0) as f64;
        let share = since_start(next.0) / since_start(step.range.end.0);
        bar.set_position((share * PROGRESS_STEPS) as u64);
        if bar.is_hidden() && printed.elapsed() >= PROGRESS_LINE_INTERVAL {
            eprintln!("{}: {:.0}%", one_line(&request.id), share * 100.0);
            printed = Instant::now();
        }
        (request.at, request.revision) = (Some(next), step.revision);
    }
}

fn print_json(step: &Verified, printed: u64) -> anyhow::Result<()> {
    (printed..)
        .zip(step.findings.iter().chain(&step.adjustments))
        .try_for_each(|(number, finding)| {
            let comma = if number == 0 { "" } else { "," };
            output::raw(&format!("{comma}{}", serde_json::to_string(finding)?))
        })
}

fn print_text(cq: &str, step: &Verified, local: &LocalTime) -> anyhow::Result<()> {
    let left_out = step.left_out.iter().map(|one| {
        format!(
            "{} was not compared, because {}.",
            local.window(one.start, one.end),
            one.reason.cause()
        )
    });
    let findings = (step.findings.iter()).map(|one| {
        (
            one,
            if one.is_held {
                "; a repair holds it"
            } else {
                ""
            },
        )
    });
    let adjustments = step
        .adjustments
        .iter()
        .map(|one| (one, "; closed, so an adjustment"));
    let findings = findings.chain(adjustments).map(|(one, note)| {
        let period = local.row(one.start..one.end, one.time);
        let [stored, right] = [&one.stored, &one.right]
            .map(|value| value.as_ref().map_or("no row".to_owned(), show_value));
        format!(
            "{period}  {:7}  {}  stored {stored}, right {right}{note}",
            one.kind.name(),
            one.series
        )
    });
    (left_out.chain(findings)).try_for_each(|line| output::line(one_line(&format!("{cq}: {line}"))))
}
