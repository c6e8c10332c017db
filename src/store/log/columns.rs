//! A page's values as columns in postcard's encoding, so that like lies beside like.

use serde::{Deserialize, Serialize};

use crate::calendar::Timestamp;
use crate::cq::{SeriesChanges, TimeRange, Value, ValueChange};

pub(super) const PAGE_VALUES_MAX: usize = 50_000;

#[derive(Default, Serialize, Deserialize)]
struct Columns<'a> {
    /// Each period's start less the one before, and its length.
    row_periods: Vec<(i64, i64)>,
    /// Each series, and how many of the changes are its own.
    #[serde(borrow)]
    series: Vec<(&'a str, u32)>,
    /// Each less the one before.
    times: Vec<i64>,
    is_held: Vec<bool>,
    #[serde(borrow)]
    old: Values<'a>,
    #[serde(borrow)]
    new: Values<'a>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kind {
    Null,
    False,
    True,
    Int,
    Float,
    Text,
    Bytes,
}

#[derive(Default, Serialize, Deserialize)]
struct Values<'a> {
    kinds: Vec<Kind>,
    ints: Vec<i64>,
    /// Eight bytes each, bit for bit.
    floats: Vec<f64>,
    /// Texts and blobs.
    #[serde(borrow)]
    bytes: Vec<&'a [u8]>,
}

impl<'a> Values<'a> {
    fn push(&mut self, value: &'a Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Int(number) => self.ints.push(*number),
            Value::Float(number) => self.floats.push(*number),
            Value::Text(text) => self.bytes.push(text.as_bytes()),
            Value::Bytes(bytes) => self.bytes.push(bytes),
        }
        self.kinds.push(match value {
            Value::Null => Kind::Null,
            Value::Bool(false) => Kind::False,
            Value::Bool(true) => Kind::True,
            Value::Int(_) => Kind::Int,
            Value::Float(_) => Kind::Float,
            Value::Text(_) => Kind::Text,
            Value::Bytes(_) => Kind::Bytes,
        });
    }

    /// Ends early if a column is too short.
    fn into_values(self) -> impl Iterator<Item = Value> {
        let (mut ints, mut floats) = (self.ints.into_iter(), self.floats.into_iter());
        let mut bytes = self.bytes.into_iter();
        self.kinds.into_iter().map_while(move |kind| {
            Some(match kind {
                Kind::Null => Value::Null,
                Kind::False => Value::Bool(false),
                Kind::True => Value::Bool(true),
                Kind::Int => Value::Int(ints.next()?),
                Kind::Float => Value::Float(floats.next()?),
                Kind::Text => Value::Text(str::from_utf8(bytes.next()?).ok()?.to_owned()),
                Kind::Bytes => Value::Bytes(bytes.next()?.to_vec()),
            })
        })
    }
}

/// The time before, in a column of differences. They wrap, so that every time has one.
#[derive(Default)]
struct Previous(i64);

impl Previous {
    fn difference(&mut self, time: Timestamp) -> i64 {
        time.0.wrapping_sub(std::mem::replace(&mut self.0, time.0))
    }

    fn add(&mut self, difference: i64) -> Timestamp {
        self.0 = self.0.wrapping_add(difference);
        Timestamp(self.0)
    }
}

pub(super) fn encode(
    row_periods: &[TimeRange],
    series: &[(&str, Vec<&ValueChange>)],
) -> postcard::Result<Vec<u8>> {
    let mut columns = Columns::default();
    let (mut start, mut time) = (Previous::default(), Previous::default());
    for period in row_periods {
        let length = period.end.0.wrapping_sub(period.start.0);
        (columns.row_periods).push((start.difference(period.start), length));
    }
    for (name, changes) in series {
        columns.series.push((name, changes.len() as u32));
        for change in changes {
            columns.times.push(time.difference(change.time));
            columns.is_held.push(change.is_held);
            columns.old.push(&change.old);
            columns.new.push(&change.new);
        }
    }
    postcard::to_stdvec(&columns)
}

pub(super) fn decode(bytes: &[u8]) -> Option<(Vec<TimeRange>, Vec<SeriesChanges>)> {
    let columns: Columns = postcard::from_bytes(bytes).ok()?;
    if columns.times.len().max(columns.series.len()) > PAGE_VALUES_MAX {
        return None;
    }
    let (mut start, mut time) = (Previous::default(), Previous::default());
    let row_periods = columns.row_periods.into_iter().map(|(difference, length)| {
        let start = start.add(difference);
        start..Timestamp(start.0.wrapping_add(length))
    });
    let values = columns.old.into_values().zip(columns.new.into_values());
    let mut changes = (columns.times.into_iter().zip(columns.is_held).zip(values)).map(
        |((difference, is_held), (old, new))| ValueChange {
            time: time.add(difference),
            old,
            new,
            is_held,
        },
    );
    let series = columns.series.into_iter().map(|(name, count)| {
        let changes = Vec::from_iter(changes.by_ref().take(count as usize));
        (changes.len() == count as usize).then(|| SeriesChanges {
            series: name.to_owned(),
            changes,
        })
    });
    Some((row_periods.collect(), series.collect::<Option<_>>()?))
}
