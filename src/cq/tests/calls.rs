//! What a run sends.

use super::{assert_refused, body, define, sql};
use crate::calendar::Precision::{Ms, Ns};
use crate::calendar::{Index, Span};
use crate::cq::{Definition, Invalid};

/// Checks the start, end and end of the body of each call of the first run from `from`.
#[track_caller]
fn assert_calls(definition: &Definition, from: &str, expected: &[[&str; 3]]) {
    let cq = definition.to_cq(Ms).unwrap();
    let schedule = cq.schedule();
    let time = |text| schedule.zone().parse_time(text, Ms).unwrap();
    let run = schedule.occurrence(schedule.first_not_before(time(from)).unwrap());
    let calls = cq.calls(&run.unwrap()).into_iter();
    let found: Vec<_> = calls.map(|c| (c.start, c.end, c.query_body)).collect();
    let expected = expected
        .iter()
        .map(|[a, b, tail]| (time(a), time(b), body(tail)));
    assert_eq!(found, expected.collect::<Vec<_>>());
}

#[test]
fn buckets_keep_the_boundarys_day_of_the_month() {
    let clause = "EVERY 1mo BOUNDARY 2024-01-31 RANGE 2mo";
    let calls = [
        [
            "2024-02-29",
            "2024-03-31",
            "GROUP BY (2678400000ms), LEVEL=1",
        ],
        [
            "2024-03-31",
            "2024-04-30",
            "GROUP BY (2588400000ms), LEVEL=1",
        ],
    ];
    let definition = define("Europe/Berlin", clause, "GROUP BY (1month), LEVEL=1");
    assert_calls(&definition.unwrap(), "2024-04-01", &calls);
}

#[test]
fn sliding_buckets_are_cut_and_gaps_are_left() {
    let sliding = define("UTC", "EVERY 2mo", "GROUP BY(2mo , 1mo)").unwrap();
    let calls = [
        ["2024-01", "2024-03", "GROUP BY(5184000000ms)"],
        ["2024-02", "2024-03", "GROUP BY(2505600000ms)"],
    ];
    assert_calls(&sliding, "2024-03", &calls);
    let first_days = define("UTC", "EVERY 2mo", "GROUP BY(1d, 1mo)").unwrap();
    let calls = [
        ["2024-01-01", "2024-01-02", "GROUP BY(86400000ms)"],
        ["2024-02-01", "2024-02-02", "GROUP BY(86400000ms)"],
    ];
    assert_calls(&first_days, "2024-03", &calls);
}

#[test]
fn a_trailing_window_counts_from_its_execution_and_a_fixed_one_from_its_start() {
    let stored = |clause| Definition::stored(&sql(clause, "GROUP BY(1mo)"), "UTC", Ms).unwrap();
    let trailing = stored("EVERY 1d RANGE 2mo");
    let calls = [["2024-06-30", "2024-08-31", "GROUP BY(2678400000ms)"]];
    assert_calls(&trailing, "2024-08-31", &calls);
    let fixed = stored("EVERY 1d RANGE 32d");
    let calls = [
        ["2024-06-30", "2024-07-30", "GROUP BY(2592000000ms)"],
        ["2024-07-30", "2024-08-01", "GROUP BY(172800000ms)"],
    ];
    assert_calls(&fixed, "2024-08-01", &calls);
}

#[test]
fn any_other_body_goes_as_typed() {
    let tail = "GROUP BY(24h) FILL(LINEAR)";
    let definition = define("Europe/Berlin", "EVERY 1mo", tail).unwrap();
    assert_calls(&definition, "2024-04", &[["2024-03", "2024-04", tail]]);
}

#[test]
fn a_buckets_length_is_in_the_clusters_ticks() {
    let definition = Definition::from_sql(&sql("", "GROUP BY(1y)"), "UTC", Ns).unwrap();
    let cq = definition.to_cq(Ns).unwrap();
    let calls = cq.calls(&cq.schedule().occurrence(Index(1)).unwrap());
    assert_eq!(calls[0].query_body, body("GROUP BY(31536000000000000ns)"));
}

#[test]
fn fill_goes_in_one_call_where_a_data_node_agrees() {
    let tail = "GROUP BY(1Month) fill(previous, 1d)";
    let quarterly = define("Europe/Berlin", "EVERY 3mo", tail).unwrap();
    let call = ["2024-01", "2024-04", "GROUP BY(1mo) fill(previous, 1d)"];
    assert_calls(&quarterly, "2024-04", &[call]);

    let one_call = |zone, clause, tail| {
        define(zone, clause, tail).map(|definition| definition.grouping.unwrap().one_call)
    };
    let linear = "GROUP BY(1mo) FILL(LINEAR)";
    let month_end = "EVERY 3mo BOUNDARY 2024-01-31";
    let grace = "EVERY 3mo BOUNDARY 2024-01-01T06:00:00 RANGE 3mo6h, 6h";
    assert_eq!(one_call("UTC", grace, linear), Ok(true));
    assert_eq!(
        one_call("UTC", month_end, "GROUP BY(1mo) FILL(0)"),
        Ok(false)
    );
    assert_eq!(
        one_call("UTC", "EVERY 1mo BOUNDARY 2024-01-31", linear),
        Ok(false)
    );
    for (zone, clause) in [
        ("UTC", month_end),
        ("UTC", "EVERY 1mo BOUNDARY 2024-01-29 RANGE 2mo"),
        ("UTC", "EVERY 1d RANGE 3mo"),
        ("UTC", "EVERY 1mo1s RANGE 3mo"),
        ("America/New_York", "EVERY 3mo BOUNDARY 2024-12-10T02:30:00"),
    ] {
        assert_refused(one_call(zone, clause, linear), "other buckets");
    }
    let gaps = "GROUP BY(1d, 1mo) FILL(LINEAR)";
    assert_refused(one_call("+08:00", "EVERY 3mo", gaps), "gaps");
}

#[test]
fn a_damaged_grouping_is_an_error() {
    let mut definition = define("UTC", "", "GROUP BY(1mo)").unwrap();
    definition.grouping.as_mut().unwrap().step = Span::fixed(1);
    assert_eq!(definition.to_cq(Ms).err(), Some(Invalid::TooManyBuckets));
    definition.query_body.truncate(10);
    assert_eq!(definition.to_cq(Ms).err(), Some(Invalid::Grouping));
}

#[test]
fn a_function_over_rows_needs_one_call_too() {
    let one_call = |clause, select, target| {
        let sql = format!(
            "CREATE CQ c RESAMPLE {clause} BEGIN SELECT {select} INTO {target}(t) \
             FROM root.a.c GROUP BY(1mo) END"
        );
        Definition::from_sql(&sql, "UTC", Ms).map(|cq| cq.grouping.unwrap().one_call)
    };
    for (select, target, expected) in [
        ("diff(sum(s))", "root.a.b", true),
        ("sum(DIFF (s))", "root.a.b", true),
        ("2 * `top_k`(sum(s), 'k'='1')", "root.a.b", true),
        ("abs(sum(diff)) AS difference", "root.a.diff", false),
    ] {
        let found = one_call("EVERY 3mo", select, target);
        assert_eq!(found, Ok(expected), "{select}");
    }
    let month_end = "EVERY 3mo BOUNDARY 2024-01-31";
    assert_refused(one_call(month_end, "diff(sum(s))", "root.a.b"), "DIFF");
}
