//! What the change log says of a revision's values.

use std::collections::BTreeMap;

use super::{CheckError, Checker};
use crate::cq::{Cause, LogEntry};
use crate::store::LogQuery;

/// Each run of a CQ that it reads may find a held change anew.
pub(super) fn holds_again(entry: &LogEntry) -> bool {
    let mut changes = entry.series.iter().flat_map(|one| &one.changes);
    entry.cause == Cause::Upstream && changes.any(|one| one.is_held)
}

impl Checker {
    /// Gives `take` each entry, oldest first. It fails where the log is damaged.
    pub(super) async fn read_log(
        &self,
        mut query: LogQuery,
        mut take: impl FnMut(LogEntry) -> Result<(), CheckError>,
    ) -> Result<(), CheckError> {
        loop {
            let page = self.log.read(query.clone()).await;
            let page = page.map_err(|error| CheckError::Unwritten(error.to_string()))?;
            if let Some(damage) = page.damaged.into_iter().next() {
                return Err(CheckError::Unwritten(damage));
            }
            page.entries.into_iter().try_for_each(&mut take)?;
            query.after = page.next;
            if query.after.is_none() {
                return Ok(());
            }
        }
    }

    /// Takes out the changes that an earlier try has logged, or a write that keeps failing would
    /// fill the log.
    pub(super) async fn leave_out_logged(&self, new: &mut LogEntry) {
        let mut is_logged =
            Vec::from_iter(new.series.iter().map(|one| vec![false; one.changes.len()]));
        let places = BTreeMap::from_iter(
            (new.series.iter().enumerate()).map(|(place, one)| (&one.series, place)),
        );
        let query = LogQuery {
            cq: Some(new.cq.clone()),
            periods: new.periods.clone(),
            ..LogQuery::default()
        };
        let read = self.read_log(query, |old| {
            for series in &old.series {
                let Some(&place) = places.get(&series.series) else {
                    continue;
                };
                let changes = &new.series[place].changes;
                for change in &series.changes {
                    if let Ok(at) = changes.binary_search_by_key(&change.time, |one| one.time) {
                        let is_repeat = old.origin.revision == new.origin.revision
                            || (change.is_held && new.cause == Cause::Upstream);
                        is_logged[place][at] = is_repeat && changes[at] == *change;
                    }
                }
            }
            Ok(())
        });
        // Twice in the log is better than not at all.
        if read.await.is_ok() {
            for (series, is_logged) in new.series.iter_mut().zip(is_logged) {
                let mut is_logged = is_logged.into_iter();
                series.changes.retain(|_| is_logged.next() == Some(false));
            }
            new.series.retain(|one| !one.changes.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Timestamp;
    use crate::cq::{Cause, Origin, SeriesChanges, Value, ValueChange};
    use crate::iotdb::{Cluster, InternalPorts};
    use crate::store::{Log, MemoryLog};
    use crate::wire::Dialer;
    use std::sync::Arc;

    /// Each change is a time and the new value.
    fn entry(revision: u64, changes: &[(i64, i64)]) -> LogEntry {
        let change = |&(time, new): &(i64, i64)| ValueChange {
            time: Timestamp(time),
            old: Value::Int(0),
            new: Value::Int(new),
            is_held: false,
        };
        LogEntry {
            cq: "cq".to_owned(),
            zone: "UTC".to_owned(),
            origin: Origin {
                revision,
                user: None,
                reason: None,
            },
            cause: Cause::Repair,
            at: Timestamp(100),
            periods: Timestamp(0)..Timestamp(10),
            undoes: None,
            earlier_query: None,
            is_adjustment: false,
            closing: None,
            row_periods: Vec::from_iter((0..10).map(|time| Timestamp(time)..Timestamp(time + 1))),
            series: vec![SeriesChanges {
                series: "root.a.d.s".to_owned(),
                changes: changes.iter().map(change).collect(),
            }],
        }
    }

    #[tokio::test]
    async fn a_retry_logs_only_what_is_not_the_latest_entry_of_its_value() {
        let checker = Checker {
            shared_sums: Default::default(),
            login: None,
            rewriting: Arc::default(),
            iotdb: Arc::new(Arc::new(InternalPorts::new(
                "never-dialled:1".parse().unwrap(),
                Dialer::default(),
                None,
            )) as Arc<dyn Cluster>),
            log: Log::new(MemoryLog::default()),
        };
        for earlier in [entry(1, &[(1, 5), (2, 5), (3, 5)]), entry(2, &[(3, 6)])] {
            checker.log.append(earlier).await.unwrap();
        }
        let mut retry = entry(1, &[(1, 5), (2, 7), (3, 5), (4, 5)]);
        checker.leave_out_logged(&mut retry).await;
        assert_eq!(retry, entry(1, &[(2, 7), (3, 5), (4, 5)]));
    }
}
