//! CREATE OR REPLACE, and the options that come with it.

use super::*;
use crate::engine::{BackfillRequest, Health, IfExists, OneCq, Set};
use crate::sql::Statement;

const SUM: &str = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1mo)";
const FIFTEENTH: &str = "EVERY 1mo BOUNDARY 2020-01-15";

impl Bench {
    fn send(&mut self, clauses: &str, body: &str, if_exists: IfExists) -> Result<Reply, Refusal> {
        let sql = format!("CREATE CQ cq RESAMPLE {clauses} BEGIN {body} END");
        let options = Statement::read(&sql).unwrap().options().clone();
        let definition = Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap();
        self.submit(Request::Create(Box::new(NewCq {
            options: Set::of("cq".to_owned(), options),
            if_exists,
            ..NewCq::new(definition, Token::fresh(), self.now.wall)
        })))
    }

    fn replace(&mut self, clauses: &str, body: &str) {
        self.send(clauses, body, IfExists::Replace).unwrap();
    }

    #[track_caller]
    fn assert_runs(&mut self, edges: &[&str]) {
        let expected = edges.windows(2).map(|pair| range(pair[0], pair[1]));
        assert_eq!(self.run("cq"), Vec::from_iter(expected));
    }
}

/// It has written January, and it is February 20.
fn monthly() -> Bench {
    let mut bench = Bench::new(1);
    bench.replace("EVERY 1mo", SUM);
    bench.set_clock("2024-02-20");
    bench.assert_runs(&["2024-01", "2024-02"]);
    bench.pass(1);
    bench
}

fn pause(bench: &mut Bench) {
    let id = "cq".to_owned();
    bench.submit(Request::Pause(OneCq { id })).unwrap();
}

fn resume(bench: &mut Bench) {
    let id = "cq".to_owned();
    let resume = crate::engine::Resume {
        id,
        ..Default::default()
    };
    bench.submit(Request::Resume(resume)).unwrap();
}

#[test]
fn a_new_query_takes_over_the_owed_windows_and_leaves_the_old_rows() {
    let mut bench = monthly();
    pause(&mut bench);
    bench.set_clock("2024-03-10");
    bench.replace("EVERY 1month", &SUM.replace("sum", "avg"));
    assert_eq!(bench.status("cq").health, Health::Paused);
    resume(&mut bench);
    assert!(bench.flying[0].2.query_body.contains("avg"));
    bench.assert_runs(&["2024-02", "2024-03"]);
    let status = bench.status("cq");
    assert_eq!(status.by_earlier_query, [at("2024-01")..at("2024-02")]);
    assert_eq!(status.health, Health::Ok);

    bench.backfill("cq", "2024-01", "2024-02").unwrap();
    bench.assert_runs(&["2024-01", "2024-02"]);
    assert_eq!(bench.status("cq").by_earlier_query, []);
}

#[test]
fn a_short_period_bridges_to_another_billing_day() {
    let mut bench = monthly();
    bench.replace("EVERY 1mo BOUNDARY 2020-01-25", SUM);
    bench.assert_runs(&[]);
    bench.set_clock("2024-03-26");
    bench.assert_runs(&["2024-02-01", "2024-02-25", "2024-03-25"]);
    assert_eq!(bench.status("cq").by_earlier_query, []);

    // Each period runs again as it was laid.
    bench.backfill("cq", "2023-11-20", "2024-03-26").unwrap();
    bench.assert_runs(&["2023-12", "2024-02", "2024-02-25", "2024-03-25"]);
}

#[test]
fn the_old_schedules_due_windows_run_first() {
    let mut bench = monthly();
    pause(&mut bench);
    bench.set_clock("2024-04-20");
    bench.replace(FIFTEENTH, SUM);
    resume(&mut bench);
    bench.assert_runs(&["2024-02", "2024-03", "2024-04", "2024-04-15"]);
    assert_eq!(bench.status("cq").health, Health::Ok);
}

#[test]
fn a_boundary_far_ahead_leaves_no_time_out() {
    let mut bench = monthly();
    bench.replace("EVERY 1mo BOUNDARY 2024-05-25", SUM);
    assert_eq!(
        (bench.flying.len(), bench.status("cq").health),
        (0, Health::Ok)
    );
    bench.set_clock("2024-02-26");
    bench.assert_runs(&["2024-02", "2024-02-25"]);
    bench.set_clock("2024-04-26");
    bench.assert_runs(&["2024-02-25", "2024-03-25", "2024-04-25"]);
}

#[test]
fn a_cq_without_rows_or_with_another_target_needs_no_bridge() {
    let mut bench = Bench::new(1);
    bench.replace("EVERY 1mo", SUM);
    bench.replace("EVERY 1mo BOUNDARY 2020-01-25", SUM);
    bench.set_clock("2024-01-26");
    bench.assert_runs(&["2023-12-25", "2024-01-25"]);

    let mut bench = monthly();
    bench.replace(FIFTEENTH, &SUM.replace("root.b", "root.c"));
    bench.assert_runs(&["2024-01-15", "2024-02-15"]);
    assert_eq!(bench.status("cq").schedule_from, None);
}

#[test]
fn a_longer_range_keeps_the_periods() {
    let mut bench = monthly();
    bench.replace("EVERY 1mo RANGE 2mo", SUM);
    bench.set_clock("2024-03-02");
    bench.assert_runs(&["2024-01", "2024-02", "2024-03"]);
}

