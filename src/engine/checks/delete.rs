//! Deletes rows that a CQ's query no longer gives.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{CheckError, Checker, Difference, unusable};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange};

/// A DataNode is taken to have carried out or forgotten a DELETE after this long.
pub const DELETE_LIMIT: Duration = Duration::from_secs(120);
/// The rest is found again after the run that follows.
const STATEMENTS_MAX: usize = 200;
const SERIES_MAX: usize = 500;

/// One statement. Every row of these series in these times is extra.
#[derive(Clone, Debug)]
pub struct Deletion {
    pub series: Vec<Pattern>,
    pub times: TimeRange,
    pub rows: u64,
}

impl Deletion {
    /// `extra` is in the order of a comparison, which may have had more.
    pub fn of(extra: &[Difference]) -> Vec<Self> {
        let mut alike = BTreeMap::<_, Vec<(&Pattern, u64)>>::new();
        for run in extra.chunk_by(|a, b| a.series == b.series && b.follows_extra) {
            let times = (run[0].time, Timestamp(run[run.len() - 1].time.0 + 1));
            alike
                .entry(times)
                .or_default()
                .push((&run[0].series, run.len() as u64));
        }
        let deletions = alike.iter().flat_map(|(&(start, end), runs)| {
            runs.chunks(SERIES_MAX).map(move |runs| Self {
                series: runs.iter().map(|(series, _)| (*series).clone()).collect(),
                times: start..end,
                rows: runs.iter().map(|(_, rows)| rows).sum(),
            })
        });
        deletions.take(STATEMENTS_MAX).collect()
    }
}

impl Checker {
    pub(super) async fn delete(&self, deletions: &[Deletion]) -> Result<(), CheckError> {
        // A crash can undo the deletion of a row that is only in memory, but not of one in a file.
        let series = deletions.iter().flat_map(|one| &one.series);
        let series = Vec::from_iter(series.map(ToString::to_string));
        self.iotdb.flush(&series).await.map_err(unusable)?;
        for Deletion { series, times, .. } in deletions {
            let series = Vec::from_iter(series.iter().map(Pattern::as_str)).join(", ");
            let (start, end) = (times.start.0, times.end.0);
            self.ask(&format!(
                "DELETE FROM {series} WHERE time >= {start} AND time < {end}"
            ))
            .await?;
        }
        Ok(())
    }
}
