//! Targets that are named after a group or a column. A DataNode can't write those, so the shim does.

use std::collections::BTreeSet;

use super::Statement;
use super::into::{SAME, Target};
use super::path::{spell, unquoted};
use super::query::Query;
use super::runnable::is_time;
use super::select::MappingError;
use crate::cq::{Model, Pattern, is_wildcard};

/// What a result has for the series that lack a tag.
pub const NO_TAG: &str = "NULL";

/// One query for each column, with that column's target. `None` if a DataNode can run it as it is.
pub fn parts_by_name(query_body: &str) -> Option<Vec<String>> {
    if !query_body.contains("${") && !query_body.contains(SAME) {
        return None;
    }
    let query = Query::read(query_body).filter(Query::is_by_name)?;
    let target = query.targets.first()?;
    let (device, rest) = (target.device.join("."), &query_body[query.into_at.end..]);
    let parts = query.columns.iter().zip(target.measurements.iter().cycle());
    let part = |(column, name): (&super::query::Column, _)| {
        format!(
            "SELECT {} INTO {device}({name}){rest}",
            &query_body[column.at.clone()]
        )
    };
    Some(parts.map(part).collect())
}

/// Whether its rows depend on tags, of which IoTDB keeps no history.
pub fn groups_by_tags(query_body: &str) -> bool {
    // It is asked after each run, and few queries have the word.
    query_body.to_ascii_uppercase().contains("TAGS")
        && Query::read(query_body).is_some_and(|query| !query.tags.is_empty())
}

impl Statement {
    /// Whether only a shim with a login can run it.
    pub fn needs_login(&self) -> bool {
        self.model() == Model::Table || parts_by_name(self.query_body()).is_some()
    }
}

