//! A query for only some of its devices.

use super::into::Target;
use super::path::tree_pattern;
use super::query::Query;
use super::restricted;
use crate::calendar::excerpt;
use crate::cq::{ANY_LEVELS, Call, Pattern, Tags, is_wildcard};

/// The most paths after ONLY.
pub(super) const ONLY_MAX: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OnlyError {
    #[error(
        "{0} is not the full path of a device, such as root.db.meter1, or a tag, as in meter=m1"
    )]
    Path(String),
    #[error("ONLY takes {ONLY_MAX} paths at most; a wildcard can stand for more")]
    TooMany,
    #[error("it reads none of those devices, but {0}")]
    NoMatch(String),
    #[error("cq-shim can't tell which of the devices in {0} it reads; name each level")]
    Unclear(Pattern),
    #[error(
        "its devices can't be taken one by one: that needs ALIGN BY DEVICE or a plain copy, and a \
         placeholder such as ${{2}} in INTO"
    )]
    Inseparable,
    #[error("its target has no tag {0}")]
    NoTag(String),
}

/// The paths as a user has typed them.
pub fn read_only(paths: &[String]) -> Result<Vec<Pattern>, OnlyError> {
    if paths.len() > ONLY_MAX {
        return Err(OnlyError::TooMany);
    }
    let read = |path: &String| {
        let tags = || Some(Pattern::of(&[read_tags(path.trim())?.to_string()]));
        (tree_pattern(path.trim()).ok().or_else(tags)).ok_or_else(|| OnlyError::Path(excerpt(path)))
    };
    paths.iter().map(read).collect()
}

/// `meter=m1`, `meter = 'm 1'`, `meter=NULL`, or several as a series' name has them: `{meter=m1,site=a}`.
fn read_tags(text: &str) -> Option<Tags> {
    let one = || {
        let (tag, value) = text.split_once('=')?;
        let inside = |text: &str, quote: &str| {
            let inside = text
                .strip_prefix(quote)
                .and_then(|rest| rest.strip_suffix(quote));
            inside.map_or(text.to_owned(), |inside| {
                inside.replace(&quote.repeat(2), quote)
            })
        };
        let value = Some(value.trim()).filter(|value| !value.eq_ignore_ascii_case("NULL"));
        Some(
            [(
                inside(tag.trim(), "\"").to_lowercase(),
                value.map(|value| inside(value, "'")),
            )]
            .into(),
        )
    };
    let values = Tags::read(text).map(|tags| tags.values).or_else(one)?;
    Some(Tags {
        values,
        is_open: true,
    })
    .filter(|tags| !tags.values.is_empty())
}

/// Whether it has ALIGN BY DEVICE, and each device's rows are the same without the others.
pub fn is_by_device(query_body: &str) -> bool {
    Query::read(query_body).is_some_and(|query| query.aligns_by_device && query.is_separable())
}

impl Call {
    /// A request for some devices is refused if a query can't be restricted to them. So one that
    /// can't be by now is a replacement, which needs all of its devices anyway.
    pub fn restricted_to(mut self, only: &[Pattern]) -> Self {
        if !only.is_empty()
            && let Ok(query_body) = restricted(&self.query_body, only)
        {
            self.query_body = query_body;
        }
        self
    }
}

/// The devices from which a query writes `device`, or more where INTO doesn't tell.
pub fn devices_behind(query_body: &str, device: &Pattern) -> Vec<Pattern> {
    Query::read(query_body).map_or_else(Vec::new, |query| query.devices_behind(device))
}

/// `prefix` with the levels that the placeholders of `target` must have had to give `device`.
fn fill_in(prefix: &Pattern, target: &Target<'_>, device: &Pattern) -> Option<Pattern> {
    let (mut levels, given) = (
        Vec::from_iter(prefix.levels()),
        Vec::from_iter(device.levels()),
    );
    if given.contains(&ANY_LEVELS) {
        return Some(prefix.clone());
    } else if let Some(same) = target.device.iter().position(|name| *name == "::") {
        let head = levels
            .iter()
            .take(same)
            .take_while(|one| **one != ANY_LEVELS);
        let all = Vec::from_iter(head.chain(given.iter().skip(same)));
        return Some(if all.len() == given.len() {
            Pattern::of(&all)
        } else {
            prefix.clone()
        });
    }
    let known = levels.iter().take_while(|one| **one != ANY_LEVELS).count();
    for (name, level) in target.device.iter().zip(given) {
        let number =
            (name.strip_prefix("${")).and_then(|rest| rest.strip_suffix('}')?.parse().ok());
        if let Some(number) = number.filter(|number: &usize| *number < known) {
            levels[number] = narrower(levels[number], level)?;
        }
    }
    Some(Pattern::of(&levels))
}

