//! The counts and sums of the tree's series, for each slice of a summary.

use super::schema::is_number;
use super::stored::{Selection, aggregated};
use super::summaries::{SLICE_DAYS, Sums, digest};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange, Value};
use crate::iotdb::Table;

/// Other types have no sum.
pub(super) fn functions(data_type: &str) -> &'static [&'static str] {
    match is_number(data_type) {
        true => &["count", "sum"],
        false => &["count"],
    }
}

impl Checker {
    pub(super) async fn tree_sums(
        &self,
        subject: &Pattern,
        times: &TimeRange,
    ) -> Result<Sums, CheckError> {
        let (schema, mut sums) = (
            self.schema(std::slice::from_ref(subject)).await?,
            Sums::new(),
        );
        let (numbers, others): (Vec<_>, Vec<_>) =
            (schema.0.iter()).partition(|(_, one)| is_number(&one.data_type));
        for alike in [numbers, others] {
            let Some(wanted) = alike.first().map(|(_, one)| functions(&one.data_type)) else {
                continue;
            };
            for Selection { names, devices } in Selection::of(alike.iter().map(|(name, _)| *name)) {
                let columns = (wanted.iter()).flat_map(|function| {
                    names.iter().map(move |name| format!("{function}({name})"))
                });
                // Aligned by time, a few hundred series take all of a DataNode's query memory.
                let select = format!(
                    "SELECT {} FROM {} GROUP BY([{}, {}), {SLICE_DAYS}d) ALIGN BY DEVICE",
                    Vec::from_iter(columns).join(", "),
                    devices.join(", "),
                    times.start.0,
                    times.end.0
                );
                sums.extend(digests(&self.ask(&select).await?)?);
            }
        }
        Ok(sums)
    }
}

fn digests(table: &Table) -> Result<Sums, CheckError> {
    let mut sums = Sums::new();
    for rows in (table.rows).chunk_by(|a, b| a.values.first() == b.values.first()) {
        let device = rows[0]
            .values
            .first()
            .and_then(Value::text)
            .unwrap_or_default();
        for (place, column) in table.columns.iter().enumerate().skip(1) {
            let series = aggregated(&column.name.replacen('(', &format!("({device}."), 1))?;
            let digests = (rows.iter())
                .filter_map(|row| Some((Timestamp(row.time), digest(&row.values[place])?)));
            sums.push((series, digests.collect()));
        }
    }
    Ok(sums)
}
