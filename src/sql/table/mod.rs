//! The table model's `INSERT INTO … SELECT`.
//!
//! A stored body is the user's text with each table's database, and then a [`Binding`] in a
//! comment. The planner may add a time of use after that, as a WHERE for every source.

mod bind;
mod binding;
mod joins;
mod lineage;
mod parse;
mod query;
mod render;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::bind::{Category, Column, Schema, Schemas, beneath};
pub use self::binding::Binding;
pub use self::query::TableQuery;
pub use self::render::{condition, quoted, quoted_table, text_literal};
use super::body::Body;
use super::dialect::{Dialect, Grouping, Outline, Rows, Side};
use super::lexer::{Kind, Lexeme};
use super::{OnlyError, ReadError, compare};
use crate::calendar::Precision;
use crate::cq::{Definition, Footprint, Pattern, TableSeries, Tags};

pub(super) struct TableDialect;

/// Without what only the shim reads.
pub(super) fn typed(query_body: &str) -> &str {
    Binding::split(query_body).map_or(query_body, |(text, ..)| text)
}

impl Dialect for TableDialect {
    fn body(&self, source: &str, within: Range<usize>) -> Result<Body, ReadError> {
        let text = &source[within.clone()];
        let query = TableQuery::read(text).map_err(|error| error.moved(text, source, within.start));
        Ok(query?.body())
    }

    fn outline(&self, definition: &Definition, _: Precision) -> Outline {
        let (query, end) = (
            TableQuery::read(&definition.query_body),
            definition.query_body.len(),
        );
        Outline {
            footprint: query
                .as_ref()
                .map(TableQuery::footprint)
                .unwrap_or_default(),
            rows: match &query {
                Ok(query) if query.bins.is_empty() => Rows::Points,
                _ => Rows::Buckets { are_limited: false },
            },
            needs_neighbours: Some(false),
            filter_at: Some(end..end),
            fault: query.err().map(Into::into),
        }
    }

    fn footprint(&self, query_body: &str) -> Footprint {
        TableQuery::read(query_body).map_or_else(|_| Footprint::default(), |one| one.footprint())
    }

    fn is_same_query(&self, a: &str, b: &str) -> bool {
        let spelling = |one: &Lexeme<'_>| match one.kind {
            Kind::Text if one.text.starts_with('\'') => one.text.to_owned(),
            _ => one.text.trim_matches('"').to_lowercase(),
        };
        let [a, b] = [a, b].map(|text| compare::lexemes(typed(text)));
        a.iter().map(spelling).eq(b.iter().map(spelling))
    }

    fn grouping(&self, query_body: &str) -> Grouping {
        Binding::split(query_body).map_or_else(Grouping::default, |(_, binding, _)| Grouping {
            has_groups: binding.has_groups,
            has_no_history: binding.has_no_history,
            may_regroup: binding.has_no_history && binding.has_derived_tags(),
            may_rename_rows: binding.has_derived_tags(),
        })
    }

    fn narrowed(&self, query_body: &str, only: &[Pattern]) -> Result<Vec<Pattern>, OnlyError> {
        let (_, binding, _) = Binding::split(query_body).ok_or(OnlyError::Inseparable)?;
        let (own, mut left) = (binding.scope(), Vec::new());
        for (pattern, tags) in
            (only.iter()).filter_map(|one| Some((one, Tags::read(one.as_str())?)))
        {
            if let Some(tag) = tags
                .values
                .keys()
                .find(|tag| !binding.tags.contains_key(*tag))
            {
                return Err(OnlyError::NoTag(tag.clone()));
            }
            left.extend(own.overlaps(&tags).then(|| pattern.clone()));
        }
        match left.is_empty() {
            true => Err(OnlyError::NoMatch("tables: write tag=value".to_owned())),
            false => Ok(left),
        }
    }

    fn devices_of(&self, query_body: &str, series: &[(Side, &Pattern)]) -> Option<Vec<Pattern>> {
        let query = TableQuery::read(query_body).ok()?;
        let binding = query
            .binding
            .as_ref()
            .filter(|one| !query.mixes_devices(one))?;
        let mut all = Vec::new();
        for (side, series) in series {
            let TableSeries { table, tags, .. } = TableSeries::of(series)?;
            if *side == Side::Target {
                all.push(tags.values);
                continue;
            }
            let sources = query.sources.iter().zip(&binding.sources);
            for (read, source) in sources.filter(|(one, _)| one.name == table) {
                let value = |own: &String| tags.value(own).map(str::to_owned);
                let values = source
                    .tags
                    .iter()
                    .map(|(tag, own)| (tag.clone(), value(own)));
                all.push((!read.is_lookup()).then(|| values.collect())?);
            }
        }
        let each = all.into_iter().map(|values| {
            let tags = Some(Tags {
                values,
                is_open: true,
            })
            .filter(|one| !one.values.is_empty())?;
            Some(Pattern::of(&[tags.to_string()]))
        });
        each.collect()
    }

    fn restricted(&self, query_body: &str, only: &[Pattern]) -> Result<String, OnlyError> {
        let only = self.narrowed(query_body, only)?;
        let (text, mut binding, rest) = Binding::split(query_body).ok_or(OnlyError::Inseparable)?;
        binding.only = only.iter().map(Pattern::to_string).collect();
        Ok(format!("{text}{binding}{rest}"))
    }
}
