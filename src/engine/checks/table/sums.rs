//! The counts and sums of a table's fields, for each device and each slice of a summary.

use super::Tables;
use super::points::Described;
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TableName, Tags, TimeRange, Value};
use crate::engine::checks::summaries::{SLICE_DAYS, Sums, digest};
use crate::engine::checks::sums::functions;
use crate::engine::checks::{CELLS_MAX, CheckError};
use crate::sql::table::{Category, quoted};

impl Tables<'_> {
    pub(super) async fn sums(
        self,
        subject: &Pattern,
        times: &TimeRange,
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
        let (columns, tags) = (Vec::from_iter(columns), table.tags().count());
        let rows_max = CELLS_MAX / (tags + 1 + columns.len());
        let mut offset = 0;
        loop {
            let mut sql = select(&table, &columns, times);
            sql += &format!(" OFFSET {offset} LIMIT {rows_max}");
            let result = self.ask(&sql).await?;
            for rows in result
                .rows
                .chunk_by(|a, b| a.values[..tags] == b.values[..tags])
            {
                let device = table.device(&rows[0].values);
                for (place, (_, field)) in columns.iter().enumerate() {
                    let digests = rows.iter().filter_map(|row| match &row.values[tags..] {
                        // The first slice may be cut short.
                        [Value::Int(start), values @ ..] => {
                            Some((Timestamp(*start).max(times.start), digest(&values[place])?))
                        }
                        _ => None,
                    });
                    let series = name.series(&device, Some(field));
                    sums.extend(
                        subject
                            .overlaps(&series)
                            .then(|| (series, digests.collect())),
                    );
                }
            }
            if result.rows.len() < rows_max {
                return Ok(sums);
            }
            offset += rows_max;
        }
    }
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
    format!("{select} GROUP BY {keys} ORDER BY {keys}")
}
