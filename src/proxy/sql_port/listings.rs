//! The rows of SHOW CQS, its DETAILS, SHOW CQ HISTORY, SHOW CQ FINAL and EXPLAIN CREATE CQ.

use crate::calendar::{Timestamp, Zone};
use crate::cq::{Pattern, Policy, RunKind, RunResult, State};
use crate::engine::{
    CqHistory, CqStatus, Edge, Finality, Health, Neighbours, Outlook, Refusal, describe_past,
    time_of_use,
};
use crate::sql::{self, Explanation, quote_id, wrapper};
use crate::wire::ColumnType::{Int64, Text};
use crate::wire::{Cell, ColumnType, ResultSet, TCQEntry};

/// A listing is one frame, and IoTDB's Java clients take 64 MiB by default.
const BYTES_MAX: usize = 60 << 20;

const DETAILS: [(&str, ColumnType); 23] = [
    ("CQId", Text),
    ("RunBy", Text),
    ("Kind", Text),
    ("Owner", Text),
    ("Zone", Text),
    ("Health", Text),
    ("NextRun", Text),
    ("LagMs", Int64),
    ("LastError", Text),
    ("WaitsFor", Text),
    ("Note", Text),
    ("Delay", Text),
    ("Refresh", Text),
    ("Recheck", Text),
    ("After", Text),
    ("Since", Text),
    ("Definition", Text),
    ("FinalTo", Text),
    ("ClosedTo", Text),
    ("Adjustments", Int64),
    ("CloseAfter", Text),
    ("Effective", Text),
    ("TimeOfUse", Text),
];

const HISTORY: [(&str, ColumnType); 11] = [
    ("WindowStart", Text),
    ("WindowEnd", Text),
    ("Kind", Text),
    ("Result", Text),
    ("Windows", Int64),
    ("Tries", Int64),
    ("TookMs", Int64),
    ("DataNode", Text),
    ("Ended", Text),
    ("Error", Text),
    ("Note", Text),
];

/// For findings and changes. Beyond this, a last row says that there are more.
pub(super) const VALUES_BYTES_MAX: usize = 8 << 20;

type Details = [Option<Cell>; DETAILS.len()];

pub(super) fn text(text: impl Into<String>) -> Option<Cell> {
    Some(Cell::Text(text.into()))
}

pub(super) fn number(number: impl TryInto<i64>) -> Option<Cell> {
    Some(Cell::Int64(number.try_into().unwrap_or(i64::MAX)))
}

/// Writes times in the CQ's zone. A CQ whose zone can't be loaded must still be listed.
fn local_time(cq: &CqStatus) -> impl Fn(Timestamp) -> String {
    let zone = Zone::for_display(&cq.zone);
    move |time| zone.format(time, cq.precision)
}

/// The shim's CQs and the ConfigNode's, sorted by id.
pub(super) fn details(ours: &[CqStatus], stock: &[TCQEntry]) -> Result<ResultSet, Refusal> {
    let ours = ours.iter().map(|cq| (&cq.id, Ok(cq)));
    let mut all = Vec::from_iter(ours.chain(stock.iter().map(|cq| (&cq.cq_id, Err(cq)))));
    all.sort_by_key(|(id, _)| *id);
    let mut rows = ResultSet::new(DETAILS);
    for (_, cq) in all {
        rows.push(cq.map_or_else(stock_details, shim_details));
        if rows.bytes() > BYTES_MAX {
            return Err(Refusal::TooLongToShow(BYTES_MAX >> 20));
        }
    }
    Ok(rows)
}

fn shim_details(cq: &CqStatus) -> Details {
    let local = local_time(cq);
    let options = cq.options();
    let written = options.written();
    let option = |name| text(&written.iter().find(|(one, _)| *one == name)?.1);
    [
        text(&cq.id),
        text("cq-shim"),
        text(if cq.calendar { "calendar" } else { "fixed" }),
        text(&cq.user),
        text(&cq.zone),
        text(cq.health.name()),
        cq.next_execution.map(&local).and_then(text),
        number(cq.lag_ms),
        cq.error.as_ref().and_then(text),
        (cq.waits_for.as_ref().or(cq.gone.first())).and_then(text),
        note(cq).and_then(text),
        option("delay"),
        option("refresh"),
        option("recheck"),
        option("after"),
        options.since.as_ref().and_then(text),
        text(cq.statement()),
        cq.final_to.map(&local).and_then(text),
        cq.closed_to.map(&local).and_then(text),
        number(cq.adjustments),
        option("close_after"),
        options.effective.as_ref().and_then(text),
        time_of_use(cq).and_then(text),
    ]
}

/// What the other columns don't say. It is also how a SQL user follows a backfill.
fn note(cq: &CqStatus) -> Option<String> {
    let remark = match cq.state {
        State::Adopting | State::HandingBack => {
            Some(Edge::Sql.refusal(&Refusal::WrongState(cq.id.clone(), cq.state)))
        }
        _ if cq.health == Health::Failing => cq.risk.clone(),
        _ => Edge::Sql.remark(cq),
    };
    let backfills = cq.backfills.iter().map(|backfill| {
        let state = match (backfill.running, &backfill.error) {
            (true, _) => "is running",
            (false, Some(_)) => "gave up",
            (false, None) => "was interrupted",
        };
        let (done, total) = (backfill.done, backfill.total);
        format!("a backfill {state} at {done} of {total} windows")
    });
    let unchecked =
        (cq.check_error.as_ref()).map(|cause| format!("its rows can't be checked: {cause}"));
    let notes = Vec::from_iter(
        remark
            .into_iter()
            .chain(unchecked)
            .chain(backfills)
            .chain(describe_past(cq)),
    );
    (!notes.is_empty()).then(|| notes.join("; "))
}

