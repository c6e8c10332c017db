//! Sets the old values of a revision beside the stored ones.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::comparison::{Compare, Comparison, Difference, SeriesDifferences};
use super::dialect::dialect_of;
use super::rounding::Rounding;
use super::stored::{Stored, series_of};
use super::values::is_same;
use super::{CELLS_MAX, CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{LogEntry, Pattern, Value, Verdict};
use crate::iotdb::ReadError;
use crate::sql::{self, Aggregation};
use crate::store::LogQuery;

/// A value before a revision, and after it.
type Logged = BTreeMap<Timestamp, (Value, Value)>;

impl Checker {
    pub(super) async fn compare_with_log(
        &self,
        compare: &Compare,
        revision: u64,
    ) -> Result<Comparison, CheckError> {
        let (mut found, times) = (Comparison::default(), &compare.check.rows);
        let (mut logged, began) = (BTreeMap::<Pattern, Logged>::new(), Instant::now());
        let query = LogQuery {
            cq: Some(compare.cq.id().to_owned()),
            revision: Some(revision),
            periods: times.clone(),
            ..LogQuery::default()
        };
        let add = |entry: LogEntry| {
            entry
                .earlier_query
                .inspect(|number| found.earlier_queries.set(&entry.periods, *number));
            for series in entry.series {
                let own = logged.entry(series_of(&series.series)?).or_default();
                let made = (series.changes.into_iter())
                    .filter(|one| !one.is_held && !one.is_rewrite() && times.contains(&one.time));
                // A revision may have changed a value twice.
                for one in made {
                    own.entry(one.time).or_insert((one.old, Value::Null)).1 = one.new;
                }
            }
            found.cells = logged.values().map(BTreeMap::len).sum();
            match found.cells > CELLS_MAX {
                true => Err(ReadError::TooLarge.into()),
                false => Ok(()),
            }
        };
        self.read_log(query, add).await?;
        // The id may have been another CQ's.
        let targets = sql::footprint(&compare.cq.definition().query_body).targets;
        logged.retain(|name, values| {
            !values.is_empty() && targets.iter().any(|target| target.overlaps(name))
        });
        let expected = logged.values().map(|values| values.len()).sum();
        let mut stored = dialect_of(&compare.cq)
            .stored(
                self,
                (logged.keys().collect(), expected),
                times,
                compare.timeout,
            )
            .await?;
        found.cells = found
            .cells
            .max(stored.values().map(|one| one.points.len()).sum());
        found.read_time = began.elapsed();
        let rounding = self.rounding().await?;
        found.series = Vec::from_iter(logged.into_iter().filter_map(|(name, logged)| {
            // A series that has been deleted since is not brought back.
            let Stored { data_type, points } = stored.remove(&name)?;
            let differences = differences(&points, logged, rounding);
            let series = SeriesDifferences {
                name,
                data_type,
                exists: true,
                is_former_group: false,
                purged_until: None,
                doubted_until: None,
                aggregation: Aggregation::None,
                differences,
            };
            Some(series).filter(|one| !one.differences.is_empty())
        }));
        Ok(found)
    }
}

fn differences(
    stored: &[(Timestamp, Value)],
    logged: Logged,
    rounding: Rounding,
) -> Vec<Difference> {
    let mut last_deleted = None;
    let all = logged.into_iter().filter_map(|(time, (old, new))| {
        let place = stored.binary_search_by_key(&time, |(time, _)| *time).ok();
        let stored = place.map_or(Value::Null, |place| stored[place].1.clone());
        if stored == old || is_same(&stored, &old, true) {
            return None;
        }
        let is_as_left = stored == new
            || is_same(&stored, &new, false)
            || rounding.explains_target(&stored, &new) && rounding.is_round(&stored);
        let follows_extra =
            last_deleted.is_some() && last_deleted == place.and_then(|at| at.checked_sub(1));
        last_deleted = place.filter(|_| is_as_left && old == Value::Null);
        let verdict = if is_as_left {
            Verdict::Change
        } else {
            Verdict::Keep
        };
        Some(Difference {
            time,
            stored,
            right: old,
            follows_extra,
            verdict,
        })
    });
    all.collect()
}
