//! Seeded properties of schedules.

use fastrand::Rng;

use crate::calendar::Precision::{Ms, Ns, Us};
use crate::calendar::{Cadence, Index, Occurrence, Precision, Schedule, Span, Timestamp, Zone};

const ZONES: [&str; 6] = [
    "UTC",
    "+05:45",
    "America/New_York",
    "America/Sao_Paulo",
    "Australia/Lord_Howe",
    "Pacific/Apia",
];

struct Case {
    rng: Rng,
    zone: Zone,
    precision: Precision,
}

/// A schedule's Debug output, which the assertions print, is enough to repeat a failure.
fn cases(count: u64) -> impl Iterator<Item = Case> {
    (0..count).map(Rng::with_seed).map(|mut rng| Case {
        zone: Zone::load(rng.choice(ZONES).unwrap()).unwrap(),
        precision: rng.choice([Ms, Us, Ns]).unwrap(),
        rng,
    })
}

impl Case {
    fn minutes(&self, minutes: i64) -> i64 {
        minutes * 60 * self.precision.ticks_per_second()
    }

    /// Between 2005 and 2015, and mostly in a month's last days.
    fn time(&mut self) -> Timestamp {
        let (year, month) = (self.rng.u32(2005..2015), self.rng.u32(1..=12));
        let first = self
            .zone
            .parse_time(&format!("{year}-{month}"), self.precision);
        let days = self.rng.choice([4, 4, 31]).unwrap();
        let half_hours = self.rng.i64(0..days * 48);
        Timestamp(first.unwrap().0 - self.minutes(30 * half_hours) + self.rng.i64(0..2))
    }

    fn span(&mut self) -> Span {
        let (months, minutes) = (self.rng.i64(1..=14), self.rng.i64(1..60_000));
        let ticks = self.minutes(minutes);
        let pairs = [(months, 0), (months, ticks), (0, ticks)];
        let (months, ticks) = self.rng.choice(pairs).unwrap();
        Span::new(months, 0, ticks)
    }

    fn schedule(&mut self, every: Span, start_offset: Span, end_offset: Span) -> Schedule {
        let cadence = Cadence {
            every,
            start_offset,
            end_offset,
            boundary: Some(self.time()),
        };
        Schedule::new(cadence, self.zone.clone(), self.precision).unwrap()
    }
}

fn walk(schedule: &Schedule, first: u64) -> impl Iterator<Item = Occurrence> {
    (first..).map(|n| schedule.occurrence(Index(n)).unwrap())
}

#[test]
fn windows_as_long_as_the_interval_tile() {
    for mut case in cases(500) {
        let every = case.span();
        let schedule = case.schedule(every, every, Span::ZERO);
        for (run, next) in walk(&schedule, 0).zip(walk(&schedule, 1)).take(60) {
            assert!(run.start < run.end, "{schedule:?}");
            assert_eq!(
                (run.end, run.execution),
                (next.start, next.start),
                "{schedule:?}"
            );
        }
    }
}

#[test]
fn the_search_agrees_with_walking() {
    for mut case in cases(500) {
        let every = case.span();
        let schedule = case.schedule(every, every, Span::ZERO);
        for run in walk(&schedule, 0).take(40) {
            let found = [-1, 0, 1].map(|tick| {
                let time = Timestamp(run.execution.0 + tick);
                schedule.first_not_before(time).unwrap().0
            });
            let n = run.index.0;
            assert_eq!(found, [n, n, n + 1], "{schedule:?}");
        }
        assert_eq!(schedule.first_not_before(Timestamp(i64::MIN)), Ok(Index(0)));
    }
}

