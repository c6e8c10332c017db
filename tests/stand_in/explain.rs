//! `explain` beside a running shim.

use crate::assert_says;
use crate::support::stand_in::*;

#[test]
fn it_names_the_cqs_that_a_statement_would_wait_for_and_feed() {
    let (_rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("month"));
    let explain = |shim: &Shim, body: &str| {
        let sql = format!("CREATE CQ new RESAMPLE EVERY 3mo BEGIN {body} GROUP BY(3mo) END");
        shim.succeeds(&["explain", &sql])
    };
    let above = "SELECT sum(mean) INTO root.rollup.m1(quarter) FROM root.rollup.m1";
    let said = explain(&shim, above);
    assert_says(&said, "reads root.rollup.m1.mean, and runs after CQ month.");
    assert_says(
        &said,
        "writes root.rollup.m1.quarter, and runs before no CQ",
    );
    let below = "SELECT sum(wh) INTO root.plant.m1(kwh) FROM root.plant.m1";
    assert_says(explain(&shim, below), "runs before CQ month.");

    let elsewhere = format!(
        "CREATE CQ new RESAMPLE EVERY 3mo WITH (zone = '+01:23') BEGIN {above} GROUP BY(3mo) END"
    );
    assert_says(
        shim.refuses(&["explain", &elsewhere]),
        "the periods don't nest",
    );

    shim.process.kill();
    assert_says(
        explain(&shim, above),
        "can't be named: no cq-shim is running",
    );
}
