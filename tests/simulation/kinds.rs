//! The CQs that a story can create, and their periods, worked out without the planner.

use std::ops::Range;
use std::sync::LazyLock;

use iotdb_cq_shim::calendar::{Index, Precision, Schedule, Timestamp};
use iotdb_cq_shim::internals::cq::Definition;

use crate::world::START_MS;

pub const DAY_MS: i64 = 86_400_000;
/// CQ n has the id `SERIES[n]`, and writes the database of that name.
pub const SERIES: [&str; 9] = ["a", "b", "c", "d", "raw", "a2", "b2", "c2", "d2"];
pub const RAW: usize = 4;
/// A replacement can give CQ n the target n + `ELSEWHERE`.
const ELSEWHERE: usize = 5;

pub type Times = Range<i64>;

pub fn series(name: &str) -> usize {
    SERIES.iter().position(|one| *one == name).unwrap()
}

/// The CQ that a target belongs to.
pub fn home(target: usize) -> usize {
    target % ELSEWHERE
}

pub fn define(sql: &str) -> Definition {
    Definition {
        // A source with two weeks, or with another schedule, has rows that straddle its reader's.
        crosses_grid: !sql.contains("FROM root.raw"),
        ..Definition::from_sql(sql, "America/New_York", Precision::Ms).unwrap()
    }
}

/// Numbered instants, a second, two weeks or a month apart. Every window and bucket starts at one.
#[derive(Clone, Copy, Debug)]
pub enum Grid {
    Seconds,
    /// By a BOUNDARY that is not a whole second.
    OddSeconds,
    /// A fixed duration, for calendar CQs to read.
    Fortnights,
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
            Self::Fortnights => n * 14 * DAY_MS,
            Self::Months => MONTHS[0][n as usize],
            Self::MonthEnds => MONTHS[1][n as usize],
        }
    }

    /// The number of the last edge at or before `time`.
    pub fn floor(self, time: i64) -> i64 {
        let among = |edges: &[i64]| edges.partition_point(|edge| *edge <= time) as i64 - 1;
        match self {
            Self::Seconds | Self::OddSeconds => (time - self.edge(0)).div_euclid(1_000),
            Self::Fortnights => time.div_euclid(14 * DAY_MS),
            Self::Months => among(&MONTHS[0]),
            Self::MonthEnds => among(&MONTHS[1]),
        }
    }

    fn length(self, count: i64) -> String {
        match self {
            Self::Seconds | Self::OddSeconds => format!("{count}s"),
            Self::Fortnights => format!("{}d", 14 * count),
            Self::Months | Self::MonthEnds => format!("{count}mo"),
        }
    }

    fn boundary(self) -> &'static str {
        match self {
            Self::Seconds | Self::Fortnights | Self::Months => "",
            Self::OddSeconds => "BOUNDARY 1234",
            Self::MonthEnds => "BOUNDARY 2024-01-31T02:30:00",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Copy,
    /// A sum without GROUP BY, whose one row is at time 0.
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

pub struct Period {
    /// That of its row.
    pub time: i64,
    /// As far as the windows in question take it.
    pub times: Times,
    /// The earlier buckets that FILL can take a value from, the nearest first.
    pub fills_from: Vec<Times>,
    /// How many of those lie in the windows in question.
    pub fills_owed: usize,
}

impl Period {
    pub fn alone(time: i64, times: Times) -> Self {
        Self {
            time,
            times,
            fills_from: Vec::new(),
            fills_owed: 0,
        }
    }

    /// The times of all the points that its row can come from.
    pub fn needs(&self) -> Times {
        self.fills_from.last().unwrap_or(&self.times).start..self.times.end
    }
}

impl Kind {
    /// One for each id. `b` mostly reads `a`, and `c` often reads `b`.
    pub fn choose(rng: &mut fastrand::Rng, is_monthly: bool) -> [Self; 4] {
        use Body::{Copy, Fill, Sum, Total};
        use Grid::{Fortnights, MonthEnds, Months, OddSeconds, Seconds};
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
        let a = match is_monthly && rng.u8(..6) == 0 {
            true => &[(Fortnights, 1, 1, Sum(1, 1))],
            false => sums,
        };
        [(a, RAW), (alone(b), b), (sums, c), (others, RAW)].map(|(choices, source)| {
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
        let [every, range] = [self.every, self.range].map(|count| self.grid.length(count));
        format!("EVERY {every} {} RANGE {range}", self.grid.boundary())
    }

    /// `number` travels in the filter, which tells namesakes apart and leaves out no point.
    pub fn sql(&self, id: &str, policy: &str, number: usize) -> String {
        let length = |count| self.grid.length(count);
        let (select, group_by) = match self.body {
            Body::Copy => ("v", String::new()),
            Body::Total => ("sum(v)", String::new()),
            Body::Sum(interval, step) if interval == step => {
                ("sum(v)", format!("GROUP BY({})", length(step)))
            }
            Body::Sum(interval, step) => (
                "sum(v)",
                format!("GROUP BY({}, {})", length(interval), length(step)),
            ),
            Body::Fill => ("sum(v)", format!("GROUP BY({}) FILL(PREVIOUS)", length(1))),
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

    /// The times of the rows that a backfill of `times` may write.
    pub fn reach(&self, times: Times) -> Times {
        match self.body {
            Body::Total => 0..1,
            Body::Sum(interval, step) if interval == step => times,
            Body::Copy => times,
            // Every window that overlaps them runs again.
            Body::Sum(..) | Body::Fill => {
                self.first_start(times.start + 1)..self.first_end(times.end)
            }
        }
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
                let earlier = (earliest..n).rev().filter(|_| self.body == Body::Fill);
                Period {
                    time: edge(n),
                    fills_owed: (n - first) as usize,
                    times: edge(n)..edge(n + interval).min(times.end),
                    fills_from: earlier.map(|n| edge(n)..edge(n + 1)).collect(),
                }
            })
    }
}
