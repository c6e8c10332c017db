//! The counts and sums of the tree's series, for each slice of a summary.

use super::schema::is_number;
use super::stored::Selection;
use super::summaries::{SLICE_DAYS, Sums, digest};
use super::{CheckError, Checker};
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
        let (numbers, others): (Vec<_>, Vec<_>) =
            (schema.0.iter()).partition(|(_, one)| is_number(&one.data_type));
        for alike in [numbers, others] {
            let Some(wanted) = alike.first().map(|(_, one)| functions(&one.data_type)) else {
                continue;
            };
            for selection in Selection::of(alike.iter().map(|(name, _)| *name)) {
                let columns = (wanted.iter()).flat_map(|function| {
                    (selection.names.iter()).map(move |name| format!("{function}({name})"))
                });
                let select = format!(
                    "SELECT {} FROM {} GROUP BY([{}, {}), {SLICE_DAYS}d)",
                    Vec::from_iter(columns).join(", "),
                    selection.devices.join(", "),
                    times.start.0,
                    times.end.0
                );
                for (name, values) in self.aggregates(&selection, &select).await? {
                    let digests =
                        (values.iter()).filter_map(|(time, value)| Some((*time, digest(value)?)));
                    sums.push((name, digests.collect()));
                }
            }
        }
        Ok(sums)
    }
}
