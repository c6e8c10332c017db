//! The status page of a shim that doesn't lead, in a real browser.

use iotdb_cq_shim::internals::lab::Signal;

use crate::assert_says;
use crate::owner::owned_by;
use crate::page_periods::assert_backfilled_months_show;
use crate::support::browser::Browser;
use crate::support::stand_in::*;
use crate::support::wait_until;

fn assert_same_page(rig: &Rig, shims: &[Shim], follower: usize, browser: &Browser) {
    rig.config_nodes.raft().leader = follower;
    assert_backfilled_months_show(rig, &shims[follower], browser);
    rig.config_nodes.hold_cq(monthly("flattened"));
    let seen = |shim: &Shim| {
        browser.open(&shim.url("/"));
        browser.texts(".stray, .tally, .cq")
    };
    let (first, second) = (seen(&shims[0]), seen(&shims[1]));
    assert_says(
        &first[0],
        "flattened runs in the ConfigNode with 30-day months",
    );
    assert_eq!(first[1], "1 incomplete");
    assert_eq!(first, second);
}

fn assert_no_leader(browser: &Browser) {
    let tiles = browser.texts(".tile.bad");
    assert_says(&tiles[0], "Calendar CQs are refused");
    assert_says(&tiles[1], "Leader");
    assert!(browser.texts(".cq").is_empty());
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_follower_shows_what_the_leader_does_or_that_it_hangs() {
    let (rig, browser) = (Rig::new(2, 1), Browser::start());
    let mut shims = owned_by(&rig, 0);
    assert_same_page(&rig, &shims, 1, &browser);

    shims[0].process.signal(Signal::STOP);
    browser.open(&shims[1].url("/"));
    assert_no_leader(&browser);
    shims[0].process.signal(Signal::CONT);
    wait_until("the leader on the page", || {
        browser.texts(".cq h3") == ["bill"]
    });
    assert!(browser.texts(".tile.bad").is_empty());
}

#[cfg(feature = "etcd")]
#[test]
#[ignore = "needs etcd, Chromium and chromedriver"]
fn with_etcd_every_shim_shows_the_same_or_that_none_leads() {
    use iotdb_cq_shim::internals::lab::{Etcd, Scratch};

    let scratch = Scratch::new().unwrap();
    let mut etcd = Etcd::start(scratch.path()).unwrap();
    let (rig, browser) = (Rig::new(2, 1), Browser::start());
    let shims = rig.shims(|_| vec![format!("--etcd={}", etcd.url())]);
    let follower = shims.iter().position(|shim| !shim.status().leading);
    assert_same_page(&rig, &shims, follower.unwrap(), &browser);

    etcd.kill();
    wait_until("the page to lose its leader", || {
        browser.texts(".cq").is_empty()
    });
    assert_no_leader(&browser);
}
