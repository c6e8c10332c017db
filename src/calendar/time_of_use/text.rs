//! Spans and dates as people write them, and their one spelling.

use std::collections::BTreeSet;
use std::fmt;

use chrono::NaiveDate;

use super::spans::{ALL_MONTHS, ALL_WEEKDAYS, DAY_MINUTES, Hours, LocalSpan, Spans};
use crate::calendar::excerpt;

/// Each can add a range a day to a query. A span without hours counts as one.
const HOURS_MAX: usize = 32;
const FORM: &str = "write months, weekdays and hours as in 'Nov-Mar Mon-Fri 07:00-23:00; Sat,Sun'";

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
];
#[rustfmt::skip]
const WEEKDAYS: [&str; 7] = [
    "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Months,
    Weekdays,
    Hours,
}

/// A span as far as it has been read.
#[derive(Default)]
struct Draft {
    kinds: BTreeSet<Kind>,
    months: Option<u16>,
    weekdays: Option<u16>,
    hours: BTreeSet<Hours>,
}

impl Draft {
    fn add(&mut self, kind: Kind, item: &str) -> Result<(), String> {
        self.kinds.insert(kind);
        match kind {
            Kind::Months => *self.months.get_or_insert(0) |= parse_names(item, &MONTHS)?,
            Kind::Weekdays => *self.weekdays.get_or_insert(0) |= parse_names(item, &WEEKDAYS)?,
            Kind::Hours => self.hours.extend([parse_hours(item)?]),
        }
        Ok(())
    }

    fn finish(mut self) -> LocalSpan {
        if self.hours.is_empty() {
            self.hours.insert(Hours::WHOLE_DAY);
        }
        LocalSpan {
            months: self.months.unwrap_or(ALL_MONTHS),
            weekdays: self.weekdays.unwrap_or(ALL_WEEKDAYS),
            hours: self.hours,
        }
    }
}

pub(super) fn parse_spans(text: &str) -> Result<Spans, String> {
    let parts = Vec::from_iter(text.split(is_dash).map(str::trim));
    let mut spans = Vec::new();
    for part in parts.join("-").split(';').map(str::trim) {
        if !part.is_empty() {
            spans.extend(parse_part(part)?.into_iter().map(Draft::finish));
        }
    }
    let spans = Spans::new(spans);
    match spans.iter().map(|span| span.hours.len()).sum() {
        0 => Err(format!("no times are given; {FORM}")),
        1..=HOURS_MAX => Ok(spans),
        count => Err(format!(
            "the spans have {count} ranges of hours, and may have {HOURS_MAX}"
        )),
    }
}

/// The text between semicolons. A comma goes on with a list, or else begins another span.
fn parse_part(part: &str) -> Result<Vec<Draft>, String> {
    let (mut drafts, mut draft, mut last_kind) = (Vec::new(), Draft::default(), None);
    for piece in part.split(',') {
        if piece.trim().is_empty() {
            return Err(format!("{} has a comma too many; {FORM}", excerpt(part)));
        }
        for (place, item) in piece.split_whitespace().enumerate() {
            let kind = kind_of(item)?;
            if place == 0 && last_kind.is_some_and(|last| last != kind) {
                drafts.push(std::mem::take(&mut draft));
            } else if place > 0 && draft.kinds.contains(&kind) {
                return Err(format!(
                    "{} needs a comma before it to go on with a list, or a semicolon to begin \
                     another span, as in 'Mon,Wed 07:00-12:00; Sat'",
                    excerpt(item)
                ));
            }
            draft.add(kind, item)?;
            last_kind = Some(kind);
        }
    }
    // What only one side of a comma names could be meant for the other too.
    if drafts.iter().any(|earlier| earlier.kinds != draft.kinds) {
        return Err(format!(
            "a comma in {} is ambiguous; put a semicolon between spans and only spaces between \
             the parts of one, as in 'Nov-Mar Mon-Fri 07:00-23:00; Nov-Mar Sat'",
            excerpt(part)
        ));
    }
    drafts.push(draft);
    Ok(drafts)
}

fn is_dash(c: char) -> bool {
    matches!(c, '-' | '\u{2010}'..='\u{2014}' | '\u{2212}')
}

fn kind_of(item: &str) -> Result<Kind, String> {
    let first = item.split('-').next().unwrap_or(item);
    if first.starts_with(|c: char| c.is_ascii_digit()) {
        Ok(Kind::Hours)
    } else if position(first, &MONTHS).is_some() {
        Ok(Kind::Months)
    } else if position(first, &WEEKDAYS).is_some() {
        Ok(Kind::Weekdays)
    } else {
        Err(format!(
            "{} is not a month, a weekday or hours; {FORM}",
            excerpt(item)
        ))
    }
}

