//! What every store must do. Each case gets a place where no catalog has been.

use std::sync::Arc;

use futures_util::future::join_all;
use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::History;
use iotdb_cq_shim::internals::store::{Backend, Binding, Contents, Store, StoreError, Write};

use crate::log_samples::{hours, plain_run};
use crate::samples::{
    advance, cluster, entries, entry, format_2_contents, history, insert, only, remove, replaced,
    steering, step, timeline,
};

pub trait Place {
    /// Opens it as a newly started shim would.
    async fn open(&self) -> Arc<dyn Backend>;

    async fn lead(&self) -> Arc<dyn Store> {
        self.open().await.lead("test").await.unwrap()
    }
}

/// Makes a test of each case, on the place that `$place` makes.
macro_rules! contract_tests {
    (on $place:expr $(, #[$attribute:meta])?) => {
        contract_tests!(@each [$(#[$attribute])?] $place; contract:
            the_first_bind_settles_the_identity
            shims_that_bind_at_once_agree
            every_field_and_any_id_comes_back
            a_taken_id_fails_the_whole_insert
            an_update_replaces_all_but_the_history
            no_write_brings_a_removed_cq_back
            a_removal_writes_its_dependants_progress
            a_rename_moves_all_of_a_cq_or_nothing
            a_batch_of_progress_is_written_whole
            histories_and_steering_go_with_their_cq
            long_statements_fit
            a_term_that_resigned_writes_nothing
        );
        contract_tests!(@each [$(#[$attribute])?] $place; parts:
            a_damaged_cq_is_reported_alone_and_can_be_removed
            a_damaged_history_is_left_out_and_none_passes_to_a_namesake
        );
        contract_tests!(@each [$(#[$attribute])?] $place; log:
            the_log_outlives_its_cq_and_its_term
            floats_come_back_bit_for_bit
            a_search_finds_a_cq_a_revision_and_periods
            a_large_entry_is_split_and_read_in_parts
            appends_go_beside_writes_and_each_other
            an_append_that_is_given_up_leaves_the_term_whole
            a_trim_removes_whole_revisions_and_keeps_the_last_number
            an_import_adds_only_the_pages_that_the_log_lacks
            a_damaged_page_is_reported_and_hides_nothing_else
            a_year_of_hours_for_200_meters_is_compact
        );
    };
    (@each $attribute:tt $place:expr; $module:ident: $($case:ident)*) => {
        $(contract_tests!(@one $attribute $place; $module $case);)*
    };
    (@one [$($attribute:tt)*] $place:expr; $module:ident $case:ident) => {
        #[tokio::test(flavor = "multi_thread")]
        $($attribute)*
        async fn $case() {
            let place = $place;
            let case = crate::$module::$case(&place);
            tokio::time::timeout(crate::support::PATIENCE, case).await.unwrap();
        }
    };
}

pub async fn the_first_bind_settles_the_identity(place: &impl Place) {
    let id = place.open().await.bind(&cluster()).await.unwrap();
    let later = place.open().await;
    let elsewhere = Binding {
        cluster_id: "another".into(),
        ..cluster()
    };
    let finer = Binding {
        precision: Precision::Us,
        ..cluster()
    };
    for (other, names) in [
        (elsewhere, ["sample-cluster", "another"]),
        (finer, ["precision ms", "precision us"]),
    ] {
        let Err(StoreError::Mismatch(message)) = later.bind(&other).await else {
            panic!("{other:?} was not refused");
        };
        assert!(names.iter().all(|name| message.contains(name)), "{message}");
    }
    assert_eq!(later.bind(&cluster()).await, Ok(id));
}

pub async fn shims_that_bind_at_once_agree(place: &impl Place) {
    let (backend, cluster) = (place.open().await, cluster());
    let ids = tokio::join!(backend.bind(&cluster), backend.bind(&cluster));
    assert_eq!(ids.0.unwrap(), ids.1.unwrap());
}

pub async fn every_field_and_any_id_comes_back(place: &impl Place) {
    let store = place.lead().await;
    assert_eq!(store.load().await.unwrap(), only(&[]));
    let odd_ids = [
        "",
        "a",
        "A",
        "a/b",
        "a\0b",
        "a\n",
        "'; DROP TABLE progress; --",
        "\u{10ffff}",
    ];
    let mut all = [
        format_2_contents().entries,
        odd_ids.map(entry).into(),
        vec![replaced()],
    ]
    .concat();
    store.write(insert(&all)).await.unwrap();
    store.write(insert(&[])).await.unwrap();
    store.resign().await;
    all.sort_by_key(|entry| entry.definition.id.clone());
    assert_eq!(place.lead().await.load().await.unwrap(), only(&all));
}

pub async fn a_taken_id_fails_the_whole_insert(place: &impl Place) {
    let store = place.lead().await;
    let first = [entry("taken")];
    store.write(insert(&first)).await.unwrap();
    for others in [0, 2, 300] {
        for repeated in [&["taken"][..], &["twice", "twice"]] {
            let mut batch = entries(others);
            batch.extend(repeated.iter().copied().map(entry));
            assert_failed(store.write(Write::Insert(batch)).await, repeated[0]);
            assert_eq!(store.load().await.unwrap(), only(&first));
        }
    }
    store.write(insert(&entries(300))).await.unwrap();
    assert_eq!(store.load().await.unwrap().entries.len(), 301);
}

pub async fn an_update_replaces_all_but_the_history(place: &impl Place) {
    let store = place.lead().await;
    let mut expected = only(&entries(2));
    expected.histories.insert("cq000000".into(), history());
    fill(&*store, &expected).await;
    let mut changed = format_2_contents().entries.remove(1);
    changed.definition.id = "cq000000".into();
    for cq in [changed, entry("cq000000")] {
        store.write(Write::Update(cq.clone().into())).await.unwrap();
        expected.entries[0] = cq;
        assert_eq!(store.load().await.unwrap(), expected);
    }
}

pub async fn no_write_brings_a_removed_cq_back(place: &impl Place) {
    let store = place.lead().await;
    let mut all = entries(2);
    store.write(insert(&all)).await.unwrap();
    for _ in 0..2 {
        store.write(remove("cq000000")).await.unwrap();
    }
    store.write(step(&mut all)).await.unwrap();
    let late = vec![("cq000000".into(), history())];
    store.write(Write::Histories(late)).await.unwrap();
    let update = Write::Update(all[0].clone().into());
    assert_failed(store.write(update).await, "no CQ \"cq000000\"");
    assert_eq!(store.load().await.unwrap(), only(&all[1..]));
}

pub async fn a_removal_writes_its_dependants_progress(place: &impl Place) {
    let store = place.lead().await;
    let mut all = entries(302);
    store.write(insert(&all)).await.unwrap();
    for count in [1, 300] {
        let id = all.remove(0).definition.id;
        all[0].progress.timeline = timeline();
        let dependants = advance(&mut all[..count]);
        store.write(Write::Remove { id, dependants }).await.unwrap();
        assert!(store.load().await.unwrap() == only(&all));
    }
}

pub async fn a_rename_moves_all_of_a_cq_or_nothing(place: &impl Place) {
    let store = place.lead().await;
    let mut all = entries(3);
    store.write(insert(&all)).await.unwrap();
    let before = only(&all);
    let (mut renamed, taken) = (all.remove(0), all[1].definition.id.clone());
    all[0].steering.after = vec!["zz".to_owned()];
    let from = renamed.definition.id.clone();
    let mut rename = |to: &str| {
        to.clone_into(&mut renamed.definition.id);
        Write::Rename {
            from: from.clone(),
            entry: Box::new(renamed.clone()),
            history: history(),
            dependants: all[..1].to_vec(),
        }
    };
    assert!(store.write(rename(&taken)).await.is_err());
    assert!(store.load().await.unwrap() == before);
    store.write(rename("zz")).await.unwrap();
    all.push(renamed);
    let mut after = only(&all);
    after.histories.insert("zz".to_owned(), history());
    assert!(store.load().await.unwrap() == after);
}

pub async fn a_batch_of_progress_is_written_whole(place: &impl Place) {
    let store = place.lead().await;
    let mut all = entries(1200);
    store.write(insert(&all)).await.unwrap();
    (all[7].progress.skipped, all[7].progress.timeline) = (7, timeline());
    // Of two values for one id, the later one counts.
    let batch = [advance(&mut all[..1100]), advance(&mut all[1090..1100])].concat();
    store.write(Write::Progress(batch)).await.unwrap();
    store.write(step(&mut [])).await.unwrap();
    assert!(store.load().await.unwrap() == only(&all));
}

pub async fn histories_and_steering_go_with_their_cq(place: &impl Place) {
    let store = place.lead().await;
    let mut expected = only(&entries(300));
    expected.entries[0].steering = steering();
    let ids = expected.entries.iter().map(|cq| cq.definition.id.clone());
    expected.histories = ids.map(|id| (id, history())).collect();
    fill(&*store, &expected).await;
    let shorter = vec![("cq000001".to_owned(), History(history().0[..1].into()))];
    expected.histories.extend(shorter.clone());
    store.write(Write::Histories(shorter)).await.unwrap();

    store.write(remove("cq000000")).await.unwrap();
    expected.entries[0] = entry("cq000000");
    expected.histories.remove("cq000000");
    store.write(insert(&expected.entries[..1])).await.unwrap();
    assert!(store.load().await.unwrap() == expected);
}

pub async fn long_statements_fit(place: &impl Place) {
    let store = place.lead().await;
    let mut all = entries(5);
    for entry in &mut all {
        entry.definition.sql += &" ".repeat(1_400_000);
    }
    all.extend((0..100).map(|n| entry(&format!("long{n:0>10000}"))));
    store.write(insert(&all)).await.unwrap();
    store.write(step(&mut all)).await.unwrap();
    store
        .write(Write::Update(all[0].clone().into()))
        .await
        .unwrap();
    assert!(store.load().await.unwrap() == only(&all));
}

pub async fn a_term_that_resigned_writes_nothing(place: &impl Place) {
    let backend = place.open().await;
    let old = backend.lead("test").await.unwrap();
    let all = entries(1);
    old.write(insert(&all)).await.unwrap();
    assert!(old.holds_lease());
    let (cause, ()) = tokio::join!(old.deposed(), old.resign());
    assert!(cause.contains("resigned"), "{cause}");
    let new = backend.lead("test").await.unwrap();
    assert_writes_nothing(&*old, &*new).await;
    assert_eq!(new.load().await.unwrap(), only(&all));
}

pub async fn fill(store: &dyn Store, contents: &Contents) {
    store.write(insert(&contents.entries)).await.unwrap();
    let histories = Vec::from_iter(contents.histories.clone());
    store.write(Write::Histories(histories)).await.unwrap();
}

/// Tries every write through `old`, on the first CQ that `new` has.
pub async fn assert_writes_nothing(old: &dyn Store, new: &dyn Store) {
    let before = new.load().await.unwrap();
    let mut cq = before.entries[0].clone();
    let id = cq.definition.id.clone();
    let writes = [
        step(std::slice::from_mut(&mut cq)),
        insert(&[entry("late")]),
        Write::Histories(vec![(id.clone(), history())]),
        Write::Update(cq.into()),
        remove(&id),
    ];
    // All at once, so that each reaches the store before the first refusal ends the term.
    let append = old.log().append(plain_run(&id, 1, hours(0, 1)));
    let writes = join_all(writes.map(|write| old.write(write)));
    let (outcomes, appended) = tokio::join!(writes, append);
    assert!(appended.is_err());
    for outcome in outcomes {
        assert!(
            matches!(outcome, Err(StoreError::Deposed(_))),
            "{outcome:?}"
        );
    }
    assert!(!old.holds_lease() && new.holds_lease());
    assert_eq!(new.load().await.unwrap(), before);
}

#[track_caller]
pub fn assert_failed<T>(outcome: Result<T, StoreError>, cause: &str) {
    match outcome.err() {
        Some(StoreError::Failed(message)) if message.contains(cause) => {}
        other => panic!("expected a failure that says {cause:?}, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_says_how_to_go_on<T>(outcome: Result<T, StoreError>) {
    let advice = ["To restore it", "To start empty", "cluster.json"];
    match outcome.err() {
        Some(StoreError::Mismatch(text)) if advice.iter().all(|part| text.contains(part)) => {}
        other => panic!("expected a lost catalog, got {other:?}"),
    }
}
