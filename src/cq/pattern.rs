//! Patterns of series, such as `root.db.*.power`.

use std::fmt;

use super::table_series::{ANY_DATABASE, TableName, Tags};

/// One level or more.
pub(crate) const ANY_LEVELS: &str = "**";

/// A set of series, down to the measurement.
///
/// It is spelled as IoTDB prints a path: a name has back quotes only if it needs them. Outside
/// back quotes, `*` is any text within a level.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pattern(Box<str>);

/// The series that a query may read and write. Neither list misses any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub sources: Vec<Pattern>,
    pub targets: Vec<Pattern>,
}

impl Footprint {
    /// Whether its query may read what the other writes.
    pub fn reads(&self, other: &Self) -> bool {
        (self.sources.iter()).any(|source| other.targets.iter().any(|one| source.overlaps(one)))
    }

    pub fn reads_from(&self, series: &Pattern) -> bool {
        self.sources.iter().any(|source| source.overlaps(series))
    }

    /// Its targets that have nothing in common with these.
    pub fn targets_outside(&self, others: &[Pattern]) -> Vec<Pattern> {
        let is_outside = |own: &&Pattern| !others.iter().any(|other| other.overlaps(own));
        self.targets.iter().filter(is_outside).cloned().collect()
    }

    /// The devices of its sources, sorted.
    pub fn devices(&self) -> Vec<String> {
        let mut devices = Vec::from_iter(self.sources.iter().map(|one| one.split_last().0));
        devices.sort_unstable();
        devices.dedup();
        devices.into_iter().map(str::to_owned).collect()
    }

    /// Whether it writes all of a target that another query has written from `devices`. With
    /// placeholders, one pattern stands for other series if the devices are others.
    pub fn takes_over(&self, target: &Pattern, devices: &[String]) -> bool {
        let is_read = |device: &String| self.sources.iter().any(|one| one.split_last().0 == device);
        (target.is_literal() && self.targets.contains(target))
            || (self.targets.iter().any(|own| own.covers(target)) && devices.iter().all(is_read))
    }
}

impl Pattern {
    /// Joins levels that are spelled as IoTDB prints them.
    pub(crate) fn of(levels: &[impl AsRef<str>]) -> Self {
        let levels = Vec::from_iter(levels.iter().map(AsRef::as_ref));
        Self(levels.join(".").into())
    }

    /// `root.**`.
    pub fn everything() -> Self {
        Self::of(&["root", ANY_LEVELS])
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its levels, with their back quotes.
    pub fn levels(&self) -> impl Iterator<Item = &str> + Clone {
        Levels::of(&self.0)
    }

    /// Whether some series may match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        overlap(&self.0, &other.0)
    }

    /// Whether every series of `other` is certain to match this one.
    pub fn covers(&self, other: &Self) -> bool {
        cover(&self.0, &other.0)
    }

    /// The levels before the first wildcard; the whole path if there is none.
    pub fn literal_prefix(&self) -> &str {
        let literal = self.levels().take_while(|level| !is_wildcard(level));
        let length: usize = literal.map(|level| level.len() + 1).sum();
        &self.0[..length.saturating_sub(1)]
    }

    /// The device and the measurement.
    pub fn split_last(&self) -> (&str, &str) {
        let last = Levels::of(&self.0).next_back().unwrap_or_default();
        let device = &self.0[..self.0.len() - last.len()];
        (device.strip_suffix('.').unwrap_or(device), last)
    }

    /// For a statement. In back quotes, a name such as `region` or `count` is no keyword.
    pub fn quoted(path: &str) -> String {
        let quote = |(place, level): (usize, &str)| match (place == 0 && level == "root")
            || level.starts_with('`')
            || is_wildcard(level)
        {
            true => level.to_owned(),
            false => format!("`{level}`"),
        };
        Vec::from_iter(Levels::of(path).enumerate().map(quote)).join(".")
    }

    /// Whether a query with this target writes all of it, as far as it has the points.
    pub fn is_certain(&self) -> bool {
        self.is_literal() || TableName::of(&self.0).is_some()
    }

    /// Whether it is one series.
    pub fn is_literal(&self) -> bool {
        !self.levels().any(is_wildcard)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Splits a path at the dots that are outside back quotes.
#[derive(Clone)]
pub(super) struct Levels<'a>(Option<&'a str>);

impl<'a> Levels<'a> {
    pub fn of(path: &'a str) -> Self {
        Self(Some(path))
    }

