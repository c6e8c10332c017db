//! Statements that can only write wrong rows.

use super::body::Body;
use super::path::{Path, spell, unquoted};
use super::query::Query;
use super::validate::stored_since;
use super::{Error, IfExists};
use crate::calendar::{Precision, Span};
use crate::cq::{Cq, Definition, Pattern, Shape};

/// How many sources, and how many targets, are compared with each other.
const COMPARED_MAX: usize = 256;

/// Why a stored CQ writes wrong rows although its runs succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// With what to type instead.
    pub cause: String,
    /// A period that runs again would count its own results.
    pub reads_own_rows: bool,
}

pub(super) fn flaw(cq: &Cq, query: Option<&Query<'_>>) -> Option<Flaw> {
    let (definition, shape, precision) = (cq.definition(), cq.shape(), cq.precision());
    let split_wrongly = || match (&definition.grouping, query) {
        (Some(grouping), Some(query)) if !grouping.one_call && query.needs_neighbours() => {
            definition.fits_one_call(grouping, precision).map(drop)
        }
        _ => Ok(()),
    };
    let interval = match shape {
        Shape::Buckets { interval, .. } => Some(*interval),
        // It may be stored as a fixed CQ, and yet have months in its text.
        Shape::Window => typed_interval(&definition.query_body, precision),
        Shape::Points | Shape::Total => None,
    };
    let checked = check(definition, query, interval, precision)
        .and_then(|()| split_wrongly())
        .and_then(|()| cq.check_grid(stored_since(precision), IfExists::Replace));
    checked.err().map(|error| Flaw {
        reads_own_rows: matches!(error, Error::WritesSource(_)),
        cause: error.to_string(),
    })
}

pub(super) fn check(
    definition: &Definition,
    query: Option<&Query<'_>>,
    interval: Option<Span>,
    precision: Precision,
) -> Result<(), Error> {
    if let Some(query) = query
        && let Some(target) = feedback(query)
        && (definition.is_calendar() || !only_fills_gaps(query))
    {
        return Err(Error::WritesSource(target.to_string()));
    }
    check_whole_bucket(definition, interval, precision)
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
    let sources = (exact(full)
        .map(Pattern::of)
        .chain(joined)
        .take(COMPARED_MAX))
    .filter(|source| source.is_literal() || !query.limits_series);
    let sources = Vec::from_iter(sources);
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

fn check_whole_bucket(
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

fn typed_interval(query_body: &str, precision: Precision) -> Option<Span> {
    let clause = Body::read(query_body, 0..query_body.len())
        .ok()?
        .group_by_time?;
    clause.interval.value(false, precision).ok()
}
