//! What keeps a right row from being lost, or replaced with a worse one.

use super::*;
use crate::cq::PeriodState;
use crate::engine::{Acknowledge, Health, Set};

const SUM: &str = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(1mo)";

fn monthly(clauses: &str) -> Bench {
    let mut bench = Bench::new(1);
    bench.create("cq", clauses, SUM).unwrap();
    bench
}

fn restart_data_node(bench: &mut Bench) {
    bench.restarts += 1;
    bench.set_nodes(&["Running"]);
    bench.settle();
}

#[test]
fn a_restart_of_a_data_node_repeats_just_what_was_not_flushed() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_clock("2024-02-01");
    bench.run("cq");
    bench.pass(1);
    bench.set_clock("2024-03-01");
    assert_eq!((bench.run("cq").len(), bench.flushes), (1, 1));
    restart_data_node(&mut bench);
    assert_eq!(bench.run("cq"), [range("2024-02", "2024-03")]);
}

#[test]
fn a_restart_does_not_repeat_the_day_before_whose_windows_start_on_the_same_day() {
    let mut bench = Bench::new(1);
    bench.set_clock("2024-03-31T07:59:30");
    let body = SUM.replace("1mo", "40d");
    bench.create("cq", "EVERY 1m RANGE 1mo", &body).unwrap();
    bench.set_clock("2024-03-31T08:01:00");
    let live = bench.run("cq");
    assert_eq!(live.len(), 2);
    restart_data_node(&mut bench);
    assert_eq!(bench.run("cq"), live);
}

#[test]
fn an_answer_from_before_a_restart_is_not_trusted() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_clock("2024-02-01");
    restart_data_node(&mut bench);
    assert_eq!(bench.run("cq"), [range("2024-01", "2024-02"); 2]);
}

#[test]
fn a_cq_that_runs_each_second_is_flushed_every_five_minutes() {
    let mut bench = Bench::new(1);
    bench.add("cq", "EVERY 1s");
    for _ in 0..610 {
        bench.run("cq");
        bench.pass(1);
    }
    assert_eq!(bench.flushes, 2);
}

#[test]
fn an_expired_month_is_left_alone_and_the_new_one_is_written() {
    let mut bench = monthly("EVERY 1mo RANGE 2mo");
    bench.set_ttl("root.a.**", 45);
    bench.set_clock("2024-02-01");
    assert_eq!(bench.run("cq"), [range("2024-01", "2024-02")]);
    assert_eq!(bench.status("cq").health, Health::Ok);
}

#[test]
fn a_ttl_that_was_set_a_second_before_a_run_is_respected() {
    let mut bench = monthly("EVERY 1mo RANGE 2mo");
    bench.set_clock("2024-01-31T23:59:59");
    let (pattern, ms) = ("root.a.**".to_owned(), 45 * 86_400_000);
    bench.survey.ttls = Ok(vec![Ttl { pattern, ms }]);
    bench.pass(1);
    assert_eq!(bench.run("cq"), [range("2024-01", "2024-02")]);
}

#[test]
fn periods_that_expired_unwritten_are_a_gap_until_they_are_acknowledged() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_ttl("root.a.**", 45);
    bench.set_clock("2034-02-02");
    assert_eq!(bench.run("cq"), [range("2034-01", "2034-02")]);
    let status = bench.status("cq");
    let gaps = status
        .gaps
        .iter()
        .map(|gap| ((gap.start, gap.end), gap.state));
    assert_eq!(
        Vec::from_iter(gaps),
        [(range("2024-01", "2034-01"), PeriodState::Expired)]
    );
    assert_eq!(status.health, Health::Incomplete);
    let id = "cq".to_owned();
    bench
        .submit(Request::Acknowledge(Acknowledge {
            id,
            ..Default::default()
        }))
        .unwrap();
    assert_eq!(bench.status("cq").health, Health::Ok);
}

