//! Answers the requests about the change log, straight from the store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checks::Tables;
use super::clock::Clock;
use super::ports::{Iotdb, Sql};
use super::{BackfillRequest, ChangesQuery, CqStatus, Refusal, TrimLog};
use crate::calendar::{Precision, Timestamp, Zone};
use crate::cq::{ALL_TIME, Cause, LogEntry, RowPeriods, TableName, TimeRange, overlap};
use crate::sql;
use crate::store::{Adjustments, Log, LogBatch, LogQuery, StoreError, Trimmed};

const ROWS_MAX: usize = 10_000;
const ADJUSTMENTS_MAX: usize = 1_000_000;
/// Of the texts in one reply's rows.
const TEXT_BYTES_MAX: usize = 2 << 20;
/// A cursor is an entry's number times this, and how many of its rows have been given.
const ROWS_PER_ENTRY: u64 = 100_000;

/// A part of a CQ's change log, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub zone: String,
    pub precision: Precision,
    pub changes: Vec<LoggedChange>,
    /// What is wrong with each entry that is left out.
    pub damaged: Vec<String>,
    /// The `after` of the next part, if there is one.
    pub next: Option<u64>,
}

/// One value. A plain run and a decision have no time, series or values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedChange {
    pub revision: u64,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    pub time: Option<Timestamp>,
    pub series: Option<String>,
    /// Null stands for no row.
    pub old: serde_json::Value,
    pub new: serde_json::Value,
    pub outcome: ChangeOutcome,
    pub cause: Cause,
    pub user: Option<String>,
    pub reason: Option<String>,
    pub at: Timestamp,
    pub undoes: Option<u64>,
    /// Its period is closed: `old` is the billed value, and `new` the right one.
    #[serde(default)]
    pub adjustment: bool,
    /// For a closing: it was neither final nor verified.
    #[serde(default)]
    pub forced: bool,
    /// It is another CQ's, which had the id before this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub of_earlier_cq: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeOutcome {
    Made,
    Held,
}

#[derive(Clone)]
pub(super) struct ChangeLog {
    pub log: Log,
    pub precision: Precision,
    pub clock: Arc<dyn Clock>,
    pub iotdb: Arc<dyn Iotdb>,
    pub login: Option<Arc<dyn Sql>>,
}