#[test]
fn the_range_of_windows_agrees_with_walking() {
    for mut case in cases(300) {
        // Half are trailing windows, whose edges step back at a month's end.
        let minutes = case.rng.i64(4..200);
        let (frequent, any) = (Span::fixed(case.minutes(minutes)), case.span());
        let every = case.rng.choice([frequent, any]).unwrap();
        let [end, start] = [case.rng.i64(0..2), 2].map(|months| Span::new(months, 0, 0));
        let schedule = case.schedule(every, start, end);
        let count = if every == frequent { 2_000 } else { 60 };
        let runs: Vec<_> = walk(&schedule, 0).take(count).collect();
        for _ in 0..10 {
            let [early, late] = [(); 2].map(|()| runs[case.rng.usize(..count / 4)]);
            let from = Timestamp(early.start.0 + case.rng.i64(-1..=1));
            let to = Timestamp(late.end.0 + case.rng.i64(-1..=1));
            let first = runs.iter().position(|run| run.start >= from).unwrap() as u64;
            let after = runs
                .iter()
                .rposition(|run| run.end <= to)
                .map_or(0, |n| n as u64 + 1);
            let expected = if first < after { first..after } else { 0..0 };
            let found = schedule.windows_within(from, to).unwrap();
            assert_eq!(found, expected, "{schedule:?} {from:?} {to:?}");
        }
    }
}

#[test]
fn buckets_tile_their_window() {
    for mut case in cases(500) {
        let (every, range) = (case.span(), case.span());
        let schedule = case.schedule(every, range, Span::ZERO);
        let step = Span {
            hours: 0,
            months: case.rng.i64(1..4),
            days: 0,
            ticks: if case.rng.bool() { case.minutes(90) } else { 0 },
        };
        for run in walk(&schedule, 0).take(15) {
            let mut reached = run.start;
            for bucket in schedule.grid(&run, step, step).until(run.end) {
                assert!(
                    bucket.start == reached && !bucket.is_empty(),
                    "{schedule:?}"
                );
                reached = bucket.end;
            }
            assert_eq!(reached, run.end, "{schedule:?}");
        }
    }
}

#[test]
fn an_order_that_is_accepted_holds_everywhere() {
    for mut case in cases(300) {
        let (one, other) = (case.span(), case.span());
        let excess = one.least_excess(other, case.precision);
        for _ in 0..20 {
            let base = case.time();
            let back = |span| case.zone.apply(base, span, -1, case.precision).unwrap().0;
            assert!(
                i128::from(back(other) - back(one)) >= excess,
                "{one:?} {other:?}"
            );
        }
    }
}

#[test]
fn extremes_give_errors_and_never_overflow_or_loop() {
    fn extreme(rng: &mut Rng) -> i64 {
        let any = rng.i64(0..) >> rng.u32(0..63);
        rng.choice([0, 0, 1, any, any, i64::MAX]).unwrap()
    }
    fn time(rng: &mut Rng) -> Timestamp {
        Timestamp(extreme(rng) ^ rng.i64(-1..=0))
    }
    let mut computed = 0;
    for Case {
        mut rng,
        zone,
        precision,
    } in cases(5_000)
    {
        let [every, start_offset, end_offset, step] = [(); 4].map(|()| Span {
            hours: 0,
            months: extreme(&mut rng),
            days: 0,
            ticks: extreme(&mut rng),
        });
        let cadence = Cadence {
            every,
            start_offset,
            end_offset,
            boundary: Some(time(&mut rng)),
        };
        let Ok(schedule) = Schedule::new(cadence, zone.clone(), precision) else {
            continue;
        };
        let now = time(&mut rng);
        assert!(!zone.format(now, precision).is_empty());
        let _ = schedule.windows_within(now, time(&mut rng));
        let _ = schedule.occurrence(Index(u64::MAX));
        let first = schedule.first_not_before(now);
        if let Ok(run) = first.and_then(|first| schedule.occurrence(first)) {
            assert!(run.execution >= now && run.timeout_ms > 0, "{schedule:?}");
            let mut buckets = schedule.grid(&run, step, step).until(run.end).take(3);
            assert!(buckets.all(|bucket| bucket.end <= run.end), "{schedule:?}");
            computed += 1;
        }
    }
    assert!(computed > 300, "only {computed} schedules were in range");
}
