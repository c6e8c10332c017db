//! Statements that can only write wrong rows.

use super::shape::{flaw, stored};
use super::{assert_refused, define};
use crate::calendar::Precision::Ms;
use crate::cq::Definition;
use crate::sql::Error;

fn create(clause: &str, body: &str) -> Result<Definition, Error> {
    let sql = format!("CREATE CQ c RESAMPLE {clause} BEGIN SELECT {body} END");
    Definition::from_sql(&sql, "UTC", Ms)
}

#[test]
fn a_target_that_is_certainly_a_source_is_refused() {
    for (body, target) in [
        (
            "sum(s) INTO root.db.d(s) FROM root.db.d GROUP BY(1d)",
            "root.db.d.s",
        ),
        (
            "sum(a), sum(d.b) INTO root.db.`d`(x, `b`) FROM root.db",
            "root.db.d.b",
        ),
        (
            "s * 2 INTO root.db.d(s) FROM root.db.e, root.db.d",
            "root.db.d.s",
        ),
        (
            "a, b INTO root.db.d(b, a) FROM root.db.d FILL(0)",
            "root.db.d.b",
        ),
        (
            "sum(s) INTO ::(s) FROM root.db.* ALIGN BY DEVICE",
            "root.db.*.s",
        ),
        (
            "sum(s) INTO root.db.${2}(s) FROM root.db.* ALIGN BY DEVICE",
            "root.db.*.s",
        ),
        (
            "sum(s) INTO root.db.d(on) FROM root.db.d WHERE on > 0",
            "root.db.d.on",
        ),
    ] {
        for clause in ["EVERY 1mo", "EVERY 1d"] {
            assert_refused(create(clause, body), &format!("writes to {target}, which"));
        }
    }
    for body in [
        "sum(s) INTO root.db.d(monthly) FROM root.db.d",
        "sum(s) INTO root.out.::(s) FROM root.db.** ALIGN BY DEVICE",
        "s * -1 INTO root.db.d(s_negative) FROM root.db.d",
        "s INTO root.db.d(t) FROM root.db.d WHERE t IS NULL",
        "s INTO root.db.d(::) FROM root.db.e",
    ] {
        assert_eq!(flaw(&create("EVERY 1mo", body).expect(body), Ms), None);
    }
}

#[test]
fn only_a_fixed_cq_that_fills_gaps_may_read_its_target() {
    let filled = "a, b INTO root.db.d(a, b) FROM root.db.d FILL(PREVIOUS)";
    assert_eq!(flaw(&create("EVERY 1h", filled).unwrap(), Ms), None);
    assert_refused(create("EVERY 1mo", filled), "which it also reads");
    // Any window that ran twice would add its own result.
    let total = "sum(s) INTO root.db.all(s) FROM root.db.* GROUP BY(1h), LEVEL = 1";
    assert_refused(create("EVERY 1h", total), "which it also reads");
}

#[test]
fn a_window_must_be_able_to_hold_a_monthly_bucket() {
    for (clause, group_by) in [
        ("EVERY 1d", "1mo"),
        ("EVERY 1w RANGE 27d", "1mo"),
        ("EVERY 1d RANGE 1mo, 1d", "1mo"),
        ("EVERY 1mo RANGE 1mo, 6h", "1mo"),
        ("EVERY 1mo RANGE 2mo, 32d", "1mo"),
        ("EVERY 1mo RANGE 2mo", "3mo, 1mo"),
        ("EVERY 1mo", "1y"),
        ("EVERY 1d RANGE 364d", "1y"),
    ] {
        let refused = define("UTC", clause, &format!("GROUP BY({group_by})"));
        assert_refused(refused.clone(), "never holds a whole");
        assert_refused(refused, "refresh");
    }
    for (clause, group_by) in [
        ("EVERY 1mo", "32d"),
        ("EVERY 1d", "30d"),
        ("EVERY 1w RANGE 1mo", "1mo"),
        ("EVERY 1d RANGE 28d", "1mo"),
        ("EVERY 1mo RANGE 1mo6h, 6h", "1mo"),
        ("EVERY 1mo RANGE 3mo", "3mo, 1mo"),
        ("EVERY 1y", "12mo"),
    ] {
        define("UTC", clause, &format!("GROUP BY({group_by})")).expect(clause);
    }
}

#[test]
fn an_unknown_function_is_treated_like_diff() {
    let body = "my_rate(sum(s)) INTO root.a.b(t) FROM root.a.c GROUP BY(1mo)";
    assert!(
        create("EVERY 3mo", body)
            .unwrap()
            .grouping
            .unwrap()
            .one_call
    );
    let month_end = create("EVERY 3mo BOUNDARY 2024-01-31", body);
    assert_refused(month_end, "any function that cq-shim doesn't know");
}

