//! Which series a query reads and writes. Where the text leaves a doubt, the answer is wider.

use super::into::Target;
use super::lexer::Kind;
use super::path::{Path, shorten, spell, unquoted};
use super::query::Query;
use super::tokens::Tokens;
use crate::cq::{ANY_LEVELS, Footprint, Pattern};

/// The most sources of a footprint, and the most targets.
pub const PATTERNS_MAX: usize = 64;

/// The sources that its columns test for NULL, and so expect to lack points.
pub fn optional_sources(query_body: &str) -> Vec<Pattern> {
    let Some(query) = Query::read(query_body) else {
        return Vec::new();
    };
    let optional = (query.expressions.optional.iter()).filter(|number| **number < query.selected);
    let paths = optional.map(|number| query.expressions.relative[*number].clone());
    joined(&query.prefixes, &Vec::from_iter(paths))
}

/// It can't see through a view.
pub(super) fn footprint_of(query_body: &str, query: Option<&Query<'_>>) -> Footprint {
    let Some(query) = query.filter(|query| !query.expressions.is_ambiguous) else {
        return footprint_of_unreadable(query_body);
    };
    let full = query.expressions.full.iter();
    let sources = joined(&query.prefixes, &query.expressions.relative).into_iter();
    Footprint {
        sources: bounded(sources.chain(full.map(|path| Pattern::of(&path.levels)))),
        targets: bounded(query.written()),
    }
}

impl Query<'_> {
    /// The targets, of which there may be any number.
    pub(super) fn written(&self) -> impl Iterator<Item = Pattern> {
        // A placeholder takes an alias for the source's measurement, or for its whole path.
        let sources = match (self.has_alias && !self.is_by_name(), self.aligns_by_device) {
            (false, _) if self.expressions.full.iter().all(|path| path.is_exact) => {
                joined(&self.prefixes, &self.expressions.relative[..self.selected])
            }
            (true, true) => {
                let prefixes = self.prefixes.iter();
                bounded(prefixes.map(|prefix| join(prefix.levels.iter().map(|l| &**l), ["*"])))
            }
            _ => vec![Pattern::everything()],
        };
        written(&self.targets, sources)
    }
}

