use super::*;
use crate::calendar::Precision;
use crate::iotdb::Node;
use crate::wire::Protocol;

fn endpoint(host: &str) -> Endpoint {
    format!("{host}:1").parse().unwrap()
}

/// The shim at `b`, of ConfigNodes `a`, `b` and `c`.
fn view(mode: Mode) -> View {
    let mut view = View::new(mode, Way::ConfigNode, "b".to_owned(), Remembered::default());
    let binding = Binding {
        cluster_id: "cluster".to_owned(),
        precision: Precision::Ms,
    };
    view.facts = Some(Facts {
        protocol: Protocol::Binary,
        binding,
    });
    view.catalog = Some("ours".to_owned());
    let node = |host| Node {
        id: 0,
        internal: endpoint(host),
        client: None,
        status: "Running".into(),
        version: None,
    };
    view.members.config_nodes = ["a", "b", "c"].map(node).into();
    view
}

fn shim(mode: &str, catalog: &str, change: impl FnOnce(&mut TShimGreeting)) -> Presence {
    let mut greeting = TShimGreeting {
        versions: vec![PEER_VERSION, 99],
        release: "9.9".to_owned(),
        instance: "other".to_owned(),
        mode: mode.to_owned(),
        clock_ms: 0,
        catalog_id: Some(catalog.to_owned()),
        leader: None,
        cq_count: None,
        cluster_id: Some("cluster".to_owned()),
        precision: Some("ms".to_owned()),
    };
    change(&mut greeting);
    Presence::Shim {
        greeting: Box::new(greeting),
        skew_ms: 0,
    }
}

fn greet(view: &mut View, a: Presence, c: Presence) -> Gate {
    let peers = [("a", a), ("b", Presence::ThisShim), ("c", c)];
    view.greeted(
        peers
            .map(|(host, presence)| (endpoint(host), presence))
            .into(),
    );
    view.gate()
}

fn down() -> Presence {
    Presence::Down("refused".to_owned())
}

#[test]
fn a_node_that_has_passed_may_be_down_but_not_stock() {
    let mut view = view(Mode::Etcd);
    let peer = || shim("etcd", "ours", |_| {});
    let Gate::Closed(cause) = greet(&mut view, Presence::Stock, down()) else {
        panic!("open")
    };
    assert!(
        cause.contains("a:1 has no shim, c:1 is unreachable"),
        "{cause}"
    );
    assert_eq!(greet(&mut view, peer(), peer()), Gate::Open);
    assert_eq!(greet(&mut view, down(), down()), Gate::Open);
    assert!(matches!(
        greet(&mut view, peer(), Presence::Stock),
        Gate::Closed(_)
    ));
    assert!(matches!(greet(&mut view, peer(), down()), Gate::Closed(_)));
}

#[test]
fn a_shim_that_is_bypassed_stays_closed_until_it_finds_itself() {
    let mut view = view(Mode::Solo);
    view.members.config_nodes.truncate(1);
    view.own = Some(endpoint("a"));
    for (presence, is_open) in [
        (Presence::Stock, false),
        (down(), false),
        (Presence::ThisShim, true),
        (down(), true),
    ] {
        view.greeted([(endpoint("a"), presence.clone())].into());
        assert_eq!(view.gate() == Gate::Open, is_open, "{presence:?}");
    }
}

#[test]
fn any_mismatch_is_a_conflict_that_names_its_cause() {
    for (peer, expected) in [
        (shim("etcd", "theirs", |_| {}), "serves theirs"),
        (
            shim("etcd", "ours", |g| g.versions = vec![99]),
            "another peer protocol",
        ),
        (
            shim("etcd", "ours", |g| g.precision = Some("ns".to_owned())),
            "cluster id or precision",
        ),
        (
            shim("etcd", "ours", |g| g.cluster_id = Some("x".to_owned())),
            "cluster id or precision",
        ),
    ] {
        let gate = greet(&mut view(Mode::Etcd), down(), peer);
        assert!(
            matches!(&gate, Gate::Conflict(cause) if cause.contains(expected)),
            "{gate:?}"
        );
    }
}

#[test]
fn of_two_copies_of_one_sqlite_file_only_the_first_runs() {
    let duplicate = || shim("solo", "ours", |_| {});
    let mut view = view(Mode::Solo);
    assert!(matches!(
        greet(&mut view, down(), duplicate()),
        Gate::Conflict(_)
    ));
    assert_eq!(view.duplicate_leader(false), None);
    greet(&mut view, duplicate(), down());
    assert_eq!(view.duplicate_leader(false), Some(&endpoint("a")));
}

#[test]
fn a_copy_that_leads_already_stays_unless_both_do() {
    let duplicate = |cq_count| shim("solo", "ours", |greeting| greeting.cq_count = cq_count);
    let mut view = view(Mode::Solo);
    greet(&mut view, duplicate(None), down());
    assert_eq!(view.duplicate_leader(true), None);
    greet(&mut view, duplicate(Some(1)), down());
    assert_eq!(view.duplicate_leader(true), Some(&endpoint("a")));
    greet(&mut view, down(), duplicate(Some(1)));
    assert_eq!(view.duplicate_leader(false), Some(&endpoint("c")));
    assert_eq!(view.duplicate_leader(true), None);
}

#[test]
fn a_follower_takes_the_catalog_for_empty_only_on_evidence() {
    let owner = |count| shim("owner a:1", "owners", |g| g.cq_count = Some(count));
    let mut view = view(Mode::Owner(endpoint("a")));
    for (presence, is_empty) in [
        (down(), false),
        (Presence::Stock, true),
        (owner(1), false),
        (Presence::Stock, false),
        (owner(0), true),
        (down(), true),
    ] {
        greet(&mut view, presence.clone(), down());
        assert_eq!(view.catalog_is_empty(), is_empty, "{presence:?}");
        assert_eq!(view.may_lead(), None);
    }
}

#[test]
fn a_restarted_shim_remembers_cqs_but_not_their_absence() {
    for mode in [Mode::Etcd, Mode::Owner(endpoint("a"))] {
        for (saved, kept) in [(true, None), (false, Some(false))] {
            let remembered = Remembered {
                catalog_is_empty: Some(saved),
                ..Remembered::default()
            };
            let view = View::new(mode.clone(), Way::ConfigNode, "b".to_owned(), remembered);
            assert!(!view.catalog_is_empty());
            assert_eq!(view.remembered.catalog_is_empty, kept);
        }
    }
}
