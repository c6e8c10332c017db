//! Reads some of a CQ's stored rows, for the status page.

use std::collections::VecDeque;
use std::time::Duration;

use super::dialect::{Statistic, dialect};
use super::summaries::model_of;
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange};
use crate::engine::{Cell, Details, Figures, Outcome, Reading};
use crate::iotdb::Privilege;

const SERIES_MAX: usize = 4;
/// The page asks every few seconds, so it reads only the latest of more rows than this.
const VALUES_MAX: i64 = 8_000;
/// Where those series have no row, the others are asked so many times at most.
const QUESTIONS_MAX: usize = 12;
const TIMEOUT: Duration = Duration::from_secs(2);

impl Checker {
    /// Marks the cells that have no row, and adds the values if those are asked for.
    pub async fn add_figures(&self, details: &mut Details, reading: Reading) {
        if self.login.is_none() {
            details.figures_error = Some("the shim has no login".to_owned());
            return;
        }
        let read = tokio::time::timeout(TIMEOUT, self.figures(details)).await;
        match read.map_err(|_| format!("IoTDB gave no answer in {} s", TIMEOUT.as_secs())) {
            Ok(Ok(figures)) if reading == Reading::Values => details.figures = figures,
            Ok(Ok(_)) => {}
            Ok(Err(error)) => details.figures_error = Some(error.to_string()),
            Err(cause) => details.figures_error = Some(cause),
        }
    }

    async fn figures(&self, details: &mut Details) -> Result<Vec<Figures>, CheckError> {
        let targets = Vec::from_iter(details.targets.iter().map(|one| Pattern::of(&[one])));
        let cells = &mut details.calendar.cells[..];
        let (Some(first), Some(last), Some(target)) =
            (cells.first(), cells.last(), targets.first())
        else {
            return Ok(Vec::new());
        };
        let (mut times, dialect) = (first.times.start..last.times.end, dialect(model_of(target)));
        let reading = (self.sql()?.user(), Privilege::ReadData);
        if let Some(lack) = dialect
            .lack(self, reading, targets.iter().collect())
            .await?
        {
            return Err(CheckError::Impossible(lack));
        }
        let mut series = Vec::new();
        for target in targets.iter().take(SERIES_MAX + 1) {
            series.extend(dialect.some_series(self, target, SERIES_MAX + 1).await?);
        }
        let has_more = series.len() > SERIES_MAX || targets.len() > SERIES_MAX + 1;
        let shown = Vec::from_iter(series.iter().take(SERIES_MAX));
        let counts = dialect
            .statistic(self, Statistic::Count, shown.clone(), &times)
            .await?;
        let shares = counts.values().sum::<i64>() / VALUES_MAX + 1;
        if shares > 1 {
            let lasts = dialect
                .statistic(self, Statistic::LastTime, shown.clone(), &times)
                .await?;
            let end = lasts.into_values().fold(times.start.0, i64::max);
            times.start = Timestamp(end - (end - times.start.0) / shares);
        }
        let stored = dialect.stored(self, (shown, 0), &times, TIMEOUT).await?;

        let has_row = |cell: &TimeRange| {
            stored.values().any(|one| {
                let place = one.points.partition_point(|(time, _)| *time < cell.start);
                one.points
                    .get(place)
                    .is_some_and(|(time, _)| *time < cell.end)
            })
        };
        let is_blank = |cell: &Cell| {
            cell.outcome.has_run() && cell.times.start >= times.start && !has_row(&cell.times)
        };
        let runs = cells.chunk_by_mut(|a, b| is_blank(a) == is_blank(b)).rev();
        let mut open = VecDeque::from_iter(runs.filter(|run| is_blank(&run[0])));
        for _ in 0..if has_more { QUESTIONS_MAX } else { open.len() } {
            let Some(run) = open.pop_front() else { break };
            let (times, mut has_rows) = (run[0].times.start..run[run.len() - 1].times.end, false);
            for target in targets.iter().filter(|_| has_more) {
                has_rows = has_rows || dialect.has_rows(self, target, &times).await?;
            }
            if !has_rows {
                run.iter_mut()
                    .for_each(|cell| cell.outcome = Outcome::Blank);
            } else if run.len() > 1 {
                open.extend(<[_; 2]>::from(run.split_at_mut(run.len() / 2)));
            }
        }
        details.has_more_series = has_more;
        let figures = stored.into_iter().map(|(series, one)| {
            let numbers = one
                .points
                .iter()
                .filter_map(|(time, value)| Some((*time, value.number()?)));
            let points = numbers.filter(|(_, number)| number.is_finite()).collect();
            Figures {
                series: series.to_string(),
                points,
            }
        });
        Ok(figures.collect())
    }
}
