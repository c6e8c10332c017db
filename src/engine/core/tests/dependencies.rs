//! CQs that read other CQs.

use super::*;
use crate::engine::{Health, IfExists, OneCq};

const MONTH: &str = "SELECT sum(s) INTO root.db.d(monthly) FROM root.db.d GROUP BY(1mo)";
const QUARTER: &str = "SELECT sum(monthly) INTO root.db.d(quarterly) FROM root.db.d GROUP BY(3mo)";

fn chain() -> Bench {
    let mut bench = Bench::new(1);
    bench.create("quarter", "EVERY 3mo", QUARTER).unwrap();
    bench.create("month", "EVERY 1mo", MONTH).unwrap();
    bench
}

#[test]
fn a_quarter_waits_for_its_last_month_and_follows_a_correction() {
    let mut bench = chain();
    assert_eq!(bench.status("quarter").reads_from, ["month"]);
    assert!(bench.status("month").reads_from.is_empty());
    bench.set_clock("2024-04-01");
    for id in ["month", "month", "month", "quarter"] {
        assert_eq!(bench.flying_ids(), [id]);
        bench.answer_all(&Outcome::Succeeded);
    }
    bench.backfill("month", "2023-12", "2024-02").unwrap();
    assert_eq!(bench.run("quarter"), [range("2024-01", "2024-04")]);
}

#[test]
fn history_is_loaded_only_where_all_of_a_period_has_been() {
    let mut bench = chain();
    let watch = bench.backfill("month", "2023-06", "2023-12").unwrap();
    assert_eq!(bench.run("quarter"), [range("2023-07", "2023-10")]);
    bench.pass(1);
    let event = bench.watch(&watch);
    assert_eq!(event.followers, ["quarter"]);
    assert_eq!(event.partly_loaded, ["quarter"]);

    let watch = bench.backfill("month", "2023-12", "2024-01").unwrap();
    assert_eq!(bench.run("quarter"), [range("2023-10", "2024-01")]);
    bench.pass(1);
    assert!(bench.watch(&watch).partly_loaded.is_empty());
}

#[test]
fn a_backfill_names_the_month_in_which_its_first_week_starts() {
    let mut bench = Bench::new(1);
    for (id, source) in [("day", "s"), ("week", "day"), ("month", "week")] {
        let body =
            format!("SELECT sum({source}) INTO root.db.d({id}) FROM root.db.d GROUP BY(1{id})");
        let clauses = format!("EVERY 1{id} WITH (cross_grid = true)");
        bench.create(id, &clauses, &body).unwrap();
    }
    bench.backfill("month", "2023-12", "2024-01").unwrap();
    bench.run("month");
    // The week of December 1 has its row in November.
    let watch = bench.backfill("day", "2023-12-01", "2023-12-04").unwrap();
    bench.run("day");
    bench.pass(1);
    assert_eq!(bench.watch(&watch).partly_loaded, ["week", "month"]);
}

#[test]
fn a_stored_reader_is_at_risk_until_its_source_has_periods_that_nest() {
    let mut bench = chain();
    let Ok(Reply::Entries(mut entries)) = bench.submit(Request::Entries) else {
        panic!("it has entries");
    };
    let mut month = entries.remove(0);
    month.definition.zone = "Asia/Shanghai".to_owned();
    bench.submit(Request::Drop("month".to_owned())).unwrap();
    bench.submit(Request::Insert(vec![month])).unwrap();
    let quarter = bench.status("quarter");
    assert_eq!(quarter.health, Health::AtRisk);
    assert!(quarter.risk.unwrap().contains("don't nest"));
    bench.submit(Request::Drop("month".to_owned())).unwrap();
    bench.create("month", "EVERY 1mo", MONTH).unwrap();
    assert_eq!(bench.status("quarter").risk, None);
}

