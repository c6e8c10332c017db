//! The DataNodes' points and rows, and a query as they read it.

use std::collections::{BTreeMap, BTreeSet};

use crate::kinds::{Grid, RAW, Times, series};

#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub value: i64,
    pub is_filled: bool,
    /// The number of the call that wrote it.
    pub call: u64,
    /// How far it was computed.
    pub until: i64,
    /// A refresh cut it where no window ends.
    pub is_provisional: bool,
}

/// One time in one target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub row: Option<Row>,
    pub flushed: Option<Row>,
    /// How far the last call computed it, whether or not that found a point.
    pub computed_until: i64,
    /// The highest value that it has had.
    pub best: i64,
    /// It was last computed up to this time, which had not come.
    pub early_until: Option<i64>,
    /// The same for the row that is on disk.
    pub flushed_early_until: Option<i64>,
    /// The number of the latest call that has written it.
    pub last_call: u64,
    /// It was made wrong in a way that no shim can prevent or know of.
    pub is_excused: bool,
    /// A call overwrote the row of one that was sent after it.
    pub is_overtaken: bool,
}

pub struct Rows {
    pub targets: [BTreeMap<i64, Cell>; 4],
    /// By series.
    pub ttls_ms: [Option<i64>; 5],
    /// The source's late points, and the true time at which each came.
    pub late: BTreeMap<i64, i64>,
    /// The source's points of 0, which may be deleted again.
    pub zeros: BTreeSet<i64>,
    unit_ms: i64,
}

impl Rows {
    pub fn new(unit_ms: i64) -> Self {
        Self {
            targets: Default::default(),
            ttls_ms: [None; 5],
            late: BTreeMap::new(),
            zeros: BTreeSet::new(),
            unit_ms,
        }
    }

    /// The source's points that come on time. They have holes, for FILL to fill.
    pub fn punctual(&self, times: &Times) -> impl Iterator<Item = i64> + use<> {
        self.paced(times, false)
    }

    pub fn in_holes(&self, times: &Times) -> impl Iterator<Item = i64> + use<> {
        self.paced(times, true)
    }

    fn paced(&self, times: &Times, in_hole: bool) -> impl Iterator<Item = i64> + use<> {
        let (pace, hole) = (self.unit_ms * 2 / 5, self.unit_ms * 8 / 5);
        let first = (times.start + pace - 1) / pace * pace;
        (first..times.end)
            .step_by(pace as usize)
            .filter(move |time| (time / hole % 5 == 3) == in_hole)
    }

    /// The points of a series at the true time `now`, with those that have expired.
    pub fn points(&self, series: usize, times: &Times, now: i64) -> Vec<(i64, i64)> {
        if series != RAW {
            let cells = self.targets[series].range(times.clone());
            return cells
                .filter_map(|(time, cell)| Some((*time, cell.row?.value)))
                .collect();
        }
        let punctual = self.punctual(&(times.start..times.end.min(now + 1)));
        let late = self.late.range(times.clone()).map(|(time, _)| *time);
        let zeros = self.zeros.range(times.clone()).filter(|time| **time <= now);
        let mut points = Vec::from_iter(punctual.chain(late).map(|time| (time, 1)));
        points.extend(zeros.map(|time| (*time, 0)));
        points.sort_unstable();
        points
    }

    pub fn has_expired(&self, series: usize, time: i64, now: i64) -> bool {
        self.ttls_ms[series].is_some_and(|ms| time < now - ms)
    }

    pub fn flush(&mut self, series: usize) {
        for cell in self.targets[series].values_mut() {
            (cell.flushed, cell.flushed_early_until) = (cell.row, cell.early_until);
        }
    }

    /// Loses some of the rows that were not flushed, and returns how many.
    pub fn crash(&mut self, rng: &mut fastrand::Rng) -> usize {
        let cells = self.targets.iter_mut().flat_map(BTreeMap::values_mut);
        let call = |row: Option<Row>| row.map(|row| row.call);
        let lost = cells.filter(|cell| call(cell.row) != call(cell.flushed) && rng.u8(..4) > 0);
        lost.map(|cell| (cell.row, cell.early_until) = (cell.flushed, cell.flushed_early_until))
            .count()
    }
}

pub struct Query {
    /// That of the CREATE statement.
    pub number: usize,
    pub source: usize,
    pub target: usize,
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

impl Query {
    pub fn read(text: &str) -> Self {
        let word = |before: &str, end: char| text.split_once(before)?.1.split(end).next();
        let grouping = word("GROUP BY(", ')').map(|lengths| {
            let (interval, step) = lengths.split_once(',').unwrap_or((lengths, lengths));
            [interval, step].map(Length::read)
        });
        Self {
            number: word("v > -", ' ').unwrap().trim().parse().unwrap(),
            source: series(word("FROM root.", '.').unwrap()),
            target: series(word("INTO root.", '.').unwrap()),
            sums: text.contains("sum(v"),
            fills: text.contains("FILL(PREVIOUS"),
            grouping,
        }
    }

    /// Each bucket's value, and whether it was filled in. FILL doesn't see the points of 0.
    pub fn compute(
        &self,
        buckets: &[Times],
        points: &[(i64, i64)],
    ) -> Vec<(Times, Option<i64>, bool)> {
        let mut previous = None;
        let rows = buckets.iter().map(|bucket| {
            let inside = points.iter().filter(|(time, _)| bucket.contains(time));
            let sum = inside.map(|(_, value)| *value).reduce(|a, b| a + b);
            let sum = sum.filter(|sum| *sum > 0 || !self.fills);
            previous = sum.or(previous.filter(|_| self.fills));
            (bucket.clone(), previous, sum.is_none())
        });
        rows.collect()
    }

    /// The times that each row comes from. A copy has a row for each point that is or will be.
    pub fn buckets(&self, times: &Times, rows: &Rows) -> Vec<Times> {
        match self.grouping {
            Some([interval, step]) => {
                let starts = std::iter::successors(Some(times.start), |at| Some(step.after(*at)));
                let starts = starts.take_while(|start| *start < times.end);
                starts
                    .map(|start| start..interval.after(start).min(times.end))
                    .collect()
            }
            None if self.sums => Vec::new(),
            None => {
                let points = rows.points(self.source, times, times.end).into_iter();
                points.map(|(time, _)| time..time + 1).collect()
            }
        }
    }
}
