//! Calendar CQs whose periods don't fit together.

use super::{assert_refused, define, sql};
use crate::calendar::Precision::Ms;
use crate::calendar::Span;
use crate::cq::Definition;

const BERLIN: &str = "Europe/Berlin";

#[test]
fn a_refusal_names_a_statement_that_is_accepted() {
    #[rustfmt::skip]
    let cases = [
        (BERLIN, "EVERY 1d RANGE 1mo", "1d", "EVERY 1day RANGE 1mo WITH", "1day"),
        (BERLIN, "EVERY 1d RANGE 1mo", "24h", "EVERY 1day RANGE 1mo WITH", "1day"),
        (BERLIN, "EVERY 1mo RANGE 2mo", "1d", "EVERY 1mo RANGE 2mo WITH", "1day"),
        (BERLIN, "EVERY 1mo", "1d", "EVERY 1mo WITH", "1day"),
        (BERLIN, "EVERY 1mo", "31d", "EVERY 1mo WITH", "31day"),
        (BERLIN, "EVERY 1y", "1W", "EVERY 1week WITH", "1week"),
        ("UTC", "EVERY 1mo", "1week", "EVERY 1week WITH", "1week"),
        (BERLIN, "EVERY 1day", "1d", "EVERY 1day WITH", "1day"),
        ("+08:00", "EVERY 1d", "1day", "EVERY 1day WITH", "1day"),
        ("UTC", "EVERY 1d RANGE 1mo", "1mo", "EVERY 1day RANGE 30day WITH", "30day"),
        ("UTC", "EVERY 1day RANGE 1mo", "32d", "EVERY 1day RANGE 30day WITH", "30day"),
        ("UTC", "EVERY 16h RANGE 1mo", "1mo", "EVERY 1mo WITH", "1mo"),
        ("UTC", "EVERY 1d RANGE 2mo", "1mo", "EVERY 1mo WITH", "1mo"),
        ("UTC", "EVERY 1mo RANGE 2mo", "1week", "EVERY 1week WITH", "1week"),
        ("America/Santiago", "EVERY 1mo BOUNDARY 2024-09-08", "1mo", "BOUNDARY 2024-08-08T00:00:00-04:00 WITH", "1mo"),
        (BERLIN, "EVERY 1day BOUNDARY 2024-03-30T02:30:00 + 1day", "1day", "BOUNDARY 2024-03-30T02:30:00+01:00 WITH", "1day"),
    ];
    for (zone, clause, group_by, clauses, regrouped) in cases {
        let refusal = define(zone, clause, &format!("GROUP BY({group_by})")).expect_err(clause);
        let (_, working) = refusal.split_once("SQL port: ").expect(&refusal);
        assert!(working.contains(clauses), "{clause}: {refusal}");
        assert!(
            working.ends_with(&format!("({regrouped}) END")),
            "{refusal}"
        );
        assert_eq!(Definition::from_sql(working, "UTC", Ms).unwrap().zone, zone);
    }
}

#[test]
fn statements_whose_rows_are_right_stay_valid() {
    #[rustfmt::skip]
    let cases = [
        (BERLIN, "EVERY 1mo", "24h"), (BERLIN, "EVERY 1mo", "32d"), (BERLIN, "EVERY 1y", "367d"),
        (BERLIN, "EVERY 1d RANGE 2d", "1d"), (BERLIN, "EVERY 1d RANGE 60h", "1w"),
        (BERLIN, "EVERY 1mo RANGE 2mo", "1h"), (BERLIN, "EVERY 1day RANGE 1mo", "1day"),
        (BERLIN, "EVERY 1week RANGE 7day", "1day"), (BERLIN, "EVERY 1week RANGE 1mo", "1mo"),
        (BERLIN, "EVERY 1mo RANGE 3mo", "100d"), (BERLIN, "EVERY 1day RANGE 7day", "7day, 1day"),
        (BERLIN, "EVERY 1mo BOUNDARY 2024-01-01T01:00:00 RANGE 1mo1h", "1mo1h"),
        ("Asia/Shanghai", "EVERY 1mo RANGE 2mo", "1d"), ("UTC", "EVERY 1d RANGE 1mo", "1d"),
        ("America/Santiago", "EVERY 1mo BOUNDARY 2024-09-08T01:00:00", "1mo"),
    ];
    for (zone, clause, group_by) in cases {
        let definition = define(zone, clause, &format!("GROUP BY({group_by})")).expect(clause);
        assert!(definition.load(Ms).unwrap().flaw.is_none(), "{clause}");
    }
    assert_refused(
        define(BERLIN, "EVERY 1day RANGE 24h", ""),
        "doesn't always reach",
    );
}

#[test]
fn a_stored_one_runs_and_is_given_its_replacement() {
    let mut stored = define("UTC", "EVERY 1mo", "GROUP BY(1d)").unwrap();
    stored.zone = BERLIN.to_owned();
    let flaw = stored.load(Ms).unwrap().flaw.unwrap();
    assert!(!flaw.reads_own_rows);
    let replacement = sql("EVERY 1mo WITH (zone = 'Europe/Berlin')", "GROUP BY(1day)");
    assert!(
        flaw.cause
            .ends_with(&replacement.replace("CREATE", "CREATE OR REPLACE"))
    );
}

#[test]
fn a_data_node_is_never_left_to_count_months_from_a_skipped_hour() {
    let definition = define("UTC", "EVERY 1mo RANGE 3mo", "GROUP BY(1mo) FILL(PREVIOUS)").unwrap();
    let zone = "America/Asuncion".to_owned();
    let cq = Definition { zone, ..definition }.to_cq(Ms).unwrap();
    let at = |time| cq.schedule().zone().parse_time(time, Ms).unwrap();
    assert!(
        cq.past_grid_fault(&(at("2023-08")..at("2024-02")))
            .is_some()
    );
    assert!(
        cq.past_grid_fault(&(at("2024-02")..at("2024-08")))
            .is_none()
    );

    let index = cq.schedule().first_not_before(at("2024-01")).unwrap();
    let calls = cq.calls(&cq.schedule().occurrence(index).unwrap());
    let starts = Vec::from_iter(calls.iter().map(|call| call.start));
    assert_eq!(starts, [at("2023-10"), at("2023-11")]);
    let october = Span::fixed(at("2023-11").0 - at("2023-10").0);
    assert!(
        calls[0]
            .query_body
            .contains(&format!("({}ms)", october.ticks))
    );
}
