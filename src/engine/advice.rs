//! The engine's findings and refusals in words, with the commands or statements that help.

use super::{CqStatus, Gap, Health, Refusal};
use crate::calendar::{Timestamp, Zone};
use crate::cq::{PeriodState, State};
use crate::sql::Options;
use crate::sql::{Statement, groups_by_tags};

/// Where the words are read, which decides what they can advise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// Also the HTTP API and the page, whose readers are operators.
    CommandLine,
    Sql,
}

impl Edge {
    fn pick(self, command_line: &'static str, sql: &'static str) -> &'static str {
        match self {
            Self::CommandLine => command_line,
            Self::Sql => sql,
        }
    }

    pub fn refusal(self, refusal: &Refusal) -> String {
        let advice = match refusal {
            Refusal::WrongState(_, State::Active) => {
                self.pick("; run `cq-shim list` first", "; see SHOW CQS DETAILS")
            }
            Refusal::WrongState(_, State::Paused) => {
                self.pick("; run `cq-shim resume` first", "; run RESUME CQ first")
            }
            Refusal::WrongState(_, State::Adopting) => self.pick(
                "; run `cq-shim adopt` first",
                "; an operator must first finish the adoption",
            ),
            Refusal::WrongState(_, State::HandingBack) => self.pick(
                "; run `cq-shim handback` first",
                "; an operator must first finish the handback",
            ),
            Refusal::BackfillExpired(_) => self.pick(
                ". Give a later --from, or add --force to write them anyway",
                ". Begin later, or run BACKFILL CQ with FORCE to write them anyway",
            ),
            Refusal::OtherPeriods(_) => self.pick(
                ". Delete the CQ's rows up to and including that time, and then backfill with \
                 --force",
                ". Delete the CQ's rows up to and including that time, and then run BACKFILL CQ \
                 with FORCE",
            ),
            Refusal::ResumeExpired(_) => self.pick(
                ". Raise the TTL, or add --force to go on without them",
                ". Raise the TTL, or add FORCE to go on without them",
            ),
            Refusal::TtlsUnknown(_) => self.pick(
                "; try again, or add --force to go on",
                "; try again, or add FORCE to RESUME CQ or BACKFILL CQ",
            ),
            Refusal::TooManyBackfills(..) => {
                self.pick("; wait for one, or use --cancel", "; wait for one")
            }
            Refusal::RefreshTooFrequent(_) => self.pick(", the shim's --min-every", ""),
            Refusal::NoLogin => self.pick(
                "; start it with --iotdb-user and --iotdb-password-file",
                "; ask its operator to give it one",
            ),
            Refusal::Closed(..) => {
                self.pick("; run `cq-shim reopen` first", "; run REOPEN CQ first")
            }
            Refusal::TooLongToShow(_) => self.pick("", "; an operator can use `cq-shim list`"),
            _ => "",
        };
        format!("{refusal}{advice}")
    }

    /// Why a CQ isn't `ok`, or what its refresh lacks, and what to do about it.
    pub fn remark(self, cq: &CqStatus) -> Option<String> {
        let from_now = self.pick("`cq-shim resume --from now`", "RESUME CQ with FROM now");
        match cq.health {
            Health::Damaged => Some(format!(
                "{}; drop it and create it again",
                cq.error.as_deref().unwrap_or_default()
            )),
            Health::Failing => match (&cq.error, &cq.risk) {
                (Some(error), Some(risk)) => Some(format!("{risk}; the last error is {error}")),
                (error, _) => error.clone(),
            },
            Health::Ahead if cq.to_do.is_empty() => Some(format!(
                "its progress is ahead of the clock, so the windows before its next run won't be \
                 run; fix that with {from_now}"
            )),
            Health::Ahead => Some(format!(
                "it ran windows too early, by a clock that was fast; each runs again when it is \
                 due. {from_now} makes them its next runs"
            )),
            Health::AtRisk => cq.risk.clone(),
            Health::Incomplete => Some(format!("{}; {}", incompleteness(cq), self.remedy(cq))),
            Health::Behind if cq.due == 0 => Some("some periods have yet to run again".to_owned()),
            Health::Behind => Some(format!("{} window(s) are overdue", cq.due)),
            Health::Waiting => self.wait(cq),
            Health::Paused => {
                let resume = self.pick("`cq-shim resume`", "RESUME CQ");
                let cause = cq.pause_cause.as_ref()?;
                Some(format!("{cause}; once that is fixed, run {resume}"))
            }
            Health::Ok => (cq.source_without_refresh.as_ref()).map(|source| self.left_out(source)),
        }
    }

    /// What a refresh lacks while the CQ `source`, which it reads, has none.
    pub fn left_out(self, source: &str) -> String {
        format!(
            "its refresh leaves out the open period of CQ {source}, which has no refresh; give that \
             one too with {}",
            self.pick("`cq-shim set --refresh`", "ALTER CQ and SET (refresh = 1h)")
        )
    }

    fn remedy(self, cq: &CqStatus) -> &'static str {
        let stopped = cq.backfills.iter().find(|one| !one.running);
        match (stopped.map(|one| one.error.is_some()), cq.gaps.last().map(|gap| gap.state)) {
  (Some(false), _) => self.pick("go on with the same `cq-shim backfill`, or give it up with --cancel", "go on with the same BACKFILL CQ, or have an operator cancel it"),
  (None, Some(PeriodState::Wrong)) => self.pick("correct the rows with `cq-shim verify --repair`, or keep them with `cq-shim acknowledge`", "correct the rows with VERIFY CQ and REPAIR, or keep them with ACKNOWLEDGE CQ"),
  (None, Some(PeriodState::Held)) => self.pick("see `cq-shim changes`, and make them with `cq-shim backfill --force`, or keep the rows with `cq-shim acknowledge`", "see SHOW CQ and CHANGES, and make them with BACKFILL CQ and FORCE, or keep the rows with ACKNOWLEDGE CQ"),
  _ => self.pick("write the rows with `cq-shim backfill`, or accept the gap with `cq-shim acknowledge`", "write the rows with BACKFILL CQ, or accept the gap with ACKNOWLEDGE CQ"), }
    }

    fn wait(self, cq: &CqStatus) -> Option<String> {
        if let Some(gone) = cq.gone.first() {
            let sql = "ALTER CQ and SET (after = NONE)";
            let release = if cq.after.contains(gone) {
                self.pick("`cq-shim set --no-after`", sql)
            } else {
                self.pick("`cq-shim acknowledge`", sql)
            };
            return Some(format!(
                "CQ {gone} is gone, is damaged or writes elsewhere; create it again, or go on without it with {release}"
            ));
        }
        let Some(other) = &cq.waits_for else {
            let outdated = cq.outdated.first()?;
            return Some(format!(
                "its rows in {} come from rows of CQ {} that are not right; see that CQ",
                describe(cq, outdated.start, outdated.end),
                outdated.cq
            ));
        };
        Some(match &cq.waits_for_gap {
            Some(gap) => format!(
                "waits for CQ {other}, where {}; backfill that CQ, or acknowledge its gap",
                describe_gap(cq, gap)
            ),
            None if let Some(health) = cq.waits_for_health => {
                format!("waits for CQ {other}, which is {}", health.name())
            }
            None => format!("waits until CQ {other} has covered its window"),
        })
    }
}

