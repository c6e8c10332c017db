use std::fs;
use std::path::Path;

use super::LegacyCalendar::{Fixed, Reject, Upgrade};
use super::*;
use crate::cq::CalendarGrouping;
use crate::cq::tests::{assert_refused, body, sql};
use crate::wire::{Message, Method, Request};

const DAY: i64 = 86_400_000;
const NOW: Timestamp = Timestamp(1_798_213_054_372);

fn rules(legacy_calendar: LegacyCalendar) -> Rules {
    Rules {
        legacy_calendar,
        precision: Precision::Ms,
        min_every: Duration::from_secs(1),
        now: NOW,
        counts_months_in_request_zone: true,
    }
}

fn recorded(name: &str) -> TCreateCQReq {
    let frames = Path::new(env!("CARGO_MANIFEST_DIR")).join("compat-fixtures/frames");
    let frame = fs::read(frames.join(name)).expect(name);
    match Method::CreateCq.request(&Message::read(&frame).unwrap()) {
        Ok(Request::CreateCq(request)) => request,
        other => panic!("{name}: {other:?}"),
    }
}

/// What a released DataNode sends for a statement.
fn legacy(sql: &str) -> TCreateCQReq {
    let statement = Statement::read(sql).unwrap();
    let [start, end] = statement.stock_offsets(Precision::Ms).unwrap();
    TCreateCQReq {
        cq_id: statement.id().to_owned(),
        every_interval: statement.stock_every(Precision::Ms).unwrap(),
        start_time_offset: start,
        end_time_offset: end,
        sql: sql.to_owned(),
        ..recorded("binary_ms_createCQ_monthly_call.bin")
    }
}

fn wrapped(sql: &str) -> TCreateCQReq {
    legacy(wrapper::wrap(sql).unwrap().sql())
}

fn structured(sql: &str, months: i64, ticks: i64) -> TCreateCQReq {
    TCreateCQReq {
        every_duration: Some(TCQDuration::new(months, ticks)),
        start_offset_duration: Some(TCQDuration::new(months, ticks)),
        end_offset_duration: Some(TCQDuration::new(0, 0)),
        boundary_explicit: Some(false),
        ..legacy(sql)
    }
}

/// EVERY, both offsets, BOUNDARY and the GROUP BY with months.
fn summary(cq: &Definition, precision: Precision) -> String {
    let spans = [cq.every, cq.start_offset, cq.end_offset];
    let mut words = spans
        .map(|span| span.display(precision).to_string())
        .to_vec();
    words.extend(cq.boundary_explicit.then(|| format!("@{}", cq.boundary.0)));
    let durations = |g: &CalendarGrouping| format!("({})", &cq.query_body[g.durations_at.clone()]);
    words.extend(cq.grouping.as_ref().map(durations));
    words.join(" ")
}

fn expected_of(precision: Precision, case: &str) -> Result<&'static str, &'static str> {
    Ok(match (precision, case) {
        (Precision::Us, "monthly") => return Err("finer than the cluster's precision"),
        (Precision::Ns, "monthly") => "1mo 2mo1us500ns 1us @1706630400123456789 (1mo)",
        (_, "monthly" | "inherited" | "chinese") => "1mo 1mo 0s (1mo)",
        (_, "month_end") => "1mo 1mo 0s @1706630400000",
        (_, "yearly") => "1y 1y 0s @1582905600000 (1y)",
        (_, "end_offset") => "1mo 2mo 1mo (1mo)",
        (_, "boundary_zero") => "1mo 1mo 0s @0",
        (_, "boundary_now") => "1mo 1mo 0s @1798213054372",
        (_, "discard") => "3mo 3mo 0s (3mo, 1mo)",
        (_, "fixed") => "30d 30d 0s",
        (_, "backquoted") => "1h 1h 0s",
        (_, "keyword_id") => "1d 1mo 0s",
        (_, "mixed_case") => "1mo 1mo6h 6h @1704049200000",
        (_, "minute_not_month") => "1h30m 1h30m 0s",
        (_, "negative_boundary") => "1mo1d 1y 0s @-86400000",
        (_, "not_calendar_safe") => return Err("33d would pass"),
        _ => panic!("nothing is expected of {case}"),
    })
}

