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
        "sum(*) INTO root.db.d(t) FROM root.db.d SLIMIT 1",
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
