//! The series of the table model as patterns, such as `energy.monthly.{meter=m1}.kwh`.
//!
//! So dependencies, TTLs, closings and the change log work alike for both models.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use super::Pattern;
use super::pattern::ANY_LEVELS;

/// As a first level, it is any database, and not the tree.
pub const ANY_DATABASE: &str = "<database>";

/// The rows that have these values in their tags, where `None` is NULL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tags {
    pub values: BTreeMap<String, Option<String>>,
    /// Whether the other tags may be anything. Otherwise they are NULL.
    pub is_open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    /// `None` in a statement whose session isn't known.
    pub database: Option<String>,
    pub table: String,
}

/// One column of one device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableSeries {
    pub table: TableName,
    pub tags: Tags,
    pub column: String,
}

/// Without the signs that mean something in a pattern.
fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for sign in name.chars() {
        match sign.is_ascii_control() || ".*{},=%`<".contains(sign) {
            true => escaped += &format!("%{:02X}", u32::from(sign)),
            false => escaped.push(sign),
        }
    }
    escaped
}

fn unescape(level: &str) -> String {
    percent_decode_str(level).decode_utf8_lossy().into_owned()
}

impl Tags {
    /// Those of one device.
    pub fn of<'a>(values: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        let values = values.filter_map(|(tag, value)| Some((tag.into(), Some(value?.into()))));
        Self {
            values: values.collect(),
            is_open: false,
        }
    }

    pub fn read(level: &str) -> Option<Self> {
        let (list, mut tags) = (level.strip_prefix('{')?.strip_suffix('}')?, Self::default());
        for item in list.split(',').filter(|item| !item.is_empty()) {
            match item.split_once('=') {
                _ if item == "*" => tags.is_open = true,
                Some((tag, value)) => {
                    drop(tags.values.insert(unescape(tag), Some(unescape(value))))
                }
                None => drop(tags.values.insert(unescape(item), None)),
            }
        }
        Some(tags)
    }

    pub fn value(&self, tag: &str) -> Option<&str> {
        self.values.get(tag)?.as_deref()
    }

    fn fixes(&self, tag: &str) -> bool {
        !self.is_open || self.values.contains_key(tag)
    }

    fn named<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        self.values.keys().chain(other.values.keys())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let is_fixed = |tag: &&String| self.fixes(tag) && other.fixes(tag);
        (self.named(other).filter(is_fixed)).all(|tag| self.value(tag) == other.value(tag))
    }

    pub fn covers(&self, other: &Self) -> bool {
        let is_kept = |tag: &String| other.fixes(tag) || !self.fixes(tag);
        self.overlaps(other) && self.named(other).all(is_kept) && (self.is_open || !other.is_open)
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = self.values.iter().map(|(tag, value)| match value {
            Some(value) => format!("{}={}", escape(tag), escape(value)),
            None => escape(tag),
        });
        match Vec::from_iter(items.chain(self.is_open.then(|| "*".to_owned()))).join(",") {
            any if any == "*" => f.write_str("*"),
            list => write!(f, "{{{list}}}"),
        }
    }
}

fn database_level(database: Option<&str>) -> String {
    match database {
        // A database may have the name of the tree.
        Some("root") => "%72oot".to_owned(),
        Some(name) => escape(name),
        None => ANY_DATABASE.to_owned(),
    }
}

impl TableName {
    /// The table of a pattern, or of a path that begins one.
    pub fn of(path: &str) -> Option<Self> {
        let mut levels = path.split('.');
        Some(Self {
            database: Some(unescape(
                levels
                    .next()
                    .filter(|first| !first.eq_ignore_ascii_case("root"))?,
            )),
            table: unescape(levels.next()?),
        })
    }

    /// With `None`, any column.
    pub fn series(&self, tags: &Tags, column: Option<&str>) -> Pattern {
        Pattern::of(&[
            database_level(self.database.as_deref()),
            escape(&self.table),
            tags.to_string(),
            column.map_or("*".to_owned(), escape),
        ])
    }

    /// All of a table, of a database, or of the table model.
    pub fn scope(database: Option<&str>, table: Option<&str>) -> Pattern {
        let levels = [database_level(database)]
            .into_iter()
            .chain(table.map(escape));
        Pattern::of(&Vec::from_iter(levels.chain([ANY_LEVELS.to_owned()])))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Some(database) => write!(f, "{database}.{}", self.table),
            None => f.write_str(&self.table),
        }
    }
}

impl TableSeries {
    pub fn of(series: &Pattern) -> Option<Self> {
        let mut levels = series.levels().skip(2);
        Some(Self {
            table: TableName::of(series.as_str())?,
            tags: Tags::read(
                levels
                    .next()
                    .map(|tags| if tags == "*" { "{*}" } else { tags })?,
            )?,
            column: unescape(levels.next()?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(tags: &str) -> Pattern {
        Pattern::of(&["db", "t", tags, "v"])
    }

    #[test]
    fn any_name_comes_back_from_its_pattern() {
        for text in [
            "", "root", "a.b", "*", "**", "`", "{a=b,*}", "%41", "电表 1", "\n",
        ] {
            let one = TableSeries {
                table: TableName {
                    database: Some(text.to_owned()),
                    table: text.to_owned(),
                },
                tags: Tags::of([(text, Some(text)), ("z", None)].into_iter()),
                column: text.to_owned(),
            };
            let pattern = one.table.series(&one.tags, Some(text));
            assert!(pattern.is_literal() && !Pattern::everything().overlaps(&pattern));
            assert!(TableName::scope(None, None).covers(&pattern));
            assert_eq!(TableSeries::of(&pattern), Some(one));
        }
        assert!(!TableName::scope(None, None).covers(&Pattern::of(&["root", "a", "b"])));
    }

    #[test]
    fn tags_keep_the_writers_of_one_table_apart() {
        for (wide, narrow, overlaps, covers) in [
            ("{band=peak,*}", "{band=peak,meter=a}", true, true),
            ("{band=peak,*}", "{band=night,*}", false, false),
            ("{band=peak,*}", "{meter=a}", false, false),
            ("{band=peak,*}", "{site=x,*}", true, false),
            ("{band=peak,*}", "*", true, false),
            ("{band,*}", "{band=peak,*}", false, false),
            ("{band,*}", "{meter=a}", true, true),
            ("*", "{band=peak,*}", true, true),
            ("{meter=a}", "{meter=a,*}", true, false),
            ("{}", "{meter=}", false, false),
        ] {
            let (a, b) = (series(wide), series(narrow));
            assert_eq!([a.overlaps(&b), b.overlaps(&a)], [overlaps; 2], "{a} {b}");
            assert_eq!(a.covers(&b), covers, "{a} {b}");
        }
    }
}
