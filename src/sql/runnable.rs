//! Queries that no DataNode can run. It says so at CREATE only once their source exists.

use std::collections::BTreeSet;

use super::Error;
use super::into::Target;
use super::path::{Path, unquoted};
use super::query::Query;
use crate::cq::ANY_LEVELS;

pub(super) fn check(query: &Query<'_>) -> Result<(), Error> {
    let cause = clause_fault(query).or_else(|| placeholder_fault(query));
    cause.map_or(Ok(()), |cause| Err(Error::NeverRuns(cause)))
}

fn clause_fault(query: &Query<'_>) -> Option<&'static str> {
    if query.limits_series {
        Some("INTO can't be combined with SLIMIT or SOFFSET: name the series in SELECT")
    } else if query.aligns_by_device && !query.levels.is_empty() {
        Some("LEVEL can't be combined with ALIGN BY DEVICE: leave one of them out")
    } else if query.has_group_by && !query.columns.iter().any(|column| column.is_computed) {
        Some("GROUP BY needs an aggregate, such as sum(s)")
    } else if query.named_targets().any(|(_, name)| is_time(name)) {
        Some("no series can be named time or timestamp: give INTO another measurement")
    } else if has_too_few_targets(query) {
        Some("the number of source columns exceeds that of the targets: give each column its own")
    } else {
        None
    }
}

pub(super) fn is_time(name: &str) -> bool {
    (["time", "timestamp"].iter()).any(|word| unquoted(name).eq_ignore_ascii_case(word))
}

/// A column whose series is missing is left out, so one target may do for columns of other series.
fn has_too_few_targets(query: &Query<'_>) -> bool {
    let paths = |number: usize| {
        let paths = &query.expressions.relative[query.columns[number].paths.clone()];
        Vec::from_iter(paths.iter().map(|path| &path.levels))
    };
    let named = match query.aligns_by_device {
        true => query
            .targets
            .first()
            .map_or(0, |one| one.measurements.len()),
        false => query.named_targets().count(),
    };
    (1..query.columns.len()).contains(&named)
        && !query
            .targets
            .iter()
            .any(Target::has_measurement_placeholder)
        && query.expressions.aggregates.len() == query.columns.len()
        && (1..query.columns.len()).all(|number| paths(number) == paths(0))
        && are_all_different(&query.expressions.aggregates)
}

/// LEVEL gives one column for two that are the same.
fn are_all_different(names: &[&str]) -> bool {
    let unique = names.iter().map(|name| name.to_ascii_lowercase());
    BTreeSet::from_iter(unique).len() == names.len()
}

fn placeholder_fault(query: &Query<'_>) -> Option<&'static str> {
    let in_device = query.targets.iter().any(Target::has_device_placeholder);
    let in_measurement = query
        .targets
        .iter()
        .any(Target::has_measurement_placeholder);
    let is_computed = query.columns.iter().any(|column| column.is_computed);
    if query.is_by_name() {
        return (query.naming_fault())
            .or_else(|| missing_level(query).filter(|_| query.tags.is_empty()));
    }
    if in_measurement && is_computed {
        Some("a computed column can't give its name to a placeholder: name the measurement in INTO")
    } else if in_device && is_computed && !query.aligns_by_device {
        Some("with a computed column, a placeholder in INTO needs ALIGN BY DEVICE: add that")
    } else if in_device && query.targets.len() > 1 && (query.aligns_by_device || in_measurement) {
        Some("a target with these placeholders must be the only one in INTO")
    } else {
        missing_level(query)
    }
}

fn missing_level(query: &Query<'_>) -> Option<&'static str> {
    let depth = |paths: &[Path]| {
        let depth = |path: &Path| match path.levels.iter().any(|level| level == ANY_LEVELS) {
            true => usize::MAX,
            false => path.levels.len(),
        };
        paths.iter().map(depth).max().unwrap_or(0)
    };
    let series_depth = (depth(&query.prefixes).saturating_add(depth(query.selected_paths())))
        .max(depth(&query.expressions.full));
    let is_missing = |names: &[&str], depth: usize| {
        let pieces = names.iter().flat_map(|name| name.split("${").skip(1));
        let mut numbers = pieces.filter_map(|piece| piece.split_once('}')?.0.parse().ok());
        numbers.any(|number| !(1..depth).contains(&number))
    };
    // An alias can stand for a whole path.
    let is_missing = !query.has_alias
        && query.targets.iter().any(|target| {
            is_missing(&target.device, series_depth.saturating_sub(1))
                || is_missing(&target.measurements, series_depth)
        });
    is_missing
        .then_some("a placeholder names a level that the source lacks: ${1} is the one after root")
}
