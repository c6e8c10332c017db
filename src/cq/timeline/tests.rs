use super::fact::RANGES_MAX;
use super::trust::Trust;
use super::*;
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Ranges, TimeRange};

fn period(n: i64) -> TimeRange {
    Timestamp(n)..Timestamp(n + 1)
}

#[test]
fn a_period_goes_from_provisional_to_final_and_is_then_only_revised() {
    let (mut timeline, first) = (Timeline::complete(), period(0));
    let crash = Why::Owed(Reason::Crash.into());
    assert_eq!(timeline.trust(&first).rows, Rows::NeverRun);

    timeline.apply(Fact::Ran(first.clone(), first.end, Query::Current));
    timeline.apply(Fact::Flushed(first.clone()));
    assert_eq!(timeline.trust(&first).rows, Rows::Provisional);
    assert_eq!(timeline.permit(&first, crash), Permit::Run);
    assert_eq!(
        timeline.permit(&first, Why::Backfill),
        Permit::Revise(first.end)
    );

    timeline.apply(Fact::Final(first.end));
    assert_eq!(timeline.trust(&first).rows, Rows::Final);
    let both = first.start..Timestamp(2);
    assert_eq!(timeline.permit(&both, crash), Permit::Revise(first.end));
    assert_eq!(timeline.permit(&period(1), Why::Live), Permit::Run);
}

#[test]
fn a_period_keeps_every_reason_for_which_it_is_owed() {
    let mut timeline = Timeline::default();
    for reason in [Reason::LateCall, Reason::Resume] {
        timeline.apply(Fact::Owed(period(0), reason.into()));
    }
    let json = serde_json::to_string(&timeline).unwrap();
    assert_eq!(json, r#"{"to_do":[[0,1,["late_call","resume"]]]}"#);
    let timeline: Timeline = serde_json::from_str(&json).unwrap();
    assert!(timeline.owed().iter().all(|(_, why)| why.doubt_rows()));
}

#[test]
fn a_period_keeps_its_query_through_later_replacements() {
    let mut timeline = Timeline::complete();
    timeline.apply(Fact::QueryReplaced(Timestamp(0)..Timestamp(2), 0));
    timeline.apply(Fact::QueryReplaced(Timestamp(0)..Timestamp(3), 1));
    timeline.apply(Fact::Revised(period(1), Query::Current));
    let queries = |timeline: &Timeline| [0, 1, 2, 3].map(|n| timeline.query_at(Timestamp(n)).0);
    use Query::{Current, Earlier, Unknown};
    assert_eq!(
        queries(&timeline),
        [Earlier(0), Current, Earlier(1), Current]
    );
    timeline.apply(Fact::QueriesKept(vec![1]));
    assert_eq!(queries(&timeline), [Unknown, Current, Earlier(1), Current]);
}

#[test]
fn the_trust_of_a_range_is_the_worst_of_its_periods() {
    let (mut rng, mut timeline) = (fastrand::Rng::with_seed(1), Timeline::complete());
    for _ in 0..2_000 {
        let mut range = || {
            let start = rng.i64(0..20);
            Timestamp(start)..Timestamp(start + rng.i64(1..6))
        };
        let (periods, asked) = (range(), range());
        timeline.apply(match rng.u8(..8) {
            0 => Fact::Ran(periods.clone(), periods.end, Query::Current),
            1 => Fact::Flushed(periods),
            2 => Fact::Refuted(periods),
            3 => Fact::Acknowledged(periods),
            4 => Fact::Owed(periods, Reason::Upstream.into()),
            5 => Fact::Settled(periods),
            6 => Fact::Final(Timestamp(10)),
            _ => Fact::Lost(periods),
        });
        let parts = Vec::from_iter(timeline.trusts().within(&asked).map(|(_, one)| one));
        let worst = Trust {
            rows: parts.iter().map(|one| one.rows).min().unwrap(),
            owed: parts.iter().filter_map(|one| one.owed).min(),
        };
        assert_eq!(timeline.trust(&asked), worst);
    }
}

#[test]
fn a_full_timeline_forgets_no_gap_no_work_and_no_stopped_writer() {
    let mut timeline = Timeline::default();
    let states = [PeriodState::Done, PeriodState::Acknowledged];
    for n in 0..1_000 {
        timeline.apply(Fact::Became(period(n), states[n as usize % 2]));
    }
    assert!(!timeline.trust(&ALL_TIME).needs_operator());
    for n in 1_000..2_000 {
        timeline.apply(Fact::Became(period(4 * n), PeriodState::Expired));
        timeline.apply(Fact::Owed(period(-2 * n), Reason::Upstream.into()));
        let mut owed = Ranges::default();
        owed.set(&period(n), PeriodState::Skipped);
        timeline.apply(Fact::WriterStopped(StoppedWriter {
            id: n.to_string(),
            owed,
            targets: Vec::new(),
            devices: Vec::new(),
        }));
    }
    assert!(timeline.states().len() <= RANGES_MAX && timeline.owed().len() <= RANGES_MAX);
    assert_eq!(timeline.stopped_writers().len(), WRITERS_MAX);
    for n in 1_000..2_000 {
        assert!(timeline.trust(&period(4 * n)).needs_operator());
        assert_eq!(timeline.trust(&period(-2 * n)).owed, Some(Owed::Rerun));
        let mut stopped = timeline.stopped_writers().iter();
        assert!(stopped.any(|one| one.owed.within(&period(n)).next().is_some()));
    }
}

#[test]
fn an_undo_outlasts_the_doubt_of_a_restart() {
    let (mut timeline, periods) = (Timeline::complete(), Timestamp(0)..Timestamp(10));
    timeline.apply(Fact::Undone(periods.clone(), None));
    timeline.apply(Fact::Doubted(periods.clone(), Doubt::LostPoints));
    assert_eq!(timeline.lost_points(&periods), Some(periods.clone()));
    timeline.apply(Fact::Vouched(periods.clone()));
    assert!(timeline.needs_backfill(&periods) && !timeline.is_doubted(&periods));
}
