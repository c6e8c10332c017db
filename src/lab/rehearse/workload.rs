//! The source series, the CQs over it, and the rows that they must write.
//!
//! The series is loaded in advance, its future included, so every window has one right row
//! whenever and however often it runs. That row is worked out here without `calendar`, which is
//! under test.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use crate::lab::Row;

pub const DATABASE: &str = "root.rehearsal";
/// The sessions' zone. The servers' is UTC.
pub const ZONE: &str = "+08:00";
const ZONE_OFFSET_MS: i64 = 8 * 3_600_000;
/// Every execution is at a multiple of it.
pub const TICK_MS: i64 = 2_000;
const DAY_MS: i64 = 86_400_000;
const HISTORY_DAYS: i64 = 190;
/// What stock IoTDB makes of six months.
const FLATTENED_DAYS: i64 = 180;
const FUTURE_SECONDS: i64 = 1_800;

/// `count` and `sum` of the points in a range.
pub type Totals = [f64; 2];

/// A point a day for half a year, and one a second wherever a CQ that runs every tick reads.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub began_ms: i64,
}

impl Source {
    pub fn points(self) -> impl Iterator<Item = (i64, i64)> {
        let now = [self.began_ms, self.began_ms + FUTURE_SECONDS * 1000];
        let days_ago = |ms| [1, 3, 6].map(|months| (months_before(ms, months) - ms) / DAY_MS);
        let dense = [now.map(days_ago).as_flattened(), &[-FLATTENED_DAYS, 0]].concat();
        let times = (-HISTORY_DAYS..=0).flat_map(move |day| {
            let seconds = if dense.contains(&day) {
                FUTURE_SECONDS
            } else {
                1
            };
            (0..seconds).map(move |second| day * DAY_MS + second * 1000)
        });
        let value = |number: i64| number * 7919 % 1009 + 1;
        (times.zip(0..)).map(move |(at, n)| (self.began_ms + at, value(n)))
    }

    pub fn totals(self, range: &Range<i64>) -> Totals {
        let inside = self.points().filter(|(time, _)| range.contains(time));
        inside.fold([0.0; 2], |[count, sum], (_, value)| {
            [count + 1.0, sum + value as f64]
        })
    }
}

