//! A backfill's or a refresh's call that hangs while a live run falls due.

use iotdb_cq_shim::internals::cq::Reason;

use crate::backfill::{backfill, in_october};
use crate::support::stand_in::*;
use crate::support::wait_until;

#[test]
fn a_hung_backfill_does_not_delay_the_live_run() {
    let (rig, shim) = in_october();
    rig.data_nodes.script(|_| Reply::Hold);
    let running = shim.spawn(&backfill("2024-02", "2024-05"));
    let hung = rig.data_nodes.wait_for_held(1);
    rig.data_nodes.script(|_| Reply::Succeed);
    rig.pass_hours(24 * 20, &shim);
    let first = [months(2..3), months(10..11)].concat();
    assert_eq!(rig.settled_windows("cq", &shim), first);

    rig.data_nodes.release(&hung, Reply::Succeed);
    running.output(0);
    assert_eq!(rig.windows("cq", 0), [first, months(3..5)].concat());
    assert_eq!(shim.cq("cq").to_do, []);
}

#[test]
fn a_hung_refresh_does_not_delay_the_live_run_nor_get_the_last_word() {
    for late_reply in [Reply::Succeed, Reply::HangUp] {
        let (rig, shim) = Rig::solo(&["--min-timeout", "3s"]);
        let january = months(1..2)[0];
        let is_january = move |window: &(i64, i64)| window.0 == january.0;
        rig.data_nodes.script(move |call| match call.window() {
            window if is_january(&window) && window != january => Reply::Hold,
            _ => Reply::Succeed,
        });
        shim.create(monthly("cq"));
        shim.succeeds(&["set", "cq", "--refresh", "1s"]);
        let hung = rig.data_nodes.wait_for_held(1);
        rig.clock.set(at("2024-02-02"));
        wait_until("the live run", || shim.cq("cq").due == 0);
        assert_eq!(rig.windows("cq", 0), [hung[0].window(), january]);
        assert_eq!(shim.cq("cq").to_do[0].reason, Reason::LateCall);

        rig.data_nodes.release(&hung, late_reply);
        wait_until("the repeat", || shim.cq("cq").to_do.is_empty());
        let sent = Vec::from_iter(rig.windows("cq", 0).into_iter().filter(is_january));
        assert_eq!(sent, [hung[0].window(), january, january], "{late_reply:?}");
    }
}
