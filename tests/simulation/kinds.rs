//! The CQs that a story can create, and their periods, worked out without the planner.

use std::ops::Range;
use std::sync::LazyLock;

use iotdb_cq_shim::calendar::{Index, Precision, Schedule, Timestamp};
use iotdb_cq_shim::internals::cq::Definition;

use crate::world::START_MS;

pub const DAY_MS: i64 = 86_400_000;
/// CQ n has the id `SERIES[n]`, and writes the database of that name.
pub const SERIES: [&str; 5] = ["a", "b", "c", "d", "raw"];
pub const RAW: usize = 4;

pub type Times = Range<i64>;

pub fn series(name: &str) -> usize {
    SERIES.iter().position(|one| *one == name).unwrap()
}

pub fn define(sql: &str) -> Definition {
    Definition::from_sql(sql, "America/New_York", Precision::Ms).unwrap()
}

/// Numbered instants, one second or one month apart. Every window and bucket starts at one.
#[derive(Clone, Copy, Debug)]
pub enum Grid {
    Seconds,
    /// By a BOUNDARY that is not a whole second.
    OddSeconds,
    Months,
    MonthEnds,
}

static MONTHS: LazyLock<[Vec<i64>; 2]> = LazyLock::new(|| {
    ["2010-01-01T00:00:00", "2010-01-31T02:30:00"].map(|boundary| {
        let schedule = schedule(&format!("EVERY 1mo BOUNDARY {boundary}"));
        let edge = |n| schedule.occurrence(Index(n)).unwrap().execution.0;
        (0..480).map(edge).collect()
    })
});

fn schedule(resample: &str) -> Schedule {
    let body = "SELECT v INTO root.a.d(v) FROM root.raw.d";
    let sql = format!("CREATE CQ a RESAMPLE {resample} BEGIN {body} END");
    define(&sql).schedule(Precision::Ms).unwrap()
}

impl Grid {
    pub fn edge(self, n: i64) -> i64 {
        match self {
            Self::Seconds => n * 1_000,
            Self::OddSeconds => n * 1_000 + 234,
            Self::Months => MONTHS[0][n as usize],
            Self::MonthEnds => MONTHS[1][n as usize],
        }
    }

    /// The number of the last edge at or before `time`.
    pub fn floor(self, time: i64) -> i64 {
        let among = |edges: &[i64]| edges.partition_point(|edge| *edge <= time) as i64 - 1;
        match self {
            Self::Seconds | Self::OddSeconds => (time - self.edge(0)).div_euclid(1_000),
            Self::Months => among(&MONTHS[0]),
            Self::MonthEnds => among(&MONTHS[1]),
        }
    }