#[test]
fn a_stored_cq_is_judged_by_the_same_rules() {
    let daily = stored("EVERY 1d", "sum(s)", "GROUP BY TIME (1mo)\n;");
    assert!(flaw(&daily, Ms).unwrap().contains("RESAMPLE EVERY 1mo"));
    let looped = stored("EVERY 1d", "sum(t)", ", root.a.b");
    assert!(flaw(&looped, Ms).unwrap().contains("root.a.b.t"));
}

#[test]
fn a_list_of_targets_for_a_wildcard_is_for_fixed_cqs_only() {
    #[rustfmt::skip]
    let cases = [
        ("sum(s) INTO root.o.east(m), root.o.north(m) FROM root.y.*.* GROUP BY(1h), LEVEL = 2", "FROM root.y.east.*, root.y.north.*"),
        ("sum(s), count(s) INTO root.o.a(m, n), root.o.b(m, n) FROM root.y.*.* GROUP BY(1h), LEVEL = 2", "INTO root.o.a(m), root.o.b(m), root.o.a(n), root.o.b(n) FROM root.y.a.*, root.y.b.*"),
        ("sum(s) INTO root.o.a(m), root.o.b(m) FROM root.x.* GROUP BY(1h) ALIGN BY DEVICE", "INTO root.o.${2}(m)"),
        ("sum(s) INTO root.o.a(m), root.o.b(m) FROM root.x.* GROUP BY(1h)", "FROM root.x.a, root.x.b"),
        ("s INTO root.o.a(s), root.o.b(s) FROM root.x.*", "INTO root.o.${2}(::)"),
        ("sum(*) INTO root.o.${2}(a, b) FROM root.x.d ALIGN BY DEVICE", "name each source"),
        ("sum(*) INTO root.o(a, b) FROM root.x.* GROUP BY LEVEL = 1", "name each source"),
    ];
    for (body, advice) in cases {
        assert_refused(create("EVERY 1mo", body), advice);
        assert_eq!(flaw(&create("EVERY 1d", body).expect(body), Ms), None);
    }
    for body in [
        "sum(s), count(*) INTO root.o(m, n) FROM root.y.*.* GROUP BY(1mo), LEVEL = 1",
        "sum(s) INTO root.o.b(m), root.o.a(m) FROM root.y.b.*, root.y.a.** GROUP BY LEVEL = 2",
        "sum(s) INTO root.o.b(m), root.o.a(m) FROM root.x.b, root.x.a",
        "sum(s) INTO root.o.a(m), root.o.b(m) FROM root.x.b, root.x.a ALIGN BY DEVICE",
        "u, v INTO root.o.a(u), root.o.b(u), root.o.a(v), root.o.b(v) FROM root.x.a, root.x.b",
    ] {
        create("EVERY 1mo", body).expect(body);
    }
}

#[test]
fn a_list_in_another_order_than_a_data_nodes_is_refused() {
    #[rustfmt::skip]
    let cases = [
        ("sum(s) INTO root.o.b(m), root.o.a(m) FROM root.x.b, root.x.a ALIGN BY DEVICE", "root.x.a, root.x.b"),
        ("u, v INTO root.o.a(u, v), root.o.b(u, v) FROM root.x.a, root.x.b", "write INTO root.o.a(u), root.o.b(u), root.o.a(v), root.o.b(v)"),
        ("u, v INTO root.o.b(u, v), root.o.a(u, v) FROM root.x.a, root.x.b", "root.x.a.u, root.x.b.u, root.x.a.v"),
    ];
    for (body, order) in cases {
        assert_refused(create("EVERY 1mo", body), order);
        assert_refused(create("EVERY 1d", body), order);
    }
}

#[test]
fn order_by_is_refused_where_it_would_choose_the_rows() {
    let body = |tail| format!("s INTO root.o.${{2}}(s) FROM root.x.* {tail} ALIGN BY DEVICE");
    for tail in [
        "ORDER BY time DESC LIMIT 1",
        "ORDER BY s LIMIT 1",
        "ORDER BY time LIMIT 1",
    ] {
        assert_refused(create("EVERY 1d", &body(tail)), "last_value");
    }
    for tail in [
        "ORDER BY time DESC",
        "ORDER BY device DESC, time LIMIT 1",
        "LIMIT 1",
    ] {
        create("EVERY 1mo", &body(tail)).expect(tail);
    }
    let old = stored("EVERY 1d", "s", "ORDER BY time DESC LIMIT 1");
    assert!(flaw(&old, Ms).unwrap().contains("ignores ORDER BY"));
}