    fn cut(&mut self, dot: Option<usize>) -> Option<(&'a str, Option<&'a str>)> {
        let path = self.0.take()?;
        Some(dot.map_or((path, None), |dot| (&path[..dot], Some(&path[dot + 1..]))))
    }
}

/// Finds a dot outside back quotes, when it is given each byte from either end of a path.
fn separator() -> impl FnMut(u8) -> bool {
    let mut quoted = false;
    move |byte| {
        quoted ^= byte == b'`';
        byte == b'.' && !quoted
    }
}

impl<'a> Iterator for Levels<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (first, rest) = self.cut(self.0?.bytes().position(separator()))?;
        self.0 = rest;
        Some(first)
    }
}

impl DoubleEndedIterator for Levels<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        let (before, last) = self.cut(self.0?.bytes().rposition(separator()))?;
        self.0 = last.and(Some(before));
        last.or(Some(before))
    }
}

pub(crate) fn is_wildcard(level: &str) -> bool {
    !level.starts_with('`') && level.contains('*')
}

pub(super) fn overlap(a: &str, b: &str) -> bool {
    let (a, b) = (Levels::of(a), Levels::of(b));
    // Most pairs differ early.
    if !ends_overlap(a.clone(), b.clone()) {
        return false;
    }
    let is_elastic = |levels: &Levels<'_>| levels.clone().any(|level| level == ANY_LEVELS);
    match (is_elastic(&a), is_elastic(&b)) {
        // Each one's `**` can take whatever the other has in the middle.
        (true, true) => ends_overlap(a.rev(), b.rev()),
        (true, false) => align(a, b, levels_overlap),
        (false, _) => align(b, a, levels_overlap),
    }
}

pub(super) fn cover(wide: &str, narrow: &str) -> bool {
    align(Levels::of(wide), Levels::of(narrow), |wide, narrow| {
        narrow != ANY_LEVELS && level_covers(wide, narrow)
    })
}

/// Whether the levels agree up to the first `**` of either.
fn ends_overlap<'a>(a: impl Iterator<Item = &'a str>, b: impl Iterator<Item = &'a str>) -> bool {
    (a.zip(b))
        .take_while(|&(a, b)| a != ANY_LEVELS && b != ANY_LEVELS)
        .all(|(a, b)| levels_overlap(a, b))
}

/// Whether each level of `pattern` fits the next of `path`, where `**` takes one or more.
fn align<'a>(mut pattern: Levels<'a>, mut path: Levels<'a>, fits: fn(&str, &str) -> bool) -> bool {
    // Where both were after the latest `**`.
    let mut resume = None;
    loop {
        match (pattern.next(), path.next()) {
            (None, None) => return true,
            (Some(ANY_LEVELS), Some(_)) => resume = Some((pattern.clone(), path.clone())),
            (Some(wanted), Some(level)) if fits(wanted, level) => {}
            _ => {
                let Some((after, untaken)) = &mut resume else {
                    return false;
                };
                if untaken.next().is_none() {
                    return false;
                }
                (pattern, path) = (after.clone(), untaken.clone());
            }
        }
    }
}

/// A DataNode matches a wildcard against a name with its back quotes.
fn level_covers(wide: &str, narrow: &str) -> bool {
    if let Some(wide) = Tags::read(wide) {
        return Tags::read(narrow).is_some_and(|narrow| wide.covers(&narrow));
    } else if wide == ANY_DATABASE {
        return narrow != "root";
    } else if !is_wildcard(wide) {
        return wide == narrow;
    }
    matches_stars(wide, narrow)
}

/// Each `*` is any text.
pub(crate) fn matches_stars(wide: &str, narrow: &str) -> bool {
    if !wide.contains('*') {
        return wide == narrow;
    }
    let mut pieces = wide.split('*');
    let (head, tail) = (pieces.next(), pieces.next_back());
    let middle = head.and_then(|head| narrow.strip_prefix(head)?.strip_suffix(tail?));
    (middle.and_then(|middle| pieces.try_fold(middle, |rest, p| Some(rest.split_once(p)?.1))))
        .is_some()
}

/// Back quotes are not trusted to keep two levels apart.
fn levels_overlap(a: &str, b: &str) -> bool {
    if let Some((a, b)) = Tags::read(a).and_then(|a| Some((a, Tags::read(b)?))) {
        return a.overlaps(&b);
    }
    let (bare_a, bare_b) = (a.trim_matches('`'), b.trim_matches('`'));
    match (is_wildcard(a), is_wildcard(b)) {
        (false, false) => bare_a == bare_b,
        (true, false) => level_covers(a, bare_b),
        (false, true) => level_covers(b, bare_a),
        (true, true) => {
            let agree = |(a, b): (u8, u8)| a == b;
            let literal = |&(a, b): &(u8, u8)| a != b'*' && b != b'*';
            let (heads, tails) = (
                a.bytes().zip(b.bytes()),
                a.bytes().rev().zip(b.bytes().rev()),
            );
            heads.take_while(literal).all(agree) && tails.take_while(literal).all(agree)
        }
    }
}
