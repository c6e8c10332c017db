//! Holds a query against its tables, and says what to type where they don't fit.

use std::collections::{BTreeMap, BTreeSet};

use super::binding::{Binding, Source, Tag};
use super::lineage::{Lineage, Origin, Refusal, Relation};
use super::query::TableQuery;
use super::render::{quoted_table, readable};
use crate::cq::{ANY_LEVELS, TableName};
use crate::sql::Error;
use crate::sql::lexer::{Kind, Lexer};
use crate::sql::path::{spell, unquoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Time,
    Tag,
    Attribute,
    Field,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub data_type: String,
    pub category: Category,
}

#[derive(Clone, Debug, Default)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// The tree's series, if it is a view.
    pub beneath: Option<String>,
}

/// Those of the tables that exist.
pub type Schemas = BTreeMap<TableName, Schema>;

impl Schema {
    pub fn names(&self, category: Category) -> impl Iterator<Item = &str> + Clone {
        let alike = self
            .columns
            .iter()
            .filter(move |one| one.category == category);
        alike.map(|one| &*one.name)
    }

    pub fn time(&self) -> &str {
        self.names(Category::Time).next().unwrap_or("time")
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|one| one.name == name)
    }
}

impl TableQuery<'_> {
    /// What can be told without its tables, as long as it is clear that its source has `time`.
    pub(in crate::sql) fn check(&self) -> Result<(), Error> {
        self.check_bins().map_err(Error::Table)?;
        if self.sources.len() > 1
            || !self.names.contains("time")
            || self.bins.iter().any(|bin| bin.column != "time")
        {
            return Ok(());
        }
        let column = |name: &String| Column {
            name: name.clone(),
            data_type: String::new(),
            category: if name == "time" {
                Category::Time
            } else {
                Category::Field
            },
        };
        let mut names = self.names.clone();
        names.retain(|name| name == "time" || !self.aliases.contains(name));
        let schema = Schema {
            columns: names.iter().map(column).collect(),
            beneath: None,
        };
        let schemas = [&schema];
        let rows = Lineage::new(self, &schemas).query(&self.select);
        rows.map(drop).map_err(Error::Table)
    }

    fn check_bins(&self) -> Result<(), Refusal> {
        // Once it is bound, the planner gives the first one the length that all of them get.
        let typed = self.bins.iter().filter(|_| self.binding.is_none());
        let mut lengths = typed.map(|bin| bin.length.text());
        match (
            lengths.next(),
            self.sources.iter().all(|one| one.is_lookup()),
        ) {
            (_, true) => Err("the query needs a source that is not in lookup(…)".into()),
            (Some(first), _)
                if let Some(other) = lengths.find(|one| !one.eq_ignore_ascii_case(first)) =>
            {
                Err(format!(
                    "date_bin has {first} and {other}, and a CQ has one length of period: write one CQ \
                 for the shorter, and another that reads its rows"
                ))
            }
            _ => Ok(()),
        }
    }

    fn source_schemas<'a>(&self, schemas: &'a Schemas) -> Result<Vec<&'a Schema>, Refusal> {
        let each = self.sources.iter().map(|table| {
            let missing = || format!("the table {} doesn't exist", table.name);
            schemas.get(&table.name).ok_or_else(missing)
        });
        each.collect()
    }

    /// Enough of a binding for [`Self::probe`].
    pub fn draft(&self, schemas: &Schemas) -> Result<Binding, Error> {
        let sources = self.source_schemas(schemas).map_err(Error::Table)?;
        let source = |schema: &Schema| Source {
            time: schema.time().to_owned(),
            beneath: schema.beneath.clone(),
            ..Source::default()
        };
        Ok(Binding {
            sources: sources.into_iter().map(source).collect(),
            ..Binding::default()
        })
    }

    /// `types` are those of the query's columns.
    pub fn bind(&self, schemas: &Schemas, types: &[&str]) -> Result<Binding, Error> {
        let draft = self.draft(schemas)?;
        self.complete(draft, schemas, types).map_err(Error::Table)
    }

    fn complete(
        &self,
        mut binding: Binding,
        schemas: &Schemas,
        types: &[&str],
    ) -> Result<Binding, Refusal> {
        self.check_bins()?;
        let sources = self.source_schemas(schemas)?;
        let mut lineage = Lineage::new(self, &sources);
        let rows = lineage.query(&self.select)?;
        if [rows.columns.len(), types.len()] != [self.columns.len(); 2] {
            let (named, given) = (self.columns.len(), types.len());
            return Err(format!(
                "INSERT names {named} column(s), and SELECT gives {given}"
            ));
        }
        let fitting = self.fitting(&rows, &lineage, types);
        let Some(target) = schemas.get(&self.target.name) else {
            self.check_keys(&fitting, &rows, &lineage)?;
            return Err(format!(
                "the table {} doesn't exist: {}",
                self.target.name,
                self.create_table(&fitting)
            ));
        };
        self.check_columns(target, &fitting)?;
        self.check_keys(target, &rows, &lineage)?;

        binding.time = target.time().to_owned();
        let mut copied = BTreeSet::new();
        for (number, tag, value) in lineage.constants.iter().cloned() {
            copied.insert(Origin::Tag(number, tag.clone()));
            binding.sources[number].constants.insert(tag, value);
        }
        for name in target.names(Category::Tag) {
            let origin = self.origin_of(name, &rows);
            for one in lineage.decided_by(origin.cloned()) {
                if let Origin::Tag(number, own) = &one {
                    binding.sources[*number]
                        .tags
                        .insert(name.to_owned(), own.clone());
                    copied.insert(one);
                }
            }
            let tag = origin.map_or(Tag::Null, |one| {
                lineage.constant(one).map_or(Tag::Varying, Tag::Constant)
            });
            binding.tags.insert(name.to_owned(), tag);
        }
        for (number, (table, schema)) in self.sources.iter().zip(sources).enumerate() {
            let is_read = |name: &&str| self.may_read(name);
            let is_copied = |name: &str| copied.contains(&Origin::Tag(number, name.to_owned()));
            binding.has_groups |= !table.is_lookup() && !schema.names(Category::Tag).all(is_copied);
            binding.has_no_history |= table.is_lookup()
                || schema
                    .names(Category::Attribute)
                    .any(|name| self.names.contains(name));
            if table.name == self.target.name {
                let fields = Vec::from_iter(
                    schema
                        .names(Category::Field)
                        .filter(is_read)
                        .map(str::to_owned),
                );
                if fields.is_empty() || fields.iter().any(|name| self.columns.contains(name)) {
                    return Err(format!(
                        "the query reads what it writes to {}, so its results would mix with the points that \
                         they come from: write to another table, or name only other fields",
                        table.name
                    ));
                }
                binding.sources[number].fields = fields;
            }
        }
        Ok(binding)
    }

    fn origin_of<'a>(&self, column: &str, rows: &'a Relation) -> Option<&'a Origin> {
        Some(&rows.columns[self.columns.iter().position(|name| name == column)?].origin)
    }

    /// The table that would take its rows.
    fn fitting(&self, rows: &Relation, lineage: &Lineage<'_>, types: &[&str]) -> Schema {
        let time = rows
            .columns
            .iter()
            .position(|one| one.origin.tells_period());
        let columns = self
            .columns
            .iter()
            .zip(&rows.columns)
            .zip(types)
            .enumerate();
        let columns = columns.map(|(place, ((name, column), data_type))| {
            let decided = lineage.decided_by([column.origin.clone()]);
            let is_key = matches!(column.origin, Origin::Text(_))
                || rows.keys.iter().any(|(key, _)| decided.contains(key));
            Column {
                name: name.clone(),
                data_type: (*data_type).to_owned(),
                category: match is_key {
                    _ if Some(place) == time => Category::Time,
                    true if *data_type != "TIMESTAMP" => Category::Tag,
                    _ => Category::Field,
                },
            }
        });
        Schema {
            columns: columns.collect(),
            beneath: None,
        }
    }

    fn create_table(&self, fitting: &Schema) -> String {
        let columns = Vec::from_iter(fitting.columns.iter().map(definition)).join(", ");
        format!(
            "CREATE TABLE {} ({columns})",
            quoted_table(&self.target.name)
        )
    }

    fn check_columns(&self, target: &Schema, fitting: &Schema) -> Result<(), Refusal> {
        let table = &self.target.name;
        if target.beneath.is_some() {
            return Err(format!(
                "{table} is a view, which can't be written: write to a table"
            ));
        }
        for (place, wanted) in fitting.columns.iter().enumerate() {
            let (name, given) = (&wanted.name, &wanted.data_type);
            return Err(match target.column(name) {
                _ if self.columns[..place].contains(name) => format!("INSERT names {name} twice"),
                None if wanted.category == Category::Time => {
                    format!("the time column of {table} is {}", target.time())
                }
                None => format!(
                    "{table} has no column {name}: ALTER TABLE {} ADD COLUMN {}",
                    quoted_table(table),
                    definition(wanted)
                ),
                Some(one) if one.category == Category::Attribute => {
                    format!(
                        "{name} is an attribute, which has one value for all periods: write to a tag or a field"
                    )
                }
                Some(one) if one.data_type != *given => format!(
                    "{name} is {0}, and column {1} of SELECT is {given}: write CAST(… AS {0}) around it",
                    one.data_type,
                    place + 1
                ),
                Some(_) => continue,
            });
        }
        match target
            .names(Category::Field)
            .any(|name| self.columns.iter().any(|one| one == name))
        {
            true => Ok(()),
            false => Err(format!(
                "INSERT names no field of {table}, so its rows would be empty"
            )),
        }
    }

    /// A row is named by its time and its tags, and a later one of that name would replace it.
    fn check_keys(
        &self,
        target: &Schema,
        rows: &Relation,
        lineage: &Lineage<'_>,
    ) -> Result<(), Refusal> {
        let time = self.origin_of(target.time(), rows);
        let is_time = match self.bins.is_empty() {
            true => matches!(time, Some(Origin::Time(_))),
            false => time == Some(&Origin::Period),
        };
        if !is_time {
            return Err(format!(
                "the column {} must get a period's start, as from date_bin(1mo, time) with GROUP BY, or in a \
                 query without date_bin a point's own time",
                target.time()
            ));
        }
        let tags = target
            .names(Category::Tag)
            .filter_map(|name| self.origin_of(name, rows));
        let constants = lineage
            .follows
            .iter()
            .map(|(from, _)| from)
            .filter(|one| matches!(one, Origin::Text(_)));
        let kept = lineage.decided_by(tags.chain(time).chain(constants).cloned());
        let is_lost = |key: &Origin| !kept.contains(key) && !matches!(key, Origin::Text(_));
        match rows.keys.iter().find(|(key, _)| is_lost(key)) {
            Some((Origin::Time(_), _)) if !self.bins.is_empty() => Err(
                "each point would give a row, and they would replace each other: group by the period, as in \
                 GROUP BY 1, meter. In GROUP BY, time is the point's own".into(),
            ),
            Some((_, key)) => Err(format!(
                "rows that differ only in {key} would replace each other, since no tag of {} keeps it: write \
                 it to a TAG column, or add the rows up with a GROUP BY that leaves it out", self.target.name
            )),
            None => Ok(()),
        }
    }
}

fn definition(column: &Column) -> String {
    let kind = match column.category {
        Category::Time => "TIMESTAMP TIME".to_owned(),
        Category::Tag => "STRING TAG".to_owned(),
        _ => format!("{} FIELD", column.data_type),
    };
    format!("{} {kind}", readable(&column.name))
}

/// The tree's series that a view shows, from its answer to SHOW CREATE TABLE.
pub fn beneath(statement: &str) -> Option<String> {
    let (_, path) = statement
        .strip_prefix("CREATE VIEW ")?
        .rsplit_once(" AS root.")?;
    let (mut lexer, mut levels) = (Lexer::new(path, 0..path.len()), vec!["root".to_owned()]);
    while let Some(level) = lexer.take().ok().filter(|one| one.kind != Kind::End) {
        if level.kind == Kind::Text {
            let name = level.text[1..level.text.len() - 1].replace("\"\"", "\"");
            levels.push(spell(unquoted(&name)));
        } else if level.kind == Kind::Word {
            levels.push(spell(level.text));
        }
    }
    Some(format!("{}.{ANY_LEVELS}", levels.join(".")))
}