fn written(targets: &[Target<'_>], mut sources: Vec<Pattern>) -> impl Iterator<Item = Pattern> {
    let columns = move || {
        (targets.iter()).flat_map(|target| target.measurements.iter().map(move |m| (target, *m)))
    };
    let templates = columns().filter(|(target, name)| target.has_placeholder(name));
    if sources.is_empty() || templates.count() > PATTERNS_MAX {
        sources = vec![Pattern::everything()];
    }
    columns().flat_map(move |(target, measurement)| {
        if !target.has_placeholder(measurement) {
            return target.series(measurement, &[]);
        }
        let mut series = Vec::new();
        for source in &sources {
            let mut levels = Vec::from_iter(source.levels());
            // A final `**` is the measurement alone, or further levels of the device as well.
            if levels.last() == Some(&ANY_LEVELS) {
                series.extend(target.series(measurement, &[&levels[..], &["*"]].concat()));
                levels.pop();
                levels.push("*");
            }
            series.extend(target.series(measurement, &levels));
        }
        series
    })
}

/// It writes to all that looks like an INTO clause, and reads below every other full path. To say
/// `root.**` would make it wait for every other CQ, and every other CQ for it.
fn footprint_of_unreadable(query_body: &str) -> Footprint {
    let (mut tokens, mut targets, mut clauses) = (Tokens::new(query_body), Vec::new(), Vec::new());
    while tokens.peek(0).kind != Kind::End {
        let (start, is_clause) = (tokens.position(), !tokens.peek(1).is("INTO"));
        if tokens.take().is("INTO")
            && is_clause
            && let Some(list) = Target::read_all(&mut tokens)
        {
            targets.extend(list);
            clauses.extend(
                tokens
                    .peek(0)
                    .is("FROM")
                    .then_some(start..tokens.position()),
            );
        }
    }
    tokens.rewind();
    let mut sources = Vec::new();
    while tokens.peek(0).kind != Kind::End {
        let position = tokens.position();
        let clause = clauses.get(clauses.partition_point(|at| at.end <= position));
        let is_root = unquoted(tokens.take().text).eq_ignore_ascii_case("root");
        if is_root && !clause.is_some_and(|at| at.contains(&position)) {
            sources.extend(all_below(&mut tokens));
        }
    }
    Footprint {
        sources: bounded(sources.into_iter()),
        targets: bounded(written(&targets, Vec::new())),
    }
}

/// The path whose `root` has been taken, as far as it is sure to have no wildcard, and all below it.
fn all_below(tokens: &mut Tokens<'_>) -> Vec<Pattern> {
    let mut levels = vec!["root".to_owned()];
    while tokens.peek(0).is(".")
        && matches!(tokens.peek(1).kind, Kind::Word | Kind::QuotedName)
        && !tokens.peek(2).is("*")
    {
        tokens.take();
        levels.push(spell(unquoted(tokens.take().text)));
    }
    if shorten(&mut levels) {
        return vec![Pattern::of(&levels)];
    }
    // Outside FROM, the path is a series itself.
    let series = (levels.len() > 2 && !tokens.peek(0).is(".")).then(|| Pattern::of(&levels));
    levels.push(ANY_LEVELS.to_owned());
    Vec::from_iter(series.into_iter().chain([Pattern::of(&levels)]))
}

fn join<'a>(
    prefix: impl IntoIterator<Item = &'a str>,
    path: impl IntoIterator<Item = &'a str>,
) -> Pattern {
    let mut levels = Vec::from_iter(prefix.into_iter().chain(path));
    shorten(&mut levels);
    Pattern::of(&levels)
}

/// Each path under each prefix.
fn joined(prefixes: &[Path], paths: &[Path]) -> Vec<Pattern> {
    let [prefixes, paths] =
        [prefixes, paths].map(|list| bounded(list.iter().map(|path| Pattern::of(&path.levels))));
    let under =
        |prefix| (paths.iter()).map(move |path| join(Pattern::levels(prefix), path.levels()));
    bounded(prefixes.iter().flat_map(under))
}

/// At most [`PATTERNS_MAX`] patterns that cover all of `patterns`.
fn bounded(patterns: impl Iterator<Item = Pattern>) -> Vec<Pattern> {
    let mut kept: Vec<Pattern> = Vec::new();
    for mut pattern in patterns {
        if kept.iter().any(|other| other.covers(&pattern)) {
            continue;
        }
        if kept.len() == PATTERNS_MAX {
            let merged = kept.iter().map(|other| merge(other, &pattern));
            let narrowness = |p: &Pattern| (p.literal_prefix().len(), p.as_str().len());
            pattern = merged.max_by_key(narrowness).unwrap_or(pattern);
        }
        kept.retain(|other| !pattern.covers(other));
        kept.push(pattern);
    }
    kept.shrink_to_fit();
    kept
}

/// A pattern that covers both.
fn merge(a: &Pattern, b: &Pattern) -> Pattern {
    let (a, b) = (Vec::from_iter(a.levels()), Vec::from_iter(b.levels()));
    let pairs = a.iter().copied().zip(b.iter().copied());
    if a.len() == b.len() {
        return Pattern::of(&Vec::from_iter(pairs.map(|pair| match pair {
            (a, b) if a == b => a,
            (ANY_LEVELS, _) | (_, ANY_LEVELS) => ANY_LEVELS,
            _ => "*",
        })));
    }
    let shared = (pairs.take(a.len().min(b.len()) - 1)).map_while(|(a, b)| (a == b).then_some(a));
    Pattern::of(&Vec::from_iter(shared.chain([ANY_LEVELS])))
}
