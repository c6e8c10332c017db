//! Time zones, by the ids that Java gives them.

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime};

use super::tzdb::{self, Rules};
use super::{Error, Precision, Timestamp, excerpt};

/// A time zone and its rules. Cheap to clone.
#[derive(Clone)]
pub struct Zone {
    id: Arc<str>,
    wire_id: Arc<str>,
    rules: Rules,
}

impl Zone {
    /// Loads a zone by any id that `java.time.ZoneId` takes: a name such as `Europe/Berlin`, `Z`,
    /// or an offset such as `+08:00`, `+8` or `UTC+08:00`.
    ///
    /// A name's rules come from the host's tz database, in `TZDIR` or else `/usr/share/zoneinfo`,
    /// and are kept until the process ends. A built-in copy serves where the host lacks them.
    ///
    /// # Errors
    ///
    /// [`Error::Zone`] if the id is unknown or the host's file for it is damaged.
    pub fn load(id: &str) -> Result<Self, Error> {
        let refuse = |cause: &str| Error::Zone(format!("time zone {}: {cause}", excerpt(id)));
        let rules = match parse_offset_id(id) {
            Some(offset_seconds) => Rules::Fixed { offset_seconds },
            None => Rules::named(id)
                .map_err(|cause| refuse(&cause))?
                .ok_or_else(|| {
                    refuse("not a known name such as Europe/Berlin, or an offset such as +08:00")
                })?,
        };
        let id: Arc<str> = id.into();
        let wire_id = match rules {
            Rules::Fixed { offset_seconds } if offset_seconds != 0 => wire_offset(offset_seconds),
            _ => id.clone(),
        };
        Ok(Self { id, wire_id, rules })
    }

    /// UTC if this host lacks the zone, which is no reason to fail a listing.
    pub(crate) fn for_display(id: &str) -> Self {
        Self::load(id).unwrap_or_else(|_| Self::utc())
    }

    /// As [`Zone::load`], for an id that a person typed in any letter case.
    pub(crate) fn load_typed(id: &str) -> Result<Self, Error> {
        let id = id.trim();
        let capitals = id.to_ascii_uppercase();
        match parse_offset_id(&capitals) {
            Some(_) => Self::load(&capitals),
            None => Self::load(tzdb::spelling_of(id).unwrap_or(id)),
        }
    }

    /// Coordinated Universal Time.
    pub fn utc() -> Self {
        Self {
            id: "UTC".into(),
            wire_id: "UTC".into(),
            rules: Rules::Fixed { offset_seconds: 0 },
        }
    }

    /// The id by which it was loaded.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The id to give a DataNode. It counts months with `java.util.TimeZone`, which takes
    /// `UTC+08:00`, and before Java 21 any offset with seconds, for GMT.
    ///
    /// An offset becomes `+08:00`. Seconds are rounded up, so that midnight keeps its date.
    pub fn wire_id(&self) -> &str {
        &self.wire_id
    }

    /// The zone that always has the offset which this one has at `time`, if that is whole minutes.
    pub(crate) fn fixed_at(&self, time: Timestamp, precision: Precision) -> Option<Self> {
        let seconds = self
            .offset_at(time, precision)
            .filter(|all| all % 60 == 0)?;
        Self::load(&wire_offset(seconds)).ok()
    }

    /// Seconds east of UTC at `time`; `None` beyond the calendar.
    pub(crate) fn offset_at(&self, time: Timestamp, precision: Precision) -> Option<i32> {
        let seconds = time.0.div_euclid(precision.ticks_per_second());
        self.rules.offset_at(seconds)
    }

    pub(super) fn to_local(&self, unix_seconds: i64) -> Option<NaiveDateTime> {
        let offset = self.rules.offset_at(unix_seconds)?;
        let shifted = unix_seconds.checked_add(offset.into())?;
        Some(DateTime::from_timestamp(shifted, 0)?.naive_utc())
    }

    /// As Java's `atZone`: a local time that occurs twice takes the earlier instant, and one in a
    /// gap moves forward by the gap's length. Both come from using the offset before the change.
    pub(super) fn to_unix_seconds(&self, local: NaiveDateTime) -> Option<i64> {
        let wall = local.and_utc().timestamp();
        let offset_at = |seconds| self.rules.offset_at(seconds).map(i64::from);
        let before = offset_at(wall - 86_400)?;
        let after = offset_at(wall - before)?;
        let past_the_change = after != before && offset_at(wall - after)? == after;
        Some(wall - if past_the_change { after } else { before })
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Zone").field(&self.id).finish()
    }
}

fn wire_offset(offset_seconds: i32) -> Arc<str> {
    let minutes = (offset_seconds + 59).div_euclid(60);
    let sign = if minutes < 0 { '-' } else { '+' };
    format!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60).into()
}

/// Seconds east of UTC, for `Z`, `UTC`, `GMT`, `UT`, an offset, or one of the last three before it.
pub(super) fn parse_offset_id(id: &str) -> Option<i32> {
    let mut prefixes = ["UTC", "GMT", "UT"].into_iter();
    match prefixes.find_map(|prefix| id.strip_prefix(prefix)) {
        Some("") => Some(0),
        None if id == "Z" => Some(0),
        offset => parse_offset(offset.unwrap_or(id)),
    }
}

fn parse_offset(text: &str) -> Option<i32> {
    let (sign, digits) = match text.as_bytes() {
        [b'+', digits @ ..] => (1, digits),
        [b'-', digits @ ..] => (-1, digits),
        _ => return None,
    };
    let zero = *b"00";
    let fields = match *digits {
        [h] => [[b'0', h], zero, zero],
        [h, i] => [[h, i], zero, zero],
        [h, i, m, n] | [h, i, b':', m, n] => [[h, i], [m, n], zero],
        [h, i, m, n, s, t] | [h, i, b':', m, n, b':', s, t] => [[h, i], [m, n], [s, t]],
        _ => return None,
    };
    let seconds = fields.into_iter().try_fold(0, |sum, field| match field {
        [tens @ b'0'..=b'5', ones @ b'0'..=b'9'] => {
            Some(sum * 60 + i32::from((tens - b'0') * 10 + (ones - b'0')))
        }
        _ => None,
    })?;
    (seconds <= 18 * 3_600).then_some(sign * seconds)
}
