//! What the change log says of a revision's values.

use std::collections::BTreeMap;

use super::{CheckError, Checker};
use crate::cq::LogEntry;
use crate::store::LogQuery;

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
                        is_logged[place][at] =
                            old.origin.revision == new.origin.revision && changes[at] == *change;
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
