//! Closed periods and `effective`, without a login.

use super::*;
use crate::cq::{Cause, PeriodState};
use crate::engine::{Close, FinalityQuery, Health, IfExists, Outlook, Reopen, Set};
use crate::sql::Statement;

const SUM: &str = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1mo)";

impl Bench {
    fn define(&mut self, id: &str, clauses: &str, body: &str) -> Result<Reply, Refusal> {
        let sql = format!("CREATE CQ {id} RESAMPLE {clauses} BEGIN {body} END");
        let options = Statement::read(&sql).unwrap().options().clone();
        let definition = Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap();
        self.submit(Request::Create(Box::new(NewCq {
            options: Set::of(id.to_owned(), options),
            if_exists: IfExists::Replace,
            ..NewCq::new(definition, Token::fresh(), self.now.wall)
        })))
    }

    fn close(&mut self, id: &str, to: &str, force: bool) -> Result<Reply, Refusal> {
        let (id, to) = (id.to_owned(), to.to_owned());
        self.submit(Request::Close(Close {
            id,
            to,
            force,
            ..Close::default()
        }))
    }

    fn outlook(&mut self, id: &str, to: &str) -> Option<Outlook> {
        let (id, to) = (id.to_owned(), to.to_owned());
        let reply = self
            .submit(Request::Finality(FinalityQuery { id, to }))
            .unwrap();
        let finality = crate::engine::Finality::try_from(reply).unwrap();
        finality.obstacle.map(|one| one.outlook)
    }

    /// The range and the query of each call, until there is none.
    fn calls(&mut self) -> Vec<((Timestamp, Timestamp), String)> {
        let mut all = Vec::new();
        while !self.flying.is_empty() {
            let calls = self.answer_all(&Outcome::Succeeded).into_iter();
            all.extend(calls.map(|(_, one)| {
                (
                    (Timestamp(one.start_time), Timestamp(one.end_time)),
                    one.query_body,
                )
            }));
        }
        self.pass(1);
        all
    }

    fn due_closings(&mut self) -> Vec<String> {
        let reply = self.submit(Request::DueClosings(Vec::new())).unwrap();
        let due = Vec::<Close>::try_from(reply).unwrap();
        due.into_iter().map(|one| one.to).collect()
    }
}

/// It has written January and February, and it is March 20.
fn two_months(clauses: &str, body: &str) -> Bench {
    let mut bench = Bench::new(1);
    bench.define("m", clauses, body).unwrap();
    bench.set_clock("2024-03-20");
    bench.calls();
    bench
}

#[test]
fn a_month_is_final_after_its_second_pass_and_only_then_closes() {
    let mut bench = Bench::new(1);
    bench.define("m", "EVERY 1mo", SUM).unwrap();
    assert_eq!(bench.outlook("m", "2024-01"), Some(Outlook::Never));
    assert_eq!(bench.outlook("m", "2024-02"), Some(Outlook::Later));
    assert!(matches!(
        bench.close("m", "2024-02", true),
        Err(Refusal::NotClosable(..))
    ));
    bench.set_clock("2024-02-01");
    bench.calls();
    assert!(matches!(
        bench.close("m", "2024-02", false),
        Err(Refusal::NotYetClosable(..))
    ));
    bench.pass(61);
    bench.calls();
    assert_eq!(bench.outlook("m", "2024-02"), Some(Outlook::Soon));
    assert_eq!(bench.outlook("m", "2024-02"), None, "asking has flushed it");
    bench.close("m", "2024-02-10", false).unwrap();
    assert_eq!(bench.status("m").closed_to, Some(at("2024-02")));
    assert_eq!(
        Vec::from_iter(bench.log.iter().map(|one| one.cause)),
        [Cause::Close]
    );
}

#[test]
fn a_long_range_leaves_closed_periods_out() {
    let mut bench = two_months("EVERY 1mo RANGE 3mo", SUM);
    assert!(bench.close("m", "2024-03", false).is_err());
    bench.close("m", "2024-03", true).unwrap();
    assert!(bench.log[0].closing.as_ref().unwrap().is_forced);
    bench.set_clock("2024-04-20");
    assert_eq!(bench.run("m"), [range("2024-03", "2024-04")]);
    assert_eq!(bench.status("m").health, Health::Ok);
}

#[test]
fn fill_is_cut_at_a_closed_period_and_says_what_it_lacks() {
    let mut bench = two_months("EVERY 1mo RANGE 2mo", &format!("{SUM} FILL(PREVIOUS)"));
    bench.close("m", "2024-03", true).unwrap();
    bench.set_clock("2024-04-20");
    assert_eq!(bench.run("m"), [range("2024-03", "2024-04")]);
    let gaps = bench.status("m").gaps;
    assert_eq!(
        Vec::from_iter(gaps.iter().map(|gap| (gap.start, gap.state))),
        [(at("2024-03"), PeriodState::Skipped)]
    );
}