#[test]
fn every_recorded_request_in_every_mode() {
    let frames = Path::new(env!("CARGO_MANIFEST_DIR")).join("compat-fixtures/frames");
    let mut seen = 0;
    for file in fs::read_dir(frames).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let call = name.strip_suffix("_call.bin");
        let Some((origin, case)) = call.and_then(|call| call.split_once("_createCQ_")) else {
            continue;
        };
        seen += 1;
        let precision: Precision = origin.split_once('_').unwrap().1.parse().unwrap();
        let request = recorded(&name);
        let now = Timestamp(NOW.0 * (precision.ticks_per_second() / 1_000));
        let run = |mode| {
            normalize(
                &request,
                &Rules {
                    precision,
                    now,
                    ..rules(mode)
                },
            )
        };

        let as_stock = run(Fixed).unwrap();
        assert!(!as_stock.is_calendar() && !is_calendar(&request, Fixed).unwrap());
        let fixed = |ticks| Some(TCQDuration::new(0, ticks));
        let handed_back = TCreateCQReq {
            duration_encoding_version: Some(1),
            every_duration: fixed(request.every_interval),
            start_offset_duration: fixed(request.start_time_offset),
            end_offset_duration: fixed(request.end_time_offset),
            boundary_explicit: Some(request.boundary_time != 0),
            ..request.clone()
        };
        assert_eq!(legacy_request(&as_stock), handed_back, "{name}");
        let statement = Statement::read(&request.sql).unwrap();
        assert_eq!(
            statement.stock_every(precision),
            Some(request.every_interval)
        );

        let has_months = !["fixed", "backquoted", "minute_not_month"].contains(&case);
        assert_eq!(is_calendar(&request, Upgrade), Ok(has_months), "{name}");
        assert_eq!(
            run(Reject).err(),
            has_months.then_some(Refusal::MonthsRejected)
        );
        match expected_of(precision, case) {
            Err(cause) => assert_refused(run(Upgrade), cause),
            Ok(expected) => {
                let cq = run(Upgrade).unwrap();
                assert_eq!(summary(&cq, precision), expected, "{name}");
                assert_eq!(cq.query_body, statement.query_body());
                assert_eq!(
                    (&cq.id, &cq.sql, &cq.zone, &cq.user, cq.policy),
                    (
                        &request.cq_id,
                        &request.sql,
                        &request.zone_id,
                        &request.username,
                        as_stock.policy
                    )
                );
            }
        }
    }
    assert_eq!(seen, 35);
}

#[test]
fn a_fixed_cq_keeps_the_data_nodes_numbers() {
    let request = TCreateCQReq {
        boundary_time: 42,
        ..legacy(&sql("EVERY 10ms BOUNDARY 2024-02-30 - 1mo", ""))
    };
    let cq = normalize(&request, &rules(Upgrade)).unwrap();
    assert_eq!(summary(&cq, Precision::Ms), "10ms 10ms 0s @42");
    assert_eq!(cq.query_body, body(""));
}

#[test]
fn unreadable_text_is_refused_unless_it_is_not_read() {
    let request = TCreateCQReq {
        sql: "CREATE CQ c WITH NEW SYNTAX".into(),
        ..legacy(&sql("EVERY 1d", ""))
    };
    for mode in [Upgrade, Reject] {
        let refusal = normalize(&request, &rules(mode)).unwrap_err();
        assert_eq!(refusal.status().code, code::SQL_PARSE_ERROR);
        assert_eq!(is_calendar(&request, mode), Err(refusal));
    }
    assert_eq!(normalize(&request, &rules(Fixed)).unwrap().every.ticks, DAY);
    let long = TCreateCQReq {
        sql: " ".repeat(STATEMENT_BYTES_MAX + 1),
        ..request
    };
    assert_eq!(normalize(&long, &rules(Fixed)), Err(Refusal::TooLong));
}

#[test]
fn structured_fields_win_in_every_mode() {
    for mode in [Upgrade, Reject, Fixed] {
        let mut request = structured(&sql("EVERY 1d", ""), 2, 0);
        (request.every_interval, request.boundary_time) = (0, 7);
        let cq = normalize(&request, &rules(mode)).unwrap();
        assert_eq!(summary(&cq, Precision::Ms), "2mo 2mo 0s");
        assert_eq!((cq.boundary, cq.query_body), (Timestamp(0), body("")));

        // Without a statement, the request's own body serves. This one groups by months.
        let mut request = structured(&sql("EVERY 1mo", ""), 0, 40 * DAY);
        assert_eq!(is_calendar(&request, mode), Ok(false));
        request.sql.clear();
        assert_eq!(is_calendar(&request, mode), Ok(true));
        let cq = normalize(&request, &rules(mode)).unwrap();
        assert_eq!(summary(&cq, Precision::Ms), "40d 40d 0s (1mo)");
    }
}

