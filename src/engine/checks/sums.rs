//! The counts and sums of the tree's series, for each slice of a summary.

use super::schema::is_number;
use super::stored::{Selection, aggregated};
use super::summaries::{SLICE_DAYS, Sums, digest};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, TimeRange};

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
        for wanted in ["DOUBLE", "TEXT"].map(functions) {
            let alike = (schema.0.iter()).filter(|(_, one)| functions(&one.data_type) == wanted);
            for Selection { names, devices } in Selection::of(alike.map(|(name, _)| name)) {
                let columns = (wanted.iter()).flat_map(|function| {
                    names.iter().map(move |name| format!("{function}({name})"))
                });
                let select = format!(
                    "SELECT {} FROM {} GROUP BY([{}, {}), {SLICE_DAYS}d)",
                    Vec::from_iter(columns).join(", "),
                    devices.join(", "),
                    times.start.0,
                    times.end.0
                );
                let table = self.ask(&select).await?;
                for (place, column) in table.columns.iter().enumerate() {
                    let digests = (table.rows.iter())
                        .filter_map(|row| Some((Timestamp(row.time), digest(&row.values[place])?)));
                    sums.push((aggregated(&column.name)?, digests.collect()));
                }
            }
        }
        Ok(sums)
    }
}
