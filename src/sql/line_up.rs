//! Tells from their names whether a list of targets still belongs to its sources.

use std::collections::BTreeSet;

use super::lexer::Kind;
use super::path::unquoted;
use super::tokens::Tokens;

/// How many doubtful targets are compared with every source.
const DOUBTS_MAX: usize = 64;
/// A name of more words than this is not looked for in a target.
const NAME_WORDS_MAX: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{from:.200} would be written to {to:.200}")]
pub struct Misplaced {
    from: String,
    to: String,
}

/// The words of a level in small letters: `North_2` has `north` and `2`.
type Name = Vec<String>;

/// The first of some pairs of source and target whose target is named for another source.
pub(super) fn find_misplaced(pairs: &[(&str, &str)]) -> Option<Misplaced> {
    let (sources, named) = telling_names(pairs);
    let is_named_for = |target: usize, source: &BTreeSet<Name>| named[target].is_subset(source);
    let doubts = (0..pairs.len()).filter(|&place| !is_named_for(place, &sources[place]));
    let swapped = (doubts.take(DOUBTS_MAX))
        .find(|&place| sources.iter().any(|source| is_named_for(place, source)));
    let place = swapped.or_else(|| left_over(pairs, &named))?;
    Some(Misplaced {
        from: pairs[place].0.to_owned(),
        to: pairs[place].1.to_owned(),
    })
}

/// Whether each target has a name that tells its source from the others.
pub(super) fn are_all_named(pairs: &[(&str, &str)]) -> bool {
    telling_names(pairs).1.iter().all(|names| !names.is_empty())
}

/// The names that tell each source from others, and those of them that each target has.
fn telling_names(pairs: &[(&str, &str)]) -> (Vec<BTreeSet<Name>>, Vec<BTreeSet<Name>>) {
    let sources = pairs.iter().map(|(source, _)| levels(source).collect());
    let sources = without_shared(sources.collect());
    let all = BTreeSet::from_iter(sources.iter().flatten().map(Vec::as_slice));
    let named = pairs.iter().map(|(_, target)| {
        let mut found = BTreeSet::new();
        for level in levels(target) {
            // `line_2` is named for the source `line_2`, and not for `line` as well.
            let mut rest = &level[..];
            while !rest.is_empty() {
                let mut lengths = (1..=NAME_WORDS_MAX.min(rest.len())).rev();
                let length = lengths.find(|&length| all.contains(&rest[..length]));
                found.extend(length.map(|length| rest[..length].to_vec()));
                rest = &rest[length.unwrap_or(1)..];
            }
        }
        found
    });
    let named = without_shared(named.collect());
    (sources, named)
}

/// A target that is named as most others are, but for a source that is gone.
fn left_over(pairs: &[(&str, &str)], named: &[BTreeSet<Name>]) -> Option<usize> {
    let (known, unknown): (Vec<_>, Vec<_>) =
        (0..pairs.len()).partition(|&place| !named[place].is_empty());
    let model = *known.first().filter(|_| known.len() >= unknown.len())?;
    let words = |place: usize| Vec::from_iter(levels(pairs[place].1).flatten());
    let (theirs, name) = (words(model), named[model].first()?);
    let at = theirs.windows(name.len()).rposition(|part| part == name)?;
    let (before, after) = (&theirs[..at], &theirs[at + name.len()..]);
    unknown.into_iter().find(|&place| {
        let ours = words(place);
        ours.len() == theirs.len() && ours.starts_with(before) && ours.ends_with(after)
    })
}

fn without_shared(mut sets: Vec<BTreeSet<Name>>) -> Vec<BTreeSet<Name>> {
    let mut shared = sets.first().cloned().unwrap_or_default();
    shared.retain(|name| sets.iter().all(|set| set.contains(name)));
    for set in &mut sets {
        set.retain(|name| !shared.contains(name));
    }
    sets
}

/// The levels of the paths in a text, which may also have functions.
fn levels(text: &str) -> impl Iterator<Item = Name> {
    let mut tokens = Tokens::new(text);
    let names = std::iter::from_fn(move || {
        let (name, next) = (tokens.take(), tokens.peek(0));
        let is_level = matches!(name.kind, Kind::Word | Kind::QuotedName) && !next.is("(");
        (name.kind != Kind::End).then(|| is_level.then_some(unquoted(name.text)))
    });
    let words = |level: &str| {
        let words = level.split(|c: char| !c.is_alphanumeric());
        Name::from_iter(words.filter(|word| !word.is_empty()).map(str::to_lowercase))
    };
    names.flatten().map(words).filter(|name| !name.is_empty())
}