#[test]
fn one_device_is_not_filled_from_another() {
    for (column, fill) in [("sum(s)", "FILL(PREVIOUS)"), ("diff(sum(s))", "")] {
        let body = |from| {
            format!(
                "{column} INTO root.o.${{2}}(m) FROM {from} GROUP BY(1mo) {fill} ALIGN BY DEVICE"
            )
        };
        assert_refused(create("EVERY 3mo", &body("root.x.*")), "next device");
        create("EVERY 3mo", &body("root.x.a")).unwrap();
        let fixed = body("root.x.*").replace("1mo", "1h");
        assert_refused(create("EVERY 1d", &fixed), "next device");
        let tail = format!(", root.a.e GROUP BY(1h) {fill} ALIGN BY DEVICE");
        let old = stored("EVERY 1d", &column.replace("(s)", "(v)"), &tail);
        assert!(flaw(&old, Ms).unwrap().contains("next device"));
    }
}

#[test]
fn a_body_that_can_never_run_is_refused() {
    #[rustfmt::skip]
    let cases = [
        ("sum(s) INTO root.o.${3}(m) FROM root.a.b.c.* GROUP BY(1mo), LEVEL = 4", "LEVEL doesn't keep"),
        ("sum(s) INTO root.o.::(m) FROM root.a.* GROUP BY(1mo), LEVEL = 2", "no device for ::"),
        ("sum(s) INTO root.o.${k}(m) FROM root.a.* GROUP BY(1mo), LEVEL = 2", "no GROUP BY TAGS"),
        ("sum(s) INTO root.o.${k}(m) FROM root.a.* GROUP BY TAGS(k, l)", "for each key"),
        ("sum(s), count(s) INTO root.o.${2}(m) FROM root.a.* GROUP BY LEVEL = 2", "column"),
        ("s + 1 INTO root.o.${2}(::) FROM root.a.* ALIGN BY DEVICE", "name the measurement"),
        ("s INTO root.o.${3}(s) FROM root.a.*", "a level that the source lacks"),
        ("s INTO root.o(${0}) FROM root.a.**", "a level that the source lacks"),
        ("sum(s), count(s) INTO root.o(m) FROM root.a.b", "number of source columns"),
        ("s INTO root.o(m) FROM root.a.b GROUP BY(1mo)", "needs an aggregate"),
        ("s INTO root.o(`time`) FROM root.a.b", "no series can be named time"),
        ("sum(*) INTO root.o(t) FROM root.a.b SLIMIT 1", "SLIMIT"),
        ("sum(s) INTO root.o(t) FROM root.a.* GROUP BY TAGS(k)", "TAGS"),
    ];
    for (body, cause) in cases {
        assert_refused(create("EVERY 1mo", body), cause);
    }
    let by_tag = "sum(s) INTO root.o.${k}(m) FROM root.a.* GROUP BY(1mo), TAGS(k)";
    assert_refused(create("EVERY 1mo RANGE 2mo", by_tag), "newer tags");
    create("EVERY 1mo RANGE 2mo, 1mo", by_tag).unwrap();
    create("EVERY 1mo", "(s) INTO root.o.${2}(${3}) FROM root.a.*").unwrap();
}

#[test]
fn a_lone_bucket_that_looks_at_its_neighbours_gets_none_from_a_merged_call() {
    let may_merge = |column| {
        let body = format!("{column} INTO root.o(m) FROM root.a.b GROUP BY(1day)");
        create("EVERY 1day", &body)
            .unwrap()
            .to_cq(Ms)
            .unwrap()
            .may_merge()
    };
    assert!(may_merge("sum(s)") && !may_merge("sum(diff(s))"));
}

#[test]
fn days_within_a_month_are_never_left_to_a_data_node() {
    for (durations, works) in [("1day", "24h"), ("8hour", "8h")] {
        let body = format!("sum(s) INTO root.o(m) FROM root.a.b GROUP BY({durations})");
        let filled = format!("{body} FILL(PREVIOUS)");
        assert_refused(create("EVERY 1mo", &filled), "has no calendar days");
        create("EVERY 1mo", &filled.replace(durations, works)).unwrap();

        let mut old = create("EVERY 1mo", &body).unwrap();
        old.query_body += " FILL(PREVIOUS)";
        old.grouping.as_mut().unwrap().one_call = true;
        assert!(flaw(&old, Ms).unwrap().contains("has no calendar days"));
    }
}
