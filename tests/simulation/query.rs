//! A CQ's query, as a DataNode reads and computes it.

use crate::kinds::{DAY_MS, Grid, RAW, Times, series};
use crate::source::Source;

pub struct Query {
    /// That of the CREATE statement.
    pub number: usize,
    pub source: usize,
    pub price: i64,
    pub sums: bool,
    pub fills: bool,
    /// The interval and the step.
    grouping: Option<[Length; 2]>,
}

#[derive(Clone, Copy)]
enum Length {
    Ms(i64),
    Months(i64),
}

impl Length {
    fn read(text: &str) -> Self {
        let text = text.trim();
        let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
        match (count.parse().unwrap(), unit) {
            (count, "ms") => Self::Ms(count),
            (count, "s") => Self::Ms(count * 1_000),
            (count, "h") => Self::Ms(count * 3_600_000),
            (count, "d") => Self::Ms(count * DAY_MS),
            (count, "mo") => Self::Months(count),
            _ => panic!("a DataNode can't read {text}"),
        }
    }

    /// Only CQs that start on the first of a month leave months to the DataNode.
    fn after(self, time: i64) -> i64 {
        match self {
            Self::Ms(ms) => time + ms,
            Self::Months(count) => Grid::Months.edge(Grid::Months.floor(time) + count),
        }
    }
}

/// The text from the end of `before` up to `end`.
pub fn word<'a>(text: &'a str, before: &str, end: char) -> Option<&'a str> {
    text.split_once(before)?.1.split(end).next()
}

/// The series that a query with INTO writes.
pub fn target(text: &str) -> usize {
    series(word(text, "INTO root.", '.').unwrap())
}

pub fn price(text: &str) -> i64 {
    word(text, " * ", ' ').map_or(1, |price| price.parse().unwrap())
}

/// What a query gives for one bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Figure {
    pub value: Option<i64>,
    pub is_filled: bool,
}

impl Query {
    pub fn read(text: &str) -> Self {
        let grouping = word(text, "GROUP BY(", ')').map(|lengths| {
            let (interval, step) = lengths.split_once(',').unwrap_or((lengths, lengths));
            [interval, step].map(Length::read)
        });
        let number = word(text, "v > -", ' ').unwrap();
        Self {
            number: number.trim_end_matches(')').parse().unwrap(),
            source: series(word(text, "FROM root.", '.').unwrap()),
            price: price(text),
            sums: text.contains("sum(v"),
            fills: text.contains("FILL(PREVIOUS"),
            grouping,
        }
    }

    pub fn is_total(&self) -> bool {
        self.sums && self.grouping.is_none()
    }

    pub fn compute(&self, buckets: &[Times], points: &[(i64, i64)]) -> Vec<Figure> {
        let mut previous = None;
        let place = |time: i64| points.partition_point(|point| point.0 < time);
        let figures = buckets.iter().map(|bucket| {
            let sum = sum(&points[place(bucket.start)..place(bucket.end)]);
            previous = sum.or(previous.filter(|_| self.fills));
            Figure {
                value: previous.map(|sum| sum * self.price),
                is_filled: sum.is_none() && previous.is_some(),
            }
        });
        figures.collect()
    }

    /// The times that each row comes from. A copy has a bucket wherever a point is, was or will be.
    pub fn buckets(&self, times: &Times, source: &Source) -> Vec<Times> {
        match self.grouping {
            Some([interval, step]) => {
                let starts = std::iter::successors(Some(times.start), |at| Some(step.after(*at)));
                let starts = starts.take_while(|start| *start < times.end);
                starts
                    .map(|start| start..interval.after(start).min(times.end))
                    .collect()
            }
            None if self.sums => vec![times.clone()],
            None => {
                assert_eq!(self.source, RAW);
                Vec::from_iter(source.times(times).into_iter().map(|time| time..time + 1))
            }
        }
    }
}

pub fn sum(points: &[(i64, i64)]) -> Option<i64> {
    points.iter().map(|(_, value)| *value).reduce(|a, b| a + b)
}
