//! The options of `WITH (…)` and `ALTER CQ … SET (…)`, and the times in them.

use std::fmt;

use super::lexer::{Kind, Lexer};
use super::{ReadError, id, quote_id};
use crate::calendar::{self, Precision, Span, TimeOfUse, Timestamp, Zone, parse_fixed_duration};
use crate::cq::AFTER_MAX;

pub(super) const NAMES: [&str; 12] = [
    "zone",
    "delay",
    "refresh",
    "recheck",
    "after",
    "since",
    "close_after",
    "cross_grid",
    "effective",
    "during",
    "outside",
    "except",
];
/// These belong to the statement, so only WITH has them.
const STATEMENT_NAMES: [&str; 5] = ["cross_grid", "effective", "during", "outside", "except"];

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
    /// A duration, in its shortest spelling.
    pub close_after: Option<String>,
    /// To be read in the CQ's zone.
    pub effective: Option<String>,
    /// These two are a part of the statement, so a replacement that doesn't name them lacks them.
    pub crosses_grid: bool,
    pub time_of_use: Option<Box<TimeOfUse>>,
}

/// `during`, `outside` and `except`, as far as they have been read.
#[derive(Default)]
struct TypedTimes {
    spans: Option<String>,
    is_outside: bool,
    except: Vec<String>,
    /// Where the last of them begins.
    start: usize,
}

impl TypedTimes {
    fn read(&mut self, name: &str, lexer: &mut Lexer<'_>) -> Result<(), ReadError> {
        self.start = lexer.peek()?.start;
        if name == "except" {
            let is_list = lexer.accept("(")?;
            while self.except.is_empty() || (is_list && lexer.accept(",")?) {
                self.except
                    .push(read_text(lexer, "a date such as 2024-12-25")?);
            }
            if is_list && !lexer.accept(")")? {
                return Err(lexer.expected("a comma or )"));
            }
        } else if self.spans.is_some() {
            return Err(lexer.error_at(self.start, "write during or outside, not both"));
        } else if lexer.peek()?.kind != Kind::Text {
            return Err(lexer.expected("times in quotes, such as 'Mon-Fri 07:00-23:00'"));
        } else {
            (self.spans, self.is_outside) = (Some(read_text(lexer, "times")?), name == "outside");
        }
        Ok(())
    }

    fn finish(self, lexer: &Lexer<'_>) -> Result<Option<Box<TimeOfUse>>, ReadError> {
        let is_given = self.spans.is_some() || !self.except.is_empty();
        let parse =
            || TimeOfUse::parse(self.spans.as_deref(), self.is_outside, &self.except).map(Box::new);
        (is_given.then(parse).transpose())
            .map_err(|error| lexer.error_at(self.start, error.to_string()))
    }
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
        let mut times = TypedTimes::default();
        lexer.expect("(")?;
        while named.is_empty() || lexer.accept(",")? {
            let word = lexer.peek()?;
            let Some(name) = NAMES.into_iter().find(|name| word.is(name)) else {
                return Err(lexer.expected(match clause {
                    Clause::With => "zone, delay, refresh, recheck, after, since, close_after, cross_grid, effective, during, outside or except",
                    _ => "delay, refresh, recheck, after, since or close_after",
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
            if STATEMENT_NAMES.contains(&name) && clause != Clause::With {
                let problem = format!(
                    "{name} is a part of the statement: change it with CREATE OR REPLACE CQ … WITH ({name} = …)"
                );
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
                false if matches!(name, "during" | "outside" | "except") => {
                    times.read(name, lexer)?
                }
                false => options.read_value(name, lexer)?,
            }
        }
        if !lexer.accept(")")? {
            return Err(lexer.expected("a comma or )"));
        }
        options.time_of_use = times.finish(lexer)?;
        Ok(options)
    }

    fn unset(&mut self, name: &str) {
        match name {
            "delay" => self.delay_ms = Some(0),
            "refresh" => self.refresh_ms = Some(0),
            "recheck" => self.recheck = Some(String::new()),
            "after" => (self.after, self.infer) = (Some(Vec::new()), Some(true)),
            "since" => self.since = Some(String::new()),
            "close_after" => self.close_after = Some(String::new()),
            "effective" => self.effective = Some(String::new()),
            _ => {}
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
            "recheck" => self.recheck = Some(read_span(lexer)?),
            "close_after" => self.close_after = Some(read_span(lexer)?),
            "effective" => self.effective = Some(read_time(lexer)?),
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
        let times = self.time_of_use.as_deref();
        let spans = |is_outside| text(&times.filter(|one| one.is_outside() == is_outside)?.spans());
        let except = times
            .map(TimeOfUse::except)
            .filter(|dates| !dates.is_empty());
        let values = [
            text(&self.zone),
            duration(self.delay_ms),
            duration(self.refresh_ms),
            self.recheck.clone().filter(|text| !text.is_empty()),
            after,
            text(&self.since),
            self.close_after.clone().filter(|text| !text.is_empty()),
            self.crosses_grid.then(|| "true".to_owned()),
            text(&self.effective),
            spans(false),
            spans(true),
            except.map(|dates| format!("({})", dates.join(", "))),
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

/// A duration that may have months or days, in its shortest spelling. 0 is an empty text.
fn read_span(lexer: &mut Lexer<'_>) -> Result<String, ReadError> {
    let start = lexer.peek()?.start;
    let span = match read_text(lexer, "a duration such as 3mo")? {
        zero if zero == "0" => Ok(Span::ZERO),
        text => Span::parse(text.trim(), Precision::Ms),
    };
    Ok(
        match span.map_err(|e| lexer.error_at(start, e.to_string()))? {
            Span::ZERO => String::new(),
            span => span.display(Precision::Ms).to_string(),
        },
    )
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
        let follows = next.is_any(&[
            ",", ";", "TO", "FORCE", "REPAIR", "REASON", "BEGIN", "ONLY", "SHALLOW", "QUICK",
        ]) || next.is_any(&NAMES);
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
