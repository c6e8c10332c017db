//! The INTO clause, and the series that its placeholders stand for.

use super::lexer::{Kind, is_id_char};
use super::path::{PATH_BYTES_MAX, shorten, spell, unquoted};
use super::tokens::Tokens;
use crate::cq::{ANY_LEVELS, Pattern, is_wildcard};

/// The source's levels from this one on, or its measurement.
pub(super) const SAME: &str = "::";

/// A device and its measurements, as they were typed.
#[derive(Debug)]
pub(super) struct Target<'a> {
    pub device: Vec<&'a str>,
    pub measurements: Vec<&'a str>,
}

impl<'a> Target<'a> {
    /// Reads the list after the word INTO.
    pub fn read_all(tokens: &mut Tokens<'a>) -> Option<Vec<Self>> {
        let mut targets = Vec::new();
        while targets.is_empty() || tokens.accept(",") {
            if !tokens.peek(1).is_any(&[".", "("]) {
                tokens.accept("ALIGNED");
            }
            let mut device = names(tokens, ".")?;
            shorten(&mut device);
            tokens.expect("(")?;
            let measurements = names(tokens, ",")?;
            tokens.expect(")")?;
            targets.push(Self {
                device,
                measurements,
            });
        }
        Some(targets)
    }

    /// Without the first level, which is `root` in any letter case.
    pub fn names(&self) -> Vec<&'a str> {
        [&self.device[1..], &self.measurements].concat()
    }

    /// Whether the series of `measurement` depends on the source.
    pub fn has_placeholder(&self, measurement: &str) -> bool {
        self.has_device_placeholder() || is_placeholder(measurement)
    }

    pub fn has_device_placeholder(&self) -> bool {
        self.device.iter().copied().any(is_placeholder)
    }

    pub fn has_measurement_placeholder(&self) -> bool {
        self.measurements.iter().copied().any(is_placeholder)
    }

    /// What is written to `measurement` for the series that match `source`, whose last level is
    /// not `**`. A DataNode can't write to a path that doesn't begin with `root`.
    pub fn series(&self, measurement: &str, source: &[&str]) -> Vec<Pattern> {
        let (source_measurement, source_device) = source.split_last().unwrap_or((&"*", &[]));
        let mut device = Vec::new();
        let mut may_be_deeper = false;
        for (index, &name) in self.device.iter().enumerate() {
            if name != SAME {
                device.push(expand(name, source_device));
                continue;
            }
            let (before, rest) = source_device.split_at(index.min(source_device.len()));
            may_be_deeper = before.contains(&ANY_LEVELS);
            if !may_be_deeper {
                device.extend(rest.iter().map(|&level| level.to_owned()));
            }
            break;
        }
        match device.first_mut() {
            Some(root) if root.eq_ignore_ascii_case("root") => root.make_ascii_lowercase(),
            _ => return Vec::new(),
        }
        let measurement = match measurement {
            SAME => (*source_measurement).to_owned(),
            name => expand(name, source),
        };
        let middles = [None, Some(ANY_LEVELS)];
        let middles = middles.iter().take(if may_be_deeper { 2 } else { 1 });
        let series = middles.map(|middle| {
            let device = device.iter().map(String::as_str);
            let mut levels = Vec::from_iter(device.chain(*middle).chain([&*measurement]));
            shorten(&mut levels);
            Pattern::of(&levels)
        });
        series.collect()
    }
}

fn is_placeholder(name: &str) -> bool {
    name == SAME || name.contains("${")
}

fn names<'a>(tokens: &mut Tokens<'a>, separator: &str) -> Option<Vec<&'a str>> {
    let mut names = Vec::new();
    while names.is_empty() || tokens.accept(separator) {
        let name = tokens.take_if(|next| matches!(next.kind, Kind::Word | Kind::QuotedName))?;
        names.push(name.text);
    }
    Some(names)
}

/// The level that `template` becomes once each `${n}` is level n of the source.
fn expand(template: &str, source: &[&str]) -> String {
    if template == ANY_LEVELS {
        return template.to_owned();
    }
    let known = source.split(|level| *level == ANY_LEVELS).next();
    let level = |n: &str| known?.get(n.parse::<usize>().ok()?).copied();
    let mut pieces = unquoted(template).split("${");
    let mut name = pieces.next().unwrap_or_default().to_owned();
    let mut has_wildcard = false;
    for piece in pieces {
        let Some((n, after)) = piece.split_once('}') else {
            return "*".to_owned();
        };
        let level = level(n).unwrap_or("*");
        if template.len() == "${}".len() + n.len() && !level.contains('$') {
            return level.to_owned();
        }
        has_wildcard |= is_wildcard(level);
        // Back quotes within a name, or around a wildcard, have no spelling as a pattern.
        let is_quoted = level.starts_with('`') || (has_wildcard && template.starts_with('`'));
        if is_quoted || name.len() > PATH_BYTES_MAX {
            return "*".to_owned();
        }
        name.extend([level, after]);
    }
    if !has_wildcard {
        return spell(&name);
    }
    while name.contains(ANY_LEVELS) {
        name = name.replace(ANY_LEVELS, "*");
    }
    let is_pattern = name.chars().all(|c| c == '*' || is_id_char(c));
    if is_pattern { name } else { "*".to_owned() }
}