#[test]
fn what_a_dropped_cq_had_yet_to_backfill_is_owed() {
    let mut bench = chain();
    bench.backfill("month", "2023-10", "2024-01").unwrap();
    bench.answer_all(&Outcome::Succeeded);
    bench.submit(Request::Drop("month".to_owned())).unwrap();
    bench.create("month", "EVERY 1mo", MONTH).unwrap();
    let gaps = bench.status("month").gaps;
    let gaps = Vec::from_iter(gaps.iter().map(|gap| (gap.start, gap.end)));
    assert_eq!(gaps, [range("2023-11", "2024-01")]);
}

#[test]
fn a_frequent_cq_never_waits_for_next_months_tariff() {
    let mut bench = chain();
    let cost = "SELECT s * monthly INTO root.db.d(cost) FROM root.db.d";
    bench.create("cost", "EVERY 10s", cost).unwrap();
    bench.pass(10);
    assert_eq!(bench.run("cost").len(), 2);
}

#[test]
fn a_month_that_a_dropped_cq_owed_holds_the_quarter_until_it_is_written() {
    let mut bench = chain();
    bench.set_clock("2024-03-02");
    bench.run("month");
    let id = "month".to_owned();
    bench
        .submit(Request::Pause(OneCq { id: id.clone() }))
        .unwrap();
    bench.set_clock("2024-04-02");
    bench.submit(Request::Drop(id)).unwrap();
    assert_eq!(bench.status("quarter").gone, ["month"]);
    bench.create("month", "EVERY 1mo", MONTH).unwrap();
    let quarter = bench.status("quarter");
    let gap = quarter.waits_for_gap.unwrap();
    assert_eq!(
        (quarter.health, (gap.start, gap.end)),
        (Health::Waiting, range("2024-03", "2024-04"))
    );
    assert_eq!(bench.run("quarter"), []);
    bench.backfill("month", "2024-03", "2024-04").unwrap();
    assert_eq!(bench.run("quarter"), [range("2024-01", "2024-04")]);
}

#[test]
fn cqs_that_feed_each_other_are_shown_and_do_not_wait() {
    let mut bench = Bench::new(1);
    bench
        .create(
            "a",
            "EVERY 1mo",
            "SELECT x INTO root.db.d(y) FROM root.db.d",
        )
        .unwrap();
    bench
        .create(
            "b",
            "EVERY 1mo",
            "SELECT y INTO root.db.d(x) FROM root.db.d",
        )
        .unwrap();
    assert_eq!(bench.status("a").cycle, ["b"]);
    bench.set_clock("2024-02-01");
    assert_eq!(bench.answer_all(&Outcome::Succeeded).len(), 2);
    assert!(bench.flying.is_empty());
}

#[test]
fn a_quarter_whose_first_month_never_ran_is_not_ok_until_that_is_backfilled() {
    let mut bench = Bench::new(1);
    bench.set_clock("2024-02-15");
    bench.create("month", "EVERY 1mo", MONTH).unwrap();
    bench.create("quarter", "EVERY 3mo", QUARTER).unwrap();
    bench.set_clock("2024-04-01");
    assert_eq!(bench.run("quarter"), [range("2024-01", "2024-04")]);
    let quarter = bench.status("quarter");
    let gaps = Vec::from_iter(quarter.gaps.iter().map(|gap| (gap.start, gap.end)));
    assert_eq!(quarter.health, Health::Incomplete);
    assert_eq!(gaps, [range("2024-01", "2024-04")]);

    bench.backfill("month", "2024-01", "2024-02").unwrap();
    assert_eq!(bench.run("quarter"), [range("2024-01", "2024-04")]);
    assert_eq!(bench.status("quarter").health, Health::Ok);
}

/// It writes these aggregates of the devices below `root.{site}`, each under its own name.
fn send_months(bench: &mut Bench, id: &str, site: &str, names: &[&str]) {
    let columns = Vec::from_iter(names.iter().map(|name| format!("{name}(s)"))).join(", ");
    let sql = format!(
        "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN SELECT {columns} INTO root.out.${{2}}({}) \
         FROM root.{site}.* GROUP BY(1mo) ALIGN BY DEVICE END",
        names.join(", ")
    );
    let definition = Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap();
    let new = NewCq {
        if_exists: IfExists::Replace,
        ..NewCq::new(definition, Token::fresh(), bench.now.wall)
    };
    bench.submit(Request::Create(Box::new(new))).unwrap();
}