impl ChangeLog {
    /// `cq` is there if it still exists.
    pub async fn changes(
        &self,
        query: &ChangesQuery,
        cq: Option<CqStatus>,
    ) -> Result<Changes, Refusal> {
        let (zone, uncompared) = cq.map(|cq| (cq.zone, cq.adjusted_without_values)).unzip();
        let zone = self.zone(&query.id, zone).await?;
        let time = |text: &Option<String>| text.as_deref().map(|text| self.read_time(text, &zone));
        let periods = time(&query.from).unwrap_or(Ok(ALL_TIME.start))?
            ..time(&query.to).unwrap_or(Ok(ALL_TIME.end))?;
        if periods.is_empty() {
            return Err(Refusal::invalid("the range must end after it starts"));
        }
        let cursor = query.after.unwrap_or(0);
        let (first, given) = (cursor / ROWS_PER_ENTRY, cursor % ROWS_PER_ENTRY);
        let read = self.log.read(LogQuery {
            cq: Some(query.id.clone()),
            revision: query.revision,
            periods: periods.clone(),
            after: first.checked_sub(1),
            adjustments: query.adjustments,
        });
        let page = read.await?;
        let standing = match query.adjustments {
            true => Some(self.standing(&query.id, &periods).await?),
            false => None,
        };
        let mut reply = Changes {
            zone,
            precision: self.precision,
            changes: Vec::new(),
            damaged: page.damaged,
            next: page.next.map(|last| (last + 1) * ROWS_PER_ENTRY),
        };
        let mut text_bytes = 0;
        'entries: for (entry, number) in page.entries.iter().zip(page.numbers) {
            let given = if number == first { given } else { 0 };
            let of_earlier_cq = self.log.is_of_namesake(&query.id, entry);
            for (at, row) in (given..).zip(rows(entry, &periods, given as usize)) {
                if reply.changes.len() >= ROWS_MAX || text_bytes >= TEXT_BYTES_MAX {
                    reply.next = Some(number * ROWS_PER_ENTRY + at);
                    break 'entries;
                }
                let stands = |all: &Adjustments| match row.time.zip(row.series.clone()) {
                    Some(place) => all.get(&place).is_some_and(|one| one.number == number),
                    None => {
                        row.adjustment
                            && uncompared.as_ref().is_none_or(|all| {
                                all.iter().any(|one| overlap(one, &entry.periods).is_some())
                            })
                    }
                };
                if !standing.as_ref().is_none_or(stands) {
                    continue;
                }
                text_bytes += row.text_bytes();
                reply.changes.push(LoggedChange {
                    of_earlier_cq,
                    ..row
                });
            }
        }
        if let Some(viewer) = &query.viewer {
            self.require_readable(viewer, &reply.changes).await?;
        }
        Ok(reply)
    }

    /// A period may begin before `periods` do.
    async fn standing(&self, id: &str, periods: &TimeRange) -> Result<Adjustments, Refusal> {
        let all = self
            .log
            .adjustments(id, &(ALL_TIME.start..periods.end), ADJUSTMENTS_MAX)
            .await?;
        all.ok_or_else(|| {
            Refusal::Invalid(format!(
                "there are more than {ADJUSTMENTS_MAX} adjustments; list all changes instead"
            ))
        })
    }

    /// Without a CQ, the time is read in UTC.
    pub async fn trim(&self, trim: &TrimLog, zone: Option<String>) -> Result<Trimmed, Refusal> {
        let zone = match &trim.id {
            Some(id) => self.zone(id, zone).await?,
            None => Zone::utc().id().to_owned(),
        };
        let before = self.read_time(&trim.before, &zone)?;
        (self.log.trim(trim.id.as_deref(), before).await).map_err(unwritten)
    }

    pub async fn import(&self, batch: LogBatch) -> Result<(), Refusal> {
        self.log.import(batch).await.map_err(unwritten)
    }

    /// Gives an undo its range, and the number of its revision in place of 0.
    pub async fn complete_undo(&self, request: &mut BackfillRequest) -> Result<(), Refusal> {
        let (id, Some(number)) = (&request.id, request.undo) else {
            return Ok(());
        };
        let found = self.log.revision(id, (number > 0).then_some(number));
        let found = found.await?.ok_or_else(|| {
            Refusal::Invalid(match number {
                0 => format!("the change log has no changed value of CQ {id} to put back"),
                _ => format!("the change log has no revision {number} of CQ {id}"),
            })
        })?;
        let changed = found.changed.ok_or_else(|| {
            Refusal::Invalid(match found.has_held {
                true => format!("revision {number} changed no value of CQ {id}: all were held"),
                false => format!(
                    "revision {number} of CQ {id} was logged without values, so there are none \
                     to put back"
                ),
            })
        })?;
        request.undo = Some(found.revision);
        // With its sign, no number is taken for a mistyped date.
        request.from = Some(format!("{:+}", changed.start.0));
        request.to = Some(format!("{:+}", changed.end.0));
        Ok(())
    }

    async fn zone(&self, id: &str, known: Option<String>) -> Result<String, Refusal> {
        match known {
            Some(zone) => Ok(zone),
            None => (self.log.zone_of(id).await?).ok_or_else(|| Refusal::NoSuchCq(id.to_owned())),
        }
    }

    fn read_time(&self, text: &str, zone: &str) -> Result<Timestamp, Refusal> {
        let now = self.precision.timestamp(self.clock.now());
        let time =
            Zone::load(zone).and_then(|zone| zone.parse_flag_time(text, self.precision, now));
        time.map_err(Refusal::invalid)
    }

    async fn require_readable(&self, user: &str, rows: &[LoggedChange]) -> Result<(), Refusal> {
        let mut series = Vec::from_iter(rows.iter().filter_map(|row| row.series.as_deref()));
        series.sort_unstable();
        series.dedup();
        if series.is_empty() {
            return Ok(());
        }
        let grants = self.iotdb.readable(user).await.map_err(Refusal::Cluster)?;
        let mut grants = Vec::from_iter(grants.iter().flat_map(|path| sql::pattern(path)));
        let has_tables = series.iter().any(|one| TableName::of(one).is_some());
        if let Some(login) = self.login.as_deref().filter(|_| has_tables) {
            let granted = Tables(login).grants(user).await;
            let granted = granted.map_err(|error| Refusal::Cluster(error.to_string()))?;
            grants.extend(granted.scopes("SELECT").cloned());
        }
        let is_granted = |series: &str| {
            sql::pattern(series).is_ok_and(|path| grants.iter().any(|grant| grant.covers(&path)))
        };
        match series.into_iter().find(|series| !is_granted(series)) {
            Some(series) if let Some(table) = TableName::of(series) => {
                Err(Refusal::Denied(format!(
                    "No permissions for this operation, please add privilege SELECT ON {table}"
                )))
            }
            Some(series) => Err(Refusal::Denied(format!(
                "No permissions for this operation, please add privilege READ_DATA on [{series}]"
            ))),
            None => Ok(()),
        }
    }
}

