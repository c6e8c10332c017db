//! Date-times as text.

use std::fmt::Write;
use std::ops::Range;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use super::duration::split_while;
use super::zone::parse_offset_id;
use super::{Error, Precision, Timestamp, Zone, excerpt};

/// A date-time in the shape that IoTDB's lexer takes. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DateTimeLiteral {
    text: String,
    date: [String; 3],
    time: [String; 3],
    fraction: String,
    offset: String,
}

impl DateTimeLiteral {
    /// The longest literal at the start of `text`.
    pub(crate) fn scan(text: &str) -> Option<Self> {
        let mut separators = ['-', '/', '.'].into_iter();
        let (date, mut rest) = separators.find_map(|separator| numbers(text, separator))?;
        let (mut time, mut fraction, mut offset) = (["0"; 3], "", "");
        if let Some((clock, after)) = before_clock(rest).and_then(|clock| numbers(clock, ':')) {
            (time, rest) = (clock, after);
            if let Some(([digits], after)) = rest.strip_prefix('.').and_then(|s| numbers(s, '.')) {
                (fraction, rest) = (digits, after);
            }
            let unsigned = rest.strip_prefix(['+', '-']);
            if let Some(([_, _], after)) = unsigned.and_then(|s| numbers(s, ':')) {
                (offset, rest) = rest.split_at(rest.len() - after.len());
            }
        }
        Some(Self {
            text: text[..text.len() - rest.len()].to_owned(),
            date: date.map(str::to_owned),
            time: time.map(str::to_owned),
            fraction: fraction.to_owned(),
            offset: offset.to_owned(),
        })
    }

    /// What people type besides: no day, no seconds, and any spelling of the offset.
    fn read_typed(text: &str) -> Option<Self> {
        let literal = Self::scan(text);
        if literal.is_none() && matches!(numbers(text, '-'), Some(([_, _], ""))) {
            return Self::scan(&format!("{text}-01"));
        }
        let mut literal = literal?;
        let mut rest = &text[literal.text.len()..];
        if !literal.text.contains(':')
            && let Some(([hour, minute], after)) = before_clock(rest).and_then(|s| numbers(s, ':'))
        {
            (literal.time, rest) = ([hour, minute, "0"].map(str::to_owned), after);
        }
        literal.offset += &rest.trim_start().to_ascii_uppercase();
        text.clone_into(&mut literal.text);
        Some(literal)
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn has_offset(&self) -> bool {
        !self.offset.is_empty()
    }

    /// The tick in which it falls. Without an offset it is local time in `zone` on that date.
    pub(crate) fn resolve(&self, zone: &Zone, precision: Precision) -> Result<Timestamp, Error> {
        let refuse = |cause: &str| Error::Time(format!("time {} {cause}", excerpt(&self.text)));
        if self.date[0].len() < 4 {
            return Err(refuse("must begin with a year of four digits"));
        }
        let local = self.local().ok_or_else(|| refuse("doesn't exist"))?;
        let seconds = if self.has_offset() {
            let offset = parse_offset_id(&self.offset);
            let offset = offset.ok_or_else(|| refuse("must end in an offset such as +08:00"))?;
            Some(local.and_utc().timestamp() - i64::from(offset))
        } else {
            zone.to_unix_seconds(local)
        };
        let digits = self.fraction.bytes().chain(std::iter::repeat(b'0'));
        let within_second = (digits.take(fraction_digits(precision)))
            .fold(0, |ticks, digit| ticks * 10 + i128::from(digit - b'0'));
        let per_second = i128::from(precision.ticks_per_second());
        precision.narrow(seconds.map(|seconds| i128::from(seconds) * per_second + within_second))
    }

    fn local(&self) -> Option<NaiveDateTime> {
        let ([year, month, day], [hour, minute, second]) = (&self.date, &self.time);
        let number = |digits: &String| digits.parse::<u32>().ok();
        let date = NaiveDate::from_ymd_opt(year.parse().ok()?, number(month)?, number(day)?)?;
        let time = NaiveTime::from_hms_opt(number(hour)?, number(minute)?, number(second)?)?;
        Some(date.and_time(time))
    }
}

/// `N` runs of digits with `separator` between them, and what follows.
fn numbers<const N: usize>(mut text: &str, separator: char) -> Option<([&str; N], &str)> {
    let mut found = [""; N];
    for (position, digits) in found.iter_mut().enumerate() {
        if position > 0 {
            text = text.strip_prefix(separator)?;
        }
        (*digits, text) = split_while(text, |c| c.is_ascii_digit());
        if digits.is_empty() {
            return None;
        }
    }
    Some((found, text))
}

/// Passes the `T` or the white space between a date and its time.
fn before_clock(text: &str) -> Option<&str> {
    let (space, after) = split_while(text, |c| " \t\r\n\x0b".contains(c));
    let after_letter = text.strip_prefix(['T', 't']);
    after_letter.or((!space.is_empty()).then_some(after))
}

fn fraction_digits(precision: Precision) -> usize {
    precision.ticks_per_second().ilog10() as usize
}

impl Zone {
    /// Writes `time` as local time with its offset, such as `2024-03-01 00:00:00 +08:00`.
    ///
    /// A fraction appears where there is one. A time beyond the calendar is written as an integer.
    pub fn format(&self, time: Timestamp, precision: Precision) -> String {
        let per_second = precision.ticks_per_second();
        let local = self.to_local(time.0.div_euclid(per_second));
        let Some((local, offset)) = local.zip(self.offset_at(time, precision)) else {
            return time.0.to_string();
        };
        let mut text = local.to_string();
        let (fraction, width) = (time.0.rem_euclid(per_second), fraction_digits(precision));
        if fraction != 0 {
            let _ = write!(text, ".{fraction:0width$}");
        }
        let (sign, offset) = (if offset < 0 { '-' } else { '+' }, offset.abs());
        let _ = write!(text, " {sign}{:02}:{:02}", offset / 3_600, offset / 60 % 60);
        if offset % 60 != 0 {
            let _ = write!(text, ":{:02}", offset % 60);
        }
        text
    }

