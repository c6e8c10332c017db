//! Logs a revision's changes, and then makes them.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::comparison::{Comparison, Difference, SeriesDifferences};
use super::dialect::dialect;
use super::logged::holds_again;
use super::statements::is_infinite;
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Call, LogEntry, Model, Pattern, RowPeriods, SeriesChanges, Verdict};
use crate::test_hooks::crash_point;
use crate::wire::{Endpoint, TExecuteCQ};

const STATEMENTS_AT_ONCE: usize = 3;

#[derive(Debug)]
pub struct Amendment {
    pub entry: Option<LogEntry>,
    /// An earlier try may have logged some of its changes.
    pub is_retry: bool,
    pub node: Endpoint,
    /// They run as the CQ's owner, before the INSERT statements.
    pub calls: Vec<TExecuteCQ>,
    pub writes: Writes,
    /// The paths to flush.
    pub targets: Vec<String>,
}

/// What makes the changes.
#[derive(Debug, Default)]
pub struct Writes {
    model: Model,
    deletions: Vec<Deletion>,
    inserts: Vec<String>,
}

/// Some values of a series, with no other between them. There is at least one.
#[derive(Debug)]
pub(super) struct Deletion {
    pub series: Pattern,
    pub times: Vec<Timestamp>,
}

/// Makes the entries for values that a deletion takes along, and that are written again.
pub(super) struct Rewrite(Option<LogEntry>);

impl Rewrite {
    pub fn entry(&self, series: Vec<SeriesChanges>) -> Option<LogEntry> {
        let (revision, changes) = (self.0.as_ref()?, series.iter().flat_map(|one| &one.changes));
        let periods = RowPeriods::new(revision);
        let mut row_periods = Vec::from_iter(changes.map(|one| periods.of(one.time).clone()));
        row_periods.sort_by_key(|period| period.start);
        row_periods.dedup();
        Some(LogEntry {
            series,
            row_periods,
            ..revision.clone()
        })
    }
}

impl Writes {
    pub fn deleting(query_body: &str, found: &Comparison) -> Self {
        let is_deleted = |one: &Difference| one.is_extra() && one.verdict == Verdict::Change;
        let deletions = found.series.iter().flat_map(|series| {
            let runs = (series.differences)
                .chunk_by(move |a, b| is_deleted(a) && is_deleted(b) && b.follows_extra);
            runs.filter(move |run| is_deleted(&run[0]))
                .map(|run| Deletion {
                    series: series.name.clone(),
                    times: run.iter().map(|one| one.time).collect(),
                })
        });
        Self {
            model: Model::of(query_body),
            deletions: deletions.collect(),
            inserts: Vec::new(),
        }
    }

    /// With the calls that must come before its INSERT statements.
    pub fn inserting(query_body: &str, found: &Comparison) -> (Vec<Call>, Self) {
        let deleting = Self::deleting(query_body, found);
        let (calls, inserts) = dialect(deleting.model).inserts(query_body, found);
        (
            calls,
            Self {
                inserts,
                ..deleting
            },
        )
    }

    /// Whether a value is infinite, and so takes a query of its own.
    pub fn has_infinity(found: &Comparison) -> bool {
        (found.series.iter().flat_map(SeriesDifferences::written))
            .any(|(_, value)| is_infinite(value))
    }
}

impl Checker {
    pub(super) async fn amend(&self, amendment: Amendment) -> Result<(), CheckError> {
        let Amendment {
            mut entry,
            is_retry,
            node,
            calls,
            writes,
            targets,
        } = amendment;
        crash_point("marked");
        let dialect = dialect(writes.model);
        let rewrite = Rewrite(
            entry
                .as_ref()
                .filter(|_| !writes.deletions.is_empty())
                .cloned(),
        );
        if let Some(new) = entry.as_mut().filter(|new| is_retry || holds_again(new)) {
            self.leave_out_logged(new).await;
            entry.take_if(|new| new.series.is_empty());
        }
        self.append(entry).await?;
        crash_point("logged");
        let flush = async || {
            self.iotdb
                .flush(&targets)
                .await
                .map_err(CheckError::Unwritten)
        };
        if !writes.deletions.is_empty() {
            // A crash can undo the deletion of a row that is only in memory, but not of one in a file.
            flush().await?;
            dialect.delete(self, &writes.deletions, rewrite).await?;
        }
        for call in calls {
            let failure = self.call(&node, call).await.into_error();
            failure.map_or(Ok(()), |cause| Err(CheckError::Unwritten(cause)))?;
        }
        dialect.insert(self, writes.inserts).await?;
        crash_point("amended");
        if !targets.is_empty() {
            flush().await?;
        }
        Ok(())
    }

    pub(super) async fn append(&self, entry: Option<LogEntry>) -> Result<(), CheckError> {
        let Some(entry) = entry else { return Ok(()) };
        let logged = self.log.append(entry).await;
        logged.map_err(|error| CheckError::Unwritten(format!("can't log the change: {error}")))
    }

    pub(super) async fn ask_all(
        &self,
        model: Model,
        statements: Vec<String>,
    ) -> Result<(), CheckError> {
        let answers =
            stream::iter(statements).map(async |sql| self.ask_in(model, &sql).await.map(drop));
        Ok(answers.buffered(STATEMENTS_AT_ONCE).try_collect().await?)
    }
}