/// Three letters or more tell every name from the others.
fn position(word: &str, names: &[&str]) -> Option<usize> {
    let begins =
        |name: &&str| (name.get(..word.len())).is_some_and(|s| s.eq_ignore_ascii_case(word));
    names.iter().position(begins).filter(|_| word.len() >= 3)
}

/// One name or a range of them, which may wrap, as a bit for each.
fn parse_names(item: &str, names: &[&str]) -> Result<u16, String> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let (Some(first), Some(last)) = (position(first, names), position(last, names)) else {
        return Err(format!(
            "{} is not a range of weekdays such as Mon-Fri, or of months such as Nov-Mar",
            excerpt(item)
        ));
    };
    let steps = (last + names.len() - first) % names.len();
    Ok((first..=first + steps).fold(0, |bits, n| bits | 1 << (n % names.len())))
}

fn parse_hours(item: &str) -> Result<Hours, String> {
    let refuse = |cause: &str| Err(format!("{} {cause}", excerpt(item)));
    let ends = item.split_once('-');
    match ends.and_then(|(start, end)| parse_clock(start).zip(parse_clock(end))) {
        None => refuse("is not a range of hours such as 07:00-23:00, within 00:00 to 24:00"),
        Some((DAY_MINUTES, _)) => refuse("begins at 24:00; write 00:00, with the next weekday"),
        Some((start, end)) if start == end => {
            refuse("could be no time or 24 hours; a whole day is 00:00-24:00")
        }
        Some((start, end)) => Ok(Hours {
            start,
            end: if end < start { end + DAY_MINUTES } else { end },
        }),
    }
}

fn parse_clock(text: &str) -> Option<u16> {
    let (hour, minute) = text.split_once(':')?;
    let (hour, minute) = (number(hour, &[1, 2])?, number(minute, &[2])?);
    Some(hour * 60 + minute).filter(|&minutes| minute < 60 && minutes <= DAY_MINUTES)
}

fn number(digits: &str, lengths: &[usize]) -> Option<u16> {
    let is_plain = lengths.contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

pub(super) fn parse_date(text: &str) -> Result<NaiveDate, String> {
    let fields = Vec::from_iter(text.trim().split(|c| is_dash(c) || c == '/' || c == '.'));
    let numbers = match fields[..] {
        [year, month, day] => (
            number(year, &[4]),
            number(month, &[1, 2]),
            number(day, &[1, 2]),
        ),
        _ => (None, None, None),
    };
    let (Some(year @ 1..), Some(month), Some(day)) = numbers else {
        return Err(format!(
            "{} is not a date such as 2024-03-29",
            excerpt(text)
        ));
    };
    NaiveDate::from_ymd_opt(year.into(), month.into(), day.into()).ok_or_else(|| {
        format!(
            "the date {} doesn't exist; write year-month-day",
            excerpt(text)
        )
    })
}

impl fmt::Display for Spans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(spell_span)).join("; "))
    }
}

fn spell_span(span: &LocalSpan) -> String {
    let mut parts = Vec::new();
    if span.months != ALL_MONTHS {
        parts.push(spell_names(span.months, &MONTHS));
    }
    if span.weekdays != ALL_WEEKDAYS {
        parts.push(spell_names(span.weekdays, &WEEKDAYS));
    }
    if parts.is_empty() || !span.hours.iter().eq([&Hours::WHOLE_DAY]) {
        parts.push(Vec::from_iter(span.hours.iter().map(spell_hours)).join(","));
    }
    parts.join(" ")
}

/// Some of the names, but not all, so that every run of them has an end.
fn spell_names(bits: u16, names: &[&str]) -> String {
    let has = |n: usize| (bits >> (n % names.len())) & 1 == 1;
    let name = |n: usize| &names[n % names.len()][..3];
    let firsts = (0..names.len()).filter(|&n| has(n) && !has(n + names.len() - 1));
    let runs = firsts.map(
        |first| match (1..names.len()).take_while(|n| has(first + n)).count() {
            0 => name(first).to_owned(),
            more => format!("{}-{}", name(first), name(first + more)),
        },
    );
    Vec::from_iter(runs).join(",")
}

fn spell_hours(&Hours { start, end }: &Hours) -> String {
    let clock = |minutes: u16| format!("{:02}:{:02}", minutes / 60, minutes % 60);
    format!("{}-{}", clock(start), clock((end - 1) % DAY_MINUTES + 1))
}