#[test]
fn thirty_day_rows_are_left_alone_until_a_backfill_is_forced() {
    let mut bench = Bench::new(1);
    let sql = format!("CREATE CQ cq RESAMPLE EVERY 1mo BEGIN {SUM} END");
    let thirty_days = crate::calendar::Span::fixed(30 * 86_400_000);
    let stock = Definition {
        every: thirty_days,
        start_offset: thirty_days,
        grouping: None,
        ..Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap()
    };
    let taking_over = IfExists::TakeOver(Some(Box::new(stock)));
    bench.send("EVERY 1mo", SUM, taking_over).unwrap();
    let token = bench.core.catalog.job("cq").unwrap().token;
    let start = Request::Move("cq".to_owned(), token, crate::cq::State::Active);
    bench.submit(start).unwrap();
    bench.assert_runs(&["2023-12-19", "2024-01"]);

    let refusal = bench.backfill("cq", "2023-11", "2024-01").unwrap_err();
    assert!(matches!(refusal, Refusal::OtherPeriods(_)), "{refusal}");
    let forced = BackfillRequest {
        id: "cq".to_owned(),
        last: Some(2),
        force: true,
        ..Default::default()
    };
    bench.set_ttl("root.a.**", 60);
    let refusal = bench
        .submit(Request::StartBackfill(forced.clone()))
        .unwrap_err();
    assert!(refusal.to_string().ends_with("; begin later"), "{refusal}");
    // November's points don't come back.
    bench.set_ttl("root.a.**", 600);
    let refusal = bench
        .submit(Request::StartBackfill(forced.clone()))
        .unwrap_err();
    assert!(
        refusal.to_string().contains("has since been raised"),
        "{refusal}"
    );
    let december = BackfillRequest {
        from: Some("2023-12".to_owned()),
        to: Some("2024-01".to_owned()),
        last: None,
        ..forced
    };
    bench.submit(Request::StartBackfill(december)).unwrap();
    let calls = std::collections::BTreeSet::from_iter(bench.run("cq"));
    assert_eq!(calls, [range("2023-12", "2024-01")].into());
}

#[test]
fn options_that_are_not_named_stay() {
    let mut bench = Bench::new(1);
    bench.replace("EVERY 1mo WITH (delay = 6h, refresh = 1d)", SUM);
    bench.replace("EVERY 1mo WITH (refresh = DEFAULT)", SUM);
    bench.send(FIFTEENTH, SUM, IfExists::Keep).unwrap();
    let status = bench.status("cq");
    assert_eq!(
        (status.delay_ms, status.refresh_ms),
        (Some(21_600_000), None)
    );
    assert_eq!(status.next_execution, Some(at("2024-02-01 06:00")));
}

#[test]
fn since_loads_only_what_has_never_run() {
    let mut bench = Bench::new(1);
    bench.replace("EVERY 1mo WITH (since = 2023-11)", SUM);
    bench.assert_runs(&["2023-11", "2023-12", "2024-01"]);
    bench.replace("EVERY 1mo WITH (since = 2023-11)", SUM);
    bench.assert_runs(&[]);
    bench.replace("EVERY 1mo WITH (since = 2023-10)", SUM);
    bench.assert_runs(&["2023-10", "2023-11"]);
}

#[test]
fn a_delay_moves_the_run_and_not_the_window_and_its_reader_stays_ok() {
    let mut bench = monthly();
    let reader = "SELECT s INTO root.c.d(s) FROM root.b.d";
    bench.create("reader", "EVERY 1mo", reader).unwrap();
    bench.replace("EVERY 1mo WITH (delay = 25d)", SUM);
    bench.set_clock("2024-03-25T23:59:00");
    bench.assert_runs(&[]);
    for id in ["cq", "reader"] {
        assert_eq!(bench.status(id).health, Health::Ok, "{id}");
    }
    bench.set_clock("2024-03-26");
    bench.assert_runs(&["2024-02", "2024-03"]);
    assert_eq!(bench.status("reader").due, 0);

    bench.set_ttl("root.a.**", 60);
    let longer = Set {
        id: "cq".to_owned(),
        delay_ms: Some(30 * 86_400_000),
        ..Set::default()
    };
    let refusal = bench.submit(Request::Set(longer)).unwrap_err();
    assert!(refusal.to_string().contains("with that delay, the TTL"));
}

#[test]
fn discard_skips_no_window_that_waits_for_a_cq_with_a_delay() {
    let mut bench = monthly();
    let reader = "SELECT s INTO root.c.d(s) FROM root.b.d";
    (bench.create("reader", "EVERY 1mo TIMEOUT POLICY DISCARD", reader)).unwrap();
    bench.replace("EVERY 1mo WITH (delay = 40d)", SUM);
    bench.set_clock("2024-04-09");
    bench.assert_runs(&[]);
    let reader = bench.status("reader");
    assert_eq!((reader.skipped, reader.health), (0, Health::Ok));
    bench.set_clock("2024-04-10");
    bench.assert_runs(&["2024-02", "2024-03"]);
    let reader = bench.status("reader");
    assert_eq!((reader.skipped, reader.due), (0, 1));
}

#[test]
fn a_calendar_cq_cannot_take_the_target_of_another_query() {
    let mut bench = Bench::new(1);
    let (daily, elsewhere) = (SUM.replace("1mo", "1day"), SUM.replace("root.b", "root.c"));
    bench.create("daily", "EVERY 1day", &daily).unwrap();
    let refusal = bench.create("cq", "EVERY 1mo", SUM).unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("CQ daily writes root.b.d.s already"),
        "{refusal}"
    );
    bench.replace("EVERY 1mo", &elsewhere);
    bench.send("EVERY 1mo", SUM, IfExists::Replace).unwrap_err();
    bench.create("renamed", "EVERY 1day", &daily).unwrap();
}