    /// `time` as local time, by a `strftime` pattern. `None` if it is beyond the calendar.
    pub(crate) fn format_as(
        &self,
        pattern: &str,
        time: Timestamp,
        precision: Precision,
    ) -> Option<String> {
        let local = self.to_local(time.0.div_euclid(precision.ticks_per_second()))?;
        Some(local.format(pattern).to_string())
    }

    /// `time` as BOUNDARY spells it.
    pub(crate) fn literal(&self, time: Timestamp, precision: Precision) -> String {
        // SQL has no offsets with seconds.
        let is_whole = (self.offset_at(time, precision)).is_some_and(|offset| offset % 60 == 0);
        let zone = if is_whole { self } else { &Self::utc() };
        (zone.format(time, precision).replacen(' ', "T", 1)).replace(' ', "")
    }

    /// Reads an integer timestamp, or a date-time such as `2024-03`, `2024/03/01 06:00` or
    /// `2024-03-01T06:00:00.5+08:00`. Without an offset it is local time in this zone.
    ///
    /// # Errors
    ///
    /// [`Error::Time`] if the text is misspelt or names a date that doesn't exist, and
    /// [`Error::OutOfRange`] if the precision can't hold it.
    pub fn parse_time(&self, text: &str, precision: Precision) -> Result<Timestamp, Error> {
        let text = text.trim();
        if let Ok(ticks) = text.parse() {
            return precision.narrow(Some(ticks));
        }
        let literal = DateTimeLiteral::read_typed(text).ok_or_else(|| {
            Error::Time(format!(
                "{} is neither an integer timestamp nor a date-time such as 2024-03-01T06:00:00",
                excerpt(text)
            ))
        })?;
        literal.resolve(self, precision)
    }

    /// The end of the month or the day that `text` names and `start` begins, or else the next tick.
    pub(crate) fn end_of_date(
        &self,
        text: &str,
        start: Timestamp,
        precision: Precision,
    ) -> Timestamp {
        let numbers = Vec::from_iter(text.trim().split(['-', '/', '.']));
        let is_date = numbers.iter().all(|number| number.parse::<u32>().is_ok());
        let local = self.to_local(start.0.div_euclid(precision.ticks_per_second()));
        let next = local
            .filter(|_| is_date)
            .and_then(|local| match numbers.len() {
                2 => local.date().checked_add_months(chrono::Months::new(1)),
                3 => local.date().succ_opt(),
                _ => None,
            });
        let seconds = next.and_then(|date| self.to_unix_seconds(date.into()));
        let end = seconds.and_then(|seconds| seconds.checked_mul(precision.ticks_per_second()));
        Timestamp(end.unwrap_or(start.0.saturating_add(1)))
    }

    /// The year, month or day that a person has named in any plain way, or else one tick.
    pub(crate) fn parse_span(
        &self,
        text: &str,
        precision: Precision,
        now: Timestamp,
    ) -> Result<Range<Timestamp>, Error> {
        let text = text.trim();
        let spelt = |text: &str, patterns: &[&str]| {
            let mut dates = patterns
                .iter()
                .flat_map(|one| NaiveDate::parse_from_str(text, one));
            dates.find(|date| date.year() >= 1_000)
        };
        if text.len() == 4
            && let Ok(year @ 1_900..2_200) = text.parse::<i32>()
        {
            let first = |year| self.parse_time(&format!("{year}-01"), precision);
            return Ok(first(year)?..first(year + 1)?);
        }
        let day = spelt(text, &["%d.%m.%Y", "%d %B %Y", "%B %d %Y", "%B %d, %Y"])
            .map(|date| date.to_string());
        let month = spelt(&format!("1 {text}"), &["%d %B %Y", "%d %m.%Y"])
            .map(|date| date.format("%Y-%m").to_string());
        let text = day.or(month).unwrap_or(text.to_owned());
        let start = self.parse_flag_time(&text, precision, now)?;
        Ok(start..self.end_of_date(&text, start, precision))
    }

    /// As [`Self::parse_time`], but takes `now`, and refuses an integer that looks like a date.
    pub(crate) fn parse_flag_time(
        &self,
        text: &str,
        precision: Precision,
        now: Timestamp,
    ) -> Result<Timestamp, Error> {
        let text = text.trim();
        if ["now", "now()"].contains(&text.to_ascii_lowercase().as_str()) {
            return Ok(now);
        }
        let year = text.get(..4).filter(|year| ("1900".."2200").contains(year));
        let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
        if let Some(year) = year.filter(|_| is_digits && [4, 6, 8].contains(&text.len())) {
            return Err(Error::Time(format!(
                "{text} would be a timestamp in 1970; write a date with hyphens, as {year}-01"
            )));
        }
        self.parse_time(text, precision)
    }
}