    fn unit_and_boundary(self) -> (&'static str, &'static str) {
        match self {
            Self::Seconds => ("s", ""),
            Self::OddSeconds => ("s", "BOUNDARY 1234"),
            Self::Months => ("mo", ""),
            Self::MonthEnds => ("mo", "BOUNDARY 2024-01-31T02:30:00"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Copy,
    /// A sum without GROUP BY, whose one row no promise covers.
    Total,
    /// By interval and step.
    Sum(i64, i64),
    /// Sums of one unit, with FILL(PREVIOUS).
    Fill,
}

/// Its lengths are in units of its grid.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub grid: Grid,
    pub source: usize,
    pub body: Body,
    every: i64,
    range: i64,
    /// An edge at which a window ends.
    phase: i64,
}

/// The time of a row, and how far the windows in question take it.
pub struct Period {
    pub times: Times,
    /// The earlier buckets that FILL can take a value from, the nearest first.
    pub fills_from: Vec<Times>,
}

impl Kind {
    /// One for each id. `b` mostly reads `a`, and `c` often reads `b`.
    pub fn choose(rng: &mut fastrand::Rng, is_monthly: bool) -> [Self; 4] {
        use Body::{Copy, Fill, Sum, Total};
        use Grid::{MonthEnds, Months, OddSeconds, Seconds};
        let sums: &[_] = match is_monthly {
            false => &[
                (Seconds, 2, 2, Sum(2, 2)),
                (Seconds, 6, 6, Sum(1, 1)),
                (Seconds, 3, 6, Sum(3, 3)),
                (Seconds, 12, 12, Sum(12, 12)),
                (Seconds, 3, 9, Sum(9, 3)),
            ],
            true => &[
                (Months, 1, 1, Sum(1, 1)),
                (Months, 3, 3, Sum(1, 1)),
                (Months, 1, 2, Sum(1, 1)),
                (Months, 3, 3, Sum(3, 3)),
                (Months, 1, 3, Sum(3, 1)),
            ],
        };
        let others: &[_] = match is_monthly {
            false => &[
                (Seconds, 4, 4, Copy),
                (Seconds, 3, 6, Fill),
                (OddSeconds, 5, 5, Sum(1, 1)),
                (OddSeconds, 5, 5, Total),
            ],
            true => &[
                (Months, 1, 1, Copy),
                (Months, 1, 2, Fill),
                (MonthEnds, 1, 1, Sum(1, 1)),
                (MonthEnds, 1, 1, Total),
            ],
        };
        let b = if rng.u8(..4) > 0 { 0 } else { RAW };
        let c = if b != RAW && rng.bool() { 1 } else { RAW };
        let alone = |source| if source == RAW { others } else { sums };
        [(sums, RAW), (alone(b), b), (sums, c), (others, RAW)].map(|(choices, source)| {
            let (grid, every, range, body) = choices[rng.usize(..choices.len())];
            let mut kind = Self {
                grid,
                source,
                body,
                every,
                range,
                phase: 0,
            };
            let schedule = schedule(&kind.resample());
            let first = schedule.first_not_before(Timestamp(START_MS)).unwrap();
            kind.phase = grid.floor(schedule.occurrence(first).unwrap().end.0);
            kind
        })
    }

    fn resample(&self) -> String {
        let (unit, boundary) = self.grid.unit_and_boundary();
        format!(
            "EVERY {}{unit} {boundary} RANGE {}{unit}",
            self.every, self.range
        )
    }

    /// `number` travels in the filter, which tells namesakes apart and leaves out no point.
    pub fn sql(&self, id: &str, policy: &str, number: usize) -> String {
        let (unit, _) = self.grid.unit_and_boundary();
        let (select, group_by) = match self.body {
            Body::Copy => ("v", String::new()),
            Body::Total => ("sum(v)", String::new()),
            Body::Sum(interval, step) if interval == step => {
                ("sum(v)", format!("GROUP BY({step}{unit})"))
            }
            Body::Sum(interval, step) => (
                "sum(v)",
                format!("GROUP BY({interval}{unit}, {step}{unit})"),
            ),
            Body::Fill => ("sum(v)", format!("GROUP BY(1{unit}) FILL(PREVIOUS)")),
        };
        let (resample, source) = (self.resample(), SERIES[self.source]);
        format!(
            "CREATE CQ {id} RESAMPLE {resample} TIMEOUT POLICY {policy} BEGIN SELECT {select} \
             INTO root.{id}.d(v) FROM root.{source}.d WHERE v > -{number} {group_by} END"
        )
    }

    fn interval_and_step(&self) -> (i64, i64) {
        match self.body {
            Body::Sum(interval, step) => (interval, step),
            Body::Copy | Body::Total | Body::Fill => (1, 1),
        }
    }

    fn round_down(&self, n: i64, to: i64) -> i64 {
        n - (n - self.phase).rem_euclid(to)
    }

    /// The last end of a window at or before `time`.
    pub fn last_end(&self, time: i64) -> i64 {
        self.grid
            .edge(self.round_down(self.grid.floor(time), self.every))
    }

    /// The start of the first window that is due at or after `time`.
    pub fn first_start(&self, time: i64) -> i64 {
        let end = self.round_down(self.grid.floor(time - 1), self.every) + self.every;
        self.grid.edge(end - self.range)
    }

    /// The end of the first window that starts at or after `time`.
    pub fn first_end(&self, time: i64) -> i64 {
        let start = self.round_down(self.grid.floor(time - 1), self.every) + self.every;
        self.grid.edge(start + self.range)
    }

    /// The last bucket that starts at or before `time`, with its whole length.
    pub fn bucket(&self, time: i64) -> Times {
        let (interval, step) = self.interval_and_step();
        let start = self.round_down(self.grid.floor(time), step);
        self.grid.edge(start)..self.grid.edge(start + interval)
    }

    /// The buckets that start in `times`, cut at its end.
    pub fn periods(&self, times: &Times) -> impl Iterator<Item = Period> {
        let ((interval, step), edge) = (self.interval_and_step(), |n| self.grid.edge(n));
        let first = self.round_down(self.grid.floor(times.start - 1), step) + step;
        let starts = (first..).step_by(step as usize);
        starts
            .take_while(move |n| edge(*n) < times.end)
            .map(move |n| {
                let earliest = self.round_down(n, self.every) + self.every - self.range;
                let earlier = (earliest.max(first)..n)
                    .rev()
                    .filter(|_| self.body == Body::Fill);
                Period {
                    times: edge(n)..edge(n + interval).min(times.end),
                    fills_from: earlier.map(|n| edge(n)..edge(n + 1)).collect(),
                }
            })
    }
}
