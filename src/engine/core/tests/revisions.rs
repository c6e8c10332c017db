//! What holds for final rows even without a login.

use super::*;
use crate::cq::Cause;
use crate::engine::{Health, IfExists};

const MONTH: &str = "SELECT sum(s) INTO root.b.d(monthly) FROM root.a.d GROUP BY(1mo)";

fn priced(price: &str, target: &str) -> String {
    format!("SELECT sum(monthly) * {price} INTO root.c.d({target}) FROM root.b.d GROUP BY(1mo)")
}

impl Bench {
    fn request_to_create(&self, id: &str, body: &str, if_exists: IfExists) -> Request {
        let sql = format!("CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN {body} END");
        let definition = Definition::stored(&sql, "UTC", Precision::Ms).unwrap();
        Request::Create(Box::new(NewCq {
            if_exists,
            ..NewCq::new(definition, Token::fresh(), self.now.wall)
        }))
    }

    fn put(&mut self, id: &str, body: &str) {
        self.submit(self.request_to_create(id, body, IfExists::Replace))
            .unwrap();
    }

    /// Backfills one CQ, and returns the queries that another then sends.
    fn queries_after(&mut self, backfilled: &str, id: &str) -> Vec<String> {
        self.backfill(backfilled, "2023-12", "2024-01").unwrap();
        let mut queries = Vec::new();
        while !self.flying.is_empty() {
            let calls = self.answer_all(&Outcome::Succeeded).into_iter();
            queries.extend(
                calls
                    .filter(|(_, call)| call.cq_id == id)
                    .map(|(_, call)| call.query_body),
            );
        }
        self.pass(1);
        queries
    }
}

#[test]
fn a_period_keeps_its_query_until_its_own_cq_is_backfilled() {
    let mut bench = Bench::new(1);
    bench.put("month", MONTH);
    bench.put("cost", &priced("0.10", "cost"));
    let has = |queries: Vec<String>, price| matches!(&queries[..], [only] if only.contains(price));
    assert!(has(bench.queries_after("month", "cost"), "0.10"));
    // Without a login, even a first load may go over the rows of a dropped CQ.
    assert_eq!(std::mem::take(&mut bench.log).len(), 2);

    bench.put("cost", &priced("0.12", "cost"));
    assert!(has(bench.queries_after("month", "cost"), "0.10"));
    let logged = Vec::from_iter(
        bench
            .log
            .iter()
            .map(|one| (&*one.cq, one.cause, one.origin.revision)),
    );
    let number = logged[0].2;
    assert_eq!(
        logged,
        [
            ("month", Cause::Backfill, number),
            ("cost", Cause::Upstream, number)
        ]
    );

    assert!(has(bench.queries_after("cost", "cost"), "0.12"));
    assert!(has(bench.queries_after("month", "cost"), "0.12"));
}

#[test]
fn a_reader_waits_until_its_source_is_written_again() {
    let mut bench = Bench::new(1);
    bench.put("month", MONTH);
    bench.put("cost", &priced("1", "cost"));
    bench.put("month", &MONTH.replace("monthly", "elsewhere"));
    let cost = bench.status("cost");
    assert_eq!(
        (cost.health, cost.gone),
        (Health::Waiting, vec!["month".to_owned()])
    );
    bench.put("month", MONTH);
    assert_eq!(bench.status("cost").health, Health::Ok);
}

#[test]
fn a_failed_flush_is_repeated_for_a_dropped_cq() {
    let mut bench = Bench::new(1);
    bench.add("cq", "EVERY 1m");
    bench.pass(60);
    bench.run("cq");
    bench.flush_result = Err("the disk is full".to_owned());
    bench.submit(Request::Drop("cq".to_owned())).unwrap();
    bench.pass(1);
    assert_eq!(std::mem::take(&mut bench.flushed), ["root.b.d.s"]);
    bench.flush_result = Ok(());
    bench.pass(11);
    assert_eq!(bench.flushed, ["root.b.d.s"]);
}

#[test]
fn creates_that_wait_together_cannot_take_one_target() {
    let mut bench = Bench::new(1);
    let mut replies = [("a", "1"), ("b", "2")].map(|(id, price)| {
        let (caller, reply) = oneshot::channel();
        let request = bench.request_to_create(id, &priced(price, "cost"), IfExists::Refuse);
        bench
            .core
            .handle(Event::Request(request, caller), bench.now);
        reply
    });
    bench.pass(1);
    assert!(replies[0].try_recv().unwrap().is_ok());
    let refusal = replies[1].try_recv().unwrap().unwrap_err();
    assert!(
        refusal.to_string().contains("CQ a writes root.c.d.cost"),
        "{refusal}"
    );
}