/// `None` if the row doesn't hold two numbers.
pub fn totals_in(row: &Row) -> Option<Totals> {
    match row.values.as_slice() {
        [count, sum] => Some([count.number()?, sum.number()?]),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Start {
    MsBefore(i64),
    MonthsBefore(usize),
    /// One tick before a time some months ago, at which the window also ends.
    TickMonthsAgo(usize),
}

/// A CQ that writes one row a window, at the window's start, into the device of its own name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cq {
    pub id: &'static str,
    range: &'static str,
    start: Start,
    end_offset_ms: i64,
    /// The BOUNDARY of a monthly CQ. The others run every tick.
    monthly_from_ms: Option<i64>,
}

impl Cq {
    pub const TUMBLING: Self = Self::new("tumbling", "2s", Start::MsBefore(2_000));
    pub const SLIDING: Self = Self {
        end_offset_ms: 1_000,
        ..Self::new("sliding", "6s, 1s", Start::MsBefore(6_000))
    };
    /// Six real months never have 180 days, so a row's time tells this from [`Self::HALF_YEAR`].
    pub const FLATTENED: Self = Self {
        start: Start::MsBefore(FLATTENED_DAYS * DAY_MS + TICK_MS),
        end_offset_ms: FLATTENED_DAYS * DAY_MS,
        ..Self::HALF_YEAR
    };
    pub const HALF_YEAR: Self = Self::new("half_year", "6mo2s, 6mo", Start::TickMonthsAgo(6));
    pub const LAST_MONTH: Self = Self::new("last_month", "1mo2s, 1mo", Start::TickMonthsAgo(1));
    pub const LAST_QUARTER: Self = Self::new("last_quarter", "3mo2s, 3mo", Start::TickMonthsAgo(3));

    const fn new(id: &'static str, range: &'static str, start: Start) -> Self {
        Self {
            id,
            range,
            start,
            end_offset_ms: 0,
            monthly_from_ms: None,
        }
    }

    pub fn monthly(boundary_ms: i64) -> Self {
        Self {
            monthly_from_ms: Some(boundary_ms),
            ..Self::new("monthly", "1mo", Start::MonthsBefore(1))
        }
    }

    pub fn is_calendar(&self) -> bool {
        !matches!(self.start, Start::MsBefore(_))
    }

    pub fn create(&self) -> String {
        let Self { id, range, .. } = self;
        let (every, bucket) = match self.monthly_from_ms {
            Some(boundary) => (format!("1mo BOUNDARY {boundary}"), "1mo"),
            None => (format!("{TICK_MS}ms"), "200d"),
        };
        format!(
            "CREATE CQ {id} RESAMPLE EVERY {every} RANGE {range} BEGIN \
             SELECT count(v), sum(v) INTO {DATABASE}.{id}(points, total) FROM {DATABASE}.meter \
             GROUP BY({bucket}) END"
        )
    }

    pub fn select(&self) -> String {
        format!("SELECT points, total FROM {DATABASE}.{}", self.id)
    }

    pub fn executions(&self, within: RangeInclusive<i64>) -> impl DoubleEndedIterator<Item = i64> {
        let only = self.monthly_from_ms;
        let ticks = next_tick(*within.start()) / TICK_MS..=within.end() / TICK_MS;
        (ticks.map(|tick| tick * TICK_MS)).filter(move |at| only.is_none_or(|only| only == *at))
    }

    pub fn window(&self, execution_ms: i64) -> Range<i64> {
        let start = match self.start {
            Start::MsBefore(ms) => execution_ms - ms,
            Start::MonthsBefore(months) => months_before(execution_ms, months),
            Start::TickMonthsAgo(months) => {
                let end = months_before(execution_ms, months);
                return end - TICK_MS..end;
            }
        };
        start..execution_ms - self.end_offset_ms
    }

    pub fn execution_of_index(&self, index: i64) -> i64 {
        self.monthly_from_ms
            .unwrap_or(index.saturating_mul(TICK_MS))
    }

    pub fn execution_of_end(&self, end_ms: i64) -> i64 {
        end_ms.saturating_add(self.end_offset_ms)
    }
}

/// The first tick that is not before `ms`.
pub fn next_tick(ms: i64) -> i64 {
    (ms + TICK_MS - 1) / TICK_MS * TICK_MS
}

/// The same local time some months earlier, on that month's last day if it is shorter.
fn months_before(ms: i64, months: usize) -> i64 {
    let lengths = (1970..).flat_map(|year| {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let february = 28 + i64::from(leap);
        [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    });
    let first_days = lengths.scan(0, |day, length| Some(std::mem::replace(day, *day + length)));
    let today = (ms + ZONE_OFFSET_MS) / DAY_MS;
    let firsts: Vec<i64> = first_days.take_while(|&first| first <= today).collect();
    let this_month = firsts.len() - 1;
    let then = this_month - months;
    let day = (firsts[then] + today - firsts[this_month]).min(firsts[then + 1] - 1);
    ms - (today - day) * DAY_MS
}

/// A CQ from its CREATE to its DROP.
#[derive(Clone, Debug)]
pub struct Life {
    pub cq: Cq,
    /// When the CREATE was sent, and when it was acknowledged. A window that falls due between
    /// the two may run or not.
    pub created_ms: Range<i64>,
    /// Every window up to here must have run.
    pub owed_until_ms: i64,
    /// When the DROP was acknowledged.
    pub dropped_ms: Option<i64>,
}

impl Life {
    pub fn owed(&self) -> impl DoubleEndedIterator<Item = i64> {
        self.cq.executions(self.created_ms.end..=self.owed_until_ms)
    }
}

/// Something amiss in the rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Flaw {
    pub kind: FlawKind,
    /// When the row should have been written, if at all.
    pub at_ms: Option<i64>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlawKind {
    LostWindow,
    WrongRow,
}

/// Compares `rows`, read before `now_ms`, with what the lives of the CQ `id` had to write.
pub fn check(source: Source, id: &str, lives: &[Life], rows: &[Row], now_ms: i64) -> Vec<Flaw> {
    let mut rows: BTreeMap<_, _> = rows.iter().map(|row| (row.time, row)).collect();
    let mut flaws = Vec::new();
    for life in lives.iter().filter(|life| life.cq.id == id) {
        let owed = life.created_ms.end..=life.owed_until_ms;
        let alive = life.created_ms.start..=life.dropped_ms.unwrap_or(now_ms);
        for execution in life
            .cq
            .executions(*alive.start()..=*alive.end().max(owed.end()))
        {
            let window = life.cq.window(execution);
            let right = source.totals(&window);
            let (kind, problem) = match rows.remove(&window.start) {
                None if owed.contains(&execution) => (FlawKind::LostWindow, "no row".to_owned()),
                Some(row) if totals_in(row) != Some(right) => {
                    let problem = format!("{:?} in place of {right:?}", row.values);
                    (FlawKind::WrongRow, problem)
                }
                _ => continue,
            };
            flaws.push(Flaw {
                kind,
                at_ms: Some(execution),
                text: format!("CQ {id} has {problem} for the window {window:?}"),
            });
        }
    }
    flaws.extend(rows.keys().map(|time| Flaw {
        kind: FlawKind::WrongRow,
        at_ms: None,
        text: format!("CQ {id} has a row at {time}, where none of its windows starts"),
    }));
    flaws
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Precision;
    use crate::calendar::Zone;
    use crate::lab::Value;

    const BEGAN: i64 = 1_711_000_000_000;
    const SOURCE: Source = Source { began_ms: BEGAN };

    fn row(cq: Cq, execution: i64) -> Row {
        let window = cq.window(BEGAN + execution);
        Row {
            time: window.start,
            values: SOURCE.totals(&window).map(Value::Float).into(),
        }
    }

    /// The CQ owes the windows due at 4, 6 and 8 s, and may run those at 2 and 10 s.
    fn flaws(cq: Cq, rows: &[Row]) -> Vec<(FlawKind, Option<i64>)> {
        let life = Life {
            cq,
            created_ms: BEGAN + 1_900..BEGAN + 2_100,
            owed_until_ms: BEGAN + 8_000,
            dropped_ms: Some(BEGAN + 10_500),
        };
        let flaws = check(SOURCE, cq.id, &[life], rows, BEGAN + 60_000);
        (flaws.iter())
            .map(|flaw| (flaw.kind, flaw.at_ms.map(|at| at - BEGAN)))
            .collect()
    }

    #[test]
    fn windows_due_during_create_and_drop_are_optional() {
        let rows = [2_000, 4_000, 6_000, 8_000, 10_000].map(|at| row(Cq::SLIDING, at));
        assert_eq!(flaws(Cq::SLIDING, &rows), []);
        assert_eq!(flaws(Cq::SLIDING, &rows[1..4]), []);
    }

    #[test]
    fn a_missing_row_a_wrong_one_and_one_after_the_drop_are_found() {
        let mut rows = [4_000, 8_000, 12_000].map(|at| row(Cq::TUMBLING, at));
        rows[1].values[1] = Value::Float(0.5);
        let found = [
            (FlawKind::LostWindow, Some(6_000)),
            (FlawKind::WrongRow, Some(8_000)),
            (FlawKind::WrongRow, None),
        ];
        assert_eq!(flaws(Cq::TUMBLING, &rows), found);
    }

    #[test]
    fn flattened_rows_do_not_pass_for_calendar_ones() {
        let rows = [4_000, 6_000, 8_000].map(|at| row(Cq::FLATTENED, at));
        assert_eq!(flaws(Cq::FLATTENED, &rows), []);
        assert_eq!(flaws(Cq::HALF_YEAR, &rows).len(), 6);
    }

    #[test]
    fn months_are_counted_in_the_sessions_zone_and_clamped() {
        let zone = Zone::load(ZONE).unwrap();
        let at = |text| zone.parse_time(text, Precision::Ms).unwrap().0;
        for (from, months, to) in [
            ("2024-03-01T00:00:02", 1, "2024-02-01T00:00:02"),
            ("2024-03-31T23:59:58", 1, "2024-02-29T23:59:58"),
            ("2025-08-31T07:00:00", 6, "2025-02-28T07:00:00"),
            ("2025-01-15T12:00:00", 3, "2024-10-15T12:00:00"),
        ] {
            assert_eq!(months_before(at(from), months), at(to), "{from}");
        }
    }
}
