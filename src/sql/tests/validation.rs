//! What is refused at creation.

use std::time::Duration;

use super::{assert_refused, define, sql};
use crate::calendar::Precision::{Ms, Ns};
use crate::calendar::{Span, Timestamp};
use crate::cq::Definition;
use crate::sql::{Creation, Statement};

#[test]
fn durations_that_are_always_in_order_are_accepted() {
    for clause in [
        "EVERY 1d RANGE 1mo",
        "EVERY 1w RANGE 1mo",
        "EVERY 26d RANGE 1mo",
        "EVERY 1mo RANGE 33d",
        "EVERY 1y RANGE 12mo",
        "EVERY 1y RANGE 368d",
        "EVERY 1mo RANGE 1mo3d",
        "EVERY 1d RANGE 1mo, 7d",
        "EVERY 1d BOUNDARY 9000000000000000000",
    ] {
        define("UTC", clause, "").expect(clause);
    }
}

#[test]
fn refusals_name_the_cause() {
    #[rustfmt::skip]
    let cases = [
        ("EVERY 1mo RANGE 30d", "RANGE 30d doesn't always reach EVERY 1mo"),
        ("EVERY 1mo RANGE 30d", "a start offset of 33d would pass"),
        ("EVERY 30d RANGE 1mo", "a start offset of 1mo4d would pass"),
        ("EVERY 1y RANGE 365d", "a start offset of 368d would pass"),
        ("EVERY 1d RANGE 1mo, 30d", "RANGE 1mo doesn't always exceed the end offset 30d"),
        ("EVERY 1d RANGE 1mo, 26d", "a start offset of 1mo1d would pass"),
        ("EVERY 0mo", "Every interval [0] should not be lower"),
        ("EVERY 1.5mo", "\"1.5mo\" is not a duration"),
        ("EVERY 1months", "\"1months\" is not a duration"),
        ("EVERY 1mo RANGE 0mo", "CQ: The start time offset should be greater than 0."),
        ("EVERY 1mo RANGE 1y, 12mo", "should be greater than end time offset."),
        ("EVERY 2mo RANGE 1mo", "should be greater than or equal to every interval."),
        ("RANGE 1mo", "At least one of the parameters `every_interval`"),
        ("EVERY 1mo RANGE 2mo1500us", "finer than the cluster's precision"),
        ("EVERY 1mo BOUNDARY 2023-02-29", "doesn't exist"),
        ("EVERY 9223372036854775807mo", "lies outside"),
        ("EVERY 1mo RANGE 999999999y", "lies outside"),
        ("EVERY 1mo BOUNDARY 9223372036854775807", "lies outside"),
        ("EVERY 1mo BOUNDARY -9223372036854775807", "lies outside"),
        ("EVERY 1d BOUNDARY -9223372036854775807", "lies outside"),
    ];
    for (clause, cause) in cases {
        assert_refused(define("UTC", clause, ""), cause);
    }
    for clause in ["EVERY 300y", "EVERY 300y BOUNDARY 2030-01-01"] {
        assert_refused(Definition::from_sql(&sql(clause, ""), "UTC", Ns), "2262");
    }
    assert_refused(define("Mars/Gale", "EVERY 1mo", ""), "Mars/Gale");
}

#[test]
fn a_fixed_cq_drops_what_is_finer_than_a_tick() {
    let definition = define("UTC", "EVERY 1s1500us500us", "GROUP BY(1500us)").unwrap();
    assert_eq!(definition.every, Span::fixed(1_001));
}

#[test]
fn every_must_reach_the_minimum_at_its_shortest() {
    let with_minimum = |clause, seconds| {
        Statement::read(&sql(clause, ""))
            .unwrap()
            .define(&Creation {
                zone: "UTC",
                user: "root",
                precision: Ms,
                now: Timestamp(0),
                min_every: Some(Duration::from_secs(seconds)),
            })
    };
    with_minimum("EVERY 1s RANGE 1mo", 1).unwrap();
    with_minimum("EVERY 1mo", 26 * 86_400).unwrap();
    assert_refused(with_minimum("EVERY 1mo", 30 * 86_400), "[1mo]");
    assert_refused(
        with_minimum("EVERY 999ms RANGE 1mo", 1),
        "CQ: Every interval [999] should not be lower than the \
         `continuous_query_minimum_every_interval` [1000] configured.",
    );
}

#[test]
fn group_by_time_is_checked() {
    for (tail, cause) in [
        ("GROUP BY(0d)", "time interval should be a positive"),
        ("GROUP BY(1mo, 0mo)", "slidingStep should be a positive"),
        ("GROUP BY(1500us)", "finer"),
        ("GROUP BY([0, now() - 1d), 1mo)", "Specifying time range"),
        ("GROUP BY((2024-01-01, 2025-01-01], 1d)", "time range"),
        ("GROUP BY(1mo) LIMIT 5", "LIMIT or OFFSET"),
        ("GROUP BY(1d) SLIMIT 1 offset 2", "LIMIT or OFFSET"),
        ("GROUP BY(1mo, 1m)", "more than 1000"),
    ] {
        assert_refused(define("UTC", "EVERY 1mo", tail), cause);
    }
    for tail in [
        "LIMIT 5",
        "GROUP BY(1mo) HAVING count(limit) > 1 AND max_value(d.offset) - 1 > 0",
    ] {
        define("UTC", "EVERY 1mo", tail).expect(tail);
    }
    define("UTC", "EVERY 1mo RANGE 1000mo", "GROUP BY(1mo)").unwrap();
    let one_more = define("UTC", "EVERY 1mo RANGE 1001mo", "GROUP BY(1mo)");
    assert_refused(one_more, "more than 1000");
}

#[test]
fn an_offset_with_seconds_goes_in_one_call_only_where_whole_minutes_give_the_same_buckets() {
    let filled = |clause| define("+08:00:15", clause, "GROUP BY(1mo) FILL(LINEAR)");
    assert!(filled("EVERY 3mo").unwrap().grouping.unwrap().one_call);
    assert_refused(
        filled("EVERY 1mo BOUNDARY 2024-01-28T23:59:30 RANGE 3mo"),
        "other buckets",
    );
    assert_refused(filled("EVERY 1d RANGE 90d"), "other buckets");
}

#[test]
fn time_filters_are_found_without_a_data_node() {
    let check = |tail| Statement::read(&sql("", tail)).unwrap().check_body();
    assert_refused(check("WHERE s > 1 AND (time >= 5)"), "time filters");
    assert_refused(check("WHERE 5 < TIMESTAMP"), "time filters");
    check("WHERE s = 'time > 5' GROUP BY TIME(1d) ORDER BY time DESC").unwrap();
}
