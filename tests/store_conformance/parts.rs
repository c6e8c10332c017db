//! Damage to one CQ's parts, which must stop no other CQ in any store.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::store::Contents;

use crate::contract::{Place, assert_failed, fill};
use crate::samples::{entries, entry, history, insert, only, remove, step};

/// Goes past the store.
pub trait Parts: Place {
    async fn part(&self, part: &str, id: &str) -> String;

    /// `None` deletes it.
    async fn set_part(&self, part: &str, id: &str, value: Option<String>);
}

const VICTIM: &str = "cq000001";

/// Changes the JSON, and gives it the checksum that docs/internals/storage.md describes.
fn rewritten(part: &str, stored: &str, old: &str, new: &str) -> Option<String> {
    let json = stored[9..].replacen(old, new, 1);
    let checksum = crc32fast::hash(format!("{part}/{VICTIM} {json}").as_bytes());
    Some(format!("{checksum:08x} {json}"))
}

pub async fn a_damaged_cq_is_reported_alone_and_can_be_removed(place: &impl Parts) {
    type Damage = fn(&str, &str) -> Option<String>;
    let damages: [(_, Damage, _); 11] = [
        (
            "cq",
            |own, _| Some(own.replace("root.db.d", "root.db.e")),
            "definition doesn't match its checksum",
        ),
        ("cq", |_, other| Some(other.into()), "checksum"),
        ("cq", |_, _| Some(String::new()), "checksum"),
        ("cq", |_, _| None, "definition is missing"),
        (
            "cq",
            |own, _| rewritten("cq", own, "{", "{,"),
            "can't be read",
        ),
        (
            "cq",
            |own, _| rewritten("cq", own, r#""steering":{"#, r#""steering":{"new":1"#),
            "a later release",
        ),
        (
            "cq",
            |own, _| rewritten("cq", own, "{", r#"{"new":1,"#),
            "a later release",
        ),
        (
            "progress",
            |own, _| Some(own.replace(":650", ":651")),
            "progress doesn't match its checksum",
        ),
        ("progress", |_, other| Some(other.into()), "checksum"),
        ("progress", |_, _| None, "progress is missing"),
        (
            "progress",
            |own, _| {
                rewritten(
                    "progress",
                    own,
                    "{",
                    r#"{"ledger":{"to_do":[[1,2,"new"]]},"#,
                )
            },
            "a later release",
        ),
    ];
    let mut others = entries(3);
    let victim = Contents {
        histories: [(VICTIM.into(), history())].into(),
        ..only(&[others.remove(1)])
    };
    let store = place.lead().await;
    store.write(insert(&others)).await.unwrap();
    for (part, damage, cause) in damages {
        fill(&*store, &victim).await;
        let (own, other) = (
            place.part(part, VICTIM).await,
            place.part(part, "cq000000").await,
        );
        place.set_part(part, VICTIM, damage(&own, &other)).await;
        let mut loaded = store.load().await.unwrap();
        let reported = loaded.damaged.remove(VICTIM).unwrap_or_default();
        assert!(reported.contains(cause), "{reported:?} for {cause:?}");
        assert_eq!(loaded, only(&others));

        assert_failed(store.write(insert(&[entry(VICTIM)])).await, VICTIM);
        store.write(step(&mut others)).await.unwrap();
        store.write(remove(VICTIM)).await.unwrap();
        assert_eq!(store.load().await.unwrap(), only(&others));
    }
}

pub async fn a_damaged_history_is_left_out_and_none_passes_to_a_namesake(place: &impl Parts) {
    let all = [entry(VICTIM)];
    let contents = Contents {
        histories: BTreeMap::from([(VICTIM.into(), history())]),
        ..only(&all)
    };
    let store = place.lead().await;
    fill(&*store, &contents).await;
    let sound = place.part("history", VICTIM).await;
    place
        .set_part("history", VICTIM, Some(sound.replace("701", "700")))
        .await;
    assert_eq!(store.load().await.unwrap(), only(&all));

    place.set_part("history", VICTIM, Some(sound)).await;
    assert_eq!(store.load().await.unwrap(), contents);
    for part in ["cq", "progress"] {
        place.set_part(part, VICTIM, None).await;
    }
    store.write(insert(&all)).await.unwrap();
    assert_eq!(store.load().await.unwrap(), only(&all));
}
