//! Times of use: their spellings, and the instants that they give.

use std::ops::Range;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::json;

use crate::calendar::Precision::{Ms, Ns, Us};
use crate::calendar::{TimeOfUse, Timestamp, Zone};

const ALL_TIME: Range<Timestamp> = Timestamp(i64::MIN)..Timestamp(i64::MAX);

fn parse(spans: &str, is_outside: bool, except: &[&str]) -> TimeOfUse {
    let except = Vec::from_iter(except.iter().map(|date| date.to_string()));
    TimeOfUse::parse(Some(spans), is_outside, &except).unwrap()
}

fn hours_in_berlin(time_of_use: &TimeOfUse, from: &str, to: &str) -> f64 {
    let zone = Zone::load("Europe/Berlin").unwrap();
    let times = zone.parse_time(from, Ms).unwrap()..zone.parse_time(to, Ms).unwrap();
    let ranges = time_of_use.ranges(&times, &zone, Ms);
    ranges.map(|r| r.end.0 - r.start.0).sum::<i64>() as f64 / 3.6e6
}

#[test]
fn counts_peak_and_off_peak_hours() {
    let hours = [false, true].map(|is_outside| {
        let tariff = parse("Mon-Fri 07:00-23:00", is_outside, &["2024-03-29"]);
        hours_in_berlin(&tariff, "2024-03-01", "2024-04-01")
    });
    assert_eq!(hours, [320.0, 423.0]);
}

#[test]
fn an_instant_counts_if_its_local_time_does() {
    for (spans, from, to, hours) in [
        ("22:00-06:00", "2024-03-30 22:00", "2024-03-31 22:00", 7.0),
        ("22:00-06:00", "2024-10-26 22:00", "2024-10-27 22:00", 9.0),
        ("02:00-02:30", "2024-03-31", "2024-04-01", 0.0),
        ("02:00-02:30", "2024-10-27", "2024-10-28", 1.0),
        // A night belongs to the month and the weekday on which it begins.
        ("Feb Thu 22:00-06:00", "2024-03-01", "2024-04-01", 6.0),
    ] {
        let found = hours_in_berlin(&parse(spans, false, &[]), from, to);
        assert_eq!(found, hours, "{spans} from {from}");
    }
    // A date is taken out from midnight to midnight, whichever night its hours belong to.
    let nights = parse("22:00-06:00", false, &["2024-05-01"]);
    assert_eq!(hours_in_berlin(&nights, "2024-05-01", "2024-05-02"), 0.0);
    assert_eq!(hours_in_berlin(&nights, "2024-05-02", "2024-05-03"), 8.0);
}

