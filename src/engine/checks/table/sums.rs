//! The counts and sums of a table's fields, for each device and each slice of a summary.

use std::collections::BTreeMap;

use super::Tables;
use super::points::Described;
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TableName, Tags, TimeRange, Value};
use crate::engine::checks::CheckError;
use crate::engine::checks::summaries::{SLICE_DAYS, Sums, digest};
use crate::engine::checks::sums::functions;
use crate::sql::table::{Category, quoted};

impl Tables<'_> {
    pub(super) async fn sums(
        self,
        subject: &Pattern,
        (times, slice_ticks): (&TimeRange, i64),
    ) -> Result<Sums, CheckError> {
        let Some(name) = TableName::of(subject.as_str()) else {
            return Ok(Sums::new());
        };
        let (table, mut sums) = (self.described(&name).await?, Sums::new());
        let any_row = Tags {
            is_open: true,
            ..Tags::default()
        };
        let fields = table.schema.columns.iter().filter(|one| {
            one.category == Category::Field
                && subject.overlaps(&name.series(&any_row, Some(&one.name)))
        });
        let columns = fields.flat_map(|one| {
            functions(&one.data_type)
                .iter()
                .map(|function| (*function, &*one.name))
        });
        let tags = table.tags().count();
        // A DataNode reserves memory for all of a LIMIT, so large results are cut by time and column.
        let mut open = vec![(Vec::from_iter(columns), times.clone())];
        while let Some((columns, times)) = open.pop() {
            let rows = match self.ask(&select(&table, &columns, &times)).await {
                Err(error)
                    if error.may_be_size()
                        && let Some(halves) = halves(&columns, &times, slice_ticks) =>
                {
                    open.extend(halves);
                    continue;
                }
                result => result?.rows,
            };
            let mut by_device = BTreeMap::<_, Vec<_>>::new();
            for row in &rows {
                let slices = by_device.entry(table.device(&row.values)).or_default();
                slices.push(&row.values[tags..]);
            }
            for (device, slices) in by_device {
                for (place, (_, field)) in columns.iter().enumerate() {
                    let digests = slices.iter().filter_map(|slice| match slice {
                        // The first slice may be cut short.
                        [Value::Int(start), values @ ..] => {
                            Some((Timestamp(*start).max(times.start), digest(&values[place])?))
                        }
                        _ => None,
                    });
                    let series = name.series(&device, Some(field));
                    if subject.overlaps(&series) {
                        sums.push((series, digests.collect()));
                    }
                }
            }
        }
        Ok(sums)
    }
}

fn halves<T: Clone>(
    columns: &[T],
    times: &TimeRange,
    slice_ticks: i64,
) -> Option<[(Vec<T>, TimeRange); 2]> {
    let slices = (times.end.0 - times.start.0) / slice_ticks;
    if slices > 1 {
        let middle = Timestamp(times.start.0 + slices / 2 * slice_ticks);
        return Some([times.start..middle, middle..times.end].map(|half| (columns.to_vec(), half)));
    }
    let (first, second) = columns.split_at(columns.len() / 2);
    (!first.is_empty()).then(|| [first, second].map(|half| (half.to_vec(), times.clone())))
}

fn select(table: &Described, columns: &[(&str, &str)], times: &TimeRange) -> String {
    let slice = format!("date_bin({SLICE_DAYS}d, {})", quoted(table.schema.time()));
    let each = columns
        .iter()
        .map(|(function, field)| format!("{function}({})", quoted(field)));
    let select = table.select(
        &Vec::from_iter([slice].into_iter().chain(each)),
        times,
        Vec::new(),
    );
    let keys =
        Vec::from_iter((1..=table.tags().count() + 1).map(|place| place.to_string())).join(", ");
    format!("{select} GROUP BY {keys}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reading_is_halved_between_slices_and_then_by_column() {
        let times = |start, end| Timestamp(start)..Timestamp(end);
        assert_eq!(
            halves(&[1, 2], &times(10, 40), 10),
            Some([(vec![1, 2], times(10, 20)), (vec![1, 2], times(20, 40))])
        );
        assert_eq!(
            halves(&[1, 2], &times(10, 20), 10),
            Some([(vec![1], times(10, 20)), (vec![2], times(10, 20))])
        );
        assert_eq!(halves(&[1], &times(12, 20), 10), None);
    }
}
