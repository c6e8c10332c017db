//! The engine's findings and refusals in words for operators, with the commands that help.

use crate::calendar::{Timestamp, Zone};
use crate::cq::{PeriodState, State};
use crate::engine::{CqStatus, Gap, Health, Refusal};

pub(super) fn refusal(refusal: &Refusal) -> String {
    let advice = match refusal {
        Refusal::WrongState(_, State::Active) => "; run `cq-shim list` first",
        Refusal::WrongState(_, State::Paused) => "; run `cq-shim resume` first",
        Refusal::WrongState(_, State::Adopting) => "; run `cq-shim adopt` first",
        Refusal::WrongState(_, State::HandingBack) => "; run `cq-shim handback` first",
        Refusal::BackfillExpired(_) => ". Give a later --from, or add --force to write them anyway",
        Refusal::ResumeExpired(_) => ". Raise the TTL, or add --force to go on without them",
        Refusal::TtlsUnknown(_) => "; add --force to go on",
        Refusal::TooManyBackfills(..) => "; wait for one, or use --cancel",
        Refusal::RefreshTooFrequent(_) => ", the shim's --min-every",
        _ => "",
    };
    format!("{refusal}{advice}")
}

/// Why a CQ isn't `ok`, and what to do about it.
pub fn remark(cq: &CqStatus) -> Option<String> {
    match cq.health {
        Health::Damaged => Some(format!(
            "{}; drop it and create it again",
            cq.error.as_deref().unwrap_or_default()
        )),
        Health::Failing => cq.error.clone(),
        Health::Ahead if cq.to_do.is_empty() => Some(
            "its progress is ahead of the clock, so the windows before its next run won't be run; \
             fix that with `cq-shim resume --from now`"
                .to_owned(),
        ),
        Health::Ahead => Some(
            "it ran windows too early, by a clock that was fast; each runs again when it is due. \
             `cq-shim resume --from now` makes them its next runs"
                .to_owned(),
        ),
        Health::AtRisk => cq.risk.clone(),
        Health::Incomplete => Some(format!(
            "{}; write the rows with `cq-shim backfill`, or accept the gap with `cq-shim acknowledge`",
            incompleteness(cq)
        )),
        Health::Behind if cq.due == 0 => Some("some periods have yet to run again".to_owned()),
        Health::Behind => Some(format!("{} window(s) are overdue", cq.due)),
        Health::Waiting => wait(cq),
        Health::Paused => (cq.pause_cause.as_ref())
            .map(|cause| format!("{cause}; once that is fixed, run `cq-shim resume`")),
        Health::Ok => None,
    }
}

fn incompleteness(cq: &CqStatus) -> String {
    let gave_up = cq.backfills.iter().find_map(|one| one.error.as_ref());
    match (gave_up, &cq.gaps[..]) {
        (Some(cause), _) => format!("a backfill gave up: {cause}"),
        (None, [only]) => describe_gap(cq, only),
        (None, [.., last]) => format!(
            "{}, and so are {} earlier range(s)",
            describe_gap(cq, last),
            cq.gaps.len() - 1
        ),
        (None, []) => String::new(),
    }
}

fn wait(cq: &CqStatus) -> Option<String> {
    if let Some(gone) = cq.gone.first() {
        let release = if cq.after.contains(gone) {
            "set --no-after"
        } else {
            "acknowledge"
        };
        return Some(format!(
            "CQ {gone} is gone; create it again, or go on without it with `cq-shim {release}`"
        ));
    }
    let other = cq.waits_for.as_ref()?;
    Some(match &cq.waits_for_gap {
        Some(gap) => format!(
            "waits for CQ {other}, where {}; backfill that CQ, or acknowledge its gap",
            describe_gap(cq, gap)
        ),
        None => format!("waits until CQ {other} has covered its window"),
    })
}

pub fn describe_gap(cq: &CqStatus, gap: &Gap) -> String {
    let cause = match gap.state {
        PeriodState::Expired => "a TTL removed points that it needed",
        PeriodState::Failed => "a backfill gave up",
        PeriodState::Partial => "a CQ that it reads has not run all of it; backfill that CQ",
        _ => "it was not run",
    };
    let zone = Zone::load(&cq.zone).unwrap_or_else(|_| Zone::utc());
    let local = |time: Timestamp| zone.format(time, cq.precision);
    format!(
        "[{}, {}) is without right rows ({cause})",
        local(gap.start),
        local(gap.end)
    )
}