#[test]
fn a_short_ttl_refuses_a_new_cq_and_puts_an_old_one_at_risk() {
    for (pattern, cause) in [
        ("root.a.**", "raise it to 32d"),
        ("root.b.**", "write elsewhere"),
    ] {
        let mut bench = monthly("EVERY 1mo");
        bench.set_ttl(pattern, 30);
        assert_eq!(bench.status("cq").health, Health::AtRisk);
        let refusal = bench
            .create("new", "EVERY 1mo", SUM)
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(cause), "{refusal}");
        bench.set_clock("2024-02-01");
        assert_eq!(bench.run("cq"), []);
    }
}

#[test]
fn a_call_must_end_before_its_first_point_expires() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_ttl("root.a.**", 32);
    bench.set_clock("2024-02-01");
    assert_eq!(bench.flying[0].2.timeout, 86_400_000 - 30_000);
}

#[test]
fn a_hung_refresh_delays_no_live_run_which_is_repeated_after_it() {
    let mut bench = monthly("EVERY 1mo");
    let (id, refresh_ms) = ("cq".to_owned(), Some(86_400_000));
    bench
        .submit(Request::Set(Set {
            id,
            refresh_ms,
            ..Default::default()
        }))
        .unwrap();
    let (hung, ..) = bench.flying.remove(0);
    bench.set_clock("2024-02-01");
    let january = range("2024-01", "2024-02");
    assert_eq!(bench.run("cq"), [january]);
    bench
        .core
        .handle(Event::Answered(hung, Outcome::Succeeded), bench.now);
    bench.settle();
    assert_eq!(bench.run("cq"), [january]);
}

#[test]
fn a_month_that_ran_by_a_fast_clock_runs_again_when_it_is_due() {
    let mut bench = monthly("EVERY 1mo");
    let january = [range("2024-01", "2024-02")];
    bench.set_clock("2024-02-02");
    assert_eq!(bench.run("cq"), january);
    bench.set_clock("2024-01-30");
    assert_eq!(
        (bench.run("cq"), bench.status("cq").health),
        (vec![], Health::Ahead)
    );
    bench.set_clock("2024-02-01");
    assert_eq!(bench.run("cq"), january);
    assert_eq!(bench.status("cq").health, Health::Ok);
}

#[test]
fn a_clock_that_falls_back_by_decades_repeats_nothing() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_clock("2024-04-01");
    bench.run("cq");
    bench.set_clock("1970-01-01");
    bench.set_clock("2024-04-02");
    assert_eq!(bench.run("cq"), []);
}

#[test]
fn a_request_whose_caller_has_gone_is_not_carried_out() {
    let mut bench = monthly("EVERY 1mo");
    let request = Event::Request(Request::Drop("cq".to_owned()), oneshot::channel().0);
    bench.core.handle(request, bench.now);
    bench.settle();
    assert_eq!(bench.core.count(), 1);
}

#[test]
fn a_backfill_whose_rows_are_not_safe_does_not_succeed() {
    let mut bench = Bench::new(1);
    bench.add("m", "EVERY 1mo");
    let id = "m".to_owned();
    bench
        .submit(Request::Pause(crate::engine::OneCq { id }))
        .unwrap();
    bench.flush_result = Err("the disk is full".to_owned());
    let watch = bench.backfill("m", "2023-12", "2024-01").unwrap();
    bench.run("m");
    bench.pass(1);
    let waiting = bench.watch(&watch);
    assert_eq!((waiting.done, waiting.error), (0, None));
    (0..2).for_each(|_| bench.pass(10));
    assert!(bench.watch(&watch).error.unwrap().contains("disk is full"));

    bench.restarts += 1;
    bench.set_nodes(&["Running"]);
    assert!(bench.watch(&watch).error.unwrap().contains("may have lost"));
}

