//! What shims ask of each other, and what they refuse to be asked.

use std::sync::Arc;

use iotdb_cq_shim::internals::engine;
use iotdb_cq_shim::internals::wire::*;

use crate::backups::Backup;
use crate::doctor::failures;
use crate::owner::owned_by;
use crate::support::stand_in::*;
use crate::support::wait_until;
use crate::{assert_refusal, assert_says};

const REFUSED: i32 = code::EXECUTE_STATEMENT_ERROR;
/// A longer request goes to the leader in parts.
const PART_BYTES: usize = 3 << 20;

#[test]
fn a_follower_adopts_and_hands_back() {
    let snapshot = Backup::of_config_node(hourly("cq"));
    for raft_leader in 0..2 {
        let rig = Rig::new(2, 1);
        rig.config_nodes.raft().leader = raft_leader;
        rig.config_nodes.hold_cq(hourly("cq"));
        let shims = owned_by(&rig, 0);
        shims[1].succeeds(&["adopt", &snapshot.path]);
        assert_eq!(shims[0].owned(), ["cq"]);
        assert!(rig.config_nodes.cq_ids().is_empty());

        rig.clock.advance_hours(3);
        shims[1].succeeds(&["handback"]);
        assert_eq!(rig.windows("cq", 0), hours(0..3));
        assert_eq!(rig.config_nodes.cq_ids(), ["cq"]);
        assert!(shims[0].owned().is_empty());
    }
}

#[test]
fn a_follower_exports_and_imports_a_backup_of_any_length() {
    let rig = Rig::new(2, 1);
    let shims = owned_by(&rig, 0);
    let (leader, follower) = (&shims[0], &shims[1]);
    for (count, is_long) in [(1, false), (14, true)] {
        for number in 0..count {
            let mut request = monthly(&format!("cq{count}_{number}"));
            let padded = format!("SELECT{}", " ".repeat(250_000));
            request.sql = request.sql.replace("SELECT", &padded);
            leader.create(request);
        }
        let backup = Backup::of(follower, &[]);
        assert_eq!(backup.bytes().len() > PART_BYTES, is_long);
        leader.owned().iter().for_each(|id| leader.drop_cq(id));
        follower.succeeds(&backup.import());
        assert!(Backup::of(leader, &[]).records() == backup.records());
    }
    assert_eq!(leader.owned().len(), 15);
}

#[test]
fn a_shim_without_peers_answers_only_the_greeting() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("ours"));
    rig.config_nodes.hold_cq(hourly("stock"));
    let greeted = shim.call::<PeerCqShimGreetResult>("cqShimGreet", &PeerCqShimGreetArgs {});
    let greeting = greeted.unwrap().result_value.unwrap();

    let part = serde_json::to_vec(&engine::Request::Drop("ours".to_owned())).unwrap();
    let submit = PeerCqShimSubmitArgs {
        pass: greeting.catalog_id.unwrap(),
        request_id: "first".to_owned(),
        total_bytes: part.len() as i64,
        part,
    };
    let create = PeerCqShimStockCreateArgs { req: hourly("new") };
    let req = TDropCQReq::new("stock".to_owned());
    let submitted = shim.call::<PeerCqShimSubmitResult>("cqShimSubmit", &submit);
    let created = shim.call::<PeerCqShimStockCreateResult>("cqShimStockCreate", &create);
    let dropped =
        shim.call::<PeerCqShimStockDropResult>("cqShimStockDrop", &PeerCqShimStockDropArgs { req });
    let shown =
        shim.call::<PeerCqShimStockShowResult>("cqShimStockShow", &PeerCqShimStockShowArgs {});
    for status in [
        submitted.unwrap().result_value.unwrap().status,
        created.unwrap().result_value.unwrap(),
        dropped.unwrap().result_value.unwrap(),
        shown.unwrap().result_value.unwrap().status,
    ] {
        assert_refusal(&status, REFUSED, "this cq-shim has no peers");
    }
    assert_eq!(shim.shown(), ["ours", "stock"]);
}

/// Stands in front of a ConfigNode, and greets as release 0.1.0 does.
fn earlier_release(rig: &Rig, node: usize, owner: &Endpoint) -> Server {
    let greeting = TShimGreeting {
        versions: vec![1],
        release: "0.1.0".to_owned(),
        instance: "earlier".to_owned(),
        mode: format!("owner {owner}"),
        clock_ms: at(START),
        catalog_id: None,
        leader: None,
        cq_count: None,
        cluster_id: None,
        precision: None,
    };
    let answer = move |call: &Message, _: &[u8]| match call.method {
        "cqShimGreet" => Response::Greeting(greeting.clone()).reply_to(call).ok(),
        _ => stand_in::unknown_method(call).ok(),
    };
    let endpoint = rig.config_nodes.registered(node);
    Server::at(endpoint, Protocol::Binary, Arc::new(answer))
}

#[test]
fn shims_of_two_releases_relay_and_refuse_cq_statements_until_the_upgrade_ends() {
    for owner in 0..2 {
        let rig = Rig::new(2, 1);
        let mut shims = owned_by(&rig, owner);
        let (mut other, shim) = (shims.remove(1), shims.remove(0));
        shim.create(monthly("cq"));
        assert!(other.process.stop().unwrap().success());
        let earlier = earlier_release(&rig, 1, &rig.config_nodes.registered(owner));
        wait_until("the greeting", || !shim.status().gate_open);

        let cause = format!("the cq-shim at {} (release 0.1.0)", earlier.endpoint);
        for refusal in [
            shim.try_create(monthly("new")).unwrap(),
            shim.try_create(hourly("new")).unwrap(),
            shim.try_drop("cq").unwrap(),
            shim.show().status,
        ] {
            assert_refusal(&refusal, REFUSED, &cause);
            assert_says(&refusal, "upgrade every shim");
        }
        assert!(shim.relays());
        assert_says(&failures(&shim)["gate"], &cause);
        rig.clock.set(at("2024-02-02"));
        match owner {
            0 => assert_eq!(rig.settled_windows("cq", &shim), months(1..2)),
            _ => assert_says(shim.refuses(&["pause", "cq"]), &cause),
        }

        drop(earlier);
        other.process.restart().unwrap();
        assert_eq!(
            Vec::from_iter(shim.listed().iter().map(|cq| &cq.cq_id)),
            ["cq"]
        );
    }
}
