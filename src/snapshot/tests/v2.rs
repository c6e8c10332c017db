use super::{CLUSTER, complaint, quarterly, sample};
use crate::calendar::{Precision, Span, Timestamp};
use crate::cq::{BackfillState, Entry, Fact, PeriodState, Query, Reason};
use crate::snapshot::{Format, envelope, read, write};

fn restored_in(cluster_id: &str, bytes: &[u8]) -> Vec<Entry> {
    let snapshot = read(bytes).unwrap();
    snapshot.restore(cluster_id, Precision::Ms).unwrap()
}

#[test]
fn the_sample_opens_whole() {
    let [month_end, monthly] = &restored_in(CLUSTER, &sample("v2"))[..] else {
        panic!("not two CQs");
    };
    assert_eq!(month_end.steering.after, ["monthly"]);
    assert_eq!(month_end.steering.refresh_ms, Some(3_600_000));
    assert!(month_end.steering.no_inferred && month_end.steering.pause_cause.is_some());
    assert_eq!(
        (month_end.progress.next.0, month_end.progress.skipped),
        (14, 3)
    );
    let timeline = &month_end.progress.timeline;
    let first = Timestamp(0)..Timestamp(10);
    assert_eq!(
        timeline.states().iter().next(),
        Some((first.clone(), PeriodState::Written))
    );
    assert_eq!(
        timeline.owed().iter().next(),
        Some((first, Reason::Resume.into()))
    );
    assert_eq!((timeline.states().len(), timeline.owed().len()), (6, 5));
    assert_eq!(timeline.stopped_writers()[0].owed.len(), 1);
    assert_eq!(monthly.definition.zone, "Asia/Shanghai");
    assert_eq!(monthly.progress.timeline, Default::default());
}

#[test]
fn the_sample_of_a_replaced_cq_opens_whole() {
    let [_, replaced] = &restored_in(CLUSTER, &sample("v2-replaced"))[..] else {
        panic!("not two CQs");
    };
    let [closed, daily] = &replaced.definition.earlier[..] else {
        panic!("not two earlier schedules");
    };
    assert_eq!((closed.until.0, &closed.schedule), (10, &None));
    let (timing, day) = (daily.schedule.as_ref().unwrap(), Span::new(0, 1, 0));
    assert_eq!((timing.every, timing.group_by), (day, Some([day; 2])));
    let (steering, timeline) = (&replaced.steering, &replaced.progress.timeline);
    assert_eq!(
        (steering.delay_ms, steering.since),
        (Some(1), Some(Timestamp(5)))
    );
    assert_eq!(steering.recheck, Some(Span::new(3, 0, 0)));
    let reasons = Vec::from_iter(timeline.owed().iter().map(|(_, reasons)| reasons.gravest()));
    assert_eq!(reasons, [Reason::Repair, Reason::Replace]);
    assert_eq!(timeline.ranges(PeriodState::Partial).count(), 1);
    assert_eq!(
        timeline.query_at(Timestamp(10)),
        (Query::Unknown, Timestamp(30))
    );
    let mut loaded = timeline.clone();
    loaded.apply(Fact::Loaded);
    let (swept, reasons) = loaded.owed().iter().next_back().unwrap();
    assert!(swept == (Timestamp(10)..Timestamp(30)) && reasons.has(Reason::Repair));
    assert_eq!(
        (timeline.cut(Query::Current).before, timeline.reach()),
        (Some(Timestamp(7)), Some(Timestamp(40)))
    );
    assert!(timeline.is_complete() && timeline.backfills()[0].is_detached);
}

#[test]
fn a_restored_backfill_neither_runs_nor_is_forced() {
    let in_file = read(&sample("v2")).unwrap().records.remove(0).timeline;
    assert!(in_file.backfills()[0].is_running() && in_file.backfills()[0].force);
    let mut expected = in_file.backfills().to_vec();
    expected[0].state = BackfillState::Interrupted;
    expected.iter_mut().for_each(|one| one.force = false);
    let entries = restored_in(CLUSTER, &sample("v2"));
    assert_eq!(entries[0].progress.timeline.backfills(), expected);
}

#[test]
fn an_owners_number_comes_back_only_in_its_own_cluster() {
    let mut entry = quarterly();
    entry.steering.user_id = Some(10_001);
    for (from, to, expected) in [("a", "a", Some(10_001)), ("a", "b", None), ("", "", None)] {
        let file = write(Format::V3, from, Precision::Ms, &[entry.clone()]).unwrap();
        assert_eq!(restored_in(to, &file)[0].steering.user_id, expected);
    }
}

#[test]
fn tokens_are_fresh() {
    let entries = restored_in(CLUSTER, &sample("v2"));
    let file = write(Format::V3, CLUSTER, Precision::Ms, &entries).unwrap();
    assert_ne!(restored_in(CLUSTER, &file)[1].token, entries[1].token);
}

#[test]
fn json_that_this_release_would_misread_is_refused() {
    let json = serde_json::to_string(&quarterly()).unwrap();
    let unordered = r#""ledger":{"periods":[[5,9,"done"],[0,6,"done"]]},"next""#;
    for (old, new, cause) in [
        (
            r#""steering":{"#,
            r#""steering":{"delay":1"#,
            "a later release",
        ),
        (r#""token""#, r#""extra":1,"token""#, "a later release"),
        (r#""next""#, unordered, "periods is not valid"),
        (r#""id":"q"#, r#""id":"x"#, "another id"),
    ] {
        let file = envelope::write(2, Precision::Ms, |writer| {
            writer.text(CLUSTER)?;
            writer.length(1)?;
            writer.text("quarterly")?;
            writer.text(&json.replace(old, new))
        });
        let message = complaint(&file.unwrap());
        assert!(message.contains(cause), "{message}");
    }
}