#[test]
fn spellings_of_one_thing_are_equal() {
    #[rustfmt::skip]
    let cases = [
        ("Mon-Fri 07:00-23:00", " monday – FRIDAY\u{a0} 7:00 - 23:00; "),
        ("Mon-Fri 07:00-23:00", "07:00-23:00 Jan-Dec Thurs-Fri, Mon,Tues,Wed"),
        ("Fri-Mon", "Mon, Fri-Sun 00:00-24:00"),
        ("Jun,Nov-Mar 22:00-24:00", "January-March,Jun,Nov-Dec 22:00-0:00"),
        ("Mon 07:00-09:00,22:00-06:00", "Mon 22:00-06:00; Mon 07:00-09:00"),
        ("Mon-Fri 07:00-23:00; Sat 08:00-13:00", "Sat 8:00-13:00, Mon-Fri 7:00-23:00"),
        ("00:00-24:00", "Tue-Mon"),
    ];
    for (canonical, typed) in cases {
        let value = parse(typed, false, &["2024-12-25", " 2024/3/29", "2024-12-25"]);
        assert_eq!(value.spans().as_deref(), Some(canonical));
        assert_eq!(value.except(), ["2024-03-29", "2024-12-25"]);
        assert_eq!(
            value,
            parse(canonical, false, &["2024-03-29", "2024-12-25"])
        );
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let minutes = (1..=33).map(|minute| format!("00:00-00:{minute:02}"));
    for (spans, cause) in [
        (" ; ", "no times are given"),
        ("Mo-Fr", "not a month, a weekday or hours"),
        ("März", "not a month, a weekday or hours"),
        ("Mon-Mar", "not a range of weekdays"),
        ("Mon-", "not a range of weekdays"),
        ("7-23", "such as 07:00-23:00"),
        ("07:00", "such as 07:00-23:00"),
        ("07:60-09:00", "such as 07:00-23:00"),
        ("07:00-24:01", "such as 07:00-23:00"),
        ("24:00-06:00", "begins at 24:00"),
        ("06:00-06:00", "no time or 24 hours"),
        ("Mon,,Tue", "a comma too many"),
        ("Mon 07:00-09:00 Tue", "needs a comma before it"),
        ("Mon-Fri, 07:00-23:00", "ambiguous"),
        ("Mon-Fri 07:00-23:00, Sat", "ambiguous"),
        ("Nov-Mar Mon 07:00-23:00, Sat 08:00-13:00", "ambiguous"),
        (&Vec::from_iter(minutes).join(","), "may have 32"),
    ] {
        let error = TimeOfUse::parse(Some(spans), false, &[]).unwrap_err();
        assert!(error.to_string().contains(cause), "{spans}: {error}");
    }
    let too_many = Vec::from_iter((2000..=3000).map(|year| format!("{year}-01-01")));
    assert!(TimeOfUse::parse(None, false, &too_many[1..]).is_ok());
    for (dates, cause) in [
        (vec!["29.03.2024".into()], "such as 2024-03-29"),
        (vec!["2024-03-29T06:00".into()], "such as 2024-03-29"),
        (vec!["2023-02-29".into()], "doesn't exist"),
        (too_many, "may have 1000"),
    ] {
        let error = TimeOfUse::parse(None, false, &dates).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn is_stored_under_the_names_of_its_options() {
    let dates = ["2024-03-29".to_owned()];
    #[rustfmt::skip]
    let cases = [
        (Some("sat"), false, &dates[..], json!({"during": "Sat", "except": dates})),
        (Some("sat"), true, &[], json!({"outside": "Sat"})),
        (None, false, &dates, json!({"except": dates})),
        (None, true, &dates, json!({"outside": "00:00-24:00", "except": dates})),
    ];
    for (spans, is_outside, except, stored) in cases {
        let value = TimeOfUse::parse(spans, is_outside, except).unwrap();
        assert_eq!(json!(value), stored);
        assert_eq!(TimeOfUse::deserialize(stored).unwrap(), value);
    }
    for stored in [
        json!({"during": "Sat", "outside": "Sun"}),
        json!({"during": "Caturday"}),
        json!({"within": "Sat"}),
    ] {
        assert!(TimeOfUse::deserialize(&stored).is_err(), "{stored}");
    }
}

#[test]
fn all_time_is_not_walked() {
    let zone = Zone::load("Europe/Berlin").unwrap();
    for precision in [Ms, Us, Ns] {
        let count = |spans, is_outside, except| {
            let ranges = parse(spans, is_outside, except).ranges(&ALL_TIME, &zone, precision);
            ranges.take(5).count()
        };
        assert_eq!(count("Feb Mon 07:00-07:01", false, &[]), 5);
        assert_eq!(count("Feb Mon 07:00-07:01", true, &[]), 5);
        assert_eq!(count("06:00-22:00,22:00-06:00", false, &["2024-03-29"]), 2);
        // Only ns timestamps all lie within the years 1 to 9999.
        assert_eq!(
            count("Mon-Sun", true, &[]),
            if precision == Ns { 0 } else { 2 }
        );
    }
    let last = Timestamp(i64::MAX - 1)..ALL_TIME.end;
    assert!(parse("Sat", true, &[]).ranges(&last, &zone, Ms).eq([last]));
}

/// A line of `time-of-use.jsonl`, in Unix seconds.
#[derive(Debug, Deserialize)]
struct Case {
    zone: String,
    spans: String,
    except: Vec<String>,
    from: i64,
    to: i64,
    during: Vec<[i64; 2]>,
}

fn cases() -> impl Iterator<Item = Case> {
    let lines = include_str!("../../../compat-fixtures/time-of-use.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap())
}

#[test]
fn agrees_with_java_time() {
    assert_eq!(cases().count(), 360);
    for case in cases() {
        let zone = Zone::load(&case.zone).unwrap();
        let during = TimeOfUse::parse(Some(&case.spans), false, &case.except).unwrap();
        for precision in [Ms, Us, Ns] {
            let time = |second| Timestamp(second * precision.ticks_per_second());
            let found = during.ranges(&(time(case.from)..time(case.to)), &zone, precision);
            let expected = case.during.iter().map(|&[from, to]| time(from)..time(to));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{case:?}");
        }
        let again = TimeOfUse::parse(during.spans().as_deref(), false, &during.except());
        assert_eq!(again.unwrap(), during);
    }
}

#[test]
fn during_and_outside_take_turns_and_add_up_to_the_whole() {
    for (seed, case) in (0..).zip(cases()) {
        let mut rng = Rng::with_seed(seed);
        let zone = Zone::load(&case.zone).unwrap();
        let precision = rng.choice([Ms, Us, Ns]).unwrap();
        let mut near = |second: i64, days: i64| {
            let shift = days.signum() * rng.i64(0..days.abs() * precision.ticks_per_day());
            Timestamp(second * precision.ticks_per_second() + shift)
        };
        let times = near(case.from, -40)..near(case.to, 40);
        let mut parts = Vec::new();
        for is_outside in [false, true] {
            let side = TimeOfUse::parse(Some(&case.spans), is_outside, &case.except).unwrap();
            parts.extend((side.ranges(&times, &zone, precision)).map(|part| (part, is_outside)));
        }
        parts.sort_by_key(|(part, _)| part.start);
        let (mut reached, mut last_side) = (times.start, None);
        for (part, side) in parts {
            assert!(part.start == reached && !part.is_empty(), "seed {seed}");
            assert_ne!(last_side, Some(side), "seed {seed}");
            (reached, last_side) = (part.end, Some(side));
        }
        assert_eq!(reached, times.end, "seed {seed}");
    }
}
