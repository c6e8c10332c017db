//! The series that exist, and their types.

use std::collections::BTreeMap;

use super::{CheckError, Checker};
use crate::cq::Pattern;
use crate::iotdb::{ReadError, Row, Table};
use crate::sql;

#[derive(Clone, Debug)]
pub(super) struct Series {
    pub data_type: String,
    /// Its encoding keeps only as many decimals as `float_precision` says.
    pub is_rounded: bool,
    pub is_view: bool,
    /// As IoTDB prints them, which is like JSON with nothing escaped.
    tags: String,
}

impl Series {
    pub fn has_tag(&self, key: &str, value: &str) -> bool {
        [',', '}']
            .iter()
            .any(|end| self.tags.contains(&format!("\"{key}\":\"{value}\"{end}")))
    }

    /// Whether GROUP BY TAGS gives it a group that can be told from that of the others.
    pub fn is_tagged(&self, key: &str) -> bool {
        self.tags.contains(&format!("\"{key}\":\"")) && !self.has_tag(key, sql::NO_TAG)
    }
}

/// A series with an alias is there under both names.
#[derive(Default)]
pub(super) struct Schema(pub BTreeMap<Pattern, Series>);

impl Schema {
    pub fn names(&self) -> Vec<Pattern> {
        self.0.keys().cloned().collect()
    }

    /// The series whose type is not the usual one of their measurement.
    pub fn odd_types(&self) -> impl Iterator<Item = String> {
        let mut counts = BTreeMap::<_, BTreeMap<_, usize>>::new();
        for (name, series) in &self.0 {
            let types = counts.entry(name.split_last().1).or_default();
            *types.entry(&series.data_type).or_default() += 1;
        }
        self.0.iter().filter_map(move |(name, series)| {
            let types = counts[name.split_last().1].iter();
            let (usual, _) =
                types.max_by_key(|(data_type, count)| (**count, is_number(data_type)))?;
            (**usual != series.data_type).then(|| {
                format!(
                    "{name} is {}, and its namesakes are {usual}",
                    series.data_type
                )
            })
        })
    }

    fn add(&mut self, table: &Table, row: &Row) -> Option<()> {
        let text = |column| row.values.get(table.position(column)?)?.text();
        let (name, data_type) = (sql::pattern(text("Timeseries")?).ok()?, text("DataType")?);
        let series = Series {
            data_type: data_type.to_owned(),
            is_rounded: matches!(text("Encoding"), Some("RLE" | "TS_2DIFF"))
                && matches!(data_type, "FLOAT" | "DOUBLE"),
            is_view: text("ViewType") == Some("VIEW"),
            tags: text("Tags").unwrap_or_default().to_owned(),
        };
        let alias = text("Alias").map(|alias| format!("{}.{alias}", name.split_last().0));
        (self.0).extend(alias.and_then(|alias| Some((sql::pattern(&alias).ok()?, series.clone()))));
        self.0.insert(name, series);
        Some(())
    }
}

pub(super) fn is_number(data_type: &str) -> bool {
    matches!(data_type, "INT32" | "INT64" | "FLOAT" | "DOUBLE")
}

/// Whether no release of IoTDB writes a result of one type to a series of the other.
pub(super) fn is_misfit(result: &str, target: &str) -> bool {
    match (result, target) {
        _ if result == target => false,
        ("INT32", "INT64" | "FLOAT" | "DOUBLE" | "TIMESTAMP")
        | ("INT64" | "TIMESTAMP", "INT64" | "DOUBLE" | "TIMESTAMP")
        | ("FLOAT", "DOUBLE") => false,
        (_, "BOOLEAN") => true,
        _ => is_number(target) || target == "TIMESTAMP",
    }
}

impl Checker {
    pub(super) async fn schema(&self, patterns: &[Pattern]) -> Result<Schema, CheckError> {
        let mut schema = Schema::default();
        for pattern in patterns {
            let table = match self
                .ask(&format!(
                    "SHOW TIMESERIES {}",
                    Pattern::quoted(pattern.as_str())
                ))
                .await
            {
                Err(ReadError::TooLarge) => {
                    let cause = format!("{pattern} matches too many series to list");
                    return Err(CheckError::Impossible(cause));
                }
                table => table?,
            };
            let unreadable = || {
                CheckError::Impossible(format!(
                    "cq-shim can't read the name of a series of {pattern}"
                ))
            };
            (table.rows.iter())
                .try_for_each(|row| schema.add(&table, row).ok_or_else(unreadable))?;
        }
        Ok(schema)
    }
}
