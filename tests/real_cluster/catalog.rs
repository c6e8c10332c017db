//! CREATE, DROP and SHOW, beside the ConfigNode's own CQs and across restarts.

use crate::fixture::{NEW_YORK, STOCK_IDLE, UTC, create, exclusive, ok, refusal, shared};
use crate::support::wait_until;

#[test]
fn the_shims_cqs_and_the_config_nodes_form_one_list() {
    let deployment = shared();
    let mut session = deployment.sql_port(UTC);
    let ours = create("stock_j", "resample\n\tevery 1Month", "group by(1mo)");
    ok(session.execute(&ours));

    let listed = deployment.show_cqs();
    assert!(listed.is_sorted(), "{listed:?}");
    let place = listed.iter().position(|cq| cq[0] == "stock_idle").unwrap();
    assert_eq!(
        listed[place..place + 2],
        [
            ["stock_idle", STOCK_IDLE, "ACTIVE"],
            ["stock_j", &ours, "ACTIVE"]
        ]
    );

    for id in ["stock_idle", "stock_j"] {
        let taken = (1402, format!("CQ {id} has already been created."));
        for resample in ["RESAMPLE EVERY 1mo", "RESAMPLE EVERY 1000d"] {
            let statement = create(id, resample, "");
            assert_eq!(refusal(&mut session, &statement), taken);
            assert_eq!(refusal(&mut deployment.cq_port(UTC), &statement), taken);
        }
        let drop = format!("DROP CQ {id}");
        ok(session.execute(&drop));
        assert!(!deployment.lists(id));
        assert_eq!(
            refusal(&mut session, &drop),
            (1400, format!("CQ {id} doesn't exist."))
        );
    }
}

#[test]
fn a_restart_keeps_the_cqs_and_skips_no_window() {
    let mut deployment = exclusive();
    let mut session = deployment.data_node(UTC);
    ok(deployment
        .sql_port(NEW_YORK)
        .execute(&create("kept", "", "GROUP BY(1mo)")));
    // A count is written even for an empty window.
    ok(session.execute(
        "CREATE CQ kept_ticker BEGIN SELECT count(s) INTO root.out.kept_ticker(n) FROM root.db.device GROUP BY(1s) END",
    ));
    let runs = "SELECT n FROM root.out.kept_ticker";
    let listed = deployment.show_cqs();

    for is_clean in [true, false] {
        let runs_before = deployment.select(runs).len();
        wait_until("two more runs", || {
            deployment.select(runs).len() >= runs_before + 2
        });
        if is_clean {
            assert!(
                ok(deployment.shim.stop()).success(),
                "{}",
                deployment.shim.log()
            );
        }
        ok(deployment.shim.restart());
        ok(deployment.shim.wait_for_open_gate());
        assert_eq!(deployment.show_cqs(), listed);
    }

    let runs_before = deployment.select(runs).len();
    wait_until("two more runs", || {
        deployment.select(runs).len() >= runs_before + 2
    });
    ok(session.execute("DROP CQ kept_ticker"));
    let rows = deployment.select(runs);
    assert!(
        rows.windows(2).all(|pair| pair[1].0 - pair[0].0 == 1_000),
        "{rows:?}"
    );

    let edges = ["2024-02-01", "2024-03-01", "2024-04-01"];
    deployment.backfill("kept", edges[0], edges[2]);
    assert_eq!(
        deployment.rows_of("kept"),
        deployment.expected(NEW_YORK, &edges)
    );
}
