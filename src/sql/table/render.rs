//! The SQL for a call: the user's text, with a window around each source and an origin in each `date_bin`.

use sqlparser::keywords::ALL_KEYWORDS;

use super::binding::Binding;
use super::query::TableQuery;
use crate::calendar::Timestamp;
use crate::cq::{TableName, Tags, TimeRange};
use crate::sql::select::{Edits, edited};

/// A name for a statement.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The same for one that people read.
pub(super) fn readable(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name
            .chars()
            .all(|one| one.is_ascii_alphanumeric() || one == '_');
    match is_plain && (name == "time" || !ALL_KEYWORDS.contains(&&*name.to_ascii_uppercase())) {
        true => name.to_owned(),
        false => quoted(name),
    }
}

pub fn quoted_table(name: &TableName) -> String {
    let parts = name.database.iter().chain([&name.table]);
    Vec::from_iter(parts.map(|part| readable(part))).join(".")
}

pub fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// That a row has these tags, in a table with `all` of them. DELETE takes no other form.
pub fn condition<'a>(tags: &Tags, all: impl Iterator<Item = &'a str>) -> Vec<String> {
    let fixed = all.filter(|name| !tags.is_open || tags.values.contains_key(*name));
    let each = fixed.map(|name| match tags.value(name) {
        Some(value) => format!("{} = {}", quoted(name), text_literal(value)),
        None => format!("{} IS NULL", quoted(name)),
    });
    each.collect()
}

/// IoTDB takes `h30m` for one word.
fn spaced(duration: &str) -> String {
    let pieces = duration
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() || !b.is_ascii_digit());
    Vec::from_iter(pieces.map(String::from_utf8_lossy)).join(" ")
}

impl TableQuery<'_> {
    /// The changes to its text that give each table a database.
    pub(in crate::sql) fn qualified(&self, database: &str) -> Edits {
        let bare = self.tables().filter(|one| one.name.database.is_none());
        let prefix = format!("{}.", readable(&database.to_lowercase()));
        bare.map(|one| (one.name_at.start..one.name_at.start, prefix.clone()))
            .collect()
    }

    /// Its rows for `times`, with the columns of [`Self::columns`]. The first period begins with them.
    pub fn select(&self, binding: &Binding, times: &TimeRange) -> String {
        let length = self.bins.first().map(|first| spaced(first.length.text()));
        self.select_by(binding, times, &length.unwrap_or_default())
    }

    /// It gives the types of the columns, and no row.
    pub fn probe(&self, binding: &Binding) -> String {
        self.select_by(binding, &(Timestamp(0)..Timestamp(0)), "1s")
    }

    pub fn insert(&self, binding: &Binding, times: &TimeRange) -> String {
        let (head, select) = (&self.text[..self.select_start], self.select(binding, times));
        format!("{head} {select}")
    }

    fn select_by(&self, binding: &Binding, times: &TimeRange, length: &str) -> String {
        let (start, end) = (times.start.0, times.end.0);
        let mut edits = vec![(0..self.select_start, String::new())];
        for bin in &self.bins {
            edits.push((bin.length_at.clone(), length.to_owned()));
            edits.push((bin.column_end..bin.column_end, format!(", {start}")));
        }
        for (table, source) in self.sources.iter().zip(&binding.sources) {
            let (name, time) = (&self.text[table.name_at.clone()], quoted(&source.time));
            if let Some(at) = &table.lookup_at {
                edits.push((at.clone(), format!(" {name} ")));
                continue;
            }
            let of_use = self.time_of_use.map(|filter| filter.replace("time", &time));
            let of_use = of_use.map_or(String::new(), |filter| format!(" AND {filter}"));
            let alias = match table.has_alias {
                true => String::new(),
                false => quoted(&table.name.table),
            };
            edits.push((
                table.name_at.clone(),
                format!("(SELECT * FROM {name} WHERE {time} >= {start} AND {time} < {end}{of_use}) {alias} "),
            ));
        }
        self.for_some_tags(binding, edited(self.text, edits))
    }

    /// From outside, since a row may need other devices' points. A DataNode moves it in where it can.
    fn for_some_tags(&self, binding: &Binding, select: String) -> String {
        let written = || self.columns.iter().map(String::as_str);
        let each = binding.only().map(|tags| condition(&tags, written()));
        let each = Vec::from_iter(each.map(|all| all.join(" AND ")));
        if each.is_empty() || each.iter().any(String::is_empty) {
            return select;
        }
        let columns = Vec::from_iter(written().map(quoted)).join(", ");
        format!(
            "SELECT * FROM ({select}) AS written ({columns}) WHERE {}",
            each.join(" OR ")
        )
    }
}