/// Of two levels, the one that the other covers.
fn narrower<'a>(a: &'a str, b: &'a str) -> Option<&'a str> {
    let covers = |wide: &str, narrow: &str| Pattern::of(&[wide]).covers(&Pattern::of(&[narrow]));
    (covers(a, b).then_some(b)).or(covers(b, a).then_some(a))
}

/// The devices that two overlapping patterns share, if one pattern can say that.
fn shared(a: &Pattern, b: &Pattern) -> Option<Pattern> {
    if let Some((_, narrow)) = [(a, b), (b, a)].into_iter().find(|(a, b)| a.covers(b)) {
        return Some(narrow.clone());
    }
    let (mut a, mut b) = (Vec::from_iter(a.levels()), Vec::from_iter(b.levels()));
    let length = a.len().max(b.len());
    for levels in [&mut a, &mut b] {
        if levels.last() == Some(&ANY_LEVELS) {
            levels.pop();
            levels.resize(length, "*");
        }
    }
    let is_rigid = a.len() == b.len() && !a.contains(&ANY_LEVELS) && !b.contains(&ANY_LEVELS);
    let levels: Option<Vec<_>> = a.iter().zip(b).map(|(a, b)| narrower(a, b)).collect();
    levels
        .filter(|_| is_rigid)
        .map(|levels| Pattern::of(&levels))
}

impl Query<'_> {
    fn devices(&self) -> impl Iterator<Item = Pattern> {
        self.prefixes.iter().map(|one| Pattern::of(&one.levels))
    }

    pub(super) fn devices_behind(&self, device: &Pattern) -> Vec<Pattern> {
        let is_it = |target: Pattern| Pattern::of(&[target.split_last().0]).overlaps(device);
        let behind = |prefix: Pattern| match self.is_separable() {
            true => fill_in(&prefix, &self.targets[0], device),
            false => Some(prefix),
        };
        match self.written().any(is_it) {
            true => self.devices().filter_map(behind).collect(),
            false => Vec::new(),
        }
    }

    pub(super) fn is_separable(&self) -> bool {
        let expressions = &self.expressions;
        let names_measurements = expressions.full.is_empty()
            && (expressions.relative.iter())
                .all(|path| matches!(&path.levels[..], [only] if only != ANY_LEVELS));
        // Aligned by time, one device's points decide on the rows of all.
        let are_apart = match self.aligns_by_device {
            true => !self.fills_from_neighbours,
            false => self.only_copies && self.conditions.is_empty() && !self.has_fill,
        };
        matches!(&self.targets[..], [only] if only.has_device_placeholder())
            && names_measurements
            && are_apart
            && self.prefixes.iter().all(|prefix| prefix.is_exact)
            && !(expressions.is_ambiguous || self.limits_rows || self.limits_series)
    }

    pub(super) fn narrowed(&self, only: &[Pattern]) -> Result<Vec<Pattern>, OnlyError> {
        let (all, mut left) = (Vec::from_iter(self.devices()), Vec::new());
        for prefix in &all {
            for path in only {
                // A series stands for its device.
                let device = Pattern::of(&[path.split_last().0]);
                let is_series = !is_wildcard(path.split_last().1)
                    && !prefix.overlaps(path)
                    && (self.selected_paths().iter()).any(|one| {
                        Pattern::of(&one.levels).overlaps(&Pattern::of(&[path.split_last().1]))
                    });
                let path = if is_series { &device } else { path };
                if prefix.overlaps(path) {
                    left.push(
                        shared(prefix, path).ok_or_else(|| OnlyError::Unclear(path.clone()))?,
                    );
                }
            }
        }
        left.sort();
        left.dedup();
        // A DataNode would give a device twice.
        let wide = Vec::from_iter(left.iter().filter(|one| !one.is_literal()).cloned());
        left.retain(|one| !wide.iter().any(|other| other != one && other.covers(one)));
        let is_whole = || {
            all.iter()
                .all(|one| left.iter().any(|other| other.covers(one)))
        };
        if left.is_empty() {
            let list = Vec::from_iter(all.iter().map(Pattern::as_str)).join(", ");
            Err(OnlyError::NoMatch(excerpt(&list)))
        } else if self.is_separable() || is_whole() {
            Ok(left)
        } else {
            Err(OnlyError::Inseparable)
        }
    }
}
