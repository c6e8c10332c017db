//! What differs between two statements, apart from their spelling.

use super::lexer::{Kind, Lexeme, Lexer};
use super::options::NAMES;
use super::query::Query;
use super::{Options, Statement, is_same_query};
use crate::calendar::{Precision, SpanLiteral, Timestamp, Zone};
use crate::cq::{Definition, Policy};

/// A client doesn't know the cluster's, in which an integer timestamp counts.
const PRECISIONS: [Precision; 3] = [Precision::Ms, Precision::Us, Precision::Ns];

pub(super) fn is_same_tree_query(a: &str, b: &str) -> bool {
    // Nearly every keyword is a legal name, so only the reader can tell which words are names.
    let names = |text| {
        let query = Query::read(text).filter(|query| !query.expressions.is_ambiguous)?;
        let expressions = query.expressions;
        let paths = [expressions.relative, expressions.full, query.prefixes];
        let paths = Vec::from_iter(paths.into_iter().flatten().map(|path| path.levels));
        let targets = Vec::from_iter(query.targets.iter().flat_map(|target| target.names()));
        Some((paths, targets)).filter(|_| !query.has_alias && !text_has(text, "TAGS"))
    };
    let has_same_names = names(a).is_some_and(|ours| Some(ours) == names(b));
    let (a, b) = (lexemes(a), lexemes(b));
    let is_same = |(a, b): (&Lexeme<'_>, &Lexeme<'_>)| {
        a.text == b.text || (has_same_names && a.kind == Kind::Word && a.is(b.text))
    };
    a.len() == b.len() && a.iter().zip(&b).all(is_same)
}

impl Definition {
    /// Whether both count the points of the same times.
    pub fn has_times_of(&self, other: &Self) -> bool {
        self.time_of_use == other.time_of_use
            && (self.time_of_use.is_none() || self.zone == other.zone)
    }

    /// The time of use is a part of the query.
    pub fn has_query_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.query_body, &other.query_body);
        self.has_times_of(other) && (ours == theirs || is_same_query(ours, theirs))
    }
}

fn text_has(text: &str, word: &str) -> bool {
    lexemes(text).iter().any(|lexeme| lexeme.is(word))
}

/// What the lexer can't take counts as one.
pub(super) fn lexemes(text: &str) -> Vec<Lexeme<'_>> {
    let mut lexer = Lexer::new(text, 0..text.len());
    let next = || lexer.take().ok().filter(|lexeme| lexeme.kind != Kind::End);
    let mut all = Vec::from_iter(std::iter::from_fn(next));
    all.push(Lexeme {
        kind: Kind::End,
        text: lexer.rest(),
        start: lexer.offset(),
    });
    all
}

impl Statement {
    /// What would change if this statement, with `options`, replaced `old`. One line each.
    pub fn differences(&self, options: &Options, old: &Self) -> Vec<String> {
        let load = |options: &Options| Zone::load(options.zone.as_deref()?).ok();
        let old_zone = load(old.options());
        let zone = load(options).or(old_zone.clone()).unwrap_or_else(Zone::utc);
        let zones = [old_zone.unwrap_or(zone.clone()), zone];
        let mut lines = Vec::new();
        let mut compare = |name: &str, [was, is]: [Option<String>; 2]| {
            if was != is {
                let [was, is] = [was, is].map(|value| value.unwrap_or_else(|| "none".to_owned()));
                lines.push(format!("{name}: {was} -> {is}"));
            }
        };
        let both = [old, self];
        compare("EVERY", both.map(|one| one.every().map(length)));
        if !has_same_boundary(both, &zones) {
            compare("BOUNDARY", both.map(Self::boundary_text));
        }
        let ranges = both.map(Self::range_text);
        if both
            .iter()
            .zip(&ranges)
            .any(|(one, range)| *range != one.every().map(length))
        {
            compare("RANGE", ranges);
        }
        compare(
            "TIMEOUT POLICY",
            both.map(|one| match one.policy {
                Policy::Blocked => Some("BLOCKED".to_owned()),
                Policy::Discard => Some("DISCARD".to_owned()),
            }),
        );
        compare(
            "zone",
            zones.each_ref().map(|zone| Some(zone.id().to_owned())),
        );
        let sorted = |options: &Options| {
            let mut options = options.clone();
            options.after.iter_mut().for_each(|ids| ids.sort());
            options.written()
        };
        let written = [old.options(), options].map(sorted);
        let has_same = |time: fn(&Options) -> &Option<String>| {
            has_same_time([old.options(), options].map(time), &zones)
        };
        for name in NAMES.into_iter().filter(|name| *name != "zone") {
            let is_same = match name {
                "since" => has_same(|options| &options.since),
                "effective" => has_same(|options| &options.effective),
                _ => false,
            };
            if !is_same {
                let value = |all: &Vec<(&str, String)>| {
                    Some(all.iter().find(|(one, _)| *one == name)?.1.clone())
                };
                compare(name, written.each_ref().map(value));
            }
        }
        if !is_same_query(old.query_body(), self.query_body()) {
            compare(
                "query",
                both.map(|one| Some(super::comments::one_line(one.query_body()))),
            );
        }
        let has_same_query = is_same_query(old.query_body(), self.query_body())
            && old.options().time_of_use == options.time_of_use;
        if let Some(time) = options
            .effective
            .as_ref()
            .filter(|_| !has_same_query && has_same(|options| &options.effective))
        {
            lines.push(format!(
                "effective stays {time}, so the periods since then get the new query"
            ));
        }
        lines
    }

    fn boundary_text(&self) -> Option<String> {
        let boundary = self.resample.boundary.as_ref()?;
        Some(self.blanked[boundary.at.clone()].to_owned())
    }

    fn range_text(&self) -> Option<String> {
        let start = length(self.resample.start_offset.as_ref().or(self.every())?);
        Some(match self.resample.end_offset.as_ref().map(length) {
            Some(end) if end != "0s" => format!("{start}, {end}"),
            _ => start,
        })
    }
}

fn length(literal: &SpanLiteral) -> String {
    let show = |precision| {
        Some(
            literal
                .value(false, precision)
                .ok()?
                .display(precision)
                .to_string(),
        )
    };
    (PRECISIONS.into_iter().rev().find_map(show)).unwrap_or_default()
}

/// `now()` is whenever the CQ was created.
fn has_same_boundary([old, new]: [&Statement; 2], zones: &[Zone; 2]) -> bool {
    let Some((was, is)) = (old.resample.boundary.as_ref()).zip(new.resample.boundary.as_ref())
    else {
        return false;
    };
    is.is_now()
        || PRECISIONS.into_iter().any(|precision| {
            let was = was.value(&zones[0], precision);
            was.is_some() && was == is.value(&zones[1], precision)
        })
}

fn has_same_time([was, is]: [&Option<String>; 2], zones: &[Zone; 2]) -> bool {
    let Some((was, is)) = was.as_ref().zip(is.as_ref()) else {
        return false;
    };
    PRECISIONS.into_iter().any(|precision| {
        let was = zones[0].parse_flag_time(was, precision, Timestamp(0));
        was.is_ok_and(|was| zones[1].parse_flag_time(is, precision, was) == Ok(was))
    })
}