/// A ConfigNode tells nothing of its CQs but the statement.
fn stock_details(cq: &TCQEntry) -> Details {
    let note = if wrapper::is_wrapped_id(&cq.cq_id) {
        text("it reached the ConfigNode wrapped, and will never run; drop it, and create it again")
    } else if sql::flattened_months(&cq.sql) {
        text("it runs with 30-day months; fix that with CREATE OR REPLACE CQ")
    } else {
        None
    };
    DETAILS.map(|(column, _)| match column {
        "CQId" => text(&cq.cq_id),
        "RunBy" => text("ConfigNode"),
        "Kind" => text("fixed"),
        "Note" => note.clone(),
        "Definition" => text(&cq.sql),
        _ => None,
    })
}

/// Oldest first.
pub(super) fn history(history: &CqHistory) -> ResultSet {
    let local = local_time(&history.cq);
    let mut rows = ResultSet::new(HISTORY);
    for run in &history.runs {
        rows.push([
            text(local(run.start)),
            text(local(run.end)),
            text(match run.kind {
                RunKind::Scheduled => "scheduled",
                RunKind::Backfill => "backfill",
                RunKind::Rerun => "rerun",
                RunKind::Refresh => "refresh",
            }),
            text(match run.result {
                RunResult::Succeeded => "succeeded",
                RunResult::Failed => "failed",
                RunResult::Skipped => "skipped",
                RunResult::Expired => "expired",
                RunResult::Outdated => "outdated",
                RunResult::Deleted => "deleted",
            }),
            number(run.windows),
            number(run.attempts),
            number(run.duration_ms).filter(|_| run.attempts > 0),
            run.node.as_deref().and_then(text),
            text(local(run.finished)),
            run.error.as_deref().and_then(text),
            run.note.as_deref().and_then(text),
        ]);
    }
    rows
}

pub(super) fn finality(finality: &Finality) -> ResultSet {
    let zone = Zone::for_display(&finality.zone);
    let mut rows = ResultSet::new([("To", Text), ("State", Text), ("Cause", Text)]);
    let state = match finality.obstacle.as_ref().map(|one| one.outlook) {
        None => "final",
        Some(Outlook::Never) => "stuck",
        Some(Outlook::Later | Outlook::Soon) => "pending",
    };
    let cause = finality.obstacle.as_ref().and_then(|one| text(&one.cause));
    rows.push([
        text(zone.format(finality.to, finality.precision)),
        text(state),
        cause,
    ]);
    rows
}

pub(super) fn explanation(explained: &Explanation, neighbours: &Neighbours) -> ResultSet {
    let mut rows = ResultSet::new([("Item", Text), ("Value", Text)]);
    let mut add = |item: &str, value: &str| rows.push([text(item), text(value)]);
    let (cq, options) = (explained.cq.definition(), explained.statement.options());
    let [every, start, end] = [cq.every, cq.start_offset, cq.end_offset].map(|s| explained.span(s));
    let policy = match cq.policy {
        Policy::Blocked => "BLOCKED",
        Policy::Discard => "DISCARD",
    };
    add("CQ", &quote_id(&cq.id));
    add(
        "Schedule",
        &format!("EVERY {every} RANGE {start}, {end} TIMEOUT POLICY {policy}"),
    );
    add("Zone", &cq.zone);
    for (name, value) in options.written().iter().filter(|(name, _)| *name != "zone") {
        add("Option", &format!("{name} = {value}"));
    }
    for run in &explained.runs {
        let [due, start, end] =
            [run.execution, run.start, run.end].map(|time| explained.time(time));
        add("Run", &format!("{due} for [{start}, {end})"));
    }
    let footprint = sql::footprint(&cq.query_body);
    for (item, series) in [("Reads", footprint.sources), ("Writes", footprint.targets)] {
        add(
            item,
            &Vec::from_iter(series.iter().map(Pattern::as_str)).join(", "),
        );
    }
    for id in &neighbours.reads_from {
        add("Reads from", &quote_id(id));
    }
    for id in &neighbours.read_by {
        add("Read by", &quote_id(id));
    }
    for warning in explained.warnings_on_sql_port() {
        add("Warning", &warning);
    }
    if let Some(source) = &neighbours.source_without_refresh {
        add("Warning", &Edge::Sql.left_out(source));
    }
    rows
}

/// SHOW CQS, as a DataNode gives it.
pub(super) fn stock(cqs: &[TCQEntry]) -> ResultSet {
    let mut rows = ResultSet::new([("CQId", Text), ("Query", Text), ("State", Text)]);
    for cq in cqs {
        let state = if cq.state == 0 { "INACTIVE" } else { "ACTIVE" };
        rows.push([text(&cq.cq_id), text(&cq.sql), text(state)]);
    }
    rows
}