fn incompleteness(cq: &CqStatus) -> String {
    let gave_up = cq.backfills.iter().find_map(|one| one.error.as_ref());
    match (gave_up, &cq.gaps[..]) {
        (Some(cause), _) => format!("a backfill gave up: {cause}"),
        (None, _) if cq.backfills.iter().any(|one| !one.running) => {
            "a backfill was interrupted".to_owned()
        }
        (None, [only]) => describe_gap(cq, only),
        (None, [.., last]) => format!(
            "{}, and so are {} earlier range(s)",
            describe_gap(cq, last),
            cq.gaps.len() - 1
        ),
        (None, []) => String::new(),
    }
}

fn describe(cq: &CqStatus, start: Timestamp, end: Timestamp) -> String {
    format!("[{}, {})", local(cq, start), local(cq, end))
}

fn local(cq: &CqStatus, time: Timestamp) -> String {
    let zone = Zone::for_display(&cq.zone);
    zone.format(time, cq.precision)
}

pub fn describe_gap(cq: &CqStatus, gap: &Gap) -> String {
    let cause = match gap.state {
        PeriodState::Expired => "a TTL removed points that it needed",
        PeriodState::Failed => "a backfill gave up",
        PeriodState::Partial
            if Statement::read(&cq.sql).is_ok_and(|one| groups_by_tags(one.query_body())) =>
        {
            "a series had no tag, or a CQ that it reads had not run all of it; backfill it"
        }
        PeriodState::Partial => "a CQ that it reads has not run all of it; backfill that CQ",
        PeriodState::Wrong => "they differ from what the query gives",
        PeriodState::Held => {
            "changes to them are held, since the stored rows may be the better ones"
        }
        _ => "it was not run",
    };
    format!(
        "{} is without right rows ({cause})",
        describe(cq, gap.start, gap.end)
    )
}

/// Its options `during`, `outside` and `except`, as WITH has them.
pub fn time_of_use(cq: &CqStatus) -> Option<String> {
    let options = Options {
        time_of_use: Some(cq.time_of_use.clone()?),
        ..Options::default()
    };
    let pairs = options
        .written()
        .into_iter()
        .map(|(name, value)| format!("{name} = {value}"));
    Some(Vec::from_iter(pairs).join(", "))
}

/// Which of a CQ's rows are those of a statement that has been replaced, or hold an accepted gap.
pub fn describe_past(cq: &CqStatus) -> impl Iterator<Item = String> {
    let schedule = (cq.schedule_from).map(|time| {
        format!(
            "its rows before {} have the periods of an earlier schedule",
            local(cq, time)
        )
    });
    let kept_to = cq.keeps_queries_to.max(cq.closed_to);
    let query = cq.by_earlier_query.iter().map(move |range| {
        let rest = if Some(range.end) <= kept_to {
            "for good"
        } else {
            "until they are backfilled"
        };
        format!(
            "its rows in {} are those of an earlier query, {rest}",
            describe(cq, range.start, range.end)
        )
    });
    let no_query = cq.no_query_to.map(|time| {
        format!(
            "it has no query for the periods before {}, and doesn't write them",
            local(cq, time)
        )
    });
    let over_gaps = cq.over_accepted_gaps.iter().map(|range| {
        format!(
            "its rows in {} hold a gap that was accepted in a CQ that it reads",
            describe(cq, range.start, range.end)
        )
    });
    schedule
        .into_iter()
        .chain(no_query)
        .chain(query)
        .chain(over_gaps)
}
