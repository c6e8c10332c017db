//! Statements that can only write wrong rows.

use super::path::{Path, spell, unquoted};
use super::query::Query;
use super::{Error, position, runnable};
use crate::calendar::{Precision, Span};
use crate::cq::{Definition, Pattern};

/// How many sources, and how many targets, are compared with each other.
const COMPARED_MAX: usize = 256;

pub(super) fn check(
    definition: &Definition,
    query: &Query<'_>,
    precision: Precision,
) -> Result<(), Error> {
    if let Some(target) = feedback(query)
        && (definition.is_calendar() || !only_fills_gaps(query))
    {
        return Err(Error::WritesSource(target.to_string()));
    } else if query.expressions.is_ambiguous {
        return Ok(());
    }
    runnable::check(query)?;
    check_order(query)?;
    check_groups(definition, query, precision)?;
    position::check(query, definition.is_calendar())?;
    match mixes_devices(query) {
        true => Err(Error::MixesDevices),
        false => Ok(()),
    }
}

/// A window cuts the groups at its edges, and one that overlaps another writes a part of them again.
fn check_groups(
    definition: &Definition,
    query: &Query<'_>,
    precision: Precision,
) -> Result<(), Error> {
    let offsets = [definition.start_offset, definition.end_offset];
    let overlaps = !definition.every.covers(1, offsets, precision);
    match query.key_by_data {
        Some(key) if overlaps || !definition.crosses_grid => {
            Err(Error::GroupsCut(key.to_ascii_uppercase()))
        }
        _ if overlaps && !query.tags.is_empty() => Err(Error::Regroups),
        _ => Ok(()),
    }
}

/// INTO drops ORDER BY, which matters where the order decides which rows there are.
fn check_order(query: &Query<'_>) -> Result<(), Error> {
    let is_dropped = query.order.as_ref().is_some_and(|order| {
        let interleaves = query.aligns_by_device && query.has_several_devices();
        order.moves_rows || (order.begins_with_time && interleaves && query.limits_rows)
    });
    match is_dropped && (query.limits_rows || query.needs_neighbours()) {
        true => Err(Error::OrderIgnored),
        false => Ok(()),
    }
}

/// A DataNode lists one device after the other, and only then fills, or computes over aggregates.
fn mixes_devices(query: &Query<'_>) -> bool {
    let fills = query.fills_from_neighbours && can_have_nulls(query);
    query.aligns_by_device
        && query.has_several_devices()
        && (fills || query.expressions.is_over_aggregates)
}

/// Whether a row of the result can lack a value, which FILL would give it.
pub(super) fn can_have_nulls(query: &Query<'_>) -> bool {
    let (expressions, paths) = (&query.expressions, query.selected_paths());
    if expressions.has_aggregate() {
        let mut names = expressions.aggregates.iter();
        return expressions.over_rows.is_some()
            || !names.all(|name| name.eq_ignore_ascii_case("COUNT"))
            || (query.aligns_by_device && query.columns.len() > 1);
    }
    let is_one_series = matches!(&expressions.relative[..], [path] if !path.has_wildcard())
        && paths.len() == 1
        && expressions.full.is_empty()
        && (query.aligns_by_device || !query.has_several_devices());
    !(is_one_series && query.only_copies)
}

/// A target that the query is certain to read.
pub(super) fn feedback(query: &Query<'_>) -> Option<Pattern> {
    let expressions = &query.expressions;
    if expressions.is_ambiguous {
        return None;
    }
    let (relative, full) = match query.is_pointwise() {
        // A copy may ask in WHERE whether its target has a point yet.
        true => (&expressions.relative[..query.selected], &[][..]),
        false => (&expressions.relative[..], &expressions.full[..]),
    };
    let relative = Vec::from_iter(exact(relative).take(COMPARED_MAX));
    let joined = exact(&query.prefixes).flat_map(|prefix| {
        (relative.iter()).map(move |path| Pattern::of(&[prefix, path].concat()))
    });
    let sources = exact(full).map(Pattern::of).chain(joined);
    let sources = Vec::from_iter(sources.take(COMPARED_MAX));
    let mut targets = query.written().take(COMPARED_MAX);
    targets.find(|target| sources.iter().any(|source| source.covers(target)))
}

fn exact(paths: &[Path]) -> impl Iterator<Item = &[String]> {
    (paths.iter().filter(|path| path.is_exact)).map(|path| &path.levels[..])
}

/// Stock runs that rightly, and a repeat replaces no point.
/// As `SELECT a, b INTO root.db.d(a, b) FROM root.db.d FILL(PREVIOUS)` does.
fn only_fills_gaps(query: &Query<'_>) -> bool {
    let ([target], [_]) = (&query.targets[..], &query.prefixes[..]) else {
        return false;
    };
    let mut pairs = target.measurements.iter().zip(&query.expressions.relative);
    query.has_fill
        && query.only_copies
        && pairs.all(|(name, path)| *name == "::" || path.levels == [spell(unquoted(name))])
}

pub(super) fn check_whole_bucket(
    definition: &Definition,
    interval: Option<Span>,
    precision: Precision,
) -> Result<(), Error> {
    let offsets = [definition.start_offset, definition.end_offset];
    match interval {
        Some(interval) if interval.is_calendar() && interval.outlasts(offsets, precision) => {
            let show = |span: Span| span.display(precision).to_string();
            let range = match offsets {
                [start, Span::ZERO] => show(start),
                [start, end] => format!("{}, {}", show(start), show(end)),
            };
            let interval = show(interval);
            Err(Error::NoWholeBucket { interval, range })
        }
        _ => Ok(()),
    }
}