impl Query<'_> {
    pub(super) fn is_by_name(&self) -> bool {
        let in_device = self.targets.iter().any(Target::has_device_placeholder);
        let in_measurement = self.targets.iter().any(Target::has_measurement_placeholder);
        !self.tags.is_empty()
            || (self.expressions.has_aggregate()
                && (in_measurement || (in_device && !self.aligns_by_device)))
    }

    /// Why its columns can't each be given a target.
    pub(super) fn naming_fault(&self) -> Option<&'static str> {
        let [target] = &self.targets[..] else {
            return Some("a target with these placeholders must be the only one in INTO");
        };
        let in_device = Vec::from_iter(target.device.iter().flat_map(|name| placeholders(name)));
        let all = BTreeSet::from_iter(target.names().into_iter().flat_map(placeholders));
        let is_shared = target.measurements.len() == 1 && target.has_measurement_placeholder();
        let has_groups = !(self.tags.is_empty() && self.levels.is_empty());
        let is_kept = |number: &&str| number.parse().is_ok_and(|n| self.levels.contains(&n));
        if target.measurements.len() != self.columns.len() && !is_shared {
            Some("each column needs a measurement of its own in INTO")
        } else if self.key_by_data.is_some() && self.columns.len() > 1 {
            Some(
                "with these placeholders and groups that the points decide, write one CQ for each column",
            )
        } else if has_groups && target.device.contains(&SAME) {
            Some(
                "a group has no device for :: to stand for: write ${n} for a level, or ${key} for a tag",
            )
        } else if !self.tags.is_empty() {
            (all != BTreeSet::from_iter(self.tags.iter().copied()) || self.aligns_by_device || !self.levels.is_empty()).then_some(
                "with GROUP BY TAGS, INTO needs a placeholder for each key and no others, as in \
                 INTO root.bill.${tariff}(total) … GROUP BY TAGS(tariff), without LEVEL or ALIGN BY DEVICE",
            )
        } else if all.iter().any(|name| name.parse::<usize>().is_err()) {
            Some("a placeholder names a tag, and the query has no GROUP BY TAGS")
        } else if has_groups && !in_device.iter().all(is_kept) {
            Some("a placeholder names a level that LEVEL doesn't keep: give both the same number")
        } else {
            None
        }
    }

    /// The target of a column of one part, in the rows that have these `keys`: a device, or tags.
    /// `None` for the series without a tag, and for a column that mixes two groups.
    pub(super) fn named_target(
        &self,
        heading: &str,
        keys: &[&str],
    ) -> Result<Option<Pattern>, MappingError> {
        let unnamed = || MappingError::Unnamed(heading.to_owned());
        if !self.tags.is_empty() && keys.contains(&NO_TAG) {
            return Ok(None);
        }
        let device = keys
            .first()
            .filter(|_| self.aligns_by_device)
            .unwrap_or(&"root");
        let column = format!("SELECT {heading} FROM {device}");
        let column = Query::read(&column).ok_or_else(unnamed)?;
        let relative = (column.expressions.relative.iter())
            .map(|path| [&column.prefixes[0].levels[..], &path.levels].concat());
        let sources = relative.chain(
            column
                .expressions
                .full
                .iter()
                .map(|path| path.levels.clone()),
        );
        let targets = sources.map(|source| self.name(&source, keys).ok_or_else(unnamed));
        let mut targets = targets.collect::<Result<BTreeSet<_>, _>>()?;
        // With several paths, a DataNode gives a column for each combination of their series.
        let is_combined = !self.aligns_by_device && self.tags.is_empty();
        match targets.len() {
            1 => Ok(targets.pop_first()),
            2.. if is_combined && !self.targets[0].has_measurement_placeholder() => Ok(None),
            _ => Err(unnamed()),
        }
    }

    fn name(&self, source: &[String], keys: &[&str]) -> Option<Pattern> {
        let (target, (measurement, device)) = (self.targets.first()?, source.split_last()?);
        let fill = |template: &str, levels: &[String]| {
            let value = |name: &str| match self.tags.iter().position(|key| *key == name) {
                Some(place) => Some(escape(keys.get(place)?)),
                None => Some(unquoted(levels.get(name.parse::<usize>().ok()?)?).to_owned()),
            };
            let mut pieces = unquoted(template).split("${");
            let mut level = pieces.next()?.to_owned();
            for piece in pieces {
                let (name, after) = piece.split_once('}')?;
                level.extend([&*value(name)?, after]);
            }
            Some(spell(&level)).filter(|_| !level.is_empty())
        };
        let mut levels = vec!["root".to_owned()];
        for (place, &template) in target.device.iter().enumerate().skip(1) {
            if template == SAME {
                levels.extend_from_slice(device.get(place..)?);
                break;
            }
            levels.push(fill(template, device)?);
        }
        levels.push(match target.measurements[0] {
            SAME => measurement.clone(),
            template => fill(template, source)?,
        });
        let is_literal = |level: &String| !is_wildcard(unquoted(level));
        levels.iter().all(is_literal).then(|| Pattern::of(&levels))
    }
}

/// What stands in the braces of each placeholder.
fn placeholders(name: &str) -> impl Iterator<Item = &str> {
    name.split("${")
        .skip(1)
        .filter_map(|piece| Some(piece.split_once('}')?.0))
}

/// A tag's value as one name. Even in back quotes, a DataNode would read more into some signs: it
/// takes a name for a regular expression when it checks a privilege.
fn escape(value: &str) -> String {
    let (mut name, mut before) = (String::new(), None);
    let mut signs = value.chars().peekable();
    while let Some(sign) = signs.next() {
        let is_escaped = match sign {
            '%' | '*' | '(' | ')' | '[' | '{' | '\\' => true,
            '+' | '?' => matches!(before, Some('+' | '?')),
            ':' => before == Some(':') || signs.peek() == Some(&':'),
            _ => before.is_none() && (is_time(value) || value.eq_ignore_ascii_case("root")),
        };
        match sign {
            _ if is_escaped => name += &format!("%{:02X}", u32::from(sign)),
            '`' => name += "``",
            _ => name.push(sign),
        }
        before = Some(sign);
    }
    name
}
