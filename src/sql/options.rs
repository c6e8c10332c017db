//! The options of `WITH (…)` and `ALTER CQ … SET (…)`, and the times in them.

use std::fmt;

use super::lexer::{Kind, Lexer};
use super::{ReadError, id, quote_id};
use crate::calendar::{self, Precision, Span, Timestamp, Zone, parse_fixed_duration};
use crate::cq::AFTER_MAX;

const NAMES: [&str; 7] = [
    "zone",
    "delay",
    "refresh",
    "recheck",
    "after",
    "since",
    "cross_grid",
];

/// Options as they were written, with the values of the engine's requests. `None` is an option
/// that was not named; `= DEFAULT` gives 0, or an empty text or list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// A Java id that loads.
    pub zone: Option<String>,
    pub delay_ms: Option<u64>,
    pub refresh_ms: Option<u64>,
    /// A duration, in its shortest spelling.
    pub recheck: Option<String>,
    pub after: Option<Vec<String>>,
    /// Comes with `after`: false for `NONE` and `ONLY (…)`.
    pub infer: Option<bool>,
    /// To be read in the CQ's zone.
    pub since: Option<String>,
    /// It is a part of the statement, so a replacement that doesn't name it lacks it.
    pub crosses_grid: bool,
}

/// The clause that a list of options belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Clause {
    With,
    Set,
    /// Names without values.
    Reset,
}

impl Options {
    /// Reads the list with its brackets.
    pub(super) fn read(lexer: &mut Lexer<'_>, clause: Clause) -> Result<Self, ReadError> {
        let (mut options, mut named) = (Self::default(), Vec::new());
        lexer.expect("(")?;
        while named.is_empty() || lexer.accept(",")? {
            let word = lexer.peek()?;
            let Some(name) = NAMES.into_iter().find(|name| word.is(name)) else {
                return Err(lexer.expected(match clause {
                    Clause::With => "zone, delay, refresh, recheck, after, since or cross_grid",
                    _ => "delay, refresh, recheck, after or since",
                }));
            };
            if named.contains(&name) {
                return Err(lexer.error_at(word.start, format!("{name} is given twice")));
            }
            if name == "zone" && clause != Clause::With {
                let problem = "the zone is a part of the schedule: change it with \
                               CREATE OR REPLACE CQ … WITH (zone = '…')";
                return Err(lexer.error_at(word.start, problem));
            }
            if name == "cross_grid" && clause != Clause::With {
                let problem = "cross_grid is a part of the statement: change it with \
                               CREATE OR REPLACE CQ … WITH (cross_grid = true)";
                return Err(lexer.error_at(word.start, problem));
            }
            named.push(name);
            lexer.take()?;
            let is_unset = clause == Clause::Reset || {
                lexer.expect("=")?;
                lexer.accept("DEFAULT")? || lexer.accept("NULL")?
            };
            match is_unset {
                true => options.unset(name),
                false => options.read_value(name, lexer)?,
            }
        }
        if !lexer.accept(")")? {
            return Err(lexer.expected("a comma or )"));
        }
        Ok(options)
    }

    fn unset(&mut self, name: &str) {
        match name {
            "zone" | "cross_grid" => {}
            "delay" => self.delay_ms = Some(0),
            "refresh" => self.refresh_ms = Some(0),
            "recheck" => self.recheck = Some(String::new()),
            "after" => (self.after, self.infer) = (Some(Vec::new()), Some(true)),
            _ => self.since = Some(String::new()),
        }
    }

    fn read_value(&mut self, name: &str, lexer: &mut Lexer<'_>) -> Result<(), ReadError> {
        let start = lexer.peek()?.start;
        match name {
            "zone" => {
                let id = read_text(lexer, "a time zone such as 'Europe/Berlin'")?;
                let zone =
                    Zone::load_typed(&id).map_err(|e| lexer.error_at(start, e.to_string()))?;
                self.zone = Some(zone.id().to_owned());
            }
            "delay" => self.delay_ms = Some(read_ms(lexer)?),
            "refresh" => self.refresh_ms = Some(read_ms(lexer)?),
            "recheck" => {
                let horizon = match read_text(lexer, "a duration such as 3mo")? {
                    zero if zero == "0" => Ok(Span::ZERO),
                    text => Span::parse(text.trim(), Precision::Ms),
                };
                self.recheck = Some(
                    match horizon.map_err(|e| lexer.error_at(start, e.to_string()))? {
                        Span::ZERO => String::new(),
                        horizon => horizon.display(Precision::Ms).to_string(),
                    },
                );
            }
            "after" => {
                let (ids, infer) = read_after(lexer)?;
                (self.after, self.infer) = (Some(ids), Some(infer));
            }
            "cross_grid" => {
                self.crosses_grid = lexer.accept("TRUE")?;
                if !self.crosses_grid && !lexer.accept("FALSE")? {
                    return Err(lexer.expected("true or false"));
                }
            }
            _ => self.since = Some(read_time(lexer)?),
        }
        Ok(())
    }

    /// The `WITH` clause that also unsets every option that has its default.
    pub fn in_full(&self) -> String {
        let written = self.written();
        let pairs = NAMES.map(|name| match written.iter().find(|(one, _)| *one == name) {
            Some((_, value)) => format!("{name} = {value}"),
            None => format!("{name} = DEFAULT"),
        });
        format!("WITH ({})", pairs.join(", "))
    }