fn read_by_quarter(bench: &mut Bench) {
    let body = "SELECT sum(sum), sum(avg), sum(count) INTO root.q.${2}(a, b, c) FROM root.out.* \
                GROUP BY(3mo) ALIGN BY DEVICE";
    bench.create("quarter", "EVERY 3mo", body).unwrap();
}

#[test]
fn a_reader_goes_on_once_other_cqs_write_all_that_it_reads() {
    let mut bench = Bench::new(1);
    send_months(&mut bench, "all", "a", &["sum", "avg", "count"]);
    read_by_quarter(&mut bench);
    bench.set_clock("2024-03-10");
    bench.run("all");
    send_months(&mut bench, "all", "a", &["sum"]);
    send_months(&mut bench, "counts", "a", &["count"]);
    // The same pattern of targets, for other devices.
    send_months(&mut bench, "elsewhere", "b", &["avg"]);
    assert_eq!(bench.status("quarter").gone, ["all"]);
    bench.submit(Request::Drop("elsewhere".to_owned())).unwrap();
    send_months(&mut bench, "means", "a", &["avg"]);
    assert_eq!(bench.status("quarter").gone, ["elsewhere"]);
    send_months(&mut bench, "other_means", "b", &["avg"]);
    bench.set_clock("2024-04-01");
    assert_eq!(bench.run("quarter"), [range("2024-01", "2024-04")]);
    assert_eq!(bench.status("quarter").health, Health::Ok);
}

#[test]
fn a_cq_that_gains_a_dropped_ones_target_owes_what_that_did() {
    let mut bench = Bench::new(1);
    send_months(&mut bench, "sums", "a", &["sum"]);
    send_months(&mut bench, "counts", "a", &["count"]);
    read_by_quarter(&mut bench);
    bench.set_clock("2024-03-02");
    bench.run("sums");
    bench.submit(Request::Drop("counts".to_owned())).unwrap();
    bench.set_clock("2024-04-02");
    assert_eq!(bench.run("quarter"), []);
    send_months(&mut bench, "sums", "a", &["sum", "count"]);
    let (sums, quarter) = (bench.status("sums"), bench.status("quarter"));
    let gaps = Vec::from_iter(sums.gaps.iter().map(|gap| (gap.start, gap.end)));
    assert_eq!(gaps, [range("2024-03", "2024-04")]);
    assert!(sums.by_earlier_query.is_empty() && quarter.gone.is_empty());
    assert_eq!(bench.run("quarter"), []);
    bench.backfill("sums", "2024-03", "2024-04").unwrap();
    assert_eq!(bench.run("quarter"), [range("2024-01", "2024-04")]);
}

#[test]
fn a_stored_cq_is_at_risk_while_it_does_not_nest_with_one_of_the_config_node() {
    let mut bench = chain();
    let mut risks = |every: &str, paths: &str| {
        let sql = format!(
            "CREATE CQ stock RESAMPLE EVERY {every} BEGIN SELECT {paths} GROUP BY({every}) END"
        );
        bench
            .submit(Request::NoteStock(vec![("stock".to_owned(), sql)]))
            .unwrap();
        ["month", "quarter"].map(|id| bench.status(id).health == Health::AtRisk)
    };
    let source = "sum(v) INTO root.db.d(s) FROM root.db.d";
    assert_eq!(risks("7d", source), [true, false]);
    assert_eq!(risks("1d", source), [false, false]);
    let reader = "sum(quarterly) INTO root.db.d(yearly) FROM root.db.d";
    assert_eq!(risks("365d", reader), [false, true]);
    bench.submit(Request::NoteStock(Vec::new())).unwrap();
    assert_eq!(bench.status("quarter").health, Health::Ok);
}