#[test]
fn a_new_cq_with_the_target_finds_it_closed() {
    let mut bench = two_months("EVERY 1mo", SUM);
    bench.close("m", "2024-02", false).unwrap();
    bench.submit(Request::Drop("m".to_owned())).unwrap();
    bench
        .define("other", "EVERY 1mo WITH (since = 2023-11)", SUM)
        .unwrap();
    assert_eq!(bench.run("other"), [range("2024-02", "2024-03")]);
    assert_eq!(bench.status("other").closed_to, Some(at("2024-02")));
}

#[test]
fn a_correction_upstream_is_an_adjustment_and_a_gap_once_reopened() {
    let mut bench = Bench::new(1);
    let days = "SELECT sum(s) INTO root.a.d(s) FROM root.raw.d GROUP BY(1day)";
    bench
        .define("d", "EVERY 1day WITH (since = 2024-01)", days)
        .unwrap();
    bench.define("m", "EVERY 1mo", SUM).unwrap();
    bench.set_clock("2024-02-20T12:00:00");
    bench.calls();
    bench.pass(61);
    bench.calls();
    bench.outlook("m", "2024-02");
    bench.close("m", "2024-02", false).unwrap();
    for _ in 0..2 {
        bench.backfill("d", "2024-01-10", "2024-01-11").unwrap();
        assert_eq!(bench.run("m"), []);
        bench.pass(1);
    }
    let m = bench.status("m");
    assert_eq!((m.health, m.adjustments), (Health::Ok, 1));
    assert_eq!(bench.log.iter().filter(|one| one.is_adjustment).count(), 1);

    let [id, from, reason] = ["m", "2024-01", "a credit"].map(str::to_owned);
    bench
        .submit(Request::Reopen(Reopen {
            id,
            from,
            user: None,
            reason,
        }))
        .unwrap();
    let m = bench.status("m");
    assert_eq!((m.health, m.adjustments), (Health::Incomplete, 0));
}

#[test]
fn a_replacement_names_its_hours_again_and_keeps_its_target_for_effective() {
    let mut bench = two_months("EVERY 1mo WITH (during = 'Mon-Fri')", SUM);
    let holidays = bench.define("m", "EVERY 1mo WITH (except = 2024-12-25)", SUM);
    assert!(
        holidays
            .unwrap_err()
            .to_string()
            .contains("name both again")
    );
    let moved = bench.define(
        "m",
        "EVERY 1mo WITH (effective = 2024-02)",
        &SUM.replace("root.b", "root.c"),
    );
    assert!(moved.unwrap_err().to_string().contains("with since"));
}

#[test]
fn close_after_waits_for_its_time_and_again_after_a_reopening() {
    let mut bench = two_months("EVERY 1mo WITH (close_after = 25day)", SUM);
    let text = |time| format!("{:+}", at(time).0);
    assert_eq!(bench.due_closings(), [text("2024-02")]);
    bench.set_clock("2024-03-26T00:00:01");
    assert_eq!(bench.due_closings(), [text("2024-03")]);
    bench.close("m", "2024-03", false).unwrap();
    let [id, from, reason] = ["m", "2024-02", "a credit"].map(str::to_owned);
    bench
        .submit(Request::Reopen(Reopen {
            id,
            from,
            user: None,
            reason,
        }))
        .unwrap();
    bench.set_clock("2024-04-19");
    assert_eq!(bench.due_closings(), [""; 0]);
    bench.set_clock("2024-04-21");
    assert_eq!(bench.due_closings(), [text("2024-03")]);
}

#[test]
fn each_period_of_a_window_gets_the_query_that_is_effective_for_it() {
    let dearer = SUM.replace("sum(s)", "sum(s) * 2");
    let prices = |bench: &mut Bench| {
        let calls = bench.calls().into_iter();
        Vec::from_iter(calls.map(|((start, _), body)| (start, body.contains("* 2"))))
    };
    let mut bench = two_months("EVERY 1mo RANGE 2mo", SUM);
    let inside = bench.define(
        "m",
        "EVERY 1mo RANGE 2mo WITH (effective = 2024-04-02)",
        &dearer,
    );
    assert!(
        inside
            .unwrap_err()
            .to_string()
            .contains("inside the period")
    );
    bench
        .define(
            "m",
            "EVERY 1mo RANGE 2mo WITH (effective = 2024-04)",
            &dearer,
        )
        .unwrap();
    bench.set_clock("2024-05-20");
    let months = [
        ("2024-02", false),
        ("2024-03", false),
        ("2024-03", false),
        ("2024-04", true),
    ];
    assert_eq!(
        prices(&mut bench),
        months.map(|(month, is_new)| (at(month), is_new))
    );

    bench.backfill("m", "2024-03", "2024-05").unwrap();
    assert_eq!(
        prices(&mut bench),
        [(at("2024-03"), false), (at("2024-04"), true)]
    );
    bench
        .define(
            "m",
            "EVERY 1mo RANGE 2mo WITH (effective = 2024-03)",
            &dearer,
        )
        .unwrap();
    assert_eq!(prices(&mut bench), [(at("2024-03"), true)]);
}