fn unwritten(error: StoreError) -> Refusal {
    match error {
        StoreError::Failed(cause) => Refusal::Store(cause),
        error => error.into(),
    }
}

impl LoggedChange {
    /// What to say of one that is [`Self::of_earlier_cq`].
    pub const EARLIER_CQ: &str = "of an earlier CQ with the same id";

    /// What its other fields don't make plain.
    pub fn note(&self) -> Option<&'static str> {
        Some(match (self.cause, self.series.is_some()) {
            (Cause::Close, _) if self.forced => "closed by force",
            (Cause::Close, _) => "closed",
            (Cause::Reopen, _) => "reopened",
            (Cause::Acknowledge, _) => "its gaps were accepted",
            (_, true) if self.adjustment && self.old == self.new => "adjustment withdrawn",
            (_, true) if self.old == self.new => "written again with its row",
            (_, true) => return self.adjustment.then_some("adjustment"),
            (_, false) if self.adjustment => {
                "adjustment; its source has changed, and without a login its values are unknown"
            }
            (_, false) => "ran again; without a login, its values are unknown",
        })
    }

    fn text_bytes(&self) -> usize {
        let texts = [&self.series, &self.user, &self.reason].map(Option::as_deref);
        let texts = texts
            .into_iter()
            .chain([self.old.as_str(), self.new.as_str()]);
        texts.flatten().map(str::len).sum()
    }
}

/// An entry's rows in `wanted` periods, by time and then by series, without the first `given`.
fn rows<'a>(
    entry: &'a LogEntry,
    wanted: &TimeRange,
    given: usize,
) -> impl Iterator<Item = LoggedChange> + use<'a> {
    let row = |period: &TimeRange| LoggedChange {
        revision: entry.origin.revision,
        period_start: period.start,
        period_end: period.end,
        time: None,
        series: None,
        old: serde_json::Value::Null,
        new: serde_json::Value::Null,
        outcome: if entry.is_adjustment {
            ChangeOutcome::Held
        } else {
            ChangeOutcome::Made
        },
        adjustment: entry.is_adjustment,
        forced: (entry.closing.as_ref()).is_some_and(|closing| closing.is_forced),
        cause: entry.cause,
        user: entry.origin.user.clone(),
        reason: entry.origin.reason.clone(),
        at: entry.at,
        undoes: entry.undoes,
        of_earlier_cq: false,
    };
    let (periods, mut cells) = (RowPeriods::new(entry), Vec::new());
    for one in &entry.series {
        let all = (one.changes.iter()).map(|change| (&one.series, periods.of(change.time), change));
        cells.extend(all.filter(|(_, period, _)| overlap(period, wanted).is_some()));
    }
    cells.sort_by_key(|(.., change)| change.time);
    let plain_run = (entry.series.is_empty() && given == 0).then(|| row(&entry.periods));
    let values = cells.into_iter().skip(given);
    let values = values.map(move |(series, period, change)| LoggedChange {
        time: Some(change.time),
        series: Some(series.clone()),
        old: change.old.to_json(),
        new: change.new.to_json(),
        outcome: match change.is_held {
            true => ChangeOutcome::Held,
            false => ChangeOutcome::Made,
        },
        ..row(period)
    });
    plain_run.into_iter().chain(values)
}