    /// Each option that has another value than its default, as `WITH` spells it.
    pub fn written(&self) -> Vec<(&'static str, String)> {
        let text = |text: &Option<String>| {
            let text = text.as_ref().filter(|text| !text.is_empty())?;
            Some(format!("'{}'", text.replace('\'', "''")))
        };
        let duration = |ms: Option<u64>| {
            let ticks = ms.filter(|ms| *ms > 0)?.try_into().unwrap_or(i64::MAX);
            Some(Span::fixed(ticks).display(Precision::Ms).to_string())
        };
        let ids = Vec::from_iter(self.after.iter().flatten().map(|id| quote_id(id))).join(", ");
        let after = match (ids.is_empty(), self.infer != Some(false)) {
            (true, true) => None,
            (true, false) => Some("NONE".to_owned()),
            (false, true) => Some(format!("({ids})")),
            (false, false) => Some(format!("ONLY ({ids})")),
        };
        let values = [
            text(&self.zone),
            duration(self.delay_ms),
            duration(self.refresh_ms),
            self.recheck.clone().filter(|text| !text.is_empty()),
            after,
            text(&self.since),
            self.crosses_grid.then(|| "true".to_owned()),
        ];
        let pairs = NAMES.into_iter().zip(values);
        Vec::from_iter(pairs.filter_map(|(name, value)| Some((name, value?))))
    }
}

/// The `WITH` clause, or nothing if every option has its default.
impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.written().into_iter();
        match Vec::from_iter(pairs.map(|(name, value)| format!("{name} = {value}"))) {
            pairs if pairs.is_empty() => Ok(()),
            pairs => write!(f, "WITH ({})", pairs.join(", ")),
        }
    }
}

/// The CQs to wait for, and whether inferred ones count as well.
fn read_after(lexer: &mut Lexer<'_>) -> Result<(Vec<String>, bool), ReadError> {
    let start = lexer.peek()?.start;
    if lexer.accept("NONE")? {
        return Ok((Vec::new(), false));
    }
    let infer = !lexer.accept("ONLY")?;
    let is_list = lexer.accept("(")?;
    if is_list && lexer.peek()?.is(")") {
        let problem = "write after = NONE to wait for no CQ, or after = DEFAULT to wait for \
                       those that write what this one reads";
        return Err(lexer.error_at(start, problem));
    }
    let mut ids = Vec::new();
    while ids.is_empty() || (is_list && lexer.accept(",")?) {
        if ids.len() == AFTER_MAX {
            let problem = format!("a CQ can run after {AFTER_MAX} others at most");
            return Err(lexer.error_at(start, problem));
        }
        let id = match lexer.peek()?.kind {
            Kind::Text => read_text(lexer, "the CQ's id")?,
            _ => id::read(lexer)?.0,
        };
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    if is_list && !lexer.accept(")")? {
        return Err(lexer.expected("a comma or )"));
    }
    Ok((ids, infer))
}

fn read_ms(lexer: &mut Lexer<'_>) -> Result<u64, ReadError> {
    let start = lexer.peek()?.start;
    match read_text(lexer, "a duration such as 6h")? {
        zero if zero == "0" => Ok(0),
        text => match parse_fixed_duration(&text) {
            Ok(duration) => Ok(duration.as_nanos().div_ceil(1_000_000) as u64),
            Err(error) => Err(lexer.error_at(start, error.to_string())),
        },
    }
}

/// A time in any spelling of the command line. Its value depends on the CQ's zone.
pub(super) fn read_time(lexer: &mut Lexer<'_>) -> Result<String, ReadError> {
    let start = lexer.peek()?.start;
    let text = read_text(lexer, "a time such as 2024-03-01")?;
    match Zone::utc().parse_flag_time(&text, Precision::Ms, Timestamp(0)) {
        Err(error @ calendar::Error::Time(_)) => Err(lexer.error_at(start, error.to_string())),
        _ => Ok(text),
    }
}

/// A value in quotes, or all up to the comma, bracket or keyword that can follow one.
pub(super) fn read_text(lexer: &mut Lexer<'_>, what: &str) -> Result<String, ReadError> {
    let first = lexer.peek()?;
    if first.kind == Kind::Text {
        lexer.take()?;
        let (quote, inside) = first.text[..first.text.len() - 1].split_at(1);
        return Ok(inside.replace(&quote.repeat(2), quote));
    }
    let mut text = String::new();
    loop {
        let next = lexer.peek()?;
        let closes = next.is(")") && !text.ends_with('(');
        let follows = next.is_any(&[",", ";", "TO", "FORCE", "REPAIR", "REASON", "BEGIN"])
            || next.is_any(&NAMES);
        if next.kind == Kind::End || closes || follows {
            break;
        }
        if !text.is_empty() && next.start > lexer.offset() && !next.is_any(&["(", ")"]) {
            text.push(' ');
        }
        text.push_str(lexer.take()?.text);
    }
    match text.is_empty() {
        true => Err(lexer.expected(what)),
        false => Ok(text),
    }
}