#[test]
fn months_are_not_left_to_a_data_node_that_counts_them_in_its_own_zone() {
    let old = Rules {
        counts_months_in_request_zone: false,
        ..rules(Upgrade)
    };
    let request = |months, tail| structured(&sql("", tail), months, 0);
    let filled = "GROUP BY(1mo) FILL(PREVIOUS)";
    assert_eq!(
        normalize(&request(3, filled), &old),
        Err(Refusal::MonthsInServerZone)
    );
    normalize(&request(3, filled), &rules(Upgrade)).unwrap();
    normalize(&request(1, filled), &old).unwrap();
    normalize(&request(3, "GROUP BY(1mo)"), &old).unwrap();
}

#[test]
fn malformed_requests_are_refused() {
    let monthly = sql("EVERY 1mo", "");
    let refuses = |mut request, change: fn(&mut TCreateCQReq), cause| {
        change(&mut request);
        let result = normalize(&request, &rules(Upgrade));
        assert_refused(result.clone(), cause);
        assert_eq!(result.unwrap_err().status().code, code::SEMANTIC_ERROR);
    };
    let whole = || structured(&monthly, 1, 0);
    refuses(whole(), |r| r.every_duration = None, "must all be set");
    refuses(whole(), |r| r.boundary_explicit = None, "must all be set");
    refuses(whole(), |r| r.duration_encoding_version = Some(2), "only 1");
    refuses(whole(), |r| r.timeout_policy = 2, "timeoutPolicy");
    refuses(whole(), |r| r.zone_id = "../UTC".into(), "time zone");
    refuses(
        legacy(&monthly),
        |r| r.duration_encoding_version = Some(1),
        "must all be set",
    );
    refuses(structured(&monthly, 1, -1), |_| {}, "negative");
    refuses(
        structured(&monthly, 0, 999),
        |_| {},
        "[999] should not be lower",
    );
    let daily = || legacy(&sql("EVERY 1d", ""));
    refuses(daily(), |r| r.every_interval = 0, "[0] should not be lower");
    refuses(
        daily(),
        |r| r.end_time_offset = -1,
        "greater than or equal to 0",
    );
}

#[test]
fn a_wrapper_gives_the_statement_inside_and_only_under_upgrade() {
    let typed = sql(
        "EVERY 1year RANGE 12mo TIMEOUT POLICY DISCARD",
        "GROUP BY(1month)",
    );
    let request = wrapped(&typed);
    let expected = Definition::from_sql(&typed, &request.zone_id, Precision::Ms).unwrap();
    assert_eq!(normalize(&request, &rules(Upgrade)).as_ref(), Ok(&expected));
    // A DataNode that sends structured fields describes the wrapper with them.
    let with_fields = structured(&request.sql, 0, DAY);
    assert_eq!(normalize(&with_fields, &rules(Upgrade)), Ok(expected));
    for mode in [Reject, Fixed] {
        assert_eq!(is_calendar(&request, mode), Err(Refusal::NotUpgrading));
    }
}

#[test]
fn what_a_wrapper_hides_from_the_data_node_is_checked() {
    let named = |id| sql("EVERY 1mo", "").replace(" c ", &format!(" {id} "));
    for (typed, cause) in [
        (sql("EVERY 1mo", "GROUP BY(0d)"), "positive integer"),
        (sql("EVERY 10ms RANGE 1mo", ""), "[10] should not be lower"),
        (sql("EVERY 2mo RANGE 1mo", ""), "equal to every interval"),
        (named("123"), "back quotes"),
        (named("`cq-shim:mine`"), "reserved"),
    ] {
        assert_refused(normalize(&wrapped(&typed), &rules(Upgrade)), cause);
    }
    for mode in [Upgrade, Reject, Fixed] {
        assert_refused(
            is_calendar(&legacy(&named("`cq-shim:mine`")), mode),
            "reserved",
        );
    }
}
