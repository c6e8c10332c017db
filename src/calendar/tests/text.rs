//! Durations and date-times as text.

use std::time::Duration;

use crate::calendar::Precision::{Ms, Ns, Us};
use crate::calendar::{Span, Timestamp, Zone, parse_fixed_duration};

#[test]
fn durations_normalize_to_a_pair() {
    for (text, precision, months, ticks, shown) in [
        ("1y", Ms, 12, 0, "1y"),
        ("12MO", Ms, 12, 0, "1y"),
        ("1Year1month", Ms, 13, 0, "13mo"),
        ("1d1mo", Ms, 1, 86_400_000, "1mo1d"),
        ("1w", Us, 0, 604_800_000_000, "7d"),
        ("90M", Ms, 0, 5_400_000, "1h30m"),
        ("1s1s1ms1us1ns", Ns, 0, 2_001_001_001, "2s1ms1us1ns"),
        ("2000us", Ms, 0, 2, "2ms"),
        ("00mo", Ms, 0, 0, "0s"),
    ] {
        let span = Span::parse(text, precision).unwrap();
        assert_eq!(span, Span::new(months, 0, ticks), "{text}");
        assert_eq!(span.display(precision).to_string(), shown);
    }
}

#[test]
fn days_and_weeks_are_not_elapsed_time() {
    for (text, span, shown) in [
        ("1day", Span::new(0, 1, 0), "1day"),
        ("14DAY", Span::new(0, 14, 0), "2week"),
        ("1Week1day", Span::new(0, 8, 0), "8day"),
        ("1d1day1mo", Span::new(1, 1, 86_400_000), "1mo1day1d"),
    ] {
        assert_eq!(Span::parse(text, Ms), Ok(span));
        assert_eq!(span.display(Ms).to_string(), shown);
    }
    assert!(parse_fixed_duration("1day").is_err());
}

#[test]
fn json_has_days_only_where_there_are_some() {
    for (span, json) in [
        (Span::new(1, 0, 2), r#"{"months":1,"ticks":2}"#),
        (Span::new(0, 7, 0), r#"{"months":0,"days":7,"ticks":0}"#),
    ] {
        assert_eq!(serde_json::to_string(&span).unwrap(), json);
        assert_eq!(serde_json::from_str::<Span>(json).unwrap(), span);
    }
}

#[test]
fn bad_durations_name_their_fault() {
    let refusal = |text, precision| Span::parse(text, precision).unwrap_err().to_string();
    for text in [
        "", "1", "mo", "1.5mo", "-1d", "1 d", "1months", "1weeks", "2days", "1d2", "１d",
    ] {
        assert!(refusal(text, Ms).contains("not a duration"), "{text}");
    }
    for text in ["1500us", "500us500us", "1mo1ns"] {
        assert!(refusal(text, Ms).contains("finer"), "{text}");
    }
    for text in [
        "106752d",
        "99999999999999999999999mo",
        "9223372036854775807ns1ns",
    ] {
        assert!(refusal(text, Ns).contains("too long"), "{text}");
    }
}

#[test]
fn flags_take_fixed_durations() {
    assert_eq!(parse_fixed_duration("1m30s"), Ok(Duration::from_secs(90)));
    assert!(parse_fixed_duration("1mo").is_err());
}

#[test]
fn times_are_read_as_people_type_them() {
    let zone = Zone::load("Europe/Berlin").unwrap();
    for text in [
        "1719784800000",
        "2024-07",
        " 2024-7-1 ",
        "2024/07/01",
        "2024.07.01 00:00",
        "2024-07-01t00:00:00.0009",
        "2024-07-01 \t00:00:00 +02:00",
        "2024-06-30T22:00:00z",
        "2024-06-30T22:00Z",
        "2024-06-30 22:00:00 UTC",
        "2024-06-30T18:30:00-0330",
    ] {
        let time = zone.parse_time(text, Ms);
        assert_eq!(time, Ok(Timestamp(1_719_784_800_000)), "{text}");
    }
    for (text, cause) in [
        ("2023-02-29", "doesn't exist"),
        ("2024-01-01T24:00:00", "doesn't exist"),
        ("01.02.2024", "four digits"),
        ("2024-01-01T00:00:00+19:00", "offset"),
        ("2024-01-01 noon", "offset"),
        ("2300-01-01", "2262"),
        ("99999999999999999999", "2262"),
        ("yesterday", "neither"),
    ] {
        let refusal = zone.parse_time(text, Ns).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn times_are_written_with_their_offset() {
    let monrovia = Zone::load("Africa/Monrovia").unwrap();
    let text = monrovia.format(Timestamp(-1), Us);
    assert_eq!(text, "1969-12-31 23:15:29.999999 -00:44:30");
    assert_eq!(monrovia.parse_time(&text, Us), Ok(Timestamp(-1)));
    let beyond = Zone::utc().format(Timestamp(i64::MAX), Ms);
    assert_eq!(beyond, i64::MAX.to_string());
}
