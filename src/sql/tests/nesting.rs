//! Periods that cut through shifts, groups, or the periods of another CQ.

use super::{assert_refused, define};
use crate::calendar::Precision::Ms;
use crate::calendar::Timestamp;
use crate::cq::{Cq, Definition};
use crate::sql::Clash;

const NOW: Timestamp = Timestamp(1_704_067_200_000);
const BERLIN: &str = "Europe/Berlin";
const SHANGHAI: &str = "Asia/Shanghai";
const NEW_YORK: &str = "America/New_York";

/// The zone, the clauses after RESAMPLE, and GROUP BY's durations.
type Spec<'a> = (&'a str, &'a str, &'a str);

fn cq((zone, clause, durations): Spec<'_>) -> Cq {
    let definition = define(zone, clause, &format!("GROUP BY({durations})"));
    definition.expect(clause).to_cq(Ms).unwrap()
}

#[test]
fn periods_that_do_not_nest_are_given_a_statement_with_which_they_do() {
    #[rustfmt::skip]
    let cases = [
        ((SHANGHAI, "EVERY 1d", "1d"), (SHANGHAI, "EVERY 1mo", "1mo"), "EVERY 1day WITH (zone = 'Asia/Shanghai')"),
        (("UTC", "EVERY 1h", "1h"), ("Asia/Kolkata", "EVERY 1day", "1day"), "EVERY 1h BOUNDARY 2024-01-02T00:00:00+05:30"),
        ((BERLIN, "EVERY 1week", "1week"), (BERLIN, "EVERY 1mo", "1mo"), "EVERY 1day WITH"),
        ((NEW_YORK, "EVERY 1day", "1day"), ("America/Chicago", "EVERY 1mo", "32d"), "America/Chicago"),
        ((NEW_YORK, "EVERY 1day", "1day"), (NEW_YORK, "EVERY 1mo BOUNDARY 2024-01-01T06:00:00", "1mo"), "EVERY 1day BOUNDARY 2024-01-01T06:00:00-05:00"),
        (("Europe/London", "EVERY 1d", "1d"), ("Europe/London", "EVERY 1day", "1day"), "EVERY 1day WITH"),
        (("UTC", "EVERY 1mo BOUNDARY 2024-01-30", "1mo"), ("UTC", "EVERY 3mo BOUNDARY 2024-01-31", "3mo"), "BOUNDARY 2024-01-31"),
        ((BERLIN, "EVERY 1day", "1day"), ("UTC", "EVERY 7d", "7d"), "EVERY 1week WITH (zone = 'Europe/Berlin')"),
    ];
    for (source, reader, advice) in cases {
        let (source, reader) = (cq(source), cq(reader));
        let clash = Clash::of_periods(&reader, &source, NOW)
            .expect(advice)
            .to_string();
        let (_, working) = clash.split_once("SQL port: ").expect(&clash);
        assert!(Clash::is_in(&clash) && working.contains(advice), "{clash}");
        let working = Definition::from_sql(working, "UTC", Ms)
            .unwrap()
            .to_cq(Ms)
            .unwrap();
        let cut = match reader.definition().is_calendar() {
            true => reader.cut_through(&working, NOW),
            false => working.cut_through(&source, NOW),
        };
        assert_eq!(cut, None);
    }
}

#[test]
fn whole_periods_finer_readers_fixed_pairs_and_meant_cuts_pass() {
    #[rustfmt::skip]
    let cases = [
        (("UTC", "EVERY 1h", "1h"), (BERLIN, "EVERY 1day", "1day")),
        (("UTC", "EVERY 1h", "15m"), ("Asia/Kathmandu", "EVERY 1mo", "1mo")),
        ((BERLIN, "EVERY 1day", "8hour"), ("Europe/Paris", "EVERY 1week", "1week")),
        ((BERLIN, "EVERY 1mo", "32d"), (BERLIN, "EVERY 1y BOUNDARY 2030-04-01", "1y")),
        ((BERLIN, "EVERY 1mo BOUNDARY 2024-01-01T01:00:00 RANGE 1mo1h", "1mo1h"), (BERLIN, "EVERY 1y", "1y")),
        ((BERLIN, "EVERY 1mo", "1mo"), ("UTC", "EVERY 1week", "1week")),
        (("UTC", "EVERY 1h", "1h"), ("UTC", "EVERY 90m", "90m")),
        ((BERLIN, "EVERY 1week", "1week"), (BERLIN, "EVERY 1mo WITH (cross_grid = true)", "1mo")),
    ];
    for (source, reader) in cases {
        assert_eq!(
            cq(reader).cut_through(&cq(source), NOW),
            None,
            "{source:?} {reader:?}"
        );
    }
}

#[test]
fn shifts_follow_the_clock() {
    let daily = "EVERY 1day BOUNDARY 2024-01-01T06:00:00";
    assert_refused(define(BERLIN, daily, "GROUP BY(8h)"), "GROUP BY(8hour) END");
    assert_refused(
        define(BERLIN, "EVERY 1y", "GROUP BY(8h)"),
        "EVERY 1day WITH",
    );
    assert_refused(define(BERLIN, "EVERY 8hour", ""), "GROUP BY only");
    assert_refused(
        define(BERLIN, "EVERY 1d", "GROUP BY(8hour)"),
        "EVERY 1day WITH",
    );
    cq((SHANGHAI, daily, "8h"));
    cq((BERLIN, "EVERY 1day WITH (cross_grid = true)", "8h"));

    let hours = |cq: &Cq, day| {
        let schedule = cq.schedule();
        let time = schedule.zone().parse_time(day, Ms).unwrap();
        let window = schedule
            .occurrence(schedule.first_not_before(time).unwrap())
            .unwrap();
        let starts = std::iter::successors(Some(window.start), |t| Some(cq.period_of(*t).end));
        let periods = starts
            .take_while(|t| *t < window.end)
            .map(|t| cq.period_of(t));
        Vec::from_iter(periods.map(|one| (one.end.0 - one.start.0) / 3_600_000))
    };
    let shifts = cq((BERLIN, daily, "8hour"));
    assert_eq!(hours(&shifts, "2024-10-27"), [8, 8, 9]);
    assert_eq!(hours(&shifts, "2024-03-31"), [8, 8, 7]);
    assert_eq!(
        hours(&cq((BERLIN, "EVERY 1day", "1hour")), "2024-04-01"),
        [1; 23]
    );
}

#[test]
fn groups_that_the_points_decide_are_cut_only_on_purpose() {
    for key in [
        "VARIATION(s)",
        "SESSION(1h)",
        "CONDITION(s > 0, KEEP >= 2)",
        "COUNT(s, 5)",
    ] {
        let create = |clause| define("UTC", clause, &format!("GROUP BY {key}"));
        for clause in ["EVERY 1h", "EVERY 1day RANGE 2day WITH (cross_grid = true)"] {
            assert_refused(create(clause), "don't end where windows do");
        }
        let meant = create("EVERY 1day WITH (cross_grid = true)").unwrap();
        assert_eq!(meant.load(Ms).unwrap().flaw, None);
        let stored = Definition {
            crosses_grid: false,
            ..meant
        };
        assert!(stored.load(Ms).unwrap().flaw.is_some());
    }
}
