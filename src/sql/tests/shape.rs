//! How a query's rows depend on its window.

use crate::calendar::Precision::{self, Ms};
use crate::calendar::Span;
use crate::cq::{Definition, Shape};

fn shape(definition: &Definition, precision: Precision) -> Shape {
    definition.to_cq(precision).unwrap().shape().clone()
}

pub(super) fn flaw(definition: &Definition, precision: Precision) -> Option<String> {
    definition
        .load(precision)
        .unwrap()
        .flaw
        .map(|flaw| flaw.cause)
}

/// A CQ that was stored with this body, and never passed today's checks.
pub(super) fn stored(clause: &str, select: &str, tail: &str) -> Definition {
    let mut definition = super::define("UTC", clause, "").unwrap();
    definition.query_body = format!("SELECT {select} INTO root.a.b(t) FROM root.a.c {tail}");
    definition
}

#[test]
fn a_body_without_buckets() {
    for (select, tail, expected) in [
        ("*", "", Shape::Points),
        (
            "abs(a) / (b + 1)",
            "WHERE (a > 1) AND NOT (b IN (1)) FILL(0) SLIMIT 1",
            Shape::Points,
        ),
        ("sum, limit", "ALIGN BY DEVICE", Shape::Points),
        ("sum(diff(s))", "", Shape::Total),
        ("my_total(s)", "GROUP BY LEVEL = 1, 2", Shape::Total),
        ("avg(s)", "GROUP BY TAGS(city)", Shape::Total),
        ("s", "LIMIT 1", Shape::Window),
        ("s", "FILL(LINEAR)", Shape::Window),
        ("s", "WHERE diff(s) > 0", Shape::Window),
        ("my_function(s)", "", Shape::Window),
        ("sum(s)", "GROUP BY SESSION(1h)", Shape::Window),
        ("sum(s)", "GROUP BY TIME (1mo)\n;", Shape::Window),
        ("sum(s)", "GROUP BY(1h) LIMIT 1", Shape::Window),
        ("sum(s)", "GROUP BY(1us)", Shape::Window),
        ("sum(s", "", Shape::Window),
    ] {
        let found = shape(&stored("EVERY 1d", select, tail), Ms);
        assert_eq!(found, expected, "{select} {tail}");
    }
}

#[test]
fn fixed_buckets_are_as_a_data_node_reads_them() {
    for (select, fill, expected) in [
        ("round(sum(s))", "FILL(0)", false),
        ("sum(s)", "FILL(PREVIOUS)", true),
        ("my_function(sum(s))", "", true),
    ] {
        let tail = format!("GROUP BY TIME (2s1500us, 1s)\n\t, LEVEL = 1 {fill}\n;");
        let definition = stored("EVERY 1d", select, &tail);
        let start = definition.query_body.find("2s").unwrap();
        let buckets = Shape::Buckets {
            interval: Span::fixed(2_001),
            step: Span::fixed(1_000),
            durations_at: start..start + "2s1500us, 1s".len(),
            needs_neighbours: expected,
            stays_alone: false,
        };
        assert_eq!(shape(&definition, Ms), buckets);
    }
}

#[test]
fn stored_monthly_buckets_get_their_neighbours_only_where_one_call_is_right() {
    for (clause, expected, is_flawed) in [
        ("EVERY 3mo", true, false),
        ("EVERY 3mo BOUNDARY 2024-01-31", false, true),
        ("EVERY 1mo BOUNDARY 2024-01-31", false, false),
    ] {
        let mut definition = super::define("UTC", clause, "GROUP BY(1mo)").unwrap();
        assert_eq!(flaw(&definition, Ms), None);
        definition.query_body = definition.query_body.replace("avg", "udf");
        let Shape::Buckets {
            interval,
            needs_neighbours,
            ..
        } = shape(&definition, Ms)
        else {
            panic!("{clause} has no buckets");
        };
        assert_eq!(
            (interval.months, needs_neighbours),
            (1, expected),
            "{clause}"
        );
        assert_eq!(flaw(&definition, Ms).is_some(), is_flawed, "{clause}");
    }
}