#[test]
fn a_watched_backfill_that_ran_again_is_flushed_at_once() {
    let mut bench = Bench::new(1);
    bench.add("m", "EVERY 1mo");
    let watch = bench.backfill("m", "2023-12", "2024-01").unwrap();
    bench.run("m");
    bench.pass(1);
    let watch_again = bench.backfill("m", "2023-11", "2023-12").unwrap();
    assert_eq!(bench.watch(&watch).done, 1);
    bench.flush_result = Err("the DataNode is gone".to_owned());
    bench.run("m");
    bench.pass(1);
    (bench.restarts, bench.flush_result) = (1, Ok(()));
    bench.set_nodes(&["Running"]);
    bench.pass(10);
    assert_eq!(bench.run("m"), [range("2023-11", "2023-12")]);
    assert_eq!(bench.watch(&watch_again).done, 0);
    bench.pass(1);
    assert_eq!(bench.watch(&watch_again).done, 1);
}

#[test]
fn a_backfill_that_is_under_way_when_a_fast_clock_is_corrected_runs_again() {
    let mut bench = Bench::new(1);
    bench.set_clock("2024-02-02");
    bench.add("m", "EVERY 1mo");
    bench.backfill("m", "2024-01", "2024-02").unwrap();
    bench.set_clock("2024-01-30");
    let early = bench.run("m");
    assert!(early.len() <= 1, "only the call that was sent: {early:?}");
    bench.set_clock("2024-02-01");
    let mut calls = bench.run("m");
    calls.dedup();
    assert_eq!(calls, [range("2024-01", "2024-02")]);
}

#[test]
fn sliding_buckets_do_not_shrink_when_the_clock_steps_back() {
    let mut bench = Bench::new(1);
    let body = SUM.replace("1mo", "3d, 1d");
    bench.create("cq", "EVERY 1d RANGE 3d", &body).unwrap();
    let (id, refresh_ms) = ("cq".to_owned(), Some(3_600_000));
    let set = Set {
        id,
        refresh_ms,
        ..Default::default()
    };
    bench.submit(Request::Set(set)).unwrap();
    bench.run("cq");
    bench.set_clock("2024-01-15T12:00:00");
    bench.run("cq");
    bench.set_clock("2024-01-15T11:59:30");
    bench.run("cq");
    bench.backfill("cq", "2024-01-12", "2024-01-15").unwrap();
    let furthest = bench.run("cq").into_iter().map(|(_, end)| end).max();
    assert_eq!(furthest, Some(at("2024-01-15T12:00:00")));
}

#[test]
fn a_backfill_fails_if_a_written_period_expires_before_its_turn() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_clock("2024-03-01");
    bench.run("cq");
    let watch = bench.backfill("cq", "2024-01", "2024-03").unwrap();
    bench.set_ttl("root.**", 20);
    assert_eq!(bench.run("cq"), [range("2024-01", "2024-02")]);
    assert!(bench.watch(&watch).error.unwrap().contains("expired"));
}

#[test]
fn a_dropped_cqs_hung_refresh_is_waited_out_by_its_successor() {
    let mut bench = monthly("EVERY 1mo");
    bench.set_clock("2024-01-31 23:59:00");
    let (id, refresh_ms) = ("cq".to_owned(), Some(86_400_000));
    let set = Set {
        id: id.clone(),
        refresh_ms,
        ..Default::default()
    };
    bench.submit(Request::Set(set)).unwrap();
    bench.submit(Request::Drop(id)).unwrap();
    bench.add("cq", "EVERY 1mo");
    bench.pass(60);
    let january = [range("2024-01", "2024-02")];
    assert_eq!(bench.run("cq"), january);
    bench.pass(3_600);
    assert_eq!(bench.run("cq"), january);
}

#[test]
fn a_window_that_runs_again_is_not_stretched_towards_tomorrows_with_the_same_start() {
    let mut bench = Bench::new(1);
    bench.set_clock("2024-12-30 08:00:30");
    let body = "SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY(400d)";
    bench.create("cq", "EVERY 1m RANGE 1mo", body).unwrap();
    bench.pass(150);
    let live = bench.run("cq");
    restart_data_node(&mut bench);
    assert_eq!((live.len(), bench.run("cq")), (3, live));
}
